"""Estimate the rounding error of a kernel expansion that is evaluated in float32."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.utils.extmath import safe_sparse_dot

from .types import Array, Matrix

# The error is measured on at most this many rows, so that an export stays cheap.
_MAX_SAMPLED_ROWS = 32
# This factor covers the other rows, and runtimes that sum in another order.
_FLOAT32_SAFETY_FACTOR = 4.0


def estimate_float32_error(
    kernel_params: Mapping[str, Any], vectors: Matrix, coef: Array, rows: Matrix
) -> float:
    """Return an upper estimate of the error in ``K(rows, vectors) @ coef``.

    The error is measured, because the worst-case bound grows linearly with the number
    of vectors, and is approached only where many terms are equal.
    """
    rows = rows[:: 1 + rows.shape[0] // _MAX_SAMPLED_ROWS]
    terms = _evaluate_kernel(kernel_params, rows, vectors) * coef
    with np.errstate(over="ignore", invalid="ignore"):
        float32_inputs = rows.astype(np.float32), vectors.astype(np.float32)
        float32_terms = (
            _evaluate_kernel(kernel_params, *float32_inputs) * coef
        ).astype(np.float32)
        # Unlike sum, cumsum adds sequentially, as a runtime's loop does.
        errors = abs(float32_terms.cumsum(axis=1)[:, -1] - terms.sum(axis=1))
    errors += np.finfo(np.float32).eps * abs(terms).sum(axis=1)
    error = _FLOAT32_SAFETY_FACTOR * float(errors.max())
    return error if np.isfinite(error) else 0.0  # The model overflows float32.


def _evaluate_kernel(
    kernel_params: Mapping[str, Any], rows: Matrix, vectors: Matrix
) -> Array:
    name, gamma = kernel_params["kernel"], kernel_params["gamma"]
    if name == "rbf":
        return np.exp(-gamma * euclidean_distances(rows, vectors, squared=True))
    products = safe_sparse_dot(rows, vectors.T, dense_output=True)
    if name == "linear":
        return products
    products = gamma * products + kernel_params["coef0"]
    return products ** kernel_params["degree"] if name == "poly" else np.tanh(products)
