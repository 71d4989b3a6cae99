"""The linear kernel's solver for data that is tall or badly scaled.

It is the augmented Lagrangian method, as in Yan and Li, "An Efficient Augmented
Lagrangian Method for Support Vector Machine" (2020). With the multipliers `coef` and a
penalty, each round minimizes over (w, b) a smooth function whose gradient is

    (w - X' a,  sum(coef) - sum(a))
    where a = clip(coef + penalty * (target - X w - b), lower, upper)

and then takes `a` as the new multipliers. That function is piecewise quadratic, so
Newton's method with an exact line search ends in a few steps, whatever the scales of
the features. The penalty grows from round to round. With a ridge it stops at 1 / ridge,
where the function is the primal objective of the squared hinge.
"""

import numpy as np

from ...._base.types import Array
from ...kernels.linear import LinearKernel
from ...problem.dual import Dual
from ...problem.warm_start import compute_conserved_sums
from ..clipping import find_clipped_root
from ..interface import Iterate, PrimalModel, ProblemMonitor, build_iterate
from .newton_system import (
    MAX_FACTORIZED_FEATURES,
    CholeskySystem,
    ConjugateGradientSystem,
    NewtonSystem,
    NuSystem,
)

# The limit on penalty * |x|^2 in the first round. From a cold start, a larger value
# would take a Newton step for nearly every support vector.
MAX_INITIAL_CONDITIONING = 3e3
# Faster growth takes fewer rounds, but more Newton steps in each.
PENALTY_GROWTH = 4.0
# A round moves only the variables within this many gaps of the margin (shrinking).
SHRINKING_WINDOW_GAPS = 2.0
# If more than this fraction of the variables remain, copying them would not save time.
MAX_SHRUNK_FRACTION = 0.7
# Far more than a fit needs. It only ends one that rounding keeps from converging.
MAX_LAGRANGIAN_ROUNDS = 40
# The same for the Newton steps of one round.
MAX_STEPS_PER_ROUND = 200
# The same for the rounds that refine the multipliers after (w, b) has converged.
MAX_REFINEMENTS = 2
# The error of w = X' coef adds half its square to the duality gap, of which `tol`
# allows about tol * sum(|coef|). Its square may be this fraction of that.
MAX_MISMATCH_FRACTION = 1e-3
# A step length within this distance of 1 is a full Newton step, up to rounding.
FULL_STEP_TOL = 1e-3
# A step that moves no fitted value by this fraction of `tol` ends a round.
MIN_STEP_TOL_FRACTION = 1e-9


def solve_by_newton(
    problem: Dual, kernel: LinearKernel, monitor: ProblemMonitor
) -> PrimalModel | None:
    """Find the multipliers through (w, b), and return that if it is more accurate."""
    lagrangian = AugmentedLagrangian(problem, kernel)
    base_penalties, factor = choose_penalties(problem, kernel)
    n_refinements = 0
    for _ in range(MAX_LAGRANGIAN_ROUNDS):
        if monitor.should_stop or n_refinements > MAX_REFINEMENTS:
            break
        monitor.record_gap(problem.compute_gap(), lagrangian.get_iterate)
        lagrangian.run_round(factor * base_penalties, monitor)
        primal_gap = problem.compute_gap()
        if primal_gap <= monitor.tol / 2:
            # That is the gap of w. The weights X' coef must meet `tol` too.
            dual = lagrangian.build_dual()
            if (dual_gap := dual.compute_gap()) <= monitor.tol:
                problem.state[:] = dual.state
                monitor.record_gap(max(dual_gap, 0), lambda: build_iterate(problem))
                return None
        if primal_gap <= monitor.tol / 10:
            n_refinements += 1
            lagrangian.recompute_dual_weights()
        else:
            factor *= PENALTY_GROWTH
            factor = min(factor, 1) if problem.has_ridge else factor

    w, backend = lagrangian.w, kernel.backend
    problem.state[:] = lagrangian.build_dual().state
    if problem.compute_gap() <= monitor.tol:
        return None
    if monitor.should_stop:
        # Unconverged multipliers can give a very poor model, but (w, b) is usable.
        return PrimalModel(w, lagrangian.b) if w.any() else None
    # With large multipliers on large features, X' coef suffers from cancellation. No
    # rounded coef then gives margins within `tol`, though w itself does.
    primal = problem.copy()
    primal.set_fitted_values(backend.multiply_rows(primal.rows, w))
    mismatch = w - backend.sum_rows(primal.rows, primal.coef)
    max_duality_gap = monitor.tol * abs(primal.coef).sum()
    is_consistent = mismatch @ mismatch <= MAX_MISMATCH_FRACTION * max_duality_gap
    if not (is_consistent and primal.compute_gap() < problem.compute_gap()):
        return None
    problem.gradient[:] = primal.gradient
    return PrimalModel(w, float(problem.compute_intercepts()[0]))


