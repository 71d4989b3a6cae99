"""The state that `partial_fit` keeps between chunks, and its updates.

For least squares, an R factor summarizes all rows so far, and the model is solved from
it exactly. Otherwise each chunk gets one epoch of stochastic steps.
"""

import copy
import math
from dataclasses import replace
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np

from .._base.types import Array
from .data.dataset import RFactor, merge_factors
from .data.design import DesignMatrix
from .data.used_columns import UsedColumns
from .fit import RegressionResult
from .objective.losses import ResidualLoss
from .objective.objective import Objective, convert_to_model, convert_to_point
from .objective.robust_scale import HUBER_THRESHOLD, compute_robust_scale
from .preconditioning.column_statistics import ColumnStatistics
from .preconditioning.factor import factorize_by_cholesky
from .preconditioning.preconditioner import Preconditioner, PreconditionerKind
from .preconditioning.problem import LinearProblem, make_problem
from .solvers.registry import REGRESSION_SOLVERS
from .solvers.settings import RegressionSettings
from .solvers.stochastic import EpochRunner, initialize_epoch_state

# The R factor of this number of features takes 128 MB.
_MAX_EXACT_FEATURES = 4000
# `fit` keeps its R factor for a later `partial_fit` only if it takes at most 8 MB.
_MAX_SAVED_FACTOR_ENTRIES = 2**20
# With fewer rows per feature, QR costs no more than Cholesky's method.
_MIN_CHOLESKY_ROWS_PER_FEATURE = 30
# A chunk of this size estimates the residual scale well enough to replace it.
_ROWS_FOR_FULL_SCALE_UPDATE = 100


class IncrementalState(TypedDict):
    """The estimator's `_memory`. Models are saved with this dict, so its keys stay."""

    shift: Array
    has_intercept: bool
    n_rows: int
    weight: float
    triangle: NotRequired[Array]  # The R factor.
    # The largest machine epsilon seen for each feature.
    precision: NotRequired[Array]
    # For stochastic steps: the columns' means and mean squares, and each target's
    # optimizer state ("progress") and residual scale ("scale").
    moments: NotRequired[Array]
    learners: NotRequired[list[dict[str, Any]]]


class EpochResult(NamedTuple):
    """One target's model after an epoch on a chunk, and its cost on that chunk."""

    model: Array
    cost: float
    objective: Objective
    divergence_message: str | None


def initialize_state(data: DesignMatrix) -> IncrementalState:
    """Return a state that has seen no rows."""
    return IncrementalState(
        shift=data.shift, has_intercept=data.has_intercept, n_rows=0, weight=0.0
    )


def build_state_after_fit(
    data: DesignMatrix, results: list[RegressionResult], used_columns: UsedColumns
) -> IncrementalState:
    """Summarize the rows that `fit` has solved. `data` has the `used_columns`."""
    state = initialize_state(data)
    state["n_rows"], state["weight"] = data.n_rows, _get_total_weight(data)
    state["shift"] = used_columns.expand_columns(data.shift)
    state["precision"] = used_columns.expand_columns(data.precision)
    columns, target_start = [result.columns for result in results], 1 + data.n_features
    ones = [float(data.has_intercept)]
    target_means = [statistics.target_means for statistics in columns]
    target_stds = [statistics.target_stds for statistics in columns]
    means = np.concatenate([ones, columns[0].mean, *target_means])
    squares = np.concatenate([ones, columns[0].rms, *target_stds]) ** 2
    squares[target_start:] += means[target_start:] ** 2
    state["moments"] = used_columns.expand_columns(np.array([means, squares]), offset=1)
    solved_datasets = [result.objective.data for result in results]
    rows = [dataset.R for dataset in solved_datasets if isinstance(dataset, RFactor)]
    max_height = _MAX_SAVED_FACTOR_ENTRIES / (used_columns.n_features + 2)
    if len(rows) == len(results) and len(rows[0]) <= max_height:
        # The targets share the features' columns, which do not depend on them.
        r_factor = np.hstack([rows[0], *(R[:, target_start:] for R in rows[1:])])
        state["triangle"] = used_columns.expand_columns(r_factor, offset=1)
    return state


def can_update_exactly(state: IncrementalState, settings: RegressionSettings) -> bool:
    """Return True if an R factor can represent all past and future rows."""
    has_history = "triangle" in state or not state["n_rows"]
    is_small = len(state["shift"]) <= _MAX_EXACT_FEATURES + 1
    is_stochastic = REGRESSION_SOLVERS[settings.solver].is_stochastic
    return has_history and is_small and settings.is_least_squares and not is_stochastic


