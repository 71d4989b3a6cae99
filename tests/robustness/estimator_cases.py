"""An instance of each estimator, and helpers that compare their outputs."""

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_classification

from sklearn_gd import (
    DualLinearSVC,
    DualNuSVC,
    DualNuSVR,
    DualOneClassSVM,
    DualSVC,
    DualSVCCV,
    DualSVR,
    DualSVRCV,
    GDRegressor,
)

ESTIMATORS = [
    DualSVC(),
    DualSVC(kernel="linear"),
    DualSVCCV(Cs=[1.0], gammas=1, cv=2),
    DualLinearSVC(),
    DualSVR(),
    DualSVRCV(Cs=[1.0], gammas=1, epsilons=1, cv=2),
    DualNuSVC(),
    DualNuSVR(),
    DualOneClassSVM(),
    GDRegressor(),
    GDRegressor(0.01, l1_ratio=1),
    GDRegressor(loss="huber"),
]


def make_dataset(n_rows=200, **options):
    return make_classification(n_rows, 5, n_informative=3, random_state=0, **options)


def make_target(model, X, y):
    """Return y for a classifier, and otherwise targets that are not linear in X."""
    return y if is_classifier(model) else y + np.sin(np.arange(len(y)))


def compute_outputs(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def fit_and_compute_outputs(model, X, y, X_new, **fit_options):
    return compute_outputs(clone(model).fit(X, y, **fit_options), X_new)


def assert_outputs_close(actual, expected, relative_tolerance=1e-6):
    """Compare relative to the expected values' range, which may be tiny."""
    assert np.ptp(expected) > 0
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=relative_tolerance * np.ptp(expected)
    )
