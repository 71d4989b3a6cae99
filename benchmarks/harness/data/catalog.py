"""The real data sets: their shapes, and their format on disk.

NAME.npz holds `X` and `y`, and `X_test` and `y_test` if there is an official split. A
sparse set holds CSR's `data`, `indices`, `indptr` and `shape` in place of `X`, and the
same with the prefix "test_" in place of `X_test`.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .dataset import Dataset, Matrix, Origin

_CSR_ARRAYS = ("data", "indices", "indptr")


class DatasetSpec(NamedTuple):
    row_count: int
    test_row_count: int
    feature_count: int
    class_count: int  # 0 for regression.
    # The remaining fields only shape the generated stand-in.
    feature_kind: str = "numeric"  # Or "pixels", "embedding", "binary" or "counts".
    nonzeros_per_row: int = 0  # The approximate mean, for a sparse set.


CATALOG = {
    "svmguide1": DatasetSpec(3089, 4000, 4, 2),
    "magic04": DatasetSpec(19_020, 0, 10, 2),
    "adult": DatasetSpec(30_162, 15_060, 104, 2),
    "a9a": DatasetSpec(32_561, 16_281, 123, 2, "binary", 14),
    "w8a": DatasetSpec(49_749, 0, 300, 2, "binary", 12),
    "sms_spam": DatasetSpec(5574, 0, 8713, 2, "counts", 13),
    "reuters_r8": DatasetSpec(5485, 2189, 19_982, 8, "counts", 60),
    "pendigits": DatasetSpec(7494, 3498, 16, 10),
    "fashion20k": DatasetSpec(20_000, 4000, 784, 10, "pixels"),
    "debian_words": DatasetSpec(55_700, 4000, 53_398, 51, "counts", 11),
    "debian_minilm": DatasetSpec(20_000, 2000, 384, 51, "embedding"),
    "california": DatasetSpec(20_433, 0, 8, 0),
    "casp": DatasetSpec(45_730, 0, 9, 0),
    "power_plant": DatasetSpec(9568, 0, 4, 0),
    "naval": DatasetSpec(11_934, 0, 16, 0),
    "bike_hour": DatasetSpec(17_379, 0, 58, 0),
    "kc_house": DatasetSpec(21_613, 0, 87, 0),
    "insteval": DatasetSpec(73_421, 0, 4126, 0, "binary", 6),
}


def read_dataset(path: Path) -> Dataset:
    """Read an archive, in float64."""
    with np.load(path) as archive:

        def read_matrix(dense_key: str, sparse_prefix: str) -> Matrix:
            if dense_key in archive:
                return archive[dense_key].astype(float)
            arrays = tuple(archive[sparse_prefix + key] for key in _CSR_ARRAYS)
            shape = tuple(archive[sparse_prefix + "shape"])
            return sparse.csr_matrix(arrays, shape, dtype=float)

        X, y = read_matrix("X", ""), archive["y"].astype(float)
        if "y_test" not in archive:
            return Dataset(X, y, origin=Origin.REAL)
        X_test, y_test = read_matrix("X_test", "test_"), archive["y_test"].astype(float)
        return Dataset(X, y, X_test, y_test, origin=Origin.REAL)


def write_dataset(dataset: Dataset, path: Path) -> None:
    arrays = {}
    for X, y, suffix, sparse_prefix in [
        (dataset.X, dataset.y, "", ""),
        (dataset.X_test, dataset.y_test, "_test", "test_"),
    ]:
        if X is None:
            continue
        arrays["y" + suffix] = y
        if sparse.issparse(X):
            keys = (*_CSR_ARRAYS, "shape")
            arrays |= {sparse_prefix + key: getattr(X.tocsr(), key) for key in keys}
        else:
            arrays["X" + suffix] = X
    # An interrupted write must not leave a file that looks complete.
    temporary_path = path.with_suffix(".partial.npz")
    np.savez_compressed(temporary_path, **arrays)
    temporary_path.replace(path)
