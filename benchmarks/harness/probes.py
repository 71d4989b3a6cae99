"""Measurements that run in a worker process.

A probe takes a `Job` and returns a dictionary. Its numbers are saved as metrics. Its
other values, such as arrays, only go to the case's check. A metric's name ends in
"seconds" if it is a time, and in "mb" if it is memory. The probes of a case run in
order on one estimator, so the first one must fit it.
"""

import contextlib
import functools
import math
import pkgutil
import re
import signal
import sys
import tracemalloc
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .data.dataset import Dataset
from .timer import measure_best_time

# A fit on this many rows triggers lazy imports and starts thread pools.
INITIALIZATION_ROW_COUNT = 40
# Enough rows to load the code of a large fit, at a small fraction of its time.
WARM_UP_ROW_COUNT = 3000
# Loading code raises the resident memory, so a memory warm-up must reach every solver.
MEMORY_WARM_UP_ROW_COUNT = 8000
# A warm-up on all of 1,000 classes would leave the allocator holding the fit's memory.
MEMORY_WARM_UP_CLASS_COUNT = 100
# A timeout is compared with a best time, and a first run is about this much slower.
TIMEOUT_FACTOR = 1.1
# Restarting a killed worker takes longer than waiting for this many more seconds.
TIMEOUT_GRACE_SECONDS = 1.0
# A prediction on one row is short and noisy, so it is repeated more often than a fit.
SINGLE_ROW_RUN_FACTOR = 10
# Predictions get this fraction of the time budget of a fit, as they are shorter.
PREDICTION_BUDGET_FRACTION = 1 / 3
BYTES_PER_MB = 1e6


@dataclass
class Job:
    """One implementation on one data set."""

    class_path: str
    parameters: Mapping[str, Any]
    dataset: Dataset
    probes: Sequence["Probe"]
    max_runs: int
    time_budget: float
    timeout: float

    def build_estimator(self) -> Any:
        return pkgutil.resolve_name(self.class_path)(**self.parameters)

    @functools.cached_property
    def estimator(self) -> Any:
        return self.build_estimator()


Probe = Callable[[Job], dict[str, Any]]


@contextlib.contextmanager
def _exit_after(timeout: float) -> Iterator[None]:
    """Let SIGALRM end the process, which also works inside compiled code."""
    if timeout < math.inf:
        delay = TIMEOUT_FACTOR * timeout + TIMEOUT_GRACE_SECONDS
        signal.setitimer(signal.ITIMER_REAL, delay)
    try:
        yield
    finally:
        if timeout < math.inf:
            signal.setitimer(signal.ITIMER_REAL, 0)


def _select_warm_up_rows(y: np.ndarray) -> np.ndarray:
    """Return the indices of the first rows and, for labels, one row of each class."""
    first_indices = np.unique(y.reshape(len(y), -1)[:, 0], return_index=True)[1]
    has_labels = len(first_indices) <= len(y) // 2
    rows = np.arange(WARM_UP_ROW_COUNT)
    return np.union1d(rows, first_indices) if has_labels else rows


def _warm_up_estimator(job: Job) -> None:
    X, y = job.dataset.X, job.dataset.y
    initial_rows = X[:INITIALIZATION_ROW_COUNT]
    labels = (np.arange(initial_rows.shape[0]) % 2).astype(y.dtype)
    job.estimator.fit(initial_rows, labels)
    if len(y) > 2 * WARM_UP_ROW_COUNT:  # Otherwise the first run is the warm-up.
        rows = _select_warm_up_rows(y)
        with _exit_after(job.timeout):
            job.estimator.fit(X[rows], y[rows])


def _time_full_fit(job: Job, max_runs: int) -> dict[str, Any]:
    fit = functools.partial(job.estimator.fit, job.dataset.X, job.dataset.y)
    timeout = job.timeout

    def fit_with_timeout() -> None:
        nonlocal timeout
        with _exit_after(timeout):
            fit()
        timeout = math.inf  # One finished fit is a result, however slow the next is.

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        seconds = measure_best_time(fit_with_timeout, max_runs, job.time_budget)
    # Some peers define a warning class of their own.
    categories = {warning.category.__name__ for warning in caught}
    return {"fit_seconds": seconds, "warning_categories": categories}


def time_fit(job: Job) -> dict[str, Any]:
    _warm_up_estimator(job)
    return _time_full_fit(job, job.max_runs)


def time_predict(job: Job) -> dict[str, Any]:
    """Time a batch and a single row. Accuracy is reported only on held-out rows."""
    dataset, predict = job.dataset, job.estimator.predict
    X = dataset.get_prediction_rows()
    first_row, predictions = X[:1], np.asarray(predict(X))
    time_budget = PREDICTION_BUDGET_FRACTION * job.time_budget
    values = {
        "predictions": predictions,
        "predict_seconds": measure_best_time(
            lambda: predict(X), job.max_runs, time_budget
        ),
        "predict_one_row_seconds": measure_best_time(
            lambda: predict(first_row),
            SINGLE_ROW_RUN_FACTOR * job.max_runs,
            time_budget,
        ),
    }
    if dataset.has_labels and dataset.y_test is not None:
        values["held_out_accuracy"] = np.mean(predictions == dataset.y_test)
    return values


