"""Sequential minimal optimization (SMO), on variables whose kernel columns are stored.

Platt, "Sequential Minimal Optimization" (1998), with the choice of pair from Fan, Chen
and Lin, "Working Set Selection Using Second Order Information" (2005).

    repeat:
        i = the variable of I_up with the highest gradient
        j = the variable of I_low whose exchange with i raises the objective most
        stop if the gap is within tol
        raise coef[i] and lower coef[j] by the best step that the box allows
        update the gradient, by columns i and j of the kernel

A long run lengthens that step, as in Mangasarian and Musicant, "Successive
Overrelaxation for Support Vector Machines" (1999). `problem.dual` defines the terms.
"""

import numpy as np

from ...._base.jit import simd
from ...._base.jit.decorators import INDEX_ZERO, compiled, inlined
from ...._base.types import Array
from ...kernels.cpu.tiles import MAX_CONCURRENT_COLUMNS
from ...problem.dual import (
    COEF,
    GRADIENT,
    INFINITE_BOUND,
    LOWER,
    UPPER,
    compute_gradient_bounds,
)

# Duplicate rows and indefinite kernels give a pair no curvature. It is raised to this
# fraction of K[i, i], the level of rounding, so that the step goes to a bound.
MIN_RELATIVE_CURVATURE_FLOAT32 = 1e-7
# The same in float64.
MIN_RELATIVE_CURVATURE_FLOAT64 = 1e-15
# It keeps the curvature positive where K[i, i] is zero.
MIN_CURVATURE = 1e-30
# A step is lengthened by up to this fraction. Below 1, it still raises the objective.
MAX_OVERRELAXATION = 0.8
# Half of that applies after this many steps, so that easy problems take exact steps.
OVERRELAXATION_STEPS = 200
# A multiplier that ends within this relative distance of a bound is put on it.
SNAP_TOLERANCE = 1e-13

# The rows of `scratch`, in the kernel's precision. SCORE is the gradient less a
# constant. A mask is about zero for the members of its set, I_up or I_low, and infinite
# for the others, so that subtracting it excludes those from a search without a branch.
SCRATCH_ROWS = 4
SCORE, DIAGONAL, UP_MASK, LOW_MASK = range(SCRATCH_ROWS)
# A member's mask. A search stores an index in a score's last bits, which would turn an
# exact zero into a subnormal number, and some libraries set the CPU to flush those.
_MEMBER_MASK_FLOAT32 = 1e-37
# The same in float64.
_MEMBER_MASK_FLOAT64 = 1e-300


@compiled
def take_steps(
    K: Array,
    offsets: Array,
    state: Array,
    tol: float,
    first_step: int,
    last_step: int,
    scratch: Array,
) -> tuple[int, float, int]:
    """Step until the gap is within `tol`, or until a column of the kernel is missing.

    Column i starts at `K[offsets[i]]`, and is missing if that offset is negative. Only
    the multipliers in `state` change; the steps follow the scores in `scratch`.
    Return the step count, the gap (infinite if unknown), and the missing column or -1.
    """
    simd.optimize_for_size()
    size = len(offsets) + -len(offsets) % simd.width(K)
    min_relative_curvature = (
        MIN_RELATIVE_CURVATURE_FLOAT32
        if K.itemsize == 4
        else MIN_RELATIVE_CURVATURE_FLOAT64
    )
    column_i = column_j = INDEX_ZERO
    step = origin = 0.0
    for n_steps in range(first_step, last_step + 1):
        i = _update_scores_and_select_i(
            K, column_i, column_j, step, origin, size, scratch
        )
        if scratch[UP_MASK, i] == np.inf:  # I_up is empty.
            return n_steps, 0.0, -1
        column_i = offsets[i]
        if column_i < 0:
            return n_steps, np.inf, i
        K_ii = np.float64(K[column_i + i])
        min_curvature = min_relative_curvature * abs(K_ii) + MIN_CURVATURE
        j, gap = _select_j(K, i, column_i, min_curvature, size, scratch)
        if gap <= tol or n_steps == last_step:
            return n_steps, gap, -1
        column_j = offsets[j]
        if column_j < 0:
            return n_steps, gap, j

        K_ij, K_jj = K[column_i + j], K[column_j + j]
        violation = scratch[SCORE, i] - scratch[SCORE, j]
        unclipped_step = compute_step_length(
            violation, K_ii + K_jj, K_ij, min_curvature, n_steps
        )
        step, state[COEF, i], state[COEF, j] = move_pair(
            unclipped_step,
            state[COEF, i],
            state[UPPER, i],
            state[COEF, j],
            state[LOWER, j],
        )
        if step * max(abs(K_ii), 1) >= INFINITE_BOUND:
            return n_steps + 1, 0.0, -1  # It diverges: stop before anything overflows.
        origin = scratch[SCORE, i] - step * (K_ii - K_ij)
        _update_masks(i, state, scratch)
        _update_masks(j, state, scratch)
    return first_step, 0.0, -1


