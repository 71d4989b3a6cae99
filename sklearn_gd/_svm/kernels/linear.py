"""The linear kernel's matrix, whose products are computed through w = X'v."""

import functools
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from ..._base.arrays import as_dense, drop_unused_columns
from ..._base.types import Array, Matrix
from ..._base.validation import check_sparse
from ..cost_model.kernels import LINEAR_PRODUCT_NS
from .builtin import BuiltinKernel
from .cpu.backend import CpuKernel
from .cpu.tiles import KernelSource
from .interface import KernelBlock, KernelMatrix, RowSegments
from .points import get_sample_slice

# A feature whose mean exceeds this many standard deviations would lose digits to
# cancellation. It is centered, at the cost of a copy of X.
MAX_MEAN_TO_STD = 30.0
# A feature whose magnitude exceeds this multiple of `typical_squared_norm` is
# dominant: it alone makes coordinate descent converge slowly.
MIN_DOMINANCE_RATIO = 10.0
# Each dominant feature is held as a dense column, so there may be only a few.
MAX_DOMINANT_FEATURES = 64
# A dominant feature is scaled to this multiple of `typical_squared_norm` / sqrt(n),
# for n rows. A smaller factor would need more rounds, and a larger one more epochs.
SCALED_MAGNITUDE_FACTOR = 8.0


class FeatureTransform(NamedTuple):
    """The map from the caller's features to those that the solvers use."""

    n_features: int  # Of the caller's X.
    kept_features: Array | None  # None if no feature was dropped.
    offset: Array  # Subtracted from each kept feature.
    variances: Array  # Of the kept features, in a sample of the rows.
    magnitudes: Array  # The variances, or the mean squares if X may not be shifted.

    def restore_models(
        self, weights: Matrix, intercepts: Array
    ) -> tuple[Matrix, Array]:
        """Convert models, one in each row of `weights`, to the caller's features."""
        intercepts = intercepts - weights @ self.offset
        if self.kept_features is None:
            return weights, intercepts
        weights = sparse.csr_array(weights)
        csr_arrays = weights.data, self.kept_features[weights.indices], weights.indptr
        shape = len(intercepts), self.n_features
        return sparse.csr_array(csr_arrays, shape), intercepts


class LinearKernel(KernelMatrix):
    """K = X X'. `backend` holds the X that `transform_features` returned."""

    is_cacheable = False

    def __init__(
        self, backend: BuiltinKernel, X: Matrix, transform: FeatureTransform
    ) -> None:
        self.backend, self.X, self.transform = backend, X, transform
        self.workers, self.dtype = backend.workers, backend.dtype
        self.diagonal, self.block_size = backend.diagonal, backend.block_size
        self.entry_cost_ns = backend.entry_cost_ns
        self.backend_name = backend.backend_name
        self.has_stored_entries = backend.has_stored_entries

    @property
    def float32(self) -> "LinearKernel":
        return self._with_backend(self.backend.float32)

    @property
    def cpu_backend(self) -> CpuKernel:
        """The back end, for the methods that a plan chooses only on the CPU."""
        return cast(CpuKernel, self.backend)

    @property
    def source(self) -> KernelSource:
        return self.cpu_backend.source

    @functools.cached_property
    def typical_squared_norm(self) -> float:
        """A row's squared norm, if each varying feature had the median variance."""
        variances = self.transform.variances[self.transform.variances > 0]
        return len(variances) * float(np.median(variances)) if len(variances) else 0.0

    @functools.cached_property
    def dominant_features(self) -> Array:
        """The indices of the dominant features. It is empty if there are too many."""
        threshold = MIN_DOMINANCE_RATIO * self.typical_squared_norm
        (features,) = (self.transform.magnitudes > threshold).nonzero()
        return features if len(features) <= MAX_DOMINANT_FEATURES else features[:0]

    @functools.cached_property
    def scaled_features(self) -> tuple[CpuKernel, Array, Array]:
        """X with its dominant features scaled down.

        The tuple has its back end, those features' scaled columns, and their scales.
        """
        features, scales = self.dominant_features, np.ones(self.X.shape[1])
        scaled_magnitude = (
            SCALED_MAGNITUDE_FACTOR * self.typical_squared_norm / self.X.shape[0] ** 0.5
        )
        scales[features] = np.sqrt(
            scaled_magnitude / self.transform.magnitudes[features]
        )
        X = self.X.astype(np.float64)
        if sparse.issparse(X):
            X.data *= scales[X.indices]
        else:
            X *= scales
        backend = CpuKernel(self.backend.formula, X, self.workers)
        return backend, as_dense(X[:, features]), scales[features]

    def store_entries(
        self, groups: Sequence[Array], max_bytes: float
    ) -> "LinearKernel":
        return self._with_backend(self.backend.store_entries(groups, max_bytes))

    def _with_backend(self, backend: BuiltinKernel) -> "LinearKernel":
        if backend is self.backend:
            return self
        return LinearKernel(backend, self.X, self.transform)

    def compute_entries(self, rows: Array, columns: Array) -> Array:
        return self.backend.compute_entries(rows, columns)

    def compute_block(self, rows: Array) -> Array | KernelBlock:
        return self.backend.compute_block(rows)

    def multiply_vector(self, rows: Array, columns: Array, vector: Array) -> Array:
        return self.backend.multiply_rows(rows, self.backend.sum_rows(columns, vector))

    def multiply_segments(
        self, rows: RowSegments, columns: RowSegments, vector: Array
    ) -> Array:
        """Multiply through w, unless the segments' entries cost less to compute."""
        n_entries = np.diff(rows.starts) @ np.diff(columns.starts) / len(rows.starts)
        if n_entries * self.entry_cost_ns > LINEAR_PRODUCT_NS + self.X.shape[1]:
            return super().multiply_segments(rows, columns, vector)
        return self.backend.multiply_segments(rows, columns, vector)


def transform_features(X: Matrix, may_shift: bool) -> tuple[Matrix, FeatureTransform]:
    """Drop unused features, as hashing leaves, and center those with a large mean.

    `may_shift` is True if sum(coef) = 0, so that an offset changes only the rounding.
    """
    n_features = X.shape[1]
    X, kept_features = drop_unused_columns(X)
    means, variances = _estimate_feature_moments(X)
    offset = means * (may_shift & (means**2 > MAX_MEAN_TO_STD**2 * variances))
    # An offset that is small relative to the total variance causes no cancellation.
    offset *= offset @ offset > variances.sum()
    if offset.any() and sparse.issparse(X):
        # A feature with a large mean has few zeros, so centering adds few entries.
        ones = sparse.csr_array(np.ones((X.shape[0], 1)))
        X = check_sparse(sparse.csr_array(X - ones @ sparse.csr_array(offset[None])))
    elif offset.any():
        X = X - offset
    magnitudes = variances if may_shift else variances + means**2
    return X, FeatureTransform(n_features, kept_features, offset, variances, magnitudes)


def _estimate_feature_moments(X: Matrix) -> tuple[Array, Array]:
    """Estimate each feature's mean and variance, from a sample of the rows."""
    X = X[get_sample_slice(X.shape[0])].astype(np.float64, copy=False)
    if not sparse.issparse(X):
        return X.mean(axis=0), X.var(axis=0)
    means = np.bincount(X.indices, X.data, X.shape[1]) / X.shape[0]
    mean_squares = np.bincount(X.indices, X.data**2, X.shape[1]) / X.shape[0]
    return means, (mean_squares - means**2).clip(0)
