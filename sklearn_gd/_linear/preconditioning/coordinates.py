"""The coordinates in which a solver takes its steps.

Gradient methods converge slowly if the Hessian is ill conditioned. A linear change of
coordinates improves the conditioning without changing the cost of any model, so the
penalty still applies to the user's coefficients.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..._base.types import Array
from ..data.dataset import Dataset


@dataclass(frozen=True)
class Coordinates:
    """An affine map from a position [c, u] to a point of the objective.

    The point is `origin` plus the model that has the coefficients `axes @ u` and
    predicts c at the row `center`. Without an intercept there is no c. A
    one-dimensional `axes` represents a diagonal matrix.
    """

    axes: Any  # An array, or an operator that supports @.
    center: Array
    origin: Array
    n_intercepts: int

    @property
    def size(self) -> int:
        return self.n_intercepts + self.axes.shape[-1]

    @property
    def is_diagonal(self) -> bool:
        return self.axes.ndim == 1

    def get_point(self, position: Array) -> Array:
        """Return the objective's point at a position."""
        return self.origin + self.map_displacement(position)

    def locate_point(self, point: Array) -> tuple[Self, Array]:
        """Return coordinates with the same axes, and the position of `point` in them.

        Diagonal coordinates keep their origin, so that a zero coefficient stays zero.
        """
        if not self.is_diagonal:
            return replace(self, origin=point), np.zeros(self.size)
        coef = point[1:] * (self.axes > 0)
        intercept = [point[0] - self.origin[0] + self.center @ coef] * self.n_intercepts
        return self, np.append(intercept, coef / np.where(self.axes > 0, self.axes, 1))

    def map_displacement(self, displacement: Array) -> Array:
        """Map a change of position to the change of the point."""
        intercept = displacement[0] if self.n_intercepts else 0.0
        feature_entries = displacement[self.n_intercepts :]
        coef = (
            self.axes * feature_entries
            if self.is_diagonal
            else self.axes @ feature_entries
        )
        return np.concatenate([[intercept - self.center @ coef], coef])

    def map_gradient(self, gradient: Array) -> Array:
        """Express the objective's gradient in these coordinates."""
        centered = gradient[1:] - gradient[0] * self.center
        feature_entries = (
            self.axes * centered if self.is_diagonal else centered @ self.axes
        )
        return np.concatenate([gradient[: self.n_intercepts], feature_entries])

    def precondition(self, gradient: Array) -> Array:
        """Return the direction of steepest ascent in these coordinates."""
        return self.map_displacement(self.map_gradient(gradient))


def densify_axes(axes: Any) -> Array:
    """Return `axes`, which may be an operator, as an array."""
    return axes if isinstance(axes, np.ndarray) else axes @ np.eye(axes.shape[1])


def make_user_coordinates(data: Dataset) -> Coordinates:
    """Return the user's own intercept and coefficients, with the origin at zero."""
    axes, shift = np.ones(data.n_features), data.shift
    origin = np.append(-shift[-1], np.zeros(data.n_features))
    return Coordinates(axes, -shift[:-1], origin, int(data.has_intercept))


@dataclass(frozen=True)
class BlockAxes:
    """A matrix that is dense in the rows `block`, and diagonal in all other rows."""

    block: Array
    dense: Array
    diagonal_rows: Array
    diagonal: Array

    __array_ufunc__ = None  # Makes NumPy call `__rmatmul__`.
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        n_rows, n_columns = self.dense.shape
        return n_rows + len(self.diagonal_rows), n_columns + len(self.diagonal_rows)

    def __matmul__(self, position: Array) -> Array:
        coef, rank = np.empty(self.shape[0]), self.dense.shape[1]
        coef[self.block] = self.dense @ position[:rank]
        coef[self.diagonal_rows] = self.diagonal * position[rank:]
        return coef

    def __rmatmul__(self, gradient: Array) -> Array:
        whitened = gradient[self.block] @ self.dense
        return np.append(whitened, self.diagonal * gradient[self.diagonal_rows])

    def project(self, coef: Array) -> Array:
        """Project `coef` onto the span of the axes, in which the steps lie."""
        basis, coef = np.linalg.qr(self.dense).Q, coef.copy()
        coef[self.block] = basis @ (coef[self.block] @ basis)
        return coef
