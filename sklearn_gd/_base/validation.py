"""Validation of parameters, sample weights and arrays."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .types import Array, Matrix

# Up to this size, a direct test for finite values is faster than `check_array`.
MAX_FAST_CHECK_ENTRIES = 2**17
CORRUPT_MODEL_MESSAGE = (
    "The model's fitted attributes do not match, so it was corrupted or edited"
)


def check_option(name: str, value: Any, options: Collection[str]) -> None:
    """Require one of the given strings."""
    if not (isinstance(value, str) and value in options):
        allowed = ", ".join(map(repr, options))
        raise ValueError(f"{name} must be one of {allowed}; got {value!r}.")


def check_flag(name: str, value: Any) -> None:
    """Require a boolean."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}.")


def check_number(
    name: str,
    value: Any,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    brackets: str = "()",
    integer: bool = False,
) -> None:
    """Require a number from `low` to `high`. `brackets` is "()", "[)", "(]" or "[]"."""
    if not (
        isinstance(value, (int, Integral) if integer else (float, int, Real))
        and (low < float(value) or (brackets[0] == "[" and value == low))
        and (float(value) < high or (brackets[1] == "]" and value == high))
    ):
        expected_type = "an integer" if integer else "a number"
        interval = f"{brackets[0]}{low}, {high}{brackets[1]}"
        raise ValueError(
            f"{name} must be {expected_type} in {interval}; got {value!r}."
        )


def check_sample_weight(
    sample_weight: Any, n_samples: int, allow_all_zero: bool = False
) -> Array:
    """Return one float64 weight per row. Do not modify it: it may be the input."""
    if sample_weight is None:
        return np.ones(n_samples)
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_samples, sample_weight)
    weights = check_array(
        sample_weight,
        ensure_2d=False,
        dtype=np.float64,
        order="C",
        input_name="sample_weight",
    )
    if weights.shape != (n_samples,):
        raise ValueError(
            f"sample_weight must hold one number for each of the {n_samples} rows; "
            f"got shape {weights.shape}."
        )
    if weights.min() < 0:
        raise ValueError(
            "Negative values in sample_weight: weights must be >= 0; "
            f"got a minimum of {weights.min():g}."
        )
    if not (allow_all_zero or weights.any()):
        raise ValueError(
            f"sample_weight is zero for all {n_samples} rows; expected at least one "
            "positive weight."
        )
    return weights


def check_n_jobs(n_jobs: Any) -> None:
    """Require None or a non-zero integer."""
    if n_jobs is not None:
        check_number("n_jobs, unless None,", n_jobs, integer=True)
    if n_jobs == 0:
        raise ValueError("n_jobs must not be 0; use 1 for a single thread.")


def check_verbose(verbose: Any) -> None:
    """Require a boolean or a non-negative integer, as scikit-learn does."""
    if not isinstance(verbose, np.bool_):
        check_number("verbose", verbose, 0, brackets="[)", integer=True)


def can_skip_check_array(X: Any) -> bool:
    """Return True if X is small, and `check_array` would return it unchanged."""
    if (
        type(X) is not np.ndarray
        or X.ndim != 2
        or not 0 < X.size <= MAX_FAST_CHECK_ENTRIES
    ):
        return False
    has_expected_layout = X.dtype in (np.float64, np.float32) and X.flags.c_contiguous
    return has_expected_layout and np.count_nonzero(np.isfinite(X)) == X.size


def check_sparse(X: Matrix) -> Matrix:
    """Return CSR data with valid, sorted and unique indices, without modifying X."""
    X = type(X)(X)  # A shallow copy, as check_format can replace X's attributes.
    X.check_format(full_check=True)  # Compiled code checks no bounds.
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def require_shape(name: str, array: Any, *shape: int) -> Any:
    """Check a fitted array's shape, and return it; if sparse, as canonical CSR."""
    if np.shape(array) != shape:
        mismatch = f"{name} has shape {np.shape(array)}; expected {shape}"
        raise ValueError(f"{CORRUPT_MODEL_MESSAGE}: {mismatch}.")
    return check_sparse(array.tocsr()) if sparse.issparse(array) else array
