"""The lasso and its cross-validation against their peers."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.model_selection import KFold
from sklearn.utils.parallel import Parallel, delayed

from ..harness.data.dataset import Dataset, Matrix
from ..harness.data.loading import define_real_data
from ..harness.definitions import (
    Case,
    Implementation,
    define_peer,
    define_subject,
    register_suite,
)
from ..harness.optimality import check_lasso
from .regression import define_regression_case, define_signal_data

# Each peer's tolerance is one at which it reaches the optimum to 1e-6.
SKLEARN_TOLERANCE = {"tol": 1e-6, "max_iter": 100_000}
CELER_TOLERANCE = 1e-7
# skglm's tolerance is absolute, so it is this multiple of alpha.
SKGLM_RELATIVE_TOLERANCE = 1e-4
# The defaults of scikit-learn's LassoCV.
ALPHA_COUNT = 100
FOLD_COUNT = 5
# The ratio of the smallest alpha to the largest, as in glmnet.
TALL_ALPHA_RATIO = 1e-3
WIDE_ALPHA_RATIO = 1e-2
# Several times our longest search.
SEARCH_TIMEOUT_SECONDS = 6.0


def _indicate_largest_class(dataset: Dataset) -> Dataset:
    largest_class = np.bincount(dataset.y.astype(int)).argmax()
    dataset = dataset.transform_targets(lambda y: (y == largest_class).astype(float))
    return replace(dataset, has_labels=False)


KC_HOUSE = define_real_data("kc_house", "standardized")
REUTERS = define_real_data("reuters_r8", "tf-idf").transform(_indicate_largest_class)


def _compute_max_alpha(dataset: Dataset) -> float:
    """Return the smallest alpha at which every coefficient is zero."""
    y = dataset.y
    return abs(dataset.X.T @ (y - y.mean())).max() / len(y)


def _define_lasso_implementations(
    alpha_divisor: int, dataset: Dataset
) -> list[Implementation]:
    alpha = _compute_max_alpha(dataset) / alpha_divisor
    skglm_tolerance = SKGLM_RELATIVE_TOLERANCE * alpha
    return [
        define_subject("GDRegressor", alpha=alpha, l1_ratio=1),
        define_peer(
            "Lasso", "sklearn.linear_model:Lasso", alpha=alpha, **SKLEARN_TOLERANCE
        ),
        define_peer("skglm", "skglm:Lasso", alpha=alpha, tol=skglm_tolerance),
        define_peer("celer", "celer:Lasso", alpha=alpha, tol=CELER_TOLERANCE),
    ]


@register_suite("lasso")
def build_lasso_cases(options: Namespace) -> Iterator[Case]:
    """The lasso, at 1/20 and 1/200 of the alpha that zeroes every coefficient."""
    for data in [
        KC_HOUSE,
        define_real_data("insteval"),
        REUTERS,
        define_signal_data(200, 5000, 20),
        define_signal_data(1000, 20_000, 100),
        define_signal_data(20_000, 1000, 100),
    ]:
        for alpha_divisor in (20, 200):
            # There is no timeout, as skglm may compile during any fit.
            yield define_regression_case(
                f"{data.name}, 1/{alpha_divisor}",
                data,
                partial(_define_lasso_implementations, alpha_divisor),
                check=check_lasso,
            )


class CelerLassoCV:
    """Cross-validation on celer's path. celer.LassoCV fails with scikit-learn 1.10."""

    def __init__(self, alphas: np.ndarray, cv: int, tol: float, n_jobs: int) -> None:
        self.alphas = alphas
        self.cv = cv
        self.tol = tol
        self.n_jobs = n_jobs

    def fit(self, X: Matrix, y: np.ndarray) -> Self:
        from celer import Lasso

        errors = Parallel(self.n_jobs, prefer="threads")(
            delayed(self._compute_fold_errors)(X[train], y[train], X[test], y[test])
            for train, test in KFold(self.cv).split(X)
        )
        self.alpha_ = self.alphas[np.mean(errors, axis=0).argmin()]
        model = Lasso(self.alpha_, tol=self.tol).fit(X, y)
        self.coef_, self.intercept_ = model.coef_, model.intercept_
        return self

    def _compute_fold_errors(
        self, X: Matrix, y: np.ndarray, X_test: Matrix, y_test: np.ndarray
    ) -> np.ndarray:
        from celer import celer_path

        mean = np.ravel(X.mean(axis=0))
        parameters = {"alphas": self.alphas, "tol": self.tol, "prune": 1}
        if sparse.issparse(X):
            X = X.tocsc()
            parameters |= {"X_offset": mean, "X_scale": np.ones(len(mean))}
        else:
            X = np.subtract(X, mean, order="F")
        coefs = celer_path(X, y - y.mean(), "lasso", **parameters)[1]
        predictions = X_test @ coefs + y.mean() - mean @ coefs
        return np.mean((predictions - y_test[:, None]) ** 2, axis=0)


def _define_search_implementations(dataset: Dataset) -> list[Implementation]:
    row_count, feature_count = dataset.X.shape
    ratio = TALL_ALPHA_RATIO if row_count > feature_count else WIDE_ALPHA_RATIO
    alphas = _compute_max_alpha(dataset) * np.geomspace(1, ratio, ALPHA_COUNT)
    grid = {"alphas": alphas, "cv": FOLD_COUNT}
    define_search = partial(define_peer, **grid, n_jobs=-1)
    lasso_cv = "sklearn.linear_model:LassoCV"
    return [
        define_subject("GDRegressorCV", **grid, l1_ratio=1),
        define_search("LassoCV", lasso_cv),
        define_search("LassoCV, tol=1e-6", lasso_cv, **SKLEARN_TOLERANCE),
        define_search("celer", f"{__name__}:CelerLassoCV", tol=CELER_TOLERANCE),
    ]


def _check_refit(
    dataset: Dataset, parameters: Mapping[str, Any], outputs: Mapping[str, Any]
) -> dict[str, Any]:
    """Compare a search's final model with our lasso at the alpha that it selected."""
    from sklearn_gd import GDRegressor

    alpha = outputs["selected_alpha"]
    model = GDRegressor(alpha, l1_ratio=1).fit(dataset.X, dataset.y)
    actual, expected = (
        check_lasso(dataset, {"alpha": alpha}, coefficients)["objective"]
        for coefficients in (
            outputs,
            {"coef": model.coef_, "intercept": model.intercept_},
        )
    )
    return {"objective_excess": actual / expected - 1}


@register_suite("lasso-cv")
def build_lasso_search_cases(options: Namespace) -> Iterator[Case]:
    """The lasso's cross-validation over 100 alphas."""
    for data in [
        KC_HOUSE,
        REUTERS,
        define_signal_data(200_000, 100, 20),
        define_signal_data(20_000, 1000, 100),
        define_signal_data(200, 5000, 20),
        define_signal_data(500, 10_000, 50),
    ]:
        yield define_regression_case(
            data.name,
            data,
            _define_search_implementations,
            check=_check_refit,
            peer_timeout=SEARCH_TIMEOUT_SECONDS,
        )