@inlined
def compute_step_length(
    violation: float,
    diagonal_sum: float,
    K_ij: float,
    min_curvature: float,
    n_steps: int,
) -> float:
    """Return the pair's optimal step, violation / (K_ii + K_jj - 2 K_ij), lengthened.

    The more alike the two rows are, the more of this step later steps undo, and so the
    more it is lengthened.
    """
    curvature = max(diagonal_sum - 2 * K_ij, min_curvature)
    optimal_step = violation / curvature
    step_if_orthogonal = violation / max(diagonal_sum, curvature)
    overrelaxation = MAX_OVERRELAXATION * n_steps / (n_steps + OVERRELAXATION_STEPS)
    return optimal_step + overrelaxation * (optimal_step - step_if_orthogonal)


@inlined
def move_pair(
    unclipped_step: float, coef_i: float, upper_i: float, coef_j: float, lower_j: float
) -> tuple[float, float, float]:
    """Clip a step to the box. Return it, with the two new multipliers."""
    max_rise, max_fall = upper_i - coef_i, coef_j - lower_j
    step = min(unclipped_step, min(max_rise, max_fall))
    # A multiplier that rounding leaves just short of its bound would count as free.
    coef_i = upper_i if step >= max_rise * (1 - SNAP_TOLERANCE) else coef_i + step
    coef_j = lower_j if step >= max_fall * (1 - SNAP_TOLERANCE) else coef_j - step
    return step, coef_i, coef_j


@inlined
def _update_scores_and_select_i(
    K: Array,
    column_i: int,
    column_j: int,
    step: float,
    origin: float,
    size: int,
    scratch: Array,
) -> int:
    """Apply the last step to the scores, and in that pass find the highest in I_up.

    Scores are measured from a new `origin`, so that their errors shrink with the gap.
    """
    stride, best = scratch.shape[1], simd.full(K, -np.inf)
    for k in range(0, size, simd.width(K)):
        score = simd.load(scratch, SCORE * stride + k)
        if step:
            simd.prefetch_ahead(K, column_j + k)
            difference = simd.load(K, column_i + k) - simd.load(K, column_j + k)
            score = score - (step * difference + origin)
            simd.store(scratch, SCORE * stride + k, score)
        score = score - simd.load(scratch, UP_MASK * stride + k)
        best = simd.maximum(simd.embed_index(score, k), best)
    return simd.extract_argmax(best)


@inlined
def _select_j(
    K: Array, i: int, column_i: int, min_curvature: float, size: int, scratch: Array
) -> tuple[int, float]:
    """Find the variable of I_low that gains most with i. Also return the gap.

    The gain is violation^2 / (2 curvature), and its root has the same maximizer.
    """
    stride = scratch.shape[1]
    score_i, K_ii = scratch[SCORE, i], K[column_i + i]
    best = gap = simd.full(K, 0)
    for k in range(0, size, simd.width(K)):
        simd.prefetch_ahead(K, column_i + k)
        violation = score_i - simd.load(scratch, SCORE * stride + k)
        violation = violation - simd.load(scratch, LOW_MASK * stride + k)
        diagonal = simd.load(scratch, DIAGONAL * stride + k)
        curvature = K_ii + diagonal - 2 * simd.load(K, column_i + k)
        gain_root = violation * simd.approximate_rsqrt(
            simd.maximum(curvature, min_curvature)
        )
        best = simd.maximum(simd.embed_index(gain_root, k), best)
        gap = simd.maximum(violation, gap)
    return simd.extract_argmax(best), simd.reduce_max(gap)


@compiled
def initialize_scores(state: Array, n_variables: int, scratch: Array) -> None:
    """Fill the scores and the masks, and pad them to whole vectors.

    The caller fills DIAGONAL, which only guides the choice of j.
    """
    simd.optimize_for_size()
    origin = get_score_origin(state, n_variables)
    for k in range(n_variables):
        scratch[SCORE, k] = state[GRADIENT, k] - origin
        _update_masks(k, state, scratch)
    for k in range(n_variables, n_variables + -n_variables % simd.width(scratch)):
        scratch[SCORE, k], scratch[DIAGONAL, k] = 0, 1
        scratch[UP_MASK, k] = scratch[LOW_MASK, k] = np.inf


@compiled
def get_score_origin(state: Array, n_variables: int) -> float:
    """Return the highest gradient in I_up, where scores need the most precision."""
    max_up = compute_gradient_bounds(state, INDEX_ZERO, n_variables)[0]
    return max_up if max_up > -np.inf else 0.0


@inlined
def _update_masks(k: int, state: Array, scratch: Array) -> None:
    member = _MEMBER_MASK_FLOAT32 if scratch.itemsize == 4 else _MEMBER_MASK_FLOAT64
    scratch[UP_MASK, k] = member if state[COEF, k] < state[UPPER, k] else np.inf
    scratch[LOW_MASK, k] = member if state[COEF, k] > state[LOWER, k] else np.inf


@compiled
def subtract_columns(K: Array, offsets: Array, changes: Array, gradient: Array) -> None:
    """Subtract multiples of some columns from a gradient that is padded to vectors."""
    simd.optimize_for_size()
    for first in range(0, len(offsets), MAX_CONCURRENT_COLUMNS):
        end = min(first + MAX_CONCURRENT_COLUMNS, len(offsets))
        for k in range(0, len(gradient), simd.width(K)):
            total = simd.full(K, 0)
            for j in range(np.uintp(first), np.uintp(end)):
                total = total - changes[j] * simd.load(K, offsets[j] + k)
            simd.accumulate(gradient, k, total)
