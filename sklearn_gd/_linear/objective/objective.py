"""The cost of a linear model, with its first and second derivatives.

A point is [intercept, coefficients], with the intercept of the shifted data.
"""

import math
from dataclasses import dataclass

import numpy as np

from ..._base.types import Array
from ..._optim.monitor import EvaluatedPoint
from ..data.dataset import Dataset
from ..data.design import DesignMatrix
from ..data.sources import RowBatch
from .loss_sums import LOSS_SUM, OFFSET_SUM, compute_mean_loss
from .losses import SQUARED_ERROR, Loss
from .penalty import Penalty


@dataclass(frozen=True)
class Objective:
    """The weighted mean of the loss, plus the penalty."""

    data: Dataset
    loss: Loss
    penalty: Penalty

    def evaluate(self, point: Array) -> EvaluatedPoint:
        """Return the cost, and the gradient of all its terms but the L1 term."""
        return self.add_penalty(self.evaluate_loss(point))

    def add_penalty(self, unpenalized: EvaluatedPoint) -> EvaluatedPoint:
        """Add the penalty to an evaluation of the mean loss."""
        if not (self.penalty.l1 or self.penalty.l2):
            return unpenalized
        coef, gradient = unpenalized.point[1:], unpenalized.gradient.copy()
        gradient[1:] += self.penalty.l2_strengths * coef
        return EvaluatedPoint(
            unpenalized.point,
            unpenalized.cost + self.penalty(coef),
            gradient,
            unpenalized.offset,
        )

    def evaluate_loss(self, point: Array) -> EvaluatedPoint:
        """Evaluate the mean loss, without the penalty."""
        totals, gradient = compute_mean_loss(self.data, self.loss, point)
        return EvaluatedPoint(point, totals[LOSS_SUM], gradient, totals[OFFSET_SUM])

    def evaluate_losses(self, points: Array) -> list[EvaluatedPoint]:
        """Evaluate the loss in one pass. Several `points` require squared error."""
        if len(points) == 1:
            return [self.evaluate_loss(points[0])]
        squares, products = self.data.compute_residual_moments(
            make_residual_combinations(points)
        )
        return list(map(EvaluatedPoint, points, squares / 2, products[:-1].T))

    def multiply_hessian(
        self, direction: Array, curvature: float = 1.0
    ) -> tuple[float, Array]:
        """Return p'Hp and Hp, for the direction p and squared error's Hessian H."""
        totals, product = compute_mean_loss(
            self.data, SQUARED_ERROR, direction, with_target=False
        )
        direction_curvature = 2 * curvature * totals[LOSS_SUM]
        product = curvature * product
        if self.penalty.l2:
            l2_product = self.penalty.l2_strengths * direction[1:]
            direction_curvature += l2_product @ direction[1:]
            product[1:] += l2_product
        return direction_curvature, product

    def build_quadratic_model(
        self, point: Array, typical_curvature: float
    ) -> tuple[Dataset, float]:
        """Return data and a factor, whose Gram matrix times the factor is the Hessian.

        Where the loss is linear, a row gets a small fraction of `typical_curvature`.
        """
        data, loss = self.data, self.loss
        if loss.is_squared_error:
            return data, 1.0
        assert isinstance(data, DesignMatrix)
        layout = data.layout

        def compute_curvatures(rows: RowBatch) -> Array:
            predictions = layout.build_unweighted_block(rows) @ np.append(point, 0)
            return loss.compute_curvatures(
                layout.get_shifted_target(rows), predictions, typical_curvature
            )

        weighted = data.reweight_rows(compute_curvatures)
        return weighted, weighted.total_weight / data.total_weight

    def compute_duality_gap(self, current: EvaluatedPoint, gradient: Array) -> float:
        """Bound cost - minimum cost, assuming optimal unpenalized parameters.

        The dual point is the derivative of the loss at each row, scaled down until it
        is feasible. `gradient` is with respect to the centered features.
        """
        penalty, coef = self.penalty, current.point[1:]
        gap, factors = math.inf, penalty.factors
        if len(penalty.unpenalized):
            factors = np.where(factors, factors, np.inf)
        if penalty.l2:  # The bound from strong convexity.
            subgradient = penalty.compute_min_subgradient(coef, gradient)
            gap = float(subgradient @ (subgradient / factors)) / (2 * penalty.l2)
        if penalty.l1:
            dual_scaling = penalty.l1 / max(
                (penalty.compute_descent_rates(gradient) / factors).max(), penalty.l1
            )
            l1_term = penalty.compute_l1_term(coef)
            smooth_cost = current.cost + current.offset - l1_term
            gap_fraction = (1 - dual_scaling) ** (
                2 if self.loss.is_squared_error else 1
            )
            gap = min(
                gap,
                float(
                    gap_fraction * smooth_cost
                    + l1_term
                    + dual_scaling * coef @ gradient
                ),
            )
        return gap


def make_residual_combinations(points: Array) -> Array:
    """Return a column for each point; the design matrix times it is the residual."""
    return np.vstack([points.T, np.full(len(points), -1.0)])


def convert_to_model(points: Array, shift: Array) -> Array:
    """Convert points to [intercept, coefficients] for the unshifted data.

    With several targets, `points` has one row for each.
    """
    models, n_features = points.copy(), points.shape[-1] - 1
    models[..., 0] += (
        np.squeeze(shift[n_features:]) - points[..., 1:] @ shift[:n_features]
    )
    return models


def convert_to_point(model: Array, shift: Array) -> Array:
    """Convert a model to a point for the shifted data; see `convert_to_model`."""
    return convert_to_model(model, -shift)