def merge_chunk(
    state: IncrementalState, chunk: DesignMatrix
) -> tuple[IncrementalState, RFactor]:
    """Merge `chunk` into the R factor. Return the new state and that factor."""
    new_state, weight_fraction = _count_chunk(state, chunk)
    previous_factor = state.get("triangle", np.empty((0, 1 + len(chunk.shift))))
    new_state["triangle"] = merge_factors(
        math.sqrt(1 - weight_fraction) * previous_factor,
        math.sqrt(weight_fraction) * _compute_r_factor(chunk),
    )
    merged_data = replace(
        chunk.to_compressed(new_state["triangle"]),
        n_rows=new_state["n_rows"],
        precision=new_state["precision"],
    )
    new_state["moments"] = merged_data.compute_moments()
    return new_state, merged_data


def run_chunk_epoch(
    state: IncrementalState,
    chunk: DesignMatrix,
    settings: RegressionSettings,
    models: Array | None,
) -> tuple[IncrementalState, list[EpochResult]]:
    """Run one epoch on `chunk` for each target."""
    new_state, weight_fraction = _count_chunk(state, chunk)
    new_state.pop("triangle", None)
    moments = chunk.compute_moments()
    decayed_moments = (1 - weight_fraction) * state.get("moments", moments)
    new_state["moments"] = weight_fraction * moments + decayed_moments
    new_state["learners"] = optimizer_states = copy.deepcopy(state.get("learners", []))

    epoch_results = []
    for target, target_data in enumerate(chunk.split_targets()):
        columns = ColumnStatistics(
            target_data, new_state["moments"][:, chunk.get_column_indices(target)]
        )
        start = None
        if models is not None:
            start = convert_to_point(models[target], target_data.shift)
        problem = make_problem(
            Objective(target_data, settings.loss, settings.penalty),
            Preconditioner(PreconditionerKind.DIAGONAL, columns),
            start=start,
            learning_rate=settings.learning_rate,
            is_robust=settings.is_robust,
        )
        if target == len(optimizer_states):
            max_scale = problem.residual_scale
            scale = compute_robust_scale(target_data, problem.start, max_scale)
            scale = min(scale or max_scale, max_scale)
            optimizer_states.append(
                {"progress": initialize_epoch_state(problem.start), "scale": scale}
            )
        epoch_results.append(
            _run_epoch(optimizer_states[target], problem, settings, weight_fraction)
        )
    return new_state, epoch_results


def _compute_r_factor(chunk: DesignMatrix) -> Array:
    """Return an R factor without rank truncation, as later chunks may add rank."""
    if (
        chunk.n_targets == 1
        and chunk.n_rows >= _MIN_CHOLESKY_ROWS_PER_FEATURE * chunk.n_features
    ):
        factor = factorize_by_cholesky(chunk)
        if factor and len(factor.basis) == chunk.n_features:
            return factor.compute_r_factor(chunk.has_intercept)
    return chunk.compute_r_factor()


def _run_epoch(
    optimizer_state: dict[str, Any],
    problem: LinearProblem,
    settings: RegressionSettings,
    weight_fraction: float,
) -> EpochResult:
    data, scale = problem.data, optimizer_state["scale"]
    if settings.tunes_threshold or settings.loss.is_piecewise_linear:
        # A small chunk gives a noisy estimate of the scale, so it gets a small weight.
        update_weight = max(
            weight_fraction, min(data.n_rows / _ROWS_FOR_FULL_SCALE_UPDATE, 1)
        )
        chunk_scale = compute_robust_scale(data, problem.start, scale) or scale
        optimizer_state["scale"] = scale = scale + update_weight * (chunk_scale - scale)
    if settings.loss.is_piecewise_linear:  # Scale the steps by the robust scale.
        problem = replace(problem, residual_scale=scale, curvature=1 / scale)
    if settings.tunes_threshold:
        problem = problem.replace_loss(
            ResidualLoss(max_derivative=HUBER_THRESHOLD * scale)
        )

    runner, objective = EpochRunner(problem, settings), problem.objective
    # The cost of one chunk does not measure progress, so the rate decays with the total
    # weight seen.
    decay = math.sqrt(weight_fraction) if settings.is_adaptive else 1.0
    divergence_message = None
    with np.errstate(over="ignore", invalid="ignore"):
        final = objective.evaluate(runner.run_epoch(optimizer_state["progress"], decay))
        if settings.learning_rate is not None:
            initial_cost = objective.evaluate(problem.start).cost
            divergence_message = runner.detect_divergence(final.cost, initial_cost)
    if divergence_message and not (
        settings.stopping.may_diverge and math.isfinite(final.cost)
    ):
        raise ValueError(divergence_message)
    model = convert_to_model(final.point, data.shift)
    return EpochResult(model, final.cost + final.offset, objective, divergence_message)


def _get_total_weight(data: DesignMatrix) -> float:
    return data.total_weight * data.weight_unit


def _count_chunk(
    state: IncrementalState, data: DesignMatrix
) -> tuple[IncrementalState, float]:
    """Return the state with `data` counted, and its fraction of the total weight."""
    new_state = state.copy()
    new_state["n_rows"] += data.n_rows
    new_state["precision"] = np.maximum(data.precision, state.get("precision", 0.0))
    new_state["weight"] += _get_total_weight(data)
    return new_state, _get_total_weight(data) / new_state["weight"]
