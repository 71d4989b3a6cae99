"""Track a bound on the rounding error of each gradient in a batch of problems."""

import math
from typing import NamedTuple

import numpy as np

from ..._base.types import Array
from ..kernels.interface import FLOAT32, KernelMatrix
from ..problem.dual import Dual

# A gradient that was not recomputed is assumed to have up to this multiple of the
# largest measured error, as a sample can miss the worst one.
GRADIENT_ERROR_FACTOR = 4.0
# The error of one kernel entry, in units of epsilon. In a long sum, these average out.
ENTRY_ERROR_EPSILONS = 2.0


class ProblemSubset(NamedTuple):
    """Some problems of a batch, with their indices and their variables in the batch."""

    problems: Dual
    indices: Array
    variables: Array | slice


class GradientErrors:
    """A bound for each problem and, after a verification, one for each variable.

    A problem's bound is that of a row whose error factor is 1; see
    `KernelMatrix.get_error_factors`. Independent errors add in quadrature.
    """

    def __init__(self, problems: Dual, by_problem: Array, kernel: KernelMatrix) -> None:
        self.by_problem = by_problem.copy()
        self._by_variable = np.full(len(problems), math.inf)
        self._factors = kernel.get_error_factors(problems.rows)
        self._max_factor = self._factors.max(initial=1)

    def compute_problem_bounds(self, subset: ProblemSubset, new_errors: Array) -> Array:
        """Return the largest error in each problem, with `new_errors` added."""
        return np.hypot(self.by_problem[subset.indices], new_errors) * self._max_factor

    def compute_variable_bounds(
        self, subset: ProblemSubset, new_errors: Array
    ) -> Array:
        """Return the error of each variable, with its problem's `new_errors` added."""
        factors = self._factors[subset.variables]
        problem_of = subset.problems.problem_of_variable
        previous = self.by_problem[subset.indices][problem_of] * factors
        previous = np.minimum(previous, self._by_variable[subset.variables])
        return np.sqrt(previous**2 + (new_errors[problem_of] * factors) ** 2)

    def add_unverified_errors(self, subset: ProblemSubset, new_errors: Array) -> None:
        """Add an error to each problem, and discard the bounds of its variables."""
        indices = subset.indices
        self.by_problem[indices] = np.hypot(self.by_problem[indices], new_errors)
        self._by_variable[subset.variables] = math.inf

    def set_verified_errors(self, subset: ProblemSubset, errors: Array) -> None:
        """Store the error of each variable, as a verification has left it."""
        scaled = errors / self._factors[subset.variables]
        self.by_problem[subset.indices] = subset.problems.max_by_problem(scaled).clip(0)
        self._by_variable[subset.variables] = errors


def estimate_largest_term_errors(
    problems: Dual, previous_coef: Array, kernel: KernelMatrix
) -> Array | float:
    """Return the error of the largest term in each problem's update of the gradient.

    It is the minimum to assume of any method, as a sample of gradients would miss it.
    """
    if kernel.dtype != FLOAT32:
        return 0.0
    terms = abs(problems.coef - previous_coef) * kernel.diagonal[problems.rows]
    epsilon = float(np.finfo(FLOAT32).eps)
    relative_error = GRADIENT_ERROR_FACTOR * ENTRY_ERROR_EPSILONS * epsilon
    return relative_error * problems.max_by_problem(terms)
