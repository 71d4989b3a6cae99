"""One thread's working memory for batched SMO."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...._base.jit import simd
from ...._base.types import Array
from ...kernels.cpu.columns import N_INDEX_TABLE_ROWS, ColumnStore
from ...kernels.cpu.panels import allocate_tile_scratch
from ...kernels.cpu.tiles import KernelSource
from ..interface import SolverContext
from .step import SCRATCH_ROWS

# The limit on one thread's columns. A problem that fills it goes on to the next stage.
MAX_STORE_BYTES = 2**26
# A problem with fewer variables would gain nothing by shrinking.
MIN_VARIABLES_TO_SHRINK = 256

# A state holds a problem's COEF, GRADIENT, LOWER and UPPER, and then the changes of the
# multipliers that moved in a round.
N_SMO_STATE_ROWS = CHANGES = 4
# The row of `scratch` after SMO's own. It is infinite where a column is stored.
STORED_MASK = SCRATCH_ROWS
# The rows of `SmoWorkspace.indices`: the active variables, the offsets of their columns
# in `active_columns`, and the offsets in `columns` of the variables that moved.
ACTIVE, ACTIVE_OFFSETS, MOVED_OFFSETS = range(3)

_COUNTERS = np.dtype(
    [
        ("n_steps", np.intp),  # On the current problem.
        ("n_curve_points", np.intp),  # Of all the problems so far.
        ("next_curve_step", np.intp),  # The step at which a point is due.
        ("n_support", np.intp),  # After the last round, which may be another problem's.
        ("has_estimated_demand", np.intp),  # See `column_requests`.
    ]
)


class SmoWorkspace(NamedTuple):
    """The current problem, and a compact copy of its active variables for shrinking."""

    counters: Any  # A record of _COUNTERS.
    columns: ColumnStore
    state: Array
    scratch: Array
    indices: Array
    active_columns: Array  # Empty without shrinking.
    active_state: Array
    active_scratch: Array


def get_workspace(
    n_problems: int,
    size: int,
    source: KernelSource,
    dtype: np.dtype,
    context: SolverContext,
) -> SmoWorkspace:
    """Return a workspace for problems of up to `size` variables."""
    kept = context.kept_columns
    allocate = functools.partial(_allocate_workspace, size, source, dtype, context)
    # Only a single problem whose columns all fit can reuse those of an earlier solve.
    if kept is None or n_problems > 1 or get_column_capacity(size, dtype) < size:
        return allocate(context.workers.get_scratch_buffer)
    if dtype not in kept:
        kept[dtype] = allocate(functools.partial(np.empty, dtype=np.uint8))
    kept[dtype].counters["n_curve_points"] = 0
    return kept[dtype]


def get_column_capacity(size: int, dtype: np.dtype) -> int:
    """Return how many columns of a problem with `size` variables can be stored."""
    return min(size, MAX_STORE_BYTES // (size * dtype.itemsize + 1))


def _allocate_workspace(
    size: int,
    source: KernelSource,
    dtype: np.dtype,
    context: SolverContext,
    allocate_bytes: Callable[[int], Array],
) -> SmoWorkspace:
    tiles = allocate_tile_scratch(source.left, dtype)
    may_shrink = context.shrinking and size >= MIN_VARIABLES_TO_SHRINK
    row_counts = (
        STORED_MASK + 1,
        SCRATCH_ROWS,
        len(tiles.panel) if source.left.starts is None else 0,
        # At most half of the variables are active: a quarter of the matrix, padded.
        size // 4 + 32 if may_shrink else 0,
        get_column_capacity(size, dtype),
    )
    floats = simd.empty(sum(row_counts), size, dtype, allocate_bytes)
    edges = itertools.pairwise(itertools.accumulate(row_counts, initial=0))
    scratch, active_scratch, panels, active_columns, store = [
        floats[start:end] for start, end in edges
    ]
    scratch[STORED_MASK] = 0  # Lanes past a problem's end are read too.
    states = np.zeros((2, CHANGES + 1, floats.shape[1]))
    indices = np.zeros(
        (N_INDEX_TABLE_ROWS + MOVED_OFFSETS + 1, floats.shape[1]), np.intp
    )
    panels = panels.reshape(-1, *tiles.panel.shape)
    n_stored = np.zeros(1, np.intp)
    return SmoWorkspace(
        counters=np.zeros(1, _COUNTERS)[0],
        columns=ColumnStore(
            store.ravel(), n_stored, indices[:N_INDEX_TABLE_ROWS], panels, tiles
        ),
        state=states[0],
        scratch=scratch,
        indices=indices[N_INDEX_TABLE_ROWS:],
        active_columns=active_columns.ravel(),
        active_state=states[1],
        active_scratch=active_scratch,
    )
