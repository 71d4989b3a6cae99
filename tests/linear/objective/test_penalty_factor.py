"""A penalty factor for each feature, against the optimality conditions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso
from sklearn.preprocessing import scale

from sklearn_gd import GDRegressor

X, y = load_diabetes(return_X_y=True, scaled=False)
FACTORS = np.array([0, 1, 2, 0.5, 1, 0, 1, 1, 30, 1])


def assert_optimal(model, X, y, atol):
    residuals, coef = model.predict(X) - y, model.coef_
    derivatives = (
        np.clip(residuals, -model.epsilon, model.epsilon)
        if model.loss == "huber"
        else residuals
    )
    l1 = model.alpha * model.l1_ratio * model.penalty_factor
    gradient = (
        X.T @ derivatives / len(y) + (model.alpha * model.penalty_factor - l1) * coef
    )
    assert_allclose((gradient + l1 * np.sign(coef))[coef != 0], 0, atol=atol)
    assert (abs(gradient) <= l1 + atol)[coef == 0].all()
    assert abs(derivatives.mean()) < atol


@pytest.mark.parametrize("loss", ["squared_error", "huber"])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize(
    "shape", [(200, 12, 1), (30, 80, 1), (30, 1100, 1), (1500, 1100, 0.01)]
)
def test_fit_is_optimal_for_each_shape(shape, l1_ratio, loss):
    rng, (n, d, density) = np.random.default_rng(0), shape
    X = rng.normal(1, 1, (n, d)) * (rng.random((n, d)) < density)
    X[:, 1], X[:, 3] = X[:, 0], X[:, 4]
    y, factors = X[:, :8].sum(axis=1) + rng.normal(size=n), rng.uniform(0.2, 5, d)
    factors[:4] = 0
    model = GDRegressor(
        0.1 * density, l1_ratio=l1_ratio, penalty_factor=factors, loss=loss, epsilon=1
    )
    model.fit(sparse.csr_array(X) if density < 1 else X, y)
    assert_optimal(model, X, y, 1e-5 if loss == "huber" and l1_ratio else 1e-8)


@pytest.mark.parametrize(
    ("solver", "l1_ratio", "atol"),
    [
        ("gd", 0, 1e-7),
        ("normal", 0, 1e-7),
        ("lbfgs", 0, 1e-4),
        ("nesterov", 0.5, 1e-7),
        ("lbfgs", 0.5, 1e-4),
        ("sgd", 0.5, 1),
        ("adam", 0, 1),
    ],
)
def test_fit_is_optimal_for_each_solver(solver, l1_ratio, atol):
    model = GDRegressor(3, l1_ratio=l1_ratio, penalty_factor=FACTORS, solver=solver)
    assert_optimal(model.set_params(random_state=0).fit(scale(X), y), scale(X), y, atol)


def test_fit_matches_lasso_on_rescaled_columns():
    factors = FACTORS + 0.1
    expected = Lasso(5, tol=1e-14, max_iter=10**6).fit(X / factors, y).coef_ / factors
    model = GDRegressor(5, l1_ratio=1, penalty_factor=list(factors))
    assert_allclose(model.fit(X, y).coef_, expected, rtol=1e-8)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_unpenalized_features_match_least_squares(l1_ratio):
    model = GDRegressor(1e14, l1_ratio=l1_ratio, penalty_factor=FACTORS)
    for rows in np.array_split(np.arange(len(y)), 3):
        model.partial_fit(X[rows], y[rows])
    expected = np.zeros(10)
    expected[FACTORS == 0] = GDRegressor().fit(X[:, FACTORS == 0], y).coef_
    assert_allclose(model.coef_, expected, atol=1e-9)
    multi_output_coef = model.fit(X, np.column_stack([y, -y])).coef_
    assert_allclose(multi_output_coef, [expected, -expected], atol=1e-9)


def test_unpenalized_collinear_features_are_verified():
    rng = np.random.default_rng(0)
    start, duration = 1.7e9 + rng.uniform(0, 1e11, 500), rng.exponential(1, 500)
    timestamps = np.column_stack([start, start + duration, rng.normal(size=500)])
    model = GDRegressor(1, l1_ratio=1, penalty_factor=[0, 0, 1]).fit(
        timestamps, duration
    )
    assert_allclose(model.coef_, [-1, 1, 0], atol=1e-3)


@pytest.mark.parametrize("factors", [[1, 2], -FACTORS, FACTORS * np.nan, 2.0])
def test_invalid_penalty_factor_raises(factors):
    with pytest.raises(ValueError, match="penalty_factor"):
        GDRegressor(penalty_factor=factors).fit(X, y)
