"""A verified gradient must be verified again after further steps in float32."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from svm_reference import recompute_certificate

from sklearn_gd import DualSVC
from sklearn_gd._svm.problem.dual import Dual


@pytest.mark.parametrize("seed", range(4))
def test_certificate_holds_after_several_float32_passes(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(700, 2)) + 2
    y = X[:, 0] + 0.5 * rng.normal(size=700) > 2
    model = DualSVC(kernel="poly", C=1e5, gamma=0.15, coef0=1).fit(X, y)
    gaps, objectives, _ = recompute_certificate(model, X, y)
    assert model.converged_.all()
    assert gaps.max() <= model.tol
    assert_allclose(model.dual_objective_, objectives, rtol=1e-5)


def test_early_rounding_error_is_tracked_across_passes():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(3000, 2))
    y = X[:, 0] + 0.5 * rng.normal(size=3000) > 0
    model = DualSVC(C=1e4, gamma=0.15, tol=1e-5).fit(X, y)
    _, dual, _ = recompute_certificate(model, X, y)
    assert_allclose(model.dual_objective_, dual, rtol=1e-5)


def test_verified_gradients_are_not_recomputed_twice(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 8))
    y = X[:, 0] + rng.normal(size=1500) > 0
    counts, recompute_gradient = [], Dual.recompute_gradient

    def count_recomputed(self, kernel, variables):
        counts.append(len(variables))
        return recompute_gradient(self, kernel, variables)

    monkeypatch.setattr(Dual, "recompute_gradient", count_recomputed)
    model = DualSVC(C=1e4, gamma=0.2, n_jobs=1).fit(X, y)
    assert recompute_certificate(model, X, y)[0].max() <= model.tol
    n_free = np.count_nonzero(~model.at_bound_)
    assert n_free <= sum(counts) <= 1.5 * n_free


@pytest.mark.parametrize("tol", [1e-5, 1e-7])
def test_verification_detects_errors_of_a_few_close_pairs(tol):
    """Far from the center, float32 loses most of the distance between close rows."""
    for seed in range(25, 45):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(1200, 3))
        y = X[:, 0] + np.sin(3 * X[:, 2]) + 0.05 * rng.normal(size=1200) > 0
        X += 5 * rng.choice([-1, 1], (1200, 1))
        model = DualSVC(C=10, gamma=67, tol=tol).fit(X, y)
        assert model.converged_.all()
        assert recompute_certificate(model, X, y)[0].max() <= 1.01 * tol
