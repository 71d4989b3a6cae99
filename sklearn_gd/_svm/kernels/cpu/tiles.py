"""Compiled evaluation of the kernel matrix, a tile at a time.

A tile is consumed while it is still in the L1 cache. `panels` defines the terms.
"""

from typing import NamedTuple

import numpy as np

from ...._base.arrays import as_read_only
from ...._base.jit import simd
from ...._base.jit.decorators import BOOL_FALSE, INDEX_ZERO, compiled
from ...._base.types import Array
from ..formulas import KernelFormula, is_radial
from ..points import Points
from .panels import TILE_COLUMNS, TileScratch, apply_formula, fill_dots, pack_panel

# The CPU's prefetcher can follow about this many sequential reads at a time.
MAX_CONCURRENT_COLUMNS = 8

# The rows of `KernelSource.stored_index`.
STORED_GROUP, STORED_ROW_OFFSET, STORED_COLUMN_OFFSET = range(3)


class KernelSource(NamedTuple):
    """What compiled code needs to read an entry of the kernel matrix, or compute it."""

    formula: KernelFormula
    left: Points  # The points of the matrix's rows.
    right: Points  # The points of its columns.
    stored_entries: Array  # Flat. It is fastest to read along a column.
    # Shape (3, n_rows), or empty if nothing is stored. K[i, j] is stored if i and j
    # have the same group, other than -1. Its offset in `stored_entries` is then the sum
    # of i's row offset and j's column offset.
    stored_index: Array
    # For each column, the row that is the same point. Empty if the rows are new points.
    diagonal_rows: Array

    def take_in_float64(self, rows: Array) -> "KernelSource":
        """Return the source of K[rows, rows], with its values converted to float64."""
        points = self.left.take(rows)
        points = points._replace(values=as_read_only(points.values.astype(np.float64)))
        stored_index = self.stored_index
        if stored_index.size:
            stored_index = stored_index.take(rows, axis=1)
        return KernelSource(
            self.formula,
            points,
            points,
            self.stored_entries,
            stored_index,
            np.arange(len(rows)),
        )


class ColumnWeights(NamedTuple):
    """Several weighted sums over the columns of a kernel, which are in groups.

    Group g is the columns ``bounds[g]:bounds[g + 1]``. Its sum with the weights in
    ``values[k]`` is added to the output with index ``outputs[g, k]``.
    """

    values: Array
    bounds: Array
    outputs: Array
    n_outputs: int


_ONE_OUTPUT = np.zeros((1, 1), np.intp)


def build_vector_weights(vector: Array) -> ColumnWeights:
    """Return the weights of a plain matrix-vector product."""
    return ColumnWeights(vector[None], np.array([0, len(vector)]), _ONE_OUTPUT, 1)


@compiled
def evaluate_panels(
    source: KernelSource,
    rows: Array,
    columns: Array,
    weights: ColumnWeights,
    panel_groups: Array,
    entries: Array,
    slots: Array,
    entry_offset: int,
    sums: Array,
    scratch: TileScratch,
    next_panel: Array,
    max_panels: int,
) -> None:
    """Evaluate K[rows, columns], for panels that no other thread has claimed.

    Unless `slots` is empty, column c is written to row `slots[c]` of `entries`, from
    `entry_offset` on. The weighted sums are added to the rows of `sums`. Unless
    `panel_groups` is empty, panel p is multiplied only by the group `panel_groups[p]`.
    """
    tile = scratch.tile
    width = simd.width(tile)
    for _ in range(max_panels):
        panel_index = simd.fetch_and_add(next_panel, 1)
        start, is_packed = panel_index * width, BOOL_FALSE
        if start >= len(rows):
            return
        panel_rows = rows[start : start + width]
        group = panel_groups[panel_index] if len(panel_groups) else 0
        last_group = group if len(panel_groups) else len(weights.bounds) - 2
        first = weights.bounds[group]
        while group <= last_group:
            end = min(first + TILE_COLUMNS, weights.bounds[group + 1])
            tile_columns = columns[first:end]
            is_packed = fill_tile(source, panel_rows, tile_columns, scratch, is_packed)
            for c in range(end - first if len(slots) else 0):
                offset = slots[first + c] * entries.shape[1] + entry_offset + start
                simd.store(entries, offset, simd.load(tile, c * width))
            for k in range(len(weights.values)):
                total = simd.full(tile, 0)
                for c in range(end - first):
                    weight = weights.values[k, np.uintp(first + c)]
                    total += weight * simd.load(tile, c * width)
                offset = weights.outputs[group, k] * sums.shape[1] + start
                simd.accumulate(sums, offset, total)
            first = end
            group += end == weights.bounds[group + 1]


@compiled
def fill_tile(
    source: KernelSource,
    rows: Array,
    columns: Array,
    scratch: TileScratch,
    is_packed: bool,
) -> bool:
    """Put K[rows, columns[c]] in vector c of the tile. Extra lanes repeat the last row.

    `rows` are packed only if an entry has to be computed. Return the new `is_packed`.
    """
    formula, left, right = source.formula, source.left, source.right
    stored_entries, stored_index = source.stored_entries, source.stored_index
    tile, diagonal_rows = scratch.tile, source.diagonal_rows
    width = simd.width(tile)
    group = get_common_group(stored_index, rows)

    first = INDEX_ZERO
    while first < len(columns):
        # Find consecutive columns that are either all stored or all computed.
        is_stored = group >= 0 and stored_index[STORED_GROUP, columns[first]] == group
        end = first + 1 if group >= 0 else len(columns)
        while (
            end < len(columns)
            and (stored_index[STORED_GROUP, columns[end]] == group) == is_stored
        ):
            end += 1
        if is_stored:
            for c in range(np.uintp(first), np.uintp(end)):
                offset = stored_index[STORED_COLUMN_OFFSET, np.uintp(columns[c])]
                for lane in range(width):
                    row = np.uintp(rows[min(lane, len(rows) - 1)])
                    row_offset = stored_index[STORED_ROW_OFFSET, row]
                    tile[c, lane] = stored_entries[np.uintp(offset + row_offset)]
        else:
            if not is_packed:
                pack_panel(
                    left.values, left, rows, scratch.panel, scratch.feature_slots
                )
                is_packed = True
            fill_dots(right.values, right, columns[:end], first, formula, scratch)
            apply_formula(formula, tile, first * width, end * width)
            if is_radial(formula) and len(diagonal_rows):
                _set_unit_diagonal(
                    rows, columns[first:end], diagonal_rows, tile[first:]
                )
        first = end
    return is_packed


@compiled
def _set_unit_diagonal(
    rows: Array, columns: Array, diagonal_rows: Array, tile: Array
) -> None:
    """Set K(x, x) = 1. With a large gamma, its error would exceed all other entries."""
    min_row = max_row = rows[0]
    for lane in range(len(rows)):
        min_row, max_row = min(min_row, rows[lane]), max(max_row, rows[lane])
    for c in range(len(columns)):
        diagonal_row = diagonal_rows[np.uintp(columns[c])]
        if np.uintp(diagonal_row - min_row) <= np.uintp(max_row - min_row):
            for lane in range(len(rows)):
                if rows[lane] == diagonal_row:
                    tile[c, lane] = 1


@compiled
def get_common_group(stored_index: Array, rows: Array) -> int:
    """Return the stored group that has all of `rows`, or -1."""
    simd.optimize_for_size()
    group = stored_index[STORED_GROUP, rows[0]] if stored_index.size else -1
    for k in range(len(rows) if group >= 0 else 0):
        group = group if stored_index[STORED_GROUP, rows[k]] == group else -1
    return group
