"""Every solver against independent solutions, on every problem that it supports."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_diabetes
from sklearn.linear_model import ElasticNet, Ridge

from sklearn_gd import GDRegressor
from sklearn_gd._linear.solvers.registry import REGRESSION_SOLVERS, Capability

PENALTIES = {
    "none": (0, 0),
    "ridge": (0.5, 0),
    "lasso": (0.5, 1),
    "elastic_net": (0.5, 0.6),
}
SUPPORTED = [
    (solver, penalty)
    for solver in REGRESSION_SOLVERS
    if not REGRESSION_SOLVERS[solver].is_stochastic
    for penalty, (_, l1_ratio) in PENALTIES.items()
    if REGRESSION_SOLVERS[solver].can_solve(
        Capability.L1 if l1_ratio else Capability(0), 4
    )
]


def fit_reference(X, y, weights, alpha, l1_ratio, fit_intercept=True):
    if l1_ratio:
        model = ElasticNet(alpha, l1_ratio=l1_ratio, tol=1e-14, max_iter=10**6)
    else:
        model = Ridge(alpha * weights.sum(), solver="cholesky")
    return model.set_params(fit_intercept=fit_intercept).fit(X, y, weights)


@pytest.mark.parametrize(("solver", "penalty"), SUPPORTED)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_matches_scikit_learn(solver, penalty, container, fit_intercept):
    rng = np.random.default_rng(0)
    X = rng.normal(1, 1, (200, 4)) * (rng.random((200, 4)) < 0.2) * [0.1, 3, 10, 100]
    y = X @ [1, 2, -0.5, 0.02] + 3 + rng.normal(size=200)
    weights = rng.integers(0, 4, 200).astype(float)
    alpha, l1_ratio = PENALTIES[penalty]

    model = GDRegressor(alpha, l1_ratio=l1_ratio, solver=solver, random_state=0)
    model.set_params(fit_intercept=fit_intercept).fit(container(X), y, weights)

    expected = fit_reference(X, y, weights, alpha, l1_ratio, fit_intercept)
    rtol = 1e-5 if solver == "nelder-mead" else 1e-8
    assert_allclose(model.coef_, expected.coef_, rtol=rtol)
    assert_allclose(model.intercept_, expected.intercept_, rtol=rtol)
    assert (model.coef_[0] == 0) == bool(l1_ratio)


@pytest.mark.parametrize("alpha", [1e-4, 0.1, 10, 1e4])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_penalized_fit_matches_scikit_learn_on_unscaled_data(alpha, l1_ratio):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    model = GDRegressor(alpha, l1_ratio=l1_ratio).fit(X, y)
    expected = fit_reference(X, y, np.ones(len(y)), alpha, l1_ratio)
    assert model.solver_ == ("cd" if l1_ratio else "cg")
    assert_allclose(model.coef_, expected.coef_, rtol=1e-8)
    assert_array_equal(model.coef_ == 0, expected.coef_ == 0)


@pytest.mark.parametrize("shape", [(40, 300), (300, 12)])
@pytest.mark.parametrize("alpha", [1e-4, 1e-1])
def test_lasso_meets_its_optimality_conditions_on_collinear_data(shape, alpha):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(shape[0], 1)) + 0.01 * rng.normal(size=shape)
    X *= rng.uniform(1, 100, shape[1])
    X[:, 2] = X[:, 0] + X[:, 1]
    y = X[:, 0] - X[:, 3] + rng.normal(size=shape[0])
    model = GDRegressor(alpha, l1_ratio=1).fit(X, y)
    gradient = (model.predict(X) - y) @ X / len(y)
    is_active = model.coef_ != 0
    assert 0 < is_active.sum() < min(shape)
    assert_allclose(
        gradient[is_active], -alpha * np.sign(model.coef_[is_active]), atol=1e-8
    )
    assert (np.abs(gradient[~is_active]) <= alpha + 1e-8).all()


@pytest.fixture(scope="module")
def one_hot_data():
    """Two one-hot variables and a timestamp: too many features to factorize."""
    rng = np.random.default_rng(2)
    one_hots = [np.eye(k)[rng.integers(0, k, 2500)] for k in (1000, 30)]
    X = np.column_stack([*one_hots, 1e9 + rng.normal(size=2500)])
    centered = X - X[0] - (X - X[0]).mean(axis=0)
    y = centered @ rng.normal(size=X.shape[1]) + rng.normal(size=2500)
    fitted = centered @ np.linalg.lstsq(centered, y, rcond=1e-10)[0]
    return sparse.csr_array(X), centered, y, fitted


@pytest.mark.parametrize("solver", ["cg", "gd", "nesterov", "normal", "lbfgs"])
def test_large_sparse_data_gets_the_optimal_fitted_values(one_hot_data, solver):
    X, centered, y, fitted = one_hot_data
    model = GDRegressor(solver=solver).fit(X, y)
    atol = 1e-5 if solver == "lbfgs" else 1e-7
    assert_allclose(centered @ model.coef_, fitted, atol=atol)


@pytest.mark.parametrize("solver", ["cg", "lbfgs"])
def test_extra_steps_do_not_diverge_on_singular_problem(one_hot_data, solver):
    X, centered, y, fitted = one_hot_data
    model = GDRegressor(solver=solver, tol=None, max_iter=300).fit(X, y)
    assert model.n_iter_ == 300
    assert_allclose(centered @ model.coef_, fitted, atol=1e-5)
    assert np.abs(model.coef_).max() < 100


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_large_sparse_data_with_a_penalty_and_weights(one_hot_data, l1_ratio):
    X, centered, y, _ = one_hot_data
    weights = np.arange(len(y)) % 3.0
    model = GDRegressor(1e-3, l1_ratio=l1_ratio).fit(X, y, weights)
    expected = fit_reference(centered, y, weights, 1e-3, l1_ratio)
    assert_allclose(model.coef_, expected.coef_, atol=1e-7)
    if l1_ratio:
        assert_array_equal(model.coef_ == 0, expected.coef_ == 0)


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_wide_lasso_matches_elastic_net(container, positive):
    rng = np.random.default_rng(0)
    X_wide = rng.normal(size=(150, 3000)) * (rng.random((150, 3000)) < 0.1)
    target = X_wide[:, :30].sum(axis=1) + rng.normal(size=150)
    expected = ElasticNet(
        0.02, l1_ratio=1, positive=positive, tol=1e-14, max_iter=10**5
    )
    model = GDRegressor(0.02, l1_ratio=1, positive=positive).fit(
        container(X_wide), target
    )
    assert_allclose(model.coef_, expected.fit(X_wide, target).coef_, atol=1e-8)
