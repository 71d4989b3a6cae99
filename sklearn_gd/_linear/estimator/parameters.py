"""Validate GDRegressor's parameters, and resolve them to the settings of a fit."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import check_array

from ..._base.types import Array
from ..._base.validation import (
    check_flag,
    check_n_jobs,
    check_number,
    check_option,
    check_verbose,
)
from ..._optim.monitor import StoppingRule
from ..data.sources import ArraySource, RowSource
from ..data.used_columns import UsedColumns
from ..objective.losses import LOSSES, Loss
from ..objective.penalty import Penalty
from ..solvers.interior_point import should_use_row_system
from ..solvers.registry import REGRESSION_SOLVERS, Capability, choose_solver
from ..solvers.settings import SCHEDULES, RegressionSettings

# tol="auto": the result matches a direct solver, for the cost of a few more steps.
_FULL_BATCH_TOL = 1e-10
# Sampling noise makes a tighter tolerance impractical for stochastic solvers.
_STOCHASTIC_TOL = 1e-2


def check_parameters(model: Any) -> None:
    check_number("alpha", model.alpha, 0, brackets="[)")
    check_number("l1_ratio", model.l1_ratio, 0, 1, brackets="[]")
    check_option("loss", model.loss, LOSSES)
    if not _is_auto(model.epsilon):
        ends = "()" if model.loss == "huber" else "[)"
        check_number("epsilon, unless 'auto',", model.epsilon, 0, brackets=ends)
    check_number("quantile", model.quantile, 0, 1)
    check_option("solver", model.solver, ["auto", *REGRESSION_SOLVERS])
    if not _is_auto(model.learning_rate):
        check_number("learning_rate, unless 'auto',", model.learning_rate, 0)
    check_number("momentum", model.momentum, 0, 1, brackets="[)")
    if not _is_auto(model.batch_size):
        check_number("batch_size, unless 'auto',", model.batch_size, 0, integer=True)
    check_option("schedule", model.schedule, SCHEDULES)
    check_number("max_iter", model.max_iter, 0, integer=True)
    if not (model.tol is None or _is_auto(model.tol)):
        check_number("tol, unless 'auto' or None,", model.tol, 0, brackets="[)")
    if model.max_time is not None:
        check_number("max_time, unless None,", model.max_time, 0, brackets="(]")
    check_number("validation_fraction", model.validation_fraction, 0, 1)
    check_number("n_iter_no_change", model.n_iter_no_change, 0, integer=True)
    for name in (
        "positive",
        "fit_intercept",
        "shuffle",
        "average",
        "early_stopping",
        "warm_start",
        "store_path",
    ):
        check_flag(name, getattr(model, name))
    check_n_jobs(model.n_jobs)
    check_verbose(model.verbose)


def _find_required_capabilities(
    model: Any, loss: Loss, is_dask: bool, is_incremental: bool
) -> Capability:
    has_schedule = model.schedule != "auto"
    is_required = {
        Capability.L1: model.alpha * model.l1_ratio,
        Capability.POSITIVE: model.positive,
        Capability.SMOOTH_LOSS: model.loss != "squared_error"
        and not loss.is_piecewise_linear,
        Capability.PIECEWISE_LINEAR_LOSS: loss.is_piecewise_linear,
        Capability.LEARNING_RATE: not _is_auto(model.learning_rate),
        Capability.MOMENTUM: model.momentum,
        Capability.BATCHES: has_schedule
        or model.average
        or not _is_auto(model.batch_size),
        Capability.DASK: is_dask,
        Capability.PARTIAL_FIT: is_incremental,
    }
    return Capability(
        sum(capability.value for capability, value in is_required.items() if value)
    )


def make_settings(
    model: Any,
    source: RowSource,
    rng: np.random.RandomState,
    deadline: float,
    is_incremental: bool = False,
    used_columns: UsedColumns | None = None,
) -> RegressionSettings:
    """Resolve the parameters for `source`, which holds X's `used_columns`."""
    loss, penalty = make_loss(model, model.epsilon), make_penalty(model)
    if used_columns is not None and np.ndim(penalty.factors):
        penalty = replace(penalty, factors=used_columns.select_columns(penalty.factors))
    in_memory = isinstance(source, ArraySource)
    required = _find_required_capabilities(model, loss, not in_memory, is_incremental)
    n_rows = len(source.get_labels().y) if in_memory else math.inf
    has_row_system = should_use_row_system(penalty, n_rows, source.n_features)
    name = choose_solver(
        model.solver, required, n_rows, source.n_features, has_row_system
    )
    solver = REGRESSION_SOLVERS[name]
    tol = _STOCHASTIC_TOL if solver.is_stochastic else _FULL_BATCH_TOL
    if not (model.tol is None or _is_auto(model.tol)):
        tol = float(model.tol)
    min_iter = model.max_iter if model.tol is None else solver.min_iter
    batch_size = None if _is_auto(model.batch_size) else int(model.batch_size)
    return RegressionSettings(
        solver=name,
        loss=loss,
        tunes_threshold=model.loss == "huber" and _is_auto(model.epsilon),
        penalty=penalty,
        learning_rate=_parse_optional_float(model.learning_rate),
        momentum=float(model.momentum),
        batch_size=batch_size,
        schedule=model.schedule,
        shuffle=model.shuffle,
        average=model.average,
        rng=rng,
        stopping=StoppingRule(
            tol,
            min_iter,
            model.max_iter,
            deadline,
            model.n_iter_no_change,
            model.store_path,
            may_diverge=model.tol is None,
        ),
    )


def can_shift_targets(model: Any) -> bool:
    """Return True if a constant may be subtracted from y under the model's loss."""
    return make_loss(model, model.epsilon).is_translation_invariant


def make_loss(model: Any, epsilon: float | str) -> Loss:
    return LOSSES[model.loss](_parse_optional_float(epsilon), float(model.quantile))


def make_penalty(model: Any) -> Penalty:
    alpha, l1_ratio = float(model.alpha), float(model.l1_ratio)
    factors = _check_penalty_factors(model.penalty_factor, model.n_features_in_)
    l1, l2 = alpha * l1_ratio, alpha * (1 - l1_ratio)
    return Penalty(l1, l2, bool(model.positive), factors)


def _check_penalty_factors(penalty_factor: Any, n_features: int) -> Array | float:
    if penalty_factor is None:
        return 1.0
    if np.shape(penalty_factor) != (n_features,):
        raise ValueError(
            f"penalty_factor must hold one number for each of the {n_features} "
            f"features; got shape {np.shape(penalty_factor)}."
        )
    factors = check_array(
        penalty_factor, ensure_2d=False, dtype=np.float64, input_name="penalty_factor"
    )
    if factors.min() < 0:
        raise ValueError(
            f"penalty_factor must be non-negative; got {factors.min():g} at index "
            f"{factors.argmin()}."
        )
    return factors


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _parse_optional_float(value: Any) -> float | None:
    return None if _is_auto(value) else float(value)
