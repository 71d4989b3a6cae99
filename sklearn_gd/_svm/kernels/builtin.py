"""The matrix of a built-in kernel: its range and precision checks, for any back end."""

import copy
import threading
from abc import abstractmethod
from typing import Any, Self

import numpy as np
from scipy import sparse

from ..._base.parallel.pool import WorkerPool
from ..._base.types import Array, Matrix
from .formulas import (
    RADIAL_KINDS,
    UNBOUNDED_KINDS,
    KernelFormula,
    bound_kernel_value,
    estimate_sensitivity,
)
from .interface import FLOAT32, DataKernel
from .points import get_sample_slice

# Cancellation in |x|^2 + |z|^2 - 2 x.z multiplies a radial kernel's rounding error by
# gamma * |x|^2. Above this factor, float32 is not used and float64 computes x - z.
MAX_CANCELLATION = 1e4
# Only dense rows can be subtracted, so sparse rows accept errors of up to 1e-7.
MAX_SPARSE_CANCELLATION = 1e9
# Beyond that, a sparse X is made dense if it then has at most this many entries
# (64 MB), or at most twice its nonzeros.
MAX_DENSIFIED_ENTRIES = 2**23

# Sums of a few squared norms must not overflow float64.
MAX_SQUARED_NORM = 1e300
# The solvers square kernel values, and the squares must not overflow float64.
MAX_KERNEL_VALUE = 1e150
# The square of a smaller norm or kernel value would be close to underflow in float32.
MIN_FLOAT32_MAGNITUDE = 1e-15
# The square of a larger one would be close to overflow.
MAX_FLOAT32_MAGNITUDE = 1e15

# A conservative count of a dot product's rounding errors, besides those of its length.
DOT_ROUNDING_ERRORS = 4
# The same for the kernel function and the sum over columns.
SUM_ROUNDING_ERRORS = 16
# The same for errors that may be equal in all columns, and so do not average out.
CORRELATED_ROUNDING_ERRORS = 8
# Errors are correlated only if a row's values vary by less than about this fraction.
MAX_CORRELATED_VARIATION = 1e-3


