"""A short check of the compiled loops, to repeat on other processors and versions.

It needs only pytest. `make test-generic`, `test-lowest` and `test-arm` run it.
"""

import numpy as np
import pytest
from estimator_cases import compute_outputs
from export_cases import EXPORT_CASES, make_export_data
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from svm_reference import assert_optimal, make_noisy_data

from sklearn_gd import DualSVC, GDRegressor


@pytest.mark.parametrize("model", [model for model, _ in EXPORT_CASES], ids=str)
def test_every_estimator_converges_and_predicts_as_scikit_learn_would(model):
    X, y = make_export_data(model, 3)
    model = clone(model).fit(X, y)
    assert np.all(getattr(model, "best_estimator_", model).converged_)
    expected = compute_outputs(model.as_sklearn(), X)
    assert_allclose(compute_outputs(model, X), expected, atol=1e-7)
    assert_allclose(compute_outputs(model, X[:1]), expected[:1], atol=1e-7)


def test_decomposition_and_float32_prediction():
    X, y = make_noisy_data(7000)
    model = DualSVC(n_jobs=2).fit(X, y)
    assert_optimal(model, X, y)
    assert_array_equal(model.predict(X[:2000]), model.as_sklearn().predict(X[:2000]))


def test_sparse_rows():
    X, y = make_noisy_data(300, 40)
    X = sparse.csr_array(X * (abs(X) > 1.8))
    assert_optimal(DualSVC().fit(X, y), X, y)
    assert_optimal(DualSVC(kernel="linear", solver="newton").fit(X, y), X, y)


@pytest.mark.parametrize("solver", ["qp", "gd", "newton"])
def test_other_dual_solvers(solver):
    if solver == "qp":
        pytest.importorskip("cvxopt")  # Some platforms have no wheel.
    X, y = make_noisy_data(100)
    assert_optimal(DualSVC(kernel="linear", solver=solver).fit(X, y), X, y)


def test_probabilities():
    X, y = make_noisy_data(300, n_classes=3, class_sep=2)
    model = DualSVC(probability=True, random_state=0).fit(X, y)
    probabilities = model.predict_proba(X)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert probabilities.max(axis=1).mean() == pytest.approx(model.score(X, y), abs=0.1)


@pytest.mark.parametrize("solver", ["auto", "sgd"])
def test_least_squares(solver):
    X, _ = make_noisy_data(500)
    y = X @ np.arange(5) + 0.01 * np.sin(np.arange(500))
    model = GDRegressor(solver=solver, random_state=0).fit(X, y)
    assert_allclose(model.coef_, LinearRegression().fit(X, y).coef_, atol=1e-3)
