"""scikit-learn's contract, and the errors."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from sklearn_gd import GDRegressor
from sklearn_gd._linear.solvers.registry import REGRESSION_SOLVERS, Capability

X, y = load_diabetes(return_X_y=True, scaled=False)


def get_expected_failures(estimator):
    if estimator.solver not in ("sgd", "adam"):
        return {}
    reason = "Random batches of weighted rows are not those of repeated rows."
    kinds = ("dense", "sparse")
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in kinds}


@parametrize_with_checks(
    [
        GDRegressor(),
        GDRegressor(0.01, l1_ratio=0.5),
        GDRegressor(loss="huber"),
        GDRegressor(loss="quantile"),
    ]
    + [
        GDRegressor(solver=solver)
        for solver in REGRESSION_SOLVERS
        if not REGRESSION_SOLVERS[solver].only_for
    ],
    expected_failed_checks=get_expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_column_names_are_checked():
    check_dataframe_column_names_consistency("GDRegressor", GDRegressor())


def test_works_in_a_pipeline_and_a_search():
    pipeline = make_pipeline(PolynomialFeatures(1), GDRegressor())
    search = GridSearchCV(pipeline, {"gdregressor__alpha": [0, 1e4]}).fit(X, y)
    expected = cross_val_score(LinearRegression(), X, y).mean()
    assert search.best_score_ == pytest.approx(expected, rel=1e-9)


def test_annealing_is_determined_by_random_state():
    first, second = (
        GDRegressor(solver="anneal", random_state=7).fit(X, y) for _ in range(2)
    )
    assert_array_equal(first.coef_, second.coef_)


def test_refit_removes_stale_coef_path():
    model = GDRegressor(store_path=True).fit(X, y)
    assert model.coef_path_.shape == (model.n_iter_, X.shape[1])
    assert not hasattr(model.set_params(store_path=False).fit(X, y), "coef_path_")


OPTIONS_BY_CAPABILITY = {
    Capability.L1: {"alpha": 1.0, "l1_ratio": 0.5},
    Capability.POSITIVE: {"positive": True},
    Capability.SMOOTH_LOSS: {"loss": "huber"},
    Capability.PIECEWISE_LINEAR_LOSS: {"loss": "epsilon_insensitive"},
    Capability.LEARNING_RATE: {"learning_rate": 1e-6},
    Capability.MOMENTUM: {"momentum": 0.5},
    Capability.BATCHES: {"batch_size": 50},
}


@pytest.mark.parametrize("solver", ["auto", *REGRESSION_SOLVERS])
def test_solver_supports_capability_pair_or_suggests_alternative(solver):
    assert set(OPTIONS_BY_CAPABILITY) == set(
        ~(Capability.DASK | Capability.PARTIAL_FIT)
    )
    for first, second in itertools.combinations_with_replacement(
        OPTIONS_BY_CAPABILITY, 2
    ):
        required = first | second
        options = OPTIONS_BY_CAPABILITY[first] | OPTIONS_BY_CAPABILITY[second]
        if required == Capability.SMOOTH_LOSS | Capability.PIECEWISE_LINEAR_LOSS:
            continue
        model = GDRegressor(solver=solver, max_iter=3, tol=None, **options)
        if solver == "auto" or REGRESSION_SOLVERS[solver].can_solve(
            required, X.shape[1]
        ):
            assert required in REGRESSION_SOLVERS[model.fit(X, y).solver_].supports
            assert np.isfinite(model.predict(X)).all()
        else:
            with pytest.raises(
                ValueError, match=f"'{solver}' does not support .*'sgd'"
            ):
                model.fit(X, y)


def test_exceeding_max_features_raises():
    with pytest.raises(ValueError, match=r"5000 features \(its limit is 100\).*'cg'"):
        GDRegressor(solver="nelder-mead").fit(np.eye(2, 5000), [0, 1])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("alpha", -1),
        ("alpha", np.nan),
        ("l1_ratio", 1.5),
        ("fit_intercept", "yes"),
        ("solver", "newton"),
        ("learning_rate", 0),
        ("learning_rate", "constant"),
        ("max_iter", 0),
        ("max_iter", 2.5),
        ("tol", -1),
        ("store_path", None),
        ("n_jobs", 0),
    ],
)
def test_invalid_parameter_raises(name, value):
    with pytest.raises(ValueError, match=f"^{name}.* must"):
        GDRegressor(**{name: value}).fit(X, y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X * np.nan, y), "NaN"),
        ((X, y[1:]), "inconsistent numbers of samples"),
        ((X, y, -y), "Negative"),
        ((X, y, 0 * y), "zero"),
        ((X * 1e200, y), "overflow"),
        ((X, y * 1e200), "overflow"),
        ((X * 1e-200, y), "underflow"),
        ((X, y * 1e-200), "underflow"),
    ],
)
def test_invalid_data_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        GDRegressor().fit(*arguments)
