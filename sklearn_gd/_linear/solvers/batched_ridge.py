"""Solve many least-squares problems on the same features in one batch.

They may differ in their target or in the strength of their L2 penalty. One factor
whitens them all, so a step of conjugate gradients is a few matrix products. Unlike
`_optim.descent`, this is the least-squares form (CGLS), which updates the residuals and
so never has to recompute the gradient.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from ..._base.parallel.blas import allow_blas_threads
from ..._base.types import Array
from ..data.dataset import Dataset
from ..preconditioning.column_statistics import (
    FLOAT64_EPSILON,
    SUM_RELATIVE_ERROR,
    ColumnStatistics,
)
from ..preconditioning.coordinates import densify_axes
from ..preconditioning.factor import invert_triangular
from ..preconditioning.preconditioner import Preconditioner
from ..preconditioning.row_factor import RowFactor

# Whitened problems converge in two steps. One that needs more is solved separately.
MAX_BATCHED_STEPS = 5
# A second step removes the rounding error of the first, unless it is below this.
_MAX_UNREFINED_ERROR = 1e-13


class RidgeSolutions(NamedTuple):
    points: Array  # One row for each problem.
    costs: Array  # Of shape (n_steps, n_problems), as is `distances`.
    distances: Array


def solve_targets(
    data: Dataset, preconditioner: Preconditioner, l2: Array | float, tol: float
) -> RidgeSolutions:
    """Solve for every target, with one penalty."""
    columns, factor = preconditioner.columns, preconditioner.factor
    X, targets = _center_data(data, columns)
    l2_strengths, scales = np.reshape(l2, (-1, 1)), columns.compute_target_scales(data)
    if not isinstance(factor, RowFactor):
        axes = preconditioner.compute_axes(data, l2)
        coef, costs, distances = _run_cgls(
            X, targets, l2_strengths, axes, 1.0, scales, tol
        )
        return RidgeSolutions(_build_points(columns, coef), costs, distances)

    reduced_X = factor.get_reduced_rows()
    axes = invert_triangular(factor.factorize_hessian(float(l2)))
    reduced_coef, costs, distances = _run_cgls(
        reduced_X, targets, l2_strengths, axes, 1.0, scales, tol
    )
    coef = factor.expand_coef(reduced_coef)
    # The factor of X X' has lost some digits.
    errors = X @ coef - reduced_X @ reduced_coef
    distances += np.sqrt(_dot_columns(errors, errors)) / scales
    return RidgeSolutions(_build_points(columns, coef), costs, distances)


def solve_ridge_path(
    data: Dataset,
    preconditioner: Preconditioner,
    l2: Array | float,
    alphas: Array,
    tol: float,
) -> list[RidgeSolutions]:
    """Solve for each target, with each of the penalties `alphas * l2`.

    Axes that whiten the Hessian for one alpha can be rotated to make it diagonal for
    all. Using the geometric middle of `alphas` halves the digits lost at either end.
    """
    middle_alpha = np.sqrt(alphas.min()) * np.sqrt(alphas.max())
    axes = densify_axes(preconditioner.compute_axes(data, middle_alpha * l2))
    columns, l2_strengths = preconditioner.columns, np.reshape(l2, (-1, 1))
    scaled = np.sqrt(l2_strengths) * axes
    eigenvalues, rotation = linalg.eigh(
        scaled.T @ scaled, driver="evd", check_finite=False
    )
    curvatures = 1 + np.outer(
        np.clip(eigenvalues, 0, 1 / middle_alpha), alphas - middle_alpha
    )
    axes, gains = axes @ rotation, 1 / np.maximum(curvatures, FLOAT64_EPSILON)
    (X, targets), solutions = _center_data(data, columns), []
    for target, scale in enumerate(columns.compute_target_scales(data)):
        repeated_targets = np.broadcast_to(targets[:, [target]], (len(X), len(alphas)))
        coef, *histories = _run_cgls(
            X, repeated_targets, l2_strengths * alphas, axes, gains, scale, tol
        )
        solutions.append(
            RidgeSolutions(
                _build_points(columns.select_target(target), coef), *histories
            )
        )
    return solutions


def _run_cgls(
    X: Array,
    targets: Array,
    l2_strengths: Array,
    axes: Array,
    gains: Any,
    scales: Any,
    tol: float,
) -> tuple[Array, Array, Array]:
    """Run CGLS on each column. `axes * gains @ axes.T` is about its inverse Hessian."""
    coef, direction = np.zeros((2, X.shape[1], targets.shape[1]))
    residuals, previous_squared_norms = -targets, np.zeros(targets.shape[1])
    column_norms, costs, distances = np.sqrt(_dot_columns(X, X)), [], []
    with allow_blas_threads(X.size * targets.shape[1]):
        gradient = axes.T @ (X.T @ residuals)
        squared_norms = _dot_columns(gradient, gains * gradient)
        for n_steps in range(1, MAX_BATCHED_STEPS + 1):
            beta = _divide_or_zero(squared_norms, previous_squared_norms)
            direction = beta * direction - axes @ (gains * gradient)
            product = X @ direction
            curvatures = _dot_columns(product, product) + _dot_columns(
                direction, l2_strengths * direction
            )
            step_lengths = _divide_or_zero(squared_norms, curvatures)
            coef += step_lengths * direction
            residuals += step_lengths * product
            gradient = axes.T @ (X.T @ residuals + l2_strengths * coef)
            previous_squared_norms = squared_norms
            squared_norms = _dot_columns(gradient, gains * gradient)

            rounding_errors = SUM_RELATIVE_ERROR * (column_norms @ np.abs(coef))
            costs.append(
                (
                    _dot_columns(residuals, residuals)
                    + _dot_columns(coef, l2_strengths * coef)
                )
                / 2
            )
            distances.append(
                np.maximum(np.sqrt(squared_norms) - rounding_errors, 0) / scales
            )
            is_refined = (
                n_steps > 1
                or (np.sqrt(squared_norms) <= _MAX_UNREFINED_ERROR * scales).all()
            )
            if is_refined and distances[-1].max() <= tol:
                break
    return coef, np.array(costs), np.array(distances)


def _center_data(data: Dataset, columns: ColumnStatistics) -> tuple[Array, Array]:
    rows, target_start = data.to_dense(), 1 + data.n_features
    X = rows[:, 1:target_start] - np.outer(rows[:, 0], columns.mean)
    return X, rows[:, target_start:] - np.outer(rows[:, 0], columns.target_means)


def _build_points(columns: ColumnStatistics, coef: Array) -> Array:
    return np.vstack([columns.target_means - columns.mean @ coef, coef]).T


def _dot_columns(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->j", left, right)


def _divide_or_zero(numerator: Array, denominator: Array) -> Array:
    return np.divide(
        numerator, denominator, out=np.zeros(len(numerator)), where=denominator > 0
    )
