"""The canonical problem that every solver solves.

    maximize    target . coef - coef' K coef / 2
    subject to  lower <= coef <= upper,  sum(coef) = its initial value

In a classifier, coef_i = y_i a_i and target_i = y_i, so the box is [0, C] for one class
and [-C, 0] for the other. The gradient is target - K coef: the model's residual without
its intercept.

I_up = {i: coef_i < upper_i} and I_low = {j: coef_j > lower_j}. Raising coef_i and
lowering coef_j equally improves the objective if gradient_i > gradient_j. The KKT
conditions are therefore

    max_up = max(gradient[I_up]) <= intercept <= min(gradient[I_low]) = min_low

and the *gap*, max_up - min_low, measures their violation.

The linear solvers also accept two variants. The squared hinge adds a *ridge* to K's
diagonal, and has no upper bound. Without an intercept, sum(coef) is unconstrained.
"""

import functools
import math
from typing import Self

import numpy as np

from ..._base.arrays import concatenate_ranges, mark_run_starts
from ..._base.jit.decorators import compiled, inlined
from ..._base.types import Array
from ..kernels.interface import KernelMatrix, RowSegments

# The rows of a problem's `state`. Only the squared hinge has the row RIDGE.
COEF, GRADIENT, LOWER, UPPER, TARGET, RIDGE = range(6)
# A bound or a multiplier of this magnitude is treated as infinite.
INFINITE_BOUND = 1e25
# `make_feasible` puts a multiplier on a bound within this relative distance. Otherwise
# it would count as free, and so determine the intercept.
FEASIBLE_SNAP_TOL = 1e-10
# It leaves an error in sum(coef) of this fraction of sum(|coef|), which is rounding.
FEASIBLE_SUM_TOL = 1e-14


