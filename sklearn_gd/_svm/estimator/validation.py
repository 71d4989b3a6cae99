"""Validate the SVM estimators' parameters and data, and normalize their types."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import (
    assert_all_finite,
    check_array,
    check_consistent_length,
    column_or_1d,
    compute_class_weight,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from ..._base.types import Array
from ..._base.validation import (
    can_skip_check_array,
    check_flag,
    check_n_jobs,
    check_number,
    check_option,
    check_sparse,
    check_verbose,
)
from ..kernels.formulas import KERNEL_NAMES
from ..solvers.registry import DUAL_SOLVERS
from ..training.kernel_factory import check_device, is_built_in

# The 4.5 million one-vs-one problems of this many classes take several gigabytes.
MAX_CLASSES = 3000
# Whole-number labels up to this size skip scikit-learn's check of the label type. The
# limit excludes infinities, and is the largest power of two in float16.
MAX_FAST_CHECK_LABEL = 2**15


def check_kernel_svm_parameters(model: Any) -> None:
    """Check the parameters that all the kernel estimators have."""
    if not callable(model.kernel):
        names = [*KERNEL_NAMES, "precomputed"]
        check_option("kernel, unless callable,", model.kernel, names)
    check_number("degree", model.degree, 0, brackets="[)", integer=True)
    if isinstance(model.gamma, str):
        check_option("gamma, unless a number,", model.gamma, ["scale", "auto"])
    else:
        check_number("gamma", model.gamma, 0, brackets="[)")
    check_number("coef0", model.coef0)
    if model.cache_size is not None:
        check_number("cache_size, unless None,", model.cache_size, 0)
    check_option("solver", model.solver, ["auto", *DUAL_SOLVERS])
    check_flag("shrinking", model.shrinking)
    check_fit_parameters(model)
    check_device(model.device, model.kernel, model.solver)


def check_fit_parameters(model: Any) -> None:
    """Check the parameters that the kernel estimators share with the linear one."""
    check_number("tol", model.tol, 0)
    check_number("max_iter", model.max_iter, -1, brackets="[)", integer=True)
    if model.max_time is not None:
        check_number("max_time, unless None,", model.max_time, 0, brackets="(]")
    check_flag("warm_start", model.warm_start)
    check_n_jobs(model.n_jobs)
    check_verbose(model.verbose)


def check_rows(estimator: BaseEstimator, X: Any, kernel: Any, reset: bool) -> Any:
    """Return X as a C-ordered array or canonical CSR matrix.

    A callable `kernel` may take any objects, so its X is not validated.
    """
    if callable(kernel):
        if reset:
            for name in ("n_features_in_", "feature_names_in_"):
                estimator.__dict__.pop(name, None)
        return X.tocsr() if sparse.issparse(X) else X
    is_precomputed = kernel == "precomputed"
    if is_precomputed and sparse.issparse(X):
        raise TypeError(
            "Sparse precomputed kernels are not supported. X must be dense with "
            f"kernel='precomputed'; got {type(X).__name__}. Use X.toarray()."
        )
    X = validate_data(
        estimator,
        X,
        reset=reset,
        accept_sparse="csr",
        dtype=[np.float64, np.float32],
        order=None if is_precomputed else "C",
        # `check_array` would take a tenth of a small fit's time.
        skip_check_array=can_skip_check_array(X),
    )
    if reset and is_precomputed and X.shape[0] != X.shape[1]:
        raise ValueError(
            f"With kernel='precomputed', X must be a square matrix; got {X.shape}."
        )
    return check_sparse(X) if sparse.issparse(X) else X


def replace_zero_weight_rows(X: Any, weights: Array, kernel: Any) -> Any:
    """Return X with each row of zero weight replaced by one of positive weight.

    Such rows are in no problem, but extreme values in them would still affect the
    centering and the choice of precision. The caller's X is not modified.
    """
    if weights.all() or not is_built_in(kernel):
        return X
    return X[np.where(weights > 0, np.arange(len(weights)), weights.argmax())]


def _check_target_vector(X: Any, y: Any) -> Array:
    if y is None:
        raise ValueError(
            "This estimator requires y to be passed, but the target y is None."
        )
    # `column_or_1d` would take a tenth of a small fit's time.
    if type(y) is not np.ndarray or y.ndim != 1:
        y = column_or_1d(y, warn=True)
    check_consistent_length(X, y)
    return y


def check_targets(X: Any, y: Any) -> Array:
    """Return a regressor's y in float64."""
    return check_array(
        _check_target_vector(X, y), ensure_2d=False, dtype=np.float64, input_name="y"
    )


def encode_labels(
    X: Any, y: Any, max_classes: float = MAX_CLASSES
) -> tuple[Array, Array]:
    """Return the sorted classes, and each row's index among them."""
    y = _check_target_vector(X, y)
    if y.dtype == object and not all(isinstance(label, str) for label in y):
        raise ValueError(
            "Unknown label type: y holds Python objects that are not all strings; got "
            f"the types {sorted({type(label).__name__ for label in y})}. "
            "Remove any missing labels (None, NaN or NA), and give y one type."
        )
    classes = np.unique(y)
    is_integer_valued = y.dtype.kind == "f" and np.array_equal(
        classes.clip(-MAX_FAST_CHECK_LABEL, MAX_FAST_CHECK_LABEL).round(), classes
    )
    # These two checks would take a fifth of a small fit's time.
    if not (is_integer_valued or y.dtype.kind in "biuUO"):
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
    if len(classes) < 2:
        raise ValueError(
            f"At least two classes are needed in y; got only one class, {classes}."
        )
    if len(classes) > max_classes:
        raise ValueError(
            f"y has {len(classes)} classes, and the limit is {max_classes}, as each "
            "pair needs a model. If y is continuous, use DualSVR; otherwise use "
            "DualLinearSVC, or wrap the estimator in OneVsRestClassifier."
        )
    return classes, classes.searchsorted(y)


def compute_class_multipliers(
    class_weight: Any, classes: Array, totals: Array
) -> Array:
    """Return each class's multiplier of C, given the totals of its sample weights."""
    if class_weight is None:
        multipliers = np.ones(len(classes))
    elif isinstance(class_weight, dict):
        multipliers = compute_class_weight(class_weight, classes=classes, y=classes)
        if not (np.isfinite(multipliers) & (multipliers >= 0)).all():
            raise ValueError(
                f"class_weight must be finite and >= 0; got {class_weight}."
            )
    else:
        check_option("class_weight, unless a dict or None,", class_weight, ["balanced"])
        has_weight = totals > 0
        multipliers = np.zeros(len(classes))
        multipliers[has_weight] = totals[has_weight].mean() / totals[has_weight]
    if (n_weighted := np.count_nonzero(multipliers * totals)) < 2:
        raise ValueError(
            f"At least two classes need a positive weight; got {n_weighted} with this "
            f"sample_weight and class_weight={class_weight!r}."
        )
    return multipliers
