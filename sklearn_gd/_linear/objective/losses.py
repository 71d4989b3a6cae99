"""The loss functions: their interface, the built-in family, and the registry `LOSSES`.

A loss is a convex function of (y, prediction), where the prediction is x . w + b.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._base.jit.decorators import EXTENSIONS
from ..._base.types import Array

EXTENSIONS.append(__name__.removesuffix("losses") + "loss_overloads")

# SGDRegressor's default epsilon.
_DEFAULT_DEAD_ZONE = 0.1
# A quadratic piece this curved has no measurable width, and does not yet overflow.
_BREAKPOINT_CURVATURE = 1e150
# On a linear piece, a Newton step assumes this fraction of the typical curvature, which
# keeps its Hessian positive definite.
_LINEAR_PIECE_DAMPING = 0.1


class Loss:
    """The interface of a loss, with defaults for a smooth one.

    A loss derives from a NamedTuple of its float parameters, and then from this class.
    It implements `compute_value_and_derivative` and `compute_curvatures`. Numba
    compiles the methods that `loss_overloads` lists for each such class.
    """

    __slots__ = ()

    def compute_value_and_derivative(self, y: Any, prediction: Any) -> tuple[Any, Any]:
        """Return the loss, which is non-negative, and its derivative by `prediction`.

        Compiled code passes floats and Python passes arrays, so use NumPy's ufuncs.
        """
        raise NotImplementedError

    def compute_curvatures(
        self, y: Array, prediction: Array, typical_curvature: float
    ) -> Array:
        """Return the second derivatives by `prediction`, damped to be positive."""
        raise NotImplementedError

    def compute_values(self, y: Array, prediction: Array) -> Array:
        return self.compute_value_and_derivative(y, prediction)[0]

    def compute_row_terms(
        self, y: float, prediction: float
    ) -> tuple[float, float, float, bool]:
        """Return (value - offset, offset, derivative, is_clipped) for one row.

        `offset` does not depend on `prediction`. `is_clipped` is True where the
        derivative is at its bound.
        """
        value, derivative = self.compute_value_and_derivative(y, prediction)
        return value, 0.0, derivative, False

    def fit_constant(self, y_mean: float, y_std: float) -> tuple[float, float]:
        """Return the initial prediction, and the typical error of that prediction."""
        return y_mean, y_std

    def get_typical_curvature(self, y_mean: float, residual_scale: float) -> float:
        """Return the second derivative that scales the preconditioner and `tol`."""
        return 1.0

    def get_peak_curvature(self, typical_curvature: float) -> float:
        """Return the largest second derivative near the optimum."""
        return typical_curvature

    @property
    def is_translation_invariant(self) -> bool:
        """True if the loss depends only on prediction - y.

        It then receives both less the median of y, which avoids cancellation under a
        large offset. Any other loss receives y as it was given.
        """
        return False

    @property
    def max_derivative(self) -> float:
        """The bound on the derivative's magnitude. A robust loss has a finite one."""
        return math.inf

    @property
    def is_squared_error(self) -> bool:
        return False

    @property
    def is_piecewise_linear(self) -> bool:
        return False


class _ResidualLossParameters(NamedTuple):
    dead_zone: float = 0.0
    curvature: float = 1.0
    max_derivative: float = math.inf
    # Where |y| exceeds this, the loss at a zero prediction is summed as an offset.
    outlier_threshold: float = math.inf
    # The bound on the derivative is lower by this fraction for r > 0, higher for r < 0.
    skew: float = 0.0


