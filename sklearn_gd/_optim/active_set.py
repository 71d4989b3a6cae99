"""An active-set method for a quadratic with an L1 term or a non-negativity constraint.

It maintains a QR factorization of the active columns and never forms their Gram matrix,
so it distinguishes columns that agree to twelve digits. It extends the non-negative
least squares of Lawson and Hanson, "Solving Least Squares Problems" (1995), to
variables of either sign.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from .._base.types import Array

# A gradient entry below this fraction of its summands is rounding error.
_GRADIENT_ROUNDING = 16 * float(np.finfo(np.float64).eps)
# An exchange must lower the L1 term by this relative amount, or it could cycle.
_MIN_EXCHANGE_GAIN = 1e-9


class L1Quadratic(NamedTuple):
    """gradient . d + |matrix @ d|^2 / 2 + l1 . |start + d|, for the step d."""

    matrix: Array
    gradient: Array
    start: Array
    l1: Array
    positive: bool  # True if start + d must be non-negative.
    # A column within this distance of the span of the others is linearly dependent.
    rank_tolerance: Array
    # The norm of the residual r for which gradient = matrix.T @ r.
    residual_norm: float


class QuadraticSolution(NamedTuple):
    point: Array
    decrease: float  # The cost at `start` minus the cost at `point`.
    is_exact: bool  # False if `max_steps` was reached first.


def solve_l1_quadratic(quadratic: L1Quadratic, max_steps: int) -> QuadraticSolution:
    """Alternate Newton steps on the active variables with activating one more."""
    active_set = _ActiveSet(quadratic)
    is_exact = False
    for _ in range(max_steps):
        # The second step removes the rounding error of the first.
        if (
            active_set.take_newton_step()
            and active_set.take_newton_step()
            and not active_set.activate_violator()
        ):
            is_exact = True
            break
    point, start = active_set.point, quadratic.start
    cost_change = (
        quadratic.gradient @ (point - start)
        + active_set.residual_change @ active_set.residual_change / 2
        + quadratic.l1 @ (np.abs(point) - np.abs(start))
    )
    return QuadraticSolution(point, -cost_change, is_exact)


class _ActiveSet:
    """The non-zero variables and their signs. Their columns equal Q @ R."""

    def __init__(self, quadratic: L1Quadratic) -> None:
        self._quadratic = quadratic
        matrix, start = quadratic.matrix, quadratic.start
        self._norms = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
        self._signs = np.sign(start)
        self._is_excluded = self._norms <= quadratic.rank_tolerance

        # Start from the largest terms whose columns are linearly independent.
        active_indices = np.argsort(-np.abs(start) * self._norms, kind="stable")
        active_indices = active_indices[start[active_indices] != 0][: len(matrix)]
        while True:
            self._Q, self._R = np.linalg.qr(matrix[:, active_indices])
            is_independent = (
                np.abs(self._R.diagonal()) > quadratic.rank_tolerance[active_indices]
            )
            if is_independent.all():
                break
            active_indices = active_indices[is_independent]
        self._R, self._active_indices = np.asfortranarray(self._R), active_indices
        self.point = np.zeros(len(start))
        self.point[active_indices] = start[active_indices]
        self.residual_change = matrix @ (self.point - start)

    def take_newton_step(self) -> bool:
        """Minimize over the active set. Return False if a variable reaches 0 first."""
        quadratic, active_indices = self._quadratic, self._active_indices
        if not len(active_indices):
            return True
        gradient = (quadratic.gradient + quadratic.l1 * self._signs)[active_indices]
        rotated_step = (
            -linalg.blas.dtrsv(self._R, gradient, trans=True)
            - self.residual_change @ self._Q
        )
        step = linalg.blas.dtrsv(self._R, rotated_step)
        step_length, blocking_position = self._compute_max_step(step)
        self.point[active_indices] += min(step_length, 1) * step
        self.residual_change += min(step_length, 1) * (self._Q @ rotated_step)
        if step_length > 1:
            return True
        # The variable has just entered, on a gradient that was rounding error.
        if step_length == 0:
            self._is_excluded[active_indices[blocking_position]] = True
        self._remove_column(blocking_position)
        return False

    def activate_violator(self) -> bool:
        """Activate the largest KKT violator. Return False if there is none."""
        quadratic = self._quadratic
        gradient = quadratic.gradient + self.residual_change @ quadratic.matrix
        descent_rates = -gradient if quadratic.positive else np.abs(gradient)
        violations = descent_rates - quadratic.l1
        violations[self._active_indices] = violations[self._is_excluded] = 0
        np.divide(violations, self._norms, out=violations, where=violations > 0)
        index = int(violations.argmax())
        scale = quadratic.residual_norm + np.linalg.norm(self.residual_change)
        if violations[index] <= _GRADIENT_ROUNDING * scale:
            return False
        self._signs[index] = -np.sign(gradient[index])
        projection, remainder = self._project_column(index)
        if np.linalg.norm(remainder) > quadratic.rank_tolerance[index]:
            self._add_column(index, projection, remainder)
        else:
            self._exchange_variable(index, projection, remainder)
        return True

    def _exchange_variable(
        self, index: int, projection: Array, remainder: Array
    ) -> None:
        """Swap in the dependent column `index`, if that lowers the L1 term."""
        sign, active_indices = self._signs[index], self._active_indices
        step = -sign * linalg.blas.dtrsv(self._R, projection)
        l1 = self._quadratic.l1
        l1_decrease = -(l1 * self._signs)[active_indices] @ step
        if l1_decrease <= l1[index] + _MIN_EXCHANGE_GAIN * (
            l1[active_indices] @ np.abs(step)
        ):
            self._is_excluded[index] = True
            return
        step_length, blocking_position = self._compute_max_step(step)
        self.point[active_indices] += step_length * step
        self.point[index] = step_length * sign
        self.residual_change += step_length * sign * remainder
        self._remove_column(blocking_position)
        self._add_column(index, *self._project_column(index))

    def _compute_max_step(self, step: Array) -> tuple[float, int]:
        """Return the step length at which a variable reaches 0, and its position."""
        signs = self._signs[self._active_indices]
        magnitudes = np.maximum(signs * self.point[self._active_indices], 0)
        max_steps = np.full(len(step), np.inf)
        np.divide(magnitudes, -signs * step, out=max_steps, where=signs * step < 0)
        return max_steps.min(), int(max_steps.argmin())

    def _project_column(self, index: int) -> tuple[Array, Array]:
        """Write a column as Q @ projection + remainder, by two Gram-Schmidt passes."""
        column = self._quadratic.matrix[:, index]
        projection = column @ self._Q
        remainder = column - self._Q @ projection
        correction = remainder @ self._Q
        return projection + correction, remainder - self._Q @ correction

    def _add_column(self, index: int, projection: Array, remainder: Array) -> None:
        n_active, norm = len(projection), np.linalg.norm(remainder)
        R = np.zeros((n_active + 1, n_active + 1), order="F")
        R[:n_active, :n_active] = self._R
        R[:n_active, n_active] = projection
        R[n_active, n_active] = norm
        self._Q, self._R = np.vstack([self._Q.T, remainder / norm]).T, R
        self._active_indices = np.append(self._active_indices, index)

    def _remove_column(self, position: int) -> None:
        self.point[self._active_indices[position]] = 0
        self._active_indices = np.delete(self._active_indices, position)
        Q, R = linalg.qr_delete(
            self._Q,
            self._R,
            position,
            which="col",
            overwrite_qr=True,
            check_finite=False,
        )
        n_active = len(self._active_indices)
        self._Q, self._R = Q[:, :n_active], np.asfortranarray(R[:n_active])