class Dual:
    """One or more dual problems, concatenated so that one call processes them all.

    Variable i belongs to row `rows[i]` of the kernel, and problem k has the variables
    ``starts[k]:starts[k + 1]``. With `has_paired_variables`, a row may have two
    variables, which are then adjacent. An argument named `variables` holds ascending
    variable indices, and None means all of them.
    """

    def __init__(
        self,
        rows: Array,
        state: Array,
        starts: Array,
        has_paired_variables: bool,
        has_intercept: bool = True,
        coef_sum: float = 0.0,
    ) -> None:
        self.rows, self.state, self.starts = rows, state, starts
        self.coef_sum = coef_sum  # The required sum(coef) of each full problem.
        self.n_problems = len(starts) - 1
        self.has_paired_variables = has_paired_variables
        self.has_intercept = has_intercept
        self.coef, self.gradient = state[COEF], state[GRADIENT]
        self.lower, self.upper, self.target = state[LOWER], state[UPPER], state[TARGET]
        self.has_ridge = len(state) > RIDGE
        self.ridge = state[RIDGE] if self.has_ridge else 0.0

    @classmethod
    def create_at_zero(
        cls,
        rows: Array,
        target: Array,
        signed_bounds: Array,
        starts: Array | None = None,
    ) -> Self:
        """Create problems at coef = 0, with boxes from zero to `signed_bounds`."""
        state = np.zeros((TARGET + 1, len(rows)))
        state[TARGET] = state[GRADIENT] = target
        np.minimum(signed_bounds, 0, out=state[LOWER])
        np.maximum(signed_bounds, 0, out=state[UPPER])
        starts = np.array([0, len(rows)]) if starts is None else starts
        return cls(rows, state, starts, starts[1] > 1 and rows[0] == rows[1])

    def __len__(self) -> int:
        return len(self.rows)

    @functools.cached_property
    def problem_of_variable(self) -> Array:
        """The index of each variable's problem."""
        return np.arange(self.n_problems).repeat(self.starts[1:] - self.starts[:-1])

    def sum_by_problem(self, values: Array) -> Array:
        """Return each problem's sum of `values`, which has an item per variable."""
        if self.n_problems == 1:
            return values.sum(keepdims=True)
        return np.bincount(self.problem_of_variable, values, self.n_problems)

    def count_by_problem(self, mask: Array) -> Array:
        """Return each problem's number of variables for which `mask` is True."""
        edges = mask.nonzero()[0].searchsorted(self.starts)
        return edges[1:] - edges[:-1]

    def max_by_problem(self, values: Array, variables: Array | None = None) -> Array:
        """Return each problem's maximum of `values`, which belong to `variables`."""
        if self.n_problems == 1:
            return values.max(keepdims=True, initial=-math.inf)
        edges = (
            self.starts if variables is None else variables.searchsorted(self.starts)
        )
        maxima = np.full(self.n_problems, -math.inf)
        is_nonempty = edges[:-1] < edges[1:]
        maxima[is_nonempty] = np.maximum.reduceat(values, edges[:-1][is_nonempty])
        return maxima

    def select_variables(self, variables: Array) -> Self:
        """Return a copy of the subproblems in `variables`, with the others fixed."""
        starts = variables.searchsorted(self.starts)
        return self._with_variables(
            self.rows[variables], self.state.take(variables, axis=1), starts
        )

    def copy(self) -> Self:
        return self._with_variables(self.rows, self.state.copy(), self.starts)

    def select_problems(self, problem_indices: Array) -> tuple[Self, Array]:
        """Return a copy of these problems, and the indices of their variables."""
        variables, starts = concatenate_ranges(
            self.starts[problem_indices], self.starts[problem_indices + 1]
        )
        state = self.state.take(variables, axis=1)
        return self._with_variables(self.rows[variables], state, starts), variables

    def _with_variables(self, rows: Array, state: Array, starts: Array) -> Self:
        return type(self)(
            rows,
            state,
            starts,
            self.has_paired_variables,
            self.has_intercept,
            self.coef_sum,
        )

    def write_back(self, subproblem: Self, variables: Array) -> None:
        """Copy the multipliers and the gradient of `subproblem` to `variables`."""
        self.coef[variables] = subproblem.coef
        self.gradient[variables] = subproblem.gradient

    def merge_subproblem(
        self, subproblem: Self, variables: Array, kernel: KernelMatrix
    ) -> None:
        """Apply `write_back`, and update the gradient of the other variables."""
        change = subproblem.coef - self.coef[variables]
        (moved,) = (change != 0).nonzero()
        is_outside = np.ones(len(self), bool)
        is_outside[variables] = False
        (others,) = is_outside.nonzero()
        self.gradient[others] -= self._multiply_kernel(
            kernel, others, variables[moved], change[moved]
        )
        self.write_back(subproblem, variables)

    def set_coef(self, coef: Array, kernel: KernelMatrix) -> None:
        """Set the multipliers, and update the gradient."""
        change = coef - self.coef
        self.gradient -= self.multiply_kernel(kernel, change) + self.ridge * change
        self.coef[:] = coef

    def recompute_gradient(
        self, kernel: KernelMatrix, variables: Array | None = None
    ) -> Array:
        """Recompute the gradient of `variables` from `coef`, and return its change."""
        variables = np.arange(len(self)) if variables is None else variables
        gradient = (self.target - self.ridge * self.coef)[variables]
        gradient -= self.multiply_kernel(kernel, self.coef, variables)
        corrections = gradient - self.gradient[variables]
        self.gradient[variables] = gradient
        return corrections

    def multiply_kernel(
        self, kernel: KernelMatrix, vector: Array, variables: Array | None = None
    ) -> Array:
        """Return the items `variables` of K @ vector, where each problem has its K."""
        (nonzero,) = (vector != 0).nonzero()
        variables = np.arange(len(self)) if variables is None else variables
        return self._multiply_kernel(kernel, variables, nonzero, vector[nonzero])

    def _multiply_kernel(
        self, kernel: KernelMatrix, variables: Array, nonzero: Array, values: Array
    ) -> Array:
        rows, columns = self.rows[variables], self.rows[nonzero]
        if not (len(rows) and len(columns)):
            return np.zeros(len(rows))
        if self.n_problems > 1:
            return kernel.multiply_segments(
                RowSegments(rows, variables.searchsorted(self.starts)),
                RowSegments(columns, nonzero.searchsorted(self.starts)),
                values,
            )
        # In class order, terms of one sign would accumulate before they cancel.
        order = columns.argsort(kind="stable")
        columns, values = columns[order], values[order]
        if not self.has_paired_variables:
            return kernel.multiply_vector(rows, columns, values)
        is_first = mark_run_starts(rows)  # Paired variables have the same product.
        products = kernel.multiply_vector(rows[is_first], columns, values)
        return products[is_first.cumsum() - 1]

    def get_free_mask(self) -> Array:
        """Return the mask of the variables that are strictly inside their box."""
        return (self.lower < self.coef) & (self.coef < self.upper)

    def compute_fitted_values(self) -> Array:
        """Return the model's value at each variable, without its intercept."""
        return self.target - self.gradient - self.ridge * self.coef

    def set_fitted_values(self, values: Array) -> None:
        """Set the gradient so that `compute_fitted_values` returns `values`."""
        self.gradient[:] = self.target - self.ridge * self.coef - values

    def compute_gradient_bounds(self, with_intercepts: bool = False) -> Array:
        """Return the rows max_up, min_low and optionally the intercept, by problem."""
        out = np.empty((2 + with_intercepts, self.n_problems))
        _fill_gradient_bounds(self.state, self.starts, self.has_intercept, out)
        return out

    def compute_gaps(self) -> Array:
        """Return each problem's gap. It is negative if the KKT conditions are slack."""
        bounds = self.compute_gradient_bounds()
        return bounds[0] - bounds[1]

    def compute_gap(self) -> float:
        """Return the gap of a single problem."""
        (gap,) = self.compute_gaps()
        return gap

    def get_candidate_mask(
        self, up_threshold: Array, low_threshold: Array, errors: Array | float = 0.0
    ) -> Array:
        """Return the mask of the variables that may pass their problem's threshold.

        These have gradient >= `up_threshold` - `errors` and are in I_up, or have
        gradient <= `low_threshold` + `errors` and are in I_low.
        """
        if self.n_problems > 1:
            up_threshold = up_threshold[self.problem_of_variable]
            low_threshold = low_threshold[self.problem_of_variable]
        is_up_candidate = (self.coef < self.upper) & (
            self.gradient >= up_threshold - errors
        )
        is_low_candidate = (self.coef > self.lower) & (
            self.gradient <= low_threshold + errors
        )
        return is_up_candidate | is_low_candidate

    def compute_intercepts(self) -> Array:
        return self.compute_gradient_bounds(with_intercepts=True)[-1]

    def compute_objectives(self) -> Array:
        return self.sum_by_problem(self.coef * (self.target + self.gradient)) / 2

    @functools.cached_property
    def is_hard_margin(self) -> bool:
        max_width = (self.upper - self.lower).max(initial=0)
        return not self.has_ridge and max_width >= INFINITE_BOUND

    @property
    def supports_smo(self) -> bool:
        return self.has_intercept and not self.has_ridge

    def make_feasible(self, guess: Array, sums: Array) -> Array:
        """Return a point in the box with these `sums`, near `guess`.

        The zeros of `guess` are kept where possible.
        """
        coef = np.minimum(np.maximum(guess, self.lower), self.upper)
        if self.has_intercept:
            _restore_sums(coef, self.lower, self.upper, self.starts, sums)
        return coef


