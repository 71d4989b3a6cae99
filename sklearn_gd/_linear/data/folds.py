"""The folds of a cross-validation, represented as different weights on the same rows.

A cell is a group of rows that every split treats identically. One pass computes the
Gram matrix of each cell, and that of a fold is a sum of those. Nothing is subtracted,
so a validation row of any magnitude leaves no rounding error in the training data of
its fold.
"""

from dataclasses import replace
from typing import TypeAlias

import numpy as np

from ..._base.parallel.pool import WorkerPool
from ..._base.types import Array
from .design import DesignMatrix, add_into, make_design
from .sources import ArraySource, RowBatch

FoldSplit: TypeAlias = tuple[Array, Array]

# With more cells, as with leave-one-out, each fold reads its own rows.
_MAX_CELLS = 64
# The same applies if the cells' Gram matrices would take more than 2 GB.
_MAX_CELL_GRAM_ENTRIES = 2**28


class WeightedFolds:
    def __init__(self, data: DesignMatrix, splits: list[FoldSplit]) -> None:
        self._data, self._splits, self._labels = data, splits, data.source.get_labels()
        self._weights = self._labels.get_weights()
        self._cell_grams: Array | None = None
        if not splits:
            raise ValueError("cv gave no splits; expected at least 1.")

    def __len__(self) -> int:
        return len(self._splits)

    def get_training_rows(self, fold_index: int) -> DesignMatrix:
        return self._get_rows(fold_index, 0, "train on")

    def get_validation_rows(self, fold_index: int) -> DesignMatrix:
        return self._get_rows(fold_index, 1, "score")

    def get_all_rows(self) -> DesignMatrix:
        if self._cell_grams is None:
            return self._data
        return self._reweight_by_counts(np.ones(len(self._weights)))

    def replace_features(self, X: Array, workers: WorkerPool) -> "WeightedFolds":
        """Return the same folds with the features replaced by X."""
        source = ArraySource(self._labels._replace(X=X, precision=0.0), workers)
        data = make_design(
            source, self._data.has_intercept, shifts_targets=self._data.shifts_targets
        )
        return WeightedFolds(data, self._splits)

    @property
    def weight_fractions(self) -> Array:
        """Each row's fraction of the total weight."""
        return self._weights / self._weights.sum()

    def precompute_cell_grams(self) -> None:
        """Compute the Gram matrices of all cells, in one pass over X."""
        data, cells = self._data, np.zeros(len(self._weights), np.intp)
        shape = data.n_features + 2, 1 + len(data.shift)
        for rows in (rows for split in self._splits for rows in split):
            counts = self._count_occurrences(rows)
            cells = cells * (counts.max() + 1) + counts
            cells = (np.cumsum(np.bincount(cells) > 0) - 1)[cells]  # Renumber them.
            n_cells = int(cells.max()) + 1
            if n_cells > min(_MAX_CELLS, _MAX_CELL_GRAM_ENTRIES / np.prod(shape)):
                return
        compute_gram = data.make_gram_function()

        def compute_cell_grams(rows: RowBatch) -> Array:
            grams = np.zeros((n_cells, *shape))
            row_cells = rows.y[:, -1].astype(np.intp)
            for cell in np.flatnonzero(np.bincount(row_cells)):
                grams[cell] = compute_gram(rows.filter_rows(row_cells == cell))
            return grams

        height = max(data.gram_height, 4 * data.block_height)
        self._cell_grams = data.tag_rows(cells).reduce_rows(
            compute_cell_grams, add_into, height
        )
        data.require_finite(self._cell_grams)
        # The index of one row of each cell.
        self._cell_representatives = np.empty(n_cells, np.intp)
        self._cell_representatives[cells] = np.arange(len(cells))

    def _get_rows(self, fold_index: int, side: int, purpose: str) -> DesignMatrix:
        counts = self._count_occurrences(self._splits[fold_index][side])
        if not counts @ self._weights:
            raise ValueError(
                f"Fold {fold_index} has no row of positive weight to {purpose}; "
                "expected at least 1. Check cv and sample_weight."
            )
        return self._reweight_by_counts(counts)

    def _count_occurrences(self, row_indices: Array) -> Array:
        n_rows = len(self._weights)
        if not len(row_indices):  # An empty array of indices may have a float dtype.
            return np.zeros(n_rows, np.intp)
        return np.bincount(np.arange(n_rows)[row_indices], minlength=n_rows)

    def _reweight_by_counts(self, counts: Array) -> DesignMatrix:
        data, weights = self._data, self._weights * counts
        total_weight, gram = weights.sum() / data.weight_unit, None
        if self._cell_grams is not None:
            gram = np.tensordot(
                counts[self._cell_representatives] / total_weight, self._cell_grams, 1
            )
        return replace(
            data,
            source=data.source.replace_labels(self._labels.y, weights),
            n_rows=int(np.count_nonzero(weights)),
            total_weight=total_weight,
            precomputed_gram=gram,
        )
