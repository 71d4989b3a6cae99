"""Nesterov's accelerated proximal gradient method, with adaptive restart.

See Beck and Teboulle, "A fast iterative shrinkage-thresholding algorithm for linear
inverse problems" (2009), and O'Donoghue and Candes, "Adaptive restart for accelerated
gradient schemes" (2015).
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from .._base.types import Array


def generate_accelerated_steps(
    compute_gradient: Callable[[Array], Array],
    apply_proximal: Callable[[Array], Array],
    start: Array,
    step_size: float | Array,
) -> Iterator[Array]:
    """Yield iterates that minimize f(x) + g(x), indefinitely.

    `compute_gradient` belongs to the smooth term f, and `step_size` is at most the
    reciprocal of its largest curvature. `apply_proximal` is the proximal operator of g
    for that step size: soft thresholding for an L1 penalty, or projection for a
    constraint.
    """
    point = extrapolated_point = start
    momentum = 1.0
    while True:
        next_point = apply_proximal(
            extrapolated_point - step_size * compute_gradient(extrapolated_point)
        )
        displacement = next_point - point
        # Restart when the momentum opposes the descent, which makes convergence linear.
        if np.vdot((extrapolated_point - next_point) / step_size, displacement) > 0:
            momentum = 1.0
        next_momentum = (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        extrapolated_point = next_point + (momentum - 1) / next_momentum * displacement
        point, momentum = next_point, next_momentum
        yield point
