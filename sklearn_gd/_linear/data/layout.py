"""Convert a block of input rows to a block of the design matrix."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..._base.arrays import as_dense, as_read_only, get_csr_arrays
from ..._base.types import Array, Matrix
from .sources import RowBatch

# Up to this number of columns a row is too short for NumPy's inner loop, so a block is
# stored by column.
_MAX_COLUMN_MAJOR_WIDTH = 32


class CompiledBlock(NamedTuple):
    """Rows and one target for compiled code, which subtracts `shift` from each row."""

    values: Array
    indices: Any  # CSR column indices. None for dense rows, as is `indptr`.
    indptr: Any
    y: Array
    weights: Array
    shift: Array
    # The shift of each column that has unstored entries. It is applied to the sums.
    deferred_shift: Array


def is_readable(X: Matrix) -> bool:
    """Return True if compiled code can read X without a conversion."""
    return sparse.issparse(X) or (
        X.flags.c_contiguous and X.dtype in (np.float32, np.float64)
    )


@dataclass(frozen=True)
class DesignLayout:
    """The parameters of the conversion, small enough to send to a Dask worker."""

    shift: Array
    targets: slice
    has_intercept: bool
    weight_unit: float
    is_sparse: bool
    is_fully_stored: Array  # The features that every row stores.

    def build_block(self, rows: RowBatch) -> Matrix:
        """Return the shifted block, scaled by the square roots of the weights."""
        block = self.build_unweighted_block(rows)
        if rows.weights is not None:
            weight_roots = np.sqrt(self.get_relative_weights(rows))
            if self.is_sparse:
                block.data *= np.repeat(weight_roots, np.diff(block.indptr))
            else:
                block *= weight_roots[:, None]
        return block

    def build_unweighted_block(self, rows: RowBatch) -> Matrix:
        """Return the columns [ones, features - shift, targets - shift]."""
        X, y, shift = rows.X, rows.y[:, self.targets], self.shift
        n_rows, n_features = X.shape
        if self.is_sparse:
            ones = sparse.csr_array(np.ones((n_rows, 1)))
            X = sparse.csr_array(X, dtype=np.float64)
            if shift[:n_features].any():
                X = X - ones @ sparse.csr_array(shift[None, :n_features])
            column_groups = (
                ones * float(self.has_intercept),
                X,
                sparse.csr_array(y - shift[n_features:]),
            )
            return sparse.hstack(column_groups, format="csr")
        order: Any = "F" if len(shift) <= _MAX_COLUMN_MAJOR_WIDTH else "C"
        block = np.empty((n_rows, 1 + len(shift)), order=order)
        block[:, 0] = self.has_intercept
        block[:, 1 : 1 + n_features], block[:, 1 + n_features :] = as_dense(X), y
        block -= np.concatenate([[0], shift])
        return block

    def get_relative_weights(self, rows: RowBatch) -> Array:
        return rows.get_weights() / self.weight_unit

    def get_shifted_target(self, rows: RowBatch) -> Array:
        """Return the shifted values of the last selected target."""
        return rows.y[:, self.targets.stop - 1] - self.shift[-1]

    def build_compiled_block(
        self, rows: RowBatch, with_target: bool = True
    ) -> CompiledBlock:
        """Return the rows in the form that compiled code takes."""
        X = rows.X
        weights = self.get_relative_weights(rows)
        shift = self.shift[: rows.X.shape[1]]
        y = self.get_shifted_target(rows) if with_target else np.zeros(len(rows.y))
        if sparse.issparse(X):
            shifts = shift * self.is_fully_stored, shift * ~self.is_fully_stored
            return CompiledBlock(*get_csr_arrays(X), y, weights, *shifts)
        if not is_readable(X):
            X = np.ascontiguousarray(X, np.float32 if X.dtype == np.float32 else float)
        return CompiledBlock(
            as_read_only(np.asarray(X)), None, None, y, weights, shift, shift
        )
