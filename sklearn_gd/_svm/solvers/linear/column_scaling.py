"""Coordinate descent where a few columns are far larger than the rest.

An example is a raw count beside tf-idf features. Such columns would make every step
very short. But the penalty on their weights, which are small, has little effect, so
scaling them down leaves nearly the same model. With Z the columns scaled by s, and v
their weights, the optimum has Z' coef = s^2 v. The method of multipliers solves that:

    repeat:
        solve approximately on the scaled data, with v + Z' coef - s^2 v as Z's weights
        take those as the new v
        correct the free multipliers, so that Z' coef = s^2 v

v is stored separately from the multipliers, as Z' coef / s^2 is mostly rounding error.
"""

import numpy as np

from ...._base.types import Array
from ...kernels.linear import LinearKernel
from ...problem.dual import Dual
from ...problem.optimality import estimate_rounding_errors
from ...problem.warm_start import compute_conserved_sums
from ..interface import Iterate, PrimalModel, ProblemMonitor
from .augmented_lagrangian import MAX_MISMATCH_FRACTION
from .coordinate_descent import (
    CD_ROUND_GAP_FRACTION,
    CD_TOL_FRACTION,
    compute_centering_terms,
    run_sweeps,
)

# One step is enough unless few multipliers are free, as with a rare class or a small C.
MAX_CORRECTION_STEPS = 10
# After this many stalled rounds, the next stage is likely to be faster.
MAX_STALLED_SCALED_ROUNDS = 5
# A round has stalled unless its gap is below this fraction of the smallest so far.
STALLED_GAP_FRACTION = 0.9
# The rounding error of Z' coef, as a fraction of |Z|' |coef|.
SUM_ROUNDING = 1e-14
# Multipliers are unusable if their rounding moves a decision value by more than this.
MAX_VALUE_ERROR = 0.1


def solve_with_scaled_columns(
    problem: Dual, kernel: LinearKernel, monitor: ProblemMonitor
) -> PrimalModel | None:
    """Run rounds until they converge or stall."""
    state = _ScaledState(problem.copy(), kernel)
    trial, backend = state.problem, state.backend
    centers, n_updates = compute_centering_terms(problem, backend), 0
    min_gap, n_stalled, is_converged = np.inf, 0, False
    while (
        not (is_converged or monitor.should_stop)
        and n_stalled < MAX_STALLED_SCALED_ROUNDS
    ):
        monitor.record_gap(trial.compute_gap(), state.get_iterate)
        state.apply_residual()
        round_tol = max(
            CD_ROUND_GAP_FRACTION * trial.compute_gap(),
            CD_TOL_FRACTION * monitor.tol / 2,
        )
        coef = trial.coef
        if trial.compute_gap() > 0:  # Otherwise only v has to move.
            coef, n_updates = run_sweeps(
                trial, backend, centers, round_tol, n_updates, monitor
            )
        state.set_coef(coef)
        gap = trial.compute_gap()
        is_converged = gap <= monitor.tol and state.is_consistent(monitor.tol)
        n_stalled += not gap < STALLED_GAP_FRACTION * min_gap
        min_gap = min(gap, min_gap)

    (error,) = estimate_rounding_errors(trial, trial.coef, kernel)
    primal = state.get_primal()
    dual = trial.copy()
    dual.recompute_gradient(kernel)
    if is_converged and (error > monitor.tol / 10 or dual.compute_gap() > monitor.tol):
        problem.state[:] = trial.state
        return primal
    if is_converged or (
        error < MAX_VALUE_ERROR
        and dual.compute_objectives() > problem.compute_objectives()
    ):
        problem.state[:], monitor.error = dual.state, error
    was_interrupted = monitor.context.should_stop and n_updates and not is_converged
    return primal if was_interrupted else None


class _ScaledState:
    """Multipliers, with the gradient of the weights `w` of the scaled columns."""

    def __init__(self, problem: Dual, kernel: LinearKernel) -> None:
        self.problem, self._dominant = problem, kernel.dominant_features
        self.backend, columns, self._scales = kernel.scaled_features
        self._columns = columns[problem.rows]
        self._coef_sum = compute_conserved_sums(problem)
        self._v = np.zeros(len(self._scales))
        self._update_gradient()
        is_free = problem.get_free_mask()
        if is_free.any():  # In a warm start, v makes the free gradients equal.
            design = self._append_intercept_column(self._columns[is_free])
            solution = np.linalg.lstsq(design, problem.gradient[is_free])[0]
            self._v = solution[: len(self._v)]
            self._update_gradient()

    def get_primal(self) -> PrimalModel:
        weights = self._w.copy()
        weights[self._dominant] *= self._scales
        return PrimalModel(weights, float(self.problem.compute_intercepts()[0]))

    def get_iterate(self) -> Iterate:
        weights, intercept = self.get_primal()
        return Iterate(self.problem, intercept, weights)

    def apply_residual(self) -> None:
        """Add to the gradient the residual that the last correction has left."""
        residual = self._compute_residual(self.problem.coef)
        self.problem.gradient -= self._columns @ residual

    def set_coef(self, coef: Array) -> None:
        """Take a round's multipliers, and update v to match."""
        problem = self.problem
        coef = problem.make_feasible(coef, self._coef_sum)
        self._v = self._v + self._compute_residual(coef)
        problem.coef[:] = problem.make_feasible(
            self._correct_coef(coef), self._coef_sum
        )
        self._update_gradient()

    def is_consistent(self, tol: float) -> bool:
        """Return True if the weights equal X' coef, within `tol` or rounding error."""
        magnitudes = abs(self.problem.coef)
        residual = abs(self._compute_residual(self.problem.coef))
        mismatch = (residual - SUM_ROUNDING * magnitudes @ abs(self._columns)).clip(0)
        mismatch /= self._scales
        max_squared_norm = MAX_MISMATCH_FRACTION * tol * magnitudes.sum()
        return bool(mismatch @ mismatch <= max_squared_norm)

    def _compute_residual(self, coef: Array) -> Array:
        return coef @ self._columns - self._scales**2 * self._v

    def _update_gradient(self) -> None:
        rows, coef = self.problem.rows, self.problem.coef
        self._w = self.backend.sum_rows(rows[coef != 0], coef[coef != 0])
        self._w[self._dominant] = self._v
        self.problem.set_fitted_values(self.backend.multiply_rows(rows, self._w))

    def _append_intercept_column(self, columns: Array) -> Array:
        if not self.problem.has_intercept:
            return columns
        return np.c_[columns, np.ones(len(columns))]

    def _correct_coef(self, coef: Array) -> Array:
        """Remove the residual and keep the sum, by the least relative change.

        Each multiplier's change is measured against its distance to a bound.
        """
        problem, columns = self.problem, self._append_intercept_column(self._columns)
        # Multipliers that reach a bound leave the remainder to the next iteration.
        for _ in range(MAX_CORRECTION_STEPS):
            distances = np.minimum(coef - problem.lower, problem.upper - coef)
            excess = self._compute_residual(coef)
            if problem.has_intercept:
                excess = np.append(excess, coef.sum() - self._coef_sum)
            gram = columns.T * distances @ columns
            fractions = columns @ np.linalg.lstsq(gram, excess)[0]
            coef = coef - distances * fractions.clip(-1, 1)
            if abs(fractions[distances > 0]).max(initial=0) <= 1:
                break
        return coef
