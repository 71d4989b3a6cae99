"""The matrix of a kernel that the user supplies: precomputed, or a function."""

import copy
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ..._base.arrays import as_dense, as_read_only, count_rows, take_rows
from ..._base.jit import simd
from ..._base.jit.decorators import compiled
from ..._base.parallel.pool import WorkerPool
from ..._base.types import Array
from ..cost_model.kernels import CALLABLE_ENTRY_NS, PRECOMPUTED_ENTRY_NS
from .cpu.backend import CpuKernel
from .cpu.tiles import STORED_COLUMN_OFFSET, STORED_ROW_OFFSET, ColumnWeights
from .formulas import LINEAR, KernelFormula
from .interface import FLOAT64, DataKernel

# The number of entries in one call: 8 MB, as a user's function may make several copies.
MAX_CHUNK_ENTRIES = 2**20
# Shorter contiguous reads from a precomputed matrix would be limited by latency.
MIN_CHUNK_ROWS = 1024
# A block of about this many rows is cheap to test for symmetry before the fit.
SYMMETRY_SAMPLE_ROWS = 256
# The diagonal only scales error estimates, so about this many rows estimate it.
DIAGONAL_SAMPLE_ROWS = 32
# The relative asymmetry that is accepted as rounding error, in float32 too.
MAX_RELATIVE_ASYMMETRY = 1e-4


