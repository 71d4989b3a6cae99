"""Build scikit-learn's own estimators from fitted arrays, without a fit.

This is the only module that sets scikit-learn's private attributes.
"""

import copy
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import svm
from sklearn.base import is_classifier, is_outlier_detector
from sklearn.linear_model import LinearRegression

from .arrays import as_dense, count_rows
from .float32_error import estimate_float32_error
from .types import Array, Matrix

_SKLEARN_KERNELS = ("linear", "poly", "rbf", "sigmoid", "precomputed")
# These mean the same in scikit-learn. Its other parameters keep their defaults.
_COPIED_PARAMETERS = {"C", "nu", "epsilon", "loss", "class_weight", "fit_intercept"}
_COPIED_PARAMETERS |= {"decision_function_shape", "break_ties"}
_COPIED_ATTRIBUTES = ["n_features_in_", "feature_names_in_", "classes_", "intercept_"]
# The intercept of a one-class model is raised by this much, clipped to the range below.
_BOUNDARY_MARGIN = 1e-8
# Relative to abs(offset_): large enough to exceed the rounding error of float64,
_MIN_RELATIVE_MARGIN = 1e-14
# and small enough to leave the decision values practically unchanged.
_MAX_RELATIVE_MARGIN = 1e-9


def export_linear_model(model: Any) -> Any:
    """Return a `LinearSVC` or a `LinearRegression` with the model's coefficients."""
    sklearn_class = svm.LinearSVC if is_classifier(model) else LinearRegression
    exported = _create_sklearn_estimator(model, sklearn_class)
    exported.coef_ = copy.deepcopy(model.coef_)
    return exported


def export_kernel_model(
    model: Any, kernel_params: Mapping[str, Any], vectors: Any
) -> Any:
    """Return the equivalent estimator of `sklearn.svm`, with support `vectors`."""
    if (
        not callable(kernel := kernel_params["kernel"])
        and kernel not in _SKLEARN_KERNELS
    ):
        raise ValueError(
            f"A model with kernel={kernel!r} cannot be exported; scikit-learn has only "
            f"{_SKLEARN_KERNELS} and callables."
        )
    exported = _create_sklearn_estimator(model, _get_sklearn_class(model))
    exported.set_params(**kernel_params)
    sign = model._public_sign  # LIBSVM has the dual problems' own signs.
    if kernel_params["kernel"] == "linear":
        vectors = model.coef_
        dual_coef, n_support = _build_linear_dual_coef(len(model.n_support_))
    else:
        dual_coef, n_support = as_dense(model.dual_coef_), model.n_support_
    support, n_training_rows = model.support_, model.shape_fit_[0]
    if kernel_params["kernel"] == "linear" or callable(kernel_params["kernel"]):
        support, n_training_rows = np.arange(count_rows(vectors)), count_rows(vectors)
    if callable(kernel_params["kernel"]):
        exported._BaseLibSVM__Xfit, vectors = copy.copy(vectors), np.empty((0, 0))
    if is_outlier_detector(model):
        # Rows on the boundary are inliers here. In LIBSVM, rounding decides them.
        magnitude = abs(model.offset_)
        exported.intercept_ += np.clip(
            _BOUNDARY_MARGIN,
            _MIN_RELATIVE_MARGIN * magnitude,
            _MAX_RELATIVE_MARGIN * magnitude,
        )
        exported.offset_ = -exported.intercept_

    exported._sparse = sparse.issparse(vectors)
    exported.support_vectors_ = _convert_to_libsvm_format(vectors)
    exported.dual_coef_ = (
        _to_csr_with_explicit_zeros(dual_coef) if exported._sparse else dual_coef.copy()
    )
    exported._dual_coef_ = sign * exported.dual_coef_
    # LIBSVM's predict gives a decision value of 0 to the pair's second class, and
    # scikit-learn's decision_function to the first. This shift makes them agree.
    exported._intercept_ = sign * exported.intercept_ - np.finfo(float).tiny
    exported._n_support = np.resize(n_support, max(len(n_support), 2)).astype(np.int32)
    exported._gamma, exported._effective_probability = kernel_params["gamma"], False
    exported._probA, exported._probB = np.empty(0), np.empty(0)
    exported.support_ = support.astype(np.int32)
    exported.shape_fit_ = n_training_rows, *model.shape_fit_[1:]
    exported.class_weight_ = np.array(getattr(model, "class_weight_", []), np.float64)
    exported.fit_status_ = model.fit_status_
    if is_outlier_detector(model) and vectors.shape[0]:
        # scikit-learn predicts from `_intercept_`. Converters read `intercept_`, and
        # compute in float32, where the boundary rows need a wider margin.
        rows = model.__dict__["support_vectors_"]
        exported.intercept_ += estimate_float32_error(
            kernel_params, vectors, dual_coef[0], rows
        )
    return exported


def _get_sklearn_class(model: Any) -> type:
    if is_outlier_detector(model):
        return svm.OneClassSVM
    if is_classifier(model):
        return svm.NuSVC if hasattr(model, "nu") else svm.SVC
    return svm.NuSVR if hasattr(model, "nu") else svm.SVR


def _create_sklearn_estimator(model: Any, sklearn_class: type) -> Any:
    """Instantiate `sklearn_class` with the shared parameters and attributes."""
    exported = sklearn_class()
    if hasattr(model, "predict_proba"):
        warnings.warn(
            f"The exported {sklearn_class.__name__} has no predict_proba, as "
            "scikit-learn would compute other probabilities. For probabilities, "
            "calibrate it on held-out rows with "
            "CalibratedClassifierCV(FrozenEstimator(exported)).",
            UserWarning,
            stacklevel=5,
        )
    for name in [
        *_COPIED_PARAMETERS.intersection(exported.get_params()),
        *_COPIED_ATTRIBUTES,
    ]:
        if hasattr(model, name):
            setattr(exported, name, copy.deepcopy(getattr(model, name)))
    return exported


def _build_linear_dual_coef(n_classes: int) -> tuple[Array, Array]:
    """Return dual_coef and n_support that make each row of coef_ a support vector.

    A pair's weight vector is assigned to its first class, with coefficient 1 against
    its second class and 0 against the others.
    """
    if n_classes == 1:  # A regressor or a one-class model.
        return np.ones((1, 1)), np.ones(1)
    first, second = np.triu_indices(n_classes, 1)
    dual_coef = np.zeros((n_classes - 1, len(first)))
    dual_coef[second - 1, np.arange(len(first))] = 1
    return dual_coef, np.bincount(first, minlength=n_classes)


def _convert_to_libsvm_format(vectors: Matrix) -> Matrix:
    if not sparse.issparse(vectors):
        return np.array(vectors, np.float64, order="C")
    if max(vectors.nnz, vectors.shape[1]) > np.iinfo(np.int32).max:
        raise ValueError(
            "This model cannot be exported: support_vectors_ has "
            f"{vectors.shape[1]} features and {vectors.nnz} nonzeros, which need "
            "64-bit indices; scikit-learn's SVMs expect at most 2**31 - 1 of each."
        )
    # skl2onnx recognizes only sparse matrices, and not sparse arrays.
    vectors = sparse.csr_matrix(vectors, dtype=np.float64).sorted_indices()
    vectors.indices = vectors.indices.astype(np.int32)
    vectors.indptr = vectors.indptr.astype(np.int32)
    return vectors


def _to_csr_with_explicit_zeros(array: Array) -> Matrix:
    """Store every entry, as LIBSVM reads the `data` attribute as a dense matrix."""
    matrix = sparse.csr_matrix(np.ones(array.shape))
    matrix.data = array.flatten()
    return matrix
