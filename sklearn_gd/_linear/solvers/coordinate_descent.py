"""The solver "cd": coordinate descent on a sequence of working sets."""

from collections.abc import Iterator

import numpy as np

from ..._optim.monitor import ConvergenceMonitor, EvaluatedPoint
from ..._optim.status import Status
from ..preconditioning.problem import LinearProblem
from . import newton
from .settings import RegressionSettings
from .working_set import (
    FeatureWorkingSet,
    compute_absolute_tol,
    compute_kkt_violations,
    select_candidates,
)

# If some KKT violators are outside the working set, its subproblem is solved only to
# this fraction of the entering features' violation, as the next iteration adds more.
_INNER_TOL_RATIO = 0.03


def run_coordinate_descent(
    problem: LinearProblem, monitor: ConvergenceMonitor, _: RegressionSettings
) -> Status:
    return monitor.run(_generate_steps(problem, monitor))


def _generate_steps(
    problem: LinearProblem, monitor: ConvergenceMonitor
) -> Iterator[EvaluatedPoint]:
    objective, columns, tol = problem.objective, problem.columns, monitor.tol
    penalty, working_set = objective.penalty, FeatureWorkingSet(objective.data, columns)
    current = objective.evaluate(problem.start)
    previous_distance = np.inf
    has_collinear = False
    while True:
        coef, gradient = current.point[1:], columns.center_gradient(current.gradient)
        violations = compute_kkt_violations(penalty, columns, coef, gradient)
        features = select_candidates(violations)
        inner_tol = compute_absolute_tol(problem, current.point, tol)
        if len(features) < np.count_nonzero(violations > 0):
            entering = features[coef[features] == 0]
            loose_tol = _INNER_TOL_RATIO * np.linalg.norm(
                np.maximum(violations[entering], 0)
            )
            inner_tol = max(inner_tol, float(loose_tol))

        working_set.add_features(features, coef)
        working_set.set_start(coef, gradient - penalty.l2_strengths * coef)
        previous = current
        current = objective.evaluate(working_set.solve_subproblem(penalty, inner_tol))
        # Along nearly collinear columns, sweeps converge slowly or stop too early.
        has_collinear |= working_set.has_reached_max_sweeps or (
            problem.compute_distance(current) <= tol
            and not newton.is_gap_closed(problem, current, tol)
        )
        if has_collinear:
            current = newton.take_block_step(problem, current)
        yield current
        if current.cost >= previous.cost and monitor.distance >= previous_distance:
            return
        previous_distance = monitor.distance
