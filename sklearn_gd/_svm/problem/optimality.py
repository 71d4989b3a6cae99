"""The optimality certificate, and the scale to which `tol` is relative.

An ordinary classifier's decision values range from below -1 to above 1, and the scale
is 1. With a tiny C, nu, gamma or y, their range may be less than `tol`, so that any
feasible point would pass. The gap is then measured relative to that range.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._base.jit.decorators import compiled
from ..._base.types import Array
from ..kernels.interface import KernelMatrix
from .dual import (
    COEF,
    GRADIENT,
    INFINITE_BOUND,
    LOWER,
    RIDGE,
    TARGET,
    UPPER,
    Dual,
    compute_bounds_and_intercept,
)

# Rounding may change sum(coef) by this fraction of sum(|coef|).
EQUALITY_TOL = 1e-9
# If the median target is larger, the scale grows with it. Otherwise `tol` would require
# more digits than float64 has.
LARGE_TARGET = 2.0**20
# A gap below this fraction of the gradient cannot be resolved in float64.
RELATIVE_RESOLUTION = 1e-12
# Nor can a gap below this multiple of the gradient's estimated rounding error.
ROUNDING_MARGIN = 100.0
# The relative rounding error of one term of a gradient: about float64's epsilon.
TERM_ROUNDING_ERROR = 2e-16
# A hard-margin problem is unbounded once its gradient's rounding error exceeds this
# fraction of the targets' range.
DIVERGENCE_THRESHOLD = 5e-5
HARD_MARGIN_MESSAGE = (
    "C=inf requires zero training error, but with this kernel the classes cannot be "
    "separated, or the targets fitted, within float64's precision. Use a finite C."
)


class Certificate(NamedTuple):
    """The objective and the distance from optimality, with one item per problem."""

    intercept: Array
    objective: Array
    duality_gap: Array
    gap: Array  # Infinite if the box or the equality constraint is violated.
    fitted_range: Array  # max - min of the fitted values.
    rounding_error: Array  # Of a gradient, in float64.
    l1_norm: Array  # sum(|coef|).
    corner_distance: Array  # The L1 distance to the nearest corner of the box.


def compute_certificate(problems: Dual, kernel: KernelMatrix) -> Certificate:
    """Compute the certificate from the current gradient, without a kernel product."""
    table = np.empty((len(Certificate._fields), problems.n_problems))
    arrays = problems.state, problems.starts, problems.rows, kernel.diagonal
    _fill_certificates(*arrays, problems.has_intercept, float(problems.coef_sum), table)
    certificate = Certificate(*table)
    if problems.is_hard_margin:
        with np.errstate(all="ignore"):  # The multipliers may have diverged.
            certificate.duality_gap[:] = _compute_hard_margin_gaps(
                problems, certificate
            )
    return certificate


@compiled
def _fill_certificates(
    state: Array,
    starts: Array,
    rows: Array,
    diagonal: Array,
    has_intercept: bool,
    required_sum: float,
    table: Array,
) -> None:
    for k in range(len(starts) - 1):
        max_up, min_low, intercept = compute_bounds_and_intercept(
            state, starts[k], starts[k + 1], has_intercept
        )
        objective = duality_gap = squared_terms = 0.0
        l1_norm = corner_distance = coef_sum = 0.0
        min_fitted, max_fitted = np.inf, -np.inf
        for i in range(np.uintp(starts[k]), np.uintp(starts[k + 1])):
            coef, gradient = state[COEF, i], state[GRADIENT, i]
            ridge = state[RIDGE, i] if len(state) > RIDGE else 0.0
            min_step, max_step = state[LOWER, i] - coef, state[UPPER, i] - coef
            bound_distance = min(-min_step, max_step)
            corner_distance += bound_distance if bound_distance >= 0 else -np.inf
            objective += coef * (state[TARGET, i] + gradient) / 2
            squared_terms += (coef * (diagonal[np.uintp(rows[i])] + ridge)) ** 2
            l1_norm += abs(coef)
            coef_sum += coef
            fitted = state[TARGET, i] - gradient - ridge * coef
            min_fitted, max_fitted = min(min_fitted, fitted), max(max_fitted, fitted)
            # Sum primal - dual term by term, to avoid cancellation. A term is the gain
            # from optimizing its variable alone, if K were zero.
            residual = gradient - intercept
            step = max_step if residual > 0 else min_step
            step = min(max(residual / ridge, min_step), max_step) if ridge else step
            duality_gap += step * (residual - ridge * step / 2)
        gap = 0.0 if max_up < min_low else max_up - min_low
        violates_equality = (
            has_intercept and not abs(coef_sum - required_sum) <= EQUALITY_TOL * l1_norm
        )
        if violates_equality or not corner_distance >= 0:
            gap = duality_gap = np.inf
        fitted_range = max_fitted - min_fitted
        rounding_error = TERM_ROUNDING_ERROR * math.sqrt(squared_terms)
        fields = (
            intercept,
            objective,
            duality_gap,
            gap,
            fitted_range,
            rounding_error,
            l1_norm,
            corner_distance,
        )
        for row, value in enumerate(fields):  # In the order of `Certificate`.
            table[row, k] = value


def _compute_hard_margin_gaps(problems: Dual, certificate: Certificate) -> Array:
    """Return finite duality gaps, for problems whose box is unbounded."""
    coef = problems.coef
    residuals = problems.gradient - certificate.intercept[problems.problem_of_variable]
    if problems.has_paired_variables:
        # Any C above max(|coef|) gives the same optimum, so clip the box there.
        max_coef = abs(coef).max()
        bounds = np.where(residuals > 0, problems.upper, problems.lower)
        steps = bounds.clip(-max_coef, max_coef) - coef
        return problems.sum_by_problem(steps * residuals)
    # The primal point is w, scaled so that every margin constraint holds.
    margins = 1 - problems.max_by_problem(residuals * problems.target)
    squared_norms = problems.sum_by_problem(coef * problems.compute_fitted_values())
    gaps = squared_norms / 2 / margins**2 - certificate.objective
    return np.where(margins > 0, gaps.clip(0), np.inf)


def is_unbounded(problems: Dual, kernel: KernelMatrix) -> bool:
    """Return True if multipliers diverge, as they do if a hard margin is infeasible."""
    if not problems.is_hard_margin:
        return False
    if not abs(problems.coef).max() < INFINITE_BOUND:
        return True
    error = estimate_rounding_errors(problems, problems.coef, kernel, np.float64).max()
    return error > DIVERGENCE_THRESHOLD * (np.ptp(problems.target) or 2)


def estimate_rounding_errors(
    problems: Dual, vector: Array, kernel: KernelMatrix, dtype: type | None = None
) -> Array:
    """Estimate the rounding error in an entry of K @ vector, in each problem."""
    terms = vector * kernel.diagonal[problems.rows]
    epsilon = float(np.finfo(dtype or kernel.dtype).eps)
    return epsilon * np.sqrt(problems.sum_by_problem(terms * terms))


def estimate_initial_scale(targets: Array, offset: float, tol: float) -> float:
    """Estimate the scale from `targets`, from which `offset` has been subtracted."""
    target_range = float(targets.max() - targets.min())
    if target_range > LARGE_TARGET:  # Use the median, which an outlier cannot change.
        return _round_up_to_power_of_two(
            max(float(np.median(abs(targets))) / LARGE_TARGET, 1)
        )
    return min(
        max(
            _round_up_to_power_of_two(target_range or 1),
            RELATIVE_RESOLUTION * abs(offset) / tol,
        ),
        1.0,
    )


def refine_scales(
    problems: Dual,
    kernel: KernelMatrix,
    certificate: Certificate,
    scales: Array,
    tol: float,
) -> Array:
    """Return `scales`, lowered where the fitted values have a smaller range."""
    is_narrow = (certificate.fitted_range <= scales / 2) & (certificate.l1_norm > 0)
    if not np.count_nonzero(is_narrow):
        return scales
    # The optimal fitted values may be constant, as on pure noise, and the scale would
    # then shrink without limit. The range of one variable's term bounds it from below.
    column_ranges = _compute_column_ranges(problems, kernel, is_narrow)
    with np.errstate(invalid="ignore"):  # A problem with no variables gives NaN.
        term_ranges = column_ranges * problems.max_by_problem(abs(problems.coef))
        ranges = np.fmax(certificate.fitted_range, term_ranges)
    min_gaps = ROUNDING_MARGIN * certificate.rounding_error
    min_gaps += RELATIVE_RESOLUTION * abs(certificate.intercept)
    ranges = _round_up_to_power_of_two(np.where(is_narrow & (ranges > 0), ranges, 1))
    new_scales = np.maximum(ranges, min_gaps / tol)
    return np.where(is_narrow, np.minimum(new_scales, scales), scales)


def _compute_column_ranges(
    problems: Dual, kernel: KernelMatrix, is_selected: Array
) -> Array:
    """Return max - min of one kernel column, in each problem that `is_selected`.

    The column of a row at the origin would be constant. So take the first variable
    whose diagonal entry exceeds its problem's minimum, or else the problem's first.
    """
    n_variables, diagonal = len(problems), kernel.diagonal[problems.rows]
    min_diagonals = -problems.max_by_problem(-diagonal)
    is_preferred = diagonal > min_diagonals[problems.problem_of_variable]
    # A priority is congruent to minus its variable's index, modulo n_variables.
    priorities = is_preferred * n_variables - np.arange(n_variables, dtype=float)
    max_priorities = problems.max_by_problem(priorities)[is_selected].astype(np.intp)
    indicator = np.zeros(n_variables)
    indicator[-max_priorities % n_variables] = 1
    column = problems.multiply_kernel(kernel, indicator)
    return problems.max_by_problem(column) + problems.max_by_problem(-column)


def _round_up_to_power_of_two(value: Any) -> Any:
    """Round up, so that a slight change in the data does not change the scale."""
    return 2.0 ** np.ceil(np.log2(value))
