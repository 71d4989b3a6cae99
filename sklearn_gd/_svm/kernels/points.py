"""Rows of X, in the layout that compiled code reads."""

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..._base.arrays import as_read_only, concatenate_ranges, get_csr_arrays
from ..._base.jit import simd
from ..._base.jit.decorators import compiled
from ..._base.parallel.pool import WorkerPool
from ..._base.types import Array, Matrix

# Below this fraction of non-zeros, the sparse loop is faster than the dense loop.
MAX_SPARSE_DENSITY = 0.25
# With no more features than this, converting a dense X costs more than it saves.
MAX_FEATURES_KEPT_DENSE = 16
# This many evenly spaced rows are enough to estimate the features' statistics.
FEATURE_SAMPLE_ROWS = 512
# A task with fewer values of X would cost little more than waking a thread.
VALUES_PER_TASK = 2**20
# The stride of prefetches in `values`: a cache line of 64 bytes, in float64.
VALUES_PER_CACHE_LINE = 8
# The same in `feature_indices`, whose items have 32 bits.
INDICES_PER_CACHE_LINE = 16

_NO_COPY = np.empty((0, 0), np.float32)


class Points(NamedTuple):
    """Dense or CSR rows, with their squared norms."""

    values: Array  # The dense matrix, or CSR's `data`.
    feature_indices: Any  # CSR's `indices`. None for dense rows.
    starts: Any  # CSR's `indptr`. None for dense rows.
    squared_norms: Array
    n_features: int
    max_row_length: int  # The largest number of values that a row stores.
    # For a radial kernel whose |x|^2 + |z|^2 - 2 x.z would lose too many digits:
    # `squared_norms` is then zero, and -|x - z|^2 / 2 replaces the dot product.
    uses_differences: bool = False

    def take(self, rows: Array) -> "Points":
        """Return a copy of these rows."""
        points = self._replace(squared_norms=self.squared_norms[rows])
        if self.starts is None:
            return points._replace(values=as_read_only(self.values.take(rows, axis=0)))
        indptr = self.starts.view(np.intp)
        entries, starts = concatenate_ranges(indptr[rows], indptr[rows + 1])
        return points._replace(
            values=as_read_only(self.values[entries]),
            feature_indices=as_read_only(self.feature_indices[entries]),
            starts=starts.view(np.uintp),
        )


def as_points(X: Matrix, workers: WorkerPool, center: Array | None = None) -> Points:
    """View an array or a canonical CSR matrix as `Points`.

    With a `center`, dense rows are copied to float32 with `center` subtracted.
    """
    if not sparse.issparse(X):
        X = np.ascontiguousarray(X)
        rounded = _NO_COPY if center is None else np.empty(X.shape, np.float32)
        origin = np.zeros(X.shape[1]) if center is None else center
        norms = compute_row_moments(X, origin, workers, rounded)[1]
        values = as_read_only(X if center is None else rounded)
        return Points(values, None, None, norms, X.shape[1], X.shape[1])
    max_row_length = int(np.diff(X.indptr).max(initial=0))
    return Points(
        *get_csr_arrays(X), compute_squared_norms(X), X.shape[1], max_row_length
    )


def compute_row_moments(
    X: Array, origin: Array, workers: WorkerPool, rounded: Array = _NO_COPY
) -> Array:
    """Return the sum and the squared norm of each row of X - `origin`, in float64.

    If `rounded` is not empty, it receives X - `origin` in float32, and the moments are
    those of `rounded`.
    """
    moments = np.empty((2, len(X)))
    rows_per_task = 1 + VALUES_PER_TASK // max(X.shape[1], 1)
    arguments = as_read_only(X), origin, rounded, moments, rows_per_task
    workers.map(
        functools.partial(_fill_row_moments, *arguments),
        range(0, len(X), rows_per_task),
    )
    return moments


