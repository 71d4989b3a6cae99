"""The solvers whose steps use every row, which adapt the methods of `_optim`."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..._base.types import Array
from ..._optim import scipy_methods
from ..._optim.descent import (
    generate_cg_steps,
    generate_descent_steps,
    generate_nonlinear_cg_steps,
)
from ..._optim.monitor import ConvergenceMonitor, EvaluatedPoint
from ..._optim.status import Status
from ..data.design import DesignMatrix
from ..preconditioning.preconditioner import PreconditionerKind
from ..preconditioning.problem import LinearProblem
from ..preconditioning.row_factor import make_sparse_row_axes
from .proximal import generate_nesterov_steps
from .settings import RegressionSettings

# The Gram matrix of this number of rows takes half a gigabyte.
_MAX_ROW_FACTOR = 8000
# n_rows^3 / n_entries divided by this is the number of steps that take about a quarter
# of the time of the row factorization.
_ROW_FACTOR_COST_DIVISOR = 1500
# Well conditioned problems converge within this number of steps, without a factor.
_MIN_UNSCALED_STEPS = 200
# Half of the default max_iter, which leaves enough steps after the factorization.
_MAX_UNSCALED_STEPS = 5000


def run_gradient_descent(
    problem: LinearProblem, monitor: ConvergenceMonitor, settings: RegressionSettings
) -> Status:
    """Iterate w <- w - rate * gradient + momentum * (the previous step)."""
    rate = _choose_rate(problem, monitor, stability_limit=2 * (1 + settings.momentum))
    operators = problem.objective.evaluate, problem.coordinates.precondition
    return monitor.run(
        generate_descent_steps(*operators, problem.start, rate, settings.momentum)
    )


def run_nesterov(
    problem: LinearProblem, monitor: ConvergenceMonitor, _: RegressionSettings
) -> Status:
    """Run Nesterov's method, whose momentum narrows the range of stable rates."""
    rate = _choose_rate(problem, monitor, stability_limit=4 / 3)
    return monitor.run(generate_nesterov_steps(problem, rate))


def run_conjugate_gradients(
    problem: LinearProblem, monitor: ConvergenceMonitor, settings: RegressionSettings
) -> Status:
    data, steps = problem.data, _generate_conjugate_steps(problem)
    is_unscaled = (
        problem.preconditioner.kind is PreconditionerKind.UNIFORM and data.is_sparse
    )
    if is_unscaled and settings.is_least_squares and data.n_rows <= _MAX_ROW_FACTOR:
        steps = _whiten_if_slow(problem, steps)
    return monitor.run(steps)


def _generate_conjugate_steps(problem: LinearProblem) -> Iterator[EvaluatedPoint]:
    objective, start = problem.objective, problem.start
    evaluate, precondition = objective.evaluate, problem.coordinates.precondition
    if not objective.loss.is_squared_error:
        return generate_nonlinear_cg_steps(evaluate, precondition, start)
    return generate_cg_steps(evaluate, objective.multiply_hessian, precondition, start)


def _whiten_if_slow(
    problem: LinearProblem, steps: Iterator[EvaluatedPoint]
) -> Iterator[EvaluatedPoint]:
    """Yield `steps`; if they converge slowly, continue with a row factorization.

    Scaling the features is not an option, as it would lose the minimum-norm solution.
    """
    data = problem.data
    assert isinstance(data, DesignMatrix)
    factor_cost = data.n_rows**3 / _ROW_FACTOR_COST_DIVISOR / (1 + data.n_entries)
    max_unscaled_steps = np.clip(factor_cost, _MIN_UNSCALED_STEPS, _MAX_UNSCALED_STEPS)
    for n_steps, current in enumerate(steps):
        yield current
        if n_steps >= max_unscaled_steps:
            whitened = replace(problem.coordinates, axes=make_sparse_row_axes(data))
            problem = replace(problem, coordinates=whitened, start=current.point)
            yield from _generate_conjugate_steps(problem)
            return


def run_normal_equations(
    problem: LinearProblem, monitor: ConvergenceMonitor, _: RegressionSettings
) -> Status:
    """Solve H w = X'y. The whitening preconditioner is the inverse of H."""
    current = problem.objective.evaluate(problem.coordinates.origin)
    # Two steps of iterative refinement follow the first solve.
    for _iteration in range(3):
        correction = problem.coordinates.precondition(current.gradient)
        current = problem.objective.evaluate(current.point - correction)
    monitor.record_step(current)
    return monitor.report_stall()


