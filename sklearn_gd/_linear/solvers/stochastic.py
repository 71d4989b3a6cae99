"""Stochastic gradient descent and Adam: rates, schedules and epochs."""

import functools
import math
from collections.abc import Iterator
from typing import Any, TypedDict

import numpy as np
from scipy import sparse

from ..._base.types import Array
from ..._optim.monitor import ConvergenceMonitor, EvaluatedPoint
from ..._optim.status import Status
from ..data.dataset import RFactor
from ..data.design import DesignMatrix
from ..data.layout import CompiledBlock, is_readable
from ..data.sources import STREAMED_BLOCK_ENTRIES, ArraySource, RowBatch
from ..preconditioning.coordinates import densify_axes
from ..preconditioning.problem import LinearProblem
from . import epoch, newton
from .proximal import take_proximal_step
from .settings import RegressionSettings

# With preconditioning, more steps in an epoch do not speed up convergence.
_STEPS_PER_EPOCH = 64
# Adam's step length is about its rate, which is this fraction of the residual scale.
_ADAM_RATE = 0.03
# Kingma and Ba's guard against division by zero.
_ADAM_EPSILON = 1e-8
# The automatic rate is this fraction of the stable rate, as a safety margin.
_STABLE_RATE_FRACTION = 0.75
# The margin also covers this relative error in the largest curvature.
_CURVATURE_ACCURACY = 0.05
# SGDRegressor's default power_t.
_INVSCALING_POWER = 0.25
# An adaptive rate halves after an epoch that does not lower the cost. Otherwise it
# grows by this factor, so that sampling noise alone does not drive it to zero.
_RATE_GROWTH = 1.2
# At this fraction of its initial value, the rate is too small to make progress.
_MIN_RATE_FRACTION = 1e-6
# With fewer steps, an epoch would gain little over one full-batch step.
_MIN_STEPS_PER_EPOCH = 4
# The cost of updating one coefficient, relative to reading one entry of X.
_UPDATE_COST = 4
# If rows need no copy, only the latency of KeyboardInterrupt limits a call.
_UNCOPIED_BLOCKS_PER_CALL = 64
# A cost above this multiple of the initial cost gives a warning, with `tol=None`.
_DIVERGENCE_WARNING_RATIO = 2
# An error needs stronger evidence, as sampling noise also raises the cost.
_DIVERGENCE_ERROR_RATIO = 1e3
# The lower bound on the residuals' variance over that of y, for an exact fit.
_MIN_NOISE_VARIANCE = 1e-8


class EpochState(TypedDict):
    """The optimizer's state between epochs. It is a dict, as the model saves it."""

    state: Array
    n_steps: int
    n_averaged: int


def initialize_epoch_state(point: Array) -> EpochState:
    state = np.zeros((epoch.N_STATE_ROWS, len(point)))
    state[epoch.POINT_ROW] = state[epoch.AVERAGE_ROW] = point
    return EpochState(state=state, n_steps=0, n_averaged=0)


