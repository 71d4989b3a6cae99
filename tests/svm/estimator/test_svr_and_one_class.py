"""DualSVR and DualOneClassSVM against scikit-learn's, and the KKT conditions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_regressor
from sklearn.datasets import make_friedman1
from sklearn.svm import SVR, OneClassSVM
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)
from svm_reference import compute_model_kernel, make_noisy_data, to_dense

from sklearn_gd import DualOneClassSVM, DualSVR

ESTIMATOR_PAIRS = [(DualSVR, SVR), (DualOneClassSVM, OneClassSVM)]


def make_regression_data(n_rows, n_features=5):
    X, y = make_friedman1(n_rows, n_features, noise=1, random_state=0)
    return X, y / 5


def compute_outputs(model, X):
    return model.predict(X) if is_regressor(model) else model.decision_function(X)


@parametrize_with_checks(
    [
        estimator_class(solver=solver)
        for estimator_class, _ in ESTIMATOR_PAIRS
        for solver in ("auto", "qp", "gd")
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("estimator_class", "reference_class"), ESTIMATOR_PAIRS)
def test_parameters_and_feature_names_match_scikit_learn(
    estimator_class, reference_class
):
    expected = reference_class().get_params() | {"cache_size": None}
    assert expected.items() <= estimator_class().get_params().items()
    check_dataframe_column_names_consistency(
        estimator_class.__name__, estimator_class()
    )


@pytest.mark.parametrize(("estimator_class", "reference_class"), ESTIMATOR_PAIRS)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize(
    ("kernel", "solver"),
    [
        ("rbf", "smo"),
        ("rbf", "qp"),
        ("rbf", "gd"),
        ("poly", "auto"),
        ("linear", "cd"),
        ("linear", "newton"),
    ],
)
def test_matches_scikit_learn(
    estimator_class, reference_class, container, kernel, solver
):
    X, y = make_regression_data(300)
    X = container(X)
    model = estimator_class(kernel=kernel, gamma=0.5, solver=solver, tol=1e-6).fit(X, y)
    reference = reference_class(kernel=kernel, gamma=0.5, tol=1e-6).fit(X, y)
    assert_allclose(compute_outputs(model, X), compute_outputs(reference, X), atol=1e-3)
    assert_array_equal(model.support_, reference.support_)
    assert_array_equal(model.n_support_, reference.n_support_)
    for name in ("dual_coef_", "intercept_", "offset_", "coef_"):
        if hasattr(reference, name):
            actual, expected = (
                to_dense(getattr(model, name)),
                to_dense(getattr(reference, name)),
            )
            assert_allclose(actual, expected, atol=1e-2, strict=True)


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (DualSVR(), (6000, 5)),
        (DualSVR(C=100, epsilon=0), (1500, 5)),
        (DualSVR(), (1200, 300)),
        (DualSVR(kernel="linear"), (5000, 5)),
        (DualOneClassSVM(), (6000, 5)),
        (DualOneClassSVM(nu=0.05), (1500, 300)),
        (DualOneClassSVM(nu=1), (50, 5)),
        (DualOneClassSVM(kernel="linear"), (5000, 5)),
    ],
)
def test_kkt_conditions_with_weights_and_after_a_warm_start(model, shape):
    X, y = make_regression_data(*shape)
    weights = np.random.default_rng(0).integers(0, 3, len(y))
    is_svr = is_regressor(model)
    target, epsilon = (y, model.epsilon) if is_svr else (0, 0)
    upper = weights * getattr(model, "C", 1)
    model = clone(model).set_params(warm_start=True)
    for previous_weights in (None, weights[::-1]):
        if previous_weights is not None:
            model.fit(X, y, previous_weights)
        coef = np.zeros(len(y))
        model.fit(X, y, weights)
        coef[model.support_] = model.dual_coef_[0]
        assert_allclose(
            coef.sum(), 0 if is_svr else model.nu * weights.sum(), atol=1e-8
        )
        residual = (
            target - compute_model_kernel(model, X, X[coef != 0]) @ coef[coef != 0]
        )
        up_gradients = (residual - np.where(coef >= 0, epsilon, -epsilon))[coef < upper]
        low_gradients = (residual - np.where(coef > 0, epsilon, -epsilon))[
            coef > -upper * is_svr
        ]
        gap = max(up_gradients.max(initial=-np.inf) - low_gradients.min(), 0)
        assert gap <= model.tol
        assert_allclose(model.kkt_violation_, gap, atol=1e-7)
        assert model.duality_gap_[0] < 1e-3 * abs(model.dual_objective_[0])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (DualSVR(C=0), "C must"),
        (DualSVR(epsilon=-1), "epsilon must"),
        (DualOneClassSVM(nu=0), "nu must"),
    ],
)
def test_invalid_parameters_raise(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*make_regression_data(20))


def test_svr_with_tiny_cache_matches_linear_kernel():
    X, y = make_noisy_data(300)
    actual = DualSVR(kernel=np.inner, cache_size=0.1).fit(X, y).predict(X)
    assert_allclose(actual, DualSVR(kernel="linear").fit(X, y).predict(X), atol=1e-6)


@pytest.mark.parametrize("epsilon", [0.001, 0.003, 0.006])
def test_svr_converges_with_tiny_targets_and_large_collinear_features(epsilon):
    rng = np.random.default_rng(0)
    speed, wear = rng.integers(1, 10, 1500), rng.integers(0, 50, 1500) / 1000
    X = speed[:, None] ** rng.uniform(0.5, 2.5, 12) * np.geomspace(0.01, 500, 12)
    X *= 1 + wear[:, None] * rng.normal(0, 0.1, 12) + rng.normal(0, 1e-4, X.shape)
    X = np.column_stack([X, X[:, -3]])
    model = DualSVR(kernel="linear", epsilon=epsilon).fit(X, wear)
    losses = np.maximum(abs(model.predict(X) - wear) - epsilon, 0)
    primal = (model.coef_**2).sum() / 2 + losses.sum()
    assert model.converged_
    assert primal == pytest.approx(model.dual_objective_[0], rel=1e-3)
