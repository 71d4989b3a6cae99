"""Everyday work, through scikit-learn's own tools, with either library's estimator."""

import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import RFE
from sklearn.inspection import permutation_importance
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import (
    GridSearchCV,
    LeaveOneOut,
    cross_val_score,
    learning_curve,
    permutation_test_score,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ..harness.data.dataset import (
    Dataset,
    define_generated_data,
    merge_odd_classes,
    standardize_targets,
)
from ..harness.data.generators import generate_classification, generate_sparse_signal
from ..harness.data.loading import define_real_data
from ..harness.definitions import (
    Case,
    Implementation,
    define_peer,
    define_subject,
    format_constructor_call,
    register_suite,
)
from ..harness.probes import Job
from ..harness.timer import measure_best_time

# A workflow returns a score, by which the two libraries' answers can be compared.
Workflow = Callable[[Any, Dataset], Any]

# Short workflows need many runs for a stable minimum. The time budget limits the rest.
MAX_RUNS = 30
# The requests to a service that predicts one row at a time.
REQUEST_COUNT = 200


def cross_validate(estimator: Any, data: Dataset) -> Any:
    return cross_val_score(estimator, data.X, data.y)


def leave_one_out(estimator: Any, data: Dataset) -> Any:
    return cross_val_score(estimator, data.X, data.y, cv=LeaveOneOut())


def search_pipeline(estimator: Any, data: Dataset) -> Any:
    pipeline = make_pipeline(StandardScaler(), estimator)
    step = pipeline.steps[-1][0]
    grid = {f"{step}__C": [0.1, 1, 10], f"{step}__gamma": [0.01, 0.1, 1]}
    return GridSearchCV(pipeline, grid).fit(data.X, data.y).best_score_


def draw_learning_curve(estimator: Any, data: Dataset) -> Any:
    return learning_curve(estimator, data.X, data.y, cv=3)[2]


def permute_labels(estimator: Any, data: Dataset) -> Any:
    return permutation_test_score(estimator, data.X, data.y, n_permutations=20)[0]


def permute_features(estimator: Any, data: Dataset) -> Any:
    model = estimator.fit(data.X, data.y)
    options = {"n_repeats": 2, "random_state": 0}
    return permutation_importance(model, data.X, data.y, **options).importances_mean


def fit_and_score(estimator: Any, data: Dataset) -> Any:
    return estimator.fit(data.X, data.y).score(data.X_test, data.y_test)


def fit_one_vs_rest(estimator: Any, data: Dataset) -> Any:
    return fit_and_score(OneVsRestClassifier(estimator), data)


def fit_bagging(estimator: Any, data: Dataset) -> Any:
    bagging = BaggingClassifier(estimator, max_samples=0.3, random_state=0)
    return fit_and_score(bagging, data)


def calibrate_probabilities(estimator: Any, data: Dataset) -> Any:
    return fit_and_score(CalibratedClassifierCV(estimator, ensemble=False), data)


def eliminate_features(estimator: Any, data: Dataset) -> Any:
    return fit_and_score(RFE(estimator, n_features_to_select=50, step=0.1), data)


def detect_outliers(estimator: Any, data: Dataset) -> Any:
    return estimator.fit(data.X).predict(data.X_test) == 1


def predict_row_by_row(estimator: Any, data: Dataset) -> Any:
    model, rows = estimator.fit(data.X, data.y), data.X_test[:REQUEST_COUNT]
    predictions = [model.predict(row[None])[0] for row in rows]
    return np.equal(predictions, data.y_test[:REQUEST_COUNT])


def time_workflow(workflow: Workflow, job: Job) -> dict[str, Any]:
    def run_workflow() -> float:
        return float(np.mean(workflow(clone(job.estimator), job.dataset)))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        score = run_workflow()  # It is also the warm-up.
    return {
        "workflow_seconds": measure_best_time(
            run_workflow, job.max_runs, job.time_budget
        ),
        "workflow_score": score,
        "warning_categories": {warning.category.__name__ for warning in caught},
    }


def _define_svms(class_name: str, **parameters: Any) -> list[Implementation]:
    return [
        define_subject(f"Dual{class_name}", **parameters),
        define_peer("scikit-learn", f"sklearn.svm:{class_name}", **parameters),
    ]


def _define_ridges(data: Dataset) -> list[Implementation]:
    training_row_count = 0.8 * len(data.y)  # Of each of five folds.
    return [
        define_subject("GDRegressor", alpha=1 / training_row_count),
        define_peer("scikit-learn", "sklearn.linear_model:Ridge"),
    ]


def _define_lassos(alpha: float) -> list[Implementation]:
    return [
        define_subject("GDRegressor", alpha=alpha, l1_ratio=1),
        define_peer("scikit-learn", "sklearn.linear_model:Lasso", alpha=alpha),
    ]


def _precompute_kernel(data: Dataset) -> Dataset:
    return replace(data, X=rbf_kernel(data.X), X_test=None, y_test=None)


@register_suite("workflows")
def build_workflow_cases(options: Namespace) -> Iterator[Case]:
    """Everyday workflows on small data, against stock scikit-learn."""

    def select_rows(name: str, row_count: int) -> Any:
        return define_real_data(name, "standardized", row_count)

    def select_regression(name: str, row_count: int) -> Any:
        return select_rows(name, row_count).transform(standardize_targets)

    genes = define_generated_data("100 x 12,000", generate_classification, 100, 12_000)
    wide_signal = define_generated_data(
        "100 x 12,000", generate_sparse_signal, 100, 12_000, 10
    ).transform(standardize_targets)
    odd_digits = select_rows("pendigits", 200).transform(merge_odd_classes, ", odd")
    kernel = select_rows("magic04", 2000).transform(_precompute_kernel, ", as a kernel")
    svc, linear_svc = _define_svms("SVC"), _define_svms("LinearSVC")
    linear_kernel = _define_svms("SVC", kernel="linear")
    for workflow, implementations, data in [
        (cross_validate, _define_ridges, select_regression("california", 2000)),
        (cross_validate, _define_ridges, select_regression("kc_house", 2000)),
        (cross_validate, _define_lassos(0.01), select_regression("bike_hour", 2000)),
        (cross_validate, _define_lassos(0.05), wide_signal),
        (cross_validate, svc, select_rows("svmguide1", 200)),
        (cross_validate, svc, select_rows("pendigits", 480)),
        (cross_validate, _define_svms("SVC", kernel="precomputed"), kernel),
        (cross_validate, _define_svms("SVR"), select_regression("casp", 500)),
        (cross_validate, _define_svms("NuSVC"), select_rows("magic04", 850)),
        (cross_validate, _define_svms("NuSVC"), select_rows("pendigits", 500)),
        (cross_validate, _define_svms("NuSVR"), select_regression("power_plant", 1000)),
        (cross_validate, linear_svc, select_rows("magic04", 850)),
        (cross_validate, linear_svc, select_rows("pendigits", 850)),
        (leave_one_out, linear_kernel, genes),
        (eliminate_features, linear_kernel, genes),
        (search_pipeline, svc, define_real_data("magic04", "raw", 800)),
        (search_pipeline, svc, define_real_data("pendigits", "raw", 500)),
        (draw_learning_curve, svc, select_rows("adult", 2000)),
        (permute_labels, linear_svc, odd_digits),
        (permute_features, svc, select_rows("magic04", 2000)),
        (fit_one_vs_rest, linear_svc, define_real_data("debian_words", "tf-idf", 5000)),
        (
            fit_and_score,
            _define_svms("LinearSVC", C=0.1),
            define_real_data("reuters_r8", "tf-idf"),
        ),
        (
            fit_and_score,
            _define_svms("SVC", class_weight="balanced"),
            select_rows("adult", 4000),
        ),
        (fit_bagging, svc, select_rows("pendigits", 3000)),
        (calibrate_probabilities, svc, select_rows("svmguide1", 3000)),
        (
            detect_outliers,
            _define_svms("OneClassSVM", nu=0.1),
            select_regression("casp", 3000),
        ),
        (predict_row_by_row, svc, select_rows("pendigits", 1000)),
    ]:
        if callable(implementations):
            title = "Ridge"
        else:
            peer = implementations[-1]
            title = format_constructor_call(
                peer.class_path.partition(":")[2], peer.parameters
            )
        yield Case(
            f"{workflow.__name__}, {title}, {data.name}",
            data,
            implementations,
            probes=(partial(time_workflow, workflow),),
            counts_work=False,
            max_runs=MAX_RUNS,
        )
