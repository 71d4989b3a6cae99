"""The input of a solver: an objective, coordinates, and a convergence measure."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._base.parallel.blas import allow_blas_threads
from ..._base.types import Array
from ..._optim.lanczos import estimate_largest_eigenvalue
from ..._optim.monitor import EvaluatedPoint
from ..data.dataset import Dataset, RFactor
from ..data.design import DesignMatrix
from ..objective.losses import Loss, ResidualLoss
from ..objective.objective import Objective
from ..objective.robust_scale import estimate_median_deviation
from .column_statistics import SUM_RELATIVE_ERROR, ColumnStatistics
from .coordinates import BlockAxes, Coordinates, make_user_coordinates
from .preconditioner import Preconditioner, PreconditionerKind

# The convergence test ignores rounding error up to this relative gradient norm.
# Coefficients large enough to cause more are not accepted as a solution.
_MAX_IGNORED_ROUNDING = 1e-3
# A standard deviation of y above this multiple of its median deviation indicates
# outliers.
_OUTLIER_RATIO = 30


@dataclass(frozen=True)
class LinearProblem:
    """An objective, a starting point and the coordinates for minimizing it.

    Steps are taken in `coordinates`. Convergence is measured in `metric`, the best
    conditioned coordinates available, so that it does not depend on the units of X.
    """

    objective: Objective
    data: Dataset  # The original data. `objective.data` may be its R factor.
    preconditioner: Preconditioner
    coordinates: Coordinates
    metric: Coordinates
    start: Array
    learning_rate: float | None
    # The loss's curvature at a typical residual, and the magnitude of that residual.
    curvature: float
    residual_scale: float
    is_whitened: bool  # Whether the metric makes squared error's Hessian the identity.
    # The rounding error of a gradient in `metric`, per unit of the loss's derivative.
    gradient_error: float

    @property
    def columns(self) -> ColumnStatistics:
        return self.preconditioner.columns

    @property
    def derivative_scale(self) -> float:
        """The magnitude of the loss's derivative at a typical residual."""
        return min(
            self.curvature * self.residual_scale, self.objective.loss.max_derivative
        )

    @property
    def residual_loss(self) -> ResidualLoss:
        """The loss, for a method that handles only the built-in family."""
        assert isinstance(self.objective.loss, ResidualLoss)
        return self.objective.loss

    def replace_loss(self, loss: Loss, **changes: Any) -> "LinearProblem":
        return replace(self, objective=replace(self.objective, loss=loss), **changes)

    def compute_distance(self, step: EvaluatedPoint) -> float:
        """Return the gradient norm in `metric`, relative to the scale of y.

        For squared error in whitened coordinates, that norm is the root-mean-square
        distance of the predictions from the optimal ones.
        """
        coef, gradient = step.point[1:], step.gradient
        if self.objective.penalty.is_nonsmooth:
            gradient = gradient.copy()
            gradient[1:] = self.objective.penalty.compute_min_subgradient(
                coef, gradient[1:]
            )
        gradient_norm = np.linalg.norm(self.metric.map_gradient(gradient))
        typical_derivative = math.sqrt(
            2 * self.curvature * abs(step.cost + step.offset)
        )
        rounding_error = min(
            self.curvature * self.estimate_residual_error(step.point)
            + self.gradient_error * min(typical_derivative, self.derivative_scale),
            _MAX_IGNORED_ROUNDING * self.derivative_scale,
        )
        return max(float(gradient_norm) - rounding_error, 0.0) / self.derivative_scale

    def estimate_residual_error(self, point: Array) -> float:
        """Estimate the rounding error of a residual at `point`, from cancellation."""
        return SUM_RELATIVE_ERROR * (np.abs(point[1:]) @ self.columns.rms)

    def compute_automatic_rate(self) -> float:
        """Return the reciprocal of the largest curvature, a stable learning rate."""
        return 1 / (self.compute_largest_curvature() or 1.0)

    def compute_largest_curvature(self, accuracy: float = 1e-5) -> float:
        """Return the Hessian's largest eigenvalue in `coordinates`."""

        def multiply_hessian(displacement: Array) -> Array:
            direction = self.coordinates.map_displacement(displacement)
            _, product = self.objective.multiply_hessian(direction, self.curvature)
            return self.coordinates.map_gradient(product)

        return estimate_largest_eigenvalue(
            multiply_hessian, self.coordinates.size, accuracy
        )


