"""Accelerated projected gradient ascent on the dual.

Beck and Teboulle, "A Fast Iterative Shrinkage-Thresholding Algorithm for Linear Inverse
Problems" (2009).
"""

import numpy as np

from ..._base.types import Array
from ..._optim.accelerated import generate_accelerated_steps
from ..._optim.lanczos import estimate_largest_eigenvalue
from ..kernels.cache import add_cache
from ..kernels.interface import KernelMatrix
from ..problem.dual import Dual
from .clipping import find_clipped_root
from .interface import ProblemMonitor, build_iterate

# A test of the KKT conditions costs as much as a step, so it follows this many steps.
STEPS_PER_KKT_TEST = 10
# Every step reads the same columns, so even cheap ones are cached.
EXPECTED_COLUMN_READS = 100
# On a nearly constant kernel, a step of more than this many widths of the box would
# leave its projection with too few significant digits.
MAX_STEP_BOX_WIDTHS = 1e3
# The limit on width / gap in that bound, as the box may be infinite.
MAX_WIDTH_PER_GAP = 1e12


def solve_by_projection(
    problem: Dual, kernel: KernelMatrix, monitor: ProblemMonitor
) -> None:
    """Take projected gradient steps until the gap is within `monitor.tol`."""
    cache_bytes = monitor.context.cache_bytes
    kernel = add_cache(kernel, problem.rows, cache_bytes, reuse=EXPECTED_COLUMN_READS)
    ones = np.ones(len(problem))

    def multiply_hessian(direction: Array) -> Array:
        """Apply K to directions that sum to zero, where its eigenvalues are smaller."""
        product = problem.multiply_kernel(kernel, direction - direction.mean())
        return product - product.mean()

    def compute_gradient(coef: Array) -> Array:
        """Return the centered gradient of the negated objective."""
        gradient = problem.multiply_kernel(kernel, coef) - problem.target
        return gradient - gradient.mean()

    shift, coef_sum = 0.0, problem.coef.sum()

    def project_point(point: Array) -> Array:
        """Return the nearest feasible point: a shift of `point`, clipped to the box."""
        nonlocal shift
        shift = find_clipped_root(
            point, ones, ones, problem.lower, problem.upper, coef_sum, 0.0, shift
        )
        return np.clip(point - shift, problem.lower, problem.upper)

    max_width = (problem.upper - problem.lower).max()
    width_per_gap = max_width / max(problem.compute_gap(), monitor.tol)
    max_step_size = MAX_STEP_BOX_WIDTHS * min(width_per_gap, MAX_WIDTH_PER_GAP)
    lipschitz_constant = estimate_largest_eigenvalue(multiply_hessian, len(problem))
    step_size = 0.99 / max(lipschitz_constant, 1 / max_step_size)
    iterates = generate_accelerated_steps(
        compute_gradient, project_point, problem.coef.copy(), step_size
    )
    while not monitor.should_stop and (gap := problem.compute_gap()) > monitor.tol:
        monitor.record_gap(gap, lambda: build_iterate(problem))
        for _ in range(monitor.limit_steps(STEPS_PER_KKT_TEST)):
            problem.coef[:] = next(iterates)
            monitor.n_steps += 1
        problem.recompute_gradient(kernel)
