"""An active-set Newton step on the free variables, for when SMO converges slowly.

With the other variables fixed at their bounds, the optimum solves a linear system,
however ill-conditioned the kernel is. A variable that reaches a bound on the way to it
is fixed there, and the iteration continues with the same Cholesky factor. See
Scheinberg, "An Efficient Implementation of an Active Set Method for SVMs" (2006).
"""

import math
from typing import NamedTuple

import numpy as np

from ...._base.jit import simd
from ...._base.jit.decorators import INDEX_ZERO, compiled
from ...._base.types import Array
from ...._optim.triangular import (
    add_multiple,
    compute_dot,
    factorize_cholesky,
    solve_lower,
    solve_upper,
)
from ...problem.dual import COEF, GRADIENT, LOWER, UPPER, is_free

# The factorization of a larger system would delay Ctrl-C for too long.
MAX_NEWTON_VARIABLES = 3072
# Each fixed variable costs two triangular solves. This keeps a call to about 0.1 s.
MAX_ACTIVE_SET_FLOPS = 4e8
# The ridge on K[i, i] also covers this fraction of the typical diagonal entry, so that
# it is positive where K[i, i] is zero.
MIN_DIAGONAL_FRACTION = 1e-3

# The rows of `NewtonWorkspace.vectors`. _IS_UNFIXED holds ones and zeros.
_TRIAL_COEF, _CENTERED_GRADIENT, _DIRECTION, _STEP, _IS_UNFIXED = range(5)


class NewtonWorkspace(NamedTuple):
    free_indices: Array
    matrices: Array  # The Cholesky factor, and then the constraints' normals.
    vectors: Array


def allocate_newton_workspace(n_variables: int) -> NewtonWorkspace:
    size = min(n_variables, MAX_NEWTON_VARIABLES)
    return NewtonWorkspace(
        np.empty(size + 1, np.intp), np.empty(2 * size**2), np.empty((5, size))
    )


@compiled
def take_newton_step(
    K: Array, offsets: Array, state: Array, workspace: NewtonWorkspace
) -> None:
    """Move the free multipliers toward their optimum. See `take_steps` for `K`."""
    simd.optimize_for_size()
    free, matrices, vectors = workspace
    n_free, gradient_sum, log_sum, n_positive = INDEX_ZERO, 0.0, 0.0, 0
    for i in range(len(offsets)):
        if offsets[i] >= 0 and is_free(state, i):
            if n_free == MAX_NEWTON_VARIABLES:
                return
            free[n_free] = i
            n_free += 1
            gradient_sum += state[GRADIENT, i]
            if K[offsets[i] + i] > 0:
                log_sum += math.log(K[offsets[i] + i])
                n_positive += 1
    if n_free < 2:
        return

    # A ridge at the level of K's rounding error makes a singular K solvable. Along its
    # null space the step is then very long, and ends at a bound.
    ridge = 4 * (2.0**-23 if K.itemsize == 4 else 2.0**-52) * math.sqrt(n_free)
    typical_diagonal = math.exp(log_sum / max(n_positive, 1))  # The geometric mean.
    squares = matrices[: 2 * n_free * n_free].reshape(2, n_free, n_free)
    factor, normals = squares[0], squares[1]
    for a in range(n_free):
        for b in range(a, n_free):
            factor[a, b] = K[np.uintp(offsets[free[a]] + free[b])]
        factor[a, a] += ridge * (
            factor[a, a] + MIN_DIAGONAL_FRACTION * typical_diagonal
        )
        vectors[_CENTERED_GRADIENT, a] = (
            state[GRADIENT, free[a]] - gradient_sum / n_free
        )
    # An indefinite K has no interior maximum.
    if factorize_cholesky(factor, free[n_free:]):
        _iterate_active_set(state, free[:n_free], factor, normals, vectors)


@compiled
def _iterate_active_set(
    state: Array, free: Array, factor: Array, normals: Array, vectors: Array
) -> None:
    """Take Newton steps, and fix each variable whose bound blocks one.

    In coordinates where the Hessian is the identity, the step is the gradient less its
    components along `normals`: that of sum(coef), and one for each fixed variable.
    """
    size = len(free)
    trial_coef, gradient = vectors[_TRIAL_COEF], vectors[_CENTERED_GRADIENT]
    direction, step = vectors[_DIRECTION, :size], vectors[_STEP, :size]
    is_unfixed = vectors[_IS_UNFIXED]
    for a in range(size):
        trial_coef[a], direction[a], is_unfixed[a] = (
            state[COEF, free[a]],
            gradient[a],
            1,
        )
    solve_lower(factor, direction)

    blocking = INDEX_ZERO
    max_steps = min(size - 1, 1 + int(MAX_ACTIVE_SET_FLOPS / 2 / size / size))
    for n_fixed in range(max_steps):
        normal = normals[n_fixed]
        for a in range(size):
            normal[a] = n_fixed == 0 or a == blocking
        solve_lower(factor, normal)
        # Gram-Schmidt runs twice, as once is not enough when K is nearly singular.
        for k in range(2 * n_fixed):
            earlier = normals[k % n_fixed]
            add_multiple(normal, -compute_dot(normal, earlier), earlier)
        squared_norm, component = (
            compute_dot(normal, normal),
            compute_dot(normal, direction),
        )
        for a in range(size):
            step[a] = direction[a] = direction[a] - component / squared_norm * normal[a]
            normal[a] /= math.sqrt(squared_norm)

        solve_upper(factor, step)
        blocking, fraction = _take_clipped_step(
            state, free, trial_coef, step, is_unfixed, size - n_fixed
        )
        if blocking < 0:
            break
        for a in range(size):
            direction[a] *= 1 - fraction

    # Rounding can corrupt so long a step, so it is kept only if the objective rises.
    gain = 0.0
    for a in range(size - 1, -1, -1):
        step[a] = trial_coef[a] - state[COEF, free[a]]
        gain += step[a] * gradient[a] - compute_dot(step[a:], factor[a, a:]) ** 2 / 2
    for a in range(size if gain > 0 else 0):
        state[COEF, free[a]] = trial_coef[a]


@compiled
def _take_clipped_step(
    state: Array,
    free: Array,
    trial_coef: Array,
    step: Array,
    is_unfixed: Array,
    n_unfixed: int,
) -> tuple[int, float]:
    """Add to `trial_coef` the largest fraction of `step` that the box allows.

    Return the blocking variable's index in `free`, or -1, and the fraction.
    """
    step_sum = 0.0  # Zero, except for rounding.
    for a in range(len(free)):
        step_sum += step[a] * is_unfixed[a]
    blocking, fraction, blocking_bound = -1, 1.0, 0.0
    for a in range(len(free)):
        step[a] = is_unfixed[a] * (step[a] - step_sum / n_unfixed)
        bound = state[UPPER, free[a]] if step[a] > 0 else state[LOWER, free[a]]
        if step[a] != 0 and (bound - trial_coef[a]) / step[a] <= fraction:
            blocking, blocking_bound = a, bound
            fraction = (bound - trial_coef[a]) / step[a]
    for a in range(len(free)):
        value = max(trial_coef[a] + fraction * step[a], state[LOWER, free[a]])
        value = min(value, state[UPPER, free[a]])
        trial_coef[a] = blocking_bound if a == blocking else value
        is_unfixed[a] *= a != blocking
    return blocking, fraction
