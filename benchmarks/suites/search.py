"""DualSVCCV and DualSVRCV against GridSearchCV."""

import warnings
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.model_selection import GridSearchCV, check_cv
from sklearn.svm import SVC, SVR

from ..harness.data.dataset import Dataset, Matrix, standardize_targets
from ..harness.data.loading import define_real_data
from ..harness.definitions import Case, Implementation, define_subject, register_suite
from ..harness.optimality import check_kernel_classifier
from ..harness.probes import collect_fold_scores, collect_multipliers, time_fit

# The default of both searches.
FOLD_COUNT = 5
# The published figures are from two cores.
JOB_COUNT = 2
# A search takes seconds, so it is repeated less often than a fit.
MAX_RUNS = 3
# The grid of Hsu, Chang and Lin's "A Practical Guide to Support Vector Classification".
LIBSVM_GUIDE_GRID = {
    "Cs": 2.0 ** np.arange(-5, 16, 2),
    "gammas": 2.0 ** np.arange(-15, 4, 2),
}
# The search's class, its data and its parameters.
SEARCH_PROBLEMS = [
    ("DualSVCCV", define_real_data("svmguide1", "standardized"), LIBSVM_GUIDE_GRID),
    ("DualSVCCV", define_real_data("magic04", "standardized", 3000), {}),
    ("DualSVCCV", define_real_data("fashion20k", "pixels", 1000), {}),
    ("DualSVCCV", define_real_data("debian_minilm", "float32", 3000), {}),
    ("DualSVCCV", define_real_data("pendigits", "standardized"), {}),
    *(
        (
            "DualSVRCV",
            define_real_data(name, "standardized", 1000).transform(standardize_targets),
            {},
        )
        for name in ("california", "power_plant")
    ),
]


class ReferenceGridSearch:
    """GridSearchCV on the first `fold_count` of five folds, without a refit."""

    def __init__(
        self, grid: Sequence[Mapping[str, float]], is_classifier: bool, fold_count: int
    ) -> None:
        self.grid = grid
        self.is_classifier = is_classifier
        self.fold_count = fold_count

    def fit(self, X: Matrix, y: np.ndarray) -> Self:
        splitter = check_cv(FOLD_COUNT, y, classifier=self.is_classifier)
        search = GridSearchCV(
            SVC() if self.is_classifier else SVR(),
            [{name: [value] for name, value in point.items()} for point in self.grid],
            cv=list(splitter.split(X, y))[: self.fold_count],
            n_jobs=JOB_COUNT,
            refit=False,
        )
        self.cv_results_ = search.fit(X, y).cv_results_
        return self


def _define_implementations(
    class_name: str, parameters: Mapping[str, Any], fold_count: int, dataset: Dataset
) -> list[Implementation]:
    import sklearn_gd

    # The default grid depends on the data, and only a fitted search exposes it.
    with warnings.catch_warnings(action="ignore"):
        search = getattr(sklearn_gd, class_name)(**parameters).fit(dataset.X, dataset.y)
    reference_parameters = {
        "grid": search.cv_results_["params"],
        "is_classifier": dataset.has_labels,
        "fold_count": fold_count,
    }
    return [
        define_subject(class_name, **parameters, n_jobs=JOB_COUNT),
        Implementation(
            f"GridSearchCV(n_jobs={JOB_COUNT})",
            f"{__name__}:ReferenceGridSearch",
            reference_parameters,
            time_multiplier=FOLD_COUNT / fold_count,
        ),
    ]


@register_suite(
    "search",
    options={
        "--folds": {
            "type": int,
            "default": FOLD_COUNT,
            "choices": range(1, FOLD_COUNT + 1),
            "help": "time GridSearchCV on this many folds, and extrapolate to five",
        }
    },
)
def build_search_cases(options: Namespace) -> Iterator[Case]:
    """DualSVCCV and DualSVRCV against GridSearchCV."""
    for class_name, data, parameters in SEARCH_PROBLEMS:
        yield Case(
            data.name,
            data,
            partial(_define_implementations, class_name, parameters, options.folds),
            probes=(time_fit, collect_fold_scores, collect_multipliers),
            check=check_kernel_classifier if class_name == "DualSVCCV" else None,
            max_runs=MAX_RUNS,
        )
