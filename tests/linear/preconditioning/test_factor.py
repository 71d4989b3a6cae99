"""Unscaled, collinear, wide and nearly singular data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse
from sklearn.datasets import load_diabetes

from sklearn_gd import GDRegressor

FULL_BATCH_SOLVERS = ["cg", "gd", "nesterov", "normal", "lbfgs"]


def solve_min_norm(X, y):
    return np.linalg.pinv(X - X.mean(axis=0), rcond=1e-11) @ (y - y.mean())


@pytest.mark.parametrize("solver", FULL_BATCH_SOLVERS)
@pytest.mark.parametrize("n_rows", [8, 200])
def test_collinear_and_wide_data_get_min_norm_solution(solver, n_rows):
    rng = np.random.default_rng(0)
    independent = rng.normal(5, 1, (n_rows, 6)) * [1, 10, 100, 1, 0.1, 1]
    one_hot = np.eye(3)[np.arange(n_rows) % 3]
    dependent = (
        independent[:, 0] + independent[:, 1],
        3 * independent[:, 2],
        np.full(n_rows, 0.1),
    )
    X, y = np.column_stack([independent, one_hot, *dependent]), rng.normal(size=n_rows)
    model = GDRegressor(solver=solver).fit(X, y)
    assert_allclose(model.coef_, solve_min_norm(X, y), atol=1e-9)
    assert model.coef_[-1] == 0


def test_large_wide_sparse_data_gets_min_norm_solution():
    rng = np.random.default_rng(1)
    X = (rng.random((600, 3000)) < 0.01) * rng.uniform(1, 10, 3000)
    y = rng.normal(size=600)
    model = GDRegressor().fit(sparse.csr_array(X), y)
    assert_allclose(model.coef_, solve_min_norm(X, y), atol=1e-9)


def test_duplicate_columns_get_equal_coefficients_at_mixed_scales():
    rng = np.random.default_rng(2)
    large, small = rng.normal(size=(2, 100))
    X = np.column_stack([1e8 * large, 1e-8 * small, 1e8 * large])
    model = GDRegressor().fit(X, 2 * large + 3 * small)
    assert_allclose(model.coef_, [1e-8, 3e8, 1e-8], rtol=1e-12)


def test_tiny_ridge_penalty_gives_min_norm_solution():
    rng = np.random.default_rng(3)
    X = 1e4 * rng.normal(size=(100, 3)) @ [[1, 0, 0, 1], [0, 1, 0, 2], [0, 0, 1, 0]]
    y = rng.normal(size=100)
    assert_allclose(
        GDRegressor(1e-10).fit(X, y).coef_, solve_min_norm(X, y), rtol=1e-10
    )


@pytest.mark.parametrize("solver", ["cg", "normal"])
@pytest.mark.parametrize("degree", [5, 7, 9, 11, 14])
def test_polynomials_are_as_accurate_as_householder_qr(solver, degree):
    """The condition number runs from 1e3 to 1e10."""
    design = np.linspace(0, 1, 500)[:, None] ** np.arange(degree + 1)
    true_coef = np.random.default_rng(degree).normal(size=degree + 1)
    y = design @ true_coef
    q, r = np.linalg.qr(design)
    qr_error = np.abs(linalg.solve_triangular(r, q.T @ y) - true_coef).max()
    model = GDRegressor(solver=solver).fit(design[:, 1:], y)
    assert np.abs(model.coef_ - true_coef[1:]).max() <= 10 * qr_error


@pytest.mark.parametrize("repeated", range(12))
def test_duplicate_polynomial_term_halves_its_coefficient(repeated):
    powers = np.linspace(0, 1, 500)[:, None] ** np.arange(1, 13)
    y = np.random.default_rng(0).normal(size=500)
    single_coef = GDRegressor().fit(powers, y).coef_[repeated]
    model = GDRegressor().fit(np.column_stack([powers, powers[:, repeated]]), y)
    assert_allclose(model.coef_[[repeated, -1]], single_coef / 2, rtol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_near_duplicate_is_distinguished_from_exact_duplicate(seed):
    rng = np.random.default_rng(seed)
    base, detail, other = rng.normal(size=(3, 300))
    X = np.column_stack([base, base + 1e-9 * detail, other, other])
    model = GDRegressor().fit(X, detail + 2 * other)
    assert_allclose(model.coef_, [-1e9, 1e9, 1, 1], rtol=1e-5)


@pytest.mark.parametrize("solver", FULL_BATCH_SOLVERS)
@pytest.mark.parametrize("y_unit", [1e-30, 1e30])
def test_model_and_n_iter_are_scale_invariant(solver, y_unit):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    x_units = np.logspace(-20, 20, X.shape[1])
    unscaled = GDRegressor(solver=solver).fit(X, y)
    scaled = GDRegressor(solver=solver).fit(X * x_units, y * y_unit, 1e-4)
    assert_allclose(scaled.coef_ * x_units / y_unit, unscaled.coef_, rtol=1e-9)
    assert scaled.n_iter_ == unscaled.n_iter_


def test_large_offsets_do_not_reduce_accuracy():
    rng = np.random.default_rng(5)
    X, y = rng.integers(0, 100, (300, 3)), rng.integers(0, 100, 300)
    model = GDRegressor().fit(X + 1e12, y + 1e12)
    assert_allclose(model.coef_, solve_min_norm(X, y), rtol=1e-12)


def test_zero_weight_rows_have_no_effect():
    rng = np.random.default_rng(6)
    X, y = rng.normal(size=(100, 3)), rng.normal(size=100)
    X[:80], y[:80], X[80:, 2] = 1e15, -1e15, 0.3
    model = GDRegressor().fit(X, y, np.arange(100) >= 80)
    assert_allclose(model.coef_, [*solve_min_norm(X[80:, :2], y[80:]), 0], rtol=1e-12)


@pytest.mark.parametrize("solver", [*FULL_BATCH_SOLVERS, "nelder-mead", "anneal"])
@pytest.mark.parametrize(
    ("X", "y"),
    [
        ([[1.0, 2.0]], [3.0]),
        ([[0.0], [0.0], [0.0]], [1.0, 2.0, 6.0]),
        ([[1.0], [2.0], [4.0]], [3.0, 3.0, 3.0]),
    ],
    ids=["one row", "constant X", "constant y"],
)
def test_degenerate_data_gives_constant_model(solver, X, y):
    model = GDRegressor(solver=solver, random_state=0).fit(X, y)
    assert_allclose(model.coef_, 0, atol=1e-7)
    assert model.intercept_ == pytest.approx(3)


@pytest.mark.parametrize("solver", [*FULL_BATCH_SOLVERS, "nelder-mead", "anneal"])
def test_zero_features_without_an_intercept_predict_zero(solver):
    model = GDRegressor(solver=solver, fit_intercept=False)
    model.fit(np.zeros((3, 2)), [1, 2, 3])
    assert not model.predict([[1, 1]]).any()


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("alpha", [0, 0.1])
@pytest.mark.parametrize("kind", ["plain", "repeated rows", "a huge column"])
def test_weighted_wide_fit_matches_lstsq(kind, alpha, fit_intercept):
    rng = np.random.default_rng(0)
    X, y = rng.normal(3, 1, (30, 200)), rng.normal(size=30)
    weights = rng.integers(0, 3, 30)
    X[:, 5] = 0
    if kind == "repeated rows":
        X[20:] = X[:10]
    if kind == "a huge column":
        X[:, 0] *= 1e6
    model = GDRegressor(alpha, fit_intercept=fit_intercept).fit(X, y, weights)
    rows, targets = X.repeat(weights, axis=0), y.repeat(weights)
    if fit_intercept:
        rows, targets = rows - rows.mean(axis=0), targets - targets.mean()
    rows = np.vstack([rows, np.sqrt(alpha * len(rows)) * np.eye(200)])
    expected = np.linalg.lstsq(rows, np.pad(targets, (0, 200)), rcond=1e-12)[0]
    assert_allclose(model.coef_, expected, atol=1e-9)
