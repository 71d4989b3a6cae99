"""The interface of a kernel matrix, as the solvers and `predict` use it."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from scipy.linalg.lapack import dpotrf

from ..._base.arrays import count_rows
from ..._base.parallel.pool import WorkerPool
from ..._base.types import Array
from .cpu.tiles import ColumnWeights, build_vector_weights

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

# The number of threads that use a GPU concurrently, each with its own stream.
GPU_STREAMS = 16
# A negative eigenvalue below this fraction of the largest entry is rounding error.
SEMIDEFINITE_TOL = 1e-6
# It lets the Cholesky factorization of a zero matrix succeed.
MIN_DIAGONAL_SHIFT = 1e-300


class RowSegments(NamedTuple):
    """Concatenated lists of row indices. Segment k starts at `starts[k]`."""

    rows: Array
    starts: Array


class KernelBlock(Protocol):
    """A square submatrix, on the device that runs SMO's steps on it."""

    @property
    def matrix(self) -> Array:
        """The block in main memory, with rows padded to full vectors."""

    def take_steps(self, state: Array, tol: float, max_steps: int) -> int:
        """Step until the gap is within `tol`, and return the number of steps."""


class KernelMatrix(ABC):
    """A kernel matrix K. `rows` and `columns` are always arrays of indices."""

    workers: WorkerPool
    # "cpu" or "cuda" for a built-in kernel, and otherwise "precomputed" or "callable".
    backend_name: str
    # False if computing a product costs less than reading its entries from a cache.
    is_cacheable = True
    # Whether two threads may call `multiply_vector` at the same time.
    is_thread_safe = True
    has_stored_entries = False
    dtype: np.dtype = FLOAT64
    # An upper bound on |K[i, i]| for each row i.
    diagonal: Array
    # The cost model's estimate for computing one entry. It is never measured.
    entry_cost_ns: float
    # The working set size that saturates the device. None lets the solver choose.
    block_size: int | None = None

    @property
    def float32(self) -> "KernelMatrix":
        """The matrix in float32 if that is faster and safe, and otherwise itself."""
        return self

    def get_error_factors(self, rows: Array) -> Array:
        """Return the factor by which each row's rounding error may exceed the usual."""
        return np.ones(len(rows))

    @abstractmethod
    def compute_entries(self, rows: Array, columns: Array) -> Array:
        """Return K[rows, columns].T, with its rows padded to full vectors."""

    def write_columns(
        self, rows: Array, columns: Array, store: Array, slots: Array, offset: int
    ) -> None:
        """Write the result of `compute_entries` to ``store[slots, offset:]``."""
        entries = self.compute_entries(rows, columns)
        store[slots, offset : offset + entries.shape[1]] = entries

    def compute_block(self, rows: Array) -> Array | KernelBlock:
        """Return K[rows, rows], as `compute_entries` does or on the device."""
        return self.compute_entries(rows, rows)

    @abstractmethod
    def multiply_vector(self, rows: Array, columns: Array, vector: Array) -> Array:
        """Return K[rows, columns] @ vector, in float64."""

    def multiply_segments(
        self, rows: RowSegments, columns: RowSegments, vector: Array
    ) -> Array:
        """Apply `multiply_vector` to each pair of segments, and concatenate."""
        bounds = map(itertools.pairwise, (rows.starts, columns.starts))
        products = [
            self.multiply_vector(rows.rows[a:b], columns.rows[c:d], vector[c:d])
            for (a, b), (c, d) in zip(*bounds, strict=True)
        ]
        return np.concatenate(products)

    def store_entries(self, groups: Sequence[Array], max_bytes: float) -> Self:
        """Precompute K[rows, rows] for each of `groups`, within `max_bytes` in total.

        No value changes. Rows that are adjacent in a group are fastest to read.
        """
        return self

    def tabulate(self) -> "KernelMatrix":
        """Return the matrix in a form whose entries compiled code can read."""
        return self

    def choose_for_update(
        self, n_rows: int, columns: Array, is_free: Array, n_free: int, n_support: int
    ) -> "KernelMatrix":
        """Return the matrix that is fastest to update `n_rows` gradients by `columns`.

        `is_free` is the mask of the columns' free variables. `n_free` and `n_support`
        count the full problem's free variables and support vectors. Only a cache
        overrides this.
        """
        return self


class DataKernel(KernelMatrix):
    """A kernel matrix that holds its data, so that `predict` can also use it."""

    @abstractmethod
    def compute_weighted_sums(
        self, rows: Array, columns: Array, weights: ColumnWeights
    ) -> Array:
        """Return the weighted sums, in float64, of shape (n_outputs, len(rows))."""

    @abstractmethod
    def with_rows(self, X: Any, workers: WorkerPool) -> "DataKernel":
        """Return the kernel between new rows and the same columns."""

    def multiply_vector(self, rows: Array, columns: Array, vector: Array) -> Array:
        weights = build_vector_weights(vector)
        return self.compute_weighted_sums(rows, columns, weights)[0]

    def compute_sums_for_new_rows(
        self, X: Any, columns: Array, weights: ColumnWeights, workers: WorkerPool
    ) -> Array:
        """Apply `compute_weighted_sums` to all the rows of a new X."""
        return self.with_rows(X, workers).compute_weighted_sums(
            np.arange(count_rows(X)), columns, weights
        )


def is_semidefinite(K: Array) -> bool:
    """Return True if v'Kv >= 0, up to rounding, for all v with sum(v) = 0."""
    centered = K - K.mean(axis=0) - K.mean(axis=1)[:, None] + K.mean()
    shift = SEMIDEFINITE_TOL * abs(K).max() + MIN_DIAGONAL_SHIFT
    _, failed_minor = dpotrf(centered + shift * np.eye(len(K)))
    return not failed_minor
