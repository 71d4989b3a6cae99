"""The kernel estimators other than DualSVC, and fits on few rows."""

from argparse import Namespace
from collections.abc import Iterator

from sklearn import datasets
from sklearn.preprocessing import scale
from sklearn.utils import resample

from ..harness.data.dataset import (
    DataOptions,
    Dataset,
    Origin,
    define_generated_data,
    encode_labels,
    standardize_targets,
)
from ..harness.data.loading import define_real_data
from ..harness.definitions import Case, format_case_title, register_suite
from ..harness.optimality import check_kernel_classifier
from ..harness.probes import collect_multipliers, time_fit, time_predict
from .kernel import DENSE_PEERS, define_kernel_implementations

# The size of a small fit: most of iris, the smallest bundled set.
SMALL_ROW_COUNT = 120
# A fit of a millisecond needs this many runs for a stable minimum.
SMALL_FIT_RUNS = 200


@register_suite("family")
def build_family_cases(options: Namespace) -> Iterator[Case]:
    """DualNuSVC, DualNuSVR, DualSVR and DualOneClassSVM."""
    for name, class_name, parameters in [
        ("magic04", "NuSVC", {}),
        ("pendigits", "NuSVC", {}),
        ("california", "NuSVR", {}),
        ("california", "SVR", {"gamma": 2.0}),
        ("california", "OneClassSVM", {"gamma": 2.0, "nu": 0.1}),
    ]:
        data = define_real_data(name, "standardized")
        if class_name != "NuSVC":
            data = data.transform(standardize_targets)
        peers = ("scikit-learn",) if class_name == "OneClassSVM" else DENSE_PEERS
        yield Case(
            format_case_title(f"{class_name}, {data.name}", parameters),
            data,
            define_kernel_implementations(class_name, parameters, peers, options),
            probes=(time_fit, time_predict),
        )


def _sample_bundled_data(
    options: DataOptions, name: str, is_standardized: bool
) -> Dataset:
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    X, y = resample(
        X, y, replace=False, n_samples=SMALL_ROW_COUNT, random_state=0, stratify=y
    )
    X = scale(X) if is_standardized else X
    return encode_labels(Dataset(X, y, origin=Origin.REAL))


def _generate_small_regression(options: DataOptions) -> Dataset:
    X, y = datasets.make_regression(SMALL_ROW_COUNT, 10, random_state=0)
    return Dataset(X, scale(y))


@register_suite("small")
def build_small_cases(options: Namespace) -> Iterator[Case]:
    """Kernel fits on 120 rows, where the fixed cost dominates."""
    sources = [
        (
            "SVC",
            define_generated_data(
                name + ", standardized" * is_standardized,
                _sample_bundled_data,
                name,
                is_standardized,
            ),
        )
        for name in ("iris", "wine", "digits")
        for is_standardized in (False, True)
    ]
    regression = define_generated_data("make_regression", _generate_small_regression)
    for class_name, data in [
        *sources,
        ("SVR", regression),
        ("OneClassSVM", regression),
    ]:
        is_classifier = class_name == "SVC"
        yield Case(
            f"{class_name}, {data.name}",
            data,
            define_kernel_implementations(class_name, {}, ["scikit-learn"], options),
            probes=(time_fit, collect_multipliers),
            check=check_kernel_classifier if is_classifier else None,
            max_runs=SMALL_FIT_RUNS,
        )
