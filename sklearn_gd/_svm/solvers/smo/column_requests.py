"""Decide which columns to compute when batched SMO asks for one that is missing."""

from typing import NamedTuple

import numpy as np

from ...._base.jit import simd
from ...._base.jit.decorators import INDEX_ZERO, compiled, inlined
from ...._base.types import Array
from ...kernels.cpu.columns import (
    COLUMN_OFFSETS,
    REQUESTED,
    store_all_columns,
    store_columns,
)
from ...kernels.cpu.tiles import STORED_GROUP, KernelSource
from ...problem.dual import COEF, UPPER
from .step import LOW_MASK, SCORE, UP_MASK
from .workspace import STORED_MASK, SmoWorkspace, get_column_capacity

# A pass over dense rows computes one column for this many bytes of a row. With fewer
# columns it would wait for memory.
ROW_BYTES_PER_COLUMN = 96
# Further columns of a pass would often go unused.
MAX_COLUMNS_PER_PASS = 6
# All columns are computed at once, which symmetry makes cheaper, if this fraction of
# them looks to be needed.
MIN_DEMAND_FOR_ALL = 0.65
# The demand is estimated again after this many steps for each variable.
DEMAND_ESTIMATE_STEPS = 0.06
# Up to this many variables, requesting a column costs as much as computing it.
MAX_TINY_VARIABLES = 64


class ProblemKernel(NamedTuple):
    """K[rows, rows] of one problem."""

    source: KernelSource
    rows: Array
    columns_per_pass: int


def choose_columns_per_pass(size: int, source: KernelSource, dtype: np.dtype) -> int:
    """Return how many columns to compute at a time, for `size` variables."""
    if source.left.starts is not None:  # A sparse panel costs the same, however full.
        return simd.VECTOR_BYTES // dtype.itemsize
    # Stored columns are copied singly, but only if capacity == size. Otherwise the step
    # at which the store fills up, and so the result, would depend on cache_size.
    is_stored = source.stored_index.size and not source.stored_index[STORED_GROUP].any()
    if is_stored and get_column_capacity(size, dtype) == size:
        return 1
    n_pairs = source.left.n_features * dtype.itemsize // ROW_BYTES_PER_COLUMN // 2
    return min(2 * n_pairs, MAX_COLUMNS_PER_PASS) or 1


@compiled
def request_column(
    kernel: ProblemKernel, variable: int, workspace: SmoWorkspace
) -> bool:
    """Store a variable's column, and those of the worst violators with it.

    Return False if the store is full.
    """
    simd.optimize_for_size()
    columns, state, n_variables = workspace.columns, workspace.state, len(kernel.rows)
    size = n_variables + -n_variables % simd.width(columns.store)
    n_unused = len(columns.store) // size - columns.n_stored[0]
    max_requested = min(kernel.columns_per_pass, n_unused)
    if columns.index_table[COLUMN_OFFSETS, variable] >= 0 or not max_requested:
        return columns.index_table[COLUMN_OFFSETS, variable] >= 0
    needs_all = n_variables <= MAX_TINY_VARIABLES or _needs_most_columns(
        n_variables, workspace
    )
    if needs_all and n_variables * size <= len(columns.store):
        store_all_columns(kernel.source, kernel.rows, columns)
        return True

    # Prefer variables that move the same way. They tend to be of one class, whose
    # entries the source may have stored.
    sign = 1.0 if state[COEF, variable] < state[UPPER, variable] else -1.0
    n_requested, n_sides_left, candidate = INDEX_ZERO, 2, variable
    while n_sides_left:
        if candidate >= 0:
            columns.index_table[REQUESTED, n_requested] = candidate
            workspace.scratch[STORED_MASK, candidate] = np.inf
            n_requested += 1
        if n_requested == max_requested:
            break
        candidate = _find_unstored_violator(sign, size, workspace.scratch)
        if candidate < 0:
            sign, n_sides_left = -sign, n_sides_left - 1
    source = kernel.source
    store_columns(source.left.values, source, kernel.rows, n_requested, columns)
    return True


@inlined
def _find_unstored_violator(sign: float, size: int, scratch: Array) -> int:
    """Return the unstored maximizer of I_up (`sign` 1) or minimizer of I_low, or -1."""
    stride, best = scratch.shape[1], simd.full(scratch, -np.inf)
    side = UP_MASK if sign > 0 else LOW_MASK
    for k in range(0, size, simd.width(scratch)):
        mask = simd.load(scratch, side * stride + k)
        mask += simd.load(scratch, STORED_MASK * stride + k)
        score = sign * simd.load(scratch, SCORE * stride + k) - mask
        best = simd.maximum(simd.embed_index(score, k), best)
    i = simd.extract_argmax(best)
    return i if scratch[side, i] + scratch[STORED_MASK, i] < np.inf else -1


@inlined
def _needs_most_columns(n_variables: int, workspace: SmoWorkspace) -> bool:
    """Estimate the demand from the last problem, and once more from the first steps."""
    counters = workspace.counters
    if not workspace.columns.n_stored[0]:
        counters.has_estimated_demand = False
        return counters.n_support >= MIN_DEMAND_FOR_ALL * n_variables
    is_early = counters.n_steps < DEMAND_ESTIMATE_STEPS * n_variables
    if counters.has_estimated_demand or is_early:
        return False
    counters.has_estimated_demand = True
    n_violators = _count_large_violators(n_variables, workspace.scratch)
    return n_violators >= MIN_DEMAND_FOR_ALL * n_variables


@compiled
def _count_large_violators(n_variables: int, scratch: Array) -> int:
    """Count the variables whose violation is at least half of the largest."""
    simd.optimize_for_size()
    score, up_mask, low_mask = scratch[SCORE], scratch[UP_MASK], scratch[LOW_MASK]
    max_up, min_low = -np.inf, np.inf
    for i in range(n_variables):
        max_up = max(max_up, score[i] - up_mask[i])
        min_low = min(min_low, score[i] + low_mask[i])
    up_limit = max_up - (max_up - min_low) / 4
    low_limit = min_low + (max_up - min_low) / 4
    count = 0
    for i in range(n_variables):
        count += (score[i] - up_mask[i] > up_limit) | (
            score[i] + low_mask[i] < low_limit
        )
    return count
