"""Whiten a wide problem through the small Gram matrix of its rows.

The minimum-norm coefficients are a linear combination of the centered rows Z. The
Cholesky factor of Z Z' defines an orthonormal basis Q of the row space, which is never
formed.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator

from ..._base.arrays import as_dense
from ..._base.parallel.blas import allow_blas_threads
from ..._base.types import Array
from ..data.dataset import Dataset
from ..data.design import DesignMatrix
from ..data.sources import partition_range
from .column_statistics import ColumnStatistics
from .factor import MIN_CHOLESKY_PIVOT, exceeds_rounding_error, solve_triangular

# Z Z' is summed in BLAS calls of this size, so that KeyboardInterrupt is handled
# promptly.
_MAX_MULTIPLICATIONS_PER_CALL = 1e10
# This fraction of the trace keeps Z Z' positive definite if rows are dependent.
_ROW_GRAM_DAMPING = 1e-11
# A sparse Z Z' is computed in this number of slices, to bound the temporary memory.
_N_ROW_GRAM_SLICES = 32


@dataclass(frozen=True)
class RowFactor:
    """Z[order] = upper.T @ Q.T, where Q has orthonormal columns."""

    columns: ColumnStatistics
    matrix: Array
    order: Array
    upper: Array
    has_null_space = True

    def compute_r_factor(self, has_intercept: bool) -> Array:
        return self.matrix

    def select_target(self, target: int) -> Self:
        target_start = 1 + len(self.columns.mean)
        matrix = self.matrix[:, np.r_[:target_start, target_start + target]]
        return replace(self, columns=self.columns.select_target(target), matrix=matrix)

    @property
    def _features(self) -> Array:
        return self.matrix[:, 1 : 1 + len(self.columns.mean)]

    def factorize_hessian(self, l2: float) -> Array:
        """Return R, where R'R is the Hessian in the coordinates Q."""
        hessian = self.upper @ self.upper.T
        np.einsum("ii->i", hessian)[:] += l2
        return linalg.cholesky(hessian.T, overwrite_a=True, check_finite=False)

    def compute_whitening_axes(self, l2: float) -> LinearOperator:
        """Return Q @ inverse(R) as an operator, for the R of `factorize_hessian`."""
        root = self.factorize_hessian(l2)
        basis_upper = np.asfortranarray(self.upper[:, : len(root)])

        def multiply(position: Array) -> Array:
            return self._combine_rows(
                solve_triangular(basis_upper, solve_triangular(root, position))
            )

        def multiply_transposed(gradient: Array) -> Array:
            row_coordinates = solve_triangular(
                basis_upper, self._multiply_basis_rows(gradient), transposed=True
            )
            return solve_triangular(root, row_coordinates, transposed=True)

        shape = len(self.columns.mean), len(root)
        return LinearOperator(
            shape, multiply, multiply_transposed, multiply, dtype=np.float64
        )

    def get_reduced_rows(self) -> Array:
        """Return Z @ Q: the rows, in coordinates of their own span."""
        return self.upper.T[np.argsort(self.order)]

    def expand_coef(self, coef: Array) -> Array:
        """Return Q @ coef."""
        return self._combine_rows(
            solve_triangular(self.upper[:, : len(self.upper)], coef)
        )

    def compute_row_remainders(self) -> Array:
        """Return, as columns, the component of each dependent row outside the basis."""
        rank = len(self.upper)
        basis_upper = np.asfortranarray(self.upper[:, :rank])
        identity = np.eye(len(self.order) - rank)
        remainders = self._combine_rows(
            np.vstack([-solve_triangular(basis_upper, self.upper[:, rank:]), identity])
        )
        # Project a second time, as Z Z' has lost digits.
        correction = solve_triangular(
            basis_upper,
            solve_triangular(
                basis_upper, self._multiply_basis_rows(remainders), transposed=True
            ),
        )
        return remainders - self._combine_rows(correction)

    def _combine_rows(self, multipliers: Array) -> Array:
        """Return Z[order][: len(multipliers)].T @ multipliers."""
        padded = np.zeros((len(self.order), *multipliers.shape[1:]))
        padded[self.order[: len(multipliers)]] = multipliers
        return self._features.T @ _center_vectors(self.matrix, padded)

    def _multiply_basis_rows(self, vectors: Array) -> Array:
        """Return the products of the centered basis rows with `vectors`."""
        products = _center_vectors(self.matrix, self._features @ vectors)
        return products[self.order[: len(self.upper)]]


