"""A row of zero weight has no effect, whatever its values. Invalid weights raise."""

import numpy as np
import pytest
from estimator_cases import (
    ESTIMATORS,
    assert_outputs_close,
    fit_and_compute_outputs,
    make_dataset,
    make_target,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.ensemble import BaggingClassifier
from sklearn.metrics.pairwise import rbf_kernel

from sklearn_gd import DualOneClassSVM, DualSVC, DualSVCCV, DualSVR

each_estimator = pytest.mark.parametrize("model", ESTIMATORS, ids=str)


@each_estimator
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("outlier_value", [1000, 1e200])
def test_outlier_with_zero_weight_is_ignored(model, outlier_value, container):
    X, y = make_dataset()
    y, weights = make_target(model, X, y), np.arange(200) > 0
    expected = fit_and_compute_outputs(model, X[1:], y[1:], X)
    X_with_outlier = container(np.vstack([np.full(5, outlier_value), X[1:]]))
    assert_outputs_close(
        fit_and_compute_outputs(model, X_with_outlier, y, X, sample_weight=weights),
        expected,
    )


@pytest.mark.parametrize("model", [DualSVC(), DualSVR(), DualOneClassSVM()], ids=str)
def test_support_indexes_input_rows(model):
    X, y = make_dataset()
    model.fit(X, y, np.arange(200) >= 50)
    assert_array_equal(model.support_vectors_, X[model.support_])
    assert_array_equal(model.support_, 50 + clone(model).fit(X[50:], y[50:]).support_)


def test_bagging_with_builtin_and_callable_kernels():
    X, y = make_dataset()

    def compute_bagged_decisions(data, **options):
        bagging = BaggingClassifier(DualSVC(gamma=0.2, **options), 5, random_state=0)
        return bagging.fit(data, y).decision_function(data)

    expected = compute_bagged_decisions(X)
    assert_outputs_close(
        compute_bagged_decisions(X, kernel=lambda A, B: rbf_kernel(A, B, gamma=0.2)),
        expected,
    )
    assert np.mean((expected > 0) == y) > 0.85


def test_bagging_over_a_precomputed_kernel():
    X, y = make_dataset()
    K = rbf_kernel(X, gamma=0.2)
    bagging = BaggingClassifier(DualSVC(kernel="precomputed"), 3, random_state=0).fit(
        K, y
    )
    for model, rows in zip(
        bagging.estimators_, bagging.estimators_samples_, strict=True
    ):
        expected = DualSVC(gamma=0.2).fit(X[rows], y[rows]).decision_function(X)
        assert_outputs_close(model.decision_function(K), expected)


@pytest.mark.parametrize("break_ties", [False, True])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("absent", [[0], [0, 1], [1, 4], [2, 3, 4]])
def test_zero_weight_classes_are_never_predicted(absent, kernel, break_ties):
    X, y = load_iris(return_X_y=True)
    y = np.arange(150) // 30
    present = ~np.isin(y, absent)
    model = DualSVC(kernel=kernel, break_ties=break_ties, probability=True)
    expected = clone(model).fit(X[present], y[present]).predict(X)
    assert_array_equal(model.fit(X, y, present).predict(X), expected)
    assert_array_equal(model.classes_, range(5))
    assert not np.isin(model.decision_function(X).argmax(axis=1), absent).any()
    assert_allclose(model.predict_proba(X)[:, absent], 0)


def test_search_with_zero_weight_class():
    X, y = load_iris(return_X_y=True)
    search = DualSVCCV(Cs=[1.0], gammas=1).fit(X, y, y > 0)
    assert search.decision_function(X).shape == (150, 3)
    assert min(search.best_score_, search.score(X[50:], y[50:])) > 0.9


@each_estimator
@pytest.mark.parametrize(
    ("first_weight", "other_weight", "message"),
    [(-1, 1, "Negative"), (np.nan, 1, "NaN"), (np.inf, 1, "infinity"), (0, 0, "zero")],
)
def test_invalid_weights_raise(model, first_weight, other_weight, message):
    with pytest.raises(ValueError, match=message):
        clone(model).fit(
            *make_dataset(20), sample_weight=[first_weight] + 19 * [other_weight]
        )
