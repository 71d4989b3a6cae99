"""The CPU back end, which evaluates tiles on a pool of threads."""

import copy
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from ...._base.arrays import as_read_only
from ...._base.jit import simd
from ...._base.jit.decorators import compiled
from ...._base.parallel.pool import WorkerPool
from ...._base.types import Array, Matrix
from ...cost_model.kernels import (
    estimate_entry_ns,
    estimate_outer_product_ns,
    estimate_row_ns,
)
from ..builtin import BuiltinKernel
from ..interface import FLOAT32, FLOAT64, RowSegments
from ..points import (
    Points,
    add_row,
    as_points,
    convert_storage,
    dot_row,
    is_mostly_zero,
)
from .panels import allocate_tile_scratch
from .single_row import compute_single_row_sums
from .symmetric import fill_strips
from .tiles import (
    STORED_COLUMN_OFFSET,
    STORED_GROUP,
    STORED_ROW_OFFSET,
    ColumnWeights,
    KernelSource,
    build_vector_weights,
    evaluate_panels,
)

# A shorter task would cost less than waking a thread.
MIN_TASK_NS = 2e5
# The same for a chunk of X[rows] @ w, where threads compete for memory bandwidth.
MIN_CHUNK_NS = 5 * MIN_TASK_NS
# A longer compiled call would delay the response to Ctrl-C.
MAX_TASK_NS = 5e7
# Packing a panel costs about as much as multiplying it by this many columns.
PACKING_COLUMNS = 16
# The cost of a symmetric block, relative to all its entries: half of them are computed,
# and the others are copied.
SYMMETRIC_COST_RATIO = 0.7
# This many scattered columns exceed the CPU's cache, so a contiguous copy is faster.
MIN_COLUMNS_TO_GATHER = 256
# That copy saves time if there are this many rows for each value of a column.
MIN_ROWS_PER_GATHERED_VALUE = 32
# The maximum number of chunks in a sum over rows. Each allocates its own partial sum.
MAX_SUM_CHUNKS = 8
# The cost of allocating and adding one item of a partial sum.
PARTIAL_SUM_ITEM_NS = 10
# The number of values in one product Z'Z: 512 KB, which stays in the CPU's cache.
SCATTER_BLOCK_VALUES = 2**16
# With fewer rows, BLAS would compute that product inefficiently.
MIN_SCATTER_BLOCK_ROWS = 512

_NO_INDICES = np.empty(0, np.intp)
_NOTHING_STORED = {
    dtype: (as_read_only(np.empty(0, dtype)), np.empty((3, 0), np.intp))
    for dtype in (FLOAT32, FLOAT64)
}


