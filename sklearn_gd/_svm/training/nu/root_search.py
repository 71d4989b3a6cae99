"""Find the level of a nu problem as the root of norm(level) - required norm.

    repeat:
        solve the ordinary dual at the current level, from the last solution
        interpolate the latest solutions on both sides of the root, to the required norm
        stop if the interpolated solution meets the KKT conditions
        move the level a little past the interpolated one, so that both sides converge

The interpolation is needed as the norm can be discontinuous, and no solve is exact.
"""

import numpy as np

from ...._base.types import Array
from ...cost_model.solvers import MAX_SMALL_VARIABLES
from ...problem.dual import Dual
from ...solvers.driver import BatchResult, solve_problems
from ...solvers.interface import SolverOptions
from ...solvers.registry import SolverPlan
from ...solvers.smo.batched import SMO_TOL_FRACTION
from ...solvers.status import DualStatus
from .iterate import NuIterate, compute_centering_steps
from .state import MAX_LEVEL_FACTOR, ZERO_MARGIN_FRACTION, NuState

# A large problem starts at the level of a far cheaper sample: one row in this many.
NU_SAMPLE_STRIDE = 8
# A solve ends at this fraction of the level's last step, as the next step would undo
# any further accuracy.
LEVEL_STEP_ACCURACY = 0.2
# A step is this multiple of the estimated distance to the root, in order to cross it.
INITIAL_OVERSHOOT = 1.25
# That multiple grows by this factor after each step that has not crossed the root.
OVERSHOOT_GROWTH = 2.5
# A step covers at most this fraction of the bracket, so that it stays inside.
MAX_BRACKET_FRACTION = 0.8
# A norm within this relative distance of the required one differs only by rounding.
NORM_RELATIVE_TOL = 1e-12
# Far more than a search needs. It only ends one that rounding keeps from converging.
MAX_SEARCH_ROUNDS = 100

# `NuState.min_levels` is lowered while further solves are cheap. They are if steps
# times variables is below this, which is a fraction of a second.
MAX_CHEAP_WORK = 1e8
# They also are while at most this many variables are free, as then the kernel is not
# fitting noise, provided that one of the two conditions on progress below holds.
MAX_CHEAP_FREE = 200
# The same limit for a large problem, as a fraction of its variables.
MAX_CHEAP_FREE_FRACTION = 0.02
# Either a round must reduce the norm by this fraction of its remaining excess,
MIN_NORM_PROGRESS = 0.05
# or the search must have taken fewer than this many steps for each variable.
MAX_CHEAP_STEPS_PER_VARIABLE = 200
# The limit goes down to ZERO_MARGIN_FRACTION, and to this if the norm still decreases,
# as it does on features of very different scales.
MIN_MARGIN_FRACTION = 1e-12
# The norm still decreases if a round reduces it by this fraction of its excess.
MIN_NORM_DECREASE = 0.01