def make_problem(
    objective: Objective,
    preconditioner: Preconditioner,
    *,
    start: Array | None = None,
    learning_rate: float | None = None,
    is_least_squares: bool = False,
    is_robust: bool = False,
    is_stochastic: bool = False,
) -> LinearProblem:
    """Choose the residual scale, the coordinates and the starting point."""
    data, loss, penalty = objective.data, objective.loss, objective.penalty
    columns = preconditioner.columns
    if is_least_squares:
        objective = replace(objective, data=preconditioner.compress(data))

    y_mean, y_scale = columns.target_mean, columns.compute_target_scales(data).item()
    intercept, scale = loss.fit_constant(y_mean, y_scale)
    if is_robust and isinstance(data, DesignMatrix) and isinstance(loss, ResidualLoss):
        median_deviation = estimate_median_deviation(data)
        # Start from the median, which is the shift.
        if scale > _OUTLIER_RATIO * median_deviation:
            intercept, scale = 0.0, median_deviation
            loss = loss._replace(outlier_threshold=_OUTLIER_RATIO * scale)
            objective = replace(objective, loss=loss)
    curvature = loss.get_typical_curvature(y_mean, scale)
    l2 = penalty.l2_strengths / curvature

    # Only in diagonal coordinates can a proximal step set a coefficient to zero.
    is_whitened = preconditioner.is_whitening and not penalty.is_nonsmooth
    if penalty.is_nonsmooth:
        axes = preconditioner.compute_scales(l2)
    else:
        with allow_blas_threads(is_whitened * min(data.n_rows, data.n_features) ** 3):
            axes = preconditioner.compute_axes(data, l2)
    # The coordinates are centered on the features' means, with a constant model as
    # origin.
    origin = np.concatenate([[intercept], np.zeros(data.n_features)])
    metric = Coordinates(axes, columns.mean, origin, int(data.has_intercept))
    coordinates = metric
    # `start` is dropped where the steps preserve its null-space component, as they
    # would then miss the minimum-norm solution.
    if learning_rate is not None:
        coordinates = make_user_coordinates(data)
    elif preconditioner.kind is PreconditionerKind.UNIFORM:
        axes = columns.is_varying / (columns.std.max() or 1.0)
        coordinates, start = replace(metric, axes=axes), None
    elif is_whitened and preconditioner.factor and preconditioner.factor.has_null_space:
        start = None
    elif is_stochastic and not is_whitened:
        coordinates = replace(metric, axes=preconditioner.compute_scales(l2))

    if start is None:
        start = coordinates.origin
    elif learning_rate is None:
        start = np.append(start[0], start[1:] * columns.is_varying)
        if isinstance(coordinates.axes, BlockAxes):
            start[1:] = coordinates.axes.project(start[1:])
    if penalty.positive:
        start = np.append(start[0], np.maximum(start[1:], 0))
    is_rank_known = is_whitened or isinstance(objective.data, RFactor)
    error = _estimate_gradient_error(data, columns, metric, is_rank_known)
    return LinearProblem(
        objective,
        data,
        preconditioner,
        coordinates,
        metric,
        start,
        learning_rate,
        curvature,
        scale,
        is_whitened,
        error,
    )


def _estimate_gradient_error(
    data: Dataset, columns: ColumnStatistics, metric: Coordinates, is_rank_known: bool
) -> float:
    signs: Array | float = 0.7  # The root mean square of the sine below.
    if not metric.is_diagonal:
        # Pseudorandom signs.
        signs = np.sin(np.arange(data.n_features) ** 2 + 1)
    rounding = np.concatenate([[0], SUM_RELATIVE_ERROR * columns.rms * signs])
    error = np.linalg.norm(metric.map_gradient(rounding))
    # Otherwise the steps would fit the rounding error of X itself.
    if not is_rank_known:
        relative_errors = (
            columns.input_error[columns.is_varying] / columns.std[columns.is_varying]
        )
        error += np.linalg.norm(relative_errors) / math.sqrt(data.n_rows) / 2
    return float(error)
