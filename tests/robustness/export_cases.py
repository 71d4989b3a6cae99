"""Each public estimator, with the scikit-learn class that it is exported as."""

import numpy as np
from sklearn import svm
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.linear_model import LinearRegression

import sklearn_gd as gd

PUBLIC_ESTIMATORS = {
    value
    for value in map(vars(gd).get, gd.__all__)
    if isinstance(value, type) and issubclass(value, BaseEstimator)
}
SEARCH_OPTIONS = {"Cs": [2.0], "gammas": 1, "cv": 2}
EXPORT_CASES = [
    (gd.DualSVC(), svm.SVC),
    (gd.DualSVC(kernel="linear"), svm.SVC),
    (gd.DualSVC(kernel="poly", degree=2, coef0=1.0), svm.SVC),
    (gd.DualSVC(kernel="sigmoid", gamma=0.05), svm.SVC),
    (gd.DualSVCCV(**SEARCH_OPTIONS), svm.SVC),
    (gd.DualLinearSVC(), svm.LinearSVC),
    (gd.DualSVR(), svm.SVR),
    (gd.DualSVR(kernel="linear"), svm.SVR),
    (gd.DualSVRCV(epsilons=1, **SEARCH_OPTIONS), svm.SVR),
    (gd.DualNuSVC(), svm.NuSVC),
    (gd.DualNuSVC(kernel="linear"), svm.NuSVC),
    (gd.DualNuSVR(), svm.NuSVR),
    (gd.DualOneClassSVM(), svm.OneClassSVM),
    (gd.DualOneClassSVM(kernel="linear"), svm.OneClassSVM),
    (gd.GDRegressor(), LinearRegression),
    (gd.GDRegressor(0.1, l1_ratio=1, fit_intercept=False), LinearRegression),
    (gd.GDRegressorCV(5, l1_ratio=1), LinearRegression),
    (gd.GDRegressor(loss="huber"), LinearRegression),
]


def make_export_data(model, n_classes, n_features=6):
    """Return X with many zeros, and string labels or, for a regressor, real targets."""
    rng = np.random.default_rng(0)
    labels = np.arange(160) % n_classes
    X = rng.normal(size=(160, n_features)) + 2 * np.eye(n_classes, n_features)[labels]
    X *= rng.random(X.shape) < 0.7
    return X, np.array([*"abcd"])[labels] if is_classifier(model) else np.sin(labels)


def fit_clone(model, n_classes, **shape):
    """Return a clone fitted to the first 100 rows, and all the rows."""
    X, y = make_export_data(model, n_classes, **shape)
    return clone(model).fit(X[:100], y[:100]), X
