"""Continuation: approach a loss through a sequence of easier ones.

Each stage starts from the solution of the previous one and has a loose tolerance. Only
the final stage has to meet `tol`.
"""

from collections.abc import Callable, Iterator

from ..._base.types import Array
from ..._optim.monitor import ConvergenceMonitor
from ..._optim.status import Status
from ..data.design import DesignMatrix
from ..objective.robust_scale import (
    HUBER_THRESHOLD,
    compute_robust_scale,
    compute_untied_scale,
)
from ..preconditioning.problem import LinearProblem
from .scale_search import ScaleSearch

# If most rows are fitted exactly, the scale stops at this fraction of y's scale.
_MIN_RELATIVE_SCALE = 1e-9
# Smoothing follows the cost down to this fraction of the residuals' scale.
_MIN_SMOOTHING_SCALE = _MIN_RELATIVE_SCALE**0.5
# A cost below this fraction of that scale counts as zero: every row is fitted exactly.
_MIN_RELATIVE_COST = 1e-9
# If most of y is one value, a constant model has a scale of zero. Any penalty would
# outweigh the loss, so the scale stops at this fraction of the other values' scale.
_TIED_SCALE = 0.1
# The first stage smooths a breakpoint over this fraction of the residual scale, which
# keeps it well conditioned.
_INITIAL_SMOOTHING_WIDTH = 1e-1
# The last stage's width, which bounds the relative error in the cost.
_FINAL_SMOOTHING_WIDTH = 1e-5

# A problem, and the distance at which its stage ends. That is zero for the last stage.
ContinuationStage = tuple[LinearProblem, float]
# The error of the inner fits prevents a more accurate search for Huber's scale.
_MIN_SCALE_ACCURACY = 1e-9
# Each stage divides the width by this, which keeps its start near its optimum.
_WIDTH_REDUCTION = 10
# The width is at least this multiple of the residuals' rounding error.
_MIN_WIDTH_TO_ROUNDING = 100
# A stage's tolerance over its width, so that it ends within the next stage's width.
_STAGE_TOL_RATIO = 0.01


def run_stages(
    stages: Iterator[ContinuationStage],
    run_solver: Callable[[LinearProblem], Status],
    monitor: ConvergenceMonitor,
    should_switch: Callable[[], bool] | None = None,
) -> tuple[LinearProblem, Status]:
    """Solve the stages in order. Return the last one started, and its status."""
    for problem, stage_tol in stages:
        monitor.start_stage(problem.compute_distance, stage_tol, should_switch)
        status = run_solver(problem)
        if monitor.is_interrupted:
            monitor.abort_stage()
            break
    return problem, status


def generate_huber_stages(
    problem: LinearProblem, monitor: ConvergenceMonitor
) -> Iterator[ContinuationStage]:
    """Yield stages until the scale equals the robust scale of its model's residuals."""
    point = problem.start
    scale = compute_robust_scale(problem.data, point, problem.residual_scale)
    search = start_scale_search(problem, scale, max(monitor.tol, monitor.resolution))
    while not search.is_converged:
        yield make_huber_stage(problem, search.scale, point), search.tolerance
        point = monitor.last_step.point
        search.update(compute_robust_scale(problem.data, point, search.scale))


def start_scale_search(problem: LinearProblem, scale: float, tol: float) -> ScaleSearch:
    min_scale = _MIN_RELATIVE_SCALE * problem.residual_scale
    penalty = problem.objective.penalty
    if (penalty.l1 or penalty.l2) and isinstance(problem.data, DesignMatrix):
        min_scale = max(min_scale, _TIED_SCALE * compute_untied_scale(problem.data))
    return ScaleSearch(scale, min_scale, accuracy=max(tol, _MIN_SCALE_ACCURACY))


def make_huber_stage(
    problem: LinearProblem, scale: float, start: Array
) -> LinearProblem:
    loss = problem.residual_loss._replace(max_derivative=HUBER_THRESHOLD * scale)
    return problem.replace_loss(loss, start=start, residual_scale=scale)


def generate_smoothing_stages(
    problem: LinearProblem, monitor: ConvergenceMonitor
) -> Iterator[ContinuationStage]:
    """Yield stages that smooth the loss's breakpoints over decreasing widths."""
    objective = problem.objective
    min_scale = _MIN_SMOOTHING_SCALE * problem.residual_scale
    scale, point = problem.residual_scale, problem.start
    width, derivative_scale = _INITIAL_SMOOTHING_WIDTH, 1.0
    while True:
        scale = max(compute_robust_scale(problem.data, point, scale), min_scale)
        if objective.penalty(point[1:]):
            # If nearly every row is in the dead zone, only the penalty has a gradient.
            # The convergence test and the smoothing width are rescaled to match it.
            current = objective.evaluate(point)
            relative_cost = (current.cost + current.offset) / scale
            if _MIN_RELATIVE_COST < relative_cost < derivative_scale / _WIDTH_REDUCTION:
                width = _INITIAL_SMOOTHING_WIDTH / relative_cost
                derivative_scale = relative_cost
        # The width cannot be less than the rounding error of the residuals.
        rounding_width = min(
            _MIN_WIDTH_TO_ROUNDING * problem.estimate_residual_error(point) / scale,
            _INITIAL_SMOOTHING_WIDTH,
        )
        final_width = max(_FINAL_SMOOTHING_WIDTH, rounding_width)
        width = max(width, final_width)
        loss = problem.residual_loss._replace(curvature=1 / (width * scale))
        stage = problem.replace_loss(
            loss, start=point, residual_scale=scale, curvature=derivative_scale / scale
        )
        if width < 2 * final_width:
            yield stage, 0.0
            return
        yield stage, _STAGE_TOL_RATIO * width * derivative_scale
        point, width = monitor.last_step.point, width / _WIDTH_REDUCTION
