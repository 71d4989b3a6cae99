"""Least squares, ridge and quantile regression against their peers."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import numpy as np

from ..harness.data.dataset import (
    DataOptions,
    Dataset,
    DataSource,
    define_generated_data,
)
from ..harness.data.generators import (
    generate_correlated_regression,
    generate_sparse_signal,
    scale_shape,
)
from ..harness.data.loading import define_real_data
from ..harness.definitions import (
    Case,
    Implementation,
    define_peer,
    define_subject,
    format_case_title,
    register_suite,
)
from ..harness.optimality import LeastSquaresCheck, check_quantile, check_ridge
from ..harness.probes import collect_coefficients, time_fit

# Most of these fits take milliseconds, so a second is enough for five runs.
TIME_BUDGET_SECONDS = 1.0
# Over five times our longest ridge search.
RIDGE_SEARCH_TIMEOUT_SECONDS = 10.0
# QuantileRegressor's linear program can take hours.
QUANTILE_TIMEOUT_SECONDS = 30.0
# A grid of the default size, from nearly no penalty to nearly zero coefficients.
RIDGE_ALPHAS = np.geomspace(1e3, 1e-4, 100)

define_regression_case = partial(
    Case, probes=(time_fit, collect_coefficients), time_budget=TIME_BUDGET_SECONDS
)


def define_signal_data(
    row_count: int, feature_count: int, informative_count: int
) -> DataSource:
    return define_generated_data(
        f"{row_count:,} x {feature_count:,}",
        generate_sparse_signal,
        row_count,
        feature_count,
        informative_count,
    )


@register_suite("least-squares")
def build_least_squares_cases(options: Namespace) -> Iterator[Case]:
    """Least squares on raw features."""
    implementations = [
        define_subject("GDRegressor"),
        define_peer("LinearRegression", "sklearn.linear_model:LinearRegression"),
        define_peer("Ridge(1e-8)", "sklearn.linear_model:Ridge", alpha=1e-8),
        define_peer("intelex", "sklearnex.linear_model:LinearRegression"),
        define_peer("glum", "glum:GeneralizedLinearRegressor", alpha=1e-12),
    ]
    names = "california casp power_plant naval bike_hour kc_house insteval"
    sources = [define_real_data(name) for name in names.split()]
    sources += [
        define_generated_data(
            "{:,} x {:,}".format(*shape), generate_correlated_regression, *shape
        )
        for shape in [(1_000_000, 100), (100_000, 2000)]
    ]
    for data in sources:
        yield define_regression_case(
            data.name, data, implementations, check=LeastSquaresCheck()
        )


def _define_ridge_searches(cv: int | None, dataset: Dataset) -> list[Implementation]:
    # Ridge's alpha multiplies a sum of squared errors, and ours a mean.
    peer_alphas = len(dataset.y) * RIDGE_ALPHAS
    return [
        define_subject("GDRegressorCV", alphas=RIDGE_ALPHAS),
        define_peer(
            "RidgeCV", "sklearn.linear_model:RidgeCV", alphas=peer_alphas, cv=cv
        ),
    ]


@register_suite("ridge-cv")
def build_ridge_search_cases(options: Namespace) -> Iterator[Case]:
    """Ridge cross-validation, against five folds and against leave-one-out."""
    for group, cv in [("five folds", 5), ("leave-one-out", None)]:
        for data in [
            define_real_data("kc_house", "standardized"),
            define_real_data("casp", "standardized"),
            define_signal_data(200_000, 100, 20),
            define_signal_data(20_000, 1000, 100),
            define_signal_data(200, 5000, 20),
            define_signal_data(1000, 20_000, 100),
        ]:
            yield define_regression_case(
                f"{data.name}, {group}",
                data,
                partial(_define_ridge_searches, cv),
                group=group,
                peer_timeout=RIDGE_SEARCH_TIMEOUT_SECONDS,
            )


def _generate_many_targets(
    options: DataOptions, row_count: int, feature_count: int, target_count: int
) -> Dataset:
    rng = np.random.default_rng(0)
    X = rng.standard_normal(scale_shape(options, row_count, feature_count))
    signal = X @ rng.standard_normal((X.shape[1], target_count)) / X.shape[1] ** 0.5
    return Dataset(X, signal + rng.standard_normal(signal.shape))


def _define_ridge_fits(alpha: float, dataset: Dataset) -> list[Implementation]:
    return [
        define_subject("GDRegressor", alpha=alpha / len(dataset.y)),
        define_peer("Ridge", "sklearn.linear_model:Ridge", alpha=alpha),
    ]


@register_suite("targets")
def build_target_cases(options: Namespace) -> Iterator[Case]:
    """Ridge regression with 200 to 1,000 targets."""
    for shape in [
        (8000, 200, 300),
        (20_000, 20, 1000),
        (3000, 1000, 200),
        (300, 3000, 300),
    ]:
        name = "{:,} x {:,}, {:,} targets".format(*shape)
        is_tall = shape[0] > shape[1]
        for alpha in (1.0, 0.0) if is_tall else (1.0,):
            yield define_regression_case(
                f"{name}, alpha={alpha:g}",
                define_generated_data(name, _generate_many_targets, *shape),
                partial(_define_ridge_fits, alpha),
                check=partial(check_ridge, alpha=alpha),
            )


@register_suite("quantile")
def build_quantile_cases(options: Namespace) -> Iterator[Case]:
    """Quantile regression against QuantileRegressor."""
    peer_path = "sklearn.linear_model:QuantileRegressor"
    for data in [
        define_real_data("kc_house"),
        define_real_data("casp"),
        define_signal_data(3000, 20, 10),
    ]:
        for quantile in (0.5, 0.95):
            yield define_regression_case(
                f"{data.name}, quantile={quantile}",
                data,
                [
                    define_subject("GDRegressor", loss="quantile", quantile=quantile),
                    define_peer(
                        "QuantileRegressor", peer_path, alpha=0, quantile=quantile
                    ),
                ],
                check=check_quantile,
                peer_timeout=QUANTILE_TIMEOUT_SECONDS,
            )


@register_suite("sparse-regression")
def build_sparse_regression_cases(options: Namespace) -> Iterator[Case]:
    """Ill-conditioned sparse problems, which no peer solves in a comparable time."""
    for name, parameters in [
        ("insteval", {"loss": "epsilon_insensitive"}),
        ("insteval", {"loss": "quantile"}),
        ("insteval", {"loss": "quantile", "quantile": 0.9}),
        ("sms_spam", {}),
    ]:
        yield define_regression_case(
            format_case_title(name, parameters),
            define_real_data(name),
            [define_subject("GDRegressor", **parameters)],
        )