class LevelSearch:
    """The root search on a batch of problems, which works in place on `state`."""

    def __init__(self, state: NuState) -> None:
        self._state = state
        self._has_used_newton = False
        self.needs_newton = False

    def find_levels(self, stop_at_newton: bool = False) -> NuIterate:
        """Return the solution at the root, or the last one if the search ends early.

        With `stop_at_newton`, set `needs_newton` and return once an inner solve has
        used Newton's method.
        """
        state = self._state
        current, required_norms = state.current, state.required_norms
        current.shift_levels(self._choose_initial_levels())
        is_unconverged = np.ones(len(required_norms), bool)
        overshoots = np.full(len(required_norms), INITIAL_OVERSHOOT)
        is_stopped = self._solve_at_levels(is_unconverged, current.level / 10)
        # The latest solution on the other side of the root. Its norm is NaN if none.
        opposite, solution = current.copy(), current.copy()
        opposite.norm[:] = np.nan
        for _ in range(MAX_SEARCH_ROUNDS):
            interpolated, is_optimal = self._interpolate_solutions(opposite)
            solution.copy_from(interpolated, is_unconverged)
            solution.copy_from(current, is_unconverged & is_stopped & ~is_optimal)
            state.record_gaps(interpolated, is_unconverged)
            steps = self._compute_level_steps(opposite, overshoots)
            # If the level cannot move, a loose solution is refined at the same level.
            max_gaps = SMO_TOL_FRACTION * state.tol * state.get_scales(current)
            can_improve = (steps != 0) | (current.gap > max_gaps)
            is_unconverged &= ~(is_optimal | is_stopped) & can_improve
            if not is_unconverged.any():
                break
            if stop_at_newton and self._has_used_newton:
                self.needs_newton = True
                break

            previous = current.copy()
            current.shift_levels(steps * is_unconverged)
            is_stopped = self._solve_at_levels(is_unconverged, steps)
            was_above = previous.norm > required_norms
            has_crossed = (current.norm > required_norms) != was_above
            opposite.copy_from(previous, has_crossed)
            self._lower_min_levels(previous.norm)
            overshoots = np.where(
                has_crossed, INITIAL_OVERSHOOT, overshoots * OVERSHOOT_GROWTH
            )
        return solution

    def _choose_initial_levels(self) -> Array:
        state = self._state
        # A sample of a sample gives a poor estimate, unless it is large itself.
        max_size = (
            2 * MAX_SMALL_VARIABLES * (NU_SAMPLE_STRIDE if state.is_sample else 1)
        )
        if state.n_variables.max() > max_size:
            context = state.task.context._replace(kept_columns=None)  # Other rows.
            task = state.task._replace(context=context)
            sample_state = NuState(task, _sample_rows(state.current.problems), None)
            return LevelSearch(sample_state).find_levels().level
        return state.estimate_initial_levels()

    def _solve_at_levels(self, mask: Array, level_steps: Array) -> Array:
        """Solve the problems that `mask` marks. Mark those that cannot continue."""
        state = self._state
        current, task, (indices,) = state.current, state.task, mask.nonzero()
        tols = state.compute_target_gaps(current) / 4
        if not state.is_exact:
            tols = np.maximum(tols, LEVEL_STEP_ACCURACY * abs(level_steps))
        problems, variables = current.problems.select_problems(indices)
        target = problems.target
        if state.is_regression and target[::2].max() <= target[1::2].min():
            # All rows are inside the tube. A solver would leave rounding errors, where
            # the solution is zero.
            problems.coef[:], problems.gradient[:], current.errors[:] = 0, target, 0
        plan, tols = task.plan_solvers(problems), tols[indices]
        result = self._run_solvers(
            problems, indices, plan, tols, current.errors[indices]
        )
        if np.isinf(result.certificate.gap).any():
            # sum(coef) has kept the rounding error of earlier, far larger multipliers.
            coef = problems.make_feasible(problems.coef, np.zeros(problems.n_problems))
            problems.set_coef(coef, task.kernels.float64)
            result = self._run_solvers(problems, indices, plan, tols, result.errors)
        self._has_used_newton |= "newton" in result.solvers
        current.problems.write_back(problems, variables)
        current.norm[indices] = result.certificate.l1_norm
        current.gap[indices] = result.certificate.gap
        current.errors[indices] = result.errors
        state.refine_regression_scales(problems)
        is_imprecise = np.zeros(len(mask), bool)
        is_imprecise[indices] = result.statuses == DualStatus.PRECISION_LIMIT
        is_imprecise &= current.gap > state.tol * state.get_scales(current)
        is_at_step_limit = state.n_steps >= task.options.max_steps
        return is_imprecise | is_at_step_limit | task.context.should_stop

    def _run_solvers(
        self,
        problems: Dual,
        indices: Array,
        plan: SolverPlan,
        tols: Array,
        errors: Array,
    ) -> BatchResult:
        """Solve to the absolute `tols`, and count the steps against `max_iter`."""
        task, n_steps = self._state.task, self._state.n_steps
        max_steps = task.options.max_steps - n_steps[indices].max()
        options = SolverOptions(1.0, max_steps, polish=False)
        result = solve_problems(
            problems, task.kernels, plan, options, task.context, tols, errors
        )
        n_steps[indices] += result.n_steps
        return result

    def _interpolate_solutions(self, opposite: NuIterate) -> tuple[NuIterate, Array]:
        """Return the solutions with the required norms, and mark the optimal ones.

        A problem whose root is not bracketed yet keeps its current solution.
        """
        state = self._state
        result, excess = state.current.copy(), state.current.norm - state.required_norms
        is_at_root = self._is_at_root()
        is_bracketed = ~(is_at_root | np.isnan(opposite.norm))
        norm_ranges = np.where(is_bracketed, result.norm - opposite.norm, 1)
        fractions = is_bracketed * excess / norm_ranges
        problems = result.problems
        difference = opposite.problems.state - problems.state
        problems.state += fractions[problems.problem_of_variable] * difference
        problems.coef.clip(problems.lower, problems.upper, out=problems.coef)
        for start, end in (
            (result.level, opposite.level),
            (result.norm, opposite.norm),
        ):
            start[is_bracketed] += (fractions * (end - start))[is_bracketed]
        np.maximum(result.errors, opposite.errors * is_bracketed, out=result.errors)

        is_feasible = is_at_root | is_bracketed
        steps = state.clip_level_steps(result, compute_centering_steps(problems))
        result.shift_levels(is_feasible * steps)
        # The interpolated gap cannot be much smaller than those of the two endpoints.
        attainable_gaps = 2 * np.maximum(result.gap, opposite.gap * is_bracketed)
        result.gap[:] = problems.compute_gaps()
        if (is_feasible & (result.gap <= state.tol * state.get_scales(result))).any():
            # Its fitted values can have a far smaller spread than the endpoints' do.
            state.refine_regression_scales(problems)
        max_gaps = attainable_gaps.clip(
            state.compute_target_gaps(result),
            SMO_TOL_FRACTION * state.tol * state.get_scales(result),
        )
        return result, is_feasible & (result.gap <= max_gaps)

    def _compute_level_steps(self, opposite: NuIterate, overshoots: Array) -> Array:
        """Return secant steps within a bracket, and extrapolations without one."""
        state, current = self._state, self._state.current
        deficit = state.required_norms - current.norm
        direction = np.sign(deficit)
        # Typically, the norm grows about as the square root of the level.
        unit = np.maximum(abs(current.level), state.tol * state.get_scales(current))
        reference_norm = np.maximum(current.norm, abs(deficit) / 2)
        growth = 2 * overshoots * abs(deficit) / reference_norm
        extrapolated_lengths = unit * np.minimum(growth, MAX_LEVEL_FACTOR - 1)
        # An endpoint that was solved loosely may not bracket the root after all.
        distance = direction * (opposite.level - current.level)
        fraction = overshoots * deficit / (opposite.norm - current.norm)
        uncertainty = np.maximum(opposite.gap, state.compute_target_gaps(current))
        secant_lengths = np.where(
            distance > opposite.gap,
            distance * np.minimum(fraction, MAX_BRACKET_FRACTION),
            np.minimum(fraction * uncertainty, unit),
        )
        lengths = np.where(
            np.isnan(opposite.norm), extrapolated_lengths, secant_lengths
        )
        return state.clip_level_steps(
            current, direction * lengths * ~self._is_at_root()
        )

    def _is_at_root(self) -> Array:
        norms, required_norms = self._state.current.norm, self._state.required_norms
        return abs(norms - required_norms) <= NORM_RELATIVE_TOL * required_norms

    def _lower_min_levels(self, previous_norms: Array) -> None:
        """Allow a smaller margin in the problems where further solves are cheap."""
        state, current = self._state, self._state.current
        n_steps, n_variables = state.n_steps, state.n_variables
        decrease = previous_norms - current.norm
        excess = current.norm - state.required_norms
        is_decreasing = decrease > MIN_NORM_DECREASE * excess
        fractions = np.where(is_decreasing, MIN_MARGIN_FRACTION, ZERO_MARGIN_FRACTION)
        min_levels = np.maximum(
            current.level / MAX_LEVEL_FACTOR**2, state.level_units * fractions
        )
        is_cheap = decrease > MIN_NORM_PROGRESS * excess
        is_cheap |= n_steps < MAX_CHEAP_STEPS_PER_VARIABLE * n_variables
        n_free = current.problems.count_by_problem(current.problems.get_free_mask())
        max_free = np.maximum(MAX_CHEAP_FREE, MAX_CHEAP_FREE_FRACTION * n_variables)
        is_cheap &= n_free <= max_free
        is_cheap |= n_steps * n_variables < MAX_CHEAP_WORK
        is_cheap &= not state.is_sample
        np.minimum(state.min_levels, min_levels, out=state.min_levels, where=is_cheap)


def _sample_rows(problems: Dual) -> Dual:
    """Select every NU_SAMPLE_STRIDE-th row and the last, and scale up their bounds."""
    problem_of = problems.problem_of_variable
    local_indices = np.arange(len(problems)) - problems.starts[problem_of]
    local_rows = local_indices // (1 + problems.has_paired_variables)
    is_last = local_rows == local_rows[problems.starts[1:] - 1][problem_of]
    (sampled,) = ((local_rows % NU_SAMPLE_STRIDE == 0) | is_last).nonzero()
    sample = problems.select_variables(sampled)
    sample.lower *= NU_SAMPLE_STRIDE
    sample.upper *= NU_SAMPLE_STRIDE
    return sample
