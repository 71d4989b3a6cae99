"""Solve a linear nu problem directly, with its level as one more primal variable.

The *level* is the Lagrange multiplier of sum(|coef|) = norm; see `training.nu`. With
few features the norm is nearly a step function of the level, so a root search needs
dozens of solves. The augmented Lagrangian method needs one.
"""

from collections.abc import Callable

import numpy as np

from ...._base.types import Array
from ...kernels.linear import LinearKernel
from ...problem.dual import Dual
from ..interface import ProblemMonitor
from .augmented_lagrangian import (
    MAX_LAGRANGIAN_ROUNDS,
    PENALTY_GROWTH,
    AugmentedLagrangian,
    choose_penalties,
)


def solve_nu_by_newton(
    problem: Dual,
    kernel: LinearKernel,
    norm: float,
    level: float,
    is_finished: Callable[[float], bool],
    monitor: ProblemMonitor,
) -> float:
    """Update the multipliers and the targets from `level`, and return the new level.

    `is_finished` is called with the level after each round, when the problem has the
    gradient of the primal weights. The caller has to verify the result.
    """
    # The variables of each sign, which carry half of `norm`.
    groups = [np.flatnonzero(group) for group in (problem.upper > 0, problem.lower < 0)]
    signed_bounds = problem.upper + problem.lower
    for group in groups:
        fraction = min(norm / 2 / abs(signed_bounds[group].sum()), 1)
        problem.coef[group] = signed_bounds[group] * fraction
    lagrangian = AugmentedLagrangian(problem, kernel, np.sign(signed_bounds), level)
    # On large features, X' coef of these multipliers is far from the solution.
    lagrangian.w[:], lagrangian.b = 0, 0.0
    lagrangian.recompute_gradient()
    penalties = np.zeros(len(problem))
    for _ in range(MAX_LAGRANGIAN_ROUNDS):
        if monitor.should_stop:
            break
        # A classifier's targets shrink with its margin, which raises the base penalty.
        base_penalties, factor = choose_penalties(problem, kernel)
        penalties = np.maximum(PENALTY_GROWTH * penalties, factor * base_penalties)
        lagrangian.run_round(penalties, monitor)
        lagrangian.recompute_dual_weights()
        lagrangian.recompute_gradient()
        if is_finished(lagrangian.level):
            break
    _restore_sums_by_sign(problem, groups, norm)
    return lagrangian.level


def _restore_sums_by_sign(problem: Dual, groups: list[Array], norm: float) -> None:
    for group, coef_sum in zip(groups, (norm / 2, -norm / 2), strict=True):
        subproblem = problem.select_variables(group)
        problem.coef[group] = subproblem.make_feasible(
            subproblem.coef, np.array([coef_sum])
        )
