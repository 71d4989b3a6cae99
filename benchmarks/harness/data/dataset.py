"""A data set in memory, and the lazy source that a case holds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np

# A NumPy array or a SciPy CSR matrix.
Matrix = Any

# Enough rows for a stable prediction time and accuracy.
TEST_ROW_COUNT = 4000
# Scaling stops here, where five folds of a few classes still have rows of each.
MIN_SCALED_ROW_COUNT = 200


class Origin(StrEnum):
    REAL = "real"
    GENERATED = "generated"  # The case is defined on generated data.
    STAND_IN = "stand-in"  # Generated in place of a real set that is missing.


@dataclass(frozen=True)
class DataOptions:
    directory: Path | None = None
    scale: float = 1.0

    def scale_count(self, count: int, minimum: int = MIN_SCALED_ROW_COUNT) -> int:
        return max(round(self.scale * count), min(count, minimum))


@dataclass(frozen=True)
class Dataset:
    """Training rows, and held-out rows if there are any. No row is in both."""

    X: Matrix
    y: np.ndarray
    X_test: Matrix | None = None
    y_test: np.ndarray | None = None
    has_labels: bool = False
    origin: Origin = Origin.GENERATED
    scale: float = 1.0
    prediction_row_count: int = TEST_ROW_COUNT

    def get_prediction_rows(self) -> Matrix:
        """Return the rows on which to time `predict`: training rows if need be."""
        X = self.X if self.X_test is None else self.X_test
        return X[: self.prediction_row_count]

    def transform_targets(self, function: Callable[[np.ndarray], Any]) -> "Dataset":
        y_test = None if self.y_test is None else function(self.y_test)
        return replace(self, y=function(self.y), y_test=y_test)

    def describe(self) -> dict[str, Any]:
        return {
            "origin": str(self.origin),
            "scale": self.scale,
            "shape": list(self.X.shape),
            "dtype": str(self.X.dtype),
            "held_out_row_count": 0 if self.y_test is None else len(self.y_test),
        }


@dataclass(frozen=True)
class DataSource:
    """A named data set that is read or generated only when its case runs."""

    name: str
    build_dataset: Callable[[DataOptions], Dataset]

    def load(self, options: DataOptions) -> Dataset:
        return replace(self.build_dataset(options), scale=options.scale)

    def transform(
        self, function: Callable[[Dataset], Dataset], suffix: str = ""
    ) -> "DataSource":
        return DataSource(
            self.name + suffix, lambda options: function(self.build_dataset(options))
        )


def define_generated_data(
    name: str, generate: Callable[..., Dataset], *args: Any, **kwargs: Any
) -> DataSource:
    """Return the source that calls `generate(data_options, *args, **kwargs)`."""
    return DataSource(name, lambda options: generate(options, *args, **kwargs))


def encode_labels(dataset: Dataset) -> Dataset:
    """Renumber the classes from 0, in the dtype of X, as aoclda requires.

    A held-out label that no training row has becomes -1.
    """
    classes = np.unique(dataset.y)

    def encode(y: np.ndarray) -> np.ndarray:
        indices = np.where(np.isin(y, classes), classes.searchsorted(y), -1)
        return indices.astype(dataset.X.dtype)

    return replace(dataset.transform_targets(encode), has_labels=True)


def merge_odd_classes(dataset: Dataset) -> Dataset:
    """Make a binary problem: the odd classes against the even ones."""
    return dataset.transform_targets(lambda y: y % 2)


def standardize_targets(dataset: Dataset) -> Dataset:
    mean, deviation = dataset.y.mean(), dataset.y.std()
    return dataset.transform_targets(lambda y: (y - mean) / deviation)
