"""The design matrix, which reads the samples in blocks and is never formed whole."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite

from ..._base.jit.decorators import allocating
from ..._base.types import Array, Matrix
from .dataset import Dataset, compute_block_gram, merge_factors
from .gram import compute_narrow_gram
from .layout import CompiledBlock, DesignLayout
from .sources import (
    COPIED_BLOCK_ENTRIES,
    MIN_DENSE_FRACTION,
    STREAMED_BLOCK_ENTRIES,
    CombineFunction,
    RowBatch,
    RowSource,
    partition_range,
    stack_batches,
)

# A block should have as many rows as columns, up to this limit, or summing the square
# results of the blocks would cost as much as computing them.
MAX_SQUARE_BLOCK_ROWS = 1024
# Up to this number of features, `compute_narrow_gram` is faster than BLAS.
_MAX_NARROW_FEATURES = 200
# With fewer entries in X, loading its compiled code takes longer than it saves.
_MIN_COMPILED_GRAM_ENTRIES = 2**23


@dataclass(frozen=True, kw_only=True)
class DesignMatrix(Dataset):
    """A dataset that computes its sums over row blocks of a `RowSource`."""

    source: RowSource
    targets: slice  # The selected columns of the source's y.
    # The largest weight, by which all are divided to avoid overflow.
    weight_unit: float
    total_weight: float  # In units of `weight_unit`.
    n_stored: Array  # The number of stored entries of each feature.
    is_fully_stored: Array
    shifts_targets: bool  # False if the loss needs y as it was given.
    # Applied to each block as it is read.
    transforms: tuple[Callable[[RowBatch], RowBatch], ...] = ()

    @functools.cached_property
    def layout(self) -> DesignLayout:
        return DesignLayout(
            *(getattr(self, field.name) for field in fields(DesignLayout))
        )

    @property
    def block_height(self) -> int:
        """The number of rows in a block that `DesignLayout.build_block` copies."""
        if self.is_sparse:
            return self._streamed_height
        n_columns, n_products = 1 + len(self.shift), self.n_features + 2
        return max(
            COPIED_BLOCK_ENTRIES // n_columns,
            min(4 * n_products, MAX_SQUARE_BLOCK_ROWS),
        )

    @property
    def _streamed_height(self) -> int:
        return 1 + int(STREAMED_BLOCK_ENTRIES / (1 + self.n_entries / self.n_rows))

    def reduce_rows(
        self,
        function: Callable[[RowBatch], Any],
        combine: CombineFunction,
        height: float = 0,
    ) -> Any:
        """Apply `function` to blocks of the input rows, and combine the results."""
        transforms = self.transforms

        def process_block(rows: RowBatch) -> Any:
            for transform in transforms:
                rows = transform(rows)
            return function(rows)

        return self.source.reduce_blocks(
            process_block, combine, height or self._streamed_height
        )

    def average_blocks(self, function: Callable[[Matrix], Array]) -> Array:
        return self._reduce_blocks(function, add_into) / self.total_weight

    def compute_gram(self) -> Array:
        if self.precomputed_gram is not None:
            return self.precomputed_gram
        total = self.reduce_rows(self.make_gram_function(), add_into, self.gram_height)
        self.require_finite(total)
        return total / self.total_weight

    def make_gram_function(self) -> Callable[[RowBatch], Array]:
        """Return a function from a block of `gram_height` rows to its Gram matrix."""
        layout, n_features = self.layout, self.n_features
        if self._is_narrow:
            return functools.partial(compute_narrow_gram, layout)
        return lambda rows: compute_block_gram(n_features, layout.build_block(rows))

    @property
    def gram_height(self) -> int:
        return 4 * self._streamed_height if self._is_narrow else self.block_height

    @property
    def _is_narrow(self) -> bool:
        is_dense_single_target = self.n_targets == 1 and not self.is_sparse
        is_large = self.n_entries >= _MIN_COMPILED_GRAM_ENTRIES
        return (
            is_dense_single_target
            and is_large
            and self.n_features <= _MAX_NARROW_FEATURES
        )

    def to_dense(self) -> Array:
        layout = replace(self.layout, is_sparse=False)
        matrix = self.reduce_rows(
            lambda rows: layout.build_block(rows.drop_zero_weights()),
            lambda *blocks: np.vstack(blocks),
            height=math.inf,
        )
        matrix /= math.sqrt(self.total_weight)
        self.require_finite(np.einsum("ij,ij->j", matrix, matrix))
        return matrix

    def to_feature_rows(self, means: Array) -> tuple[Matrix, Array]:
        if not self.is_sparse:
            return super().to_feature_rows(means)
        rows, shift = self.gather_rows(), self.shift[: self.n_features]
        matrix = sparse.csr_array(rows.X.T)
        counts = np.diff(matrix.indptr)
        # Shifting would fill a sparse column, so its shift is added to its mean
        # instead.
        is_fully_stored = counts == len(rows.y)
        matrix.data -= np.repeat(shift * is_fully_stored, counts)
        weight_roots = np.sqrt(rows.get_weights() / rows.get_weights().sum())
        matrix.data *= (
            weight_roots[0] if rows.weights is None else weight_roots[matrix.indices]
        )
        return matrix, means + shift * ~is_fully_stored

    def compute_moments(self) -> Array:
        if self.precomputed_gram is not None:
            return super().compute_moments()
        layout, ones = self.layout, np.full((2, 1), float(self.has_intercept))

        def compute_sums(rows: RowBatch) -> Array:
            block = layout.build_compiled_block(rows)
            y = rows.y[:, layout.targets] - layout.shift[len(block.shift) :]
            feature_moments = np.zeros((2, len(block.shift)))
            _add_moments(block.values, block, feature_moments[0], feature_moments[1])
            return np.hstack(
                [feature_moments, [block.weights @ y, block.weights @ y**2]]
            )

        moments = self.reduce_rows(compute_sums, add_into) / self.total_weight
        self.require_finite(moments)
        moments[0] *= self.has_intercept
        return np.hstack([ones, moments])

    def compute_r_factor(self) -> Array:
        def factorize_block(block: Matrix) -> Array:
            n_rows, width = block.shape
            height = max(
                COPIED_BLOCK_ENTRIES // width, min(width, MAX_SQUARE_BLOCK_ROWS)
            )
            sub_blocks = (
                block[row_slice]
                for row_slice in partition_range(n_rows, math.ceil(n_rows / height))
            )
            return functools.reduce(merge_factors, sub_blocks, np.empty((0, width)))

        return self._reduce_blocks(factorize_block, merge_factors) / math.sqrt(
            self.total_weight
        )

    def select_columns(self, features: Array) -> Self:
        n_stored = self.n_stored[features]
        stays_sparse = n_stored.sum() < MIN_DENSE_FRACTION * self.n_rows * len(features)
        return replace(
            self,
            transforms=(*self.transforms, lambda rows: rows.select_columns(features)),
            shift=np.append(self.shift[features], self.shift[self.n_features :]),
            precision=self.precision[features],
            is_sparse=self.is_sparse and stays_sparse,
            n_stored=n_stored,
            is_fully_stored=self.is_fully_stored[features],
            precomputed_gram=None,
        )

    def split_targets(self) -> Iterator[Self]:
        if self.n_targets == 1:
            yield self
            return
        for target in range(self.n_targets):
            column_indices = self.get_column_indices(target)
            gram = self.precomputed_gram
            if gram is not None:
                gram = gram[:, column_indices]
                gram[-1] = gram[:, -1]
            shift = self.shift[column_indices[1:] - 1]
            target_slice = slice(target, target + 1)
            yield replace(
                self, shift=shift, targets=target_slice, precomputed_gram=gram
            )

    def gather_rows(self) -> RowBatch:
        """Return the rows of positive weight, unshifted and in memory."""
        return self.reduce_rows(
            RowBatch.drop_zero_weights, stack_batches, height=math.inf
        )

    def reweight_rows(self, compute_factors: Callable[[RowBatch], Array]) -> Self:
        """Multiply each row's weight by the positive factor from `compute_factors`."""

        def apply_factors(rows: RowBatch) -> RowBatch:
            return rows._replace(weights=rows.get_weights() * compute_factors(rows))

        total = self.reduce_rows(
            lambda rows: apply_factors(rows).get_weights().sum()[None], np.add
        )
        return replace(
            self,
            transforms=(*self.transforms, apply_factors),
            total_weight=float(total[0]) / self.weight_unit,
            precomputed_gram=None,
        )

    def tag_rows(self, tags: Array) -> Self:
        """Attach a number to each row, as an extra last column of the source's y."""
        _, y, weights, _ = self.source.get_labels()
        source = self.source.replace_labels(np.column_stack([y, tags]), weights)
        return replace(self, source=source)

    def require_finite(self, sums: Array) -> None:
        """Raise a ValueError that names the cause if `sums` is not finite."""
        if not np.isfinite(sums).all():
            self.reduce_rows(_check_finite, np.add)
            raise ValueError(
                "X or y has values whose squares overflow float64; expected magnitudes "
                "below about 1e150. Divide them by a constant."
            )

    def _reduce_blocks(
        self, function: Callable[[Matrix], Array], combine: CombineFunction
    ) -> Array:
        build_block, height = self.layout.build_block, self.block_height
        total = self.reduce_rows(
            lambda rows: function(build_block(rows)), combine, height
        )
        self.require_finite(total)
        return total


