"""Small fits that between them call each compiled function with each type of input."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from ._base.jit.cache import CodeCache
from ._base.jit.decorators import notice_lock
from ._linear.regressor import GDRegressor
from ._linear.search import GDRegressorCV
from ._svm.linear_svc import DualLinearSVC
from ._svm.nu import DualNuSVC, DualNuSVR
from ._svm.search import DualSVCCV
from ._svm.svc import DualSVC
from ._svm.svr import DualSVR

# An estimator, and the numbers of rows, features and classes of its data.
Fits: TypeAlias = Iterator[tuple[Any, int, int, int]]


def list_small_svms() -> Fits:
    """These are solved in float64."""
    yield DualSVC(probability=True), 60, 5, 3
    yield DualSVC(probability=True), 60, 5, 2
    yield DualSVCCV(Cs=2, gammas=1, cv=2), 60, 300, 2
    yield DualNuSVC(), 60, 5, 3
    yield DualSVC(C=1e7), 2500, 300, 2
    yield DualNuSVR(), 300, 2000, 0


def list_large_svms() -> Fits:
    """These are solved in float32, in batches or by decomposition, and then checked."""
    yield DualSVC(), 1200, 8, 3
    yield DualSVC(), 4800, 300, 2
    yield DualSVR(), 2400, 30, 0
    yield DualSVC(C=1e4), 4800, 2, 2


def list_linear_models() -> Fits:
    for shape in [(900, 8), (60, 1200)]:
        yield DualLinearSVC(), *shape, 3
        yield DualSVC(kernel="linear"), *shape, 2
        yield GDRegressorCV(alphas=2, cv=2), *shape, 0
        yield GDRegressor(0.1, l1_ratio=1), *shape, 0
        for loss in ("squared_error", "huber", "quantile"):
            yield GDRegressor(0.1, loss=loss), *shape, 0
    yield GDRegressor(solver="sgd", max_iter=2), 60, 5, 0
    yield GDRegressor(), 5000, 300, 0


# Adjacent workloads share few functions, so that processes seldom wait for each other.
WORKLOADS = [
    (list_fits, dtype, is_sparse)
    for group in [(list_small_svms, list_large_svms), (list_linear_models,)]
    for dtype in (np.float64, np.float32)
    for is_sparse in (False, True)
    for list_fits in group
]


def run_workload(list_fits: Callable[[], Fits], dtype: type, is_sparse: bool) -> None:
    notice_lock.acquire(blocking=False)
    CodeCache.accepts_portable = False
    rng = np.random.default_rng(0)
    for estimator, n_rows, n_features, n_classes in list_fits():
        X: Any = rng.normal(size=(n_rows, n_features)).astype(dtype)
        if is_sparse:
            X = sparse.csr_array(X * (rng.random(X.shape) < 0.15))
        y = X @ rng.normal(size=n_features) + rng.normal(size=n_rows)
        if is_classifier(estimator):
            y = y.argsort().argsort() * n_classes // n_rows
        with warnings.catch_warnings(action="ignore"):
            estimator.fit(X, y)
        for method in ("predict", "decision_function", "predict_proba"):
            for rows in (X[:1], X[:500]) if hasattr(estimator, method) else ():
                getattr(estimator, method)(rows)
