"""Build the kernel matrix from an estimator's parameters, on the requested device."""

import importlib
from collections.abc import Callable
from typing import Any, TypedDict

import numpy as np
from scipy import sparse

from ..._base.parallel.pool import WorkerPool
from ..._base.types import Array, Matrix
from ..._base.validation import check_option
from ..kernels.builtin import BuiltinKernel
from ..kernels.cpu.backend import CpuKernel
from ..kernels.custom import CallableKernel, PrecomputedKernel
from ..kernels.formulas import KERNEL_NAMES, KernelFormula, is_indefinite
from ..kernels.interface import KernelMatrix, is_semidefinite
from ..kernels.kernel_set import KernelSet
from ..kernels.linear import LinearKernel, transform_features
from ..kernels.points import compute_row_moments

# The test for semidefiniteness factorizes a sample of at most this many rows.
MAX_DEFINITENESS_TEST_ROWS = 256


class KernelParameters(TypedDict):
    """The resolved parameters of a fit. A plain dict, as it is saved with the model."""

    kernel: str | Callable[..., Any]
    gamma: float
    coef0: float
    degree: int


def is_built_in(kernel: Any) -> bool:
    return not callable(kernel) and kernel != "precomputed"


def has_gamma(kernel: Any) -> bool:
    return is_built_in(kernel) and kernel != "linear"


def may_be_indefinite(
    parameters: KernelParameters, kernel: KernelMatrix, weights: Array
) -> bool:
    """Decide by a built-in kernel's formula, and otherwise by a sample of rows."""
    name = parameters["kernel"]
    if is_built_in(name):
        return is_indefinite(KERNEL_NAMES.index(str(name)), parameters["coef0"])
    (rows,) = weights.nonzero()
    rows = rows[:: 1 + len(rows) // MAX_DEFINITENESS_TEST_ROWS]
    return not is_semidefinite(kernel.compute_entries(rows, rows)[:, : len(rows)])


def resolve_kernel_parameters(
    estimator: Any, X: Any, weights: Array
) -> KernelParameters:
    kernel = estimator.kernel
    gamma = resolve_gamma(estimator.gamma, X, weights) if has_gamma(kernel) else 0.0
    coef0, degree = float(estimator.coef0), int(estimator.degree)
    return KernelParameters(kernel=kernel, gamma=gamma, coef0=coef0, degree=degree)


def build_kernels(
    parameters: KernelParameters,
    X: Any,
    workers: WorkerPool,
    device: str,
    may_shift: bool = True,
) -> KernelSet:
    """Return K(X, X). With `may_shift`, a linear kernel may center the columns of X."""
    name = parameters["kernel"]
    kernel: KernelMatrix
    if name == "linear":
        X, transform = transform_features(X, may_shift)
        linear = LinearKernel(
            build_builtin_kernel(parameters, X, workers, device), X, transform
        )
        return KernelSet(linear, linear, linear)
    if callable(name):
        kernel = CallableKernel(name, X, workers)
    elif name == "precomputed":
        kernel = PrecomputedKernel.from_symmetric(X, workers)
    else:
        kernel = build_builtin_kernel(parameters, X, workers, device)
    return KernelSet(kernel, kernel)


def build_builtin_kernel(
    parameters: KernelParameters, X: Matrix, workers: WorkerPool, device: str
) -> BuiltinKernel:
    kernel_index = KERNEL_NAMES.index(str(parameters["kernel"]))
    formula = KernelFormula(
        kernel_index, parameters["gamma"], parameters["coef0"], parameters["degree"]
    )
    if device == "cpu":
        return CpuKernel(formula, X, workers)
    from ..cuda.matrix import CudaKernel  # CuPy is optional.

    return CudaKernel(formula, X, workers)


def check_device(device: Any, kernel: Any, solver: str = "auto") -> None:
    """Raise unless `device` is available, and supports `kernel` and `solver`."""
    check_option("device", device, ["cpu", "cuda"])
    if device == "cpu":
        return
    if not is_built_in(kernel):
        raise ValueError(
            "device='cuda' does not support a precomputed or callable kernel; got "
            f"kernel={kernel!r}. Use a built-in kernel, or device='cpu'."
        )
    if solver == "qp":
        raise ValueError(
            "device='cuda' does not support solver='qp', as cvxopt runs on the CPU. "
            "Use solver='auto', or device='cpu'."
        )
    try:
        importlib.import_module("..cuda.device", __package__).require_device()
        importlib.import_module("..cuda.matrix", __package__)  # Loads cuBLAS.
    except ImportError as error:
        raise ImportError(
            f"device='cuda' needs CuPy and numba-cuda ({error}). Install sklearn_gd "
            "with its extra 'gpu', or use device='cpu'."
        ) from error


def resolve_gamma(gamma: str | float, X: Matrix, weights: Array) -> float:
    """Return gamma as a number. A sample weight counts as repetitions of its row."""
    if gamma == "auto":
        return 1 / X.shape[1]
    if gamma == "scale":
        entry_weights = weights / (weights.sum() * X.shape[1])
        with np.errstate(over="ignore", invalid="ignore"):  # The kernel reports it.
            variance = _compute_entry_variance(X, entry_weights)
        return 1 / (X.shape[1] * variance) if variance else 1.0
    return float(gamma)


def _compute_entry_variance(X: Matrix, entry_weights: Array) -> float:
    """Return the variance of all entries, where row i's have `entry_weights[i]` each.

    It takes two passes, as E[x^2] - E[x]^2 cancels if the mean is large. One entry is
    subtracted from all, so that a constant X gives exactly zero.
    """
    origin = np.float64(X[int(entry_weights.argmax()), 0])
    if sparse.issparse(X):
        n_stored = np.diff(X.indptr)
        stored_weights = np.repeat(entry_weights, n_stored)
        values, zero_weight = X.data - origin, entry_weights @ (X.shape[1] - n_stored)
        mean = stored_weights @ values - zero_weight * origin
        zero_variance = zero_weight * (origin + mean) ** 2
        return float(stored_weights @ (values - mean) ** 2 + zero_variance)
    serial_workers, ones = WorkerPool(), np.ones(X.shape[1])
    mean = (
        origin
        + entry_weights @ compute_row_moments(X, origin * ones, serial_workers)[0]
    )
    return float(entry_weights @ compute_row_moments(X, mean * ones, serial_workers)[1])
