"""Momentum, SGD and Adam: fixed rates, and automatic ones on unscaled data."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import SGDRegressor
from sklearn.preprocessing import OneHotEncoder, scale

from sklearn_gd import GDRegressor

X, y = load_diabetes(return_X_y=True, scaled=False)
Z = scale(X)[:400] + 0.5


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("schedule", ["constant", "invscaling"])
@pytest.mark.parametrize(
    "loss",
    ["squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive"],
)
def test_single_row_steps_match_sgd_regressor(loss, schedule, container):
    common_options = {
        "loss": loss,
        "epsilon": 9,
        "shuffle": False,
        "max_iter": 3,
        "tol": None,
    }
    reference = SGDRegressor(
        alpha=0.1, learning_rate=schedule, eta0=0.01, **common_options
    )
    model = GDRegressor(
        0.1, learning_rate=0.01, schedule=schedule, batch_size=1, **common_options
    )
    model.fit(container(Z), y[:400])
    assert_allclose(model.predict(Z), reference.fit(Z, y[:400]).predict(Z), rtol=1e-9)


@pytest.mark.parametrize(("solver", "size"), [("gd", 400), ("sgd", 50), ("adam", 50)])
def test_momentum_and_adam_match_reference_updates(solver, size):
    design = np.column_stack([np.ones(400), Z])
    w, velocity, second = np.zeros((3, 11))
    for step in range(1, 5 * 400 // size + 1):
        rows = np.arange((step - 1) * size, step * size) % 400
        gradient = design[rows].T @ (design[rows] @ w - y[rows]) / size
        velocity = 0.8 * velocity + gradient
        second = 0.999 * second + 0.001 * gradient**2
        adam = (
            0.2
            * velocity
            / (1 - 0.8**step)
            / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
        )
        w -= 0.02 * (adam if solver == "adam" else velocity)
    model = GDRegressor(
        solver=solver, learning_rate=0.02, momentum=0.8, max_iter=5, tol=None
    )
    model.set_params(shuffle=False, batch_size="auto" if solver == "gd" else size)
    model.fit(Z, y[:400])
    assert_allclose([model.intercept_, *model.coef_], w, rtol=1e-9)


def test_average_is_the_mean_of_the_later_steps():
    options = {"learning_rate": 0.01, "batch_size": 400, "max_iter": 8, "tol": None}
    path = GDRegressor(store_path=True, **options).fit(Z, y[:400]).coef_path_
    averaged = GDRegressor(average=True, **options).fit(Z, y[:400])
    assert_allclose(averaged.coef_, path[4:].mean(axis=0))


@pytest.mark.parametrize("solver", ["sgd", "adam"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 1},
        {"momentum": 0.8},
        {"average": True},
        {"fit_intercept": False},
        {"alpha": 2, "l1_ratio": 0.5},
        {"positive": True},
        {"loss": "huber"},
        {"loss": "epsilon_insensitive"},
    ],
)
def test_automatic_rates_reach_the_optimum_on_raw_features(solver, options):
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    full_batch_options = {
        k: v for k, v in options.items() if k not in ("batch_size", "average")
    }
    optimum = GDRegressor(**full_batch_options).fit(X, y, weights).loss_curve_[-1]
    model = GDRegressor(solver=solver, random_state=0, **options).fit(X, y, weights)
    assert_allclose(
        model.loss_curve_[-1], optimum, rtol=5e-3 if "loss" in options else 1e-3
    )


def test_sgd_cost_is_near_optimal_on_large_sparse_data():
    rng = np.random.default_rng(0)
    levels = OneHotEncoder().fit_transform(rng.zipf(1.3, (20_000, 3)) % 800)
    target = levels @ rng.normal(size=levels.shape[1]) + rng.normal(size=20_000)
    costs = [
        GDRegressor(solver=s, random_state=0).fit(levels, target).loss_curve_[-1]
        for s in ("cg", "sgd")
    ]
    assert costs[0] < costs[1] < 1.001 * costs[0]


def test_shuffling_is_determined_by_random_state():
    first, repeated, other = (
        GDRegressor(solver="sgd", random_state=seed).fit(X, y).coef_
        for seed in (0, 0, 1)
    )
    assert_array_equal(first, repeated)
    assert (first != other).all()


def test_divergence_error_reports_stable_rate():
    model = GDRegressor(solver="sgd", learning_rate=0.01, max_iter=20)
    with pytest.raises(ValueError, match="diverges") as error:
        model.fit(X, y)
    stable_rate = float(re.search(r"rate of (\S+) is stable", str(error.value))[1])
    curve = model.set_params(learning_rate=stable_rate, tol=None).fit(X, y).loss_curve_
    assert curve.max() < np.mean(y**2) / 2


def test_small_gradient_on_collinear_lasso_is_not_convergence():
    t, u = np.random.default_rng(0).normal(size=(2, 1000))
    model = GDRegressor(1e-8, l1_ratio=1, solver="sgd", max_iter=200, random_state=0)
    with pytest.warns(ConvergenceWarning):
        model.fit(np.column_stack([t, t + 0.005 * u]), u)


@pytest.mark.parametrize("solver", ["sgd", "adam"])
def test_decayed_rate_near_breakpoint_is_not_convergence(solver):
    t, u = np.random.default_rng(0).normal(size=(2, 1000))
    model = GDRegressor(1e-8, l1_ratio=1, loss="epsilon_insensitive", solver=solver)
    with pytest.warns(ConvergenceWarning, match="stalled"):
        model.set_params(random_state=0).fit(np.column_stack([t, t + 1e-4 * u]), u)
