"""Choose a preconditioner from the shape of the problem, and build it."""

import enum
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..._base.types import Array
from ..data.dataset import Dataset
from ..data.design import DesignMatrix
from ..data.sources import MIN_DENSE_FRACTION
from ..objective.penalty import Penalty
from .column_statistics import ColumnStatistics
from .coordinates import BlockAxes
from .factor import (
    LeastSquaresFactor,
    factorize_by_cholesky,
    factorize_by_qr,
    factorize_data,
)
from .row_factor import RowFactor, factorize_rows
from .sketch import factorize_sketch

# A factor of size k costs k^3. Above this size, that exceeds the cost of the passes
# over a dense X that it saves.
_MAX_DENSE_FACTOR = 5000
# The same limit for a sparse X, whose passes are cheaper.
_MAX_SPARSE_FACTOR = 1000
# From this number of features, a working set or a sketch costs less than the Gram
# matrix.
_MANY_FEATURES = 1000
# With fewer, the sketch would not be much smaller than X.
_MIN_ROWS_PER_FEATURE_TO_SKETCH = 20
# This number of the densest columns, and of those with the largest scale, are whitened
# together. A factor of this size costs little beside a pass.
_WHITENED_BLOCK_SIZE = 16
# If standard deviations differ by more, one common scale is too ill conditioned.
_MAX_UNIFORM_SCALE_RATIO = 1e4
# A factor makes a sparse X dense, so fewer rows than this do not make it cheaper.
_MIN_COSTED_ROWS = 100


class PreconditionerKind(enum.Enum):
    """A kind of preconditioner. One that is inaccurate falls back to a safer one."""

    DIAGONAL = "standardize each feature"
    BLOCK = "whiten a few features together, and standardize the others"
    UNIFORM = (
        "scale all features equally, to keep the minimum norm; falls back to BLOCK"
    )
    SKETCH = "whiten with the factor of a sketch; falls back to CHOLESKY"
    CHOLESKY = "whiten with the factor of X'X; falls back to QR"
    ROW_CHOLESKY = "whiten with the factor of XX'; falls back to QR"
    QR = "whiten with a QR factorization"


def choose_preconditioner(
    data: Dataset,
    penalty: Penalty,
    is_least_squares: bool,
    needs_factor: bool,
    is_shared: bool = False,
) -> PreconditionerKind:
    """Return the cheapest suitable kind. With `is_shared`, many fits will use it."""
    is_shared |= data.n_targets > 1 or not isinstance(data, DesignMatrix)
    is_shared |= data.precomputed_gram is not None
    size = min(data.n_rows, data.n_features)
    is_affordable = size <= _MAX_DENSE_FACTOR
    if data.is_sparse:
        is_affordable = (
            max(size, _MIN_COSTED_ROWS) ** 2 * data.n_features <= _MAX_SPARSE_FACTOR**3
        )
    if penalty.is_nonsmooth:
        # Whitening would mix the coefficients, so a factor can only compress the data.
        can_compress = is_least_squares and is_affordable and not data.is_wide
        is_beneficial = is_shared or data.n_features < _MANY_FEATURES
        return (
            PreconditionerKind.CHOLESKY
            if can_compress and is_beneficial
            else PreconditionerKind.DIAGONAL
        )
    # The solution is outside the row space of X.
    if data.is_wide and np.ndim(penalty.l2_strengths):
        has_few_features = data.n_features < _MANY_FEATURES
        return (
            PreconditionerKind.QR
            if has_few_features or needs_factor
            else PreconditionerKind.BLOCK
        )
    if not (is_affordable or needs_factor):
        return (
            PreconditionerKind.UNIFORM
            if data.is_wide and not penalty.l2
            else PreconditionerKind.BLOCK
        )
    if data.is_wide:
        return PreconditionerKind.ROW_CHOLESKY
    is_large = (
        _MANY_FEATURES
        <= data.n_features
        <= data.n_rows / _MIN_ROWS_PER_FEATURE_TO_SKETCH
    )
    can_sketch = not (data.is_sparse or is_shared or needs_factor)
    return (
        PreconditionerKind.SKETCH
        if is_large and can_sketch
        else PreconditionerKind.CHOLESKY
    )


