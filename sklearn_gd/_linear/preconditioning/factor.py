"""Rank-revealing factorizations for least squares, by Cholesky's method or by QR.

Cholesky's method needs one pass, for the Gram matrix, but squares the condition number.
If the data is ill conditioned, a second pass refines the factor from the true
residuals. If that is not enough, QR is used. See Bjorck, "Numerical Methods for Least
Squares Problems" (1996).
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg

from ..._base.parallel.blas import allow_blas_threads
from ..._base.types import Array
from ..data.dataset import Dataset, get_mean_squares
from .column_statistics import ColumnStatistics

# A pivot is the fraction of a column's mean square that the earlier columns leave
# unexplained. Cholesky's method has a relative error of about 1e-16 / pivot, so a
# smaller pivot needs refinement.
_MIN_UNREFINED_PIVOT = 1e-4
# One refinement squares the error, which is not enough for a pivot below this.
MIN_CHOLESKY_PIVOT = 1e-9
# Removing spurious terms from a dependency costs a regression, so longer ones are kept.
_MAX_DEPENDENCY_TERMS = 100
# The minimum-norm solution may add this relative error to the predictions.
# `rank_tolerance` overstates the real error at least tenfold, so the squared error
# grows by less than a millionth.
_MAX_AXIS_ERROR = 1e-2
# The block size of LAPACK's dtpqrt, large enough for fast matrix products.
_TPQRT_BLOCK_SIZE = 128


@dataclass(frozen=True)
class LeastSquaresFactor:
    """The centered data, in terms of orthonormal columns Q that are never formed.

        X[:, basis]     = Q @ upper
        X[:, dependent] = X[:, basis] @ dependencies
        y               = Q @ projection + a residual of mean square `unexplained`

    Features in neither list are constant.
    """

    columns: ColumnStatistics
    basis: Array
    dependent: Array
    upper: Array
    dependencies: Array
    projection: Array  # A column for each target.
    unexplained: Array

    def compute_r_factor(self, has_intercept: bool) -> Array:
        """Return a small matrix that gives every model the same cost as the data."""
        columns, target_start = self.columns, 1 + len(self.columns.mean)
        rows = np.zeros((len(self.basis) + 2, target_start + len(self.unexplained)))
        rows[0, 0], rows[0, 1:target_start] = has_intercept, columns.mean
        rows[1:-1, 1 + self.basis] = self.upper
        rows[1:-1, 1 + self.dependent] = self.upper @ self.dependencies
        rows[0, target_start:] = columns.target_means
        rows[1:-1, target_start:] = self.projection
        rows[-1, target_start:] = np.sqrt(self.unexplained)
        return rows

    def select_target(self, target: int) -> Self:
        return replace(
            self,
            columns=self.columns.select_target(target),
            projection=self.projection[:, [target]],
            unexplained=self.unexplained[[target]],
        )

    @property
    def has_null_space(self) -> bool:
        return bool(len(self.dependent))

    def compute_whitening_axes(self, l2: float) -> Array:
        """Return minimum-norm axes in which the Hessian is the identity."""
        tolerances = self.columns.rank_tolerance
        with np.errstate(over="ignore", invalid="ignore"):
            axes = self._compute_axes(l2, np.ones(len(tolerances)))
            if (
                not self.dependencies.any()
                or _compute_axis_error(axes, tolerances) <= _MAX_AXIS_ERROR
            ):
                return axes
            # On columns of very different scales, the minimum-norm coefficients cause
            # cancellation. A norm weighted by each column's rounding error avoids it.
            scaled = self._compute_axes(l2, tolerances)
            max_error = 2 * _compute_axis_error(scaled, tolerances)
            is_no_worse = _compute_axis_error(axes, tolerances) <= max_error
        return axes if is_no_worse else scaled

    def _compute_axes(self, l2: float, column_units: Array) -> Array:
        upper, rank = self.upper, len(self.basis)
        # The L2 term is the squared residual of additional rows.
        if l2 and rank:
            l2_rows = math.sqrt(l2) * _convert_to_min_norm(
                self, np.eye(rank), column_units
            )
            order = np.append(self.dependent, self.basis)
            # Without dependencies those rows end in a diagonal, which saves most work.
            n_triangular = 0 if self.dependencies.any() else rank
            upper = linalg.lapack.dtpqrt(
                n_triangular, min(rank, _TPQRT_BLOCK_SIZE), upper, l2_rows[order]
            )[0]
        return _convert_to_min_norm(self, invert_triangular(upper), column_units)


def _compute_axis_error(axes: Array, tolerances: Array) -> float:
    """Return the largest error that rounding adds to a unit step along an axis."""
    return np.linalg.norm(axes * tolerances[:, None], axis=0).max(initial=0)


def exceeds_rounding_error(upper: Array, tolerances: Array | float) -> bool:
    """Return True if every combination of the columns exceeds its rounding error."""
    return linalg.lapack.dpocon(upper / tolerances, 1.0)[0] > 1


def factorize_data(data: Dataset, l2: float = 0.0) -> LeastSquaresFactor:
    """Factorize by Cholesky's method if it is accurate, and otherwise by QR."""
    factor = None if data.is_wide else factorize_by_cholesky(data, l2)
    return factor or factorize_by_qr(data, l2)