def make_design(
    source: RowSource,
    has_intercept: bool,
    shift: Array | None = None,
    shifts_targets: bool = True,
) -> DesignMatrix:
    """Summarize `source`. Without a `shift`, use an estimate of its median."""
    summary = source.summarize()
    if not summary.n_rows:
        raise ValueError(
            "X has 0 rows of positive sample_weight to fit or to validate on; expected "
            "at least 1. There are too few rows, or every weight is zero."
        )
    if shift is None:
        shift = summary.center if has_intercept else np.zeros(len(summary.center))
        if not shifts_targets:
            shift[source.n_features :] = 0
    elif len(shift) != len(summary.center):
        raise ValueError(
            f"The number of targets in y is {len(summary.center) - source.n_features}; "
            f"expected {len(shift) - source.n_features}, as in the earlier data."
        )
    return DesignMatrix(
        source=source,
        shift=shift,
        has_intercept=has_intercept,
        targets=slice(0, len(shift) - source.n_features),
        n_rows=summary.n_rows,
        n_entries=summary.n_entries,
        precision=summary.precision,
        is_sparse=summary.is_sparse,
        weight_unit=summary.largest_weight,
        total_weight=summary.total_weight / summary.largest_weight,
        n_stored=summary.n_stored,
        is_fully_stored=summary.is_fully_stored,
        shifts_targets=shifts_targets,
    )


