"""A row source for Dask collections. Each worker reads its chunks as an ArraySource.

Only the sums are transferred. Dask's scheduler recomputes the results of a lost worker.
"""

import copy
import functools
import itertools
from collections.abc import Callable
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_X_y
from sklearn.utils.validation import validate_data

from ..._base.parallel.pool import WorkerPool
from ..._base.types import Array
from ..._base.validation import check_sample_weight
from .sources import (
    ArraySource,
    CombineFunction,
    DataSummary,
    RowBatch,
    select_with_precision,
    split_by_weights,
    stack_batches,
)
from .validation import (
    X_FORMAT,
    get_input_epsilon,
    is_dask,
    make_row_batch,
    predict_rows,
)

# Partial sums per reduction task. This bounds a task's memory in a shallow tree.
_REDUCTION_FAN_IN = 8
# Impure regardless of Dask's configuration, or two passes could get the same task keys.
_delayed = functools.partial(dask.delayed, pure=False)


class DaskSource:
    """A list of chunks. Each is a delayed `RowBatch`, or None if it is empty."""

    def __init__(self, chunks: list[Any], n_features: int) -> None:
        self._chunks, self.n_features = chunks, n_features

    def get_labels(self) -> RowBatch:
        return stack_batches(*filter(None, self._chunk_labels))

    def replace_labels(self, y: Array, weights: Array | None) -> Self:
        lengths = [len(rows.y) if rows else 0 for rows in self._chunk_labels]
        offsets = itertools.accumulate(lengths, initial=0)
        labels = RowBatch(y[:, :0], y, weights)
        replace_labels = _delayed(_replace_labels)
        chunks = [
            replace_labels(chunk, *labels.slice_rows(slice(*bounds))[1:3])
            for chunk, bounds in zip(
                self._chunks, itertools.pairwise(offsets), strict=True
            )
        ]
        return type(self)(chunks, self.n_features)

    def select_columns(self, features: Array) -> Self:
        chunks = self._map_chunks(
            lambda chunk: select_with_precision(chunk.rows, features)
        )
        return type(self)(chunks, len(features))

    @functools.cached_property
    def _chunk_labels(self) -> list[RowBatch | None]:
        return dask.compute(*self._map_chunks(ArraySource.get_labels))

    def summarize(self) -> DataSummary:
        summaries = list(
            filter(None, dask.compute(*self._map_chunks(ArraySource.summarize)))
        )
        if not summaries:
            raise ValueError("X has 0 rows; expected at least 1.")
        largest_summary = max(summaries, key=lambda summary: summary.total_weight)
        return largest_summary._replace(
            is_fully_stored=np.all(
                [summary.is_fully_stored for summary in summaries], axis=0
            ),
            n_stored=sum(summary.n_stored for summary in summaries),
            precision=np.max([summary.precision for summary in summaries], axis=0),
            n_rows=sum(summary.n_rows for summary in summaries),
            n_entries=sum(summary.n_entries for summary in summaries),
            largest_weight=max(summary.largest_weight for summary in summaries),
            total_weight=sum(summary.total_weight for summary in summaries),
        )

    def reduce_blocks(
        self,
        function: Callable[[RowBatch], Array],
        combine: CombineFunction,
        height: float,
    ) -> Array:
        partial_results = self._map_chunks(
            lambda chunk: chunk.reduce_blocks(function, combine, height)
        )
        merge = _delayed(functools.partial(_merge_results, combine))
        while len(partial_results) > 1:
            starts = range(0, len(partial_results), _REDUCTION_FAN_IN)
            partial_results = [
                merge(*partial_results[start : start + _REDUCTION_FAN_IN])
                for start in starts
            ]
        return partial_results[0].compute()

    def split_validation(self, fraction: float, seed: int) -> tuple[Self, Self]:
        splits = [
            dask.delayed(_split_chunk)(chunk, fraction, (seed, chunk_index))
            for chunk_index, chunk in enumerate(self._chunks)
        ]
        training, validation = (
            [split_pair[side] for split_pair in splits] for side in (0, 1)
        )
        source_class, n_features = type(self), self.n_features
        return source_class(training, n_features), source_class(validation, n_features)

    def _map_chunks(self, function: Callable[[ArraySource], Any]) -> list[Any]:
        """Apply `function` to each chunk, on one thread, as Dask uses every core."""
        task = _delayed(lambda rows: rows and function(ArraySource(rows, WorkerPool())))
        return [task(chunk) for chunk in self._chunks]


def check_features(estimator: BaseEstimator, X: Any, reset: bool) -> None:
    """Record or check the number and names of the features, without reading data."""
    if X.ndim != 2:
        raise ValueError(f"X has {X.ndim} dimensions; expected 2.")
    is_array = isinstance(X, da.Array)
    empty = np.empty((0, X.shape[1])) if is_array else X.columns.to_frame().T
    validate_data(estimator, empty, reset=reset, skip_check_array=True)


