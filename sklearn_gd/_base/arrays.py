"""Small operations on the array types that users pass."""

from typing import Any

import numpy as np
from scipy import sparse

from .types import Array, Matrix


def as_dense(matrix: Any) -> Array:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def count_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def take_rows(X: Any, rows: Array) -> Any:
    """Select rows of any input that a callable kernel accepts, keeping its type."""
    if isinstance(X, list | tuple):
        return [X[row] for row in rows]
    return X.iloc[rows] if hasattr(X, "iloc") else X[rows]


def take_columns(X: Matrix, columns: Array) -> Matrix:
    """Select `columns`, which ascend. For CSR, the cost is independent of n_features.

    Nonzeros of the other columns remain in the result as explicit zeros.
    """
    if not sparse.issparse(X):
        return X[:, columns]
    indices = columns[:-1].searchsorted(X.indices).astype(X.indices.dtype)
    data = X.data * (columns[indices] == X.indices)
    return sparse.csr_array((data, indices, X.indptr), (X.shape[0], len(columns)))


def drop_unused_columns(X: Matrix) -> tuple[Matrix, Array | None]:
    """Drop the empty columns of a CSR matrix with over twice as many as nonzeros.

    Hashed features give such matrices. Also return the indices of the remaining
    columns, or None if X is returned unchanged.
    """
    if not (sparse.issparse(X) and 0 < 2 * X.nnz < X.shape[1]):
        return X, None
    used_columns = np.unique(X.indices)
    return take_columns(X, used_columns), used_columns


def as_read_only(array: Array) -> Array:
    """Return a read-only view, so that arrays and memory maps share a signature."""
    view = array.view()
    view.setflags(write=False)
    return view


def get_csr_arrays(X: Matrix) -> tuple[Array, Array, Array]:
    """Return the data, indices and indptr of a canonical CSR matrix, for Numba.

    The indices are unsigned, so that compiled code need not test for negative ones.
    """
    indices = np.ascontiguousarray(X.indices, np.int32).view(np.uint32)
    data = np.ascontiguousarray(X.data)
    return as_read_only(data), as_read_only(indices), X.indptr.astype(np.uintp)


def concatenate_ranges(starts: Array, stops: Array) -> tuple[Array, Array]:
    """Concatenate ``arange(starts[k], stops[k])`` over all k.

    Also return each range's offset in the result, followed by the total length.
    """
    lengths = stops - starts
    offsets = np.zeros(len(lengths) + 1, np.intp)
    lengths.cumsum(out=offsets[1:])
    return np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(lengths), offsets


def mark_run_starts(values: Array) -> Array:
    """Return a mask of the first element of each run of equal `values`."""
    is_first = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_first[1:])
    return is_first