@compiled
def _fill_row_moments(
    X: Array, origin: Array, rounded: Array, moments: Array, n_rows: int, first: int
) -> None:
    for i in range(np.uintp(first), np.uintp(min(first + n_rows, len(X)))):
        total = squared_norm = 0.0
        for feature in range(X.shape[1]):
            value = X[i, feature] - origin[feature]
            if len(rounded):
                rounded[i, feature] = value
                value = np.float64(np.float32(value))
            total, squared_norm = total + value, squared_norm + value * value
        moments[0, i], moments[1, i] = total, squared_norm


def compute_squared_norms(X: Matrix) -> Array:
    """Return each row's squared norm, in float64."""
    if not sparse.issparse(X):
        return np.einsum("ij,ij->i", X, X, dtype=np.float64)
    norms = np.zeros(X.shape[0])
    (nonempty_rows,) = np.diff(X.indptr).nonzero()
    squares = np.square(X.data, dtype=np.float64)
    norms[nonempty_rows] = np.add.reduceat(squares, X.indptr[nonempty_rows])
    return norms


@compiled
def dot_row(values: Array, points: Points, row: int, w: Array) -> float:
    """Return the dot product of one row with a dense vector `w`.

    `values` is `points.values`. Numba prunes a branch only on an argument's ndim.
    """
    total = 0.0
    if values.ndim == 2:
        for feature in range(values.shape[1]):
            total += values[row, feature] * w[feature]
    else:
        for entry in range(points.starts[row], points.starts[row + 1]):
            total += values[entry] * w[points.feature_indices[entry]]
    return total


@compiled
def add_row(values: Array, points: Points, row: int, factor: float, w: Array) -> None:
    """Add `factor` times one row to `w`. `values` is `points.values`."""
    if values.ndim == 2:
        for feature in range(values.shape[1]):
            w[feature] += factor * values[row, feature]
    else:
        for entry in range(points.starts[row], points.starts[row + 1]):
            w[points.feature_indices[entry]] += factor * values[entry]


@compiled
def prefetch_row(values: Array, points: Points, row: int, n_values: int) -> None:
    """Prefetch a row's start. A fixed `n_values` keeps the branches predictable."""
    first: Any
    if values.ndim == 2:
        first = row * values.shape[1]
    else:
        first = np.intp(points.starts[row])
        for offset in range(0, n_values, INDICES_PER_CACHE_LINE):
            simd.prefetch(points.feature_indices, first + offset)
    for offset in range(0, n_values, VALUES_PER_CACHE_LINE):
        simd.prefetch(values, first + offset)


def get_sample_slice(n_rows: int) -> slice:
    """Return a slice of at most FEATURE_SAMPLE_ROWS evenly spaced rows."""
    return slice(None, None, 1 + n_rows // FEATURE_SAMPLE_ROWS)


def is_mostly_zero(X: Matrix) -> bool:
    """Return True if sparse storage is faster for X, whatever its current storage."""
    if sparse.issparse(X):
        return X.nnz < MAX_SPARSE_DENSITY * X.shape[0] * X.shape[1]
    if X.shape[1] <= MAX_FEATURES_KEPT_DENSE:
        return False
    sample = X[get_sample_slice(len(X))]
    return np.count_nonzero(sample != 0) < MAX_SPARSE_DENSITY * sample.size


def convert_storage(X: Matrix, as_sparse: bool) -> Matrix:
    """Return X as a CSR matrix if `as_sparse` is True, and otherwise as an array."""
    if sparse.issparse(X) == as_sparse:
        return X
    if not as_sparse:
        return X.toarray()
    # Several times faster than SciPy's own conversion.
    positions = np.flatnonzero(X != 0)
    starts = np.searchsorted(positions, np.arange(len(X) + 1) * X.shape[1])
    csr_arrays = X.ravel()[positions], positions % X.shape[1], starts
    return sparse.csr_array(csr_arrays, shape=X.shape)
