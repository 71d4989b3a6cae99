"""Calibrated probabilities, against scikit-learn's CalibratedClassifierCV."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import (
    load_breast_cancer,
    load_digits,
    load_iris,
    load_wine,
    make_blobs,
    make_classification,
)
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale
from sklearn.svm import SVC
from svm_reference import make_noisy_data

from sklearn_gd import DualSVC


def make_noise_data():
    return np.random.default_rng(0).normal(size=(20, 50)), np.arange(20) % 2


def make_small_class_data(size):
    X, y = make_noisy_data()
    y[:size] = 2
    return X, np.array(["z", "m", "a"])[y]


@pytest.mark.parametrize(
    "data",
    [
        make_noisy_data(weights=[0.9]),
        make_noisy_data(400, n_classes=6, flip_y=0.3),
        make_noise_data(),
        make_small_class_data(2),
        make_small_class_data(1),
    ],
)
@pytest.mark.parametrize(
    "options", [{}, {"class_weight": "balanced", "break_ties": True}]
)
def test_probabilities_leave_predict_unchanged(data, options):
    X, y = data
    model = DualSVC(probability=True, random_state=0, **options).fit(X, y)
    X_new = np.vstack([X, 3 * np.random.default_rng(1).normal(size=(2000, X.shape[1]))])
    probabilities = model.predict_proba(X_new)
    assert_array_equal(
        model.predict(X_new), DualSVC(**options).fit(X, y).predict(X_new)
    )
    assert (model.probA_ < 0).all()
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_allclose(np.exp(model.predict_log_proba(X_new)), probabilities)


@pytest.mark.parametrize(
    "load_data", [load_iris, load_wine, load_breast_cancer, load_digits]
)
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_predict_matches_the_most_probable_class(load_data, kernel):
    X, y = load_data(return_X_y=True)
    X = scale(X)
    model = DualSVC(kernel=kernel, probability=True, random_state=0).fit(X, y)
    X_new = X + np.random.default_rng(0).normal(size=X.shape)
    assert_array_equal(model.predict_proba(X_new).argmax(axis=1), model.predict(X_new))


def assert_calibrated(X, y, n_train, options, sample_weight=None):
    estimator = DualSVC(probability=True, random_state=0, **options)
    reference = CalibratedClassifierCV(SVC(**options), ensemble=False)
    actual, expected = (
        model.fit(X[:n_train], y[:n_train], sample_weight).predict_proba(X[n_train:])
        for model in (estimator, reference)
    )
    assert log_loss(y[n_train:], actual) < 1.05 * log_loss(y[n_train:], expected)
    assert (
        np.unique(actual[:, 0].round(7), return_counts=True)[1].max() < len(actual) / 50
    )
    return actual


@pytest.mark.parametrize(
    "class_fractions", [[0.5, 0.5], [0.9, 0.1], [0.6, 0.25, 0.1, 0.05]]
)
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 0.1}])
@pytest.mark.parametrize("C", [1e-5, 0.01, 1, 100])
def test_held_out_log_loss_matches_calibrated_svc(class_fractions, class_weight, C):
    X, y = make_noisy_data(
        4000, 10, len(class_fractions), weights=class_fractions, flip_y=0.05
    )
    assert_calibrated(X, y, 1000, {"C": C, "class_weight": class_weight})


def test_rare_class_with_balanced_weights_is_calibrated():
    X, y = make_classification(6000, weights=[0.95], random_state=0)
    options = {"kernel": "linear", "class_weight": "balanced"}
    actual = assert_calibrated(X, y, 3000, options)
    assert_allclose(actual[:, 1].mean(), y.mean(), atol=0.005)


@pytest.mark.parametrize("C", [1e-6, 1e-3, 1])
@pytest.mark.parametrize("seed", range(3))
def test_constant_linear_optimum_is_calibrated(C, seed):
    X, y = make_classification(
        6000, 6, weights=[0.9], flip_y=0.1, class_sep=0.5, random_state=seed
    )
    assert_calibrated(X, y, 3000, {"kernel": "linear", "C": C})


def test_sigmoid_uses_sample_weights():
    X, y = make_noisy_data(4000, flip_y=0.2)
    assert_calibrated(X, y, 1000, {}, np.where(y[:1000], 4.0, 1.0))


def test_many_small_classes_are_calibrated():
    X, y = make_blobs(2150, 10, centers=15, cluster_std=2, random_state=0)
    assert_calibrated(X, y, 200, {})


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_binary_probabilities_match_platt_formula(class_weight):
    X, y = make_noisy_data(600, weights=[0.8])
    model = DualSVC(probability=True, class_weight=class_weight, random_state=0)
    platt = expit(model.fit(X, y).probA_ * model.decision_function(X) - model.probB_)
    assert_allclose(model.predict_proba(X)[:, 0], platt)


def test_random_state_determines_the_folds():
    X, y = make_noisy_data()
    slopes = [
        DualSVC(probability=True, random_state=seed).fit(X, y).probA_
        for seed in (0, 0, 1)
    ]
    assert slopes[0] == slopes[1] != slopes[2]


def test_predict_proba_requires_probability_during_fit():
    model = DualSVC().fit(*make_noisy_data())
    assert not hasattr(model, "predict_proba")
    with pytest.raises(NotFittedError, match="probability=False"):
        model.set_params(probability=True).predict_proba(make_noisy_data()[0])
