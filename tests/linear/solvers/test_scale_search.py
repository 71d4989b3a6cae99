"""Huber's automatic threshold under a penalty, against a nested SciPy search."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special
from sklearn.linear_model import HuberRegressor

from sklearn_gd import GDRegressor, GDRegressorCV, regularization_path
from sklearn_gd._linear import path as path_module
from sklearn_gd._linear.solvers.scale_search import ScaleSearch


def make_data(n_rows, n_features, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    return X, X[:, :3].sum(axis=1) + 0.5 * rng.normal(size=n_rows)


def solve_by_nested_search(X, y, alpha, l1_ratio):
    """Return (coef, epsilon), by Brent's method around L-BFGS-B on w = u - v."""
    n, d = X.shape
    l1, l2 = alpha * l1_ratio, alpha * (1 - l1_ratio)

    def minimize_at(epsilon):
        def compute_cost(z):
            coef = z[1 : 1 + d] - z[1 + d :]
            residuals = X @ coef + z[0] - y
            derivatives = np.clip(residuals, -epsilon, epsilon) / n
            gradient = derivatives @ X + l2 * coef
            penalty = l1 * z[1:].sum() + l2 * coef @ coef / 2
            cost = special.huber(epsilon, residuals).mean() + penalty
            return cost, np.r_[derivatives.sum(), l1 + gradient, l1 - gradient]

        z = optimize.minimize(
            compute_cost,
            np.zeros(1 + 2 * d),
            jac=True,
            bounds=[(None, None)] + [(0, None)] * 2 * d,
            options={"ftol": 0, "gtol": 1e-11},
        ).x
        coef = z[1 : 1 + d] - z[1 + d :]
        return coef, X @ coef + z[0] - y

    def compute_mismatch(epsilon):
        squares = np.minimum(minimize_at(epsilon)[1] ** 2, epsilon**2)
        return 1.35 * squares.mean() ** 0.5 - epsilon

    epsilon = optimize.brentq(compute_mismatch, 0.02, 10, xtol=1e-8)
    return minimize_at(epsilon)[0], epsilon


@pytest.mark.parametrize(
    ("alpha", "l1_ratio"), [(0.5, 1), (0.4, 1), (0.1, 1), (0.7, 0.5), (2, 0)]
)
@pytest.mark.parametrize("shape", [(1000, 20), (60, 80)])
def test_fit_and_path_match_nested_search(shape, alpha, l1_ratio):
    X, y = make_data(*shape)
    expected_coef, expected_epsilon = solve_by_nested_search(X, y, alpha, l1_ratio)
    parameters = {"l1_ratio": l1_ratio, "loss": "huber"}
    model = GDRegressor(alpha, max_iter=300, **parameters).fit(X, y)
    assert model.epsilon_ == pytest.approx(expected_epsilon, rel=2e-5)
    assert_allclose(model.coef_, expected_coef, atol=2e-5)
    path = regularization_path(X, y, alphas=[2 * alpha, alpha], **parameters)
    assert_allclose(path.coefs[-1], expected_coef, atol=2e-5)


def test_ridge_matches_huber_regressor_at_the_rescaled_alpha():
    X, y = make_data(200, 5)
    expected = HuberRegressor(alpha=50, tol=1e-9).fit(X, y)
    model = GDRegressor(50 * expected.scale_ / len(y), loss="huber").fit(X, y)
    assert_allclose(model.coef_, expected.coef_, atol=1e-4)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("tied_value", [0, 7])
def test_tied_targets_do_not_zero_penalized_coefficients(l1_ratio, tied_value):
    X, y = make_data(300, 5)
    y = np.maximum(y - np.quantile(y, 0.62), 0) + tied_value
    expected = GDRegressor(loss="huber").fit(X, y)
    assert expected.score(X, y) > 0.3
    model = GDRegressor(1e-6, l1_ratio=l1_ratio, loss="huber").fit(X, y)
    assert_allclose(model.coef_, expected.coef_, atol=1e-3)
    search = GDRegressorCV(10, l1_ratio=l1_ratio, loss="huber", cv=3).fit(X, y)
    assert search.score(X, y) > 0.3


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_wide_fit_meets_kkt_and_scale_conditions(l1_ratio):
    X, y = make_data(40, 120)
    X *= np.geomspace(0.1, 100, 120)
    model = GDRegressor(1e-3, l1_ratio=l1_ratio, loss="huber", max_iter=220).fit(X, y)
    assert (model.solver_ == "cd") == (model.n_iter_ >= 200)
    assert model.solver_ == "cd" or not l1_ratio
    derivatives = np.clip(model.predict(X) - y, -model.epsilon_, model.epsilon_)
    assert model.epsilon_ == pytest.approx(
        1.35 * np.mean(derivatives**2) ** 0.5, rel=1e-5
    )
    gradient = derivatives @ X / len(y) / 1e-3 + (1 - l1_ratio) * model.coef_
    is_used = model.coef_ != 0
    assert_allclose(
        gradient[is_used], -l1_ratio * np.sign(model.coef_[is_used]), atol=1e-4
    )
    assert (np.abs(gradient) <= l1_ratio + 1e-4).all()


@pytest.mark.parametrize("solver", ["nesterov", "lbfgs", "sgd"])
def test_scale_converges_with_each_solver(solver):
    X, y = make_data(1000, 20)
    model = GDRegressor(0.5, l1_ratio=1, loss="huber", solver=solver, random_state=0)
    expected_epsilon = solve_by_nested_search(X, y, 0.5, 1)[1]
    tolerance = 0.03 if solver == "sgd" else 2e-5
    assert model.fit(X, y).epsilon_ == pytest.approx(expected_epsilon, rel=tolerance)


@pytest.mark.parametrize("slope", [-1000, -3, -1, 0, 0.9])
@pytest.mark.parametrize("error_factor", [0, 30])
def test_search_converges_on_steep_maps_with_inexact_fits(slope, error_factor):
    search, rng = ScaleSearch(5.0, 1e-9, accuracy=1e-9), np.random.default_rng(0)
    for _ in range(200):
        error = error_factor * search.tolerance * rng.uniform(-1, 1)
        search.update(np.exp(np.tanh(slope * np.log(search.scale)) + error))
        if search.is_converged:
            break
    assert search.is_converged
    assert search.scale == pytest.approx(1, abs=2e-8)


@pytest.mark.parametrize(
    "parameters", [{}, {"l1_ratio": 1}, {"l1_ratio": 0.5, "positive": True}]
)
def test_wide_search_needs_no_gradient_fits(parameters, monkeypatch):
    monkeypatch.delattr(path_module, "fit_single_target")
    search = GDRegressorCV(20, loss="huber", cv=3, **parameters)
    assert search.fit(*make_data(60, 80)).converged_
