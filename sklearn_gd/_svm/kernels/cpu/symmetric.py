"""Fill a square block of the kernel, computing each pair of rows once."""

import numpy as np

from ...._base.jit import simd
from ...._base.jit.decorators import BOOL_FALSE, INDEX_ZERO, compiled
from ...._base.types import Array
from .panels import TILE_COLUMNS, TileScratch
from .tiles import (
    STORED_COLUMN_OFFSET,
    STORED_GROUP,
    STORED_ROW_OFFSET,
    KernelSource,
    fill_tile,
)


@compiled
def fill_strips(
    source: KernelSource,
    rows: Array,
    block: Array,
    scratch: TileScratch,
    next_panel: Array,
    max_panels: int,
) -> None:
    """Fill K[rows, rows] from the diagonal on, for panels that are still unclaimed."""
    width = simd.width(block)
    for _ in range(max_panels):
        start = simd.fetch_and_add(next_panel, 1) * width
        if start >= len(rows):
            return
        end = min(start + width, len(rows))
        _fill_strip(source, rows, start, end, start, block, scratch)


@compiled
def fill_block(
    source: KernelSource,
    rows: Array,
    block: Array,
    scratch: TileScratch,
    row_offsets: Array,
) -> None:
    """Fill all of K[rows, rows], copying the squares that the source has stored.

    `row_offsets` is scratch space for one index for each row.
    """
    simd.optimize_for_size()
    stored_index, width, start = source.stored_index, simd.width(block), INDEX_ZERO
    while start < len(rows):
        group = stored_index[STORED_GROUP, rows[start]] if stored_index.size else -1
        end = start + 1 if stored_index.size else len(rows)
        while end < len(rows) and stored_index[STORED_GROUP, rows[end]] == group:
            end += 1
        if group >= 0:
            _copy_stored_square(source, rows, start, end, block, row_offsets)
        for first in range(start, end, width):
            last = min(first + width, end)
            first_column = end if group >= 0 else first
            _fill_strip(source, rows, first, last, first_column, block, scratch)
        start = end


@compiled
def _fill_strip(
    source: KernelSource,
    rows: Array,
    start: int,
    end: int,
    first_column: int,
    block: Array,
    scratch: TileScratch,
) -> None:
    """Fill ``K[start:end, first_column:]`` and its transpose, for one panel of rows.

    `block` is flat, and each of its columns is padded with zeros to full vectors.
    """
    simd.optimize_for_size()
    tile, width, is_packed = scratch.tile, simd.width(block), BOOL_FALSE
    stride = len(rows) + -len(rows) % width
    for first in range(first_column, len(rows), TILE_COLUMNS):
        columns = rows[first : first + TILE_COLUMNS]
        is_packed = fill_tile(source, rows[start:end], columns, scratch, is_packed)
        for c in range(len(columns)):
            offset = (first + c) * stride + start
            if end - start == width:
                simd.store(block, offset, simd.load(tile, c * width))
            for lane in range(end - start if end - start < width else 0):
                block[np.uintp(offset + lane)] = tile[c, lane]
        for lane in range(end - start):
            offset = (start + lane) * stride + first
            n_vectorized = len(columns) - len(columns) % width
            for c in range(0, n_vectorized, width):
                simd.store(block, offset + c, simd.load_strided(tile, c * width + lane))
            for c in range(n_vectorized, len(columns)):
                block[np.uintp(offset + c)] = tile[np.uintp(c), lane]
    for column in range(start, end):
        for i in range(len(rows), stride):
            block[np.uintp(column * stride + i)] = 0


@compiled
def _copy_stored_square(
    source: KernelSource,
    rows: Array,
    start: int,
    end: int,
    block: Array,
    row_offsets: Array,
) -> None:
    """Copy ``K[start:end, start:end]``, whose rows are in one stored group."""
    stored_index, stored_entries = source.stored_index, source.stored_entries
    stride, n_contiguous = len(rows) + -len(rows) % simd.width(block), 0
    for i in range(start, end):
        row_offsets[i] = stored_index[STORED_ROW_OFFSET, rows[i]]
        n_contiguous += row_offsets[i] - row_offsets[start] == i - start
    for j in range(start, end):
        column_offset = stored_index[STORED_COLUMN_OFFSET, rows[j]]
        block_offset = np.uintp(j * stride)
        shift = np.uintp(column_offset + row_offsets[start] - start)
        if n_contiguous == end - start:  # LLVM can vectorize this loop.
            for i in range(np.uintp(start), np.uintp(end)):
                block[block_offset + i] = stored_entries[shift + i]
        else:
            for i in range(np.uintp(start), np.uintp(end)):
                block[block_offset + i] = stored_entries[
                    np.uintp(column_offset + row_offsets[i])
                ]