def factorize_covariance(
    covariance: Array, columns: ColumnStatistics, min_pivot: float
) -> tuple[Array, Array, Array] | None:
    """Return (basis, dependent, upper), or None if rounding error decides the rank."""
    (varying,) = columns.is_varying.nonzero()
    if not len(varying):
        return None
    rms = columns.rms[varying]
    scaled = covariance[varying[:, None], varying] / rms / rms[:, None]
    with allow_blas_threads(len(scaled) ** 3):
        pivoted, order, rank, _ = linalg.lapack.dpstrf(
            scaled.T, tol=min_pivot, overwrite_a=True
        )
    basis, dependent = varying[order[:rank] - 1], varying[order[rank:] - 1]
    upper = np.triu(pivoted[:rank, :rank]) * columns.rms[basis]
    is_reliable = rank and exceeds_rounding_error(upper, columns.rank_tolerance[basis])
    return (basis, dependent, upper) if is_reliable else None


def factorize_by_cholesky(data: Dataset, l2: float = 0.0) -> LeastSquaresFactor | None:
    """Factorize the Gram matrix. Return None if it has lost too many digits."""
    gram, n_features = data.compute_gram(), data.n_features
    means, squares = gram[0], get_mean_squares(gram)
    columns = ColumnStatistics(data, np.array([means, squares]), l2)
    covariance = gram[1:-1, 1:] - columns.mean[:, None] * means[1:]
    if not (pivoted := factorize_covariance(covariance, columns, MIN_CHOLESKY_PIVOT)):
        return None
    basis, dependent, upper = pivoted

    # Regress both the dependent features and y on the basis.
    targets = np.concatenate(
        [dependent, np.arange(n_features, n_features + data.n_targets)]
    )
    projections = solve_triangular(
        upper, covariance[basis[:, None], targets], transposed=True
    )
    unexplained = (squares - means**2)[1 + targets] - (projections**2).sum(axis=0)
    n_dependent, unexplained = len(dependent), np.maximum(unexplained, 0)
    last_pivot = (upper[-1, -1] / columns.rms[basis[-1]]) ** 2
    # A nearly exact fit is refined only for the last digits of its cost. With several
    # targets, that does not justify another pass.
    is_nearly_exact = (
        data.n_targets == 1 and unexplained[-1] < _MIN_UNREFINED_PIVOT * squares[-1]
    )
    if n_dependent or last_pivot < _MIN_UNREFINED_PIVOT or is_nearly_exact:
        projections, unexplained = _refine_projections(
            data, means, basis, upper, targets, projections
        )
    inherited_errors = (
        solve_triangular(upper, projections[:, :n_dependent])
        * columns.rank_tolerance[basis, None]
    )
    tolerances = columns.rank_tolerance[dependent] ** 2 + (inherited_errors**2).sum(
        axis=0
    )
    if (unexplained[:n_dependent] > tolerances).any():
        return None  # A feature is nearly, but not exactly, dependent.
    return _build_factor(
        columns, basis, dependent, upper, projections, unexplained[n_dependent:]
    )


def _refine_projections(
    data: Dataset,
    means: Array,
    basis: Array,
    upper: Array,
    targets: Array,
    projections: Array,
) -> tuple[Array, Array]:
    """Apply one step of iterative refinement to the projections of `targets`."""
    combinations = np.zeros((len(means), len(targets)))
    combinations[1 + targets, np.arange(len(targets))] = 1
    combinations[1 + basis] = -solve_triangular(upper, projections)
    combinations[0] = -means @ combinations
    squares, products = data.compute_residual_moments(combinations)
    moments = products[1 + basis] - np.outer(means[1 + basis], products[0])
    correction = solve_triangular(upper, moments, transposed=True)
    unexplained = squares - products[0] ** 2 - (correction**2).sum(axis=0)
    return projections + correction, np.maximum(unexplained, 0)


