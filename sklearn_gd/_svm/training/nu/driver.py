"""Run the planned method on a batch of nu problems, and verify its solution."""

import numpy as np

from ...._base.types import Array
from ...problem.dual import GRADIENT, TARGET, Dual
from ...solvers.driver import BatchResult, solve_problems
from ...solvers.interface import SolverOptions
from ...solvers.registry import SolverPlan, Stage
from ...solvers.status import DualStatus
from ..plan import NuMethod
from .iterate import NuIterate, compute_required_norms
from .newton import find_levels_by_newton
from .root_search import LevelSearch
from .state import NuState, NuTask


def solve_nu_problems(
    problems: Dual, indices: Array, method: NuMethod, task: NuTask
) -> BatchResult:
    """Solve problems that were built with C=1 or epsilon=0, and zero multipliers.

    They become the C-SVC or the SVR that has the same solution. `indices` are theirs in
    the fit. If Newton's method fails, the root search starts again from zero.
    """
    if not problems.has_paired_variables:
        problems.state[[TARGET, GRADIENT]] = 0
    initial_state = problems.state.copy()

    def restart_from_zero(previous: NuState) -> NuState:
        problems.state[:] = initial_state
        state = NuState(task, problems, indices)
        state.n_steps += previous.n_steps
        return state

    state = NuState(task, problems, indices)
    if method != "newton":
        search = LevelSearch(state)
        solution = search.find_levels(stop_at_newton=method == "search_or_newton")
        if not search.needs_newton:
            return _verify_solution(state, solution, task.plan_solvers(problems))
        state = restart_from_zero(state)

    if (newton_solution := find_levels_by_newton(state)) is not None:
        # Unlike SMO's steps, its proximal steps keep the norm where that is not unique.
        plan = task.plan_solvers(problems)._replace(stages=(Stage("newton"),))
        result = _verify_solution(state, newton_solution, plan)
        imprecise_statuses = DualStatus.NU_IMPRECISE, DualStatus.PRECISION_LIMIT
        if not np.isin(result.statuses, imprecise_statuses).any():
            return result
    state = restart_from_zero(state)
    solution = LevelSearch(state).find_levels()
    return _verify_solution(state, solution, task.plan_solvers(problems))


def _verify_solution(
    state: NuState, solution: NuIterate, plan: SolverPlan
) -> BatchResult:
    """Write `solution` to the batch's problems in the ordinary form, and certify it."""
    problems, task = state.current.problems, state.task
    kernels, tol, max_steps = task.kernels, task.options.tol, task.options.max_steps
    errors, scales = solution.errors, state.get_scales(solution)
    if not state.is_regression:
        # Where the norm is capped, any wider margin is optimal too. Widening it in
        # proportion lets class weights beyond the cap still have an effect.
        uncapped_norms = task.nu * problems.sum_by_problem(
            problems.upper - problems.lower
        )
        ratios = uncapped_norms / compute_required_norms(problems, task.nu)
        solution.shift_levels(solution.level * (ratios - 1))
        errors, scales = errors / solution.level, np.ones(len(errors))
    problems.state[:] = solution.build_ordinary_problems().state
    if kernels.linear is not None:  # The gradient may be that of a primal model.
        problems.recompute_gradient(kernels.float64)
    options = SolverOptions(tol, max(max_steps - state.n_steps.max(), 0), polish=False)
    result = solve_problems(
        problems, kernels, plan, options, task.context, scales, errors
    )

    # The constraint on the norm counts as one more condition of optimality. At
    # epsilon=0 it is only an upper bound.
    norms = problems.sum_by_problem(abs(problems.coef))
    deficits = 1 - norms / compute_required_norms(problems, task.nu)
    norm_errors = np.where((deficits > 0) & (solution.level == 0), 0, abs(deficits))
    gaps, statuses = result.certificate.gap, result.statuses
    np.maximum(gaps, norm_errors * result.tol / tol, out=gaps)
    is_violated = (norm_errors > tol) & (statuses == DualStatus.CONVERGED)
    is_stopped = (state.n_steps >= max_steps) | task.context.should_stop
    statuses[is_violated] = DualStatus.NU_IMPRECISE
    statuses[is_violated & is_stopped] = DualStatus.STOPPED
    statuses[is_violated & state.is_at_min_level(solution)] = (
        DualStatus.NU_WITHOUT_MARGIN
    )
    curve = np.concatenate(state.curves)
    return result._replace(n_steps=result.n_steps + state.n_steps, curve=curve)
