"""Score paths of penalties on every fold."""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .._base.model_selection.fold_errors import (
    FoldErrors,
    SearchAborted,
    unwrap_aborted,
)
from .._base.parallel.pool import WorkerPool
from .._base.progress import ProgressReporter, make_fit_counter
from .._base.types import Array
from .data.design import DesignMatrix, add_into
from .data.folds import WeightedFolds
from .data.sources import RowBatch
from .fit import choose_preconditioner_for_solver
from .objective.losses import SQUARED_ERROR, Loss
from .objective.objective import convert_to_point, make_residual_combinations
from .path import solve_path
from .preconditioning.column_statistics import FLOAT64_EPSILON
from .preconditioning.preconditioner import (
    Preconditioner,
    PreconditionerKind,
    build_preconditioner,
)
from .preconditioning.row_factor import RowFactor
from .solvers.settings import RegressionSettings

# Maps (fold index, validation rows, models by alpha and target) to a score per alpha.
PathScorer = Callable[[int, DesignMatrix, Array], Array]

# A score from a Gram matrix with a larger relative error is recomputed from the rows.
_MAX_GRAM_SCORE_ERROR = 1e-9
# Smaller fits spend their time in Python, where the GIL serializes threads.
_MIN_THREADED_FEATURES = 200
# A block's predictions, for all alphas, take at most 8 MB.
_MAX_PREDICTION_ENTRIES = 2**20


class PathScores(NamedTuple):
    """The results of a search. Each has the shape (n_paths, n_alphas, n_folds)."""

    scores: Array
    fit_times: Array  # A path's time, divided evenly among its fits.
    score_times: Array
    converged: Array


def prepare_folds(
    folds: WeightedFolds, paths: list[RegressionSettings]
) -> DesignMatrix:
    """Precompute what the folds of `paths` can share, and return all rows."""
    data = folds.get_all_rows()
    if any(
        choose_preconditioner_for_solver(data, settings, is_shared=True)
        is PreconditionerKind.CHOLESKY
        for settings in paths
    ):
        folds.precompute_cell_grams()
    return folds.get_all_rows()


def cross_validate(
    folds: WeightedFolds,
    paths: list[RegressionSettings],
    grids: Array,
    scorers: Sequence[PathScorer] | None,
    errors: FoldErrors,
    workers: WorkerPool,
    progress: ProgressReporter | None,
) -> tuple[PathScores, Preconditioner | None]:
    """Fit and score each path on each fold, by default by its loss.

    If a preconditioner of all rows was built, it is returned for the final fit.
    """
    data, shared_preconditioner = folds.get_all_rows(), None
    kinds = {
        choose_preconditioner_for_solver(data, path, is_shared=True) for path in paths
    }
    if kinds == {PreconditionerKind.ROW_CHOLESKY} and not scorers:
        shared_preconditioner = build_preconditioner(
            PreconditionerKind.ROW_CHOLESKY, data, grids.min()
        )
        if isinstance(shared_preconditioner.factor, RowFactor):
            folds = _rotate_to_row_space(folds, shared_preconditioner.factor, workers)

    tasks = list(itertools.product(range(len(paths)), range(len(folds))))
    count_fit = make_fit_counter(progress, grids.size * len(folds) * data.n_targets)

    def report_fit() -> None:
        try:
            workers.raise_if_cancelled()
            count_fit()
        except Exception as error:  # From a callback, or from another thread.
            raise SearchAborted(error) from None

    def run_task(task: tuple[int, int]) -> Array:
        path_index, fold_index = task
        settings, alphas = paths[path_index], grids[path_index]
        path, scores = None, np.full(len(alphas), errors.error_score)
        start = time.perf_counter()
        with errors.catch_failure(fold_index, "fit"):
            path = solve_path(
                folds.get_training_rows(fold_index), settings, alphas, report_fit
            )
        fit_end = time.perf_counter()
        if path is not None:
            with errors.catch_failure(fold_index, "scoring"):
                validation = folds.get_validation_rows(fold_index)
                if scorers:
                    scores = scorers[path_index](fold_index, validation, path.models)
                else:
                    scores = _score_by_loss(settings, validation, path.models)
        times = np.diff([start, fit_end, time.perf_counter()]) / len(alphas)
        converged = True if path is None else path.converged
        return np.array(np.broadcast_arrays(scores, *times, converged))

    is_small = (
        data.precomputed_gram is not None and data.n_features < _MIN_THREADED_FEATURES
    )
    with unwrap_aborted():
        results = np.array(
            [*map(run_task, tasks)] if is_small else workers.map(run_task, tasks)
        )
    shape = len(paths), len(folds), len(PathScores._fields), -1
    by_field = results.reshape(shape).transpose(2, 0, 3, 1)
    return PathScores(*by_field), shared_preconditioner


def _rotate_to_row_space(
    folds: WeightedFolds, factor: RowFactor, workers: WorkerPool
) -> WeightedFolds:
    """Rotate wide features into the row space, which has at most n_rows dimensions.

    A uniform L2 penalty and all predictions are invariant under rotation.
    """
    weight_fractions = folds.weight_fractions
    rows = np.flatnonzero(weight_fractions)
    X = np.zeros((len(weight_fractions), len(factor.upper)))
    X[rows] = factor.get_reduced_rows() / np.sqrt(weight_fractions[rows, None])
    return folds.replace_features(X, workers)


def _score_by_loss(
    settings: RegressionSettings, validation: DesignMatrix, models: Array
) -> Array:
    """Return minus the loss averaged over targets; for squared error, minus the MSE."""
    losses = []
    for target, target_data in enumerate(validation.split_targets()):
        combinations = make_residual_combinations(
            convert_to_point(models[:, target], target_data.shift)
        )
        if settings.is_least_squares:
            losses.append(_compute_mean_squares(target_data, combinations))
        else:
            losses.append(
                _compute_mean_losses(
                    target_data, settings.validation_loss, combinations
                )
            )
    return -np.mean(losses, axis=0)


def _compute_mean_squares(data: DesignMatrix, combinations: Array) -> Array:
    """Use the Gram matrix if it is known and accurate enough, or else read the rows."""
    if (gram := data.precomputed_gram) is not None:
        squares = np.vecdot(combinations.T, combinations.T @ gram)
        rounding_errors = (
            FLOAT64_EPSILON * (np.sqrt(gram.diagonal()) @ np.abs(combinations)) ** 2
        )
        if (rounding_errors <= _MAX_GRAM_SCORE_ERROR * squares).all():
            return squares
    return 2 * _compute_mean_losses(data, SQUARED_ERROR, combinations)


def _compute_mean_losses(data: DesignMatrix, loss: Loss, combinations: Array) -> Array:
    (active_features,) = combinations[1:-1].any(axis=1).nonzero()
    if 2 * len(active_features) < data.n_features:
        data = data.select_columns(active_features)
        combinations = combinations[np.r_[0, 1 + active_features, -1]]
    layout, points = data.layout, combinations.copy()
    points[-1] = 0  # The product with a block is then the prediction.

    def compute_sums(rows: RowBatch) -> Array:
        rows = rows.drop_zero_weights()
        y = layout.get_shifted_target(rows)[:, None]
        predictions = layout.build_unweighted_block(rows) @ points
        return layout.get_relative_weights(rows) @ loss.compute_values(y, predictions)

    height = min(data.block_height, _MAX_PREDICTION_ENTRIES / combinations.shape[1])
    return data.reduce_rows(compute_sums, add_into, max(height, 1)) / data.total_weight
