"""The float64 checks accept scikit-learn's optimum, and reject a wrong answer."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_classification, make_regression
from sklearn.linear_model import Lasso, LinearRegression
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVC

from benchmarks.harness import optimality
from benchmarks.harness.data.dataset import Dataset


def fit_reference(class_count=3, container=np.asarray, **parameters):
    X, y = make_classification(
        120, 6, n_informative=4, n_classes=class_count, random_state=0
    )
    dataset = Dataset(container(X), y)
    model = SVC(tol=1e-6, **parameters).fit(dataset.X, y)
    return dataset, {"support": model.support_, "dual_coef": model.dual_coef_}


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
def test_kernel_product_matches_scikit_learn(kernel, container):
    rng = np.random.default_rng(0)
    X, Z, coef = rng.random((300, 3)), rng.random((600, 3)), rng.random(600)
    parameters = {"gamma": 0.7, "coef0": 1.5}
    expected = pairwise_kernels(X, Z, kernel, filter_params=True, **parameters) @ coef
    actual = optimality.multiply_kernel(
        container(X), container(Z), coef, kernel=kernel, **parameters
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("class_count", [2, 3])
def test_kkt_gap_separates_optimal_from_wrong_multipliers(class_count, container):
    dataset, outputs = fit_reference(class_count, container, C=3.0)
    metrics = optimality.check_kernel_classifier(dataset, {"C": 3.0}, outputs)
    assert metrics["kkt_gap"] < 1e-4
    assert not metrics["is_check_sampled"]
    for factor in (0.5, 0.0):
        wrong = outputs | {"dual_coef": factor * outputs["dual_coef"]}
        wrong_metrics = optimality.check_kernel_classifier(dataset, {"C": 3.0}, wrong)
        assert wrong_metrics["kkt_gap"] > 0.1
        assert wrong_metrics["dual_objective"] < metrics["dual_objective"]


@pytest.mark.parametrize("limit", [{"max_entry_count": 500}, {"max_pair_count": 1}])
def test_sampled_check_is_labeled_and_has_no_objective(limit):
    dataset, outputs = fit_reference()
    metrics = optimality.check_kernel_classifier(dataset, {}, outputs, **limit)
    assert metrics["is_check_sampled"]
    assert "dual_objective" not in metrics


def test_lasso_objective_is_lowest_at_the_optimum():
    X, y = make_regression(50, 5, noise=10, random_state=0)
    objectives = []
    for alpha in (1.0, 2.0, 3.0):
        model = Lasso(alpha, tol=1e-10).fit(X, y)
        outputs = {"coef": model.coef_, "intercept": model.intercept_}
        metrics = optimality.check_lasso(Dataset(X, y), {"alpha": 2.0}, outputs)
        objectives.append(metrics["objective"])
    assert np.argmin(objectives) == 1


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_minimum_squared_error_allows_duplicate_columns(container):
    X, y = make_regression(50, 5, noise=10, random_state=0)
    expected = np.mean((LinearRegression().fit(X, y).predict(X) - y) ** 2)
    X = container(np.hstack([X, X[:, :1], np.zeros((50, 1))]))
    assert optimality.compute_minimum_squared_error(X, y) == pytest.approx(expected)


def test_least_squares_check_accepts_an_interpolating_model():
    X, y = make_regression(10, 30, random_state=0)
    model, check = LinearRegression().fit(X, y), optimality.LeastSquaresCheck()
    outputs = {"coef": model.coef_, "intercept": model.intercept_}
    assert check(Dataset(X, y), {}, outputs)["objective_excess"] < 1e-6
    outputs["coef"] = 0.999 * model.coef_
    assert check(Dataset(X, y), {}, outputs)["objective_excess"] > 1e-6
