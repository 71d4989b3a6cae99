"""Load a real data set or its stand-in, then shuffle and preprocess it."""

from dataclasses import replace

import numpy as np
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from .catalog import CATALOG, read_dataset
from .dataset import TEST_ROW_COUNT, DataOptions, Dataset, DataSource, encode_labels
from .stand_ins import MAX_PIXEL_VALUE, generate_stand_in

PREPROCESSORS = {
    "raw": FunctionTransformer,
    "standardized": StandardScaler,
    "tf-idf": TfidfTransformer,
    "pixels": lambda: FunctionTransformer(lambda X: X / MAX_PIXEL_VALUE),
    "float32": lambda: FunctionTransformer(lambda X: X.astype("f4")),
    "dense": lambda: FunctionTransformer(lambda X: X.toarray()),
    "dense float32": lambda: FunctionTransformer(lambda X: X.toarray().astype("f4")),
}


def load_dataset(
    options: DataOptions, name: str, preprocessing: str, row_count: int | None
) -> Dataset:
    """Return `row_count` shuffled training rows, or all of them for None.

    The held-out rows are the official test set, or else the rows that `row_count`
    leaves over. If there are neither, the data set has no held-out rows.
    """
    spec = CATALOG[name]
    row_count = options.scale_count(row_count or spec.row_count)
    test_row_count = options.scale_count(TEST_ROW_COUNT)
    if options.directory and (path := options.directory / f"{name}.npz").exists():
        source = read_dataset(path)
    else:
        source = generate_stand_in(spec, options)
    rng = np.random.default_rng(0)
    rows, unused_rows = np.split(rng.permutation(len(source.y)), [row_count])
    preprocessor = PREPROCESSORS[preprocessing]()
    X = preprocessor.fit_transform(source.X[rows])
    dataset = Dataset(X, source.y[rows], origin=source.origin)
    if source.y_test is None:
        X_test, y_test, test_rows = source.X, source.y, unused_rows
    else:
        X_test, y_test = source.X_test, source.y_test
        test_rows = rng.permutation(len(y_test))
    if len(test_rows := test_rows[:test_row_count]):
        X_test = preprocessor.transform(X_test[test_rows])
        dataset = replace(dataset, X_test=X_test, y_test=y_test[test_rows])
    return encode_labels(dataset) if spec.class_count else dataset


def define_real_data(
    name: str, preprocessing: str = "raw", row_count: int | None = None
) -> DataSource:
    """Return the source for a data set of `CATALOG`."""
    return DataSource(
        f"{name}, {preprocessing}" + (f", {row_count:,} rows" if row_count else ""),
        lambda options: load_dataset(options, name, preprocessing, row_count),
    )
