"""A slice's lazily updated gradients are correct whenever they are read."""

import numpy as np
import pytest
from forced_stages import KERNEL_PARAMETERS, compute_named_kernel
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_gd._base.parallel.pool import WorkerPool
from sklearn_gd._svm.kernels.cache import add_cache
from sklearn_gd._svm.problem.formulations import Classification, Regression
from sklearn_gd._svm.solvers.smo.slices import SlicePartition
from sklearn_gd._svm.training.kernel_factory import build_kernels


def perturb_slices(formulation, X, n_solved, cache_bytes):
    """Move each slice's multipliers at random, some of them to a bound."""
    rng, K = np.random.default_rng(1), compute_named_kernel(X, "rbf")
    kernel = build_kernels(
        {"kernel": "rbf", **KERNEL_PARAMETERS}, X, WorkerPool(), "cpu"
    ).float64
    problem = formulation.build_problems(np.array([0]), 1.0, kernel)
    K = K[np.ix_(problem.rows, problem.rows)]
    slices = SlicePartition(
        problem, add_cache(kernel, problem.rows, cache_bytes, reuse=100), 4
    )
    for index in range(n_solved):
        subproblem = problem.select_variables(variables := slices.prepare_slice(index))
        assert np.isin(problem.get_free_mask().nonzero(), variables).all()
        expected = problem.target - K @ problem.coef
        assert_allclose(subproblem.gradient, expected[variables], atol=1e-12)
        fractions = rng.uniform(-1, 2, len(subproblem)).clip(0, 1)
        subproblem.set_coef(fractions * (subproblem.lower + subproblem.upper), kernel)
        slices.update_other_slices(index)
        slices.write_back(index, subproblem, variables)
    slices.update_all_slices()
    assert_allclose(problem.gradient, problem.target - K @ problem.coef, atol=1e-12)
    return problem.gradient


@pytest.mark.parametrize("n_solved", [1, 2, 4])
@pytest.mark.parametrize("has_paired_variables", [False, True])
def test_lazy_gradients_are_independent_of_the_cache(has_paired_variables, n_solved):
    X, weights = np.random.default_rng(0).normal(size=(400, 150)) / 6, np.ones(400)
    formulation = Classification((X[:, 0] > 0).astype(int), 2, weights)
    if has_paired_variables:
        formulation = Regression(X[:, 0], 0.1, weights)
    uncached, *cached = [
        perturb_slices(formulation, X, n_solved, size) for size in (0, 3e5, 1e7)
    ]
    assert_array_equal(cached, [uncached, uncached])