@inlined
def is_free(state: Array, i: int) -> bool:
    return (state[LOWER, i] < state[COEF, i]) & (state[COEF, i] < state[UPPER, i])


@compiled
def compute_gradient_bounds(state: Array, first: int, end: int) -> tuple[float, float]:
    """Return max_up and min_low, over the variables ``first:end``."""
    max_up, min_low = -math.inf, math.inf
    for i in range(np.uintp(first), np.uintp(end)):
        gradient = state[GRADIENT, i]
        # One branch that is rarely taken is faster than two unpredictable ones.
        is_new_max = (state[COEF, i] < state[UPPER, i]) & (gradient > max_up)
        is_new_min = (state[COEF, i] > state[LOWER, i]) & (gradient < min_low)
        if is_new_max | is_new_min:
            max_up = gradient if is_new_max else max_up
            min_low = gradient if is_new_min else min_low
    return max_up, min_low


@compiled
def _restore_sums(
    coefs: Array, lowers: Array, uppers: Array, starts: Array, sums: Array
) -> None:
    """Adjust `coefs` within their boxes, so that problem k sums to `sums[k]`."""
    for k in range(len(sums)):
        variables = slice(starts[k], starts[k + 1])
        coef, lower, upper = coefs[variables], lowers[variables], uppers[variables]
        l1_norm = max_coef = 0.0
        for i in range(len(coef)):
            l1_norm, max_coef = l1_norm + abs(coef[i]), max(max_coef, abs(coef[i]))
        for i in range(len(coef)):
            snap_distance = FEASIBLE_SNAP_TOL * min(upper[i] - lower[i], max_coef)
            value = lower[i] if coef[i] - lower[i] <= snap_distance else coef[i]
            coef[i] = upper[i] if upper[i] - value <= snap_distance else value
        # Stage 0 adjusts the free variables, so that the others can stay at their
        # bounds. Stage 1 adds the non-zero variables, and stage 2 all the others.
        for stage in range(3):
            excess = -sums[k]
            for i in range(len(coef)):
                excess += coef[i]
            if not abs(excess) > FEASIBLE_SUM_TOL * l1_norm:
                break
            bounds, total_capacity = lower if excess > 0 else upper, 0.0
            for is_moving in range(2):  # The first pass only sums the capacities.
                fraction = is_moving * abs(excess) / max(total_capacity, abs(excess))
                for i in range(len(coef)):
                    is_free_variable = (lower[i] < coef[i]) & (coef[i] < upper[i])
                    is_adjusted = (
                        is_free_variable | (stage == 1) & (coef[i] != 0) | (stage == 2)
                    )
                    distance = abs(bounds[i] - coef[i])
                    capacity = is_adjusted * min(distance, abs(excess))
                    total_capacity += capacity
                    # Assign a bound exactly, as rounding could miss it on either side.
                    value = coef[i] - math.copysign(fraction * capacity, excess)
                    coef[i] = bounds[i] if fraction * capacity >= distance else value


