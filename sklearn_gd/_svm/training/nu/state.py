"""What both methods for the level share: the iterate, its tolerances and its range."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...._base.types import Array
from ...cost_model.solvers import MAX_SMALL_VARIABLES
from ...kernels.interface import KernelMatrix
from ...kernels.kernel_set import KernelSet
from ...problem.dual import Dual
from ...problem.optimality import compute_certificate, refine_scales
from ...solvers.interface import SolverContext, SolverOptions, build_iterate
from ...solvers.registry import SolverPlan
from ...solvers.smo.batched import SMO_TOL_FRACTION
from .iterate import NuIterate, compute_required_norms

# A small problem is solved to this relative gap, in place of a polish.
NU_EXACT_TOL = 1e-9
# A sample only provides the initial level, so this relative gap is enough.
NU_SAMPLE_TOL = 0.01
# A classifier's initial margin, as a fraction of the range of fitted values that
# multipliers of the required norm could produce. Most of their terms cancel.
INITIAL_MARGIN_FRACTION = 0.03
# One step changes the level by at most this factor, so that warm starts stay useful.
MAX_LEVEL_FACTOR = 5.0
# A margin below this fraction of `NuState.level_units` is taken to be zero.
ZERO_MARGIN_FRACTION = 1e-7


class NuTask(NamedTuple):
    """What is constant while a batch of nu problems is solved."""

    nu: float
    plan_solvers: Callable[[Dual], SolverPlan]  # It plans each of the inner solves.
    kernels: KernelSet
    options: SolverOptions
    context: SolverContext
    scale: float  # On which a regression's `tol` is measured at first.


class NuState:
    """One attempt to find the levels of a batch. Its arrays are indexed by problem."""

    def __init__(self, task: NuTask, problems: Dual, indices: Array | None) -> None:
        """`indices` are those of the problems in the fit, or None for a sample."""
        self.task, self._indices, self.is_sample = task, indices, indices is None
        self.is_regression = problems.has_paired_variables
        self.n_variables = np.diff(problems.starts)
        self.tol = NU_SAMPLE_TOL if self.is_sample else task.options.tol
        is_small = self.n_variables.max() <= MAX_SMALL_VARIABLES
        self.is_exact = is_small and task.options.polish and not self.is_sample
        self.required_norms = compute_required_norms(problems, task.nu)
        self.kernel_ranges = _estimate_kernel_ranges(problems, task.kernels.float64)
        mean_bounds = [
            problems.sum_by_problem(bounds) / problems.sum_by_problem(bounds > 0)
            for bounds in (problems.upper, -problems.lower)
        ]
        # The range of fitted values that one multiplier at its bound can produce.
        max_coef = np.min([*mean_bounds, self.required_norms], axis=0)
        self.level_units = self.kernel_ranges * max_coef
        # With too small a nu the margin is zero, and the cost of approaching it has no
        # bound. So a classifier's level stops here, unless a method lowers the limit.
        self.min_levels = self.level_units * task.options.tol
        self._regression_scales = np.full(problems.n_problems, task.scale)
        self.current = NuIterate(problems, *np.zeros((4, problems.n_problems)))
        self.n_steps = np.zeros(problems.n_problems)
        self.curves: list[Array] = []

    def get_scales(self, iterate: NuIterate) -> Array:
        """Return the scale on which `tol` is measured: a classifier's is its margin."""
        return self._regression_scales if self.is_regression else iterate.level

    def refine_regression_scales(self, problems: Dual) -> None:
        """Measure `tol` on the spread of the fitted values, if that is smaller."""
        if self.is_regression:
            kernel = self.task.kernels.float64
            certificate = compute_certificate(problems, kernel)
            self._regression_scales = refine_scales(
                problems, kernel, certificate, self._regression_scales, self.tol
            )

    def compute_target_gaps(self, iterate: NuIterate) -> Array:
        """Return the gaps at which the problems need no further solve."""
        exact_tol = NU_EXACT_TOL if self.is_exact else math.inf
        return min(SMO_TOL_FRACTION * self.tol, exact_tol) * self.get_scales(iterate)

    def estimate_initial_levels(self) -> Array:
        if self.is_regression:
            targets = self.current.problems.target
            return -np.quantile(abs(targets), [1 - self.task.nu]) / 2
        return INITIAL_MARGIN_FRACTION * self.kernel_ranges * self.required_norms

    def clip_level_steps(self, iterate: NuIterate, steps: Array) -> Array:
        """Shorten `steps`, so that epsilon >= 0 and margin >= `min_levels`."""
        if self.is_regression:
            may_reach_zero = -iterate.level < self.tol * self._regression_scales
            max_fractions = np.where(may_reach_zero, 1, 1 - 1 / MAX_LEVEL_FACTOR)
            return np.minimum(steps, -iterate.level * max_fractions)
        lower_bounds = np.maximum(iterate.level / MAX_LEVEL_FACTOR, self.min_levels)
        min_steps = (lower_bounds - iterate.level) * ~self.is_at_min_level(iterate)
        return np.maximum(steps, min_steps)

    def is_at_min_level(self, iterate: NuIterate) -> Array:
        """Mark the classifiers whose margin is within 1% of its lower limit."""
        return (iterate.level < 1.01 * self.min_levels) & (not self.is_regression)

    def record_gaps(self, iterate: NuIterate, mask: Array) -> None:
        """Extend the marked problems' curves. The norm's error counts as a gap."""
        observer, scales = self.task.context.observer, self.get_scales(iterate)
        norm_errors = abs(1 - iterate.norm / self.required_norms)
        gaps = np.maximum(iterate.gap / scales, norm_errors)
        gaps *= scales if self.is_regression else 1
        self.curves.append(np.array([range(len(gaps)), self.n_steps, gaps]).T[mask])
        if observer is not None and self._indices is not None and len(gaps) == 1:
            observer.on_gap(
                int(self._indices[0]),
                gaps[0],
                self.tol * (scales[0] if self.is_regression else 1),
                lambda: build_iterate(iterate.build_ordinary_problems()),
            )


def _estimate_kernel_ranges(problems: Dual, kernel: KernelMatrix) -> Array:
    """Estimate the range of the fitted values for multipliers whose norm is 1."""
    coef = np.zeros(len(problems))
    coef[problems.starts[:-1]], coef[problems.starts[1:] - 1] = 0.5, -0.5
    fitted = problems.multiply_kernel(kernel, coef)
    ranges = problems.max_by_problem(fitted) + problems.max_by_problem(-fitted)
    return np.where(ranges > 0, ranges, 1)