class EpochRunner:
    """Runs epochs of stochastic steps over the rows of one problem."""

    def __init__(self, problem: LinearProblem, settings: RegressionSettings) -> None:
        self._problem, self._settings = problem, settings
        data, penalty = problem.data, problem.objective.penalty
        assert isinstance(data, DesignMatrix)
        assert isinstance(data.source, ArraySource)
        self._data, self._rows = data, (rows := data.source.rows)
        (self._row_indices,) = rows.get_weights().nonzero()
        self._block = (
            data.layout.build_compiled_block(rows) if is_readable(rows.X) else None
        )
        batch_size = settings.batch_size or self._choose_batch_size()
        self._batch_size = min(batch_size, data.n_rows)

        self._dense_axes = None
        if not problem.coordinates.is_diagonal:
            self._dense_axes = np.ascontiguousarray(
                densify_axes(problem.coordinates.axes).T
            )

        is_adam = settings.solver == "adam"
        momentum = settings.momentum or (epoch.ADAM_BETA_1 if is_adam else 0.0)
        if problem.learning_rate is not None:
            rate, adam_epsilon = problem.learning_rate, _ADAM_EPSILON
        elif is_adam:
            step_fraction = min(1, _STEPS_PER_EPOCH / (data.n_rows / self._batch_size))
            rate = _ADAM_RATE * problem.residual_scale * step_fraction**0.5
            adam_epsilon = _ADAM_EPSILON * problem.derivative_scale
        else:
            rate = _STABLE_RATE_FRACTION * (1 - momentum) * self.compute_stable_rate()
            adam_epsilon = 0.0
        self.rule = epoch.UpdateRule(
            rate=rate,
            decay=_INVSCALING_POWER if settings.schedule == "invscaling" else 0.0,
            momentum=momentum,
            adam_epsilon=adam_epsilon if is_adam else 0.0,
            l1=penalty.l1_strengths + np.zeros(data.n_features),
            l2=penalty.l2_strengths + np.zeros(data.n_features),
            positive=penalty.positive,
            has_intercept=data.has_intercept,
        )

    def _choose_batch_size(self) -> int:
        """Choose a batch with enough entries to amortize updating every coefficient."""
        data = self._data
        entries_per_row = max(data.n_entries / data.n_rows, 1)
        amortizing_size = min(
            _UPDATE_COST * data.n_features / entries_per_row,
            data.n_rows / _MIN_STEPS_PER_EPOCH,
        )
        return math.ceil(max(data.n_rows / _STEPS_PER_EPOCH, amortizing_size))

    def compute_stable_rate(self) -> float:
        """Return 2 / (the cost's curvature + the largest contribution of one row)."""
        problem, data = self._problem, self._data
        axes, center = problem.coordinates.axes, problem.coordinates.center
        if not problem.coordinates.is_diagonal:
            # A whitened row's leverage is at most one.
            max_row_curvature = float(data.n_rows)
        else:
            layout, center = data.layout, center + data.shift[:-1]

            def compute_max_norm(rows: RowBatch) -> Array:
                norms = 1 + _compute_squared_distances(rows.X, center, axes**2)
                return (norms * layout.get_relative_weights(rows)).max()

            mean_weight = data.total_weight / data.n_rows
            max_row_curvature = (
                float(data.reduce_rows(compute_max_norm, np.maximum)) / mean_weight
            )
        batch_curvature = (
            0
            if self._batch_size == data.n_rows
            else max_row_curvature / self._batch_size
        )
        curvature = problem.compute_largest_curvature(_CURVATURE_ACCURACY)
        return 2 / (curvature + problem.curvature * batch_curvature or 1.0)

    def run_epoch(self, optimizer_state: EpochState, rate_factor: float) -> Array:
        """Run one epoch, update `optimizer_state`, and return the resulting point."""
        problem, data, settings = self._problem, self._data, self._settings
        order = self._row_indices
        if settings.shuffle:
            order = settings.rng.permutation(order)
        axes = problem.coordinates.axes
        has_dense_axes = not problem.coordinates.is_diagonal
        scales = np.append(1.0, np.zeros(data.n_features) if has_dense_axes else axes)
        rule = self.rule._replace(rate=self.rule.rate * rate_factor)
        # Split the epoch into calls, so that KeyboardInterrupt is handled promptly.
        step_cost = self._batch_size * data.n_entries / data.n_rows
        step_cost += _UPDATE_COST * math.prod(axes.shape)
        entries_per_call = STREAMED_BLOCK_ENTRIES * (
            _UNCOPIED_BLOCKS_PER_CALL if self._block else 1
        )
        rows_per_call = self._batch_size * math.ceil(entries_per_call / step_cost)
        for start in range(0, len(order), rows_per_call):
            previous_n_steps = optimizer_state["n_steps"]
            optimizer_state["n_steps"] = epoch.take_stochastic_steps(
                *self._fetch_rows(order[start : start + rows_per_call]),
                self._batch_size,
                problem.objective.loss,
                rule,
                scales,
                self._dense_axes,
                problem.coordinates.center,
                data.total_weight / data.n_rows,
                optimizer_state["state"],
                previous_n_steps,
                optimizer_state["n_averaged"],
            )
            optimizer_state["n_averaged"] += (
                optimizer_state["n_steps"] - previous_n_steps
            )
        row = epoch.AVERAGE_ROW if settings.average else epoch.POINT_ROW
        return optimizer_state["state"][row].copy()

    def _fetch_rows(self, order: Array) -> tuple[CompiledBlock, Array]:
        """Return a block and the row order in it. Copy only these rows, if any."""
        if self._block:
            return self._block, order
        block = self._data.layout.build_compiled_block(self._rows.take_rows(order))
        return block, np.arange(len(order))

    def detect_divergence(self, cost: float, initial_cost: float) -> str | None:
        """Return an error message if a numeric `learning_rate` has diverged."""
        max_cost_ratio = (
            _DIVERGENCE_WARNING_RATIO
            if self._settings.stopping.may_diverge
            else _DIVERGENCE_ERROR_RATIO
        )
        problem = self._problem
        reference_cost = (
            abs(initial_cost) + problem.derivative_scale * problem.residual_scale
        )
        is_bounded = problem.learning_rate is None or self.rule.adam_epsilon
        if is_bounded or cost < max_cost_ratio * reference_cost:
            return None
        stable_rate = self.compute_stable_rate() * (1 - self.rule.momentum) / 2
        return (
            f"learning_rate={problem.learning_rate:g} diverges on this data: a "
            f"rate of {stable_rate:.2g} is stable. Use that, or learning_rate='auto'."
        )