class BuiltinKernel(DataKernel):
    """K(x, z) over the rows of X, computed on demand.

    A back end provides the points of the matrix's rows as `left`, and those of its
    columns as `right`. Both have `squared_norms` and `max_row_length`, as in `Points`.
    """

    def __init__(self, formula: KernelFormula, X: Matrix, workers: WorkerPool) -> None:
        self.formula, self.workers = formula, workers
        self.is_sparse = self._prefers_sparse(X)
        self._device_X = self._load_on_device(X)
        self._center: Any = None
        self._uses_differences = False
        self.right = self._build_points(self._device_X)
        self._max_squared_norm = float(self.right.squared_norms.max(initial=0))
        _check_float64_range(formula, self._max_squared_norm)
        cancellation = formula.gamma * self._max_squared_norm
        if formula.kind in RADIAL_KINDS and cancellation > MAX_CANCELLATION:
            if self.is_sparse and cancellation > MAX_SPARSE_CANCELLATION:
                _check_can_densify(X, cancellation)
                self.is_sparse = False
                self._device_X = self._load_on_device(X)
            self._uses_differences = not self.is_sparse
            self.right = self._build_points(self._device_X)
        self.left = self.right
        norms = self.right.squared_norms
        self.diagonal = bound_kernel_value(formula, norms) * np.ones(len(norms))
        # All threads and all shallow copies share one float32 matrix, built on first
        # use. The list is empty until then, and holds None if float32 is unsafe.
        self._float32: list[Self | None] = []
        self._float32_lock = threading.Lock()

    @abstractmethod
    def _prefers_sparse(self, X: Matrix) -> bool:
        """Return True if sparse storage is faster for X."""

    @abstractmethod
    def _load_on_device(self, X: Matrix) -> Any:
        """Return X on the device, in the storage that `is_sparse` selects."""

    @abstractmethod
    def _build_points(self, X: Any) -> Any:
        """Center and round an X that is on the device, and compute its row norms."""

    @abstractmethod
    def multiply_rows(self, rows: Array, w: Array) -> Array:
        """Return X[rows] @ w."""

    @abstractmethod
    def sum_rows(self, rows: Array, vector: Array) -> Array:
        """Return X[rows].T @ vector."""

    @abstractmethod
    def compute_scatter_matrix(self, rows: Array, weights: Array) -> Array:
        """Return at least the upper triangle of Z.T @ diag(weights) @ Z.

        Z is X[rows] with a column of ones appended. `weights` must be non-negative.
        """

    @property
    def float32(self) -> Self:
        if self.dtype == FLOAT32:
            return self
        with self._float32_lock:
            if not self._float32:
                self._float32.append(self._convert_to_float32())
        return self._float32[0] or self

    def _convert_to_float32(self) -> Self | None:
        """Return a float32 copy of the matrix, or None if that would be unsafe."""
        matrix, X = copy.copy(self), self._device_X
        matrix.dtype, matrix._uses_differences = FLOAT32, False
        if self.formula.kind in RADIAL_KINDS and not self.is_sparse:
            # Centering changes no distance, and reduces cancellation.
            matrix._center = X[get_sample_slice(X.shape[0])].mean(
                axis=0, dtype=np.float64
            )
        with np.errstate(over="ignore"):
            matrix.left = matrix.right = matrix._build_points(X)
        max_squared_norm = float(matrix.right.squared_norms.max(initial=0))
        return matrix if _is_safe_in_float32(self.formula, max_squared_norm) else None

    def with_rows(self, X: Matrix, workers: WorkerPool) -> Self:
        matrix = copy.copy(self)
        matrix.workers = workers
        matrix.left = matrix._build_points(self._load_on_device(X))
        return matrix

    def get_error_factors(self, rows: Array) -> Array:
        """A bounded kernel's argument may be a small difference of large terms."""
        if self.dtype != FLOAT32 or self.formula.kind in UNBOUNDED_KINDS:
            return super().get_error_factors(rows)
        return 1 + self.formula.gamma * self.left.squared_norms[rows]

    def estimate_entry_errors(self) -> Array:
        """Estimate conservatively the rounding error of a kernel value in each row.

        Return an array of shape (2, n_rows). Its first row is the error that is
        independent between columns. Its second is the error that may be equal in all
        columns, where the kernel is nearly constant. Multiply both by the square root
        of the column's `diagonal`.
        """
        formula, norms = self.formula, self.left.squared_norms
        gain, variation = estimate_sensitivity(formula, norms, self._max_squared_norm)
        epsilon = float(np.finfo(self.dtype).eps)
        unit_error = epsilon * bound_kernel_value(formula, norms) ** 0.5
        # A dot product's error grows with the square root of its length.
        n_dot_errors = DOT_ROUNDING_ERRORS + self.left.max_row_length**0.5
        errors = np.empty((2, len(norms)))
        errors[0] = unit_error * (SUM_ROUNDING_ERRORS + n_dot_errors * gain)
        correlation = MAX_CORRELATED_VARIATION / (MAX_CORRELATED_VARIATION + variation)
        errors[1] = unit_error * (1 + CORRELATED_ROUNDING_ERRORS * correlation)
        return errors


def _check_float64_range(formula: KernelFormula, max_squared_norm: float) -> None:
    if not max_squared_norm < MAX_SQUARED_NORM:
        raise ValueError(
            "The kernel's values are too large for float64 to keep finite: X has a row "
            f"with squared norm {max_squared_norm:.3g}; expected less than "
            f"{MAX_SQUARED_NORM:g}. Scale the features."
        )
    max_value = bound_kernel_value(formula, max_squared_norm)
    if not max_value < MAX_KERNEL_VALUE:
        raise ValueError(
            "The kernel's values are too large for float64 to keep finite: on X they "
            f"reach {max_value:.3g}; expected less than {MAX_KERNEL_VALUE:g}. Scale "
            "the features, or lower gamma or degree."
        )


def _check_can_densify(X: Matrix, cancellation: float) -> None:
    if not sparse.issparse(X):
        return
    if X.shape[0] * X.shape[1] > max(MAX_DENSIFIED_ENTRIES, 2 * X.nnz):
        raise ValueError(
            f"A row x of this sparse X has gamma * |x|^2 = {cancellation:.3g}; "
            f"expected at most {MAX_SPARSE_CANCELLATION:g}, or float64 cannot resolve "
            "the distances between rows. Scale the features, remove codes for missing "
            "values, or pass X as a dense array."
        )


def _is_safe_in_float32(formula: KernelFormula, max_squared_norm: float) -> bool:
    if not MIN_FLOAT32_MAGNITUDE < max_squared_norm < MAX_FLOAT32_MAGNITUDE:
        return False
    max_value = bound_kernel_value(formula, max_squared_norm)
    if not MIN_FLOAT32_MAGNITUDE < max_value < MAX_FLOAT32_MAGNITUDE:
        return False
    cancellation = formula.gamma * max_squared_norm
    return formula.kind in UNBOUNDED_KINDS or cancellation <= MAX_CANCELLATION
