"""Least squares with L1 or `positive`, by coordinate descent on a working set.

Most coefficients of a lasso are zero. Each iteration adds the features with the largest
KKT violation to the working set, solves the problem on that set, and reads X once to
check the other features. See Massias, Gramfort and Salmon, "Celer: a fast solver for
the lasso with dual extrapolation" (2018).
"""

from functools import partial

import numpy as np

from ..._base.types import Array, Matrix
from ..._optim import coordinate_descent
from ..._optim.cholesky_updates import PenaltyTerms, UpdatableCholesky, allocate_factor
from ..._optim.coordinate_descent import (
    CoordinateDescentState,
    HessianMatrix,
    make_gram_hessian,
    make_root_hessian,
)
from ..data.dataset import Dataset
from ..objective.penalty import Penalty
from ..preconditioning.column_statistics import ColumnStatistics
from ..preconditioning.problem import LinearProblem

# To bound its memory, the Gram matrix has at most max(n_rows, this) rows.
_MAX_GRAM_SIZE = 3000
# More sweeps indicate collinear columns, which the caller handles by Newton steps.
_MAX_SWEEPS = 500
# This number of features may always enter, so that a small set needs few passes over X.
MIN_ENTERING_LIMIT = 100
# A sweep measures each derivative at a different point, so it needs a tighter
# tolerance.
_SWEEP_TOL_RATIO = 0.2
# Rounding error prevents a sweep from meeting a smaller tolerance.
_MIN_RELATIVE_TOL = 1e-14
# Features that nearly violate the KKT conditions often do so after the next solve.
# Adding some in proportion to the violators saves passes over X.
_ENTERING_PER_VIOLATOR = 1.3
# So does adding some in proportion to the active features.
_ENTERING_PER_ACTIVE = 0.05
# This number of features enters in any case, as they cost less than a pass.
_MIN_ENTERING = 25


def compute_kkt_violations(
    penalty: Penalty, columns: ColumnStatistics, coef: Array, gradient: Array
) -> Array:
    """Return the KKT violation of each zero coefficient, per standard deviation.

    It is +inf for an active feature, and -inf for a constant one.
    """
    violations = np.full(len(coef), -np.inf)
    np.divide(
        penalty.compute_descent_rates(gradient) - penalty.l1_strengths,
        columns.std,
        out=violations,
        where=columns.is_varying,
    )
    violations[coef != 0] = np.inf
    return violations


def select_largest(violations: Array, count: int) -> Array:
    """Return the sorted indices of the `count` largest `violations`."""
    if count >= np.count_nonzero(violations > -np.inf):
        return np.flatnonzero(violations > -np.inf)
    return np.sort(violations.argpartition(-count)[-count:])


def select_candidates(violations: Array) -> Array:
    """Return the active features, the largest violators, and a few near violators."""
    n_active = int(np.count_nonzero(violations == np.inf))
    n_violators = int(np.count_nonzero(violations > 0)) - n_active
    n_entering = (
        int(_ENTERING_PER_VIOLATOR * n_violators + _ENTERING_PER_ACTIVE * n_active)
        + _MIN_ENTERING
    )
    return select_largest(
        violations, n_active + min(n_entering, max(n_active, MIN_ENTERING_LIMIT))
    )


class FeatureWorkingSet:
    """A subset of the features with its Hessian, which is reused between iterations."""

    features: Array
    has_reached_max_sweeps: bool  # True if the last solve reached `_MAX_SWEEPS`.
    _hessian: HessianMatrix
    _factor: UpdatableCholesky
    _l2: float  # The L2 strength that `_factor` includes.

    def __init__(
        self, data: Dataset, columns: ColumnStatistics, needs_gram: bool = False
    ) -> None:
        """`needs_gram` enables Newton steps even where a root is cheaper to sweep."""
        self._data, self._columns, self._needs_gram = data, columns, needs_gram
        self._reset_state()

    def contains_features(self, features: Array) -> bool:
        return bool(len(self.features) and np.isin(features, self.features).all())

    def add_features(self, features: Array, coef: Array) -> bool:
        """Add `features`, and return True if any is new. Others may be dropped."""
        data, mean = self._data, self._columns.mean
        entering = np.setdiff1d(features, self.features, assume_unique=True)
        if len(self.features) and not len(entering):
            return False
        max_size, n_active = max(_MAX_GRAM_SIZE, data.n_rows), np.count_nonzero(coef)
        # Each update reads one row of the Gram matrix, or one column of X.
        is_root_cheaper = data.is_sparse or n_active > 2 * data.n_rows
        is_root = (is_root_cheaper and not self._needs_gram) or len(features) > max_size
        if (
            is_root
            or self._hessian.is_root
            or len(self.features) + len(entering) > max_size
        ):
            self._reset_state()
            entering = features
        n_old, self.features = len(self.features), np.append(self.features, entering)
        selected_data, mean = data.select_columns(self.features), mean[self.features]
        if is_root:
            root, mean = selected_data.to_feature_rows(mean)
            variances = self._columns.std[self.features] ** 2
            self._hessian = make_root_hessian(root, mean, variances)
            return True
        gram = np.empty((len(mean), len(mean)))
        gram[:n_old, :n_old] = self._hessian.values
        gram[n_old:] = selected_data.average_blocks(
            partial(_compute_new_gram_rows, n_old)
        )
        gram[n_old:] -= np.outer(mean[n_old:], mean)
        gram[:n_old, n_old:] = gram[n_old:, :n_old].T
        self._hessian = make_gram_hessian(gram)
        self._factor = allocate_factor(len(gram), self._factor)
        return True

    def set_start(self, coef: Array, gradient: Array) -> None:
        """Set the coefficients, and the loss's gradient for the centered features."""
        product = np.zeros(self._hessian.width + 1)
        self._state = CoordinateDescentState(
            coef[self.features], gradient[self.features], product
        )

    def solve_subproblem(self, penalty: Penalty, tol: float) -> Array:
        """Iterate until the scaled gradient norm is within `tol`; return the point."""
        if penalty.l2 != self._l2:
            self._l2, self._factor.size[0] = penalty.l2, 0
        terms = PenaltyTerms(*penalty.get_strengths(self.features), penalty.positive)
        self.has_reached_max_sweeps = not coordinate_descent.run_sweeps(
            self._hessian,
            self._state,
            terms,
            self._factor,
            _SWEEP_TOL_RATIO * tol,
            _MAX_SWEEPS,
        )
        columns, coef = self._columns, self._state.point
        point = np.zeros(1 + self._data.n_features)
        point[0] = columns.target_mean - columns.mean[self.features] @ coef
        point[1 + self.features] = coef
        return point

    def _reset_state(self) -> None:
        self.features = np.empty(0, np.intp)
        self._hessian = make_gram_hessian(np.empty((0, 0)))
        self._factor, self._l2 = allocate_factor(0), 0.0


def _compute_new_gram_rows(n_old: int, block: Matrix) -> Array:
    old_columns, new_columns = block[:, 1 : 1 + n_old], block[:, 1 + n_old : -1]
    # NumPy exploits the second product's symmetry.
    return np.hstack([new_columns.T @ old_columns, new_columns.T @ new_columns])


def compute_absolute_tol(problem: LinearProblem, point: Array, tol: float) -> float:
    """Return `tol` in the units of y, bounded below by the rounding error."""
    return max(
        max(tol, _MIN_RELATIVE_TOL) * problem.derivative_scale,
        problem.estimate_residual_error(point),
    )
