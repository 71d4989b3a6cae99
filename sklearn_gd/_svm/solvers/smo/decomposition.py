"""Decomposition: solve a large problem one working set of variables at a time.

Joachims, "Making Large-Scale SVM Learning Practical" (1999).

    initialize the multipliers on slices of the rows
    repeat, in rounds:
        if few variables violate the KKT conditions, recurse on those (shrinking)
        otherwise select the largest violators as the working set,
            solve for them with the others fixed, by SMO or by cvxopt,
            and update the gradients of the others

The kernel matrix of a working set is its *block*. If a problem's rounds would compute
more entries than its full matrix has, it becomes a single block.
"""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from ...._base.parallel.pool import WorkerPool
from ...._base.types import Array
from ...cost_model.kernels import STORE_ENTRY_NS
from ...kernels.cache import FullyCachedKernel, add_cache
from ...kernels.interface import KernelMatrix
from ...problem.dual import Dual
from ...problem.optimality import estimate_rounding_errors, is_unbounded
from ..interface import Iterate, ProblemMonitor
from .batched import SMO_TOL_FRACTION
from .slices import SlicePartition, assign_slices
from .working_set import select_working_set

SubproblemSolver: TypeAlias = Callable[
    [Dual, KernelMatrix, float, ProblemMonitor], None
]

# A working set is solved to this fraction of the problem's gap. The next round would
# undo any further accuracy.
WORKING_SET_ACCURACY = 0.1
# A smaller working set would not amortize the overhead of a round.
DEFAULT_BLOCK_SIZE = 800
# A working set grows to this multiple of the free variables, to include some violators.
BLOCK_SIZE_PER_FREE = 1.4
# A larger block would take too long to factorize. It is not a power of two, as rows of
# 2**k bytes would all map to the same lines of the CPU's cache.
MAX_BLOCK_SIZE = 2016
# Where entries are expensive, this multiple of a sample's support vectors is enough.
BLOCK_SIZE_PER_SUPPORT = 3
# The lower limit of that size, below which the overhead of a round dominates.
MIN_BLOCK_SIZE = 256
# A problem of up to this multiple of the block size is solved as a single block, as
# two working sets of it would mostly overlap.
MAX_SINGLE_BLOCK_RATIO = 1.5
# A problem needs its full matrix if this fraction of its variables is free.
FULL_MATRIX_FREE_FRACTION = 0.25
# Where entries are expensive, and symmetry saves half of them, this fraction of support
# vectors is enough.
FULL_MATRIX_SUPPORT_FRACTION = 0.45
# Shrinking amortizes its copy once fewer than this fraction of the variables can move.
MAX_ACTIVE_FRACTION = 0.7
# One level of the initialization has up to this many slices, of two blocks or more.
MAX_SLICES = 4
# The initialization ends early if the support vectors are expected to fill fewer than
# this many blocks, as a few rounds then find them all.
MIN_SUPPORT_BLOCKS = 2.5
# The relative error of one update of a gradient: a few roundings in float64.
GRADIENT_UPDATE_ERROR = 1e-15


def solve_by_decomposition(
    solve_subproblem: SubproblemSolver,
    max_full_kernel_bytes: int,
    problem: Dual,
    kernel: KernelMatrix,
    monitor: ProblemMonitor,
) -> None:
    """Solve one problem. It may store its full matrix, up to the limit in bytes."""
    is_expensive = kernel.entry_cost_ns >= STORE_ENTRY_NS
    solver = _Decomposition(
        problem, solve_subproblem, max_full_kernel_bytes, is_expensive, monitor
    )
    kernel = add_cache(kernel, problem.rows, monitor.context.cache_bytes)
    needs_full_matrix = (
        False if problem.coef.any() else solver.initialize_coef(problem, kernel)
    )
    solver.run_rounds(
        problem, kernel, SMO_TOL_FRACTION * monitor.tol, needs_full_matrix
    )


