"""Multiply a panel of rows by a few columns.

A *panel* holds one row of X in each lane of a SIMD vector, so that one load reads a
feature of all of them. A *slot* is the index of a vector in the panel. Multiplying
the panel by up to TILE_COLUMNS columns gives a *tile* of kernel values.

Every entry is computed by the same operations in the same order, whichever rows are in
its panel. Results therefore depend neither on the threads nor on what is stored.
"""

from typing import Any, NamedTuple

import numpy as np

from ...._base.jit import simd
from ...._base.jit.decorators import compiled, inlined
from ...._base.types import Array
from ..formulas import KernelFormula, compute_kernel_value, is_radial
from ..points import Points

# A tile fits in the L1 cache. This also bounds the number of terms that are summed in
# float32 before they are added to a float64 total.
TILE_COLUMNS = 64

# Slot 0 of a panel holds zeros. The squared norms and then the features follow.
_NORMS_SLOT, _FIRST_FEATURE_SLOT = range(1, 3)
# This many features are transposed at a time, so that they stay in the L1 cache.
_FEATURES_PER_STRIP = 128


class TileScratch(NamedTuple):
    """One thread's working memory. Its dtype sets the precision of the arithmetic."""

    panel: Array
    tile: Array
    # For sparse rows, item f is the slot of feature f, or 0 if no row of the panel has
    # it. Item n_features is the number of used slots, and item n_features + s is the
    # feature in slot s.
    feature_slots: Array


def allocate_tile_scratch(points: Points, dtype: np.dtype) -> TileScratch:
    """Allocate a tile, and a panel that can hold any rows of `points`."""
    width = simd.VECTOR_BYTES // dtype.itemsize
    max_features = min(points.n_features, width * points.max_row_length)
    n_vectors = _FIRST_FEATURE_SLOT + max_features
    buffer = simd.empty(n_vectors + TILE_COLUMNS, width, dtype)
    n_slots = 0 if points.starts is None else points.n_features + n_vectors
    feature_slots = np.zeros(n_slots, np.uint32)
    return TileScratch(buffer[:n_vectors], buffer[n_vectors:], feature_slots)


@compiled
def pack_panel(
    values: Array, points: Any, rows: Array, panel: Array, feature_slots: Array
) -> None:
    """Transpose `rows` into `panel`.

    `values` is `points.values`. Numba prunes a branch only on an argument's ndim.
    """
    simd.optimize_for_size()
    width = simd.width(panel)
    for lane in range(width):
        panel[_NORMS_SLOT, lane] = points.squared_norms[rows[min(lane, len(rows) - 1)]]
    if values.ndim == 2:
        _pack_dense(values, rows, panel[_FIRST_FEATURE_SLOT:])
    else:
        _pack_sparse(points, rows, panel, feature_slots)


@inlined
def _pack_dense(values: Array, rows: Array, features: Array) -> None:
    n_features, last, width = values.shape[1], len(rows) - 1, simd.width(features)
    # Transpose blocks of 4 rows by 4 features. Unused lanes repeat the last row.
    for start in range(0, n_features - 3, _FEATURES_PER_STRIP):
        for lane in range(0, width, 4):
            a = n_features * rows[min(lane, last)]
            b = n_features * rows[min(lane + 1, last)]
            c = n_features * rows[min(lane + 2, last)]
            d = n_features * rows[min(lane + 3, last)]
            for k in range(start, min(start + _FEATURES_PER_STRIP, n_features - 3), 4):
                starts = a + k, b + k, c + k, d + k
                simd.transpose_4x4(features, k * width + lane, values, starts)
    for k in range(n_features - n_features % 4, n_features):
        for lane in range(width):
            features[k, lane] = values[rows[min(lane, last)], k]


@inlined
def _pack_sparse(points: Any, rows: Array, panel: Array, feature_slots: Array) -> None:
    # Clear the slots of the previous panel's features, which the array's tail lists.
    list_offset, width = points.n_features, simd.width(panel)
    for slot in range(_FIRST_FEATURE_SLOT, feature_slots[list_offset]):
        feature_slots[feature_slots[list_offset + slot]] = 0
    simd.store(panel, 0, simd.full(panel, 0))
    n_used = _FIRST_FEATURE_SLOT
    for lane in range(len(rows)):
        row = rows[lane]
        for entry in range(points.starts[row], points.starts[row + 1]):
            feature = points.feature_indices[entry]
            if feature_slots[feature] == 0:
                feature_slots[feature] = n_used
                feature_slots[list_offset + n_used] = feature
                simd.store(panel, n_used * width, simd.full(panel, 0))
                n_used += 1
            panel[feature_slots[feature], lane] = points.values[entry]
    feature_slots[list_offset] = n_used


@inlined
def fill_dots(
    values: Array,
    points: Any,
    columns: Array,
    first: int,
    formula: KernelFormula,
    scratch: TileScratch,
) -> None:
    """Fill the tile, from column `first` on, with dot products x.z.

    For a radial kernel, fill it with x.z - (|x|^2 + |z|^2) / 2 = -|x - z|^2 / 2.
    """
    panel, tile, feature_slots = scratch.panel, scratch.tile, scratch.feature_slots
    width = simd.width(panel)
    tile_columns = range(np.uintp(first), np.uintp(len(columns)))
    # The norms are added here, as `exp2` already has a long dependency chain.
    norm_factor = -0.5 * is_radial(formula)
    row_norms = norm_factor * simd.load(panel, _NORMS_SLOT * width)
    zero = simd.full(panel, 0)
    for c in tile_columns:
        column_norm = points.squared_norms[np.uintp(columns[c])]
        simd.store(tile, c * width, row_norms + norm_factor * column_norm)
    if values.ndim == 1:
        for c in tile_columns:
            column, total = np.uintp(columns[c]), zero
            stop = points.starts[column + np.uintp(1)]
            for entry in range(points.starts[column], stop):
                slot = feature_slots[points.feature_indices[entry]]
                total += simd.load(panel, slot * width) * values[entry]
            simd.store(tile, c * width, total + simd.load(tile, c * width))
    elif points.uses_differences:
        for c in tile_columns:
            total = zero
            for feature in range(points.n_features):
                x = simd.load(panel, (_FIRST_FEATURE_SLOT + feature) * width)
                total += simd.square(x - values[columns[c], feature])
            simd.store(tile, c * width, -0.5 * total)
    else:
        features = panel[_FIRST_FEATURE_SLOT:]
        while first < len(columns):
            first += simd.accumulate_dots(
                features, values, columns[first:], tile[first:]
            )


@inlined
def apply_formula(formula: KernelFormula, entries: Array, start: int, end: int) -> None:
    """Convert ``entries[start:end]`` from `fill_dots`'s results to kernel values."""
    zero = simd.full(entries, 0)
    for offset in range(start, end, simd.width(entries)):
        dots = simd.load(entries, offset)
        simd.store(entries, offset, compute_kernel_value(formula, dots, zero))
