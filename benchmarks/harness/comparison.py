"""Compare the subjects' metrics in two runs, to find regressions."""

from dataclasses import dataclass, field
from statistics import geometric_mean
from typing import NamedTuple

from .definitions import Role
from .report import format_case_name, format_table
from .results import Record, Run, Status

# Times move by about this fraction between runs on an idle machine.
DEFAULT_TOLERANCE = 0.1
# These metrics are deterministic, so every increase is reported.
COUNT_METRICS = ("kernel_entries", "solver_steps")
# Resident memory moves by a few MB with the state of the allocator.
MEMORY_NOISE_MB = 5.0


class MetricChange(NamedTuple):
    label: str
    metric: str
    before: float
    after: float
    is_regression: bool


@dataclass
class Comparison:
    changes: list[MetricChange] = field(default_factory=list)
    # The subjects that converged before, and do not now.
    failures: list[str] = field(default_factory=list)
    # What could not be compared, and what differs between the environments.
    notes: list[str] = field(default_factory=list)

    @property
    def regression_count(self) -> int:
        return len(self.failures) + sum(c.is_regression for c in self.changes)


def _index_subjects(run: Run) -> dict[tuple[str, str, str], Record]:
    return {
        (record.suite, record.case, record.implementation): record
        for record in run.records
        if record.role == Role.SUBJECT
    }


def _compute_threshold(metric: str, before: float, tolerance: float) -> float | None:
    """Return the largest value that is no regression, or None if it is not a cost."""
    if metric in COUNT_METRICS:
        return before
    if metric.endswith("seconds"):
        return before * (1 + tolerance)
    if metric.endswith("peak_mb"):
        return before * (1 + tolerance) + MEMORY_NOISE_MB
    return None


def _compare_records(
    before: Record, after: Record, tolerance: float, comparison: Comparison
) -> None:
    label = f"{after.suite}: {format_case_name(after)}, {after.implementation}"
    if before.data != after.data:
        comparison.notes.append(
            f"{label}: not compared, as data was {before.data} and is {after.data}"
        )
        return
    if before.status != Status.OK:
        comparison.notes.append(f"{label}: not compared, as it was '{before.status}'")
        return
    if after.status != Status.OK:
        comparison.failures.append(f"{label}: {after.status}: {after.message}")
        return
    if repr(before.parameters) != repr(after.parameters):
        comparison.notes.append(f"{label}: the estimator's parameters differ")
    for metric, old_value in before.metrics.items():
        threshold = _compute_threshold(metric, old_value or 0, tolerance)
        new_value = after.metrics.get(metric)
        if threshold is None or old_value is None:
            continue
        if new_value is None:
            comparison.notes.append(f"{label}: {metric} is only in the first run")
            continue
        comparison.changes.append(
            MetricChange(label, metric, old_value, new_value, new_value > threshold)
        )


def compare_runs(
    before: Run, after: Run, tolerance: float = DEFAULT_TOLERANCE
) -> Comparison:
    """Match subjects by suite, case and name. `tolerance` is for time and memory."""
    comparison = Comparison()
    for section in ("hardware", "versions"):
        old_values, new_values = (r.metadata.get(section, {}) for r in (before, after))
        comparison.notes += [
            f"{section}: {key} was {value} and is {new_values.get(key)}"
            for key, value in old_values.items()
            if value != new_values.get(key)
        ]
    old_records, new_records = _index_subjects(before), _index_subjects(after)
    for key in old_records | new_records:
        if key in old_records and key in new_records:
            _compare_records(old_records[key], new_records[key], tolerance, comparison)
        else:
            run_name = "first" if key in old_records else "second"
            comparison.notes.append(f"{', '.join(key)}: only in the {run_name} run")
    return comparison


def format_comparison(comparison: Comparison) -> str:
    rows = []
    quotients: dict[str, list[float]] = {}
    for label, metric, before, after, is_regression in comparison.changes:
        change = f"{after / before - 1:+.1%}" if before > 0 else ""
        verdict = "REGRESSION" if is_regression else ""
        rows.append([label, metric, before, after, change, verdict])
        if before > 0 and after > 0:
            quotients.setdefault(metric, []).append(after / before)
    lines = [
        format_table(["case", "metric", "before", "after", "change", ""], rows),
        "",
        *(
            f"- {metric}: {geometric_mean(values) - 1:+.1%} in the geometric mean "
            f"of {len(values)}"
            for metric, values in quotients.items()
        ),
        *(f"- REGRESSION: {failure}" for failure in comparison.failures),
        *(f"- Note: {note}" for note in comparison.notes),
        f"- Regressions: {comparison.regression_count}",
    ]
    return "\n".join(lines)
