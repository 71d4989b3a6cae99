"""Generate data with the shape and storage of a real set, for use offline.

A stand-in is suitable for comparing two versions of the package. It is not as difficult
as the real set, so it does not reproduce a published figure.
"""

import numpy as np
from sklearn.preprocessing import normalize, scale

from .catalog import DatasetSpec
from .dataset import DataOptions, Dataset, Matrix, Origin
from .generators import count_words, sample_zipf_words

MAX_PIXEL_VALUE = 255
# Real features are correlated, so the dense ones come from at most this many factors.
MAX_FACTOR_COUNT = 20
# The distance between class centers, in standard deviations: the classes overlap.
CLASS_SEPARATION = 3.0
# The standard deviation of the noise in dense features and targets, for a signal of 1.
NOISE_DEVIATION = 0.3
# The fraction of a sparse row's words that depend on its class.
TOPICAL_FRACTION = 0.3
# Scaling stops here, which leaves a sparse row mostly empty.
MIN_SCALED_FEATURE_COUNT = 400


def _generate_dense_features(
    rng: np.random.Generator, spec: DatasetSpec, labels: np.ndarray
) -> np.ndarray:
    factor_count = min(spec.feature_count, MAX_FACTOR_COUNT)
    centers = rng.standard_normal((labels.max() + 1, factor_count))
    centers *= CLASS_SEPARATION / np.sqrt(2 * factor_count)
    factors = centers[labels] + rng.standard_normal((len(labels), factor_count))
    X = scale(factors @ rng.standard_normal((factor_count, spec.feature_count)))
    X += NOISE_DEVIATION * rng.standard_normal(X.shape)
    if spec.feature_kind == "pixels":
        return np.round(MAX_PIXEL_VALUE * np.clip(X / 2, 0, 1))
    return normalize(X) if spec.feature_kind == "embedding" else X


def _generate_sparse_features(
    rng: np.random.Generator, spec: DatasetSpec, labels: np.ndarray
) -> Matrix:
    feature_count = spec.feature_count
    words = sample_zipf_words(rng, len(labels), feature_count, spec.nonzeros_per_row)
    class_offsets = rng.integers(feature_count, size=labels.max() + 1)
    is_topical = rng.random(words.shape) < TOPICAL_FRACTION
    words = (words + is_topical * class_offsets[labels, None]) % feature_count
    counts = count_words(words, feature_count)
    return counts.sign() if spec.feature_kind == "binary" else counts


def generate_stand_in(spec: DatasetSpec, options: DataOptions) -> Dataset:
    rng = np.random.default_rng(0)
    row_count = options.scale_count(spec.row_count)
    total_row_count = row_count + options.scale_count(spec.test_row_count)
    spec = spec._replace(
        feature_count=options.scale_count(spec.feature_count, MIN_SCALED_FEATURE_COUNT)
    )
    labels = np.arange(total_row_count) % max(spec.class_count, 1)
    if spec.nonzeros_per_row:
        X = _generate_sparse_features(rng, spec, labels)
    else:
        X = _generate_dense_features(rng, spec, labels)
    y = labels.astype(float)
    if not spec.class_count:
        y = scale(X @ rng.standard_normal(spec.feature_count))
        y += np.sin(2 * y) + NOISE_DEVIATION * rng.standard_normal(total_row_count)
    held_out = (X[row_count:], y[row_count:]) if spec.test_row_count else (None, None)
    return Dataset(X[:row_count], y[:row_count], *held_out, origin=Origin.STAND_IN)
