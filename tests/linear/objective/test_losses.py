"""The robust losses and the sign constraint, against independent solvers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn.datasets import load_diabetes
from sklearn.linear_model import ElasticNet, HuberRegressor, LinearRegression
from sklearn.preprocessing import scale

from sklearn_gd import GDRegressor

X, y = load_diabetes(return_X_y=True, scaled=False)
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(y))


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("alpha", [0, 0.5])
def test_positive_matches_scikit_learn(alpha, container, solver):
    reference = ElasticNet(alpha, positive=True, tol=1e-14, max_iter=10**6)
    reference = (reference if alpha else LinearRegression(positive=True)).fit(X, y)
    model = GDRegressor(alpha, l1_ratio=0.5, positive=True, solver=solver)
    model.fit(container(X), y)
    assert_allclose(
        model.coef_, reference.coef_, rtol=1e-7 if solver == "auto" else 1e-4
    )
    assert (model.coef_ == 0).any()


@pytest.mark.parametrize("solver", ["auto", "gd", "nesterov", "lbfgs"])
def test_huber_matches_huber_regressor(solver):
    reference = HuberRegressor(alpha=0, tol=1e-9, max_iter=10**4)
    reference.fit(scale(X), y, WEIGHTS)
    model = GDRegressor(loss="huber", solver=solver).fit(X, y, WEIGHTS)
    assert_allclose(model.predict(X), reference.predict(scale(X)), atol=0.02)
    assert_allclose(model.epsilon_, 1.35 * reference.scale_, rtol=1e-4)


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_huber_ignores_outliers_at_any_scale(unit, noise):
    rng = np.random.default_rng(0)
    y_true = X @ np.arange(10.0)
    target = y_true + noise * rng.normal(size=len(X))
    target[::20] += 1e7
    model = GDRegressor(loss="huber").fit(X, unit * target)
    assert abs(model.predict(X) / unit - y_true).mean() < 0.3


LOSS_DERIVATIVES = {
    "huber": lambda r: np.clip(r, -20, 20),
    "squared_epsilon_insensitive": lambda r: 2 * (r - np.clip(r, -20, 20)),
}


@pytest.mark.parametrize("loss", LOSS_DERIVATIVES)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("l1", "l2", "positive"),
    [(0, 0, False), (0, 2, False), (2, 1, False), (1, 0, True)],
)
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_smooth_losses_meet_their_optimality_conditions(
    loss, container, l1, l2, positive, fit_intercept
):
    model = GDRegressor(l1 + l2, l1_ratio=l1 / (l1 + l2 or 1), positive=positive)
    model.set_params(loss=loss, epsilon=20, fit_intercept=fit_intercept)
    model.fit(container(X), y, WEIGHTS)
    derivatives = WEIGHTS * LOSS_DERIVATIVES[loss](model.predict(X) - y) / WEIGHTS.sum()
    gradient, is_active = X.T @ derivatives + l2 * model.coef_, model.coef_ != 0
    limit = 1e-4 * abs(X).max(axis=0)
    assert (abs(gradient + l1 * np.sign(model.coef_)) < limit)[is_active].all()
    assert ((-gradient if positive else abs(gradient)) < l1 + limit)[~is_active].all()
    assert abs(derivatives.sum()) < 1e-4 if fit_intercept else model.intercept_ == 0


@pytest.mark.parametrize(("epsilon", "l1"), [(0, 0), (20, 0), (5, 0.1)])
def test_epsilon_insensitive_matches_a_linear_program(epsilon, l1):
    n, d = X.shape
    design = np.column_stack([X, -X, np.ones(n), -np.ones(n)])
    optimum = optimize.linprog(
        np.r_[np.full(2 * d, l1), 0, 0, np.full(n, 1 / n)],
        np.block([[design, -np.eye(n)], [-design, -np.eye(n)]]),
        np.r_[y + epsilon, epsilon - y],
    ).fun
    model = GDRegressor(l1, l1_ratio=1, loss="epsilon_insensitive", epsilon=epsilon)
    errors = np.maximum(abs(model.fit(X, y).predict(X) - y) - epsilon, 0)
    assert_allclose(errors.mean() + l1 * abs(model.coef_).sum(), optimum, rtol=1e-6)
    assert_allclose(model.loss_curve_[-1], optimum, rtol=1e-5)


@pytest.mark.parametrize("shape", [(2, 3), (40, 3), (10, 30)])
@pytest.mark.parametrize("alpha", [1e-4, 1e-6])
def test_penalty_is_minimal_when_all_rows_are_in_dead_zone(shape, alpha):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape)
    y = X[:, :3] @ [1, 2, 3] + rng.normal(0, 0.01, len(X))
    model = GDRegressor(alpha, l1_ratio=1, loss="epsilon_insensitive").fit(X, y)
    # The minimum L1 norm in the dead zone, with w and the intercept split by sign.
    design = np.column_stack([X, np.ones(len(X))])
    cost_vector = np.tile(np.append(np.ones(shape[1]), 0), 2)
    constraints = np.block([[design, -design], [-design, design]])
    min_l1_norm = optimize.linprog(
        cost_vector, constraints, np.append(y + 0.1, 0.1 - y)
    ).fun
    assert abs(model.coef_).sum() == pytest.approx(min_l1_norm, rel=1e-4)
    assert abs(model.predict(X) - y).max() < 0.1 + 1e-6
