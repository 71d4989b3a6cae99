"""Saved results, ratios and the comparison of two runs, on fixed numbers."""

import json
import math

import numpy as np
import pytest

from benchmarks.harness.cli import main
from benchmarks.harness.comparison import compare_runs
from benchmarks.harness.definitions import Role
from benchmarks.harness.report import compute_ratios, format_report
from benchmarks.harness.results import Record, Run, Status, load_run, save_run

METRICS = {"fit_seconds": 1.0, "kernel_entries": 1000, "fit_peak_mb": 100.0}


def make_record(name="ours", origin="real", status=Status.OK, **metrics):
    role = Role.SUBJECT if name == "ours" else Role.PEER
    data = {"origin": origin, "scale": 1.0}
    return Record("suite", "case", name, role, data, status=status, metrics=metrics)


def make_run(**overrides):
    return Run({}, [make_record(**METRICS | overrides)])


def test_json_round_trip_preserves_records(tmp_path):
    run = Run({"versions": {"numpy": "2"}}, [make_record(**METRICS)])
    save_run(run, tmp_path / "new" / "run.json")
    assert load_run(tmp_path / "new" / "run.json") == run


def test_numpy_and_nonfinite_values_are_saved_as_strict_json(tmp_path):
    record = make_record(solver_steps=np.int64(3), kkt_gap=math.nan)
    record.parameters = {"alphas": np.array([1.0, np.inf])}
    save_run(Run({}, [record]), tmp_path / "run.json")
    content = json.loads(
        (tmp_path / "run.json").read_text(), parse_constant=pytest.fail
    )
    assert content["records"][0]["metrics"] == {"solver_steps": 3, "kkt_gap": None}
    assert content["records"][0]["parameters"] == {"alphas": [1.0, None]}


@pytest.mark.parametrize("text", ['{"format_version": 0}', "[]", "not JSON"])
def test_unknown_format_is_rejected(tmp_path, text):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(ValueError, match="expected"):
        load_run(tmp_path / "run.json")


@pytest.mark.parametrize(
    ("overrides", "expected_count"),
    [
        ({}, 0),
        ({"fit_seconds": 1.05}, 0),
        ({"fit_seconds": 0.5, "kernel_entries": 999}, 0),
        ({"fit_seconds": 1.2}, 1),
        ({"kernel_entries": 1001}, 1),
        ({"fit_peak_mb": 200.0}, 1),
        ({"status": Status.NOT_CONVERGED}, 1),
        ({"status": Status.FAILED}, 1),
    ],
)
def test_comparison_counts_regressions(overrides, expected_count):
    comparison = compare_runs(make_run(), make_run(**overrides))
    assert comparison.regression_count == expected_count


def test_stand_in_is_not_compared_with_real_data():
    comparison = compare_runs(make_run(), make_run(origin="stand-in"))
    assert not comparison.changes
    assert "not compared" in comparison.notes[0]


def test_comparison_notes_other_hardware_and_missing_cases():
    before = Run({"hardware": {"core_count": 2}}, make_run().records)
    notes = compare_runs(before, Run({"hardware": {"core_count": 16}})).notes
    assert "core_count was 2 and is 16" in notes[0]
    assert "only in the first run" in notes[1]


def test_compare_command_sets_exit_status(tmp_path, capsys):
    runs = {"fast": make_run(), "slow": make_run(fit_seconds=1.5), "empty": Run({})}
    for name, run in runs.items():
        save_run(run, tmp_path / name)
    fast, slow, empty = (str(tmp_path / name) for name in runs)
    assert main(["compare", fast, slow]) == 1
    assert "+50.0% | REGRESSION" in capsys.readouterr().out
    assert main(["compare", slow, fast]) == 0
    assert main(["compare", fast, slow, "--tolerance", "0.6"]) == 0
    with pytest.raises(SystemExit, match="0 comparable metrics"):
        main(["compare", fast, empty])


@pytest.mark.parametrize(
    "status", [Status.NOT_CONVERGED, Status.TIMEOUT, Status.FAILED]
)
def test_only_converged_implementations_give_a_ratio(status):
    ours, slow_peer = make_record(fit_seconds=1.0), make_record("slow", fit_seconds=6.0)
    excluded = make_record("fast", status=status, fit_seconds=0.1)
    assert compute_ratios([ours, excluded], "fit_seconds") == []
    (ratio,) = compute_ratios([ours, excluded, slow_peer], "fit_seconds")
    assert ratio.value == 6.0
    ours.status = status
    assert compute_ratios([ours, slow_peer], "fit_seconds") == []


def test_report_labels_stand_ins():
    records = [make_record(n, "stand-in", fit_seconds=1.0) for n in ("ours", "peer")]
    report = format_report(records)
    assert "| case [generated stand-in] |" in report
    assert "(1 on generated stand-ins)" in report
