"""Several targets, warm starts, time limits and early stopping."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import scale

from sklearn_gd import GDRegressor

X, y = load_diabetes(return_X_y=True, scaled=False)
Y = np.column_stack([y, 1e-6 * np.log(y), np.full(len(y), 3.0)])


@pytest.mark.parametrize("n_rows", [8, 442])
@pytest.mark.parametrize(
    "options", [{}, {"alpha": 1, "l1_ratio": 1}, {"loss": "huber"}]
)
def test_multi_output_fit_matches_separate_fits(options, n_rows):
    model = GDRegressor(store_path=True, **options).fit(X[:n_rows], Y[:n_rows])
    separate_fits = [
        GDRegressor(**options).fit(X[:n_rows], column) for column in Y[:n_rows].T
    ]
    assert_allclose(
        model.predict(X).T,
        [single_fit.predict(X) for single_fit in separate_fits],
        rtol=1e-7,
    )
    assert model.coef_path_.shape == (model.n_iter_, 3, 10)
    assert_allclose(model.coef_path_[-1], model.coef_)
    assert_allclose(
        model.loss_curve_[-1],
        sum(single_fit.loss_curve_[-1] for single_fit in separate_fits),
        atol=1e-12,
    )


@pytest.mark.parametrize("alpha", [0, 0.1])
@pytest.mark.parametrize("n_rows", [8, 442])
@pytest.mark.parametrize("gap", [1, 1e-3, 1e-7, 0])
def test_batched_targets_match_separate_fits(gap, n_rows, alpha):
    data = np.column_stack([X, X[:, 0] + gap * np.sin(y)])[:n_rows]
    targets, weights = np.column_stack([Y, X[:, 2]])[:n_rows], 1 + np.arange(n_rows) % 3
    model = GDRegressor(alpha).fit(data, targets, weights)
    separate_fits = [
        GDRegressor(alpha).fit(data, column, weights) for column in targets.T
    ]
    assert_allclose(
        model.predict(data).T,
        [single_fit.predict(data) for single_fit in separate_fits],
        rtol=1e-7,
    )
    assert_allclose(model.coef_[0], separate_fits[0].coef_, rtol=1e-5)
    total = sum(single_fit.loss_curve_[-1] for single_fit in separate_fits)
    assert_allclose(model.loss_curve_[-1], total, atol=1e-10)
    incremental_predictions = model.partial_fit(data, targets, weights).predict(data)
    assert_allclose(
        incremental_predictions.T,
        [single_fit.predict(data) for single_fit in separate_fits],
        rtol=1e-6,
    )


def test_column_vector_y_keeps_target_axis():
    model, reference = (
        m.fit(X, y[:, None]) for m in (GDRegressor(), LinearRegression())
    )
    assert_allclose(model.coef_, reference.coef_, strict=True)
    assert_allclose(model.intercept_, reference.intercept_, strict=True)


def test_warm_start_continues_fixed_rate_descent():
    options = {"learning_rate": 1e-5, "tol": None}
    resumed = GDRegressor(max_iter=30, warm_start=True, **options).fit(X, y).fit(X, y)
    assert_allclose(resumed.coef_, GDRegressor(max_iter=60, **options).fit(X, y).coef_)


@pytest.mark.parametrize(
    "options",
    [
        {"l1_ratio": 1, "solver": "nesterov"},
        {"loss": "huber"},
        {"solver": "lbfgs", "positive": True},
    ],
)
def test_warm_start_reduces_n_iter(options):
    cold = GDRegressor(1.0, **options).fit(X, y)
    warm = GDRegressor(1.0, warm_start=True, **options).fit(X, y).fit(X, y)
    assert warm.n_iter_ < cold.n_iter_
    assert_allclose(warm.predict(X), cold.predict(X), rtol=1e-5)


def test_warm_start_on_new_data_matches_cold_start():
    other = np.column_stack([X[:, :8], X[:, 0], np.ones(len(X))])
    model = GDRegressor(0.1, warm_start=True).fit(X, y)
    for data in (other, X[:, :4]):
        assert_allclose(model.fit(data, y).coef_, GDRegressor(0.1).fit(data, y).coef_)


@pytest.mark.parametrize("solver", ["gd", "lbfgs", "sgd"])
def test_max_time_ends_with_a_model_and_a_warning(solver):
    model = GDRegressor(loss="huber", solver=solver, max_time=1e-9)
    with pytest.warns(ConvergenceWarning, match="reached max_time at step 1"):
        model.fit(X, y)
    assert not model.converged_
    assert np.isfinite(model.predict(X)).all()


def test_early_stopping_keeps_the_best_step():
    Z = scale(X)
    model = GDRegressor(learning_rate=0.1, early_stopping=True, store_path=True)
    model.fit(Z[:20], y[:20], X_val=Z[20:], y_val=y[20:], sample_weight_val=y[20:])
    errors = Z[20:] @ model.coef_path_.T + model.intercept_path_ - y[20:, None]
    expected = np.average(errors**2, axis=0, weights=y[20:]) / 2
    assert_allclose(model.validation_loss_curve_, expected)
    assert model.best_iter_ == expected.argmin() + 1 == model.n_iter_ - 5
    assert_allclose(model.coef_, model.coef_path_[expected.argmin()])


def test_validation_rows_are_excluded_from_training():
    """X is the identity, so each coefficient depends on exactly one row."""
    model = GDRegressor(early_stopping=True, validation_fraction=0.25, random_state=0)
    model.set_params(fit_intercept=False).fit(np.eye(40), y[:40])
    is_validation = model.coef_ == 0
    assert is_validation.sum() == 10
    assert_allclose(
        model.validation_loss_curve_[-1], np.mean(y[:40][is_validation] ** 2) / 2
    )


@pytest.mark.parametrize(
    ("early_stopping", "arguments", "message"),
    [
        (True, {"X_val": X}, "given together"),
        (False, {"X_val": X, "y_val": y}, "early_stopping=True"),
        (True, {"X_val": X[:, :3], "y_val": y}, "3 features"),
        (True, {"X_val": X, "y_val": Y}, "number of targets"),
        (True, {"X_val": X * np.nan, "y_val": y}, "NaN"),
    ],
)
def test_invalid_validation_data_raises(early_stopping, arguments, message):
    with pytest.raises(ValueError, match=message):
        GDRegressor(early_stopping=early_stopping).fit(X, y, **arguments)
