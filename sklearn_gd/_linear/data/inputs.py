"""Convert the user's X, in memory or in a Dask collection, to a `RowSource`."""

from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from ..._base.parallel.pool import WorkerPool
from ..._base.validation import check_sample_weight
from .sources import ArraySource, RowSource
from .validation import X_FORMAT, get_input_epsilon, is_dask, make_row_batch


def make_source(
    estimator: Any, X: Any, y: Any, weights: Any, workers: WorkerPool, reset: bool
) -> tuple[RowSource, bool]:
    """Validate the input. Return its source, and True if y is one-dimensional."""
    if is_dask(X):
        from . import dask_source  # Dask is optional.

        dask_source.check_features(estimator, X, reset)
        return dask_source.make_dask_source(X, y, weights), np.ndim(y) == 1
    precision = get_input_epsilon(X)
    check_options = {"y_numeric": True, "multi_output": True, **X_FORMAT}
    # The checks take a fifth of a small fit's time.
    check_options["skip_check_array"] = _can_skip_checks(X, y)
    X, y = validate_data(estimator, X, y, reset=reset, **check_options)
    if weights is not None:
        weights = check_sample_weight(weights, X.shape[0], allow_all_zero=not reset)
    return ArraySource(make_row_batch(X, y, weights, precision), workers), y.ndim == 1


def _can_skip_checks(X: Any, y: Any) -> bool:
    """Return True if scikit-learn's checks would return both arrays unchanged."""
    if not all(
        type(array) is np.ndarray and array.dtype.kind in "fiu" for array in (X, y)
    ):
        return False
    has_shape = X.ndim == 2 and X.size > 0 and y.shape == X.shape[:1]
    return has_shape and bool(np.isfinite(y).all())
