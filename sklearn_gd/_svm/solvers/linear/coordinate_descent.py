"""Dual coordinate descent: the linear kernel's solver for wide data.

Hsieh et al., "A Dual Coordinate Descent Method for Large-scale Linear SVM" (2008).
With w = X' coef stored, a step on one variable costs only its row's non-zeros.

    repeat, in sweeps:
        for each active variable, in a new random order:
            move it to its optimum in the box, and update w
        deactivate the variables whose gradient points out of the box (shrinking)
        extrapolate along the whole sweep's step (Nesterov's momentum)

A step on one variable cannot conserve sum(coef). So, as in the method of multipliers, a
change of the sum is penalized, and the intercept is updated after each sweep. Where the
sum is conserved, centering the rows changes no solution but saves many sweeps. It is
done implicitly, so that sparse rows stay sparse.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._base.jit import simd
from ...._base.jit.decorators import compiled
from ...._base.types import Array
from ...cost_model.solvers import estimate_coordinate_step_ns
from ...kernels.cpu.backend import CpuKernel
from ...kernels.interface import FLOAT64
from ...kernels.linear import LinearKernel
from ...kernels.points import Points, add_row, dot_row, get_sample_slice, prefetch_row
from ...problem.dual import Dual
from ...problem.optimality import estimate_rounding_errors
from ...problem.warm_start import compute_conserved_sums
from ..interface import ProblemMonitor, build_iterate

# A round of sweeps ends at this fraction of its initial gap. All gradients are then
# updated, as inactive variables may have become violators.
CD_ROUND_GAP_FRACTION = 0.01
# The last round ends at this fraction of `tol`, as a sweep only estimates the gap.
CD_TOL_FRACTION = 0.8
# The sum's penalty, as a fraction of the mean curvature. More would damp the steps.
SUM_PENALTY_FRACTION = 0.03
# The fraction of the penalty's gradient that is added to the intercept after a sweep.
# With all of it, the intercept would oscillate with the momentum.
INTERCEPT_STEP_SIZE = 0.5
# A variable at a bound is deactivated once its gradient exceeds this fraction of the
# gap, as it is then unlikely to move again in the round.
SHRINKING_THRESHOLD = 0.15
# A sweep that gains this multiple of an earlier one shows that the momentum diverges.
MAX_GAIN_RATIO = 4.0
# A compiled call returns after about this long, for Ctrl-C and the deadline.
MAX_SWEEP_CALL_NS = 2e7
# A variable and its row are prefetched this many steps ahead, to hide memory latency.
PREFETCH_STEPS = 4
# Beyond this many values of a row, the hardware prefetcher takes over.
MAX_PREFETCHED_VALUES = 128

# The fields of a variable, which fill one cache line. _BASE_GRADIENT is the gradient at
# the start of the round, without the ridge. _CENTER is from `compute_centering_terms`.
_N_FIELDS = 8
_COEF, _PREVIOUS_COEF, _LOWER, _UPPER = range(4)
_BASE_GRADIENT, _RIDGE, _CENTER, _INVERSE_CURVATURE = range(4, _N_FIELDS)
# After the features, w holds the changes of sum(coef) and of centers . coef.
_COEF_SUM, _CENTER_SUM = -2, -1


class _RoundState(NamedTuple):
    """The variables of a round. `w` holds only the change since the round began."""

    variables: Array
    active: Array  # Rows of an index into `variables`, and the index of its row of X.
    shuffled: Array  # The same rows, in the order of the current sweep.
    w: Array
    previous_w: Array
    penalty: float
    tol: float
    shrinking_threshold: float
    # Up to this many active variables, momentum costs less row by row than on all of w.
    max_rowwise_active: float


class _SweepState(NamedTuple):
    """The scalars that one sweep passes to the next."""

    n_active: int
    n_updates: int  # Steps on single variables, in all rounds.
    n_since_restart: int  # Sweeps since the momentum was last reset.
    min_gain: float  # The smallest gain among those sweeps.
    intercept: float
    intercept_step_size: float
    gap: float


def solve_by_coordinates(
    problem: Dual, kernel: LinearKernel, monitor: ProblemMonitor
) -> None:
    """Run rounds until the gap is within `monitor.tol`. Each epoch counts as a step."""
    coef_sum, final_tol = compute_conserved_sums(problem), CD_TOL_FRACTION * monitor.tol
    backend, n_updates = kernel.cpu_backend, 0
    centers = compute_centering_terms(problem, backend)
    while not monitor.should_stop and (gap := problem.compute_gap()) > monitor.tol:
        monitor.record_gap(gap, lambda: build_iterate(problem))
        round_tol = max(CD_ROUND_GAP_FRACTION * gap, final_tol, monitor.error)
        coef, n_updates = run_sweeps(
            problem, backend, centers, round_tol, n_updates, monitor
        )
        coef = problem.make_feasible(coef, coef_sum)
        change = coef - problem.coef
        previous_gradient = problem.gradient - problem.compute_intercepts()
        problem.set_coef(coef, kernel)
        (error,) = estimate_rounding_errors(problem, abs(change) + abs(coef), kernel)
        monitor.error = math.hypot(monitor.error, error)
        if round_tol == final_tol:
            # If another round follows, restoring the sum raised the gap.
            final_tol /= 4
            continue
        gradient_sum = (
            previous_gradient + problem.gradient - problem.compute_intercepts()
        )
        if not change @ gradient_sum > 0:
            return  # The objective no longer rises.


def compute_centering_terms(problem: Dual, backend: CpuKernel) -> Array:
    """Return c, such that (x_i - mean) . (x_j - mean) = x_i . x_j - c_i - c_j."""
    if not problem.has_intercept:
        return np.zeros(len(problem))
    sample = problem.rows[get_sample_slice(len(problem))]
    mean = backend.sum_rows(sample, np.full(len(sample), 1 / len(sample)))
    return backend.multiply_rows(problem.rows, mean) - mean @ mean / 2


def run_sweeps(
    problem: Dual,
    backend: CpuKernel,
    centers: Array,
    tol: float,
    n_updates: int,
    monitor: ProblemMonitor,
) -> tuple[Array, int]:
    """Run one round on the variables near the margin, without changing `problem`.

    Return all the multipliers, and `n_updates` plus the steps on single variables.
    """
    max_up, min_low, intercept = problem.compute_gradient_bounds(with_intercepts=True)
    gap, shrinking = float(max_up[0] - min_low[0]), monitor.context.shrinking
    window = gap / 2 if shrinking else math.inf
    is_candidate = problem.get_candidate_mask(
        np.minimum(intercept - window, min_low), np.maximum(intercept + window, max_up)
    )
    (candidates,) = is_candidate.nonzero()
    subproblem, centers = problem.select_variables(candidates), centers[candidates]
    rows, ridge, size = subproblem.rows, subproblem.ridge, len(subproblem)
    curvatures = (backend.diagonal[rows] - 2 * centers).clip(0) + ridge
    # With a small C it is the box that limits a step, so the penalty has to be larger.
    mean_width = (subproblem.upper - subproblem.lower).mean()
    effective_curvature = max(curvatures.mean(), gap / mean_width)
    # It is also larger with few variables, as each must correct more of the sum.
    penalty_fraction = max(SUM_PENALTY_FRACTION, size**-0.5)
    penalty = penalty_fraction * effective_curvature * problem.has_intercept

    buffer = simd.empty(1, _N_FIELDS * size, FLOAT64)
    variables = buffer[0, : _N_FIELDS * size].reshape(-1, _N_FIELDS)
    variables[:, _COEF] = variables[:, _PREVIOUS_COEF] = subproblem.coef
    variables[:, _LOWER], variables[:, _UPPER] = subproblem.lower, subproblem.upper
    variables[:, _BASE_GRADIENT] = subproblem.gradient + ridge * subproblem.coef
    variables[:, _RIDGE], variables[:, _CENTER] = ridge, centers
    variables[:, _INVERSE_CURVATURE] = 1 / (curvatures + penalty).clip(1e-100)
    active = np.column_stack([np.arange(size), rows])
    n_features = backend.left.n_features
    state = _RoundState(
        variables,
        active,
        shuffled=np.empty_like(active),
        w=np.zeros(n_features + 2),
        previous_w=np.zeros(n_features + 2),
        penalty=penalty,
        tol=tol,
        shrinking_threshold=SHRINKING_THRESHOLD if shrinking else math.inf,
        max_rowwise_active=0.25 * n_features / backend.row_cost_ns,
    )
    sweep = _SweepState(
        size, n_updates, 0, math.inf, float(intercept[0]), INTERCEPT_STEP_SIZE, math.inf
    )
    epoch_ns = len(problem) * estimate_coordinate_step_ns(backend.row_cost_ns)
    epochs_per_call = math.ceil(MAX_SWEEP_CALL_NS / epoch_ns)
    while sweep.gap > tol and not monitor.should_stop:
        last_epoch = monitor.n_steps + monitor.limit_steps(epochs_per_call)
        sweep = _repeat_sweeps(last_epoch * len(problem), backend.left, state, sweep)
        monitor.n_steps = max(sweep.n_updates // len(problem), 1)
    coef = problem.coef.copy()
    coef[candidates] = variables[:, _COEF]
    return coef, sweep.n_updates


@compiled
def _repeat_sweeps(
    max_updates: int, points: Points, state: _RoundState, sweep: _SweepState
) -> _SweepState:
    """Sweep until the gap is within `state.tol`, or `max_updates` is reached."""
    n_active, n_updates, n_since_restart, min_gain, intercept, step_size, gap = sweep
    while n_updates < max_updates and gap > state.tol:
        n_active = _apply_momentum(points, state, n_active, n_since_restart)
        _shuffle_rows(state.active[:n_active], state.shuffled, n_updates)
        gap, gain, alignment = _sweep_variables(points, state, n_active, intercept, gap)
        n_updates += n_active + 1
        keeps_momentum = alignment > 0 and gain <= MAX_GAIN_RATIO * min_gain
        n_since_restart = n_since_restart + 1 if keeps_momentum else 0
        min_gain = min(min_gain, gain) if keeps_momentum else gain
        penalty_gradient = state.penalty * state.w[_COEF_SUM]
        if gap < abs(penalty_gradient) / 10:  # No active variable can restore the sum.
            n_active, step_size = len(state.active), 2 * step_size
        else:
            step_size = INTERCEPT_STEP_SIZE
        intercept = intercept + step_size * penalty_gradient
        gap = max(gap, 2 * abs(penalty_gradient))
    return _SweepState(
        n_active, n_updates, n_since_restart, min_gain, intercept, step_size, gap
    )


@compiled
def _sweep_variables(
    points: Points,
    state: _RoundState,
    n_active: int,
    intercept: float,
    previous_gap: float,
) -> tuple[float, float, float]:
    """Take a step on each active variable.

    Return the gap, the gain, and the gradient's product with the step since the last
    sweep, which is negative if the momentum has overshot.
    """
    variables, order, w = state.variables, state.shuffled, state.w
    mean_row_length = points.values.size // len(points.squared_norms)
    n_prefetched = min(mean_row_length + 12, MAX_PREFETCHED_VALUES)
    max_gradient = min_gradient = gain = alignment = 0.0
    for k in range(n_active):
        ahead = min(k + PREFETCH_STEPS, n_active - 1)
        simd.prefetch(variables, _N_FIELDS * order[ahead, 0])
        prefetch_row(points.values, points, order[ahead, 1], n_prefetched)

        variable, row = variables[np.uintp(order[k, 0])], np.uintp(order[k, 1])
        coef, lower, upper = variable[_COEF], variable[_LOWER], variable[_UPPER]
        fitted = dot_row(points.values, points, row, w) - w[_CENTER_SUM]
        fitted += (state.penalty - variable[_CENTER]) * w[_COEF_SUM]
        gradient = (
            variable[_BASE_GRADIENT] - intercept - fitted - variable[_RIDGE] * coef
        )
        new_coef = min(
            max(coef + gradient * variable[_INVERSE_CURVATURE], lower), upper
        )
        alignment += gradient * (new_coef - variable[_PREVIOUS_COEF])
        if new_coef != coef:
            max_gradient = max(max_gradient, gradient)
            min_gradient = min(min_gradient, gradient)
            gain += gradient * (new_coef - coef)
            _update_weights(points, row, variable[_CENTER], new_coef - coef, w)
            variable[_COEF] = new_coef
        elif (
            coef == variable[_PREVIOUS_COEF]
            and abs(gradient) > state.shrinking_threshold * previous_gap
        ):
            variable[_PREVIOUS_COEF] = np.nan  # `_apply_momentum` deactivates it.
    return max_gradient - min_gradient, gain, alignment


@compiled
def _apply_momentum(
    points: Points, state: _RoundState, n_active: int, n_since_restart: int
) -> int:
    """Extrapolate the last sweep's step within the box. Return the new `n_active`."""
    variables, active = state.variables, state.active
    w, previous_w = state.w, state.previous_w
    momentum = max(n_since_restart - 1, 0) / (n_since_restart + 3)
    w_momentum = momentum if n_active > state.max_rowwise_active else 0.0
    for j in range(len(w) if n_active > state.max_rowwise_active else 0):
        w[j], previous_w[j] = w[j] + w_momentum * (w[j] - previous_w[j]), w[j]
    n_kept = 0
    for k in range(n_active):
        index, row = active[k, 0], active[k, 1]
        variable = variables[np.uintp(index)]
        coef, step = variable[_COEF], variable[_COEF] - variable[_PREVIOUS_COEF]
        if np.isnan(step):
            variable[_PREVIOUS_COEF] = coef
            continue
        # Swap, so that inactive variables stay in the list and can be reactivated.
        active[k, 0], active[k, 1] = active[n_kept, 0], active[n_kept, 1]
        active[n_kept, 0], active[n_kept, 1] = index, row
        n_kept += 1
        new_coef = min(max(coef + momentum * step, variable[_LOWER]), variable[_UPPER])
        is_clipped = (new_coef == variable[_LOWER]) | (new_coef == variable[_UPPER])
        if momentum * step and (is_clipped or not w_momentum):
            correction = new_coef - coef - w_momentum * step
            _update_weights(points, np.uintp(row), variable[_CENTER], correction, w)
        variable[_COEF], variable[_PREVIOUS_COEF] = new_coef, coef
    return n_kept


@compiled
def _update_weights(
    points: Points, row: int, center: float, step: float, w: Array
) -> None:
    add_row(points.values, points, row, step, w)
    w[_COEF_SUM] += step
    w[_CENTER_SUM] += step * center


@compiled
def _shuffle_rows(items: Array, shuffled: Array, seed: int) -> None:
    """Run a Fisher-Yates shuffle, with a fast, thread-local congruential generator."""
    bits = np.uint64(seed)
    for k in range(len(items)):
        bits = bits * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = ((bits >> np.uint64(32)) * np.uint64(k + 1)) >> np.uint64(32)
        shuffled[k, 0], shuffled[k, 1] = shuffled[other, 0], shuffled[other, 1]
        shuffled[other, 0], shuffled[other, 1] = items[k, 0], items[k, 1]
