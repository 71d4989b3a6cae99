"""The kernel columns of one small problem, computed as SMO requests them.

Dense rows are packed into panels once, and each panel is multiplied by the requested
columns. Sparse panels cannot be kept, so the requested columns form the panel and the
rows are multiplied by it. Either way an entry equals that of `tiles`, bit for bit.

A *variable* is an index into `rows`, which holds indices of rows of X.
"""

from typing import Any, NamedTuple

import numpy as np

from ...._base.jit import simd
from ...._base.jit.decorators import BOOL_FALSE, INDEX_ZERO, compiled, inlined
from ...._base.types import Array
from ..formulas import is_radial
from .panels import TILE_COLUMNS, TileScratch, apply_formula, fill_dots, pack_panel
from .symmetric import fill_block
from .tiles import (
    STORED_COLUMN_OFFSET,
    STORED_GROUP,
    STORED_ROW_OFFSET,
    KernelSource,
    fill_tile,
    get_common_group,
)

# The rows of `ColumnStore.index_table`.
N_INDEX_TABLE_ROWS = 11
(
    # For each variable:
    COLUMN_OFFSETS,  # The offset of its column in `store`, or -1.
    _ROW_OFFSETS,  # Its STORED_ROW_OFFSET in the source, if its panel has a group.
    # For each panel of variables:
    _PANEL_GROUPS,  # The source's stored group that has all its rows, or -1.
    _IS_CONTIGUOUS,  # Whether its rows are consecutive in that group.
    _IS_PACKED,  # Whether it is in `panels`.
    # Lists that are valid during one request:
    REQUESTED,  # The variables whose columns are requested. The caller writes it.
    _REQUESTED_ROWS,  # Their rows of X.
    _COMPUTED,  # The variables whose entries in those columns are computed.
    _COMPUTED_ROWS,  # Their rows of X.
    _COPIED,  # The variables whose entries are copied from the source.
    _COPIED_OFFSETS,  # Their STORED_ROW_OFFSET.
) = range(N_INDEX_TABLE_ROWS)


class ColumnStore(NamedTuple):
    """One thread's storage for the columns of K[rows, rows], padded to full vectors."""

    store: Array
    n_stored: Array  # One item: the number of columns in `store`.
    index_table: Array
    panels: Array  # The packed rows. Empty if they are sparse.
    scratch: TileScratch


@compiled
def reset_columns(source: KernelSource, rows: Array, columns: ColumnStore) -> None:
    """Discard the stored columns, and prepare for the problem on `rows`."""
    simd.optimize_for_size()
    table, stored_index, width = (
        columns.index_table,
        source.stored_index,
        simd.width(columns.store),
    )
    columns.n_stored[0] = 0
    for panel_index, start in enumerate(range(0, len(rows), width)):
        group = get_common_group(stored_index, rows[start : start + width])
        table[_PANEL_GROUPS, panel_index] = group
        table[_IS_PACKED, panel_index] = False
        table[_IS_CONTIGUOUS, panel_index] = True
        for i in range(start, start + width):
            table[COLUMN_OFFSETS, i] = -1
            if group >= 0:
                row = rows[min(i, len(rows) - 1)]
                table[_ROW_OFFSETS, i] = stored_index[STORED_ROW_OFFSET, row]
                distance = table[_ROW_OFFSETS, i] - table[_ROW_OFFSETS, start]
                table[_IS_CONTIGUOUS, panel_index] &= distance == i - start


@compiled
def store_all_columns(source: KernelSource, rows: Array, columns: ColumnStore) -> None:
    """Overwrite the store with all the columns. Symmetry gives half of the entries."""
    simd.optimize_for_size()
    table = columns.index_table
    stride = len(rows) + -len(rows) % simd.width(columns.store)
    fill_block(source, rows, columns.store, columns.scratch, table[_COPIED_OFFSETS])
    columns.n_stored[0] = len(rows)
    for i in range(len(rows)):
        table[COLUMN_OFFSETS, i] = i * stride


@inlined
def store_columns(
    values: Array,
    source: KernelSource,
    rows: Array,
    n_requested: int,
    columns: ColumnStore,
) -> None:
    """Store the columns of the first `n_requested` variables in REQUESTED.

    `values` is `source.left.values`. Numba prunes a branch only on an argument's ndim.
    """
    table, n_stored = columns.index_table, columns.n_stored[0]
    stride = len(rows) + -len(rows) % simd.width(columns.store)
    for k in range(n_requested):
        table[COLUMN_OFFSETS, table[REQUESTED, k]] = (n_stored + k) * stride
        table[_REQUESTED_ROWS, k] = rows[table[REQUESTED, k]]
    group = get_common_group(source.stored_index, table[_REQUESTED_ROWS, :n_requested])
    out = columns.store[n_stored * stride :]
    if values.ndim == 2:
        _fill_dense_columns(source, rows, n_requested, group, columns, out)
    else:
        _fill_sparse_columns(source, rows, n_requested, group, columns, out)
    columns.n_stored[0] += n_requested


