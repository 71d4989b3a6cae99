"""Exclude the empty columns of a sparse X from a fit.

Hashed features can have a hundred empty columns for each used one. Their coefficients
are zero, but they would cost time and memory in every step and decide the solver.
"""

from dataclasses import dataclass

import numpy as np

from ..._base.types import Array, Matrix
from .design import DesignMatrix, make_design

# With a smaller fraction of empty columns, copying X's indices costs more than it
# saves.
_MIN_EMPTY_FRACTION = 0.1


@dataclass(frozen=True)
class UsedColumns:
    """Maps between the `n_features` columns of X and the columns passed to a fit."""

    n_features: int
    indices: Array | None = None  # None if every column is used.

    def select_data(
        self, data: DesignMatrix, shift: Array | None = None
    ) -> DesignMatrix:
        """Return the used columns of `data`, shifted by `shift` or a new estimate."""
        if self.indices is None:
            return data
        source = data.source.select_columns(self.indices)
        return make_design(source, data.has_intercept, shift, data.shifts_targets)

    def select_columns(self, values: Array, offset: int = 0) -> Array:
        """Drop the entries of the empty columns. Column 0 is at index `offset`."""
        if self.indices is None:
            return values
        return values[..., self._get_positions(offset, values.shape[-1])]

    def expand_columns(self, values: Array, offset: int = 0) -> Array:
        """Insert zeros for the empty columns, which inverts `select_columns`."""
        if self.indices is None:
            return values
        width = values.shape[-1] + self.n_features - len(self.indices)
        expanded = np.zeros((*values.shape[:-1], width))
        expanded[..., self._get_positions(offset, width)] = values
        return expanded

    def expand_matrix(self, X: Matrix) -> Matrix:
        """Insert the empty columns into rows of the selected X."""
        if self.indices is None:
            return X
        indices = self.indices[X.indices].astype(X.indices.dtype)
        return type(X)((X.data, indices, X.indptr), (X.shape[0], self.n_features))

    def _get_positions(self, offset: int, width: int) -> Array:
        assert self.indices is not None
        return np.r_[:offset, offset + self.indices, offset + self.n_features : width]


def find_used_columns(data: DesignMatrix) -> UsedColumns:
    """Find the non-empty columns. The solvers require that at least one is kept."""
    indices = np.flatnonzero(data.n_stored)
    if len(indices) > (1 - _MIN_EMPTY_FRACTION) * data.n_features:
        return UsedColumns(data.n_features)
    return UsedColumns(data.n_features, indices if len(indices) else np.arange(1))
