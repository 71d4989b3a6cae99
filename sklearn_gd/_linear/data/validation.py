"""Checks and conversions for in-memory arrays, including each Dask chunk."""

import functools
import re
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite

from ..._base.types import Array, Matrix
from ..._base.validation import check_sparse
from .sources import STREAMED_BLOCK_ENTRIES, RowBatch

# X keeps its dtype, so that a memory map is not copied. The first pass of the fit
# detects NaN, which saves a separate pass.
X_FORMAT: dict[str, Any] = {
    "accept_sparse": "csr",
    "dtype": "numeric",
    "ensure_all_finite": False,
}


def is_dask(X: Any) -> bool:
    return hasattr(X, "__dask_graph__")


def get_input_epsilon(X: Any) -> Array | float:
    """Return the machine epsilon of X, or of each column; 0 for float64."""
    if hasattr(X, "dtype"):
        return _get_dtype_epsilon(X.dtype)
    dtypes = (
        X.schema.types if hasattr(X, "column_names") else getattr(X, "dtypes", None)
    )
    return (
        0.0
        if dtypes is None
        else np.array([_get_dtype_epsilon(dtype) for dtype in dtypes])
    )


@functools.lru_cache(maxsize=64)
def _get_dtype_epsilon(dtype: Any) -> float:
    """Identify a NumPy, pandas, Polars or Arrow dtype by name. Zero means float64."""
    name = str(getattr(dtype, "name", dtype)).lower()
    if re.search(r"float16|halffloat", name):
        return float(np.finfo(np.float16).eps)
    is_float32 = re.search(r"float32|^float($|\[)", name)
    return float(np.finfo(np.float32).eps) if is_float32 else 0.0


def make_row_batch(
    X: Matrix, y: Matrix, weights: Array | None, precision: Array | float = 0.0
) -> RowBatch:
    """Convert validated data to a `RowBatch` with a two-dimensional float64 y."""
    if sparse.issparse(y):
        y = y.toarray()
    if sparse.issparse(X):
        X = check_sparse(X.astype(np.float64, copy=False))
    y = y.astype(np.float64, copy=False).reshape(len(y), -1)
    return RowBatch(X, y, weights, precision)


def predict_rows(X: Matrix, coef: Array, intercept: Array | float) -> Array:
    """Return X @ coef.T + intercept, converting one block of X at a time."""
    if sparse.issparse(X) or X.dtype == np.float64:
        with np.errstate(invalid="ignore"):
            products = X @ coef.T
        # BLAS may skip a zero coefficient, and with it a NaN in X.
        if not (coef.all() and np.isfinite(products).all()):
            assert_all_finite(X, input_name="X")
        return products + intercept
    n_block_rows = 1 + STREAMED_BLOCK_ENTRIES // X.shape[1]
    blocks = (
        X[start : start + n_block_rows].astype(np.float64)
        for start in range(0, len(X), n_block_rows)
    )
    return np.concatenate([predict_rows(block, coef, intercept) for block in blocks])
