"""The interface of the training data, and its compressed form `RFactor`.

Every form represents a matrix whose columns are [ones, features - shift, targets -
shift] and whose rows are scaled by the square roots of their weights. Its product with
[intercept, coefficients, -1] is the weighted residual. Without an intercept, the first
column and the shift are zero.
"""

import abc
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..._base.arrays import as_dense
from ..._base.types import Array, Matrix


@dataclass(frozen=True, kw_only=True)
class Dataset(abc.ABC):
    """The data as least squares needs it: weighted means of products of columns."""

    shift: Array  # Subtracted from the features, and then from the targets.
    has_intercept: bool
    n_rows: int  # The samples with a positive weight.
    n_entries: int  # The stored values, which one pass has to read.
    precision: Array  # The machine epsilon of each feature's input dtype.
    is_sparse: bool = False
    precomputed_gram: Array | None = None

    @property
    def n_features(self) -> int:
        return len(self.precision)

    @property
    def n_targets(self) -> int:
        return len(self.shift) - self.n_features

    @property
    def is_wide(self) -> bool:
        return self.n_rows <= self.n_features

    @abc.abstractmethod
    def average_blocks(self, function: Callable[[Matrix], Array]) -> Array:
        """Sum a quadratic `function` over row blocks, divided by the total weight."""

    @abc.abstractmethod
    def to_dense(self) -> Array:
        """Return a dense matrix A whose A'A is the Gram matrix, without factorizing."""

    def to_feature_rows(self, means: Array) -> tuple[Matrix, Array]:
        """Return A's features as dense or CSR rows, and the means to subtract."""
        return np.ascontiguousarray(self.to_dense()[:, 1:-1].T), means

    @abc.abstractmethod
    def compute_r_factor(self) -> Array:
        """Return the R of a QR factorization, so that R'R is the Gram matrix."""

    @abc.abstractmethod
    def select_columns(self, features: Array) -> Self:
        """Return the data with only the columns `features`, and all targets."""

    @abc.abstractmethod
    def split_targets(self) -> Iterator[Self]:
        """Yield one dataset for each target."""

    def compute_gram(self) -> Array:
        """Return the mean product of each pair of columns; see `compute_block_gram`."""
        return self.average_blocks(
            functools.partial(compute_block_gram, self.n_features)
        )

    def compute_residual_moments(self, combinations: Array) -> tuple[Array, Array]:
        """For r = matrix @ combinations, return the means of r^2 and of column * r."""

        def compute_sums(block: Matrix) -> Array:
            residuals = block @ combinations
            squares = np.vecdot(residuals.T, residuals.T)
            return np.concatenate([squares[None], block.T @ residuals])

        means = self.average_blocks(compute_sums)
        return means[0], means[1:]

    def compute_moments(self) -> Array:
        """Return each column's mean and mean square, as two rows."""
        gram = self.compute_gram()
        return np.array([gram[0], get_mean_squares(gram)])

    def get_column_indices(self, target: int) -> Array:
        """Return the column indices of the ones, the features and `target`."""
        return np.r_[: 1 + self.n_features, 1 + self.n_features + target]

    def to_compressed(self, R: Array) -> "RFactor":
        """Return this data represented by a matrix R, where R'R is the Gram matrix."""
        return RFactor(
            R=R,
            shift=self.shift,
            has_intercept=self.has_intercept,
            n_rows=self.n_rows,
            n_entries=R.size,
            precision=self.precision,
        )


@dataclass(frozen=True, kw_only=True)
class RFactor(Dataset):
    """A small matrix that gives every model the same squared error as the samples."""

    # Not always triangular, as pivoted columns are put back in their order.
    R: Array

    def average_blocks(self, function: Callable[[Matrix], Array]) -> Array:
        return function(self.R)

    def to_dense(self) -> Array:
        return self.R

    def compute_r_factor(self) -> Array:
        return np.linalg.qr(self.R, mode="r")

    def select_columns(self, features: Array) -> Self:
        columns = np.r_[0, 1 + features, 1 + self.n_features : self.R.shape[1]]
        return self._take_columns(columns, len(features))

    def compute_moments(self) -> Array:
        R = self.R
        return np.array([R[:, 0] @ R, np.einsum("ij,ij->j", R, R)])

    def split_targets(self) -> Iterator[Self]:
        for target in range(self.n_targets):
            yield self._take_columns(self.get_column_indices(target), self.n_features)

    def _take_columns(self, columns: Array, n_features: int) -> Self:
        R, shift = self.R[:, columns], self.shift[columns[1:] - 1]
        precision = self.precision[columns[1 : 1 + n_features] - 1]
        return replace(self, R=R, shift=shift, precision=precision, n_entries=R.size)


def compute_block_gram(n_features: int, block: Matrix) -> Array:
    """Return block.T @ block, with a single row for all targets.

    That row holds each target's sum of squares. Products of two targets are not needed.
    """
    target_start = 1 + n_features
    if block.shape[1] == target_start + 1:
        return as_dense(block.T @ block)
    gram = np.zeros((target_start + 1, block.shape[1]))
    predictors, targets = block[:, :target_start], as_dense(block[:, target_start:])
    gram[:-1, :target_start] = as_dense(predictors.T @ predictors)
    gram[:-1, target_start:] = predictors.T @ targets
    gram[-1, target_start:] = np.einsum("ij,ij->j", targets, targets)
    return gram


def get_mean_squares(gram: Array) -> Array:
    """Return each column's mean square, from a result of `compute_block_gram`."""
    return np.concatenate([gram.diagonal()[:-1], gram[-1, len(gram) - 1 :]])


def merge_factors(upper: Array, lower: Matrix) -> Array:
    """Return the R factor of `upper` stacked on `lower`."""
    return np.linalg.qr(np.vstack([upper, as_dense(lower)]), mode="r")
