"""The scalar root search behind both a projection and an exact line search.

Cominetti, Mascarenhas and Silva, "A Newton's Method for the Continuous Quadratic
Knapsack Problem".
"""

import numpy as np

from ..._base.jit.decorators import compiled
from ..._base.types import Array

# Enough for doubling and bisection to find any piece. Newton's method takes a few.
MAX_ROOT_ITERATIONS = 200
# A Newton step below this fraction of t is at the level of the sum's rounding error.
ROOT_RELATIVE_TOL = 1e-12


@compiled
def find_clipped_root(
    values: Array,
    slopes: Array,
    weights: Array,
    lower: Array,
    upper: Array,
    offset: float,
    rate: float,
    t: float,
) -> float:
    """Solve offset + rate t = weights . clip(values - t slopes, lower, upper), from t.

    The residual is increasing and piecewise linear in t. So Newton's method,
    safeguarded by a bracket, ends on the root once it reaches the root's piece.
    """
    t_min, t_max = -np.inf, np.inf
    for _ in range(MAX_ROOT_ITERATIONS):
        residual, derivative = offset + rate * t, rate
        for i in range(len(values)):
            value = values[i] - t * slopes[i]
            is_inside = (lower[i] < value) & (value < upper[i])
            value = value if value > lower[i] else lower[i]
            value = value if value < upper[i] else upper[i]
            residual -= weights[i] * value
            derivative += weights[i] * slopes[i] if is_inside else 0.0
        if residual == 0:
            break
        t_min, t_max = (t_min, t) if residual > 0 else (t, t_max)
        t_next = t - residual / derivative
        if abs(t_next - t) <= ROOT_RELATIVE_TOL * abs(t):
            return t_next
        if not t_min < t_next < t_max:
            if t_max - t_min < np.inf:
                t_next = (t_min + t_max) / 2
            else:
                t_next = t - (1 if residual > 0 else -1) * (1 + 2 * abs(t))
        if t_next == t:
            break
        t = t_next
    return t
