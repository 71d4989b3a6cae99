"""DualSVC as a scikit-learn estimator, and as a replacement for SVC."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits, load_iris
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)
from svm_reference import make_noisy_data, to_dense

from sklearn_gd import DualSVC


def get_expected_failures(estimator):
    if not estimator.probability:
        return {}
    reason = "Calibration folds are random, and may separate the copies of a row."
    kinds = ("dense", "sparse")
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in kinds}


@parametrize_with_checks(
    [
        DualSVC(),
        DualSVC(solver="smo", kernel="linear", class_weight="balanced"),
        DualSVC(solver="qp"),
        DualSVC(solver="gd"),
        DualSVC(solver="newton", kernel="linear"),
        DualSVC(kernel="precomputed"),
        DualSVC(probability=True),
    ],
    expected_failed_checks=get_expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_dataframe_column_names_are_consistent():
    check_dataframe_column_names_consistency("DualSVC", DualSVC())


def test_parameters_and_defaults_match_svc():
    expected = SVC().get_params() | {"probability": False, "cache_size": None}
    assert expected.items() <= DualSVC().get_params().items()


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "linear"},
        {"kernel": "poly", "coef0": 1, "degree": 2},
        {"kernel": "rbf", "class_weight": {1: 3}},
        {"kernel": "rbf", "class_weight": "balanced", "gamma": "auto"},
        {"kernel": "sigmoid", "gamma": 0.01},
    ],
)
def test_attributes_and_outputs_match_svc(options, n_classes, container):
    X, y = make_noisy_data(n_classes=n_classes)
    X = container(X)
    model = DualSVC(**options).fit(X, y)
    reference = SVC(tol=1e-9, **options).fit(X, y)

    for name in ("support_", "n_support_", "classes_", "shape_fit_", "fit_status_"):
        assert_array_equal(getattr(model, name), getattr(reference, name))
    assert model.n_iter_.shape == reference.n_iter_.shape
    names = ["support_vectors_", "dual_coef_", "intercept_", "class_weight_"]
    assert hasattr(model, "coef_") == hasattr(reference, "coef_")
    for name in names + ["coef_"] * hasattr(reference, "coef_"):
        actual, expected = getattr(model, name), getattr(reference, name)
        assert sparse.issparse(actual) == sparse.issparse(expected)
        # SVC keeps its kernel in float32, which limits the agreement.
        assert_allclose(to_dense(actual), to_dense(expected), atol=1e-3)
    for change in ({}, {"break_ties": True}, {"decision_function_shape": "ovo"}):
        for estimator in (model, reference):
            estimator.set_params(**{"break_ties": False} | change)
        assert_array_equal(model.predict(X), reference.predict(X))
        assert_allclose(
            model.decision_function(X), reference.decision_function(X), atol=1e-4
        )


def test_search_and_pipeline_scores_match_svc():
    X, y = load_iris(return_X_y=True)
    scores = []
    for svc in (DualSVC(), SVC(tol=1e-8)):
        pipeline = make_pipeline(StandardScaler(), svc)
        grid = {f"{pipeline.steps[-1][0]}__C": [0.1, 1, 10]}
        search = GridSearchCV(pipeline, grid).fit(X, y)
        scores.append(
            [*search.cv_results_["mean_test_score"], *cross_val_score(svc, X, y)]
        )
    assert_allclose(*scores)


def test_pickle_references_only_the_estimator_class():
    X, y = load_digits(n_class=3, return_X_y=True)
    model = DualSVC(probability=True).fit(X, y)
    expected = model.predict_proba(X)
    saved = pickle.dumps(model)
    assert saved.count(b"sklearn_gd") == 1
    assert_array_equal(pickle.loads(saved).predict_proba(X), expected)


def test_fitted_model_ignores_later_kernel_parameters():
    X, y = make_noisy_data()
    expected = DualSVC().fit(X, y).decision_function(X)
    model = DualSVC().fit(X, y).set_params(kernel="linear", gamma=9.0, degree=5)
    assert_array_equal(model.decision_function(X), expected)


def test_refit_removes_linear_attributes():
    model = DualSVC(kernel="linear").fit(*make_noisy_data())
    model.set_params(kernel="rbf").fit(*make_noisy_data())
    assert not hasattr(model, "coef_")
    assert not hasattr(model, "margin_width_")


def test_slow_imports_are_deferred():
    program = """
import sys, sklearn_gd
assert "numba" not in sys.modules
sklearn_gd.DualSVC().fit([[0], [1]], [0, 1])
assert "cvxopt" not in sys.modules
sklearn_gd.DualSVC(solver="qp").fit([[0], [1]], [0, 1])
assert sys.modules["cvxopt"].solvers.options == {}
"""
    subprocess.run([sys.executable, "-c", program], check=True)
