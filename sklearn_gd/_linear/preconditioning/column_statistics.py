"""The mean, the scale and the rounding error of each column."""

import copy
import math
from typing import Self

import numpy as np

from ..._base.types import Array
from ..data.dataset import Dataset

FLOAT64_EPSILON = float(np.finfo(np.float64).eps)
# A variance below this fraction of the mean square is the result of cancellation.
_MIN_RELATIVE_VARIANCE = 1e-12
# A mean square below this has lost digits to underflow.
_MIN_MEAN_SQUARE = 1e-290
# A margin over the rounding error of a factorization, so that it never adds rank.
_RANK_SAFETY_FACTOR = 100
# This scales even the smallest float64 to a value whose square does not underflow.
_UNDERFLOW_MULTIPLIER = 1e200
# The typical rounding error of a sum of products, relative to its terms' magnitudes.
SUM_RELATIVE_ERROR = 4 * FLOAT64_EPSILON


class ColumnStatistics:
    """Statistics of the features and targets, from their means and mean squares."""

    def __init__(self, data: Dataset, moments: Array, l2: float = 0.0) -> None:
        means, squares = moments
        _check_underflow(data, squares)
        variances = squares - means**2
        variances[variances <= _MIN_RELATIVE_VARIANCE * squares] = 0
        target_start = 1 + data.n_features
        self.mean, self.target_means = means[1:target_start], means[target_start:]
        self.std = np.sqrt(variances[1:target_start])
        self.target_stds = np.sqrt(variances[target_start:])
        self.rms = np.sqrt(squares[1:target_start])
        magnitude = np.hypot(self.rms, data.shift[: target_start - 1])
        # The input's rounding error is ignored if the L2 penalty prevents fitting it.
        input_error = data.precision * magnitude
        can_fit_error = input_error * self.std >= l2 * math.sqrt(data.n_rows)
        self.input_error = input_error * can_fit_error
        # The rounding error of a column is relative to its unshifted magnitude.
        # Variation below `rank_tolerance`, or a remainder below it after projecting on
        # other columns, is treated as zero.
        arithmetic_error = (
            _RANK_SAFETY_FACTOR
            * FLOAT64_EPSILON
            * math.sqrt(data.n_features)
            * magnitude
        )
        self.rank_tolerance = np.maximum(arithmetic_error, 2 * self.input_error)
        self.is_varying = self.std > self.rank_tolerance

    @property
    def target_mean(self) -> float:
        return self.target_means.item()

    def compute_target_scales(self, data: Dataset) -> Array:
        """Return each target's standard deviation, or its magnitude if constant."""
        magnitudes = np.abs(data.shift[data.n_features :])
        return np.where(
            self.target_stds, self.target_stds, magnitudes + (magnitudes == 0)
        )

    def select_target(self, target: int) -> Self:
        statistics, target_slice = copy.copy(self), slice(target, target + 1)
        statistics.target_means = self.target_means[target_slice]
        statistics.target_stds = self.target_stds[target_slice]
        return statistics

    def center_gradient(self, gradient: Array) -> Array:
        """Return the coefficients' gradient with respect to the centered features."""
        return gradient[1:] - gradient[0] * self.mean


def _check_underflow(data: Dataset, squares: Array) -> None:
    """Raise ValueError if a column looks constant only as its squares underflow."""
    is_tiny = squares < _MIN_MEAN_SQUARE
    is_tiny[0] = False
    if not is_tiny.any():
        return
    # The multipliers differ, so that the columns do not cancel each other.
    multipliers = _UNDERFLOW_MULTIPLIER * np.sqrt(np.arange(1, len(squares) + 1))
    if data.compute_residual_moments(is_tiny * multipliers)[0] > 0:
        raise ValueError(
            "y or a column of X has only values whose squares underflow float64; "
            "expected magnitudes above about 1e-145. Multiply it by a constant, or "
            "set it to zero."
        )
