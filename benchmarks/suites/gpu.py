"""device="cuda" against all the CPU's cores. The times include the upload."""

import importlib
import importlib.util
import math
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from ..harness.data.dataset import Matrix
from ..harness.data.loading import define_real_data
from ..harness.definitions import Case, Role, define_subject, register_suite
from ..harness.optimality import check_kernel_classifier
from ..harness.probes import (
    Job,
    collect_fold_scores,
    collect_multipliers,
    time_fit,
    time_predict,
)
from .kernel import MAGIC04, MINILM, KernelProblem, define_tall_data

# A tile of this many float64 entries and its temporary arrays take about 2 GB.
MAX_TILE_ENTRY_COUNT = 2**26

PROBLEMS = [
    KernelProblem(define_real_data("a9a", "dense"), {}),
    KernelProblem(define_real_data("a9a", "dense"), {"C": 100.0}),
    KernelProblem(define_real_data("fashion20k", "pixels"), {"C": 10.0}),
    KernelProblem(MINILM, {"C": 10.0}),
    KernelProblem(define_tall_data(200_000), {}),
    KernelProblem(define_tall_data(1_000_000), {}),
    KernelProblem(define_real_data("svmguide1", "standardized"), {"C": 2.0}),
    KernelProblem(define_real_data("pendigits", "standardized"), {"C": 10.0}),
    KernelProblem(MAGIC04, {"C": 1e4}),
    KernelProblem(define_real_data("adult", "standardized"), {}),
    KernelProblem(define_real_data("w8a"), {"C": 10.0}),
    KernelProblem(define_real_data("reuters_r8", "tf-idf"), {"C": 10.0}),
]


def _multiply_rbf_kernel(
    array_module: str, X: Matrix, Z: Matrix, coef: np.ndarray, gamma: float, **_: Any
) -> np.ndarray:
    """Return K(X, Z) @ coef in float64, with the plain operations of CuPy or NumPy."""
    xp = importlib.import_module(array_module)

    def copy_to_device(matrix: Matrix) -> Any:
        return xp.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)

    product, Z, coef = np.empty(X.shape[0]), copy_to_device(Z), xp.asarray(coef)
    squared_norms = (Z * Z).sum(axis=1)
    for row_slice in gen_batches(len(product), 1 + MAX_TILE_ENTRY_COUNT // len(Z)):
        rows = copy_to_device(X[row_slice])
        distances = (rows * rows).sum(axis=1)[:, None] + squared_norms - 2 * rows @ Z.T
        product[row_slice] = (xp.exp(-gamma * distances) @ coef).tolist()
    return product


def compare_with_cpu_predictions(job: Job) -> dict[str, Any]:
    """Count the labels that change when the same fitted model predicts on the CPU."""
    model, X = job.estimator, job.dataset.get_prediction_rows()
    labels = model.predict(X)
    cpu_labels = model.set_params(device="cpu").predict(X)
    return {"device_mismatch_count": np.count_nonzero(labels != cpu_labels)}


@register_suite(
    "gpu",
    options={
        "--device": {
            "choices": ["cuda", "cpu"],
            "default": "cuda",
            "help": "'cpu' runs the suite without a GPU, to test the suite itself",
        }
    },
)
def build_gpu_cases(options: Namespace) -> Iterator[Case]:
    """The GPU against the CPU, with every row and class pair checked in float64."""
    array_module = "cupy" if options.device == "cuda" else "numpy"
    if options.command == "run" and not importlib.util.find_spec(array_module):
        raise SystemExit("Got --device=cuda without CuPy; expected the extra [gpu].")
    check = partial(
        check_kernel_classifier,
        multiply=partial(_multiply_rbf_kernel, array_module),
        max_pair_count=None,
        max_entry_count=math.inf,
    )
    fit_probes = (time_predict, compare_with_cpu_predictions)
    for name, class_name, problem, probes in [
        *((problem.name, "DualSVC", problem, fit_probes) for problem in PROBLEMS),
        (
            f"DualSVCCV, {MAGIC04.name}",
            "DualSVCCV",
            KernelProblem(MAGIC04, {}),
            (collect_fold_scores,),
        ),
    ]:
        on_cpu = define_subject(class_name, **problem.parameters)
        on_device = replace(
            define_subject(class_name, **problem.parameters, device=options.device),
            name=f"device={options.device}",
            limits={"device_mismatch_count": 0},
        )
        yield Case(
            name,
            problem.data,
            [on_device, replace(on_cpu, name="CPU", role=Role.PEER)],
            probes=(time_fit, collect_multipliers, *probes),
            check=check,
            counts_work=False,
        )
