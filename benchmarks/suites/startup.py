"""The first calls in a new process: with shipped code, with no cache, and with one."""

import importlib
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scipy import sparse
from sklearn import datasets
from sklearn.preprocessing import scale

from ..harness.data.dataset import DataOptions, Dataset, Matrix, define_generated_data
from ..harness.definitions import (
    Case,
    Implementation,
    Role,
    format_constructor_call,
    register_suite,
)
from ..harness.probes import Job
from ..harness.timer import time_call

# Keeping only the darkest pixels of the digits makes them sparse.
MIN_KEPT_PIXEL_VALUE = 13


def _generate_large_step_data(options: DataOptions) -> Dataset:
    row_count = options.scale_count(10_000)
    return Dataset(*datasets.make_classification(row_count, 30, random_state=0))


def time_first_calls(job: Job) -> dict[str, Any]:
    """Time nine steps that each fit and predict. The first also imports sklearn_gd."""
    X_wine, y_wine = datasets.load_wine(return_X_y=True)
    X_digits, y_digits = datasets.load_digits(return_X_y=True)
    X_sparse = sparse.csr_array(X_digits * (X_digits >= MIN_KEPT_PIXEL_VALUE))
    data: dict[str, tuple[Matrix, Any]] = {
        "wine": (scale(X_wine), y_wine),
        "digits": (X_digits, y_digits),
        "CSR digits": (X_sparse, y_digits),
        "diabetes": datasets.load_diabetes(return_X_y=True),
        "10,000 x 30": (job.dataset.X, job.dataset.y),
        "10,000 x 30, float32": (job.dataset.X.astype("f4"), job.dataset.y),
    }

    def time_step(class_name: str, parameters: dict[str, Any], data_name: str) -> float:
        X, y = data[data_name]

        def fit_and_predict() -> None:
            estimator_class = getattr(importlib.import_module("sklearn_gd"), class_name)
            estimator_class(**parameters).fit(X, y).predict(X)

        return time_call(fit_and_predict).seconds

    metrics = {}
    for class_name, parameters, data_name in [
        ("DualSVC", {}, "wine"),
        ("DualSVC", {"probability": True}, "digits"),
        ("DualSVR", {}, "diabetes"),
        ("GDRegressor", {"alpha": 0.1, "l1_ratio": 1}, "diabetes"),
        ("DualLinearSVC", {}, "CSR digits"),
        ("DualSVCCV", {"Cs": 3, "gammas": 3}, "wine"),
        ("DualSVC", {}, "10,000 x 30"),
        ("DualSVC", {}, "10,000 x 30, float32"),
        ("DualSVC", {}, "CSR digits"),
    ]:
        name = (
            f"{format_constructor_call(class_name, parameters)}, {data_name}, seconds"
        )
        metrics[name] = time_step(class_name, parameters, data_name)
    return metrics | {"total_seconds": sum(metrics.values())}


@register_suite("startup")
def build_startup_cases(options: Namespace) -> Iterator[Case]:
    """The first nine fits of a new process, installed and with an empty cache."""
    with tempfile.TemporaryDirectory() as directory:
        implementations = [
            Implementation(
                name,
                "sklearn_gd:",  # The probe selects the estimators.
                role=Role.SUBJECT,
                interpreter=interpreter,
                environment_variables={"NUMBA_CACHE_DIR": str(Path(directory, cache))},
            )
            for name, interpreter, cache in [
                ("installed", "installed", "unused"),
                ("editable, first process", "local", "editable"),
                ("editable, later process", "local", "editable"),
            ]
        ]
        yield Case(
            "first calls",
            define_generated_data("10,000 x 30", _generate_large_step_data),
            implementations,
            probes=(time_first_calls,),
            counts_work=False,
            needs_new_process=True,
        )