def add_into(total: Array, term: Array) -> Array:
    return np.add(total, term, out=total)


def _check_finite(rows: RowBatch) -> Array:
    assert_all_finite(rows.X, input_name="X")
    return np.zeros(1)


@allocating
def _add_moments(
    values: Array, block: CompiledBlock, sums: Array, squares: Array
) -> None:
    """Add the weighted sums of each shifted feature and of its square."""
    shift, deferred_shift = block.shift, block.deferred_shift
    unstored_weights = np.full(len(shift) * (values.ndim == 1), block.weights.sum())
    for row in range(len(block.y)):
        weight = block.weights[row]
        if values.ndim == 2:
            for j in range(len(shift)):
                value = values[row, j] - shift[j]
                sums[j] += weight * value
                squares[j] += weight * value * value
        else:
            for entry in range(block.indptr[row], block.indptr[row + 1]):
                j = block.indices[entry]
                value = values[entry] - shift[j] - deferred_shift[j]
                sums[j] += weight * value
                squares[j] += weight * value * value
                unstored_weights[j] -= weight
    for j in range(len(unstored_weights)):
        sums[j] -= max(unstored_weights[j], 0.0) * deferred_shift[j]
        squares[j] += max(unstored_weights[j], 0.0) * deferred_shift[j] ** 2