def factorize_by_qr(data: Dataset, l2: float = 0.0) -> LeastSquaresFactor:
    """Factorize by Householder reflections, with pivoting."""
    rows = data.compute_r_factor()
    columns = ColumnStatistics(data, data.to_compressed(rows).compute_moments(), l2)
    # Dropping the first row eliminates the column of ones, which centers the others.
    rows = rows[int(data.has_intercept) :, 1:]
    varying = np.flatnonzero(columns.is_varying)
    # In units of `rank_tolerance`, the rank ends at the first pivot below one.
    tolerances = columns.rank_tolerance[varying]
    scaled = rows[:, varying] / tolerances
    with allow_blas_threads(len(rows) * rows.size):
        rotation, upper, order = linalg.qr(
            scaled, mode="economic", pivoting=True, check_finite=False
        )
    rank = np.count_nonzero(np.abs(upper.diagonal()) > 1)
    # A pivot also contains the rounding error of the earlier columns.
    is_rounding_error = (
        np.linalg.norm(invert_triangular(upper[:rank, :rank]), axis=0) >= 1
    )
    if is_rounding_error.any():
        permutation = np.r_[
            np.argsort(is_rounding_error, kind="stable"), rank : len(order)
        ]
        second_rotation, upper = np.linalg.qr(upper[:, permutation])
        rotation = rotation @ second_rotation
        order = order[permutation]
        rank = rank - is_rounding_error.sum()
    rotation, upper = rotation[:, :rank], upper[:rank] * tolerances[order]
    targets = rows[:, data.n_features :]
    projection = rotation.T @ targets
    residual = targets - rotation @ projection
    return _build_factor(
        columns,
        basis=varying[order[:rank]],
        dependent=varying[order[rank:]],
        upper=upper[:, :rank],
        projections=np.column_stack([upper[:, rank:], projection]),
        unexplained=(residual**2).sum(axis=0),
    )


def _build_factor(
    columns: ColumnStatistics,
    basis: Array,
    dependent: Array,
    upper: Array,
    projections: Array,
    unexplained: Array,
) -> LeastSquaresFactor:
    rms, n_dependent = columns.rms[basis], len(dependent)
    tolerances = columns.rank_tolerance[dependent]
    projection = projections[:, n_dependent:]
    coefficients = (
        _compute_dependencies(upper / rms, projections[:, :n_dependent], tolerances)
        / rms[:, None]
    )
    return LeastSquaresFactor(
        columns, basis, dependent, upper, coefficients, projection, unexplained
    )


def _compute_dependencies(upper: Array, projections: Array, tolerances: Array) -> Array:
    """Express each dependent column in as few basis columns as its tolerance allows.

    A spurious term from rounding error would couple a duplicate to an unrelated column,
    whose coefficient may be much larger, and so corrupt the minimum-norm solution.
    """
    dependencies = solve_triangular(upper, projections)
    if not dependencies.size:
        return dependencies
    dependencies[np.abs(dependencies) < tolerances] = 0
    # Nearly collinear basis columns get larger spurious terms, which cancel each other.
    # They are removed together, if the other terms still reproduce the column.
    leverage = np.linalg.norm(invert_triangular(upper), axis=1)
    is_significant = np.abs(dependencies) > np.outer(leverage, tolerances)
    n_significant = is_significant.sum(axis=0)
    has_spurious_terms = n_significant < np.count_nonzero(dependencies, axis=0)
    for column in np.flatnonzero(
        has_spurious_terms & (n_significant <= _MAX_DEPENDENCY_TERMS)
    ):
        is_kept, target = is_significant[:, column], projections[:, column]
        coefficients = np.linalg.lstsq(upper[:, is_kept], target)[0]
        if (
            np.linalg.norm(upper[:, is_kept] @ coefficients - target)
            <= tolerances[column]
        ):
            dependencies[:, column] = 0
            dependencies[is_kept, column] = coefficients
    return dependencies


def _convert_to_min_norm(
    factor: LeastSquaresFactor, basis_coef: Array, column_units: Array
) -> Array:
    """Convert basis coefficients to minimum-norm ones with the same predictions.

    If the dependent features get t, the basis gets `basis_coef - dependencies @ t`. The
    t that minimizes the total norm is the solution of a ridge regression.
    """
    coef = np.zeros((len(factor.columns.mean), basis_coef.shape[1]))
    coef[factor.basis] = basis_coef
    involved = np.flatnonzero(factor.dependencies.any(axis=1))
    if len(involved):
        dependencies = factor.dependencies[involved]
        basis_units = column_units[factor.basis[involved], None]
        dependent_units = column_units[factor.dependent]
        U, singular_values, Vt = linalg.svd(
            basis_units * dependencies / dependent_units, full_matrices=False
        )
        gains = (
            singular_values
            / np.hypot(1, singular_values)
            / np.hypot(1, singular_values)
        )
        dependent_coef = Vt.T @ ((U * gains).T @ (basis_units * basis_coef[involved]))
        dependent_coef /= dependent_units[:, None]
        coef[factor.dependent] = dependent_coef
        coef[factor.basis[involved]] -= dependencies @ dependent_coef
    return coef


def invert_triangular(upper: Array) -> Array:
    """Invert an upper triangular matrix."""
    return linalg.lapack.dtrtri(upper)[0] if upper.size else upper


def solve_triangular(upper: Array, rhs: Array, *, transposed: bool = False) -> Array:
    """Solve with an upper triangular matrix, without the overhead of SciPy's checks."""
    if not rhs.size:
        return rhs.copy()
    if rhs.ndim == 1:
        return linalg.blas.dtrsv(upper, rhs, trans=transposed)
    return linalg.blas.dtrsm(1.0, upper, rhs, trans_a=transposed)
