"""Ill-conditioned data, on which a small gradient does not imply optimality."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import Lasso, LinearRegression

from sklearn_gd import GDRegressor


def make_float32_dependency(offset=0.0, n_rows=300, seed=0):
    """Return [a, b, a - b] and y = a + 2b, whose min-norm fit is (4, 5, -1) / 3."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, n_rows))
    X = np.column_stack([a + offset, b + offset, a - b]).astype(np.float32)
    return X, a + 2 * b + rng.normal(0, 0.3, n_rows)


def solve_min_norm(X, y, rcond):
    X = X.astype(float)
    return np.linalg.pinv(X - X.mean(axis=0), rcond=rcond) @ (y - y.mean())


def make_one_hot(rng, n_rows, n_levels):
    return sparse.eye_array(n_levels, format="csr")[rng.integers(0, n_levels, n_rows)]


@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize(
    "container",
    [
        np.asarray,
        sparse.csr_array,
        lambda X: pd.DataFrame(X).astype({2: float}),
        lambda X: pd.DataFrame(X).astype("Float32"),
        lambda X: pl.DataFrame(X).cast({"column_2": pl.Float64}),
    ],
)
def test_rank_tolerance_follows_input_dtype(container, offset):
    X, y = make_float32_dependency(offset)
    expected = solve_min_norm(X, y, 1e-3)
    assert_allclose(GDRegressor().fit(container(X), y).coef_, expected, atol=1e-4)
    incremental_model = GDRegressor()
    for rows in np.array_split(np.arange(len(y)), 7):
        incremental_model.partial_fit(container(X[rows]), y[rows])
    assert_allclose(incremental_model.coef_, expected, atol=1e-4)
    robust = GDRegressor(loss="huber").fit(container(X), y)
    assert_allclose(robust.coef_, expected, atol=0.05)


@pytest.mark.parametrize("offset", [0, 1000])
def test_wide_low_rank_float32_data_gets_min_norm_solution(offset):
    rng = np.random.default_rng(0)
    X = np.float32(rng.normal(size=(40, 5)) @ rng.normal(size=(5, 200)) + offset)
    y = rng.normal(size=40)
    assert_allclose(
        GDRegressor().fit(X, y).coef_, solve_min_norm(X, y, 1e-3), atol=1e-6
    )


@pytest.mark.parametrize("density", [1, 0.005])
def test_float32_dependency_is_detected_among_sparse_columns(density):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 6000)) * (rng.random(6000) < density)
    others = sparse.random_array((6000, 1200), density=0.01, random_state=rng)
    X = sparse.hstack([np.column_stack([a, b, a - b]), others]).astype(np.float32)
    model = GDRegressor().fit(X, a + 2 * b + rng.normal(0, 0.3, 6000))
    assert abs(model.coef_).max() < 3


@pytest.mark.parametrize("gap", [1e-3, 1e-6])
def test_close_float32_columns_stay_distinct(gap):
    a, b = np.random.default_rng(0).normal(size=(2, 100_000))
    X = np.column_stack([a, a + gap * b]).astype(np.float32)
    assert GDRegressor().fit(X, b).score(X, b) > 0.99


def test_float64_column_keeps_precision_in_mixed_frame():
    t, d, other = np.random.default_rng(0).normal(size=(3, 300))
    frame = pd.DataFrame({"t": t, "end": t + 1e-9 * d, "other": np.float32(other)})
    assert GDRegressor().fit(frame, d).score(frame, d) > 0.999


@pytest.mark.parametrize("options", [{}, {"loss": "huber"}, {"alpha": 1e-12}])
@pytest.mark.parametrize("degree", [18, 23, 30, 50])
def test_min_norm_solution_does_not_reduce_score(degree, options):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 200)
    X = x[:, None] ** np.arange(1, degree + 1)
    y = 3 * np.sin(2 * x) + x + rng.normal(size=200)
    scaled = X / X.std(axis=0)
    expected = LinearRegression().fit(scaled, y).score(scaled, y)
    assert GDRegressor(**options).fit(X, y).score(X, y) > expected - 0.005


def make_timestamps(n_rows=5000, span=1e8):
    rng = np.random.default_rng(0)
    t, d = 1.7e9 + rng.uniform(0, span, n_rows), rng.exponential(1, n_rows)
    return np.column_stack([t, t + d]), d + rng.normal(0, 0.1, n_rows)


@pytest.mark.parametrize("span", [1e5, 1e8, 1e10])
@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
@pytest.mark.parametrize(
    "loss",
    ["squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive"],
)
def test_lasso_resolves_collinear_timestamps(loss, solver, span):
    X, y = make_timestamps(2000, span)
    model = GDRegressor(1e-6, l1_ratio=1, loss=loss, solver=solver).fit(X, y)
    assert model.converged_
    assert_allclose(model.coef_, [-1, 1], atol=0.01)


def test_partial_fit_resolves_collinear_timestamps():
    X, y = make_timestamps()
    model = GDRegressor(1e-6, l1_ratio=1)
    for rows in np.array_split(np.arange(len(y)), 5):
        model.partial_fit(X[rows], y[rows])
    assert_allclose(model.coef_, [-1, 1], atol=0.01)


