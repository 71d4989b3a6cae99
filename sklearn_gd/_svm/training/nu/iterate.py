"""Nu problems at given levels, and the quantities that relate the level to nu."""

from typing import NamedTuple

import numpy as np

from ...._base.types import Array
from ...problem.dual import GRADIENT, TARGET, Dual


class NuIterate(NamedTuple):
    """A batch of problems. Each other field has one entry for each problem."""

    problems: Dual
    level: Array
    norm: Array  # sum(|coef|)
    gap: Array
    errors: Array  # Of the gradients.

    def copy(self) -> "NuIterate":
        return NuIterate(self.problems.copy(), *(field.copy() for field in self[1:]))

    def copy_from(self, source: "NuIterate", mask: Array) -> None:
        """Overwrite the problems that `mask` marks with those of `source`."""
        is_copied = mask[self.problems.problem_of_variable]
        np.copyto(self.problems.state, source.problems.state, where=is_copied)
        for field, source_field in zip(self[1:], source[1:], strict=True):
            field[mask] = source_field[mask]

    def shift_levels(self, steps: Array) -> None:
        """Add `steps` to the levels, and update the targets and the gradients."""
        problems = self.problems
        changes = steps[problems.problem_of_variable] * get_signs(problems)
        problems.state[TARGET] += changes
        problems.state[GRADIENT] += changes
        self.level[:] += steps

    def build_ordinary_problems(self) -> Dual:
        """Copy the problems, with a classifier rescaled so that its margin is 1."""
        problems = self.problems.copy()
        if not problems.has_paired_variables:
            problems.state /= self.level[problems.problem_of_variable]
            problems.target[:] = get_signs(problems)
        return problems


def get_signs(problems: Dual) -> Array:
    """Return 1 for a variable with the box [0, C], and -1 for one with [-C, 0]."""
    return np.sign(problems.upper + problems.lower)


def compute_required_norms(problems: Dual, nu: float) -> Array:
    """Return nu * total weight, capped at 2 * min(sum(upper), sum(-lower)).

    As sum(coef) is zero, the variables of each sign carry half of the norm.
    """
    max_positive = problems.sum_by_problem(problems.upper)
    max_negative = problems.sum_by_problem(-problems.lower)
    total_weight = (max_positive + max_negative) / (1 + problems.has_paired_variables)
    return np.minimum(nu * total_weight, 2 * np.minimum(max_positive, max_negative))


def compute_centering_steps(problems: Dual) -> Array:
    """Return the change of level after which both signs imply the same intercept."""
    intercepts = []
    for has_sign in (problems.upper > 0, problems.lower < 0):
        subproblems = problems.select_variables(has_sign.nonzero()[0])
        bounds = subproblems.compute_gradient_bounds()
        # If all variables of a sign are at the same bound, only one end is finite.
        finite_bounds = np.where(np.isfinite(bounds), bounds, bounds[::-1])
        intercepts.append(finite_bounds.sum(axis=0) / 2)
    return (intercepts[1] - intercepts[0]) / 2
