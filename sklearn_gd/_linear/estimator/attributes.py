"""Convert the results of a fit to GDRegressor's attributes, warning and progress."""

from typing import Any

import numpy as np

from ..._base.progress import ProgressReporter
from ..._base.types import Array
from ..._optim.monitor import ConvergenceMonitor, StoppingRule
from ..._optim.status import Status
from ..data.dataset import Dataset
from ..data.used_columns import UsedColumns
from ..fit import RegressionResult, StepCallback
from ..incremental import EpochResult
from ..objective.objective import Objective, convert_to_model
from ..solvers.registry import REGRESSION_SOLVERS

# The attributes that only some fits set. A refit must remove stale ones.
OPTIONAL_ATTRIBUTES = (
    "best_iter_",
    "coef_path_",
    "distance_curve_",
    "epsilon_",
    "initial_coef_",
    "initial_intercept_",
    "intercept_path_",
    "validation_loss_curve_",
)
_STATUS_REMEDIES = {
    Status.STALLED: "raise tol",
    Status.TIME_LIMIT: "raise max_time",
    Status.ITERATION_LIMIT: "raise max_iter",
}


def build_model_attributes(models: Array, is_1d_target: bool) -> dict[str, Any]:
    """Split each target's [intercept, coefficients] into `coef_` and `intercept_`."""
    return {
        "coef_": _squeeze_targets(models[:, 1:].copy(), is_1d_target),
        "intercept_": _squeeze_targets(models[:, 0].copy(), is_1d_target),
    }


def build_fit_attributes(
    estimator: Any,
    results: list[RegressionResult],
    is_1d_target: bool,
    used_columns: UsedColumns,
) -> dict[str, Any]:
    costs = _stack_histories([result.costs for result in results])
    distances = _stack_histories([result.distances for result in results])
    models = used_columns.expand_columns(
        np.vstack([result.model for result in results]), offset=1
    )
    fitted = {
        **build_model_attributes(models, is_1d_target),
        **_build_epsilon_attribute(
            estimator, [result.objective for result in results], is_1d_target
        ),
        "converged_": all(result.status is Status.CONVERGED for result in results),
        "loss_curve_": costs.sum(axis=0),
        "distance_curve_": distances.max(axis=0),
        "n_iter_": costs.shape[1],
    }
    if estimator.early_stopping:
        curves = _stack_histories([result.validation_losses for result in results])
        best_iters = np.array([result.best_iter for result in results])
        fitted["validation_loss_curve_"] = curves.sum(axis=0)
        fitted["best_iter_"] = _squeeze_targets(best_iters, is_1d_target)
    if any(result.used_mean_shift for result in results):
        fitted["solver_"] = "cd"
    if estimator.store_path:
        paths = used_columns.expand_columns(
            _stack_histories([result.path for result in results]), offset=1
        )
        for name, value in build_model_attributes(paths[:, 0], is_1d_target).items():
            fitted[f"initial_{name}"] = value
        path = paths[0, 1:] if is_1d_target else paths[:, 1:].swapaxes(0, 1)
        fitted["coef_path_"], fitted["intercept_path_"] = path[..., 1:], path[..., 0]
    return fitted


def build_epoch_attributes(
    estimator: Any,
    epoch_results: list[EpochResult],
    previous_costs: Any,
    is_1d_target: bool,
) -> dict[str, Any]:
    """Return the fitted attributes after a stochastic `partial_fit`."""
    return {
        **build_model_attributes(
            np.array([result.model for result in epoch_results]), is_1d_target
        ),
        **_build_epsilon_attribute(
            estimator, [result.objective for result in epoch_results], is_1d_target
        ),
        "converged_": False,
        "loss_curve_": np.append(
            previous_costs, sum(result.cost for result in epoch_results)
        ),
        "n_iter_": len(previous_costs) + 1,
    }


def build_convergence_message(
    estimator: Any, results: list[RegressionResult], tol: float
) -> str | None:
    """Return the text of a ConvergenceWarning, or None if there should be none."""
    for result in results:
        if result.status is Status.DIVERGED:
            return result.divergence_message
    unconverged = [result for result in results if result.status in _STATUS_REMEDIES]
    if not unconverged or estimator.tol is None:
        return None
    worst = max(unconverged, key=lambda result: result.distance)
    remedies = [_STATUS_REMEDIES[worst.status]]
    if estimator.solver != "auto":
        remedies.append("use solver='auto'")
    if estimator.learning_rate != "auto":
        remedies.append("use learning_rate='auto'")
    distance_message = f"Its duality gap is {worst.distance:.2g} of the cost"
    if not REGRESSION_SOLVERS[estimator.solver_].handles_breakpoints:
        distance_message = (
            "Estimated from the gradient, its predictions differ from the "
            f"optimal ones by about {worst.distance:.2g} standard deviations of y"
        )
    return (
        f"GDRegressor's solver {estimator.solver_!r} {worst.status.value} at step "
        f"{estimator.n_iter_}. {distance_message}; tol is {tol:g}. To converge, "
        f"{' or '.join(remedies)}."
    )


def make_progress_callback(
    progress: ProgressReporter,
    data: Dataset,
    stopping: StoppingRule,
    is_1d_target: bool,
    used_columns: UsedColumns,
) -> StepCallback:
    """Start `progress`, and return a callback that reports each step as a task.

    In a snapshot, a target whose fit has not started predicts a constant.
    """
    models = np.zeros((data.n_targets, 1 + data.n_features))
    models[:, 0] = data.shift[data.n_features :]
    progress.begin_fit("step", data.n_targets * stopping.max_iter)

    def on_step(target: int, shift: Array, monitor: ConvergenceMonitor) -> bool:
        n_steps = len(monitor.costs)
        models[target] = convert_to_model(monitor.last_step.point, shift)
        fraction = n_steps / stopping.max_iter
        if stopping.min_iter < stopping.max_iter:
            fraction = max(fraction, monitor.completed_fraction)
        progress.report_status(
            (target + fraction) / len(models),
            f"loss {monitor.costs[-1]:.5g}, distance {monitor.distance:.0e}, "
            f"tol {monitor.tol:g}, step {n_steps}",
            ends_task=True,
            snapshot=lambda: build_model_attributes(
                used_columns.expand_columns(models, offset=1), is_1d_target
            ),
        )
        return progress.stop_requested

    return on_step


def _build_epsilon_attribute(
    estimator: Any, objectives: list[Objective], is_1d_target: bool
) -> dict[str, Any]:
    if estimator.loss != "huber":
        return {}
    thresholds = np.array([objective.loss.max_derivative for objective in objectives])
    return {"epsilon_": _squeeze_targets(thresholds, is_1d_target)}


def _squeeze_targets(values: Array, is_1d_target: bool) -> Any:
    """Drop the target axis if y was one-dimensional."""
    if not is_1d_target:
        return values
    return values[0] if values.ndim > 1 else values[0].item()


def _stack_histories(histories: list[Any]) -> Array:
    """Stack the targets' histories, padding each with its last entry."""
    if len(histories) == 1:
        return np.array(histories)
    steps = np.arange(max(map(len, histories)))
    return np.array(
        [
            np.asarray(history)[np.minimum(steps, len(history) - 1)]
            for history in histories
        ]
    )
