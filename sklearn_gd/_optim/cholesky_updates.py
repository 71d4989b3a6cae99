"""Newton steps on the non-zero variables, from an updatable Cholesky factor.

Adding or removing one of k variables costs k^2 operations, where a new factorization
costs k^3 / 6. Along a path of penalties, only a few variables change at each step.
"""

import math
from typing import NamedTuple

import numpy as np

from .._base.jit.decorators import allocating, compiled
from .._base.types import Array
from .triangular import compute_dot, solve_lower, solve_upper

# Building a larger factor in one compiled call would delay KeyboardInterrupt.
_MAX_FACTOR_SIZE = 2000
# This fraction of the diagonal is added to each pivot. Along dependent columns a step
# is then long but finite, and ends where one of their variables reaches zero.
_PIVOT_DAMPING = 1e-11


class PenaltyTerms(NamedTuple):
    """The penalty sum(l1 * |x| + l2 / 2 * x^2), with x >= 0 if `positive` is set."""

    l1: Array
    l2: Array
    positive: bool


class UpdatableCholesky(NamedTuple):
    """R'R is the Hessian of `indices[:size[0]]`, where R is the top left of `upper`."""

    upper: Array
    indices: Array
    size: Array


def allocate_factor(
    n_variables: int, previous: UpdatableCholesky | None = None
) -> UpdatableCholesky:
    """Allocate a factor for `n_variables`, and copy the contents of `previous`."""
    size = min(n_variables, _MAX_FACTOR_SIZE)
    factor = UpdatableCholesky(
        np.empty((size, size)), np.empty(size, np.intp), np.zeros(1, np.intp)
    )
    if previous is not None:
        factor.size[0] = k = previous.size[0]
        factor.upper[:k, :k] = previous.upper[:k, :k]
        factor.indices[:k] = previous.indices[:k]
    return factor


@allocating
def minimize_on_support(
    factor: UpdatableCholesky,
    gram: Array,
    terms: PenaltyTerms,
    gradient: Array,
    point: Array,
    max_cost: float,
) -> bool:
    """Minimize over the non-zero entries of `point`, in place.

    An entry that reaches zero stays there. Return False and change nothing if updating
    `factor` would take more than `max_cost` multiply-adds.
    """
    indices, factor_size = factor.indices, factor.size
    is_new, n_nonzero, n_kept = np.empty(len(point), np.bool_), 0, 0
    for j in range(len(point)):
        is_new[j] = point[j] != 0
        n_nonzero += is_new[j]
    for j in indices[: factor_size[0]]:
        n_kept += is_new[j]
        is_new[j] = False
    cost = (n_nonzero**3 - n_kept**3) / 6 + (factor_size[0] - n_kept + 2) * n_nonzero**2
    if cost > max_cost or n_nonzero > len(indices):
        return False

    step = np.empty(n_nonzero)
    for position in range(factor_size[0] - 1, -1, -1):
        if point[indices[position]] == 0:
            _remove_column(factor, position)
    for j in range(len(point)):
        if is_new[j]:
            _append_column(factor, j, gram[j], terms.l2[j], step[: factor_size[0]])

    gradient_fraction = 1.0  # A partial step leaves this fraction of the gradient.
    while True:
        step = step[: factor_size[0]]
        for position in range(len(step)):
            step[position] = -gradient_fraction * gradient[indices[position]]
        solve_lower(factor.upper, step)
        solve_upper(factor.upper, step)
        step_length, blocking_position = 1.0, -1
        for position in range(len(step)):
            j = indices[position]
            is_nonsmooth = terms.l1[j] or terms.positive
            if (
                is_nonsmooth
                and point[j] * (point[j] + step_length * step[position]) < 0
            ):
                step_length, blocking_position = -point[j] / step[position], position
        for position in range(len(step)):
            point[indices[position]] += step_length * step[position]
        if blocking_position < 0:
            return True
        point[indices[blocking_position]] = 0
        gradient_fraction *= 1 - step_length
        _remove_column(factor, blocking_position)


@compiled
def _append_column(
    factor: UpdatableCholesky, j: int, row: Array, l2: float, column: Array
) -> None:
    upper, size = factor.upper, len(column)
    for position in range(size):
        column[position] = row[factor.indices[position]]
    solve_lower(upper, column)
    for position in range(size):
        upper[position, size] = column[position]
    diagonal = row[j] + l2
    pivot = max(diagonal - compute_dot(column, column), 0.0) + _PIVOT_DAMPING * diagonal
    upper[size, size] = math.sqrt(pivot)
    factor.indices[size], factor.size[0] = j, size + 1


@compiled
def _remove_column(factor: UpdatableCholesky, position: int) -> None:
    """Delete a column, and restore the triangular form by Givens rotations."""
    upper, size = factor.upper, factor.size[0] - 1
    for i in range(size + 1):
        row = upper[i, max(position, i - 1) : size + 1]
        for k in range(len(row) - 1):
            row[k] = row[k + 1]
    for i in range(position, size):
        factor.indices[i] = factor.indices[i + 1]
        above, below = upper[i, i:size], upper[i + 1, i:size]
        norm = math.hypot(above[0], below[0])
        cosine, sine = above[0] / norm, below[0] / norm
        for k in range(len(above)):
            a, b = above[k], below[k]
            above[k], below[k] = cosine * a + sine * b, cosine * b - sine * a
    factor.size[0] = size
