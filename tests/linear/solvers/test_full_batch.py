"""The full-batch solvers: petal length from sepal length, on iris without setosa."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

from sklearn_gd import GDRegressor
from sklearn_gd._linear.solvers.registry import REGRESSION_SOLVERS

FULL_BATCH_SOLVERS = [
    name for name, solver in REGRESSION_SOLVERS.items() if not solver.is_stochastic
]
# These two do not accept unpenalized least squares, and are tested separately.
FULL_BATCH_SOLVERS = [
    name for name in FULL_BATCH_SOLVERS if name not in ("cd", "interior-point")
]

iris = load_iris().data[50:]
X, y = iris[:, :1], iris[:, 2]
DESIGN = np.column_stack([np.ones(len(y)), X])


def test_fixed_rate_descent_matches_reference_values():
    model = GDRegressor(solver="gd", learning_rate=0.01, max_iter=1000, tol=None)
    model.fit(X, y)
    assert model.intercept_ == pytest.approx(-0.04905212, abs=5e-9)
    assert model.coef_ == pytest.approx([0.79386436], abs=5e-9)
    costs = [4.438304, 0.121071, 0.118263]
    assert model.loss_curve_[[0, 49, 999]] == pytest.approx(costs, abs=5e-7)
    assert model.n_iter_ == 1000
    assert not model.converged_


@pytest.mark.parametrize("solver", ["auto", *FULL_BATCH_SOLVERS])
def test_every_solver_reaches_the_optimum_by_default(solver):
    model = GDRegressor(solver=solver, random_state=0).fit(X, y)
    assert model.intercept_ == pytest.approx(-1.55571322, abs=1e-7)
    assert model.coef_ == pytest.approx([1.03189288], abs=1e-7)
    assert model.loss_curve_[-1] == pytest.approx(0.105811, abs=5e-7)
    assert model.converged_
    assert model.solver_ == ("cg" if solver == "auto" else solver)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_numeric_rate_matches_reference_update(fit_intercept):
    features, target = iris[:, :3], iris[:, 3]
    weights = np.linspace(0, 2, len(target))
    model = GDRegressor(
        0.3,
        solver="gd",
        learning_rate=0.02,
        max_iter=30,
        tol=None,
        fit_intercept=fit_intercept,
        store_path=True,
    ).fit(features, target, weights)

    coef, intercept = np.zeros(3), 0.0
    for step in range(30):
        derivatives = weights * (features @ coef + intercept - target) / weights.sum()
        coef = coef - 0.02 * (derivatives @ features + 0.3 * coef)
        intercept -= 0.02 * derivatives.sum() * fit_intercept
        assert_allclose(model.coef_path_[step], coef, atol=1e-13)
        assert model.intercept_path_[step] == pytest.approx(intercept, abs=1e-13)


def test_numeric_rate_matches_reference_proximal_step():
    model = GDRegressor(2.0, l1_ratio=1, learning_rate=0.01, max_iter=1, tol=None)
    model.fit(X, y)
    assert model.coef_ == pytest.approx(0.01 * (y @ X / len(y) - 2.0))
    assert model.intercept_ == pytest.approx(0.01 * y.mean())


@pytest.mark.parametrize(("solver", "bound"), [("gd", 2), ("nesterov", 4 / 3)])
def test_divergence_error_reports_largest_stable_rate(solver, bound):
    with pytest.raises(ValueError, match="diverges") as error:
        GDRegressor(solver=solver, learning_rate=0.06).fit(X, y)
    stable_rate = float(re.search(r"stable rate is ([\d.]+)\.", str(error.value))[1])
    limit = bound / np.linalg.eigvalsh(DESIGN.T @ DESIGN / len(y))[-1]
    assert 0.999 * limit < stable_rate < limit

    model = GDRegressor(
        solver=solver, learning_rate=stable_rate, max_iter=2000, tol=None
    )
    assert model.fit(X, y).loss_curve_[-1] < model.loss_curve_[0]


def test_max_iter_warning_reports_distance():
    model = GDRegressor(solver="gd", learning_rate=0.01, max_iter=1000)
    with pytest.warns(ConvergenceWarning, match="raise max_iter") as caught:
        model.fit(X, y)
    assert not model.converged_
    optimal_predictions = DESIGN @ np.linalg.lstsq(DESIGN, y)[0]
    distance = np.sqrt(np.mean((model.predict(X) - optimal_predictions) ** 2)) / y.std()
    assert f"about {distance:.2g} standard deviations" in str(caught[0].message)


@pytest.mark.parametrize("solver", FULL_BATCH_SOLVERS)
def test_tol_none_runs_and_records_every_step(solver):
    model = GDRegressor(0.1, solver=solver, tol=None, max_iter=25, store_path=True)
    model.set_params(random_state=0).fit(X, y)
    assert model.n_iter_ == (1 if solver == "normal" else 25)
    assert_array_equal(model.coef_path_[-1], model.coef_)
    residuals = model.coef_path_ @ X.T + model.intercept_path_[:, None] - y
    costs = (residuals**2).mean(axis=1) / 2 + 0.05 * model.coef_path_[:, 0] ** 2
    assert_allclose(model.loss_curve_, costs, rtol=1e-12)
    assert (np.diff(model.loss_curve_) <= 1e-14).all()


@pytest.mark.parametrize("solver", ["gd", "nesterov", "sgd"])
def test_tol_none_records_diverging_steps(solver):
    model = GDRegressor(solver=solver, learning_rate=0.06, tol=None, store_path=True)
    with pytest.warns(ConvergenceWarning, match="diverges"):
        model.set_params(max_iter=8, random_state=0).fit(X, y)
    assert len(model.loss_curve_) == len(model.coef_path_) == 8
    assert model.loss_curve_[-1] > 10 * model.loss_curve_[0]
    assert not model.converged_
    with pytest.raises(ValueError, match=r"overflows at step \d+.*diverges"):
        model.set_params(max_iter=10_000).fit(X, y)


def test_tol_none_warns_of_divergence_in_partial_fit():
    model = GDRegressor(solver="sgd", learning_rate=0.06, tol=None, random_state=0)
    with pytest.warns(ConvergenceWarning, match="diverges"):
        model.partial_fit(X, y)
    with pytest.raises(ValueError, match="diverges"):
        model.set_params(tol="auto").partial_fit(X, y)
