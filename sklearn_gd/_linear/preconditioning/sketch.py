"""A preconditioner for thousands of features, from a small sketch of the rows.

The Gram matrix costs n_rows * n_features^2. Summing random multiples of the rows into a
small multiple of n_features rows preserves the curvature in every direction up to a
modest factor, and conjugate gradients on the original rows correct the remainder. This
is the method of Avron, Maymounkov and Toledo, "Blendenpik" (2010), with a cheaper
sketch.
"""

import math

import numpy as np

from ..._base.jit.decorators import compiled
from ..._base.types import Array
from ..data.design import DesignMatrix, add_into
from ..data.layout import CompiledBlock
from ..data.sources import RowBatch
from .column_statistics import ColumnStatistics
from .factor import LeastSquaresFactor, factorize_covariance

# With k rows per feature, a conjugate gradient step divides the error by sqrt(k).
_SKETCH_ROWS_PER_FEATURE = 12
# Sketch rows per block: enough that multiplying them outweighs summing the products.
_SKETCH_BLOCK_HEIGHT = 1024
# The sketch is float32, so a smaller pivot may be the rounding error of a dependent
# column.
_MIN_SKETCH_PIVOT = 1e-4
# The mean square of a uniform draw from this range is 1, which keeps the scale.
_MULTIPLIER_RANGE = (0.85, 1.14)


def factorize_sketch(data: DesignMatrix, l2: float) -> LeastSquaresFactor | None:
    """Factorize a sketch. Return None if the rank needs the original rows."""
    n_features, layout = data.n_features, data.layout
    compression = math.ceil(data.n_rows / (_SKETCH_ROWS_PER_FEATURE * n_features))

    def compute_sums(rows: RowBatch) -> Array:
        """Return the sketch's Gram matrix, with the exact moments as two more rows."""
        block = layout.build_compiled_block(rows.densify_features())
        n_rows = len(block.y)
        # The magnitudes are random as well as the signs, so equal entries cannot
        # cancel.
        rng = np.random.default_rng(0)
        multipliers = rng.uniform(*_MULTIPLIER_RANGE, n_rows) * rng.choice(
            [-1, 1], n_rows
        )
        sketch = np.zeros((math.ceil(n_rows / compression), n_features + 1), np.float32)
        moments = np.zeros((2, n_features))
        _add_to_sketch(block, multipliers, sketch, moments)
        out = np.zeros((n_features + 3, n_features + 2))
        out[:-2, :-1] = sketch.T @ sketch
        for power in (1, 2):
            outer_moments = block.weights.sum(), block.weights @ block.y**power
            out[power - 3] = np.r_[
                outer_moments[0], moments[power - 1], outer_moments[1]
            ]
        return out

    total = (
        data.reduce_rows(compute_sums, add_into, compression * _SKETCH_BLOCK_HEIGHT)
        / data.total_weight
    )
    gram, moments = total[:-2, :-1], total[-2:] * [[data.has_intercept], [1]]
    data.require_finite(moments[1])
    columns = ColumnStatistics(data, moments, l2)
    if not np.isfinite(gram).all():
        return None
    if data.has_intercept:
        gram -= np.outer(gram[0], gram[0] / gram[0, 0])
    pivoted = factorize_covariance(gram[1:, 1:], columns, _MIN_SKETCH_PIVOT)
    if not pivoted or len(pivoted[1]):
        return None
    # The sketch has no information on y.
    zeros = np.zeros((len(pivoted[0]), 1))
    return LeastSquaresFactor(columns, *pivoted, zeros[:, :0], zeros, zeros[0])


@compiled
def _add_to_sketch(
    block: CompiledBlock, multipliers: Array, sketch: Array, moments: Array
) -> None:
    """Add multiples of dense rows into `sketch`, and sum each column and its square.

    Column 0 of `sketch` represents the intercept.
    """
    values, shift = block.values, block.shift
    sums, squares = moments[0], moments[1]
    for sketch_row in range(len(sketch)):
        out = sketch[sketch_row, 1:]
        for row in range(sketch_row, len(values), len(sketch)):
            weight = block.weights[row]
            multiplier = multipliers[row] * weight**0.5
            sketch[sketch_row, 0] += multiplier
            for j in range(len(shift)):
                value = values[row, j] - shift[j]
                out[j] += multiplier * value
                sums[j] += weight * value
                squares[j] += weight * value * value