class PrecomputedKernel(CpuKernel):
    """A matrix whose entries are all stored, so that it needs no features."""

    backend_name = "precomputed"
    entry_cost_ns = PRECOMPUTED_ENTRY_NS
    has_stored_entries = True

    def __init__(self, K: Array, workers: WorkerPool) -> None:
        super().__init__(KernelFormula(LINEAR, 0.0, 0.0, 0), np.empty((0, 0)), workers)
        K = K if K.flags.forc else K.copy("K")
        # One group, 0, has all the rows. See `KernelSource.stored_index`.
        stored_index = np.outer([0, *K.strides], np.arange(max(K.shape))) // K.itemsize
        self._store = as_read_only(K.ravel("K")), stored_index
        self.diagonal = abs(K.diagonal()).astype(FLOAT64)

    @property
    def float32(self) -> Self:
        return self

    @classmethod
    def from_symmetric(cls, K: Array, workers: WorkerPool) -> Self:
        """Check a sample of K for symmetry. `compute_block` checks each later block."""
        kernel = cls(K if K.flags.f_contiguous else K.T, workers)
        kernel.compute_block(np.arange(0, len(K), 1 + len(K) // SYMMETRY_SAMPLE_ROWS))
        return kernel

    def with_rows(self, X: Array, workers: WorkerPool) -> Self:
        return type(self)(X, workers)

    def compute_block(self, rows: Array) -> Array:
        block = simd.empty(len(rows), len(rows), FLOAT64)
        block[:, len(rows) :] = 0
        self._read_entries(rows, rows, np.empty(0), block)
        return _check_symmetric(block)

    def multiply_vector(self, rows: Array, columns: Array, vector: Array) -> Array:
        sums = np.zeros((1, len(rows)))
        self._read_entries(rows, columns, vector, sums)
        return sums[0]

    def _read_entries(
        self, rows: Array, columns: Array, vector: Array, out: Array
    ) -> None:
        """Read column by column: a large matrix is slow to read in short tiles."""
        stored_entries, stored_index = (
            self.source.stored_entries,
            self.source.stored_index,
        )
        row_offsets = stored_index[STORED_ROW_OFFSET, rows]
        column_offsets = stored_index[STORED_COLUMN_OFFSET, columns]
        chunk_size = max(MAX_CHUNK_ENTRIES // max(len(columns), 1), MIN_CHUNK_ROWS)

        def read_chunk(start: int) -> None:
            offsets = row_offsets[start : start + chunk_size]
            _read_columns(stored_entries, offsets, column_offsets, vector, out, start)

        self.workers.map(read_chunk, range(0, len(rows), chunk_size))


@compiled
def _read_columns(
    stored_entries: Array,
    row_offsets: Array,
    column_offsets: Array,
    vector: Array,
    out: Array,
    start: int,
) -> None:
    """Copy column c to `out[c]`, or add `vector[c]` times it to `out[0]`.

    An empty `vector` selects the copy. Both write from index `start` on.
    """
    for c in range(len(column_offsets)):
        column = stored_entries[column_offsets[c] :]
        if len(vector):
            sums, factor = out[0, start:], vector[c]
            for i in range(len(row_offsets)):
                sums[i] += factor * column[np.uintp(row_offsets[i])]
        else:
            destination = out[c, start:]
            for i in range(len(row_offsets)):
                destination[i] = column[np.uintp(row_offsets[i])]


class CallableKernel(DataKernel):
    """Computes entries by calling `function(A, B)` on subsets of the rows."""

    backend_name = "callable"
    entry_cost_ns = CALLABLE_ENTRY_NS

    def __init__(
        self, function: Callable[..., Any], X: Any, workers: WorkerPool
    ) -> None:
        self._function, self.workers = function, workers
        self._left = self._right = X

    @functools.cached_property
    def diagonal(self) -> Array:  # type: ignore[override]
        """The largest diagonal entry of a sample, used for every row."""
        size = count_rows(self._right)
        rows = np.arange(0, size, 1 + size // DIAGONAL_SAMPLE_ROWS)
        return np.full(size, abs(self._compute_chunk(rows, rows).diagonal()).max())

    def with_rows(self, X: Any, workers: WorkerPool) -> Self:
        matrix = copy.copy(self)
        matrix._left, matrix.workers = X, workers
        return matrix

    def tabulate(self) -> PrecomputedKernel:
        """Compute the full matrix, from the chunks on and above its diagonal."""
        all_rows = np.arange(count_rows(self._right))
        chunk_side = math.isqrt(MAX_CHUNK_ENTRIES)
        K = np.empty((len(all_rows), len(all_rows)))
        slices = [
            slice(start, start + chunk_side) for start in range(0, len(K), chunk_side)
        ]

        def fill_square(square: tuple[slice, ...]) -> None:
            row_slice, column_slice = square
            chunk = self._compute_chunk(all_rows[row_slice], all_rows[column_slice])
            K[column_slice, row_slice], K[row_slice, column_slice] = chunk.T, chunk

        self.workers.map(
            fill_square, list(itertools.combinations_with_replacement(slices, 2))
        )
        return PrecomputedKernel.from_symmetric(K, self.workers)

    def compute_entries(self, rows: Array, columns: Array) -> Array:
        entries = simd.empty(len(columns), len(rows), FLOAT64)
        entries[:, len(rows) :] = 0

        def store_chunk(row_slice: slice, chunk: Array) -> None:
            entries[row_slice, : len(rows)] = chunk

        # Only a fit calls this, so the matrix is symmetric and can be transposed.
        self._for_each_chunk(columns, rows, store_chunk)
        return entries

    def compute_block(self, rows: Array) -> Array:
        return _check_symmetric(self.compute_entries(rows, rows))

    def compute_weighted_sums(
        self, rows: Array, columns: Array, weights: ColumnWeights
    ) -> Array:
        sums = np.zeros((weights.n_outputs, len(rows)))

        def add_chunk(row_slice: slice, chunk: Array) -> None:
            for group, outputs in enumerate(weights.outputs):
                group_columns = slice(*weights.bounds[group : group + 2])
                sums[outputs, row_slice] += (
                    weights.values[:, group_columns] @ chunk[:, group_columns].T
                )

        self._for_each_chunk(rows, columns, add_chunk)
        return sums

    def _for_each_chunk(
        self, rows: Array, columns: Array, consume_chunk: Callable[[slice, Array], None]
    ) -> None:
        chunk_size = max(1, MAX_CHUNK_ENTRIES // max(len(columns), 1))

        def process_chunk(start: int) -> None:
            row_slice = slice(start, min(start + chunk_size, len(rows)))
            consume_chunk(row_slice, self._compute_chunk(rows[row_slice], columns))

        self.workers.map(
            process_chunk, range(0, len(rows) if len(columns) else 0, chunk_size)
        )

    def _compute_chunk(self, rows: Array, columns: Array) -> Array:
        A, B = take_rows(self._left, rows), take_rows(self._right, columns)
        chunk = np.asarray(as_dense(self._function(A, B)), float)
        if chunk.shape != (len(rows), len(columns)):
            raise ValueError(
                f"The callable kernel returned an array of shape {chunk.shape}; "
                f"expected shape (len(A), len(B)) = {(len(rows), len(columns))}."
            )
        if not np.isfinite(chunk).all():
            raise ValueError(
                "The callable kernel returned NaN or infinity "
                f"({chunk[~np.isfinite(chunk)][0]}); expected finite values. Look for "
                "missing values in X, or an overflow in the kernel."
            )
        return chunk


def _check_symmetric(block: Array) -> Array:
    """Return `block`, or raise a ValueError if it is asymmetric: SMO could cycle."""
    K = block[:, : len(block)]
    asymmetry = (K - K.T).max(initial=0)
    tolerance = MAX_RELATIVE_ASYMMETRY * max(K.max(initial=0), -K.min(initial=0))
    if asymmetry > tolerance:
        raise ValueError(
            f"The kernel is not symmetric: |K(x, z) - K(z, x)| is {asymmetry:.3g} for "
            f"some rows; expected at most {tolerance:.3g}. To symmetrize it, pass "
            "(K + K.T) / 2."
        )
    return block
