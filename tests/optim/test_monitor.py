"""The status that the monitor returns for each way in which a run can end."""

import math
import re
from pathlib import Path

import numpy as np
import pytest

import sklearn_gd
from sklearn_gd._optim.monitor import ConvergenceMonitor, EvaluatedPoint, StoppingRule
from sklearn_gd._optim.status import Status


@pytest.mark.parametrize(
    ("distances", "options", "expected_status", "expected_n_steps"),
    [
        ([1, 1e-9, 1e-10], {}, Status.CONVERGED, 2),
        ([1, 1e-5], {}, Status.CONVERGED, 2),  # It stalls within the resolution.
        ([1, 0.5], {}, Status.STALLED, 2),
        ([1] * 9, {}, Status.ITERATION_LIMIT, 5),
        ([1] * 9, {"deadline": -math.inf}, Status.TIME_LIMIT, 1),
        ([1] * 9, {"callback": lambda _: True}, Status.STOPPED, 1),
        ([1] * 9, {"should_switch": lambda: True}, Status.UNFINISHED, 1),
        ([1, 1e-9, 1e-10], {"stage_tol": 0.1}, Status.UNFINISHED, 2),
    ],
)
def test_run_returns_status(distances, options, expected_status, expected_n_steps):
    stopping = StoppingRule(
        1e-8, 1, 5, options.get("deadline", math.inf), 5, False, False
    )
    monitor = ConvergenceMonitor(stopping, 1e-4, callback=options.get("callback"))
    monitor.start_stage(
        lambda step: step.cost,
        options.get("stage_tol", 0),
        options.get("should_switch"),
    )
    steps = (
        EvaluatedPoint(np.zeros(1), distance, np.zeros(1)) for distance in distances
    )
    assert monitor.run(steps) is expected_status
    assert len(monitor.costs) == expected_n_steps


def test_no_module_assigns_monitor_attributes():
    assignment = re.compile(
        r"^\s*([\w.]+, )*monitor\.\w+(, [\w.]+)* \S?= ", re.MULTILINE
    )
    root = Path(sklearn_gd.__file__).parent
    paths = [*root.glob("_linear/**/*.py"), *root.glob("_optim/*.py")]
    assert not [path.name for path in paths if assignment.search(path.read_text())]
