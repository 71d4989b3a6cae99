"""Run the cases of a suite, check the answers, and produce records."""

import math
import numbers
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from .data.dataset import DataOptions, Dataset
from .definitions import Case, Implementation, Role, Suite
from .environment import REPOSITORY_ROOT
from .probes import Job, Probe, count_work
from .results import Record, Status
from .worker import JobFailedError, JobTimeoutError, WorkerProcess


@dataclass
class Measurement:
    """A record, with the information that is needed only until its case is finished."""

    record: Record
    limits: dict[str, float]
    outputs: dict[str, Any] = field(default_factory=dict)


def select_cases(suite: Suite, options: Namespace) -> Iterator[Case]:
    """Yield the cases that match --only and --omit."""
    for case in suite.build_cases(options):
        is_included = not options.only or any(t in case.name for t in options.only)
        if is_included and not any(text in case.name for text in options.omit):
            yield case


class Runner:
    """A context manager that measures cases with the sklearn_gd of one checkout."""

    def __init__(
        self,
        options: Namespace,
        checkout: Path = REPOSITORY_ROOT,
        includes_peers: bool = True,
    ) -> None:
        self._options = options
        self._checkout = checkout
        self._includes_peers = includes_peers and options.measure != "counts"
        self._interpreters = {
            "local": sys.executable,
            "peers": options.peers,
            "installed": options.installed,
        }
        self._workers: dict[tuple[Any, ...], WorkerProcess] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def run_case(self, suite_name: str, case: Case) -> list[Record]:
        options = self._options
        if options.measure == "counts" and not case.counts_work:
            return []
        dataset = case.data.load(DataOptions(options.data, options.scale))
        implementations = case.implementations
        if callable(implementations):
            implementations = implementations(dataset)
        peer_timeout = options.timeout or case.peer_timeout
        measurements: list[Measurement] = []
        for implementation in filter(self._is_enabled, implementations):
            is_subject = implementation.role == Role.SUBJECT
            timeout = case.subject_timeout if is_subject else peer_timeout
            measurement = self._measure_implementation(
                suite_name, case, dataset, implementation, timeout
            )
            measurements.append(measurement)
            update_statuses(measurements)
            record = measurement.record
            print(
                f"{suite_name}: {case.name}: {record.implementation}: {record.status}",
                file=sys.stderr,
            )
            is_ranked = record.role == Role.PEER and record.status == Status.OK
            if is_ranked and (case.stops_early or options.stop_early):
                fit_seconds = record.metrics.get("fit_seconds", math.inf)
                peer_timeout = min(peer_timeout, fit_seconds)
        _add_output_differences(measurements, dataset)
        return [measurement.record for measurement in measurements]

    def _is_enabled(self, implementation: Implementation) -> bool:
        return (
            self._interpreters[implementation.interpreter] is not None
            and implementation.name not in self._options.skip
            and (self._includes_peers or implementation.role == Role.SUBJECT)
        )

    def _select_probes(self, case: Case, role: Role) -> list[Probe]:
        measure = self._options.measure
        probes = [] if measure == "counts" else list(case.probes)
        if role == Role.SUBJECT and case.counts_work and measure != "time":
            probes.append(count_work)
        return probes

    def _measure_implementation(
        self,
        suite_name: str,
        case: Case,
        dataset: Dataset,
        implementation: Implementation,
        timeout: float,
    ) -> Measurement:
        record = Record(
            suite_name,
            case.name,
            implementation.name,
            implementation.role,
            dataset.describe(),
            dict(implementation.parameters),
            case.group(dataset) if callable(case.group) else case.group,
            is_extrapolated=implementation.time_multiplier != 1,
            min_summary_seconds=case.min_summary_seconds,
        )
        measurement = Measurement(record, implementation.get_limits())
        job = Job(
            implementation.class_path,
            record.parameters,
            dataset,
            self._select_probes(case, implementation.role),
            self._options.runs or case.max_runs,
            case.time_budget,
            timeout,
        )
        try:
            values = self._run_job(job, implementation, case.needs_new_process)
        except JobTimeoutError:
            record.status, record.timeout_seconds = Status.TIMEOUT, timeout
            record.message = f"stopped after {timeout:.3g} s"
            return measurement
        except JobFailedError as error:
            record.status, record.message = Status.FAILED, str(error)
            return measurement
        if "fit_seconds" in values:
            values["fit_seconds"] *= implementation.time_multiplier
        if case.check and self._options.measure != "counts":
            values |= case.check(dataset, record.parameters, values)
        for name, value in values.items():
            is_metric = isinstance(value, numbers.Real)
            (record.metrics if is_metric else measurement.outputs)[name] = value
        return measurement

    def _run_job(
        self, job: Job, implementation: Implementation, needs_new_process: bool
    ) -> dict[str, Any]:
        python = self._interpreters[implementation.interpreter]
        checkout = self._checkout if implementation.interpreter == "local" else None
        variables = implementation.environment_variables
        # Each library gets a worker of its own.
        key = python, job.class_path.partition(":")[0], *variables.items()
        worker = None if needs_new_process else self._workers.pop(key, None)
        worker = worker or WorkerProcess(python, checkout, variables)
        try:
            return worker.run_job(job)
        finally:
            if needs_new_process or not worker.is_alive:
                worker.close()
            else:
                self._workers[key] = worker


def update_statuses(measurements: Sequence[Measurement]) -> None:
    """Mark the measurements of one case that warned, or that exceed a limit.

    An objective is compared with the lowest objective or lower bound of any of them.
    """
    objectives = [
        measurement.record.metrics[name]
        for measurement in measurements
        for name in ("objective", "objective_lower_bound")
        if math.isfinite(measurement.record.metrics.get(name, math.nan))
    ]
    lowest = min(objectives, default=math.nan)
    for measurement in measurements:
        record, metrics = measurement.record, measurement.record.metrics
        if "objective" in metrics:
            excess = metrics["objective"] - lowest
            metrics["objective_excess"] = excess / (abs(lowest) or 1)
        reasons = [
            f"{name}={metrics[name]:.2g}, expected at most {limit:g}"
            for name, limit in measurement.limits.items()
            if name in metrics and not metrics[name] <= limit  # NaN also fails.
        ]
        if "ConvergenceWarning" in measurement.outputs.get("warning_categories", ()):
            reasons.append("the fit raised a ConvergenceWarning")
        if reasons:
            record.status, record.message = Status.NOT_CONVERGED, "; ".join(reasons)


def _add_output_differences(
    measurements: Sequence[Measurement], dataset: Dataset
) -> None:
    """Record how far each implementation's outputs are from those of the first."""
    for measurement in measurements[1:]:
        expected, actual = measurements[0].outputs, measurement.outputs
        metrics = measurement.record.metrics
        if "predictions" in expected and "predictions" in actual:
            differences = abs(expected["predictions"] - actual["predictions"])
            if dataset.has_labels:
                metrics["different_label_count"] = np.count_nonzero(differences)
            else:
                metrics["max_prediction_difference"] = differences.max()
        if "fold_scores" in expected and "fold_scores" in actual:
            scores = actual["fold_scores"]  # With --folds, only the first folds.
            differences = abs(expected["fold_scores"][: len(scores)] - scores)
            metrics["max_score_difference"] = differences.max()
