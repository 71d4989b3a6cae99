"""The quantile and epsilon-insensitive losses, against a linear program."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import QuantileRegressor
from sklearn.metrics import mean_pinball_loss
from sklearn.preprocessing import scale
from sklearn.svm import SVR

from sklearn_gd import GDRegressor

X, y = load_diabetes(return_X_y=True, scaled=False)


def compute_min_cost(
    X, y, weights, slopes, epsilon, l1, positive=False, fit_intercept=True
):
    """The variables are w and b split by sign, then each row's two excesses."""
    ones = np.full((len(y), 1), float(fit_intercept))
    weight_fractions = weights / weights.sum()
    design, eye = sparse.hstack([sparse.csr_array(X), ones]), sparse.eye_array(len(y))
    cost_vector = np.r_[
        l1, 0, l1, 0, slopes[0] * weight_fractions, slopes[1] * weight_fractions
    ]
    constraints = sparse.bmat(
        [[design, -design, -eye, None], [-design, design, None, -eye]]
    )
    bounds = np.tile([0, np.inf], (len(cost_vector), 1))
    bounds[len(l1) + 1 : 2 * len(l1) + 1, 1] = 0 if positive else np.inf
    return optimize.linprog(
        cost_vector, constraints, np.r_[y + epsilon, epsilon - y], bounds=bounds
    ).fun


def compute_cost(model, X, y, weights, slopes, epsilon, l1):
    r = model.predict(X) - y
    losses = np.maximum(slopes[0] * (r - epsilon), slopes[1] * (-r - epsilon)).clip(0)
    return np.average(losses, weights=weights) + l1 @ abs(model.coef_)


@pytest.mark.parametrize("seed", range(60))
def test_random_problems_reach_minimum_cost(seed):
    rng = np.random.default_rng(seed)
    n, d = [(200, 8), (60, 20), (15, 40), (3, 1)][seed % 4]
    X = rng.normal(1, 1, (n, d)) * (rng.random((n, d)) < rng.choice([0.15, 1]))
    X = np.column_stack([X * 10 ** rng.uniform(-2, 3, d), X[:, 0], np.ones(n)])
    y = X[:, -2] + rng.standard_t(2, n)
    y = y.round() if rng.random() < 0.3 else y
    weights = rng.integers(0, 4, n) + (np.arange(n) == 0)
    alpha, factors = rng.choice([0, 1e-3, 0.1]), rng.choice([0, 1, 1, 1, 5], d + 2)
    quantile, epsilon = rng.choice([0.01, 0.5, 0.9]), rng.choice([0, 0, 0.5])
    constraint_options = {
        "positive": rng.random() < 0.3,
        "fit_intercept": rng.random() < 0.7,
    }
    model = GDRegressor(alpha, l1_ratio=1, penalty_factor=factors, **constraint_options)
    model.set_params(loss="epsilon_insensitive" if epsilon else "quantile")
    model.set_params(epsilon=epsilon, quantile=quantile)
    model.fit(sparse.csr_array(X) if seed % 3 else X, y, weights)

    slopes = (1, 1) if epsilon else (1 - quantile, quantile)
    problem = X, y, weights, slopes, epsilon, alpha * factors
    assert model.solver_ == "interior-point"
    assert compute_cost(model, *problem) == pytest.approx(
        compute_min_cost(*problem, **constraint_options), rel=1e-7, abs=1e-10
    )
    assert not constraint_options["positive"] or model.coef_.min() >= 0


@pytest.mark.parametrize("shape", [(1500, 2), (60, 1200)])
@pytest.mark.parametrize("alpha", [0, 1e-3])
def test_fit_is_optimal_without_full_whitening(shape, alpha):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape)
    y = (3 * X[:, 0] + rng.normal(size=len(X))).round()
    if shape[0] > shape[1]:
        levels = (
            sparse.eye_array(k, format="csr")[rng.integers(0, k, len(X))]
            for k in (1000, 30)
        )
        X = sparse.hstack([X, *levels], format="csr")
    model = GDRegressor(alpha, l1_ratio=1, loss="quantile", quantile=0.7)
    model.set_params(solver="interior-point").fit(X, y)
    problem = X, y, np.ones(len(y)), (0.3, 0.7), 0, np.full(X.shape[1], alpha)
    assert compute_cost(model, *problem) == pytest.approx(
        compute_min_cost(*problem), rel=1e-7, abs=1e-10
    )


@pytest.mark.parametrize(
    ("solver", "expected_solver"), [("auto", "interior-point"), ("lbfgs", "lbfgs")]
)
def test_very_wide_lasso_is_optimal(solver, expected_solver):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 1100)), rng.normal(size=30)
    model = GDRegressor(0.1, l1_ratio=1, loss="quantile", quantile=0.7, solver=solver)
    model.fit(X, y)
    problem = X, y, np.ones(30), (0.3, 0.7), 0, np.full(1100, 0.1)
    assert model.solver_ == expected_solver
    assert compute_cost(model, *problem) == pytest.approx(
        compute_min_cost(*problem), rel=1e-5
    )


def test_sparsity_pattern_matches_quantile_regressor():
    model = GDRegressor(0.1, l1_ratio=1, loss="quantile", quantile=0.8).fit(X, y)
    reference = QuantileRegressor(alpha=0.1, quantile=0.8).fit(X, y)
    assert_allclose(model.coef_, reference.coef_, atol=1e-6)
    assert_array_equal(model.coef_ == 0, reference.coef_ == 0)
    assert (model.coef_ == 0).any()


def test_ridge_penalty_matches_linear_svr():
    model = GDRegressor(1 / len(y), loss="epsilon_insensitive", epsilon=5).fit(
        scale(X), y
    )
    reference = SVR(kernel="linear", epsilon=5, tol=1e-8).fit(scale(X), y)
    assert_allclose(model.coef_, reference.coef_[0], atol=1e-4)


@pytest.mark.parametrize("quantile", [0.1, 0.9])
@pytest.mark.parametrize(
    ("solver", "excess"),
    [("lbfgs", 1e-5), ("auto", 1e-5), ("sgd", 1e-2), ("adam", 1e-2)],
)
def test_gradient_solvers_fit_quantiles(solver, excess, quantile):
    model = GDRegressor(
        loss="quantile", quantile=quantile, solver=solver, random_state=0
    )
    model.fit(da.from_array(X) if solver == "auto" else X, y)
    reference = QuantileRegressor(alpha=0, quantile=quantile).fit(X, y)
    loss, min_loss = (
        mean_pinball_loss(y, m.predict(X), alpha=quantile) for m in (model, reference)
    )
    assert loss < (1 + excess) * min_loss


def test_best_iterate_is_restored_after_rounding_error():
    """At the smallest alpha with all coefficients zero, the problem is degenerate."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(25, 70)) * (rng.random((25, 70)) < 0.15), 5 + rng.random(25)
    alpha = abs(X.mean(axis=0)).max()
    model = GDRegressor(alpha, l1_ratio=0.5, loss="quantile", fit_intercept=False)
    assert model.fit(X, y).converged_
    assert model.loss_curve_[-1] == pytest.approx(y.mean() / 2, rel=1e-9)


def test_max_iter_warning_reports_duality_gap():
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        assert not GDRegressor(loss="quantile", max_iter=3).fit(X, y).converged_


@pytest.mark.parametrize("quantile", [0, 1, "median"])
def test_invalid_quantile_raises(quantile):
    with pytest.raises(ValueError, match="quantile must be a number in"):
        GDRegressor(loss="quantile", quantile=quantile).fit(X, y)
