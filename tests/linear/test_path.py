"""The regularization path and its display, against single fits and scikit-learn."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge, enet_path
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_gd import (
    GDRegressor,
    GDRegressorCV,
    RegularizationPathDisplay,
    regularization_path,
)

X, y = load_diabetes(return_X_y=True, scaled=False)


def make_correlated_data(n_rows, n_features, density=1.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_features))
    X[:, 1:] += X[:, :-1]
    X *= rng.random(X.shape) < density
    return X, X[:, :10] @ rng.normal(size=10) + rng.normal(size=n_rows)


@pytest.mark.parametrize(
    ("l1_ratio", "positive"), [(1, False), (0.3, False), (1, True)]
)
@pytest.mark.parametrize("shape", [(300, 20), (300, 150), (40, 400), (150, 1500, 0.05)])
def test_path_matches_enet_path(shape, l1_ratio, positive):
    X, y = make_correlated_data(*shape)
    options = {"l1_ratio": l1_ratio, "positive": positive}
    alphas = abs(X.T @ y).max() / len(y) / l1_ratio * np.geomspace(1, 0.02, 15)
    _, expected, _ = enet_path(
        X, y, alphas=alphas, tol=1e-13, max_iter=10**6, **options
    )
    X_input = sparse.csc_array(X) if len(shape) == 3 else X
    path = regularization_path(
        X_input, y, alphas=alphas[::-1], fit_intercept=False, **options
    )
    assert_array_equal(path.alphas, alphas)
    assert_allclose(path.coefs, expected.T, atol=1e-7)
    assert path.converged.all()
    assert not path.intercepts.any()


@pytest.mark.parametrize("shape", [(300, 20), (40, 400), (1100, 1200, 0.01)])
def test_multi_output_ridge_path_matches_ridge(shape):
    X, y = make_correlated_data(*shape)
    Y, weights = np.column_stack([y, y**2]), np.arange(len(y)) % 3
    X_input = sparse.csr_array(X) if len(shape) == 3 else X
    path = regularization_path(X_input, Y, weights, alphas=[1e4, 1, 1e-3])
    for alpha, coef, intercept in zip(*path[:3], strict=True):
        expected = Ridge(alpha * weights.sum()).fit(X, Y, weights)
        assert_allclose(coef, expected.coef_, atol=1e-7 * abs(expected.coef_).max())
        assert_allclose(intercept, expected.intercept_, atol=1e-6)


FACTORS = np.array([0, 1, 2, 0.5, 1, 0, 1, 1, 3, 1])


@pytest.mark.parametrize("factors", [None, FACTORS])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("loss", ["squared_error", "huber", "quantile"])
def test_path_matches_single_fits(loss, l1_ratio, factors):
    options = {"loss": loss, "l1_ratio": l1_ratio, "penalty_factor": factors}
    path = regularization_path(X, y, alphas=4, **options)
    for alpha, coef, intercept in zip(*path[:3], strict=True):
        single = GDRegressor(alpha, **options).fit(X, y)
        assert_allclose(X @ coef + intercept, single.predict(X), atol=0.02)


@pytest.mark.parametrize("factors", [None, FACTORS])
@pytest.mark.parametrize("loss", ["squared_error", "huber"])
def test_grid_starts_where_first_feature_enters(loss, factors):
    options = {"loss": loss, "l1_ratio": 0.7, "penalty_factor": factors}
    first_alpha = regularization_path(X, y, alphas=1, **options).alphas[0]
    coefs = regularization_path(
        X, y, alphas=[1.001 * first_alpha, 0.999 * first_alpha], **options
    ).coefs
    penalized = slice(None) if factors is None else factors > 0
    assert np.count_nonzero(coefs[:, penalized], axis=1).tolist() == [0, 1]


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_grid_spans_null_to_unpenalized_model_at_any_scale(l1_ratio):
    X_unscaled, target = X * np.geomspace(1e-3, 1e5, 10), 1e4 * y
    path = regularization_path(X_unscaled, target, l1_ratio=l1_ratio)
    errors = (
        (path.coefs @ X_unscaled.T + path.intercepts[:, None] - target) ** 2
    ).mean(axis=1)
    assert errors[0] > 0.95 * target.var()
    assert errors[-1] < 1.01 * 2 * GDRegressor().fit(X_unscaled, target).loss_curve_[-1]


def test_path_resolves_nearly_collinear_columns():
    rng = np.random.default_rng(0)
    start, duration = 1.7e9 + rng.uniform(0, 1e8, 500), rng.exponential(1, 500)
    timestamps = np.column_stack([start, start + duration])
    for l1_ratio in (0, 1):
        path = regularization_path(
            timestamps, duration, alphas=[1e3, 1e-6], l1_ratio=l1_ratio
        )
        assert_allclose(path.coefs, [[0, 0], [-1, 1]], atol=1e-3)


def test_unconverged_fits_are_reported():
    with pytest.warns(ConvergenceWarning, match="2 of the 2 fits"):
        path = regularization_path(X, y, alphas=2, loss="huber", max_iter=1)
    assert not path.converged.any()


def test_unsupported_path_parameter_raises():
    with pytest.raises(TypeError, match=r"\['solver'\]"):
        regularization_path(X, y, solver="sgd")


def test_display_matches_fitted_search():
    frame, _ = load_diabetes(return_X_y=True, as_frame=True)
    search = GDRegressorCV(12, l1_ratio=[0.1, 1], cv=3)
    scaler = StandardScaler().set_output(transform="pandas")
    pipeline = make_pipeline(scaler, search).fit(frame, y)
    display = RegularizationPathDisplay.from_estimator(
        pipeline, frame, y, ax=Figure().subplots()
    )
    (alpha_index,) = np.flatnonzero(display.alphas == search.alpha_)
    assert_allclose(display.coefs[alpha_index], search.coef_, atol=1e-7)
    assert display.score_ax_.lines[0].get_ydata()[alpha_index] == pytest.approx(
        search.best_score_
    )
    largest = abs(display.coefs).max(axis=0).argmax()
    assert display.lines_[0].get_label() == frame.columns[largest]
    assert_array_equal(display.lines_[0].get_ydata(), display.coefs[:, largest])


def test_display_of_single_model_has_no_score_axes():
    model, ax = GDRegressor(3, l1_ratio=1).fit(X, y), Figure().subplots()
    display = RegularizationPathDisplay.from_estimator(model, X, y, ax=ax)
    assert display.score_ax_ is None
    assert (display.alpha, len(display.lines_)) == (3, 10)
    with pytest.raises(ValueError, match="one target"):
        RegularizationPathDisplay.from_estimator(model.fit(X, X), X, X, ax=ax)
