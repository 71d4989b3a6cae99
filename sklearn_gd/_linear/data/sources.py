"""Sources of rows. A fit accesses them through reductions over row blocks."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from scipy import sparse

from ..._base.arrays import as_dense
from ..._base.parallel.pool import WorkerPool
from ..._base.types import Array, Matrix

# Above this fraction of non-zeros, dense arithmetic is faster than sparse.
MIN_DENSE_FRACTION = 0.25
# A copied block of this size stays in the cache between its creation and its use.
COPIED_BLOCK_ENTRIES = 2**16
# A block that is read in place only has to be large enough to amortize a call.
STREAMED_BLOCK_ENTRIES = 2**19
# The number of rows sampled for the center. It is odd, so the median is a data value.
_N_CENTER_SAMPLES = 31
_CENTER_QUANTILES = (np.arange(_N_CENTER_SAMPLES) + 0.5) / _N_CENTER_SAMPLES
# A thread needs a few blocks of work to amortize its dispatch.
_MIN_ENTRIES_PER_THREAD = 3 * COPIED_BLOCK_ENTRIES


class RowBatch(NamedTuple):
    """Rows of the input, unshifted. `weights=None` means equal weights."""

    X: Matrix
    y: Array  # One column for each target.
    weights: Array | None
    # The machine epsilon of each feature's input dtype.
    precision: Array | float = 0.0

    def slice_rows(self, row_slice: slice) -> "RowBatch":
        X, weights = self.X, self.weights
        if sparse.issparse(X):  # Slicing with SciPy would copy the entries.
            indptr = X.indptr[row_slice.start : row_slice.stop + 1]
            view = sparse.csr_array((len(indptr) - 1, X.shape[1]), dtype=X.dtype)
            entries, view.indptr = slice(indptr[0], indptr[-1]), indptr - indptr[0]
            view.data, view.indices = X.data[entries], X.indices[entries]
        else:
            view = X[row_slice]
        return RowBatch(
            view, self.y[row_slice], None if weights is None else weights[row_slice]
        )

    def select_columns(self, features: Array) -> "RowBatch":
        X = self.X
        can_take = not sparse.issparse(X) and X.flags.c_contiguous
        return self._replace(X=X.take(features, axis=1) if can_take else X[:, features])

    def densify_features(self) -> "RowBatch":
        return self._replace(X=as_dense(self.X))

    def get_weights(self) -> Array:
        return np.ones(len(self.y)) if self.weights is None else self.weights

    def drop_zero_weights(self) -> "RowBatch":
        """Return the rows whose weight is positive."""
        return self if self.weights is None else self.filter_rows(self.weights > 0)

    def filter_rows(self, is_kept: Array) -> "RowBatch":
        return self if is_kept.all() else self.take_rows(np.flatnonzero(is_kept))

    def take_rows(self, row_indices: Array) -> "RowBatch":
        weights = None if self.weights is None else self.weights[row_indices]
        return RowBatch(self.X[row_indices], self.y[row_indices], weights)


class DataSummary(NamedTuple):
    """The properties of the rows that are known without a full pass over X."""

    n_rows: int  # The rows with a positive weight.
    n_entries: int
    is_sparse: bool
    largest_weight: float
    total_weight: float
    # Approximate medians of the features, and then of the targets.
    center: Array
    n_stored: Array  # The number of stored entries of each feature.
    is_fully_stored: Array  # The features that every row stores.
    precision: Array  # The machine epsilon of each feature's input dtype.


CombineFunction = Callable[[Any, Any], Any]


class RowSource(Protocol):
    n_features: int

    def reduce_blocks(
        self,
        function: Callable[[RowBatch], Array],
        combine: CombineFunction,
        height: float,
    ) -> Array:
        """Apply `function` to blocks of about `height` rows; combine the results."""

    def summarize(self) -> DataSummary: ...

    def get_labels(self) -> RowBatch:
        """Return y and the weights in memory, with an X that has no columns."""

    def replace_labels(self, y: Array, weights: Array | None) -> Self:
        """Return a source with the same X, and the given y and `weights`."""

    def select_columns(self, features: Array) -> Self:
        """Return a source that holds a copy of the columns `features` of X."""

    def split_validation(self, fraction: float, seed: int) -> tuple[Self, Self]:
        """Split the rows at random into a training and a validation source."""


class ArraySource:
    """Rows in memory or in a memory map, read by a thread pool."""

    def __init__(self, rows: RowBatch, workers: WorkerPool) -> None:
        self.rows, self._workers = rows, workers
        self.n_features = rows.X.shape[1]
        self._blocks: dict[float, list[RowBatch]] = {}

    def summarize(self) -> DataSummary:
        X, y, weights, precision = self.rows
        is_sparse = sparse.issparse(X) and X.nnz < MIN_DENSE_FRACTION * math.prod(
            X.shape
        )
        counts = np.full(self.n_features, len(y))
        if sparse.issparse(X):
            counts = np.bincount(X.indices, minlength=self.n_features)
        # Shifting fills a sparse column, so only mostly dense columns are shifted.
        is_shifted = counts >= MIN_DENSE_FRACTION * len(y) * is_sparse
        center = _estimate_center(self.rows, is_shifted)
        n_entries = X.nnz if is_sparse else math.prod(X.shape)
        precision = precision + np.zeros(self.n_features)
        n_rows, largest_weight, total_weight = len(y), 1.0, float(len(y))
        if weights is not None:
            n_rows = int(np.count_nonzero(weights))
            largest_weight, total_weight = weights.max(), weights.sum()
        return DataSummary(
            n_rows,
            n_entries,
            is_sparse,
            largest_weight,
            total_weight,
            center,
            counts,
            counts == len(y),
            precision,
        )

    def reduce_blocks(
        self,
        function: Callable[[RowBatch], Array],
        combine: CombineFunction,
        height: float,
    ) -> Array:
        def reduce_serially(blocks: list[RowBatch]) -> Array:
            with np.errstate(over="ignore", invalid="ignore"):  # The caller reports it.
                total = function(blocks[0])
                for block in blocks[1:]:
                    self._workers.raise_if_cancelled()
                    total = combine(total, function(block))
                return total

        if height not in self._blocks:
            row_slices = partition_range(
                len(self.rows.y), math.ceil(len(self.rows.y) / height)
            )
            self._blocks[height] = [
                self.rows.slice_rows(index_slice) for index_slice in row_slices
            ]
        blocks = self._blocks[height]
        n_threads = min(
            self._workers.n_threads, self.rows.X.size // _MIN_ENTRIES_PER_THREAD
        )
        thread_blocks = [
            blocks[index_slice]
            for index_slice in partition_range(len(blocks), n_threads)
        ]
        return functools.reduce(
            combine, self._workers.map(reduce_serially, thread_blocks)
        )

    def get_labels(self) -> RowBatch:
        return self.rows._replace(X=np.empty((len(self.rows.y), 0)))

    def replace_labels(self, y: Array, weights: Array | None) -> Self:
        return type(self)(self.rows._replace(y=y, weights=weights), self._workers)

    def select_columns(self, features: Array) -> Self:
        return type(self)(select_with_precision(self.rows, features), self._workers)

    def split_validation(self, fraction: float, seed: int) -> tuple[Self, Self]:
        training, validation = split_by_weights(self.rows, fraction, seed)
        source_class, workers = type(self), self._workers
        return source_class(training, workers), source_class(validation, workers)


def select_with_precision(rows: RowBatch, features: Array) -> RowBatch:
    """Keep the columns `features`, in ascending order, and their `precision`."""
    precision = np.broadcast_to(rows.precision, rows.X.shape[1])[features]
    return rows.select_columns(features)._replace(precision=precision)


def stack_batches(*batches: RowBatch) -> RowBatch:
    """Concatenate batches of rows."""
    X, y, weights, _ = zip(*batches, strict=True)
    stack_matrices = sparse.vstack if sparse.issparse(X[0]) else np.vstack
    stacked_weights = None if weights[0] is None else np.concatenate(weights)
    return RowBatch(stack_matrices(X), np.vstack(y), stacked_weights)


def split_by_weights(
    rows: RowBatch, fraction: float, seed: Any
) -> tuple[RowBatch, RowBatch]:
    """Split into training and validation rows by zeroing weights; X is not copied."""
    weights = rows.get_weights()
    candidates = np.random.default_rng(seed).permutation(weights.nonzero()[0])
    is_validation = np.zeros(len(weights), bool)
    is_validation[candidates[: math.ceil(fraction * len(candidates))]] = True
    training = rows._replace(weights=weights * ~is_validation)
    return training, rows._replace(weights=weights * is_validation)


def _estimate_center(data: RowBatch, is_shifted: Array) -> Array:
    """Return the median of a few rows, sampled at even intervals of weight.

    Subtracting it prevents cancellation in the sums under a large offset. Unlike the
    mean it needs no pass over X, and it turns a constant column into exact zeros.
    """
    X, y, weights = data.X, data.y, data.weights
    if weights is None:
        row_indices = (_CENTER_QUANTILES * len(y)).astype(np.intp)
    else:
        cumulative = np.cumsum(weights)
        row_indices = np.searchsorted(cumulative, _CENTER_QUANTILES * cumulative[-1])
    sample = X[row_indices] if is_shifted.all() else X[row_indices][:, is_shifted]
    sample = np.concatenate([as_dense(sample), y[row_indices]], axis=1)
    center = np.concatenate([is_shifted, np.ones(y.shape[1])])
    center[center > 0] = np.sort(sample, axis=0)[_N_CENTER_SAMPLES // 2]
    return center


def partition_range(length: int, n_slices: int) -> list[slice]:
    """Partition range(length) into at least one nearly equal, non-empty slices."""
    n_slices = max(1, min(n_slices, length))
    offsets = [length * index // n_slices for index in range(n_slices + 1)]
    return list(map(slice, offsets, offsets[1:]))
