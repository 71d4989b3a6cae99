"""The fit itself: from data and settings to a result for each target."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from .._base.types import Array
from .._optim.monitor import ConvergenceMonitor
from .._optim.status import Status
from .data.dataset import Dataset
from .objective.objective import Objective, convert_to_model, convert_to_point
from .objective.penalty import Penalty
from .preconditioning.column_statistics import ColumnStatistics
from .preconditioning.preconditioner import (
    Preconditioner,
    PreconditionerKind,
    build_preconditioner,
    choose_preconditioner,
)
from .preconditioning.problem import LinearProblem, make_problem
from .solvers import batched_ridge, newton
from .solvers.continuation import (
    ContinuationStage,
    generate_huber_stages,
    generate_smoothing_stages,
    run_stages,
)
from .solvers.mean_shift import should_use_mean_shift, solve_by_continuation
from .solvers.registry import REGRESSION_SOLVERS
from .solvers.settings import RegressionSettings

# Called after each step with a target's index, shift and monitor. True ends the fit.
StepCallback: TypeAlias = Callable[[int, Array, ConvergenceMonitor], bool]

# Near a breakpoint, comparing costs cannot reduce the gradient norm below this.
_BREAKPOINT_RESOLUTION = 1e-3
# After this many gradient steps, a Huber fit on few rows is solved as a lasso.
_MAX_HUBER_STEPS = 200


@dataclass(frozen=True, kw_only=True)
class RegressionResult:
    """The fit of one target, or of a batch. A model is [intercept, coefficients]."""

    point: Array  # For a batch, one row for each target.
    gradient: Array | None = None  # Of the cost without its L1 term, at the last step.
    status: Status
    used_mean_shift: bool = False
    distance: float = 0.0  # From the optimum, in the units of `tol`.
    divergence_message: str | None = None  # Set if the learning rate is unstable.
    objective: Objective  # With Huber's final threshold, and the R factor if any.
    preconditioner_kind: PreconditionerKind
    columns: ColumnStatistics
    costs: list[float]
    distances: list[float]
    validation_losses: list[float] = field(default_factory=list)
    best_iter: int = 0
    # The initial model, and the model after each step.
    path: Array | None = None

    @property
    def model(self) -> Array:
        return convert_to_model(self.point, self.objective.data.shift)


def choose_preconditioner_for_solver(
    data: Dataset, settings: RegressionSettings, is_shared: bool = False
) -> PreconditionerKind:
    """Choose the kind for one fit, or with `is_shared` for a path of fits."""
    solver, penalty = REGRESSION_SOLVERS[settings.solver], settings.penalty
    if solver.handles_breakpoints and penalty.is_nonsmooth:
        # In an interior-point step, the penalty acts as a non-uniform L2 term.
        penalty = Penalty(0.0, 1.0, factors=np.ones(data.n_features))
    return choose_preconditioner(
        data, penalty, settings.is_least_squares, solver.needs_factor, is_shared
    )


def fit_targets(
    data: Dataset,
    settings: RegressionSettings,
    *,
    starts: Array | None = None,
    validation: Dataset | None = None,
    on_step: StepCallback | None = None,
    preconditioner: Preconditioner | None = None,
) -> list[RegressionResult]:
    """Fit each target, from the models `starts` and with `preconditioner`, if given."""
    if preconditioner is None:
        kind = choose_preconditioner_for_solver(data, settings)
        preconditioner = build_preconditioner(kind, data, settings.penalty.min_l2)
    needs_steps = validation or on_step or settings.stopping.store_path
    if not needs_steps and (result := _solve_batch(data, preconditioner, settings)):
        return [result]
    validation_by_target = validation.split_targets() if validation else None
    results = []
    for target, target_data in enumerate(data.split_targets()):
        monitor = _make_monitor(
            settings,
            next(validation_by_target) if validation_by_target else None,
            partial(on_step, target, target_data.shift) if on_step else None,
        )
        start = (
            None
            if starts is None
            else convert_to_point(starts[target], target_data.shift)
        )
        target_preconditioner = preconditioner.select_target(target)
        results.append(
            fit_single_target(
                target_data, target_preconditioner, settings, start, monitor
            )
        )
    return results


def _solve_batch(
    data: Dataset, preconditioner: Preconditioner, settings: RegressionSettings
) -> RegressionResult | None:
    """Fit all targets in one batch. Return None if they need separate solves."""
    stopping, penalty = settings.stopping, settings.penalty
    allows_batch_steps = (
        stopping.min_iter < batched_ridge.MAX_BATCHED_STEPS <= stopping.max_iter
    )
    is_direct = settings.is_least_squares and preconditioner.is_whitening
    if not (
        data.n_targets > 1
        and settings.solver == "cg"
        and is_direct
        and allows_batch_steps
    ):
        return None
    compressed_data = preconditioner.compress(data)
    points, costs, distances = batched_ridge.solve_targets(
        compressed_data, preconditioner, penalty.l2_strengths, stopping.tol
    )
    if distances[-1].max() > stopping.tol:
        return None
    return RegressionResult(
        point=points,
        status=Status.CONVERGED,
        objective=Objective(compressed_data, settings.loss, penalty),
        preconditioner_kind=preconditioner.kind,
        columns=preconditioner.columns,
        costs=costs.sum(axis=1).tolist(),
        distances=distances.max(axis=1).tolist(),
    )


def fit_single_target(
    data: Dataset,
    preconditioner: Preconditioner,
    settings: RegressionSettings,
    start: Array | None = None,
    monitor: ConvergenceMonitor | None = None,
) -> RegressionResult:
    """Fit one target. Fits with other L1 penalties can share the preconditioner."""
    monitor = monitor or _make_monitor(settings)
    problem = make_problem(
        Objective(data, settings.loss, settings.penalty),
        preconditioner,
        start=start,
        learning_rate=settings.learning_rate,
        is_least_squares=settings.is_least_squares,
        is_robust=settings.is_robust,
        is_stochastic=REGRESSION_SOLVERS[settings.solver].is_stochastic,
    )
    with np.errstate(over="ignore", invalid="ignore"):  # The monitor reports it.
        last_stage, status, used_mean_shift = _minimize_problem(
            problem, settings, monitor
        )
    path = None
    if monitor.points:
        path = convert_to_model(np.array([problem.start, *monitor.points]), data.shift)
    return RegressionResult(
        point=monitor.best_point,
        gradient=monitor.last_step.gradient,
        status=status,
        distance=monitor.distance,
        divergence_message=monitor.divergence_message,
        objective=last_stage.objective,
        preconditioner_kind=preconditioner.kind,
        columns=problem.columns,
        costs=monitor.costs,
        distances=monitor.distances,
        validation_losses=monitor.validation_losses,
        best_iter=monitor.best_iter,
        path=path,
        used_mean_shift=used_mean_shift,
    )


def _minimize_problem(
    problem: LinearProblem, settings: RegressionSettings, monitor: ConvergenceMonitor
) -> tuple[LinearProblem, Status, bool]:
    """Run the solver, verify its solution, and refine it by Newton steps if needed.

    Return the last stage, the status, and whether `mean_shift` found the solution.
    """
    solver, stopping = REGRESSION_SOLVERS[settings.solver], settings.stopping
    if solver.handles_breakpoints:
        return problem, solver.run(problem, monitor, settings), False
    # With a numeric rate, random batches or `tol=None`, the user expects only the
    # named solver's steps.
    may_switch = settings.learning_rate is None and not solver.is_stochastic
    may_switch &= stopping.min_iter < stopping.max_iter
    may_refine = may_switch and settings.penalty.is_nonsmooth
    needs_newton = (
        partial(newton.should_switch_to_newton, problem, monitor)
        if may_refine
        else None
    )

    def run_solver(stage: LinearProblem) -> Status:
        return solver.run(stage, monitor, settings)

    def exceeds_huber_steps() -> bool:
        return len(monitor.costs) >= _MAX_HUBER_STEPS

    def restart_stages() -> Iterator[ContinuationStage]:
        restarted = replace(problem, start=monitor.last_step.point)
        return _make_stages(restarted, settings, monitor)

    def can_continue(status: Status) -> bool:
        return status is not Status.CONVERGED and not monitor.is_limit_reached

    stages, solved = _make_stages(problem, settings, monitor), None
    is_default_solver = may_switch and settings.solver in ("cg", "lbfgs")
    if is_default_solver and should_use_mean_shift(problem.data, settings):
        stage, status = run_stages(stages, run_solver, monitor, exceeds_huber_steps)
        if exceeds_huber_steps() and can_continue(status):
            solved = solve_by_continuation(
                problem, settings, lambda: monitor.is_timed_out
            )
            stages = iter([(solved, 0.0)]) if solved else restart_stages()
            stage, status = run_stages(stages, run_solver, monitor, needs_newton)
    else:
        stage, status = run_stages(stages, run_solver, monitor, needs_newton)

    status = _verify_status(stage, status, settings, monitor)
    if may_refine and can_continue(status):
        run_newton = partial(newton.refine_solution, monitor=monitor)
        stage, status = run_stages(restart_stages(), run_newton, monitor)
    # The deadline can pass after a solver has ended in order to switch methods.
    status = monitor.status if status is Status.UNFINISHED else status
    return stage, status, solved is not None


def _verify_status(
    stage: LinearProblem,
    status: Status,
    settings: RegressionSettings,
    monitor: ConvergenceMonitor,
) -> Status:
    """Check `status` by a Newton step, where the gradient alone can mislead."""
    is_converged = status is Status.CONVERGED
    if not REGRESSION_SOLVERS[settings.solver].is_stochastic:
        if settings.penalty.is_nonsmooth if is_converged else monitor.is_stalled:
            return newton.verify_solution(stage, monitor)
    elif is_converged and settings.is_robust:
        final_stage = replace(stage, start=monitor.last_step.point)
        if settings.loss.is_piecewise_linear:
            final_stage, _ = next(generate_smoothing_stages(final_stage, monitor))
        return newton.verify_stochastic_solution(final_stage, monitor)
    return status


def _make_stages(
    problem: LinearProblem, settings: RegressionSettings, monitor: ConvergenceMonitor
) -> Iterator[ContinuationStage]:
    if settings.tunes_threshold:
        return generate_huber_stages(problem, monitor)
    if (
        settings.loss.is_piecewise_linear
        and not REGRESSION_SOLVERS[settings.solver].is_stochastic
    ):
        return generate_smoothing_stages(problem, monitor)
    return iter([(problem, 0.0)])


def _make_monitor(
    settings: RegressionSettings,
    validation: Dataset | None = None,
    on_step: Callable[[ConvergenceMonitor], bool] | None = None,
) -> ConvergenceMonitor:
    solver = REGRESSION_SOLVERS[settings.solver]
    resolution = solver.resolution
    if settings.loss.is_piecewise_linear and not solver.handles_breakpoints:
        # A stochastic solver's gradient does not vanish there at all.
        resolution = math.inf if solver.is_stochastic else _BREAKPOINT_RESOLUTION
    if validation is None:
        return ConvergenceMonitor(settings.stopping, resolution, None, on_step)
    objective = Objective(validation, settings.validation_loss, settings.penalty)

    def compute_validation_loss(point: Array) -> float:
        return objective.evaluate_loss(point).cost

    return ConvergenceMonitor(
        settings.stopping, resolution, compute_validation_loss, on_step
    )
