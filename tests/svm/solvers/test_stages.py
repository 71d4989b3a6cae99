"""Each stage, forced on the same problem, reaches the same optimum by itself."""

import cvxopt.solvers
import numpy as np
import pytest
from forced_stages import (
    STAGES,
    compute_named_kernel,
    fit_with_stage,
    recompute_pair_gaps,
)
from numpy.testing import assert_allclose
from sklearn.svm import SVC
from svm_reference import assert_optimal, make_noisy_data

from sklearn_gd import DualSVC
from sklearn_gd._base.parallel.pool import WorkerPool
from sklearn_gd._svm.problem.dual import Dual
from sklearn_gd._svm.problem.formulations import Classification, Regression
from sklearn_gd._svm.problem.optimality import compute_certificate
from sklearn_gd._svm.training.kernel_factory import build_kernels


@pytest.mark.parametrize("stage", STAGES)
def test_each_stage_reaches_tol_without_polish(stage):
    """Without a polish, no other method takes a step."""
    X, y = make_noisy_data(2500, flip_y=0.1)
    kernel_name = "linear" if stage in ("cd", "newton") else "rbf"
    formulation = Classification(y, 2, np.ones(len(y)))
    result = fit_with_stage(stage, formulation, X, kernel_name, 1.0, polish=False)
    K = compute_named_kernel(X, kernel_name)
    assert not result.statuses.any()
    assert recompute_pair_gaps(result, K, y, np.ones(len(y))) <= 1e-3

    reference = SVC(kernel="precomputed", tol=1e-6).fit(K, y)
    coef, support = reference.dual_coef_[0], reference.support_
    expected = abs(coef).sum() - coef @ K[np.ix_(support, support)] @ coef / 2
    assert_allclose(result.objectives, expected, rtol=1e-5)


@pytest.mark.parametrize("n_rows", [150, 2500])
def test_qp_n_iter_counts_cvxopt_iterations(n_rows, monkeypatch):
    results, qp = [], cvxopt.solvers.qp
    monkeypatch.setattr(
        cvxopt.solvers,
        "qp",
        lambda **arguments: results.append(qp(**arguments)) or results[-1],
    )
    X, y = make_noisy_data(n_rows)
    model = DualSVC(solver="qp").fit(X, y)
    assert_optimal(model, X, y)
    assert model.n_iter_ == sum(result["iterations"] for result in results)


@pytest.mark.parametrize("coef", [[0.5, -0.4], [1.5, -1.5]])
def test_certificate_checks_the_equality_and_the_box(coef):
    signs = np.array([1.0, -1.0])
    problem = Dual.create_at_zero(np.arange(2), signs, signs)
    problem.coef[:], problem.gradient[:] = coef, 0
    kernel = build_kernels(
        {"kernel": "precomputed"}, np.eye(2), WorkerPool(), "cpu"
    ).float64
    assert compute_certificate(problem, kernel).gap == np.inf


def test_float32_objective_is_accurate_with_few_support_vectors():
    """Their rounding errors are too few to cancel each other."""
    x = 0.17184567 * np.array([1, -1, 6, 1, -5, 4, 9, -7, 0, -23, -2, -12, -7])
    y = np.array([0, 1, 2, 0, 1, 1, 1, 1, 1, 0, 0, 1, 1])
    weights = np.array([1.0, 1, 1, 1, 3, 1, 2, 2, 1, 3, 1, 3, 1])
    formulation = Regression(y, 0.1, weights)
    result = fit_with_stage(
        "batched_smo in float32", formulation, x[:, None], "linear", 30
    )
    (coef,) = result.coef
    expected = y @ coef - 0.1 * abs(coef).sum() - (x @ coef) ** 2 / 2
    assert_allclose(result.objectives, expected, rtol=1e-9)