@compiled
def _fill_dense_columns(
    source: Any,
    rows: Array,
    n_requested: int,
    group: int,
    columns: ColumnStore,
    out: Array,
) -> None:
    """Write the requested columns, whose common stored group is `group`, to `out`."""
    simd.optimize_for_size()
    formula, points, table = source.formula, source.left, columns.index_table
    stored_entries, stored_index = source.stored_entries, source.stored_index
    tile, feature_slots = columns.scratch.tile, columns.scratch.feature_slots
    requested_rows, width = table[_REQUESTED_ROWS, :n_requested], simd.width(out)
    stride = len(rows) + -len(rows) % width

    # Compute the dot products of the panels that the source has not stored.
    for panel_index in range(stride // width):
        start, panel = panel_index * width, columns.panels[panel_index]
        if group < 0 or table[_PANEL_GROUPS, panel_index] != group:
            if not table[_IS_PACKED, panel_index]:
                panel_rows = rows[start : start + width]
                pack_panel(points.values, points, panel_rows, panel, feature_slots)
                table[_IS_PACKED, panel_index] = True
            scratch = TileScratch(panel, tile, feature_slots)
            fill_dots(
                points.values, points, requested_rows, INDEX_ZERO, formula, scratch
            )
            for k in range(n_requested):
                simd.store(out, k * stride + start, simd.load(tile, k * width))

    # Apply the formula to those, and copy the entries of the other panels.
    for k in range(n_requested):
        row, out_offset = requested_rows[k], k * stride
        column_offset = stored_index[STORED_COLUMN_OFFSET, row] if group >= 0 else 0
        for start in range(0, stride, width):
            if group < 0 or table[_PANEL_GROUPS, start // width] != group:
                offset = out_offset + start
                apply_formula(formula, out, offset, offset + width)
            elif table[_IS_CONTIGUOUS, start // width]:
                offset = column_offset + table[_ROW_OFFSETS, start]
                entries = simd.load_as(out, stored_entries, offset)
                simd.store(out, out_offset + start, entries)
            else:
                for i in range(start, start + width):
                    offset = column_offset + table[_ROW_OFFSETS, np.uintp(i)]
                    out[np.uintp(out_offset + i)] = stored_entries[np.uintp(offset)]

    # Set K(x, x) = 1 exactly, as `tiles` does. Paired variables are adjacent.
    for k in range(n_requested if is_radial(formula) else 0):
        variable = table[REQUESTED, k]
        for i in range(max(variable - 1, 0), min(variable + 2, len(rows))):
            is_diagonal = rows[i] == requested_rows[k]
            out[k * stride + i] = 1 if is_diagonal else out[k * stride + i]


@compiled
def _fill_sparse_columns(
    source: KernelSource,
    rows: Array,
    n_requested: int,
    group: int,
    columns: ColumnStore,
    out: Array,
) -> None:
    """Write the requested columns, whose common stored group is `group`, to `out`.

    An entry is computed only if neither the source nor an earlier column has it.
    """
    simd.optimize_for_size()
    table, scratch, stored_index = (
        columns.index_table,
        columns.scratch,
        source.stored_index,
    )
    requested_rows = table[_REQUESTED_ROWS, :n_requested]
    stride = len(rows) + -len(rows) % simd.width(out)
    first_new_offset = columns.n_stored[0] * stride

    # List the variables by the origin of their entries.
    n_computed = n_copied = 0
    for i in range(len(rows)):
        offset = table[COLUMN_OFFSETS, i]
        if group >= 0 and stored_index[STORED_GROUP, rows[i]] == group:
            table[_COPIED, n_copied] = i
            table[_COPIED_OFFSETS, n_copied] = stored_index[STORED_ROW_OFFSET, rows[i]]
            n_copied += 1
        elif 0 <= offset < first_new_offset:  # By symmetry, column i has the entries.
            for k in range(n_requested):
                entry = columns.store[np.uintp(offset + table[REQUESTED, k])]
                out[np.uintp(k * stride + i)] = entry
        else:
            table[_COMPUTED, n_computed], table[_COMPUTED_ROWS, n_computed] = i, rows[i]
            n_computed += 1

    for k in range(n_requested):
        row = requested_rows[k]
        column_offset = stored_index[STORED_COLUMN_OFFSET, row] if group >= 0 else 0
        for c in range(np.uintp(0), np.uintp(n_copied)):
            offset = column_offset + table[_COPIED_OFFSETS, c]
            entry = source.stored_entries[np.uintp(offset)]
            out[np.uintp(k * stride + table[_COPIED, c])] = entry
        for i in range(len(rows), stride):
            out[k * stride + i] = 0

    is_packed = BOOL_FALSE
    for first in range(0, n_computed, TILE_COLUMNS):
        tile_rows = table[_COMPUTED_ROWS, first : min(first + TILE_COLUMNS, n_computed)]
        is_packed = fill_tile(source, requested_rows, tile_rows, scratch, is_packed)
        for k in range(n_requested):
            for c in range(len(tile_rows)):
                variable = table[_COMPUTED, np.uintp(first + c)]
                out[np.uintp(k * stride + variable)] = scratch.tile[c, k]
