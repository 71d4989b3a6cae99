"""Start problems from an earlier fit's multipliers.

DeCoste and Wagstaff, "Alpha Seeding for Support Vector Machines" (2000).
"""

import math

import numpy as np

from ..._base.jit.decorators import compiled
from ..._base.types import Array
from ..kernels.interface import KernelMatrix
from .dual import COEF, LOWER, UPPER, Dual

# A sum of multipliers below this fraction of sum(|coef|) is rounding error.
SUM_ROUNDING_TOL = 1e-10
# A scaled multiplier within this relative distance of its bound differs by rounding.
AT_BOUND_TOL = 1e-9


def compute_conserved_sums(problems: Dual) -> Array:
    """Return the sum(coef) that a solver has to keep in each problem.

    Rounding error is set to zero, as it could be large relative to the solution.
    """
    sums = problems.sum_by_problem(problems.coef)
    l1_norms = problems.sum_by_problem(abs(problems.coef))
    return sums * (abs(sums) > SUM_ROUNDING_TOL * l1_norms)


@compiled
def _scale_to_box(
    state: Array, starts: Array, coef: Array, growth: float, factors: Array
) -> None:
    """Write to `state` an estimate of `coef` for a box that is `growth` times as large.

    Multipliers at a bound mostly stay there, so a problem is scaled by `growth` if most
    of its support vectors are bounded. Otherwise C has little effect, and its factor is
    1. `factors` receives each problem's factor.
    """
    for k in range(len(factors)):
        first, end = np.uintp(starts[k]), np.uintp(starts[k + 1])
        n_bounded = n_support = 0
        for i in range(first, end):
            n_bounded += _is_at_bound(
                coef[i] * growth, state[UPPER, i] - state[LOWER, i]
            )
            n_support += coef[i] != 0
        scales_with_box = 2 * n_bounded > n_support
        factors[k] = growth if scales_with_box else 1.0
        for i in range(first, end):
            box_width, guess = state[UPPER, i] - state[LOWER, i], factors[k] * coef[i]
            is_at_bound = scales_with_box & _is_at_bound(guess, box_width)
            state[COEF, i] = math.copysign(box_width, guess) if is_at_bound else guess


@compiled
def _is_at_bound(coef: float, box_width: float) -> bool:
    return abs(abs(coef) - box_width) < AT_BOUND_TOL * box_width


def resume_path(problems: Dual, previous: Dual, errors: Array, growth: float) -> Array:
    """Start from `previous`: the same problems, solved at C / `growth`.

    Return the gradient's `errors`, updated for the new multipliers.
    """
    factors = np.empty(problems.n_problems)
    _scale_to_box(problems.state, problems.starts, previous.coef, growth, factors)
    # The fitted values scale with the multipliers, and so do their errors.
    fitted = previous.target - previous.gradient
    problems.gradient -= factors.repeat(np.diff(problems.starts)) * fitted
    return factors * errors


def resume_fit(
    problems: Dual, coef: Array, growth: float, kernel: KernelMatrix, must_gain: bool
) -> None:
    """Start from `coef`, which may come from other data or another kernel.

    With `must_gain`, a problem uses it only if that does not lower its objective.
    """
    warm, guess = problems.copy(), problems.copy()
    _scale_to_box(guess.state, guess.starts, coef, growth, np.empty(guess.n_problems))
    with np.errstate(over="ignore", invalid="ignore"):
        sums = problems.sum_by_problem(problems.coef)
        warm.set_coef(warm.make_feasible(guess.coef, sums), kernel)
        # Multipliers that are far too large would leave large errors in the gradient.
        is_better = warm.compute_objectives() >= problems.compute_objectives()
    (accepted,) = (is_better | (not must_gain))[problems.problem_of_variable].nonzero()
    problems.write_back(warm.select_variables(accepted), accepted)