def make_dask_source(X: Any, y: Any, weights: Any) -> DaskSource:
    """Align each chunk of X with the same rows of y and `weights`."""
    label_collections = [y] if weights is None else [y, weights]
    collections = [X, *label_collections]
    are_frames = all(
        is_dask(collection) and not isinstance(collection, da.Array)
        for collection in collections
    )
    if are_frames and all(
        collection.npartitions == X.npartitions for collection in label_collections
    ):
        delayed_chunks = [_get_partitions(collection) for collection in collections]
    else:
        arrays = [_convert_to_array(collection) for collection in collections]
        if len({len(array) for array in arrays}) > 1:
            lengths = [len(array) for array in arrays]
            raise ValueError(
                f"X, y and sample_weight have unequal lengths: {lengths}; expected "
                "the same length for each."
            )
        delayed_chunks = [
            array.rechunk((arrays[0].chunks[0], *array.shape[1:])).to_delayed().ravel()
            for array in arrays
        ]
    precision = get_input_epsilon(X)
    chunks = [
        dask.delayed(_check_chunk)(precision, *arguments)
        for arguments in zip(*delayed_chunks, strict=True)
    ]
    return DaskSource(chunks, X.shape[1])


def predict_chunks(X: Any, coef: Array, intercept: Array | float) -> da.Array:
    """Return the predictions as a lazy array with the row chunks of X."""
    array = X if isinstance(X, da.Array) else X.to_dask_array()
    array = array.rechunk({1: -1}) if array.numblocks[1] > 1 else array
    output_layout: dict[str, Any] = {"drop_axis": 1}
    if coef.ndim > 1:
        output_layout = {"chunks": (array.chunks[0], len(coef))}
    function = functools.partial(_predict_chunk, coef=coef, intercept=intercept)
    return array.map_blocks(function, meta=np.empty((0,) * coef.ndim), **output_layout)


def score_chunks(source: DaskSource, coef: Array, intercept: Array | float) -> float:
    """Return R^2, as `r2_score` does, from sums over the chunks."""
    summary = source.summarize()
    center = summary.center[source.n_features :]
    if len(center) != np.size(intercept):
        raise ValueError(
            f"y has {len(center)} targets; expected {np.size(intercept)}, as in fit."
        )

    def compute_sums(rows: RowBatch) -> Array:
        errors = rows.y - predict_rows(rows.X, np.atleast_2d(coef), intercept)
        terms = np.array([errors**2, rows.y - center, (rows.y - center) ** 2])
        return rows.get_weights() @ terms

    mean_squared_error, mean, mean_square = (
        source.reduce_blocks(compute_sums, np.add, summary.n_rows)
        / summary.total_weight
    )
    variance = mean_square - mean**2
    unexplained = np.divide(
        mean_squared_error,
        variance,
        out=np.sign(mean_squared_error),
        where=variance > 0,
    )
    return float(1 - unexplained.mean())


def _get_partitions(frame: Any) -> list[Any]:
    """Return delayed partitions. Full graph optimization could merge them."""
    return frame.simplify().to_delayed(optimize_graph=False)


def _convert_to_array(collection: Any) -> da.Array:
    if not is_dask(collection):
        return da.from_array(np.asarray(collection))
    if not isinstance(collection, da.Array):
        collection = collection.to_dask_array()
    has_known_length = not np.isnan(collection.shape[0])
    return collection if has_known_length else collection.copy().compute_chunk_sizes()


def _check_chunk(
    precision: Array | float, X: Any, y: Any, weights: Any = None
) -> RowBatch | None:
    if X.shape[0] == len(y) == 0:
        return None
    X, y = check_X_y(X, y, y_numeric=True, multi_output=True, **X_FORMAT)
    if weights is not None:
        weights = check_sample_weight(weights, X.shape[0], allow_all_zero=True)
    return make_row_batch(X, y, weights, precision)


def _replace_labels(
    rows: RowBatch | None, y: Array, weights: Array | None
) -> RowBatch | None:
    return rows and rows._replace(y=y, weights=weights)


def _merge_results(combine: CombineFunction, *partial_results: Any) -> Any:
    results = [result for result in partial_results if result is not None] or [None]
    # Copy, because `combine` may overwrite its first argument and a task may be rerun.
    return functools.reduce(combine, results[1:], copy.copy(results[0]))


def _split_chunk(rows: RowBatch | None, fraction: float, seed: Any) -> tuple[Any, Any]:
    return split_by_weights(rows, fraction, seed) if rows else (None, None)


def _predict_chunk(X: Any, coef: Array, intercept: Array | float) -> Array:
    # A filter can leave a chunk empty.
    X = check_array(X, ensure_min_samples=0, **X_FORMAT)
    return predict_rows(X if X.shape[0] else X.astype(float), coef, intercept)
