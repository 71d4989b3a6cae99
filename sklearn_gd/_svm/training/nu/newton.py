"""Find the level of each linear nu problem in one solve; see `nu_newton`."""

import functools

import numpy as np

from ...problem.dual import Dual
from ...solvers.interface import ProblemMonitor
from ...solvers.linear.nu_newton import solve_nu_by_newton
from .iterate import NuIterate, compute_centering_steps, get_signs
from .state import ZERO_MARGIN_FRACTION, NuState


def find_levels_by_newton(state: NuState) -> NuIterate | None:
    """Solve in place on `state`. Return None if some classifier has no margin."""
    current, task, linear = state.current, state.task, state.task.kernels.linear
    problems = current.problems
    assert linear is not None
    # Newton's method can resolve a margin along the column of least variance.
    variances = linear.transform.variances
    ranges = np.minimum(
        variances[variances > 0].min(initial=np.inf), state.kernel_ranges
    )
    state.min_levels = (
        ZERO_MARGIN_FRACTION * state.level_units * ranges / state.kernel_ranges
    )
    current.shift_levels(state.estimate_initial_levels())
    for index in range(problems.n_problems):
        problem, variables = problems.select_problems(np.array([index]))
        level, norm = current.level[index], state.required_norms[index]
        tol = state.compute_target_gaps(current)[index] if state.is_regression else 0.0
        max_steps = task.options.max_steps - state.n_steps[index]
        monitor = ProblemMonitor(task.context, tol, max_steps, None)
        is_finished = functools.partial(_check_round, state, index, problem, monitor)
        level = solve_nu_by_newton(problem, linear, norm, level, is_finished, monitor)
        state.n_steps[index] += monitor.n_steps
        if not (state.is_regression or level > state.min_levels[index]):
            return None
        problems.state[:, variables] = problem.state
        current.level[index], current.norm[index] = level, norm

    if state.is_regression:
        # If both variables of a row are non-zero, then epsilon is zero.
        overlap = np.minimum(problems.coef[::2], -problems.coef[1::2])
        problems.coef -= overlap.repeat(2) * get_signs(problems)
        max_overlap = state.tol * state.required_norms[0] / 4
        if overlap.sum() > max_overlap or current.level[0] > 0:
            current.shift_levels(-current.level)
    if current.level.all():
        steps = state.clip_level_steps(current, compute_centering_steps(problems))
        current.shift_levels(steps)
    current.gap[:] = problems.compute_gaps()
    state.record_gaps(current, np.ones(problems.n_problems, bool))
    return current


def _check_round(
    state: NuState, index: int, problem: Dual, monitor: ProblemMonitor, level: float
) -> bool:
    """Update `monitor.tol` for `level`. Return True if converged or with no margin."""
    state.current.level[index], gap = level, problem.compute_gap()
    if gap <= state.tol * state.get_scales(state.current)[index]:
        state.refine_regression_scales(problem)
    monitor.tol = state.compute_target_gaps(state.current)[index]
    has_no_margin = (
        not state.is_regression and max(level, gap) <= state.min_levels[index]
    )
    return has_no_margin or gap <= monitor.tol / 4
