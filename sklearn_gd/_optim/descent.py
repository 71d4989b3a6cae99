"""Gradient descent and conjugate gradients.

Both take a preconditioner, which maps a gradient to the direction of steepest ascent in
better conditioned coordinates. See Hestenes and Stiefel, "Methods of conjugate
gradients for solving linear systems" (1952), and Nocedal and Wright, "Numerical
Optimization" (2006).
"""

import itertools
import math
from collections.abc import Callable, Iterator

from .._base.types import Array
from .monitor import EvaluatedPoint

# An updated gradient keeps the rounding errors of its larger predecessors, so it is
# recomputed whenever its squared norm has fallen by this factor.
_RECOMPUTE_RATIO = 1e-8
# A gradient norm below this fraction of sqrt(initial cost) is mostly rounding error.
# With a singular Hessian, further conjugate steps along it would diverge.
CONJUGATE_RESOLUTION = 1e-12
# Enough trials to change the step length by many orders of magnitude.
_MAX_LINE_SEARCH_TRIALS = 60
# The constant of the strong Wolfe curvature condition. Conjugacy needs a small one.
_WOLFE_CURVATURE_RATIO = 0.2
# A secant step stays this fraction away from the bracket's ends, so that it shrinks.
# Without a bracket, the step length grows by at most the reciprocal.
_SECANT_SAFEGUARD = 0.1


def generate_descent_steps(
    evaluate: Callable[[Array], EvaluatedPoint],
    precondition: Callable[[Array], Array],
    start: Array,
    learning_rate: float,
    momentum: float,
) -> Iterator[EvaluatedPoint]:
    """Yield steps of gradient descent with heavy-ball momentum, indefinitely."""
    current, velocity = evaluate(start), 0 * start
    while True:
        velocity = momentum * velocity - learning_rate * precondition(current.gradient)
        current = evaluate(current.point + velocity)
        yield current


def generate_cg_steps(
    evaluate: Callable[[Array], EvaluatedPoint],
    multiply_hessian: Callable[[Array], tuple[float, Array]],
    precondition: Callable[[Array], Array],
    start: Array,
) -> Iterator[EvaluatedPoint]:
    """Yield steps of preconditioned conjugate gradients on a quadratic.

    `multiply_hessian(p)` returns p'Hp and Hp, for the quadratic's Hessian H.
    """
    current = evaluate(start)
    preconditioned_gradient = precondition(current.gradient)
    squared_norm = recomputed_squared_norm = current.gradient @ preconditioned_gradient
    min_squared_norm = CONJUGATE_RESOLUTION**2 * current.cost
    direction = -preconditioned_gradient
    for n_steps in itertools.count(1):
        direction_curvature, gradient_change = multiply_hessian(direction)
        # No further decrease is possible.
        if squared_norm <= 0 or direction_curvature <= 0:
            yield current
            return
        derivative = current.gradient @ direction
        step_length = -derivative / direction_curvature
        current = EvaluatedPoint(
            current.point + step_length * direction,
            max(current.cost + step_length * derivative / 2, 0.0),
            current.gradient + step_length * gradient_change,
        )
        preconditioned_gradient = precondition(current.gradient)
        previous_squared_norm = squared_norm
        squared_norm = current.gradient @ preconditioned_gradient
        if squared_norm < _RECOMPUTE_RATIO * recomputed_squared_norm:
            current = evaluate(current.point)
            preconditioned_gradient = precondition(current.gradient)
            squared_norm = recomputed_squared_norm = (
                current.gradient @ preconditioned_gradient
            )
        direction = (
            squared_norm / previous_squared_norm * direction - preconditioned_gradient
        )
        yield current
        if n_steps > 1 and squared_norm <= min_squared_norm:
            return


def generate_nonlinear_cg_steps(
    evaluate: Callable[[Array], EvaluatedPoint],
    precondition: Callable[[Array], Array],
    start: Array,
) -> Iterator[EvaluatedPoint]:
    """Yield steps of Polak-Ribiere conjugate gradients on a smooth convex cost."""
    current = evaluate(start)
    preconditioned_gradient = precondition(current.gradient)
    direction = -preconditioned_gradient
    while (squared_norm := current.gradient @ preconditioned_gradient) > 0:
        previous, current = current, _search_line(evaluate, current, direction)
        yield current
        if current is previous:  # The line search failed, because of rounding error.
            return
        preconditioned_gradient = precondition(current.gradient)
        beta = max(
            (current.gradient - previous.gradient)
            @ preconditioned_gradient
            / squared_norm,
            0,
        )
        direction = beta * direction - preconditioned_gradient
        if current.gradient @ direction >= 0:
            direction = -preconditioned_gradient
    yield current


def _search_line(
    evaluate: Callable[[Array], EvaluatedPoint],
    current: EvaluatedPoint,
    direction: Array,
) -> EvaluatedPoint:
    """Return a point where the directional derivative is near zero, or `current`.

    It compares derivatives and not costs, whose differences outliers would hide.
    """
    initial_derivative = float(current.gradient @ direction)
    low = 0.0
    low_derivative = initial_derivative
    high = math.inf
    high_derivative = math.inf
    step_length = 1.0
    for _ in range(_MAX_LINE_SEARCH_TRIALS):
        trial = evaluate(current.point + step_length * direction)
        derivative = float(trial.gradient @ direction)
        if abs(derivative) <= _WOLFE_CURVATURE_RATIO * abs(initial_derivative):
            return trial
        if derivative < 0:
            low, low_derivative = step_length, derivative
        else:
            high, high_derivative = step_length, derivative
        if high == math.inf:
            step_length /= max(1 - derivative / initial_derivative, _SECANT_SAFEGUARD)
        else:
            fraction = low_derivative / (low_derivative - high_derivative)
            fraction = min(max(fraction, _SECANT_SAFEGUARD), 1 - _SECANT_SAFEGUARD)
            step_length = low + fraction * (high - low)
    return current