def collect_multipliers(job: Job) -> dict[str, Any]:
    """Return a kernel SVM's support vector indices and dual coefficients."""
    model = getattr(job.estimator, "best_estimator_", job.estimator)
    if hasattr(model, "support_vectors_idx"):  # aoclda
        support, dual_coef = model.support_vectors_idx, model.dual_coef
    elif hasattr(model, "support_"):
        support, dual_coef = model.support_, model.dual_coef_
    else:  # A search without a refit.
        return {}
    return {
        "support": np.asarray(support, int),
        "dual_coef": dual_coef,
        "best_params": getattr(job.estimator, "best_params_", {}),
        "support_vector_count": len(support),
    }


def collect_coefficients(job: Job) -> dict[str, Any]:
    """Return a linear model's coefficients, and a search's selected alpha."""
    model = job.estimator
    values = {"coef": model.coef_, "intercept": np.ravel(model.intercept_)}
    # ReHLine has this attribute too, but its problem penalizes the intercept.
    if job.class_path == "sklearn_gd:DualLinearSVC":
        values["objective_lower_bound"] = np.sum(model.dual_objective_)
    if hasattr(model, "alpha_"):
        values["selected_alpha"] = float(model.alpha_)
    return values


def collect_fold_scores(job: Job) -> dict[str, Any]:
    """Return a search's scores, of shape (fold count, grid size)."""
    results = job.estimator.cv_results_
    keys = [key for key in results if re.fullmatch(r"split\d+_test_score", key)]
    return {"fold_scores": np.array([results[key] for key in keys])}


def count_work(job: Job) -> dict[str, Any]:
    """Count the kernel entries and solver steps of a fit.

    The fit uses one thread, because the default cache size and the division of problems
    into batches depend on the thread count.
    """
    model = job.build_estimator()
    if "n_jobs" in model.get_params():
        model.set_params(n_jobs=1)
    entry_counts = None
    with contextlib.ExitStack() as stack:
        try:
            from .instrumentation import count_kernel_entries

            entry_counts = stack.enter_context(count_kernel_entries())
        except (ImportError, AttributeError) as error:
            # The private names of a --baseline checkout may differ from this one's.
            print(f"Kernel entries are not counted: {error}", file=sys.stderr)
        model.fit(job.dataset.X, job.dataset.y)
    values = {"solver_steps": int(np.sum(model.n_iter_))}
    if entry_counts is not None:
        values["kernel_entries"] = entry_counts.total()
    return values


def _read_memory_status(field_name: str) -> float:
    """Return a field of this process's status in MB. Linux only."""
    status = Path("/proc/self/status").read_text()
    kibibytes = re.findall(rf"{field_name}:\s+(\d+)", status)[0]
    return int(kibibytes) * 1024 / BYTES_PER_MB


def _reset_resident_peak() -> float:
    """Reset the peak resident memory to the current value, and return it in MB."""
    Path("/proc/self/clear_refs").write_text("5")  # The code is from proc(5).
    return _read_memory_status("VmRSS")


def measure_fit_memory(job: Job) -> dict[str, Any]:
    """Time one fit, and measure its peak resident memory. It needs a new process."""
    X, y = job.dataset.X, job.dataset.y
    rows = np.flatnonzero(y < MEMORY_WARM_UP_CLASS_COUNT)[:MEMORY_WARM_UP_ROW_COUNT]
    job.estimator.fit(X[rows], y[rows]).predict(X[rows])
    initial_mb = _reset_resident_peak()
    values = _time_full_fit(job, max_runs=1)
    peak_mb = _read_memory_status("VmHWM")
    return values | {"fit_peak_mb": peak_mb - initial_mb, "process_peak_mb": peak_mb}


def measure_predict_memory(job: Job) -> dict[str, Any]:
    X, initial_mb = job.dataset.get_prediction_rows(), _reset_resident_peak()
    job.estimator.predict(X)
    return {"predict_peak_mb": _read_memory_status("VmHWM") - initial_mb}


def measure_allocations(job: Job) -> dict[str, Any]:
    """Measure the peak of Python's and NumPy's allocations in a fit on sparse X."""
    X = job.dataset.X
    tracemalloc.start()
    try:
        job.estimator.fit(X, job.dataset.y)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    return {
        "allocated_peak_mb": peak_bytes / BYTES_PER_MB,
        "input_mb": (X.data.nbytes + X.indices.nbytes) / BYTES_PER_MB,
    }
