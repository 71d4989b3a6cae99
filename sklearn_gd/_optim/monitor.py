"""The stopping rule and the history, shared by every method."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from .._base import clock
from .._base.progress import compute_log_progress
from .._base.types import Array
from .status import Status


class EvaluatedPoint(NamedTuple):
    """A point, with its cost and the gradient of the cost's smooth part."""

    point: Array
    cost: float
    gradient: Array
    # A constant omitted from `cost`, in which it would cause cancellation.
    offset: float = 0.0


class StoppingRule(NamedTuple):
    """The conditions that end a run, which takes `min_iter` to `max_iter` steps."""

    tol: float
    min_iter: int
    max_iter: int
    deadline: float
    n_iter_no_change: int  # The limit on steps without a better validation loss.
    store_path: bool
    # If True, a diverging run continues until the cost overflows.
    may_diverge: bool


class ConvergenceMonitor:
    """Records the steps of a method and applies the stopping rule.

    A solver passes its steps to `run` and returns the resulting status. Other modules
    may read the attributes, but only the methods of this class assign them.

    `resolution` is the distance that counts as converged once a method has stalled.
    `compute_validation_loss` maps a point to its loss on the validation data.
    `callback` is called after each step, and ends the run by returning True.
    """

    def __init__(
        self,
        stopping: StoppingRule,
        resolution: float,
        compute_validation_loss: Callable[[Array], float] | None = None,
        callback: Callable[["ConvergenceMonitor"], bool] | None = None,
    ) -> None:
        self.stopping, self.tol, self.resolution = stopping, stopping.tol, resolution
        self._compute_validation_loss = compute_validation_loss
        self._callback, self._is_cancelled = callback, False
        self.costs: list[float] = []
        self.distances: list[float] = []
        self.points: list[Array] = []
        self.validation_losses: list[float] = []
        self.best_iter = 0
        self.divergence_message: str | None = None
        self.last_step: EvaluatedPoint
        self.best_point: Array  # By validation loss, or else the last point.
        self.start_stage(lambda _: math.inf)

    def start_stage(
        self,
        compute_distance: Callable[[EvaluatedPoint], float],
        stage_tol: float = 0.0,
        should_switch: Callable[[], bool] | None = None,
    ) -> None:
        """Start minimizing a new cost function, and keep the history.

        `compute_distance` estimates a step's distance from the optimum. A non-zero
        `stage_tol` marks an intermediate stage, which ends at that distance. The stage
        also ends when `should_switch` returns True, so that another method can follow.
        """
        self._compute_distance, self._stage_tol = compute_distance, stage_tol
        self._should_switch = should_switch
        self.distance, self.is_stalled = math.inf, False

    def run(
        self,
        steps: Iterable[EvaluatedPoint],
        compute_distance: Callable[[EvaluatedPoint], float] | None = None,
    ) -> Status:
        """Record `steps` until the stopping rule applies, and return the status.

        If `steps` ends first, the method has stalled, and its last step is repeated up
        to `min_iter`. `compute_distance` replaces that of `start_stage`.
        """
        self._compute_distance = compute_distance or self._compute_distance
        for step in steps:
            self.record_step(step)
            if self.should_stop:
                return self.status
        self.is_stalled = True
        while not self.should_stop:
            self.record_step(self.last_step)
        return self.status

    def record_step(self, step: EvaluatedPoint) -> None:
        """Append one step to the history. It is for methods with their own loop."""
        if self.divergence_message and not math.isfinite(step.cost):
            raise ValueError(
                f"The cost overflows at step {len(self.costs) + 1}. "
                f"{self.divergence_message}"
            )
        self.last_step = step
        self.distance = self._compute_distance(step)
        self.costs.append(step.cost + step.offset)
        self.distances.append(self.distance)
        if self.stopping.store_path:
            self.points.append(step.point)
        losses = self.validation_losses
        if self._compute_validation_loss is not None:
            losses.append(self._compute_validation_loss(step.point))
        if len(losses) < 2 or losses[-1] < losses[self.best_iter - 1]:
            self.best_point, self.best_iter = step.point, len(self.costs)
        if self._callback is not None:
            self._is_cancelled = self._callback(self)

    def report_stall(self) -> Status:
        """Record that the method can make no more progress, and return the status."""
        self.is_stalled = True
        return self.status

    def report_divergence(self, message: str) -> None:
        """Raise ValueError(message), or store it if `may_diverge` is set."""
        if not self.stopping.may_diverge:
            raise ValueError(message)
        self.divergence_message = message

    def abort_stage(self) -> None:
        """Raise `distance` to at least `stage_tol`, as no final stage will follow."""
        self.distance = max(self.distance, self._stage_tol)

    def revise_distance(self, distance: float) -> Status:
        """Replace the last distance by a more reliable one, and return the status."""
        self.distance = distance
        is_acceptable = distance <= max(self.tol, self.resolution)
        self.is_stalled = is_acceptable or not self.is_limit_reached
        return self.status

    def reject_convergence(self, distance: float) -> Status:
        """Record a stall at `distance`, and set `resolution` to 0."""
        self.distance, self.resolution = distance, 0.0
        return self.report_stall()

    @property
    def status(self) -> Status:
        if self.is_converged:
            return Status.CONVERGED
        if self.divergence_message:
            return Status.DIVERGED
        if self.is_stopped_early:
            return Status.STOPPED
        if self.is_stalled:
            return Status.STALLED
        if self.is_timed_out:
            return Status.TIME_LIMIT
        if len(self.costs) >= self.stopping.max_iter:
            return Status.ITERATION_LIMIT
        return Status.UNFINISHED

    @property
    def is_converged(self) -> bool:
        if self._stage_tol:
            return False
        return self.distance <= self.tol or (
            self.is_stalled and self.is_within_resolution
        )

    @property
    def is_within_resolution(self) -> bool:
        return self.distance <= self.resolution

    @property
    def completed_fraction(self) -> float:
        """Progress toward `tol`. An intermediate stage counts up to its `stage_tol`."""
        distance = max(self.distance, self._stage_tol)
        return compute_log_progress(self.distances[0], distance, self.tol)

    @property
    def is_stopped_early(self) -> bool:
        n_since_best = len(self.validation_losses) - self.best_iter
        return self._is_cancelled or n_since_best >= self.stopping.n_iter_no_change

    @property
    def is_timed_out(self) -> bool:
        return bool(self.costs) and clock.get_time() >= self.stopping.deadline

    @property
    def is_limit_reached(self) -> bool:
        """True if `max_iter`, early stopping or the deadline forbids another step."""
        is_at_max_iter = len(self.costs) >= self.stopping.max_iter
        return is_at_max_iter or self.is_stopped_early or self.is_timed_out

    @property
    def is_interrupted(self) -> bool:
        """True if the stage must end, whatever its distance."""
        if self.is_limit_reached:
            return True
        return self._should_switch is not None and self._should_switch()

    @property
    def should_stop(self) -> bool:
        if self.is_interrupted:
            return True
        if self._stage_tol:
            return self.is_stalled or self.distance <= max(self._stage_tol, self.tol)
        has_min_iter = len(self.costs) >= self.stopping.min_iter
        return has_min_iter and (self.is_converged or self.is_stalled)