@dataclass(frozen=True)
class Preconditioner:
    """The column statistics and factor of the features, for any loss and penalty."""

    kind: PreconditionerKind
    columns: ColumnStatistics
    # Of the features in `block`, or of all if that is None.
    factor: LeastSquaresFactor | RowFactor | None = None
    block: Array | None = None

    @property
    def is_whitening(self) -> bool:
        return self.factor is not None and self.block is None

    def select_target(self, target: int) -> Self:
        if len(self.columns.target_means) == 1:
            return self
        factor = self.factor and self.factor.select_target(target)
        return replace(self, columns=self.columns.select_target(target), factor=factor)

    def compress(self, data: Dataset) -> Dataset:
        """Return the data as an R factor if `factor` is exact, or else unchanged."""
        if (
            self.factor is None
            or not self.is_whitening
            or self.kind is PreconditionerKind.SKETCH
        ):
            return data
        return data.to_compressed(self.factor.compute_r_factor(data.has_intercept))

    def compute_scales(self, l2: Array | float) -> Array:
        """Return the scales that give each coefficient a curvature of one."""
        std = np.where(self.columns.is_varying, self.columns.std, np.inf)
        return 1 / np.hypot(std, np.sqrt(l2))

    def compute_axes(self, data: Dataset, l2: Array | float) -> Any:
        """Return the axes in which the Hessian is closest to the identity."""
        if self.factor is None:
            return self.compute_scales(l2)
        if isinstance(l2, np.ndarray):
            whitening_axes = self._compute_penalized_axes(data, l2)
        else:
            whitening_axes = self.factor.compute_whitening_axes(l2)
        if self.block is None:
            return whitening_axes
        diagonal_rows = np.delete(np.arange(len(self.columns.std)), self.block)
        return BlockAxes(
            self.block,
            whitening_axes,
            diagonal_rows,
            self.compute_scales(l2)[diagonal_rows],
        )

    def _compute_penalized_axes(self, data: Dataset, l2: Array) -> Array:
        """Factorize again, with an additional row for each feature's L2 term."""
        assert self.factor is not None
        l2_roots = np.sqrt(l2) * self.columns.is_varying
        if self.block is not None:
            data, l2_roots = data.select_columns(self.block), l2_roots[self.block]
        l2_rows = np.pad(np.diag(l2_roots), [(0, 0), (1, data.n_targets)])
        rows = np.vstack([self.factor.compute_r_factor(data.has_intercept), l2_rows])
        penalized = replace(
            data.to_compressed(rows), n_rows=data.n_rows + len(l2_roots)
        )
        return factorize_data(penalized).compute_whitening_axes(0.0)


def build_preconditioner(
    kind: PreconditionerKind, data: Dataset, l2: float
) -> Preconditioner:
    """Build a preconditioner of the given kind, or of the kind it falls back to."""
    factor: LeastSquaresFactor | RowFactor | None
    match kind:
        case PreconditionerKind.SKETCH:
            assert isinstance(data, DesignMatrix)
            factor, fallback = factorize_sketch(data, l2), PreconditionerKind.CHOLESKY
        case PreconditionerKind.CHOLESKY:
            factor, fallback = factorize_by_cholesky(data, l2), PreconditionerKind.QR
        case PreconditionerKind.ROW_CHOLESKY:
            factor, fallback = factorize_rows(data, l2), PreconditionerKind.QR
        case PreconditionerKind.QR:
            factor, fallback = factorize_by_qr(data, l2), PreconditionerKind.QR
        case _:
            return _build_without_full_factor(kind, data, l2)
    if factor is None:
        return build_preconditioner(fallback, data, l2)
    return Preconditioner(kind, factor.columns, factor)


def _build_without_full_factor(
    kind: PreconditionerKind, data: Dataset, l2: float
) -> Preconditioner:
    columns = ColumnStatistics(data, data.compute_moments(), l2)
    if kind is PreconditionerKind.DIAGONAL:
        return Preconditioner(kind, columns)
    std = columns.std[columns.is_varying]
    if std.max(initial=0) > _MAX_UNIFORM_SCALE_RATIO * std.min(initial=np.inf):
        kind = PreconditionerKind.BLOCK
    block = choose_block(data, columns)
    if not len(block):
        return Preconditioner(kind, columns)
    return Preconditioner(
        kind, columns, factorize_data(data.select_columns(block), l2), block
    )


def choose_block(data: Dataset, columns: ColumnStatistics) -> Array:
    """Return the indices of the largest-scale and the densest non-binary columns.

    Continuous columns, such as two timestamps, can agree to many digits. Very sparse
    columns cannot, nor can binary ones, which are recognized by a variance of m (1 - m)
    for the mean m.
    """
    mean = columns.mean + data.shift[: data.n_features]
    (continuous,) = (~np.isclose(columns.std**2, mean * (1 - mean), atol=0)).nonzero()
    block = np.argsort(-columns.std[continuous], kind="stable")[:_WHITENED_BLOCK_SIZE]
    if isinstance(data, DesignMatrix) and data.is_sparse:
        n_stored = data.n_stored[continuous]
        n_dense = np.count_nonzero(n_stored >= MIN_DENSE_FRACTION * data.n_rows)
        size = np.clip(n_dense, _WHITENED_BLOCK_SIZE, _MAX_SPARSE_FACTOR)
        block = np.union1d(block, np.argsort(-n_stored, kind="stable")[:size])
    return continuous[block]