class ResidualLoss(_ResidualLossParameters, Loss):
    """The piecewise quadratic functions of the residual r = prediction - y.

        derivative(r) = clip(curvature * (|r| - dead_zone), 0, max_derivative) * sign(r)

    Squared error has the default parameters. Huber's loss has a `max_derivative`. The
    epsilon-insensitive losses have a `dead_zone`. A very large `curvature` makes the
    loss piecewise linear, and the quantile loss has a `skew` as well. The five losses
    share one class so that they share their compiled code.
    """

    __slots__ = ()

    def compute_derivative_bound(self, residual: Any) -> Any:
        return self.max_derivative * (1 - self.skew * np.copysign(1.0, residual))

    def compute_value_and_derivative(self, y: Any, prediction: Any) -> tuple[Any, Any]:
        residual = prediction - y
        excess = np.maximum(np.abs(residual) - self.dead_zone, 0.0)
        bound = self.compute_derivative_bound(residual)
        magnitude = np.minimum(self.curvature * excess, bound)
        value = magnitude * (excess - magnitude / (2 * self.curvature))
        return value, np.copysign(magnitude, residual)

    def compute_curvatures(
        self, y: Array, prediction: Array, typical_curvature: float
    ) -> Array:
        residuals = prediction - y
        magnitudes, bounds = np.abs(residuals), self.compute_derivative_bound(residuals)
        excess = magnitudes - self.dead_zone
        is_quadratic = (excess >= 0) & (excess < bounds / self.curvature)
        # An outlier gets the smaller curvature of a parabola tangent to the loss.
        tangent_curvatures = bounds / (magnitudes + 1e-300)
        damping = np.minimum(tangent_curvatures, typical_curvature)
        return np.where(is_quadratic, self.curvature, _LINEAR_PIECE_DAMPING * damping)

    def compute_values(self, y: Array, prediction: Array) -> Array:
        if self.is_squared_error:  # The general formula takes several times as long.
            return (prediction - y) ** 2 / 2
        return super().compute_values(y, prediction)

    def compute_row_terms(
        self, y: float, prediction: float
    ) -> tuple[float, float, float, bool]:
        value, derivative = self.compute_value_and_derivative(y, prediction)
        is_clipped = abs(derivative) >= self.compute_derivative_bound(prediction - y)
        offset = 0.0
        if abs(y) > self.outlier_threshold:
            offset, derivative_at_zero = self.compute_value_and_derivative(y, 0.0)
            # Within one linear piece, value - offset is exact for any magnitude of y.
            is_same_piece = is_clipped and derivative == derivative_at_zero
            value = derivative * prediction if is_same_piece else value - offset
        return value, offset, derivative, is_clipped

    def get_typical_curvature(self, y_mean: float, residual_scale: float) -> float:
        return 1 / residual_scale if self.is_piecewise_linear else self.curvature

    def get_peak_curvature(self, typical_curvature: float) -> float:
        return self.curvature

    @property
    def is_translation_invariant(self) -> bool:
        return True

    @property
    def is_squared_error(self) -> bool:
        return self == SQUARED_ERROR

    @property
    def is_piecewise_linear(self) -> bool:
        return self.curvature == _BREAKPOINT_CURVATURE


SQUARED_ERROR = ResidualLoss()
ABSOLUTE_ERROR = ResidualLoss(curvature=_BREAKPOINT_CURVATURE, max_derivative=1.0)


def _get_dead_zone(epsilon: float | None) -> float:
    return _DEFAULT_DEAD_ZONE if epsilon is None else epsilon


# Each value of the parameter `loss`, with a function of `epsilon` (None for "auto") and
# `quantile` that builds it. Huber's automatic threshold is set during the fit.
LOSSES: dict[str, Callable[[float | None, float], Loss]] = {
    "squared_error": lambda epsilon, quantile: SQUARED_ERROR,
    "huber": lambda epsilon, quantile: ResidualLoss(
        max_derivative=math.inf if epsilon is None else epsilon
    ),
    "epsilon_insensitive": lambda epsilon, quantile: ABSOLUTE_ERROR._replace(
        dead_zone=_get_dead_zone(epsilon)
    ),
    "squared_epsilon_insensitive": lambda epsilon, quantile: ResidualLoss(
        dead_zone=_get_dead_zone(epsilon), curvature=2.0
    ),
    "quantile": lambda epsilon, quantile: ABSOLUTE_ERROR._replace(
        max_derivative=0.5, skew=2 * quantile - 1
    ),
}