@compiled
def compute_bounds_and_intercept(
    state: Array, first: int, end: int, has_intercept: bool
) -> tuple[float, float, float]:
    """Return max_up, min_low and the intercept of the problem ``first:end``.

    The intercept is the mean gradient of the free variables. If there are none, it is
    the midpoint of [max_up, min_low], or the finite end of that interval.
    """
    max_up, min_low = compute_gradient_bounds(state, first, end)
    if not has_intercept:  # The KKT conditions are max_up <= 0 <= min_low.
        return max(max_up, 0.0), min(min_low, 0.0), 0.0
    n_free = gradient_sum = 0.0
    for i in range(np.uintp(first), np.uintp(end)):
        n_free += is_free(state, i)
        gradient_sum += state[GRADIENT, i] * is_free(state, i)
    left = max_up if max_up > -np.inf else min_low if min_low < np.inf else 0.0
    right = min_low if min_low < np.inf else left
    return max_up, min_low, gradient_sum / n_free if n_free else (left + right) / 2


@compiled
def _fill_gradient_bounds(
    state: Array, starts: Array, has_intercept: bool, out: Array
) -> None:
    """Fill `out` with max_up, min_low and, if it has a third row, the intercept."""
    for k in range(len(starts) - 1):
        if len(out) == 2 and has_intercept:
            out[0, k], out[1, k] = compute_gradient_bounds(
                state, starts[k], starts[k + 1]
            )
            continue
        results = compute_bounds_and_intercept(
            state, starts[k], starts[k + 1], has_intercept
        )
        for row in range(len(out)):
            out[row, k] = results[row]
