"""Format records as Markdown tables, with ratios and their geometric means."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from statistics import geometric_mean
from typing import Any, NamedTuple

from .data.dataset import Origin
from .definitions import Role
from .results import Record, Status

# Each of these metrics gets a table of ratios. The others share one table.
RATIO_METRICS = (
    "fit_seconds",
    "predict_seconds",
    "predict_one_row_seconds",
    "workflow_seconds",
)


class Ratio(NamedTuple):
    """The time of the fastest converged peer, divided by the time of `subject`."""

    value: float
    subject: Record
    peer: Record


def _format_cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def format_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_format_cell, line))} |" for line in lines)


def format_case_name(record: Record) -> str:
    """Return the case's name, with a label if its data is not what the name says."""
    name = record.case
    if record.data["origin"] == Origin.STAND_IN:
        name += " [generated stand-in]"
    if record.data["scale"] != 1:
        name += f" [scale {record.data['scale']:g}]"
    return name


def _group_by(
    items: Iterable[Any], get_key: Callable[[Any], Hashable]
) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for item in items:
        groups[get_key(item)].append(item)
    return groups


def compute_ratio(
    subject: Record, case_records: Sequence[Record], metric: str
) -> Ratio | None:
    """Return the ratio, or None unless the subject and a peer both converged."""

    def is_usable(record: Record) -> bool:
        return record.status == Status.OK and metric in record.metrics

    peers = [r for r in case_records if r.role == Role.PEER and is_usable(r)]
    if not (peers and is_usable(subject)):
        return None
    peer = min(peers, key=lambda record: record.metrics[metric])
    return Ratio(peer.metrics[metric] / subject.metrics[metric], subject, peer)


def compute_ratios(records: Sequence[Record], metric: str) -> list[Ratio]:
    cases = _group_by(records, lambda record: (record.suite, format_case_name(record)))
    return [
        ratio
        for case_records in cases.values()
        for record in case_records
        if record.role == Role.SUBJECT
        and (ratio := compute_ratio(record, case_records, metric))
    ]


def _format_time(record: Record | None, metric: str) -> str:
    if record is None:
        return ""
    if record.status == Status.TIMEOUT and metric == "fit_seconds":
        return f"> {record.timeout_seconds:.3g}"
    if metric not in record.metrics:
        return record.status if record.status != Status.OK else ""
    text = "~" * record.is_extrapolated + f"{record.metrics[metric]:.3g}"
    return text if record.status == Status.OK else f"{text} ({record.status})"


def _format_ratio(ratio: Ratio | None) -> str:
    if ratio is None:
        return "none"
    return "~" * ratio.peer.is_extrapolated + f"{ratio.value:.3g}"


def format_summary(title: str, ratios: Sequence[Ratio]) -> str:
    worst = min(ratios, key=lambda ratio: ratio.value)
    prefix = "~" * any(ratio.peer.is_extrapolated for ratio in ratios)
    stand_in_count = sum(r.subject.data["origin"] == Origin.STAND_IN for r in ratios)
    return (
        f"- {title}: geometric mean {prefix}"
        f"{geometric_mean(ratio.value for ratio in ratios):.3g} of {len(ratios)} ratios"
        + (f" ({stand_in_count} on generated stand-ins)" if stand_in_count else "")
        + f", {sum(ratio.value < 1 for ratio in ratios)} below 1; worst "
        f"{_format_ratio(worst)} on {format_case_name(worst.subject)}"
    )


def _format_summaries(records: Sequence[Record], metric: str) -> str:
    """Summarize each subject's ratios, by group and overall."""
    ratios = [
        ratio
        for ratio in compute_ratios(records, metric)
        if ratio.peer.metrics[metric] >= ratio.subject.min_summary_seconds
    ]
    lines = []
    subjects = _group_by(ratios, lambda ratio: ratio.subject.implementation)
    for name, subject_ratios in subjects.items():
        groups = _group_by(subject_ratios, lambda ratio: ratio.subject.group)
        if len(groups) > 1:
            lines += [
                format_summary(f"{name}, {group}", group_ratios)
                for group, group_ratios in groups.items()
            ]
        lines.append(format_summary(name, subject_ratios))
    return "\n".join(lines)


def _format_time_table(records: Sequence[Record], metric: str) -> str:
    cases = _group_by(records, format_case_name)
    subject_count = sum(record.role == Role.SUBJECT for record in records)

    def get_column_name(record: Record) -> str:
        is_only_subject = record.role == Role.SUBJECT and subject_count <= len(cases)
        return "ours" if is_only_subject else record.implementation

    names = list(dict.fromkeys(map(get_column_name, records)))
    has_peers = any(record.role == Role.PEER for record in records)
    rows = []
    for case_name, case_records in cases.items():
        if all(r.status == Status.OK and metric not in r.metrics for r in case_records):
            continue
        by_name = {get_column_name(record): record for record in case_records}
        row = [case_name, *(_format_time(by_name.get(name), metric) for name in names)]
        ratios = [
            _format_ratio(compute_ratio(record, case_records, metric))
            for record in case_records
            if record.role == Role.SUBJECT
        ]
        rows.append([*row, "; ".join(ratios)] if has_peers else row)
    return format_table([metric, *names, *["fastest peer / ours"] * has_peers], rows)


def _format_other_metrics(records: Sequence[Record]) -> str:
    names = dict.fromkeys(name for record in records for name in record.metrics)
    metrics = [name for name in names if name not in RATIO_METRICS]
    records = [r for r in records if any(name in r.metrics for name in metrics)]
    if not records:
        return ""
    if len({record.case for record in records}) == 1:
        return format_table(
            [format_case_name(records[0]), *(r.implementation for r in records)],
            ([name, *(r.metrics.get(name) for r in records)] for name in metrics),
        )
    return format_table(
        ["case", "implementation", *metrics],
        (
            [format_case_name(r), r.implementation, *map(r.metrics.get, metrics)]
            for r in records
        ),
    )


def _format_exclusions(records: Sequence[Record]) -> str:
    lines = [
        f"- {format_case_name(r)}, {r.implementation}: {r.status}: {r.message}"
        for r in records
        if r.status != Status.OK
    ]
    return "\n".join(["Excluded from the ratios:", *lines]) if lines else ""


def format_report(records: Sequence[Record]) -> str:
    """Return the tables and summaries of each suite."""
    sections = []
    for suite, suite_records in _group_by(records, lambda r: r.suite).items():
        sections.append(f"## {suite}")
        for metric in RATIO_METRICS:
            if any(metric in record.metrics for record in suite_records):
                sections.append(_format_time_table(suite_records, metric))
                sections.append(_format_summaries(suite_records, metric))
        sections.append(_format_other_metrics(suite_records))
        sections.append(_format_exclusions(suite_records))
    return "\n\n".join(filter(None, sections)) + "\n"
