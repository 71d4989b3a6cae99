"""The runner and the command line, with real worker processes."""

import re
import shlex
import sys
from dataclasses import replace

import pytest

from benchmarks.harness.cli import main, parse_arguments
from benchmarks.harness.data.dataset import define_generated_data
from benchmarks.harness.data.generators import generate_classification
from benchmarks.harness.definitions import Case, Role, define_peer, load_suites
from benchmarks.harness.environment import REPOSITORY_ROOT
from benchmarks.harness.optimality import check_kernel_classifier
from benchmarks.harness.probes import collect_multipliers, time_fit
from benchmarks.harness.results import Record, Status, load_run
from benchmarks.harness.runner import Measurement, Runner, select_cases, update_statuses

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="The harness is POSIX.")

# A peer whose fit on more than the 40 initialization rows never returns.
BLOCKING_MODULE = """
import signal

class Estimator:
    def fit(self, X, y):
        if len(y) > 40:
            signal.pause()
"""


def test_run_saves_checked_results_with_counts_and_environment(tmp_path, capsys):
    path = tmp_path / "run.json"
    arguments = ["run", "kernel", "--only", "svmguide1", "--quick"]
    assert main([*arguments, "--output", str(path)]) == 0
    assert "[generated stand-in]" in capsys.readouterr().out
    run = load_run(path)
    ours, peer = run.records
    assert ours.status == peer.status == Status.OK
    assert ours.metrics["kernel_entries"] > 0
    assert ours.metrics["solver_steps"] > 0
    assert ours.metrics["dual_objective"] == pytest.approx(
        peer.metrics["dual_objective"], rel=1e-4
    )
    assert {"python", "numba", "scikit-learn"} <= set(run.metadata["versions"])
    assert run.metadata["hardware"]["core_count"] >= 1
    assert main(["compare", str(path), str(path)]) == 0


def test_runner_assigns_a_status_to_each_kind_of_failure(tmp_path):
    (tmp_path / "blocking.py").write_text(BLOCKING_MODULE)
    converged = define_peer("converged", "sklearn.svm:SVC")
    implementations = [
        replace(converged, name="invalid", parameters={"C": -1}),
        replace(converged, name="warning", parameters={"max_iter": 1}),
        replace(converged, name="large gap", parameters={"tol": 1.5}),
        converged,
    ]
    blocking = replace(
        converged,
        class_path="blocking:Estimator",
        environment_variables={"PYTHONPATH": str(tmp_path)},
    )
    data = define_generated_data("data", generate_classification, 200, 6)
    probes = (time_fit, collect_multipliers)
    case = Case("case", data, implementations, probes, check_kernel_classifier)
    with Runner(parse_arguments(["run", "core", "--quick"])) as runner:
        records = runner.run_case("suite", case)
        records += runner.run_case(
            "suite", Case("case", data, [blocking], peer_timeout=0.01)
        )
    assert [record.status for record in records] == [
        Status.FAILED,
        Status.NOT_CONVERGED,
        Status.NOT_CONVERGED,
        Status.OK,
        Status.TIMEOUT,
    ]
    assert "ConvergenceWarning" in records[1].message
    assert records[2].message.startswith("kkt_gap=")


def test_baseline_runner_imports_the_other_checkout(tmp_path):
    (tmp_path / "sklearn_gd").mkdir()
    (tmp_path / "sklearn_gd" / "__init__.py").write_text("raise OSError('baseline')")
    options = parse_arguments(["run", "core", "--quick"])
    case = next(select_cases(load_suites()["core"], options))
    with Runner(options, checkout=tmp_path) as runner:
        (record,) = runner.run_case("core", case)
    assert record.message == "OSError: baseline"


def test_objectives_are_compared_with_the_lowest():
    measurements = [
        Measurement(
            Record(
                "suite", "case", "name", Role.PEER, {}, metrics={"objective": value}
            ),
            limits={"objective_excess": 1e-6},
        )
        for value in (float("nan"), 2.1, 2.0, 2.0000001)
    ]
    update_statuses(measurements)
    is_converged = [m.record.status == Status.OK for m in measurements]
    assert is_converged == [False, False, True, True]


@pytest.mark.parametrize("name", load_suites())
def test_case_names_are_unique(name):
    cases = select_cases(load_suites()[name], parse_arguments(["list", name]))
    names = [case.name for case in cases]
    assert 0 < len(names) == len(set(names))


def test_documented_commands_parse_and_select_cases():
    paths = [*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/*.md")]
    text = "\n".join(path.read_text() for path in paths)
    commands = re.findall(r"python -m benchmarks (run [^`\n#]*)", text)
    assert commands
    for command in commands:
        # The directories and interpreters in the examples do not exist here.
        command = re.sub(r"--(data|peers|installed|baseline) \S+", "", command)
        options = parse_arguments(["list", *shlex.split(command)[1:]])
        for name in options.suites:
            assert list(select_cases(load_suites()[name], options)), command


def test_only_the_instrumentation_imports_private_names():
    paths = (REPOSITORY_ROOT / "benchmarks").rglob("*.py")
    names = [path.name for path in paths if "sklearn_gd._" in path.read_text()]
    assert names == ["instrumentation.py"]
