"""Property-based tests: conditions that hold on any data, on generated problems."""

import numpy as np
import pytest
from forced_stages import (
    STAGES,
    compute_named_kernel,
    fit_with_stage,
    recompute_pair_gaps,
)
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from svm_reference import assert_optimal, compute_model_kernel

from sklearn_gd import DualOneClassSVM, DualSVC, DualSVR, GDRegressor
from sklearn_gd._svm.problem.formulations import Classification, OneClass, Regression

quick_settings = settings(
    max_examples=40, deadline=None, derandomize=True, database=None
)


@st.composite
def generate_problem(draw):
    """Return X with ties, zeros and unequal scales; labels; and integer weights."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = draw(st.integers(4, 50)), draw(st.integers(1, 8))
    X = rng.normal(size=shape).round(draw(st.sampled_from([0, 1, 8])))
    X *= (rng.random(shape) < draw(st.sampled_from([0.3, 1]))) * rng.uniform(
        0.3, 3, shape[1]
    )
    y = rng.integers(0, draw(st.integers(2, 4)), len(X))
    weights = rng.integers(0, 4, len(X))
    y[: y.max() + 2], weights[: y.max() + 2] = np.arange(y.max() + 2)[: len(y)], 1
    return X, y, weights


kernels = st.sampled_from(["linear", "poly", "rbf"])
C_values = st.sampled_from([1e-4, 0.1, 1, 30])
svm_estimators = st.one_of(
    st.builds(DualSVC, kernel=kernels, C=C_values),
    st.builds(DualSVR, kernel=kernels, C=C_values, epsilon=st.sampled_from([0, 0.3])),
    st.builds(DualOneClassSVM, kernel=kernels, nu=st.sampled_from([1e-3, 0.3, 1])),
)
regressors = st.builds(
    GDRegressor,
    alpha=st.sampled_from([1e-3, 1]),
    l1_ratio=st.sampled_from([0, 0.5]),
    positive=st.booleans(),
    fit_intercept=st.booleans(),
)


def fit_and_compute_unique_outputs(model, X, y, weights, X_new):
    """Return the outputs without an SVM's intercept, which need not be unique."""
    model = clone(model).fit(X, y, weights)
    if isinstance(model, GDRegressor):
        return model.predict(X_new)
    if isinstance(model, DualSVC):
        model.decision_function_shape = "ovo"
    values = getattr(model, "decision_function", model.predict)(X_new)
    return values - values.mean(axis=0)


@quick_settings
@given(generate_problem(), kernels, C_values)
def test_the_kkt_conditions_hold(problem, kernel, C):
    assert_optimal(DualSVC(kernel=kernel, C=C).fit(*problem), *problem)


@quick_settings
@given(generate_problem(), kernels, C_values)
def test_a_regression_meets_its_kkt_conditions(problem, kernel, C):
    X, y, weights = problem
    model = DualSVR(kernel=kernel, C=C).fit(X, y, weights)
    coef = np.zeros(len(X))
    coef[model.support_] = model.dual_coef_[0]
    errors = y - compute_model_kernel(model, X, X) @ coef - model.intercept_
    assert (abs(errors)[abs(coef) < C * weights] <= 0.1 + 1e-3).all()
    assert ((errors * np.sign(coef))[coef != 0] >= 0.1 - 1e-3).all()
    assert abs(coef.sum()) <= 1e-9 * C


# The seed is fixed, as `derandomize` draws other examples after any edit to the test.
@pytest.mark.parametrize("stage", STAGES)
@seed(0)
@settings(quick_settings, max_examples=15)
@given(generate_problem(), kernels, st.sampled_from([0.1, 1, 30]))
def test_every_stage_finds_the_optimum(stage, problem, kernel, C):
    X, y, weights = problem
    weights, kernel = (
        weights.astype(float),
        "linear" if stage in ("cd", "newton") else kernel,
    )
    classification = Classification(y, y.max() + 1, weights)
    for formulation in [
        Regression(y, 0.1, weights),
        OneClass(0.3, weights),
        classification,
    ]:
        reference = fit_with_stage("batched_smo", formulation, X, kernel, C)
        result = fit_with_stage(stage, formulation, X, kernel, C, block_size=12)
        assert not result.statuses.any()
        objective_difference = reference.objectives - result.objectives
        assert (
            objective_difference
            <= result.duality_gaps + 1e-5 * (1 + abs(reference.objectives))
        ).all()
    assert (
        recompute_pair_gaps(
            result, compute_named_kernel(X, kernel), y, C * weights
        ).max()
        <= 1e-3
    )


@quick_settings
@given(generate_problem(), regressors)
def test_a_linear_model_meets_its_kkt_conditions(problem, model):
    X, y, weights = problem
    coef = model.fit(X, y, weights).coef_
    errors = weights * (model.predict(X) - y) / weights.sum()
    l1 = model.alpha * model.l1_ratio
    gradient = X.T @ errors + (model.alpha - l1) * coef
    assert_allclose((gradient + l1 * np.sign(coef))[coef != 0], 0, atol=1e-7)
    assert (
        (-gradient if model.positive else abs(gradient))[coef == 0] <= l1 + 1e-7
    ).all()
    assert not model.fit_intercept or abs(errors.sum()) < 1e-7


@quick_settings
@given(
    generate_problem(), svm_estimators, st.sampled_from(["qp", "gd", "cd", "newton"])
)
def test_the_dual_solvers_agree(problem, model, solver):
    if solver in ("cd", "newton"):
        model.kernel = "linear"
    first, second = (
        clone(model).set_params(solver=s).fit(*problem) for s in ("smo", solver)
    )
    # Each is below the optimum, by no more than its duality gap.
    difference = first.dual_objective_ - second.dual_objective_
    rounding_error = 1e-11 * (1 + abs(first.dual_objective_))
    assert (-first.duality_gap_ - rounding_error <= difference).all()
    assert (difference <= second.duality_gap_ + rounding_error).all()
    assert second.converged_.all()


@quick_settings
@given(
    generate_problem(), st.sampled_from(["gd", "nesterov", "lbfgs", "normal", "anneal"])
)
def test_the_linear_solvers_agree(problem, solver):
    first, second = (
        GDRegressor(0.01, solver=s, random_state=0) for s in ("cg", solver)
    )
    X = problem[0]
    assert_allclose(
        fit_and_compute_unique_outputs(first, *problem, X),
        fit_and_compute_unique_outputs(second, *problem, X),
        atol=1e-5,
    )


@settings(quick_settings, max_examples=100)
@given(
    generate_problem(), svm_estimators | regressors, st.randoms(use_true_random=False)
)
def test_result_is_invariant_to_row_order_repetition_and_sparsity(
    problem, model, random
):
    X, y, weights = problem
    order = random.sample(range(len(X)), len(X))
    expected = fit_and_compute_unique_outputs(model, X, y, weights, X)
    for equivalent_problem in [
        (X[order], y[order], weights[order]),
        (X.repeat(weights, axis=0), y.repeat(weights), None),
        (sparse.csr_array(X), y, weights),
    ]:
        actual = fit_and_compute_unique_outputs(model, *equivalent_problem, X)
        assert_allclose(actual, expected, atol=1e-6 * max(abs(expected).max(), 1e-2))
