"""Solve linear systems whose matrix is positive semidefinite, dense or sparse.

The levels of a one-hot variable never occur in the same row, so their block of a Gram
matrix is diagonal. Eliminating that block leaves a much smaller Schur complement to
factorize.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse

from .._base.arrays import as_dense
from .._base.parallel.blas import allow_blas_threads
from .._base.types import Array, Matrix

# The fractions of the diagonal to add, tried in order, as rounding error can make a
# semidefinite matrix indefinite.
_DIAGONAL_DAMPINGS = 10.0 ** np.arange(-14, 1, 2)


def _find_independent_set(matrix: Matrix) -> Array:
    """Return a mask of variables whose block is diagonal, chosen greedily by degree."""
    is_selected = np.zeros(matrix.shape[0], bool)
    is_candidate = np.ones(matrix.shape[0], bool)
    if sparse.issparse(matrix):
        for j in np.argsort(np.diff(matrix.indptr), kind="stable"):
            if is_candidate[j]:
                is_selected[j] = True
                neighbors = matrix.indices[matrix.indptr[j] : matrix.indptr[j + 1]]
                is_candidate[neighbors] = False
    return is_selected


def factorize_damped(matrix: Array, diagonal: Array) -> Array:
    """Return the upper Cholesky factor, after adding a small multiple of `diagonal`."""
    diagonal = np.where(diagonal > 0, diagonal, 1.0)
    for damping in _DIAGONAL_DAMPINGS:
        damped = matrix + np.diag(damping * diagonal)
        upper, info = linalg.lapack.dpotrf(damped.T, overwrite_a=True)
        if not info:
            break
    return upper


def factorize_semidefinite(matrix: Matrix) -> Callable[[Array], Array]:
    """Factorize a dense or CSR matrix, and return a function that solves with it."""
    diagonal, is_eliminated = matrix.diagonal(), _find_independent_set(matrix)
    diagonal = np.where(diagonal > 0, diagonal, 1.0)
    eliminated, retained = np.flatnonzero(is_eliminated), np.flatnonzero(~is_eliminated)
    coupling = matrix[eliminated][:, retained]
    scaled_coupling = sparse.diags_array(1 / diagonal[eliminated]) @ coupling
    schur_complement = as_dense(matrix[retained][:, retained]) - as_dense(
        coupling.T @ scaled_coupling
    )
    with allow_blas_threads(len(retained) ** 3):
        upper = factorize_damped(schur_complement, diagonal[retained])

    def solve_system(rhs: Array) -> Array:
        solution = np.zeros(len(rhs))
        if len(retained):
            reduced_rhs = rhs[retained] - scaled_coupling.T @ rhs[eliminated]
            solution[retained] = linalg.lapack.dpotrs(upper, reduced_rhs)[0]
        solution[eliminated] = (
            rhs[eliminated] / diagonal[eliminated]
            - scaled_coupling @ solution[retained]
        )
        return solution

    return solve_system