def test_positive_fit_resolves_collinear_timestamps():
    X, y = make_timestamps()
    model = GDRegressor(positive=True).fit(X * [-1, 1], y)
    assert_allclose(model.coef_, [1, 1], atol=0.01)


def test_stalled_fixed_rate_fit_is_not_converged():
    X, y = make_timestamps(span=1e12)
    model = GDRegressor(1e-15, l1_ratio=1, learning_rate=0.5, fit_intercept=False)
    with pytest.warns(ConvergenceWarning):
        model.fit((X - X.mean(axis=0)) / X.std(), y - y.mean())
    assert not model.converged_


@pytest.mark.parametrize("n_rows", [1400, 5000])
@pytest.mark.parametrize("options", [{}, {"alpha": 1e-6}, {"loss": "huber"}])
def test_timestamps_are_resolved_among_sparse_columns(options, n_rows):
    X, y = make_timestamps(n_rows)
    X = sparse.hstack([make_one_hot(np.random.default_rng(1), n_rows, 1500), X]).tocsr()
    model = GDRegressor(**options).fit(X, y)
    assert model.converged_
    assert_allclose(model.coef_[-2:], [-1, 1], atol=0.02)


@pytest.mark.parametrize("span", [1e7, 1e9])
def test_timestamps_are_resolved_above_newton_size_limit(span):
    rng, (X_timestamps, y) = np.random.default_rng(1), make_timestamps(8000, span)
    levels = make_one_hot(rng, 8000, 3000)
    X = sparse.hstack([levels, X_timestamps]).tocsr()
    y = y + levels @ rng.normal(size=3000)
    model = GDRegressor(1e-6, l1_ratio=1).fit(X, y)
    assert np.count_nonzero(model.coef_) > 2500
    assert_allclose(model.coef_[-2:], [-1, 1], atol=0.02)


@pytest.mark.parametrize("size", [1e7, 1e15, 1e100])
@pytest.mark.parametrize(
    "options",
    [{}, {"epsilon": 0.5}, {"alpha": 1e-3, "l1_ratio": 1}, {"solver": "lbfgs"}],
)
@pytest.mark.parametrize("loss", ["huber", "epsilon_insensitive"])
def test_robust_fit_is_independent_of_outlier_magnitude(loss, options, size):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 5))
    y = X @ np.arange(5) + rng.normal(0, 0.3, 1000)
    # The optimum does not depend on the magnitude of an outlier.
    y[:3] = 50
    expected = GDRegressor(loss=loss, **options).fit(X, y)
    y[:3] = size
    model = GDRegressor(loss=loss, **options).fit(X, y)
    assert_allclose(model.coef_, expected.coef_, atol=1e-3)
    assert_allclose(model.coef_, np.arange(5), atol=0.06)
    max_derivative = getattr(model, "epsilon_", 1)
    assert model.loss_curve_[-1] == pytest.approx(
        max_derivative * 0.003 * size, rel=1e-4
    )


@pytest.mark.parametrize("alpha", [1e-7, 1e-11])
def test_tiny_penalty_recovers_sparse_solution(alpha):
    rng = np.random.default_rng(0)
    X, true_coef = rng.normal(size=(256, 512)), np.zeros(512)
    true_coef[:25] = rng.normal(size=25)
    model = GDRegressor(alpha, l1_ratio=1).fit(X, X @ true_coef)
    assert model.converged_
    assert_allclose(model.coef_, true_coef, atol=10 * alpha)
    assert np.count_nonzero(model.coef_) < 100


def test_tiny_penalty_gives_min_l1_norm_interpolant():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 90)), rng.normal(size=30)
    min_l1_norm = optimize.linprog(np.ones(180), A_eq=np.hstack([X, -X]), b_eq=y).fun
    model = GDRegressor(1e-11, l1_ratio=1, fit_intercept=False).fit(X, y)
    assert abs(model.coef_).sum() == pytest.approx(min_l1_norm, rel=1e-6)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_ill_conditioned_wide_sparse_fit_converges(fit_intercept):
    """Each row is a difference of neighbors, some are repeated, and two are empty."""
    rng = np.random.default_rng(0)
    second_differences = sparse.diags_array(
        [1.0, -2.0, 1.0], offsets=[0, 1, 2], shape=(300, 12_000)
    )
    X = sparse.vstack(
        [
            second_differences,
            second_differences.tocsr()[:20],
            sparse.csr_array((2, 12_000)),
        ]
    ).tocsr()
    y = rng.normal(size=322)
    model = GDRegressor(fit_intercept=fit_intercept, max_iter=400).fit(X, y)
    used_columns = X[:, :302].toarray()
    expected = np.linalg.lstsq(
        used_columns - fit_intercept * used_columns.mean(axis=0), y, rcond=1e-10
    )[0]
    assert_allclose(
        model.coef_, np.pad(expected, (0, 11_698)), atol=1e-6 * abs(expected).max()
    )


def test_select_from_model_matches_lasso():
    X, y = load_diabetes(return_X_y=True)
    support, expected_support = (
        SelectFromModel(model).fit(X, y).get_support()
        for model in (GDRegressor(0.1, l1_ratio=1), Lasso(0.1))
    )
    assert_array_equal(support, expected_support)
    assert support.sum() == 7