def run_lbfgs(
    problem: LinearProblem, monitor: ConvergenceMonitor, _: RegressionSettings
) -> Status:
    scaled = _scale_objective(problem)
    if problem.objective.penalty.is_nonsmooth:
        scaled = _split_by_sign(scaled, problem)
    return scipy_methods.minimize_lbfgs(scaled, monitor)


def run_nelder_mead(
    problem: LinearProblem, monitor: ConvergenceMonitor, _: RegressionSettings
) -> Status:
    return scipy_methods.minimize_nelder_mead(_scale_objective(problem), monitor)


def run_annealing(
    problem: LinearProblem, monitor: ConvergenceMonitor, settings: RegressionSettings
) -> Status:
    return scipy_methods.minimize_annealing(
        _scale_objective(problem), monitor, settings.rng
    )


def _choose_rate(
    problem: LinearProblem, monitor: ConvergenceMonitor, stability_limit: float
) -> float:
    """Return the automatic rate, or check `learning_rate` for stability."""
    if problem.learning_rate is None:
        return problem.compute_automatic_rate()
    curvature = problem.compute_largest_curvature()
    if problem.learning_rate * curvature >= stability_limit:
        monitor.report_divergence(
            f"learning_rate={problem.learning_rate:g} diverges on this data: the "
            f"largest stable rate is {_round_down(stability_limit / curvature):.4g}. "
            "Use a smaller one, or learning_rate='auto'."
        )
    return problem.learning_rate


def _round_down(value: float) -> float:
    """Round to four digits, strictly below `value`, so that the result is stable."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 3)
    return (math.ceil(value / unit) - 1) * unit


def _scale_objective(problem: LinearProblem) -> scipy_methods.ScaledObjective:
    """Scale positions and costs by the scale of y, as SciPy's constants assume."""
    coordinates, start = problem.coordinates.locate_point(problem.start)
    unit, derivative_unit = problem.residual_scale, problem.derivative_scale

    # The monitor requests the point that SciPy has just evaluated.
    @functools.lru_cache(maxsize=1)
    def evaluate(position: bytes) -> EvaluatedPoint:
        point = coordinates.get_point(unit * np.frombuffer(position))
        return problem.objective.evaluate(point)

    def evaluate_position(position: Array) -> EvaluatedPoint:
        return evaluate(position.tobytes())

    def compute_cost_and_gradient(position: Array) -> tuple[float, Array]:
        step = evaluate_position(position)
        gradient = coordinates.map_gradient(step.gradient)
        return step.cost / (unit * derivative_unit), gradient / derivative_unit

    return scipy_methods.ScaledObjective(
        start / unit, compute_cost_and_gradient, evaluate_position
    )


def _split_by_sign(
    scaled: scipy_methods.ScaledObjective, problem: LinearProblem
) -> scipy_methods.ScaledObjective:
    """Write each coefficient as u - v with u, v >= 0, so that |w| = u + v is smooth."""
    penalty, size = problem.objective.penalty, scaled.size
    n_intercepts = problem.coordinates.n_intercepts
    scaled_l1 = (
        penalty.l1_strengths * problem.coordinates.axes / problem.derivative_scale
    )
    penalties = np.append(np.zeros(n_intercepts), scaled_l1)

    def compute_cost_and_gradient(split_position: Array) -> tuple[float, Array]:
        u, v = split_position[:size], split_position[size:]
        cost, gradient = scaled.compute_cost_and_gradient(u - v)
        overlap = 2 * float(penalties @ np.minimum(u, v))
        return cost + overlap, np.append(penalties + gradient, penalties - gradient)

    def evaluate_position(split_position: Array) -> EvaluatedPoint:
        return scaled.evaluate_position(split_position[:size] - split_position[size:])

    bounds = np.tile([0, np.inf], (2 * size, 1))
    bounds[:n_intercepts, 0] = -np.inf
    bounds[size : 2 * size if penalty.positive else size + n_intercepts, 1] = 0
    start = np.clip(np.append(scaled.start, -scaled.start), *bounds.T)
    return scipy_methods.ScaledObjective(
        start, compute_cost_and_gradient, evaluate_position, bounds
    )
