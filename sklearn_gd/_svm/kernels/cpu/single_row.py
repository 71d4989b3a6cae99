"""Decision values for a single row, which would leave a panel nearly empty."""

import numpy as np

from ...._base.jit import simd
from ...._base.jit.decorators import compiled
from ...._base.types import Array
from ..formulas import KernelFormula, compute_kernel_value
from ..points import Points, dot_row
from .tiles import ColumnWeights

# The rows of `scratch`. The kernel values overwrite the dot products.
_VALUES, _SQUARED_NORMS = range(2)


def compute_single_row_sums(
    formula: KernelFormula, x: Array, points: Points, weights: ColumnWeights
) -> Array:
    """Return the weighted sums of K(x, points), for a dense float64 vector x."""
    scratch = np.zeros((2, simd.pad_length(len(points.squared_norms), x.itemsize)))
    sums = np.zeros((weights.n_outputs, 1))
    _fill_sums(
        formula, x, float(np.einsum("i,i", x, x)), points, weights, scratch, sums
    )
    return sums


@compiled
def _fill_sums(
    formula: KernelFormula,
    x: Array,
    squared_norm: float,
    points: Points,
    weights: ColumnWeights,
    scratch: Array,
    sums: Array,
) -> None:
    stride = scratch.shape[1]
    for column in range(len(points.squared_norms)):
        scratch[_VALUES, column] = dot_row(points.values, points, column, x)
        scratch[_SQUARED_NORMS, column] = points.squared_norms[column] + squared_norm
    for offset in range(0, stride, simd.width(scratch)):
        dots = simd.load(scratch, _VALUES * stride + offset)
        norms = simd.load(scratch, _SQUARED_NORMS * stride + offset)
        values = compute_kernel_value(formula, dots, norms)
        simd.store(scratch, _VALUES * stride + offset, values)
    for group in range(len(weights.outputs)):
        first = np.uintp(weights.bounds[group])
        end = np.uintp(weights.bounds[group + 1])
        for k in range(len(weights.values)):
            total = 0.0
            for column in range(first, end):
                total += weights.values[k, column] * scratch[_VALUES, column]
            sums[weights.outputs[group, k], 0] += total
