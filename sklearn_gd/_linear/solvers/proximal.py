"""Proximal gradient steps, with or without Nesterov's momentum."""

import functools
from collections.abc import Iterator

from ..._base.types import Array
from ..._optim.accelerated import generate_accelerated_steps
from ..._optim.monitor import EvaluatedPoint
from ..preconditioning.problem import LinearProblem


def generate_nesterov_steps(
    problem: LinearProblem, rate: float
) -> Iterator[EvaluatedPoint]:
    """Yield the steps of Nesterov's method, indefinitely."""
    objective = problem.objective
    initial = objective.evaluate(problem.start)
    coordinates, start = problem.coordinates.locate_point(initial.point)
    latest = previous = start, coordinates.map_gradient(initial.gradient)

    def compute_gradient(extrapolated: Array) -> Array:
        if not objective.loss.is_squared_error:
            step = objective.evaluate(coordinates.get_point(extrapolated))
            return coordinates.map_gradient(step.gradient)
        # The extrapolated point is collinear with the last two points, and the gradient
        # of a quadratic is linear along that line. This halves the passes over X.
        displacement = latest[0] - previous[0]
        extrapolation = (
            (extrapolated - latest[0])
            @ displacement
            / (displacement @ displacement or 1.0)
        )
        return latest[1] + extrapolation * (latest[1] - previous[1])

    apply_proximal = functools.partial(_apply_proximal, problem, rate)
    for position in generate_accelerated_steps(
        compute_gradient, apply_proximal, start, rate
    ):
        current = objective.evaluate(coordinates.get_point(position))
        previous = latest
        latest = (position, coordinates.map_gradient(current.gradient))
        yield current


def take_proximal_step(
    problem: LinearProblem, rate: float, current: EvaluatedPoint
) -> EvaluatedPoint:
    """Take one proximal gradient step, without momentum."""
    coordinates, position = problem.coordinates.locate_point(current.point)
    gradient = coordinates.map_gradient(current.gradient)
    position = _apply_proximal(problem, rate, position - rate * gradient)
    return problem.objective.evaluate(coordinates.get_point(position))


def _apply_proximal(problem: LinearProblem, rate: float, position: Array) -> Array:
    penalty, coordinates = problem.objective.penalty, problem.coordinates
    if penalty.is_nonsmooth:
        coef_position = position[coordinates.n_intercepts :]
        coef_position[:] = penalty.soft_threshold(
            coef_position, rate * penalty.l1_strengths * coordinates.axes
        )
    return position
