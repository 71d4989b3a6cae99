"""The mean loss and its gradient, from a compiled loop that reads each row once."""

from functools import partial
from typing import Any

import numpy as np

from ..._base.jit.decorators import compiled
from ..._base.types import Array
from ..data.dataset import Dataset
from ..data.design import DesignMatrix, add_into
from ..data.layout import CompiledBlock, DesignLayout
from ..data.sources import RowBatch
from .losses import Loss

# The indices of the sums that `add_loss` accumulates: the loss less its offset, the
# squared residuals of unclipped rows, the weight of clipped rows, and the offset.
LOSS_SUM, UNCLIPPED_SQUARES, CLIPPED_WEIGHT, OFFSET_SUM, N_TOTALS = range(5)


def compute_mean_loss(
    data: Dataset, loss: Loss, point: Array, with_target: bool = True
) -> tuple[Array, Array]:
    """Return the weighted means of the sums listed above, and the mean gradient."""
    if not isinstance(data, DesignMatrix):
        assert loss.is_squared_error
        combination = np.concatenate([point, [-float(with_target)]])
        squares, products = data.compute_residual_moments(combination)
        return np.array([squares / 2, squares, 0, 0]), products[:-1]
    sum_rows = partial(_sum_rows, data.layout, loss, point, with_target)
    means = data.reduce_rows(sum_rows, add_into) / data.total_weight
    return means[:N_TOTALS], means[N_TOTALS:]


def _sum_rows(
    layout: DesignLayout, loss: Loss, point: Array, with_target: bool, rows: RowBatch
) -> Array:
    """Return the totals of `rows`, followed by their gradient.

    Dask must pickle this function by name. A closure would carry a copy of the compiled
    function, which a worker would compile without `loss_overloads`.
    """
    sums = np.zeros(N_TOTALS + len(point))
    totals, gradient = sums[:N_TOTALS], sums[N_TOTALS:]
    block = layout.build_compiled_block(rows, with_target)
    _add_block_loss(block, loss, point, totals, gradient)
    gradient[0] *= layout.has_intercept
    return sums


@compiled
def _add_block_loss(
    block: CompiledBlock, loss: Loss, point: Array, totals: Array, gradient: Array
) -> None:
    add_loss(block.values, block, None, 0, len(block.y), loss, point, totals, gradient)


@compiled
def add_loss(
    values: Array,
    block: CompiledBlock,
    order: Any,
    start: int,
    stop: int,
    loss: Loss,
    point: Array,
    totals: Array,
    gradient: Array,
) -> None:
    """Add the loss of some rows to `totals`, and its gradient to `gradient`.

    The rows are `order[start:stop]`, or `start:stop` if `order` is None.
    """
    shift, coef, coef_gradient = block.shift, point[1:], gradient[1:]
    intercept, derivative_sum = point[0], 0.0
    if values.ndim == 1:
        for j in range(len(coef)):
            intercept -= block.deferred_shift[j] * coef[j]
    for position in range(start, stop):
        row = position if order is None else order[position]
        weight = block.weights[row]
        if weight == 0:
            continue
        prediction = 0.0
        if values.ndim == 2:
            for j in range(len(coef)):
                prediction += (values[row, j] - shift[j]) * coef[j]
        else:
            for entry in range(block.indptr[row], block.indptr[row + 1]):
                feature = block.indices[entry]
                prediction += (values[entry] - shift[feature]) * coef[feature]
        y, prediction = block.y[row], prediction + intercept
        residual = prediction - y

        value, offset, derivative, is_clipped = loss.compute_row_terms(y, prediction)
        totals[LOSS_SUM] += weight * value
        totals[OFFSET_SUM] += weight * offset
        totals[UNCLIPPED_SQUARES] += 0.0 if is_clipped else weight * residual * residual
        totals[CLIPPED_WEIGHT] += weight if is_clipped else 0.0
        derivative *= weight
        derivative_sum += derivative

        if values.ndim == 2:
            for j in range(len(coef)):
                coef_gradient[j] += derivative * (values[row, j] - shift[j])
        else:
            for entry in range(block.indptr[row], block.indptr[row + 1]):
                feature = block.indices[entry]
                coef_gradient[feature] += derivative * (values[entry] - shift[feature])
    gradient[0] += derivative_sum
    if values.ndim == 1:
        for j in range(len(coef)):
            coef_gradient[j] -= derivative_sum * block.deferred_shift[j]