def run_epochs(
    problem: LinearProblem, monitor: ConvergenceMonitor, settings: RegressionSettings
) -> Status:
    """Run "sgd" or "adam"."""

    def compute_distance(step: EvaluatedPoint) -> float:
        """Measure the gradient relative to the residuals, which determine its noise."""
        cost = step.cost + step.offset
        relative_cost = 2 * cost / (problem.derivative_scale * problem.residual_scale)
        gradient_norm = (
            problem.compute_distance(step)
            / min(max(relative_cost, _MIN_NOISE_VARIANCE), 1) ** 0.5
        )
        if problem.is_whitened:
            return gradient_norm
        # On correlated features, a standardized gradient underestimates the distance.
        tolerance = max(monitor.tol, monitor.resolution)
        if isinstance(problem.objective.data, RFactor) and gradient_norm <= tolerance:
            newton_distance = newton.estimate_remaining_distance(
                problem, step, monitor.tol
            )
            return max(gradient_norm, newton_distance or 0)
        return 2 * gradient_norm

    return monitor.run(_generate_epochs(problem, monitor, settings), compute_distance)


def _generate_epochs(
    problem: LinearProblem, monitor: ConvergenceMonitor, settings: RegressionSettings
) -> Iterator[EvaluatedPoint]:
    runner = EpochRunner(problem, settings)
    optimizer_state = initialize_epoch_state(problem.start)
    initial_cost = previous_cost = problem.objective.evaluate(problem.start).cost
    snap_to_zero = None
    if problem.objective.penalty.is_nonsmooth and problem.learning_rate is None:
        # Sampling noise keeps coefficients near zero. One full-batch proximal step
        # makes them exactly zero.
        snap_to_zero = functools.partial(
            take_proximal_step, problem, problem.compute_automatic_rate()
        )
    rate_factor, n_epochs = 1.0, 0
    while rate_factor > _MIN_RATE_FRACTION:
        current = problem.objective.evaluate(
            runner.run_epoch(optimizer_state, rate_factor)
        )
        message = not monitor.divergence_message and runner.detect_divergence(
            current.cost, initial_cost
        )
        if message:
            monitor.report_divergence(message)
        yield current if snap_to_zero is None else snap_to_zero(current)
        if settings.is_adaptive:
            rate_factor = (
                min(rate_factor * _RATE_GROWTH, 1)
                if current.cost < previous_cost
                else rate_factor / 2
            )
        previous_cost, n_epochs = current.cost, n_epochs + 1
        # Restart the average whenever the epoch count doubles, to drop the early steps.
        if n_epochs.bit_count() == 1:
            optimizer_state["n_averaged"] = 0


def _compute_squared_distances(X: Any, center: Array, scales: Array) -> Array:
    if sparse.issparse(X):
        return X.multiply(X) @ scales - 2 * (X @ (center * scales)) + center**2 @ scales
    return (X - center) ** 2 @ scales
