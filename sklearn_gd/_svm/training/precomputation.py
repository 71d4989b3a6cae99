"""The part of a plan that says which kernel entries are computed ahead and stored."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._base.types import Array
from ..cost_model.kernels import STORE_ENTRY_NS, STORE_SEQUENTIAL_ENTRY_NS
from ..cost_model.solvers import MAX_SMALL_VARIABLES
from ..kernels.interface import FLOAT32, FLOAT64, KernelMatrix
from ..kernels.kernel_set import KernelSet
from ..problem.formulations import Classification, Formulation
from ..solvers.registry import METHODS, Stage
from .cache_size import CACHE_BYTES_PER_THREAD

# The entries within a class are stored if it has at most this many rows for each pair
# that it is in. The pairs of a larger class would read too few of them.
MAX_SHARED_ROWS_PER_PAIR = 384
# Smaller classes, on average, leave panels half empty, so the whole matrix is stored.
MIN_MEAN_CLASS_ROWS = 48
# A single small problem runs on one thread, but all can compute its matrix. A matrix
# that takes less time would not amortize starting them.
MIN_PARALLEL_MATRIX_NS = 1.5e6
# A single problem with more rows reads only a small part of a callable's matrix.
MAX_TABULATED_ROWS = 600


class Precomputation(NamedTuple):
    """The entries among the rows of each group are stored, as far as they fit."""

    uses_float32: bool = False
    float64_groups: Sequence[Array] = ()
    max_float64_bytes: float = 0.0
    float32_groups: Sequence[Array] = ()
    max_float32_bytes: float = 0.0

    def __str__(self) -> str:
        precisions = {"float64": self.float64_groups, "float32": self.float32_groups}
        descriptions = [
            f"{len(groups)} group(s) of up to {max(map(len, groups))} rows in {name}"
            for name, groups in precisions.items()
            if groups
        ]
        return ", ".join(descriptions) or "none"

    def apply(self, kernels: KernelSet) -> KernelSet:
        """Return the kernels with these entries stored, rounded to float32 if used."""
        float64 = unstored = kernels.float64
        if self.float64_groups:
            float64 = float64.store_entries(self.float64_groups, self.max_float64_bytes)
        if not self.uses_float32:
            return KernelSet(float64, float64, kernels.linear)
        working = unstored.float32
        if self.float32_groups:
            working = working.store_entries(self.float32_groups, self.max_float32_bytes)
        return KernelSet(float64, working, kernels.linear)


def upcast_small_input(X: Any, formulation: Formulation) -> Any:
    """Small problems work in float64, and would convert each value many times over."""
    is_float32 = type(X) is np.ndarray and X.dtype == FLOAT32
    return X.astype(FLOAT64) if is_float32 and is_small(formulation) else X


def tabulate_callable(
    kernels: KernelSet, formulation: Formulation, max_bytes: float
) -> KernelSet:
    """Replace a callable kernel by its matrix, if the fit will read most of that.

    Small problems do, and so do pairs of classes, as they overlap.
    """
    kernel = kernels.float64
    if kernel.backend_name != "callable" or not formulation.weights.all():
        return kernels
    has_few_rows = formulation.max_problem_rows <= MAX_TABULATED_ROWS
    # This changes the plan, so the limit must not grow with the number of threads.
    fits = _count_matrix_bytes(formulation) <= min(max_bytes, CACHE_BYTES_PER_THREAD)
    if fits and (has_few_rows or len(formulation.problem_sizes) > 1):
        kernel = kernel.tabulate()
    return KernelSet(kernel, kernel)


def plan_precomputation(
    formulation: Formulation, kernel: KernelMatrix, first_stage: Stage, max_bytes: float
) -> Precomputation:
    """Choose what one fit stores. `first_stage` is that of its largest problem."""
    method = METHODS[first_stage.method]
    if (
        not first_stage.in_float32
        and _count_matrix_bytes(formulation) <= max_bytes
        and _needs_full_matrix(formulation, kernel, method.solver)
    ):
        groups = _keep_if_expensive([formulation.used_rows], kernel)
        return Precomputation(False, groups, max_bytes)
    uses_float32 = first_stage.in_float32 and kernel.float32 is not kernel
    if len(formulation.problem_sizes) == 1 or not isinstance(
        formulation, Classification
    ):
        return Precomputation(uses_float32)

    # Store the entries within each class, in the precision that its pairs will use.
    counts, max_bytes = formulation.class_counts, max_bytes / 4
    is_shared = counts <= MAX_SHARED_ROWS_PER_PAIR * (len(counts) - 1)

    def select_classes(matrix: KernelMatrix, is_used: Array) -> Sequence[Array]:
        if matrix.entry_cost_ns < STORE_SEQUENTIAL_ENTRY_NS:
            return ()
        classes = np.split(formulation.used_rows, counts.cumsum()[:-1])
        return [*itertools.compress(classes, is_used & is_shared)]

    in_small_pair = counts + counts.min() <= MAX_SMALL_VARIABLES
    if not uses_float32:
        is_used = in_small_pair | (not method.needs_linear_kernel)
        return Precomputation(False, select_classes(kernel, is_used), max_bytes)
    in_large_pair = counts + counts.max() > MAX_SMALL_VARIABLES
    return Precomputation(
        True,
        select_classes(kernel, in_small_pair),
        max_bytes,
        select_classes(kernel.float32, in_large_pair),
        max_bytes,
    )


def plan_full_precomputation(
    formulation: Formulation, kernel: KernelMatrix, max_bytes: float
) -> Precomputation:
    """Store the whole matrix, for the many fits of a search on subsets of the rows."""
    all_rows = [np.arange(len(formulation.weights))]
    float64_groups = _keep_if_expensive(all_rows, kernel)
    if is_small(formulation) or kernel.float32 is kernel:
        return Precomputation(False, float64_groups, max_bytes / 2)
    float32_groups = _keep_if_expensive(all_rows, kernel.float32)
    return Precomputation(
        True, float64_groups, max_bytes / 2, float32_groups, max_bytes / 4
    )


def _needs_full_matrix(
    formulation: Formulation, kernel: KernelMatrix, solver: str
) -> bool:
    """Return True if the whole matrix is best computed ahead, by all the threads."""
    n_rows = formulation.max_problem_rows
    if len(formulation.problem_sizes) == 1:
        is_slow = n_rows**2 * kernel.entry_cost_ns >= MIN_PARALLEL_MATRIX_NS
        return is_slow and is_small(formulation) and solver == "smo"
    if not isinstance(formulation, Classification):
        return False
    n_classes = len(formulation.class_counts)
    return len(formulation.used_rows) < MIN_MEAN_CLASS_ROWS * n_classes


def _keep_if_expensive(
    groups: Sequence[Array], kernel: KernelMatrix
) -> Sequence[Array]:
    return groups if kernel.entry_cost_ns >= STORE_ENTRY_NS else ()


def is_small(formulation: Formulation) -> bool:
    n_variables = formulation.max_problem_rows * formulation.variables_per_row
    return n_variables <= MAX_SMALL_VARIABLES


def _count_matrix_bytes(formulation: Formulation) -> int:
    """Bound the whole matrix in float64, with each column padded to a vector."""
    n_rows = len(formulation.weights)
    return 8 * n_rows * (n_rows + 16)
