"""Solve (A' D A + E) z = b for a wide A, and diagonal D > 0 and E >= 0.

Woodbury's identity reduces this to a system with one unknown for each row of A. It
divides by E, so columns whose E is zero or relatively small stay as unknowns of a
second system, the Schur complement. Iterative refinement removes the rounding error.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import linalg, sparse

from .._base.arrays import as_dense
from .._base.parallel.blas import allow_blas_threads
from .._base.types import Array, Matrix
from .elimination import factorize_damped

# A column is not eliminated if its E is below this fraction of the n_rows-th smallest,
# as dividing by it would lose too many digits.
_MIN_PIVOT_RATIO = 1e-4
# Above this fraction of non-zeros, a column's outer product is faster in BLAS.
_DENSE_COLUMN_FRACTION = 0.05
# 1 / D is at least this fraction of the diagonal to which it is added, or rounding
# would erase it.
_MIN_WOODBURY_DAMPING = 1e-12
# Each refinement is orthogonalized against all earlier ones, so few are affordable.
_MAX_KRYLOV_STEPS = 20
# A relative residual below this is close to the rounding error of the product.
_REFINEMENT_TOL = 1e-12


class WideSystem:
    """The matrix A, whose columns should have similar norms."""

    def __init__(self, matrix: Matrix) -> None:
        self._is_dense = np.ones(matrix.shape[1], bool)
        if sparse.issparse(matrix):
            matrix = sparse.csc_array(matrix)
            self._is_dense = (
                np.diff(matrix.indptr) > _DENSE_COLUMN_FRACTION * matrix.shape[0]
            )
            self._dense_columns = as_dense(matrix[:, self._is_dense])
            self._sparse_columns = matrix[:, ~self._is_dense]
        else:
            self._dense_columns, self._sparse_columns = matrix, None
        self._matrix = matrix

    def factorize(
        self, row_weights: Array, diagonal: Array
    ) -> tuple[Callable[[Array], Array], Array]:
        """Return a function from b to z for E = `diagonal`, and the D that it uses.

        D is `row_weights`, capped where refinement would not converge.
        """
        matrix, n_rows = self._matrix, len(row_weights)
        positive_entries = np.sort(diagonal[diagonal > 0])
        is_kept = diagonal <= _MIN_PIVOT_RATIO * positive_entries[:n_rows].max(
            initial=0
        )
        inverse = np.divide(1, diagonal, out=np.zeros(len(diagonal)), where=~is_kept)
        with allow_blas_threads(n_rows**3):
            kernel = self._compute_kernel(inverse)
            cap_ratios = _MIN_WOODBURY_DAMPING * kernel.diagonal() * row_weights
            row_weights = row_weights / np.maximum(cap_ratios, 1)
            kernel[np.diag_indices(n_rows)] += 1 / row_weights
            upper = factorize_damped(kernel, kernel.diagonal())
            coupling = linalg.solve_triangular(
                upper, as_dense(matrix[:, is_kept]), trans="T", check_finite=False
            )
            schur = coupling.T @ coupling + np.diag(diagonal[is_kept])
            schur_upper = factorize_damped(schur, schur.diagonal())

        def solve_approximately(rhs: Array) -> Array:
            kept_solution = rhs[is_kept]
            dual = linalg.blas.dtrsv(upper, matrix @ (inverse * rhs), trans=True)
            if len(kept_solution):
                schur_rhs = kept_solution - dual @ coupling
                kept_solution = linalg.lapack.dpotrs(schur_upper, schur_rhs)[0]
            dual = linalg.blas.dtrsv(upper, dual + coupling @ kept_solution)
            solution = inverse * (rhs - matrix.T @ dual)
            solution[is_kept] = kept_solution
            return solution

        def multiply_system(z: Array) -> Array:
            return matrix.T @ (row_weights * (matrix @ z)) + diagonal * z

        solve_system = partial(_refine_solution, multiply_system, solve_approximately)
        return solve_system, row_weights

    def _compute_kernel(self, column_weights: Array) -> Array:
        """Return A diag(column_weights) A'."""
        roots = np.sqrt(column_weights)
        scaled = self._dense_columns * roots[self._is_dense]
        kernel = scaled @ scaled.T
        if self._sparse_columns is not None:
            scaled = self._sparse_columns @ sparse.diags_array(roots[~self._is_dense])
            kernel += as_dense(scaled @ scaled.T)
        return kernel


def _refine_solution(
    multiply_system: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    rhs: Array,
) -> Array:
    """Run preconditioned conjugate residuals, and return the last iterate.

    Each direction's product is orthogonalized against all earlier ones, so the residual
        never grows, however inexact `precondition` is.
    """
    solution, residual = np.zeros(len(rhs)), rhs.copy()
    history: list[tuple[Array, Array]] = []
    for _ in range(_MAX_KRYLOV_STEPS):
        direction = precondition(residual)
        product = multiply_system(direction)
        for old_direction, old_product in history:
            overlap = product @ old_product
            direction -= overlap * old_direction
            product -= overlap * old_product
        if not (norm := np.linalg.norm(product)) > 0:
            break
        direction, product = direction / norm, product / norm
        history.append((direction, product))
        step_length = residual @ product
        solution += step_length * direction
        residual -= step_length * product
        if np.linalg.norm(residual) <= _REFINEMENT_TOL * np.linalg.norm(rhs):
            break
    return solution
