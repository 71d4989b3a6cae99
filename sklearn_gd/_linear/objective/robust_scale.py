"""Robust estimates of the scale of the residuals.

Huber's scale is that of Owen, "A robust hybrid of lasso and ridge regression" (2006).
"""

import math

import numpy as np

from ..._base.types import Array
from ..data.dataset import Dataset
from ..data.design import DesignMatrix, add_into
from ..data.sources import RowBatch
from .loss_sums import CLIPPED_WEIGHT, UNCLIPPED_SQUARES, compute_mean_loss
from .losses import ResidualLoss

# Huber's threshold in units of the residual scale, as in HuberRegressor.
HUBER_THRESHOLD = 1.35
# Histogram bins: more than the number of binary exponents of float64.
_N_EXPONENTS = 2200
# A step may only double the scale, so this covers an initial error of 1e18.
_MAX_SCALE_STEPS = 60
# Newton's method is exact once the set of clipped rows is, so a loose test suffices.
_SCALE_TOL = 0.01
# Below this, too many rows are clipped for a Newton step, and the scale is doubled.
_MIN_SCALE_DENOMINATOR = 0.05


def compute_robust_scale(data: Dataset, point: Array, scale: float) -> float:
    """Solve mean(min(r^2, (HUBER_THRESHOLD * s)^2)) = s^2 for s, from `scale`."""
    for _ in range(_MAX_SCALE_STEPS):
        totals, _ = compute_mean_loss(
            data, ResidualLoss(max_derivative=HUBER_THRESHOLD * scale), point
        )
        denominator = 1 - HUBER_THRESHOLD**2 * totals[CLIPPED_WEIGHT]
        previous_scale = scale
        scale = (
            (totals[UNCLIPPED_SQUARES] / denominator) ** 0.5
            if denominator > _MIN_SCALE_DENOMINATOR
            else 2 * scale
        )
        if abs(scale - previous_scale) <= _SCALE_TOL * previous_scale or not scale:
            break
    return scale


def compute_untied_scale(data: DesignMatrix) -> float:
    """Return a scale of y without its ties, if they make the robust scale zero.

    It is the geometric mean of the non-zero |y - v|, where v is zero or the median and
    holds at least 1 - 1 / HUBER_THRESHOLD^2 of the weight. Return zero if neither value
    does.
    """
    layout = data.layout
    tied_values = np.array([[0.0], [-data.shift[-1]]])  # In shifted units.

    def sum_logarithms(rows: RowBatch) -> Array:
        distances = np.abs(layout.get_shifted_target(rows) - tied_values)
        logarithms = np.log(np.where(distances > 0, distances, 1.0))
        return np.array([distances > 0, logarithms]) @ layout.get_relative_weights(rows)

    weights, logarithms = data.reduce_rows(sum_logarithms, add_into)
    index = weights.argmin()
    if not 0 < weights[index] <= data.total_weight / HUBER_THRESHOLD**2:
        return 0.0
    return math.exp(logarithms[index] / weights[index])


def estimate_median_deviation(data: DesignMatrix) -> float:
    """Return the median of the non-zero |y - shift|, up to a factor of two."""
    layout = data.layout

    def compute_histogram(rows: RowBatch) -> Array:
        targets = layout.get_shifted_target(rows)
        exponents = np.frexp(targets)[1] + _N_EXPONENTS // 2
        return np.bincount(exponents, (targets != 0) * rows.get_weights(), _N_EXPONENTS)

    cumulative_weights = data.reduce_rows(compute_histogram, add_into).cumsum()
    if not cumulative_weights[-1]:
        return math.inf
    return math.ldexp(
        1,
        int(np.searchsorted(cumulative_weights, cumulative_weights[-1] / 2))
        - _N_EXPONENTS // 2,
    )
