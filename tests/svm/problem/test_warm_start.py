"""A warm start changes the duration of a fit, and never its solution."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.metrics.pairwise import sigmoid_kernel
from svm_reference import make_noisy_data

from sklearn_gd import DualOneClassSVM, DualSVC, DualSVR


@pytest.mark.parametrize(("before", "after"), [(0.1, 0.5), (0.9, 0.2), (0.05, 1.0)])
def test_one_class_multipliers_sum_to_nu(before, after):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X, weights = rng.normal(size=(200, 2)), rng.uniform(0.5, 2, 200)
        model = DualOneClassSVM(nu=before, warm_start=True).fit(X, None, weights)
        model.set_params(nu=after).fit(X, None, weights)
        assert_allclose(model.dual_coef_.sum(), after * weights.sum(), rtol=1e-12)
        cold = clone(model).fit(X, None, weights)
        assert_allclose(
            model.decision_function(X), cold.decision_function(X), atol=1e-3
        )


def assert_matches_cold_start(model, X, y):
    warm, cold = model.fit(X, y), clone(model).fit(X, y)
    method = "predict" if isinstance(model, DualSVR) else "decision_function"
    values, expected = getattr(warm, method)(X), getattr(cold, method)(X)
    assert warm.converged_.all()
    assert_allclose(values, expected, atol=1e-3 * np.ptp(expected))


@pytest.mark.parametrize("estimator_class", [DualSVC, DualSVR])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"C": np.inf, "gamma": 0.01}, {"kernel": "poly", "gamma": 100.0, "coef0": 1}),
        ({"C": np.inf, "gamma": 0.01}, {"gamma": 10.0}),
        ({"C": 100}, {"kernel": "sigmoid", "gamma": 1.0}),
        ({"kernel": "sigmoid", "gamma": 1.0}, {"C": 30}),
        ({"kernel": "poly", "coef0": -1}, {"C": 30}),
    ],
)
def test_warm_start_with_changed_parameters(estimator_class, before, after):
    X, y = make_noisy_data(50, flip_y=0.3)
    assert_matches_cold_start(
        estimator_class(warm_start=True, **before).fit(X, y).set_params(**after), X, y
    )


@pytest.mark.parametrize("estimator_class", [DualSVC, DualSVR])
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_warm_start_with_rescaled_features(estimator_class, scale):
    X, y = make_noisy_data(20, 30)
    model = estimator_class(kernel="linear", C=np.inf, warm_start=True).fit(X, y)
    assert_matches_cold_start(model, X * scale, y)


def test_warm_start_with_rescaled_targets():
    X, y = make_noisy_data(40)
    model = DualSVR(C=np.inf, epsilon=0, warm_start=True).fit(X, 1e8 * y)
    assert_matches_cold_start(model, X, 1e-8 * y)


def test_warm_start_with_changed_precomputed_matrix():
    X, y = make_noisy_data(100, flip_y=0.3)
    model = DualSVC(kernel="precomputed", C=30, warm_start=True).fit(X @ X.T, y)
    assert_matches_cold_start(model, sigmoid_kernel(X, gamma=1), y)