def choose_penalties(problem: Dual, kernel: LinearKernel) -> tuple[Array, float]:
    """Return each variable's base penalty, and their factor in the first round."""
    penalties = _compute_base_penalties(problem)
    conditioning = float(penalties.mean()) * kernel.typical_squared_norm
    factor = MAX_INITIAL_CONDITIONING / max(conditioning, MAX_INITIAL_CONDITIONING)
    return penalties, factor


def _compute_base_penalties(problem: Dual) -> Array:
    """Scale with each row's C, so that a sample weight acts as repetitions would."""
    if problem.has_ridge:
        return np.ones(len(problem)) / problem.ridge
    widths = problem.upper - problem.lower
    target_scale = float(np.median(abs(problem.target))) or 1.0
    return (np.ones(len(problem)) if problem.is_hard_margin else widths) / target_scale


class AugmentedLagrangian:
    """The primal point (w, b). During the solve, the problem has that point's gradient.

    With `signs`, ``signs @ coef`` is conserved too. That constraint's multiplier is
    `level`, and the targets include ``level * signs``.
    """

    def __init__(
        self,
        problem: Dual,
        kernel: LinearKernel,
        signs: Array | None = None,
        level: float = 0.0,
    ) -> None:
        self._problem, self._kernel, self._backend = problem, kernel, kernel.backend
        (self._coef_sum,) = compute_conserved_sums(problem)
        self._signs, self.level = signs, level
        self._l1_norm = 0.0 if signs is None else float(signs @ problem.coef)
        if problem.coef.any():
            problem.recompute_gradient(kernel)
        self.recompute_dual_weights()
        self.w = self._dual_weights.copy()
        self.b = float(problem.compute_intercepts()[0])
        problem.gradient -= self.b

    def get_iterate(self) -> Iterate:
        return Iterate(self._problem, self.b, self.w)

    def recompute_gradient(self) -> None:
        """Compute the gradient from (w, b), without the error of its updates."""
        fitted = self._backend.multiply_rows(self._problem.rows, self.w) + self.b
        self._problem.set_fitted_values(fitted)

    def recompute_dual_weights(self) -> None:
        """Compute X' coef from the multipliers, without the error of its updates."""
        rows, coef = self._problem.rows, self._problem.coef
        self._dual_weights = self._backend.sum_rows(rows[coef != 0], coef[coef != 0])

    def build_dual(self) -> Dual:
        """Copy the problem, with feasible multipliers and the gradient of X' coef."""
        dual = self._problem.copy()
        dual.coef[:] = dual.make_feasible(dual.coef, np.array([self._coef_sum]))
        dual.recompute_gradient(self._kernel)
        return dual

    def run_round(self, penalties: Array, monitor: ProblemMonitor) -> None:
        """Minimize over (w, b), with the variables far from the margin fixed."""
        problem = self._problem
        window = np.array([SHRINKING_WINDOW_GAPS * max(problem.compute_gap(), 0)])
        is_active = problem.get_candidate_mask(-window, window)
        may_shrink = monitor.context.shrinking and not problem.has_ridge
        if not may_shrink or is_active.mean() > MAX_SHRUNK_FRACTION:
            level_change = self._take_steps(problem, slice(None), penalties, monitor)
        else:
            (active,) = is_active.nonzero()
            subproblem = problem.select_variables(active)
            previous_w, previous_b = self.w.copy(), self.b
            level_change = self._take_steps(
                subproblem, active, penalties[active], monitor
            )
            dw, db = self.w - previous_w, self.b - previous_b
            fitted_change = self._backend.multiply_rows(problem.rows, dw) + db
            if self._signs is not None:
                fitted_change -= level_change * self._signs
            problem.gradient -= fitted_change
            problem.write_back(subproblem, active)
        if self._signs is not None:
            problem.target += level_change * self._signs
            self.level += level_change

    def _take_steps(
        self,
        subproblem: Dual,
        variables: Array | slice,
        penalties: Array,
        monitor: ProblemMonitor,
    ) -> float:
        """Take Newton steps on `subproblem`, which holds the problem's `variables`.

        Leave the new multipliers in `subproblem`, and return the change of the level.
        """
        n_features, all_coef, coef = len(self.w), self._problem.coef, subproblem.coef
        coef_sum = self._coef_sum - (all_coef.sum() - coef.sum())
        signs, l1_norm, level_change = None, 0.0, 0.0
        system_class: type[NewtonSystem] = CholeskySystem
        if self._signs is not None:
            system_class, signs = NuSystem, self._signs[variables]
            l1_norm = self._l1_norm - (self._signs @ all_coef - signs @ coef)
        elif n_features > MAX_FACTORIZED_FEATURES:
            system_class = ConjugateGradientSystem
        system = system_class(self._kernel, subproblem, penalties)
        unclipped = coef + penalties * subproblem.gradient
        # The ridge's term is left out until the new multipliers are known.
        subproblem.gradient += subproblem.ridge * coef
        is_free = self._update_multipliers(subproblem, unclipped)
        is_stationary = False
        for _ in range(MAX_STEPS_PER_ROUND):
            if monitor.should_stop:
                break
            monitor.n_steps += 1
            gradient = np.append(self.w - self._dual_weights, coef_sum - coef.sum())
            if signs is not None:
                gradient = np.append(gradient, signs @ coef - l1_norm)
            step, is_exact = system.solve_step(is_free, -gradient, is_stationary)
            dw, db = step[:n_features], step[n_features]
            fitted_change = self._backend.multiply_rows(subproblem.rows, dw) + db
            if signs is not None:
                fitted_change -= step[-1] * signs
            slopes = penalties * fitted_change
            length = find_clipped_root(
                unclipped,
                slopes,
                fitted_change,
                subproblem.lower,
                subproblem.upper,
                gradient @ step + fitted_change @ coef,
                dw @ dw,
                1.0,
            )
            self.w += length * dw
            self.b += length * db
            level_change += 0 if signs is None else length * step[-1]
            subproblem.gradient -= length * fitted_change
            # Recomputing it would multiply the gradient's error by a large penalty.
            unclipped -= length * slopes
            was_free, is_free = is_free, self._update_multipliers(subproblem, unclipped)
            # A full step that stays on one quadratic piece has reached the minimum.
            is_full_step = abs(length - 1) < FULL_STEP_TOL
            is_stationary = is_full_step and np.array_equal(was_free, is_free)
            max_change = abs(length) * abs(fitted_change).max(initial=0)
            is_negligible = max_change <= MIN_STEP_TOL_FRACTION * monitor.tol
            if (is_stationary and is_exact) or is_negligible:
                break
        subproblem.gradient -= subproblem.ridge * coef
        return level_change

    def _update_multipliers(self, subproblem: Dual, unclipped: Array) -> Array:
        """Set them to `unclipped`, clipped to the box. Return the mask of free ones."""
        coef = np.minimum(np.maximum(unclipped, subproblem.lower), subproblem.upper)
        (moved,) = (coef != subproblem.coef).nonzero()
        change = coef[moved] - subproblem.coef[moved]
        self._dual_weights += self._backend.sum_rows(subproblem.rows[moved], change)
        subproblem.coef[:] = coef
        return subproblem.get_free_mask()
