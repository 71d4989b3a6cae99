"""Generated data sets. Published figures depend on their seeds and constants."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.datasets import make_blobs, make_classification
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import scale

from .dataset import TEST_ROW_COUNT, DataOptions, Dataset, Matrix, encode_labels

# Each predicted row takes a vote from every class pair, so fewer rows are predicted.
MANY_CLASS_PREDICTION_ROW_COUNT = 1000
# Scaling stops here, where a warm-up still has the 40 rows that it needs.
MIN_SCALED_CLASS_COUNT = 20
# Scaling stops here, which is twice the minimum row count, so wide data stays wide.
MIN_SCALED_WIDE_FEATURE_COUNT = 400
# Scaling stops here, which is half the minimum row count, so tall data stays tall.
MIN_SCALED_TALL_FEATURE_COUNT = 100


def scale_shape(
    options: DataOptions, row_count: int, feature_count: int
) -> tuple[int, int]:
    is_wide = feature_count > row_count
    minimum = (
        MIN_SCALED_WIDE_FEATURE_COUNT if is_wide else MIN_SCALED_TALL_FEATURE_COUNT
    )
    return options.scale_count(row_count), options.scale_count(feature_count, minimum)


def _hold_out_last_rows(X: Matrix, y: np.ndarray, row_count: int) -> Dataset:
    return Dataset(X[:row_count], y[:row_count], X[row_count:], y[row_count:])


def generate_classification(
    options: DataOptions, row_count: int, feature_count: int, **parameters: Any
) -> Dataset:
    row_count = options.scale_count(row_count)
    X, y = make_classification(
        row_count + options.scale_count(TEST_ROW_COUNT),
        feature_count,
        **{"n_informative": feature_count // 2, "random_state": 0, **parameters},
    )
    return encode_labels(_hold_out_last_rows(X, y, row_count))


def generate_tall_classification(options: DataOptions, row_count: int) -> Dataset:
    """Return 54 standardized float32 features, with 2% of the labels randomized."""
    X, y = make_classification(
        options.scale_count(row_count),
        54,
        n_informative=20,
        flip_y=0.02,
        random_state=0,
    )
    return encode_labels(Dataset(scale(X).astype("f4"), y))


def generate_many_classes(
    options: DataOptions, class_count: int, rows_per_class: int
) -> Dataset:
    class_count = options.scale_count(class_count, MIN_SCALED_CLASS_COUNT)
    X, y = make_blobs(
        class_count * rows_per_class,
        20,
        centers=class_count,
        cluster_std=4,
        random_state=0,
    )
    dataset = Dataset(X, y, prediction_row_count=MANY_CLASS_PREDICTION_ROW_COUNT)
    return encode_labels(dataset)


def sample_zipf_words(
    rng: np.random.Generator, row_count: int, feature_count: int, word_count: int
) -> np.ndarray:
    """Return word indices of shape (row_count, word_count)."""
    frequencies = 1 / np.arange(1, feature_count + 1)
    probabilities = frequencies / frequencies.sum()
    return rng.choice(feature_count, (row_count, word_count), p=probabilities)


def count_words(words: np.ndarray, feature_count: int) -> Matrix:
    rows = np.repeat(np.arange(len(words)), words.shape[1])
    entries = np.ones(words.size), (rows, words.ravel())
    return sparse.csr_matrix(entries, (len(words), feature_count))


def compute_tfidf(words: np.ndarray, feature_count: int) -> Matrix:
    return TfidfTransformer().fit_transform(count_words(words, feature_count))


def generate_documents(
    options: DataOptions, row_count: int, feature_count: int, word_count: int
) -> Dataset:
    """Return tf-idf rows, labeled by a random linear function with 30% noise."""
    rng = np.random.default_rng(0)
    row_count, feature_count = scale_shape(options, row_count, feature_count)
    total_row_count = row_count + options.scale_count(TEST_ROW_COUNT)
    words = sample_zipf_words(rng, total_row_count, feature_count, word_count)
    X = compute_tfidf(words, feature_count)
    scores = scale(X @ rng.standard_normal(feature_count))
    y = scores + 0.3 * rng.standard_normal(total_row_count) > 0
    return encode_labels(_hold_out_last_rows(X, y, row_count))


def generate_multiclass_documents(
    options: DataOptions, row_count: int, feature_count: int, class_count: int
) -> Dataset:
    """Return documents of 80 words, labeled by the largest of some linear functions."""
    dataset = generate_documents(options, row_count, feature_count, word_count=80)
    weights = np.random.default_rng(0).normal(size=(dataset.X.shape[1], class_count))
    y = (dataset.X @ weights).argmax(axis=1)
    return encode_labels(replace(dataset, y=y, X_test=None, y_test=None))


def generate_hashed_features(
    options: DataOptions, row_count: int, feature_count: int, nonzeros_per_row: int
) -> Dataset:
    """Return very sparse rows with random labels."""
    rng = np.random.default_rng(0)
    shape = scale_shape(options, row_count, feature_count)
    rows = np.arange(shape[0]).repeat(nonzeros_per_row)
    columns = rng.integers(shape[1], size=len(rows))
    X = sparse.csr_matrix((rng.random(len(rows)), (rows, columns)), shape)
    return encode_labels(Dataset(X, rng.integers(2, size=shape[0])))


def generate_correlated_regression(
    options: DataOptions, row_count: int, feature_count: int
) -> Dataset:
    """Return correlated adjacent columns, of scales 0.01 to 100 and means near 10."""
    rng = np.random.default_rng(0)
    row_count, feature_count = scale_shape(options, row_count, feature_count)
    total_row_count = row_count + options.scale_count(TEST_ROW_COUNT)
    X = rng.standard_normal((total_row_count, feature_count))
    for chunk in np.array_split(X, 100):  # Chunks keep the temporary array small.
        chunk[:, 1:] += 0.9 * chunk[:, :-1]
    y = X @ rng.standard_normal(feature_count) + rng.standard_normal(total_row_count)
    X *= np.geomspace(0.01, 100, feature_count)
    X += rng.normal(10, 1, feature_count)
    return _hold_out_last_rows(X, y, row_count)


def generate_sparse_signal(
    options: DataOptions, row_count: int, feature_count: int, informative_count: int
) -> Dataset:
    """Return adjacent columns of correlation 0.6, and a signal-to-noise ratio of 3."""
    rng = np.random.default_rng(0)
    row_count, feature_count = scale_shape(options, row_count, feature_count)
    columns = rng.standard_normal((feature_count, row_count))
    for index in range(1, feature_count):
        columns[index] = 0.6 * columns[index - 1] + 0.8 * columns[index]
    coef = rng.standard_normal(informative_count)
    signal = coef @ rng.permutation(columns)[:informative_count]
    noise = signal.std() / 3 * rng.standard_normal(row_count)
    return Dataset(columns.T.copy(), signal + noise)