class _Decomposition:
    """The state that the rounds on a problem and on its subproblems share."""

    def __init__(
        self,
        problem: Dual,
        solve_subproblem: SubproblemSolver,
        max_full_kernel_bytes: int,
        is_expensive: bool,
        monitor: ProblemMonitor,
    ) -> None:
        self._solve_subproblem = solve_subproblem
        self._max_full_kernel_bytes = max_full_kernel_bytes
        self._is_expensive = is_expensive  # Whether an entry costs more than a lookup.
        self._monitor, self._is_hard_margin = monitor, problem.is_hard_margin
        self._min_block_size = DEFAULT_BLOCK_SIZE
        self._is_diverging = self._is_initializing = False
        # The problems that enclose the current one, each with its child's variables.
        self._parents: list[tuple[Dual, Array]] = []

    @functools.cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def run_rounds(
        self,
        problem: Dual,
        kernel: KernelMatrix,
        tol: float,
        needs_full_matrix: bool = False,
    ) -> None:
        """Iterate until the gap is within `tol`, or within the rounding error."""
        monitor, working_set = self._monitor, np.empty(0, np.intp)
        cached_kernel = kernel  # It gets a cache for this problem's rows, if one fits.
        has_full_kernel = False
        while not (monitor.should_stop or self._is_diverging):
            max_up, min_low = problem.compute_gradient_bounds()
            gap = max_up[0] - min_low[0]
            if not gap > max(tol, monitor.error):
                return
            # A slice is solved too loosely to amortize its full kernel matrix.
            if not self._is_initializing:
                self._record_gap(problem, gap)
                needs_full_matrix = needs_full_matrix or (
                    self._can_store_kernel(problem, kernel)
                    and self._needs_full_matrix(problem)
                )

            is_free, previous_coef = problem.get_free_mask(), problem.coef.copy()
            block_size = self._choose_block_size(is_free, kernel)
            max_size = MAX_SINGLE_BLOCK_RATIO * (
                DEFAULT_BLOCK_SIZE if needs_full_matrix else block_size
            )
            round_tol = max(tol / 2, WORKING_SET_ACCURACY * gap)
            if (active := self._find_active(problem, max_up, min_low)) is not None:
                # Free the memory for a cache of shorter columns.
                cached_kernel = kernel
                with self._open_subproblem(problem, active, kernel) as subproblem:
                    self.run_rounds(subproblem, kernel, tol)
            elif len(problem) <= max_size:
                self._solve_subproblem(problem, kernel, tol / 2, monitor)
                self._record_rounding_error(problem, previous_coef, kernel)
            elif needs_full_matrix:
                try:
                    if not has_full_kernel:
                        kernel = FullyCachedKernel(kernel, problem.rows)
                        has_full_kernel = True
                    self._solve_subproblem(problem, kernel, round_tol, monitor)
                except MemoryError:  # Working sets reach `tol` with less memory.
                    self._max_full_kernel_bytes, needs_full_matrix = 0, False
                    continue
                self._record_rounding_error(problem, previous_coef, kernel)
            else:
                cache_bytes = monitor.context.cache_bytes
                cached_kernel = add_cache(cached_kernel, problem.rows, cache_bytes)
                retained = self._retain_free(working_set, is_free, block_size // 2)
                working_set = select_working_set(problem, block_size, retained)
                with self._open_subproblem(
                    problem, working_set, cached_kernel
                ) as subproblem:
                    self._solve_subproblem(
                        subproblem, cached_kernel, round_tol, monitor
                    )
                    self._record_rounding_error(
                        subproblem, previous_coef[working_set], cached_kernel
                    )
            if (previous_coef == problem.coef).all():
                return  # The steps have become too small to change a float64.

    def initialize_coef(self, problem: Dual, kernel: KernelMatrix) -> bool:
        """Move to an approximate solution, or return True to use the full matrix."""
        self._record_gap(problem, problem.compute_gap())
        self._is_initializing = True
        loose_tol = max(problem.target.std(), self._monitor.tol)
        needs_full_matrix = False
        if sample := self._solve_sample(problem, kernel, loose_tol):
            needs_full_matrix = self._needs_full_matrix(sample)
            if self._is_expensive:
                size = int(BLOCK_SIZE_PER_SUPPORT * np.count_nonzero(sample.coef))
                self._min_block_size = min(
                    max(size, MIN_BLOCK_SIZE), DEFAULT_BLOCK_SIZE
                )
        if not needs_full_matrix:
            self._solve_slices(problem, kernel, loose_tol, 0, 1)
        self._is_initializing = False
        return needs_full_matrix

    def _solve_slices(
        self,
        problem: Dual,
        kernel: KernelMatrix,
        tol: float,
        progress_start: float,
        progress_width: float,
    ) -> None:
        """Solve to a loose `tol` on one slice of the rows after another, recursively.

        Near zero, the largest violators lie in one region of the feature space, so a
        working set of them moves only a few. A slice covers the whole space. The last
        two arguments give this problem's interval of the initialization's progress bar.
        """
        block_size = self._choose_block_size(problem.get_free_mask(), kernel)
        n_slices = min(MAX_SLICES, len(problem) // (2 * block_size))
        if n_slices < 2:
            return
        slices = SlicePartition(problem, kernel, n_slices)
        slice_width = progress_width / n_slices
        # Much of a solve is serial, so other threads update the other slices meanwhile.
        # A cache can serve only one of the two tasks at a time.
        workers = kernel.workers if kernel.is_thread_safe else WorkerPool()

        def solve_slice(subproblem: Dual, slice_start: float) -> None:
            if len(subproblem) < len(problem) / 2 and subproblem.compute_gap() > tol:
                self._solve_slices(subproblem, kernel, tol, slice_start, slice_width)
            self.run_rounds(subproblem, kernel, tol)

        for index in range(n_slices):
            variables = slices.prepare_slice(index)
            subproblem = problem.select_variables(variables)
            slice_start = progress_start + index * slice_width
            tasks = [
                functools.partial(solve_slice, subproblem, slice_start),
                functools.partial(slices.update_other_slices, index),
            ]
            workers.map(operator.call, tasks)
            slices.write_back(index, subproblem, variables)
            slice_end = progress_start + (index + 1) * slice_width
            self._monitor.record_initialization(slice_end)
            n_expected = np.count_nonzero(problem.coef) * n_slices
            if n_expected < MIN_SUPPORT_BLOCKS * max(block_size, DEFAULT_BLOCK_SIZE):
                break
        slices.update_all_slices()

    def _solve_sample(
        self, problem: Dual, kernel: KernelMatrix, tol: float
    ) -> Dual | None:
        """Solve a copy of a few variables, if the full matrix could be stored."""
        is_single_block = len(problem) <= MAX_SINGLE_BLOCK_RATIO * DEFAULT_BLOCK_SIZE
        if is_single_block or not self._can_store_kernel(problem, kernel):
            return None
        stride = max(MAX_SLICES, len(problem) // DEFAULT_BLOCK_SIZE)
        is_sampled = assign_slices(problem, stride) == 0
        sample = problem.select_variables(np.flatnonzero(is_sampled))
        n_steps = self._monitor.n_steps
        self._solve_subproblem(sample, kernel, tol, self._monitor)
        self._monitor.n_steps = n_steps  # A copy's steps do not count for `max_iter`.
        return sample

    def _choose_block_size(self, is_free: Array, kernel: KernelMatrix) -> int:
        size = int(BLOCK_SIZE_PER_FREE * np.count_nonzero(is_free))
        return kernel.block_size or min(max(size, self._min_block_size), MAX_BLOCK_SIZE)

    def _needs_full_matrix(self, problem: Dual) -> bool:
        """Return True if rounds would compute more entries than the full matrix has."""
        if (
            self._is_expensive
            and np.mean(problem.coef != 0) >= FULL_MATRIX_SUPPORT_FRACTION
        ):
            return True
        return bool(problem.get_free_mask().mean() >= FULL_MATRIX_FREE_FRACTION)

    def _can_store_kernel(self, problem: Dual, kernel: KernelMatrix) -> bool:
        n_bytes = len(problem) ** 2 * kernel.dtype.itemsize
        # Only a working set's Newton step shows that a hard margin is infeasible.
        needs_working_sets = self._is_hard_margin or kernel.block_size
        return n_bytes <= self._max_full_kernel_bytes and not needs_working_sets

    def _find_active(
        self, problem: Dual, max_up: Array, min_low: Array
    ) -> Array | None:
        """Return the variables in a violating pair, or None if shrinking is no gain."""
        if not self._monitor.context.shrinking:
            return None
        is_active = problem.get_candidate_mask(min_low, max_up)
        should_shrink = np.count_nonzero(is_active) < MAX_ACTIVE_FRACTION * len(problem)
        return is_active.nonzero()[0] if should_shrink else None

    def _retain_free(self, working_set: Array, is_free: Array, max_count: int) -> Array:
        """Return up to `max_count` free variables of the last working set.

        Without them, consecutive rounds would undo each other. The subset is random, so
        that no variable stays in every working set.
        """
        retained = working_set[is_free[working_set]]
        if len(retained) > max_count:
            return self._rng.permutation(retained)[:max_count]
        return retained

    @contextlib.contextmanager
    def _open_subproblem(
        self, problem: Dual, variables: Array, kernel: KernelMatrix
    ) -> Iterator[Dual]:
        """Yield a copy of `variables`. On exit, merge it and update all gradients."""
        subproblem = problem.select_variables(variables)
        self._parents.append((problem, variables))
        yield subproblem
        self._parents.pop()
        has_moved = subproblem.coef != problem.coef[variables]
        update_kernel = kernel.choose_for_update(
            len(problem) - len(subproblem),
            subproblem.rows[has_moved],
            subproblem.get_free_mask()[has_moved],
            int(problem.get_free_mask().sum()),
            int(np.count_nonzero(problem.coef)),
        )
        problem.merge_subproblem(subproblem, variables, update_kernel)

    def _record_gap(self, subproblem: Dual, gap: float) -> None:
        """Record the gap of the active variables as that of the full problem."""

        def build_full_iterate() -> Iterate:
            problem = subproblem
            for parent, variables in reversed(self._parents):
                coef, problem = problem.coef, parent.copy()
                problem.coef[variables] = coef
            return Iterate(problem, float(subproblem.compute_intercepts()[0]))

        self._monitor.record_gap(gap, build_full_iterate)

    def _record_rounding_error(
        self, subproblem: Dual, previous_coef: Array, kernel: KernelMatrix
    ) -> None:
        """Add the error of a round's update to the monitor, and test for divergence."""
        # Even the smallest change is rounded when it is added to a float64 multiplier.
        min_changes = abs(subproblem.coef) * (2.0**-52 / np.finfo(kernel.dtype).eps)
        changes = abs(subproblem.coef - previous_coef) + min_changes
        (product_error,) = estimate_rounding_errors(subproblem, changes, kernel)
        sum_error = GRADIENT_UPDATE_ERROR * abs(subproblem.gradient).min()
        self._monitor.error = math.hypot(self._monitor.error, product_error, sum_error)
        self._is_diverging = self._is_hard_margin and is_unbounded(subproblem, kernel)