def factorize_rows(data: Dataset, l2: float) -> RowFactor | None:
    """Factorize Z Z'. Return None if only QR can determine the rank."""
    rows = data.to_dense()
    columns = ColumnStatistics(data, data.to_compressed(rows).compute_moments(), l2)
    if columns.rms[~columns.is_varying].any():
        return None

    X = rows[:, 1 : 1 + data.n_features]
    slice_width = 1 + int(_MAX_MULTIPLICATIONS_PER_CALL / len(rows) ** 2)
    with allow_blas_threads(len(X) * X.size):
        products = X[:, :slice_width] @ X[:, :slice_width].T
        for start in range(slice_width, X.shape[1], slice_width):
            products += (
                X[:, start : start + slice_width] @ X[:, start : start + slice_width].T
            )
        min_pivot = MIN_CHOLESKY_PIVOT * products.trace()
        products = _center_vectors(rows, _center_vectors(rows, products).T)
        upper, order, rank, _ = linalg.lapack.dpstrf(
            products, min_pivot, overwrite_a=True
        )
    factor = RowFactor(columns, rows, order - 1, np.triu(upper[:rank]))
    row_tolerance = np.linalg.norm(columns.rank_tolerance) / np.sqrt(len(rows))
    is_exact = (
        rank
        and exceeds_rounding_error(factor.upper[:, :rank], row_tolerance)
        and (abs(factor.compute_row_remainders().T) <= columns.rank_tolerance).all()
    )
    return factor if is_exact else None


def make_sparse_row_axes(data: DesignMatrix) -> LinearOperator:
    """Return Z' @ inverse(Z Z' + damping), which whitens within the row space.

    It does not need the rank, and keeps Z sparse.
    """
    block = data.layout.build_block(data.gather_rows()) / math.sqrt(data.total_weight)
    X, ones = block[:, 1 : 1 + data.n_features], as_dense(block[:, [0]])
    products, transposed = np.empty((len(ones), len(ones))), X.T.tocsr()
    row_slices = partition_range(len(ones), _N_ROW_GRAM_SLICES)
    for row_slice in row_slices:
        products[row_slice] = as_dense(X[row_slice] @ transposed)
    damping, sums = _ROW_GRAM_DAMPING * products.trace(), products @ ones
    sums -= ones * (ones.T @ sums) / 2
    for row_slice in row_slices:
        products[row_slice] -= ones[row_slice] * sums.T + sums[row_slice] * ones.T
    np.einsum("ii->i", products)[:] += damping
    with allow_blas_threads(len(products) ** 3):
        root = linalg.cholesky(products.T, overwrite_a=True, check_finite=False)

    def solve_row_gram(vector: Array) -> Array:
        intermediate = solve_triangular(
            root, _center_vectors(ones, vector), transposed=True
        )
        return _center_vectors(ones, solve_triangular(root, intermediate))

    return LinearOperator(
        transposed.shape,
        lambda position: transposed @ solve_row_gram(position),
        lambda gradient: solve_row_gram(X @ gradient),
        dtype=np.float64,
    )


def _center_vectors(rows: Array, vectors: Array) -> Array:
    """Remove the component along `rows[:, 0]`, which is a unit vector or zero."""
    return vectors - np.multiply.outer(rows[:, 0], rows[:, 0] @ vectors)
