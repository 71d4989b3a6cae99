"""Seeded problems over loss x penalty x weights x container, against cvxopt's QP."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, optimize, sparse

from sklearn_gd import GDRegressor, regularization_path

cvxopt = pytest.importorskip("cvxopt")

LOSSES = {
    "squared_error": {},
    "huber_auto": {"loss": "huber"},
    "huber_fixed": {"loss": "huber", "epsilon": 0.5},
    "quantile": {"loss": "quantile", "quantile": 0.8},
    "epsilon_insensitive": {"loss": "epsilon_insensitive", "epsilon": 0.3},
    "squared_epsilon": {"loss": "squared_epsilon_insensitive", "epsilon": 0.3},
}
PENALTIES = {
    "none": {"alpha": 0.0},
    "ridge": {},
    "lasso": {"l1_ratio": 1},
    "elastic_net": {"l1_ratio": 0.5},
    "positive": {"l1_ratio": 0.9, "positive": True},
    "factors": {"l1_ratio": 1},
}
CONTAINERS = {
    "dense": np.asarray,
    "sparse": sparse.csr_array,
    "frame": pd.DataFrame,
}
SHAPES = [(50, 6), (30, 25), (15, 40)]
CASES = list(itertools.product(LOSSES, PENALTIES, [False, True], CONTAINERS))


def make_case(seed, loss, penalty, is_weighted, container):
    """Draw the shape, the features' scales, ties, outliers and the strength."""
    rng = np.random.default_rng(seed)
    n_rows, n_features = SHAPES[rng.integers(1 if penalty == "none" else len(SHAPES))]
    X = rng.normal(size=(n_rows, n_features)) + rng.normal(size=(n_rows, 1))
    if container == "sparse":
        X *= rng.random(X.shape) < 0.22
        X[:, -1 - n_features // 5 :] = 0
    y = X[:, :3] @ [1.0, 2.0, -1.0] + 3 + rng.standard_t(2, n_rows)
    if rng.random() < 0.3:
        y = np.round(y)
    if rng.random() < 0.5:
        X *= 10 ** rng.uniform(-1, 2, n_features)
    weights = rng.integers(0, 4, n_rows) * 1.5 if is_weighted else None
    parameters = {
        "alpha": 10 ** rng.uniform(-3, 0.3),
        "fit_intercept": bool(rng.random() < 0.8),
        **LOSSES[loss],
        **PENALTIES[penalty],
    }
    if penalty == "factors":
        parameters["penalty_factor"] = np.append(0, rng.uniform(0.3, 3, n_features - 1))
    return X, y, weights, parameters


def get_strengths(model, n_features):
    factors = (
        np.ones(n_features) if model.penalty_factor is None else model.penalty_factor
    )
    return model.alpha * factors * model.l1_ratio, model.alpha * factors * (
        1 - model.l1_ratio
    )


def compute_cost(model, epsilon, X, y, weights, coef, intercept):
    residuals = X @ coef + intercept - y
    sizes = np.abs(residuals)
    clipped, excess = np.minimum(sizes, epsilon), np.maximum(sizes - epsilon, 0)
    losses = {
        "squared_error": sizes**2 / 2,
        "huber": clipped * (sizes - clipped / 2),
        "quantile": np.where(residuals < 0, model.quantile, 1 - model.quantile) * sizes,
        "epsilon_insensitive": excess,
        "squared_epsilon_insensitive": excess**2,
    }[model.loss]
    l1, l2 = get_strengths(model, len(coef))
    return np.average(losses, weights=weights) + l1 @ np.abs(coef) + l2 @ coef**2 / 2


def solve_quadratic_program(model, epsilon, X, y, weights):
    """Minimize over (intercept, w, t, g, u), with t >= |w| and u >= loss(residual - g).

    The variable g carries the quadratic part of the loss, and u the linear part.
    """
    fractions = np.ones(len(y)) if weights is None else weights
    X, y, fractions = X[fractions > 0], y[fractions > 0], fractions[fractions > 0]
    fractions, (n, d) = fractions / fractions.sum(), X.shape
    large_bound = 1e4  # Disables a term that the loss does not have.
    curvature, above, below, dead_zone = {
        "squared_error": (1, large_bound, large_bound, 0),
        "huber": (1, epsilon, epsilon, 0),
        "quantile": (0, 1 - model.quantile, model.quantile, 0),
        "epsilon_insensitive": (0, 1, 1, epsilon),
        "squared_epsilon_insensitive": (2, large_bound, large_bound, epsilon),
    }[model.loss]
    l1, l2 = get_strengths(model, d)
    _, w, t, g, u = np.split(np.eye(1 + 2 * d + 2 * n), np.cumsum([1, d, d, n]))
    residual = X @ w - bool(curvature) * g
    residual[:, 0] = model.fit_intercept
    inequalities = [
        (residual - u / above, y + dead_zone),
        (-residual - u / below, dead_zone - y),
        (-u, np.zeros(n)),
        (w - t, np.zeros(d)),
        (-w - (not model.positive) * t, np.zeros(d)),
        (t, np.full(d, large_bound)),
    ]
    hessian = linalg.block_diag(
        float(not model.fit_intercept),
        np.diag(np.r_[l2, np.zeros(d), (curvature or 1) * fractions, np.zeros(n)]),
    )
    equalities = ()
    if model.loss == "squared_error":
        equalities, inequalities = (residual, y), inequalities[2:]
    left, right = map(np.concatenate, zip(*inequalities, strict=True))
    arrays = hessian, l1 @ t + fractions @ u, left, right, *equalities
    options = {"show_progress": False, "abstol": 1e-11, "reltol": 1e-9}
    solution = cvxopt.solvers.qp(*map(cvxopt.matrix, arrays), options=options)
    point = np.ravel(solution["x"])
    coef = np.maximum(w @ point, 0) if model.positive else w @ point
    return coef, point[0] * model.fit_intercept


def maximize_quantile_dual(X, y, quantile, l1, l2):
    """Return the maximum of the dual, in variables u = slopes / unit."""
    n, unit = len(y), (l1 + l2).item()
    l1, l2 = l1.item() / unit, l2.item() / unit
    bounds = [((quantile - 1) / n / unit, quantile / n / unit)] * n
    if not l2:
        limits = np.vstack([X.T, -X.T]), np.full(2 * X.shape[1], l1)
        return -unit * optimize.linprog(-y, *limits, np.ones((1, n)), [0], bounds).fun

    def compute_negative_dual(u):
        excess = u @ X - np.clip(u @ X, -l1, l1)
        return excess @ excess / (2 * l2) - u @ y, X @ excess / l2 - y

    result = optimize.minimize(
        compute_negative_dual,
        np.zeros(n),
        jac=True,
        bounds=bounds,
        constraints=optimize.LinearConstraint(np.ones(n), 0, 0),
        method="SLSQP",
        options={"ftol": 1e-12, "maxiter": 1000},
    )
    return -unit * result.fun


def check_case(seed, case):
    X, y, weights, parameters = make_case(seed, *case)
    X_input = CONTAINERS[case[-1]](X)
    model = GDRegressor(**parameters).fit(X_input, y, weights)
    assert model.converged_
    epsilon = getattr(model, "epsilon_", parameters.get("epsilon", 0.0))
    problem = model, epsilon, X, y, weights
    expected = compute_cost(*problem, *solve_quadratic_program(*problem))
    cost = compute_cost(*problem, model.coef_, model.intercept_)
    assert cost == pytest.approx(expected, rel=1e-6, abs=1e-8)
    assert not model.positive or model.coef_.min() >= 0
    if case[0] == "huber_auto":
        squares = np.minimum((model.predict(X_input) - y) ** 2, epsilon**2)
        scale = np.average(squares, weights=weights) ** 0.5
        assert epsilon == pytest.approx(1.35 * scale, rel=1e-4, abs=1e-8 * y.std())
    if alpha := parameters.pop("alpha"):
        alphas = alpha * np.array([9, 3, 1])
        path = regularization_path(X_input, y, weights, alphas=alphas, **parameters)
        assert path.converged.all()
        cost = compute_cost(*problem, path.coefs[-1], path.intercepts[-1])
        assert cost == pytest.approx(expected, rel=1e-6, abs=1e-8)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("alpha", [1e-2, 1e-5])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_quantile_fit_on_6000_features_is_optimal(l1_ratio, alpha, container):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 6000)) * (rng.random((60, 6000)) < 0.07)
    y = X[:, :50].sum(axis=1) + rng.normal(size=60)
    model = GDRegressor(alpha, l1_ratio=l1_ratio, loss="quantile", quantile=0.7)
    model.fit(container(X), y)
    assert model.converged_
    expected = maximize_quantile_dual(X, y, 0.7, *get_strengths(model, 1))
    cost = compute_cost(model, 0.0, X, y, None, model.coef_, model.intercept_)
    assert cost == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("seed", "case"), list(enumerate(CASES)), ids=str)
def test_fit_and_path_converge_to_the_optimum(seed, case):
    check_case(seed, case)