class CpuKernel(BuiltinKernel):
    """Evaluates the kernel in tiles, on rows stored dense or sparse."""

    backend_name = "cpu"
    left: Points
    right: Points
    # The `stored_entries` and `stored_index` of `KernelSource`, if any are stored.
    _store: tuple[Array, Array] | None = None

    def _prefers_sparse(self, X: Matrix) -> bool:
        return is_mostly_zero(X)

    def _load_on_device(self, X: Matrix) -> Matrix:
        return convert_storage(X, self.is_sparse)

    def _build_points(self, X: Matrix) -> Points:
        if self._center is None and self.dtype == FLOAT32:
            X = X.astype(FLOAT32, copy=False)
        points = as_points(X, self.workers, self._center)
        if self._uses_differences:
            zeros = np.zeros(X.shape[0])
            return points._replace(squared_norms=zeros, uses_differences=True)
        return points

    @property
    def _mean_row_length(self) -> float:
        """The mean number of values that a row stores."""
        return self.right.values.size / (len(self.right.squared_norms) or 1)

    @property
    def entry_cost_ns(self) -> float:  # type: ignore[override]
        return estimate_entry_ns(
            self._mean_row_length, self.is_sparse, self.dtype.itemsize
        )

    @property
    def row_cost_ns(self) -> float:
        """The estimated cost of one row in `multiply_rows` or `sum_rows`."""
        return estimate_row_ns(self._mean_row_length, self.is_sparse)

    @property
    def outer_product_cost_ns(self) -> float:
        """The estimated cost of one row in `compute_scatter_matrix`."""
        return estimate_outer_product_ns(self._mean_row_length, self.is_sparse)

    @property
    def source(self) -> KernelSource:
        stored_entries, stored_index = self._store or _NOTHING_STORED[self.dtype]
        diagonal_rows = self._all_rows if self.left is self.right else _NO_INDICES
        return KernelSource(
            self.formula,
            self.left,
            self.right,
            stored_entries,
            stored_index,
            diagonal_rows,
        )

    @functools.cached_property
    def _all_rows(self) -> Array:
        return np.arange(len(self.diagonal))

    def store_entries(self, groups: Sequence[Array], max_bytes: float) -> Self:
        itemsize, groups = self.dtype.itemsize, sorted(groups, key=len)
        strides = [simd.pad_length(len(rows), itemsize) for rows in groups]
        sizes = np.array([*map(len, groups)]) * strides
        ends = sizes.cumsum()[sizes.cumsum() * itemsize <= max_bytes]
        if not len(ends):
            return self
        stored_entries = simd.empty(1, ends[-1], self.dtype)[0]
        stored_index = np.full((3, len(self.diagonal)), -1)

        def fill_group(group: int) -> None:
            rows, start = groups[group], ends[group] - sizes[group]
            self._fill_symmetric(rows, stored_entries[start : ends[group]])
            positions = np.arange(len(rows))
            stored_index[STORED_GROUP, rows] = group
            stored_index[STORED_ROW_OFFSET, rows] = positions
            stored_index[STORED_COLUMN_OFFSET, rows] = (
                start + positions * strides[group]
            )

        self.workers.map(fill_group, range(len(ends))[::-1])
        matrix = copy.copy(self)
        matrix._store = as_read_only(stored_entries), stored_index
        matrix.has_stored_entries = True
        return matrix

    def compute_block(self, rows: Array) -> Array:
        block = simd.empty(len(rows), len(rows), self.dtype)
        self._fill_symmetric(rows, block.ravel())
        return block

    def _fill_symmetric(self, rows: Array, block: Array) -> None:
        arguments = self.source, _as_indices(rows), block
        n_columns = SYMMETRIC_COST_RATIO * len(rows)
        self._run_on_panels(fill_strips, arguments, len(rows), n_columns)

    def compute_entries(self, rows: Array, columns: Array) -> Array:
        entries = simd.empty(len(columns), len(rows), self.dtype)
        self.write_columns(rows, columns, entries, np.arange(len(columns)), 0)
        return entries

    def write_columns(
        self, rows: Array, columns: Array, store: Array, slots: Array, offset: int
    ) -> None:
        no_weights = build_vector_weights(columns)._replace(
            values=np.empty((0, len(columns)))
        )
        self._evaluate_tiles(
            rows, columns, no_weights, destination=(store, slots, offset)
        )

    def compute_weighted_sums(
        self, rows: Array, columns: Array, weights: ColumnWeights
    ) -> Array:
        return self._evaluate_tiles(rows, columns, weights)

    def compute_sums_for_new_rows(
        self, X: Matrix, columns: Array, weights: ColumnWeights, workers: WorkerPool
    ) -> Array:
        if X.shape[0] > 1 or self.right.uses_differences or self._store:
            return super().compute_sums_for_new_rows(X, columns, weights, workers)
        x = convert_storage(X, as_sparse=False)[0].astype(np.float64)
        return compute_single_row_sums(self.formula, x, self.right, weights)

    def multiply_segments(
        self, rows: RowSegments, columns: RowSegments, vector: Array
    ) -> Array:
        """Pad each segment of rows to full panels, and give each its own columns."""
        width, counts = simd.VECTOR_BYTES // self.dtype.itemsize, np.diff(rows.starts)
        n_panels = -(-counts // width)
        shifts = width * (n_panels.cumsum() - n_panels) - rows.starts[:-1]
        positions = np.arange(len(rows.rows)) + shifts.repeat(counts)
        # The padding repeats the segment's first row.
        first_rows = rows.rows[rows.starts[:-1][counts > 0]]
        padded_rows = first_rows.repeat(width * n_panels[counts > 0])
        padded_rows[positions] = rows.rows
        outputs = np.zeros((len(counts), 1), np.intp)
        weights = ColumnWeights(vector[None], columns.starts, outputs, 1)
        groups = np.arange(len(counts)).repeat(n_panels)
        sums = self._evaluate_tiles(padded_rows, columns.rows, weights, groups)
        return sums[0, positions]

    def _evaluate_tiles(
        self,
        rows: Array,
        columns: Array,
        weights: ColumnWeights,
        panel_groups: Array = _NO_INDICES,
        destination: tuple[Array, Array, int] | None = None,
    ) -> Array:
        """Run `evaluate_panels` on the threads, and return the weighted sums.

        `destination` is the `store`, `slots` and `offset` of `write_columns`.
        """
        dtype = self.dtype
        rows, columns = _as_indices(rows), _as_indices(columns)
        sums = np.zeros((weights.n_outputs, simd.pad_length(len(rows), dtype.itemsize)))
        values = weights.values.astype(dtype, order="C", copy=False)
        destination = destination or (np.empty((0, 0), dtype), _NO_INDICES, 0)
        n_groups = len(weights.outputs) if len(panel_groups) else 1
        source, n_columns = self.source, len(columns) / n_groups
        # Each panel reads all the columns, which is faster if they are contiguous.
        is_subset = len(columns) < len(self.diagonal) and not self._store
        min_rows = MIN_ROWS_PER_GATHERED_VALUE * self._mean_row_length
        has_many_rows = len(rows) / n_groups >= min_rows
        if is_subset and has_many_rows and n_columns >= MIN_COLUMNS_TO_GATHER:
            diagonal_rows = columns if len(source.diagonal_rows) else _NO_INDICES
            source = source._replace(
                right=self.right.take(columns), diagonal_rows=diagonal_rows
            )
            columns = np.arange(len(columns))
        weights = ColumnWeights(
            values, weights.bounds, weights.outputs, weights.n_outputs
        )
        arguments = source, rows, columns, weights, panel_groups, *destination, sums
        self._run_on_panels(evaluate_panels, arguments, len(rows), n_columns)
        return sums[:, : len(rows)]

    def _run_on_panels(
        self, function: compiled, arguments: tuple, n_rows: int, n_columns: float
    ) -> None:
        """Call `function` on the threads until it has claimed every panel of rows."""
        width = simd.VECTOR_BYTES // self.dtype.itemsize
        n_panels, next_panel = -(-n_rows // width), np.zeros(1, np.intp)
        panel_ns = width * self.entry_cost_ns * (n_columns + PACKING_COLUMNS)
        max_panels = math.ceil(MAX_TASK_NS / panel_ns)

        def process_panels(_: int) -> None:
            scratch = allocate_tile_scratch(self.left, self.dtype)
            while next_panel[0] < n_panels:
                self.workers.raise_if_cancelled()
                function(*arguments, scratch, next_panel, max_panels)

        n_threads = min(self.workers.n_threads, int(n_panels * panel_ns / MIN_TASK_NS))
        self.workers.map(process_panels, range(max(n_threads, 1)))

    def multiply_rows(self, rows: Array, w: Array) -> Array:
        out = np.empty(len(rows))
        chunks = _split_range(len(rows), math.ceil(MIN_CHUNK_NS / self.row_cost_ns))
        self.workers.map(
            lambda chunk: _multiply_rows(self.left, rows[chunk], w, out[chunk]), chunks
        )
        return out

    def sum_rows(self, rows: Array, vector: Array) -> Array:
        # In class order, terms of one sign would accumulate before they cancel.
        order = rows.argsort(kind="stable")
        rows, vector = rows[order], vector[order]

        def sum_chunk(chunk: slice) -> Array:
            w = np.zeros(self.left.n_features)
            _add_rows(self.left, rows[chunk], vector[chunk], w)
            return w

        return self._sum_in_chunks(
            sum_chunk, len(rows), self.row_cost_ns, self.left.n_features
        )

    def compute_scatter_matrix(self, rows: Array, weights: Array) -> Array:
        n_features = self.left.n_features

        def sum_chunk(chunk: slice) -> Array:
            scatter = np.zeros((n_features + 1, n_features + 1))
            chunk_rows, chunk_weights = rows[chunk], weights[chunk]
            if self.is_sparse:
                _add_outer_products(self.left, chunk_rows, chunk_weights, scatter)
                return scatter
            step = max(MIN_SCATTER_BLOCK_ROWS, SCATTER_BLOCK_VALUES // n_features)
            for block in _split_range(len(chunk_rows), step):
                self.workers.raise_if_cancelled()
                factors = np.sqrt(chunk_weights[block])
                Z = np.empty((len(factors), n_features + 1))
                _scale_rows(self.left.values, chunk_rows[block], factors, Z)
                scatter += Z.T @ Z
            return scatter

        return self._sum_in_chunks(
            sum_chunk, len(rows), self.outer_product_cost_ns, n_features * n_features
        )

    def _sum_in_chunks(
        self, sum_chunk: Callable[[slice], Array], n_rows: int, row_ns: float, size: int
    ) -> Array:
        """Add up `sum_chunk`'s results, which have `size` items each, on the threads.

        The chunks depend only on the shape, so the result does not depend on n_jobs.
        """
        min_chunk_ns = MIN_CHUNK_NS + PARTIAL_SUM_ITEM_NS * size
        step = max(n_rows / MAX_SUM_CHUNKS, min_chunk_ns / row_ns)
        chunks = _split_range(n_rows, math.ceil(step)) or [slice(0)]
        return functools.reduce(operator.iadd, self.workers.map(sum_chunk, chunks))


def _as_indices(rows: Array) -> Array:
    return np.ascontiguousarray(rows, np.intp)


def _split_range(count: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, count, step)]


@compiled
def _multiply_rows(points: Points, rows: Array, w: Array, out: Array) -> None:
    for i in range(len(rows)):
        out[i] = dot_row(points.values, points, rows[i], w)


@compiled
def _add_rows(points: Points, rows: Array, vector: Array, w: Array) -> None:
    for i in range(len(rows)):
        add_row(points.values, points, rows[i], vector[i], w)


@compiled
def _scale_rows(values: Array, rows: Array, factors: Array, out: Array) -> None:
    for i in range(len(rows)):
        for feature in range(values.shape[1]):
            out[i, feature] = factors[i] * values[rows[i], feature]
        out[i, -1] = factors[i]


@compiled
def _add_outer_products(
    points: Points, rows: Array, weights: Array, upper_triangle: Array
) -> None:
    intercept_index = points.n_features
    for i in range(len(rows)):
        upper_triangle[intercept_index, intercept_index] += weights[i]
        stop = points.starts[rows[i] + 1]
        for entry in range(points.starts[rows[i]], stop):
            feature = points.feature_indices[entry]
            value = weights[i] * points.values[entry]
            upper_triangle[feature, intercept_index] += value
            for other_entry in range(entry, stop):
                product = value * points.values[other_entry]
                upper_triangle[feature, points.feature_indices[other_entry]] += product
