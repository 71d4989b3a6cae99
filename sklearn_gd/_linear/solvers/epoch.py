"""One compiled epoch of stochastic steps: plain SGD, SGD with momentum, or Adam.

See Kingma and Ba, "Adam: a method for stochastic optimization" (2014).
"""

from typing import Any, NamedTuple

import numpy as np

from ..._base.jit.decorators import allocating
from ..._base.types import Array
from ..data.layout import CompiledBlock
from ..objective.loss_sums import N_TOTALS, add_loss
from ..objective.losses import Loss

# The decay rate of the first moment that Kingma and Ba recommend.
ADAM_BETA_1 = 0.9
# Their decay rate of the second moment.
ADAM_BETA_2 = 0.999


class UpdateRule(NamedTuple):
    """The parameters that turn the gradient of a batch into a step."""

    rate: float
    decay: float  # The rate is divided by the number of steps to this power.
    momentum: float
    adam_epsilon: float  # Added to Adam's denominator. Zero selects SGD.
    l1: Array
    l2: Array
    positive: bool
    has_intercept: bool


# The rows of `state`. The velocity is in the coordinates of the steps.
POINT_ROW, VELOCITY_ROW, SECOND_MOMENT_ROW, AVERAGE_ROW, N_STATE_ROWS = range(5)


@allocating
def take_stochastic_steps(
    block: CompiledBlock,
    order: Array,
    batch_size: int,
    loss: Loss,
    rule: UpdateRule,
    scales: Array,
    dense_axes: Any,
    center: Array,
    mean_weight: float,
    state: Array,
    n_steps: int,
    n_averaged: int,
) -> int:
    """Take steps over the rows in `order`, and return the updated `n_steps`.

    The axes are the rows of `dense_axes`, or the diagonal `scales` if that is None.
    """
    point, average = state[POINT_ROW], state[AVERAGE_ROW]
    gradient, step = np.empty(len(point)), np.empty(len(point))
    totals, rates = np.zeros(N_TOTALS), np.empty(len(point))
    for start in range(0, len(order), batch_size):
        stop = min(start + batch_size, len(order))
        for j in range(len(point)):
            gradient[j] = 0
        add_loss(block.values, block, order, start, stop, loss, point, totals, gradient)
        # A smaller last batch takes a shorter step, so that all rows have equal
        # influence.
        normalizer = 1 / (min(batch_size, len(order)) * mean_weight)
        batch_fraction = (stop - start) * normalizer * mean_weight
        gradient[0] *= normalizer if rule.has_intercept else 0
        for j in range(1, len(point)):
            gradient[j] = normalizer * gradient[j] - gradient[0] * center[j - 1]
            gradient[j] += batch_fraction * rule.l2[j - 1] * point[j]

        n_steps += 1
        rate = rule.rate / n_steps**rule.decay
        n_coordinates = len(point) if dense_axes is None else 1 + len(dense_axes)
        bias_corrections = 1 - rule.momentum**n_steps, 1 - ADAM_BETA_2**n_steps
        for k in range(n_coordinates):
            derivative = gradient[k] * scales[k]
            if dense_axes is not None and k:
                derivative = 0.0
                for j in range(len(center)):
                    derivative += dense_axes[k - 1, j] * gradient[1 + j]
            state[VELOCITY_ROW, k] = rule.momentum * state[VELOCITY_ROW, k] + derivative
            # The step that a constant unit gradient would approach.
            rates[k] = rate / (1 - rule.momentum)
            step[k] = -rate * state[VELOCITY_ROW, k]
            if rule.adam_epsilon:
                second_moment = state[SECOND_MOMENT_ROW, k]
                second_moment += (1 - ADAM_BETA_2) * (
                    derivative * derivative - second_moment
                )
                state[SECOND_MOMENT_ROW, k] = second_moment
                rates[k] = rate / (
                    (second_moment / bias_corrections[1]) ** 0.5 + rule.adam_epsilon
                )
                first_moment = (
                    (1 - rule.momentum) * state[VELOCITY_ROW, k] / bias_corrections[0]
                )
                step[k] = -rates[k] * first_moment

        point[0] += step[0]
        if dense_axes is None:
            for j in range(1, len(point)):
                value = point[j] + scales[j] * step[j]
                threshold = batch_fraction * rule.l1[j - 1] * rates[j] * scales[j] ** 2
                value -= min(
                    value if rule.positive else max(value, -threshold), threshold
                )
                point[0] -= center[j - 1] * (value - point[j])
                point[j] = value
        else:
            for k in range(1, n_coordinates):
                center_product = 0.0
                for j in range(len(center)):
                    point[1 + j] += dense_axes[k - 1, j] * step[k]
                    center_product += center[j] * dense_axes[k - 1, j]
                point[0] -= center_product * step[k]

        n_averaged += 1
        for j in range(len(point)):
            average[j] += (point[j] - average[j]) / n_averaged
    return n_steps
