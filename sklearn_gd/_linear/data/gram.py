"""A compiled Gram matrix for dense data with few columns.

BLAS needs a shifted copy of the rows, and copies that again into its panels. With few
columns, the copies cost as much as the products. This loop shifts each row directly
into its panel.
"""

import numpy as np

from ..._base.jit import simd
from ..._base.jit.decorators import compiled
from ..._base.types import Array
from .layout import CompiledBlock, DesignLayout
from .sources import RowBatch

# A panel of this height stays in the cache while all its tiles are summed.
_GRAM_PANEL_ROWS = 128


def compute_narrow_gram(layout: DesignLayout, rows: RowBatch) -> Array:
    """Return the weighted products of the columns [ones, X - shift, y - shift]."""
    block = layout.build_compiled_block(rows.densify_features())
    size, dtype = len(block.shift) + 2, np.dtype(np.float64)
    panel = simd.empty(_GRAM_PANEL_ROWS, size, dtype)
    sums = simd.empty(size + 1, size, dtype)
    panel[:] = sums[:] = 0
    _add_rows(block, float(layout.has_intercept), panel, sums)
    lower = np.tril(sums[:size, :size])
    return lower + np.tril(lower, -1).T


@compiled
def _add_rows(
    block: CompiledBlock, intercept_value: float, panel: Array, sums: Array
) -> None:
    X, y, weights, shift = block.values, block.y, block.weights, block.shift
    size = len(shift) + 2
    for first_row in range(0, len(X), len(panel)):
        n_rows = min(len(panel), len(X) - first_row)
        for panel_row in range(n_rows):
            row, out = X[first_row + panel_row], panel[panel_row, 1:]
            weight_root = weights[first_row + panel_row] ** 0.5
            for j in range(len(shift)):
                out[j] = weight_root * (row[j] - shift[j])
            panel[panel_row, 0] = weight_root * intercept_value
            out[len(shift)] = weight_root * y[first_row + panel_row]
        for j in range(0, size, simd.width(panel)):
            for i in range(j, size, 2):
                _add_tile(panel, n_rows, i, j, sums)


@compiled
def _add_tile(panel: Array, n_rows: int, i: int, j: int, sums: Array) -> None:
    """Multiply two columns by a vector of columns; more would spill registers."""
    stride = panel.shape[1]
    first_sums = second_sums = simd.full(panel, 0)
    for row in range(n_rows):
        values = simd.load(panel, row * stride + j)
        first_sums += values * panel[row, np.uintp(i)]
        second_sums += values * panel[row, np.uintp(i + 1)]
    simd.accumulate(sums, i * stride + j, first_sums)
    simd.accumulate(sums, (i + 1) * stride + j, second_sums)
