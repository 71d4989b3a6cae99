"""What a solution method receives, and what it returns.

A method has the signature `StageMethod`. It moves the multipliers of its problems in
place, and keeps their gradients up to date. Most are written for a single problem, and
adapted by `make_batch_solver`.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from ..._base import clock
from ..._base.parallel.pool import WorkerPool
from ..._base.types import Array
from ..problem.dual import Dual


class SolverOptions(NamedTuple):
    """What is asked of a solve."""

    tol: float
    max_steps: float = math.inf
    # The estimator's `solver` parameter. The methods do not read it.
    solver: str = "auto"
    # Whether to go on to the exact optimum, where few variables are free.
    polish: bool = True
    # False where `tol` is far above any rounding error, and no certificate is shown.
    verify: bool = True
    # Whether this is one of a search's fits along a path of C.
    is_on_path: bool = False


class Iterate(NamedTuple):
    """A model in the middle of a solve."""

    problem: Dual  # Only its multipliers need be up to date.
    intercept: float
    weights: Array | None = None  # Of the features, if they are not X' coef.


def build_iterate(problem: Dual) -> Iterate:
    return Iterate(problem, float(problem.compute_intercepts()[0]))


class SolverObserver(Protocol):
    """Receives a fit's progress. Problems are identified by their index in the fit."""

    @property
    def stopped(self) -> bool:
        """Whether a callback has asked for the fit to end."""

    def on_gap(
        self, problem_index: int, gap: float, tol: float, iterate: Callable[[], Iterate]
    ) -> None: ...

    def on_initialization(self, problem_index: int, fraction: float) -> None: ...

    def on_solved(self, problem_indices: Array, gaps: Array, tols: Array) -> None: ...


class SolverContext(NamedTuple):
    """The resources that the problems of a fit share: threads, time and memory."""

    workers: WorkerPool
    deadline: float = math.inf
    # The limit on stored kernel entries. `fit_formulation` divides it among batches.
    cache_bytes: float = 0.0
    shrinking: bool = True
    observer: SolverObserver | None = None
    # How many points of a small problem's convergence curve to record.
    max_curve_points: int = 0
    # Where solves with the same rows and kernel keep computed columns for each other.
    kept_columns: dict[Any, Any] | None = None

    @property
    def should_stop(self) -> bool:
        """Whether the deadline has passed or a callback has ended the fit."""
        self.workers.raise_if_cancelled()
        is_cancelled = self.observer is not None and self.observer.stopped
        return is_cancelled or clock.get_time() >= self.deadline


class StoppingCriteria(NamedTuple):
    """When a method is to stop, with an entry for each of its problems."""

    tol: Array
    max_steps: Array
    # A method that works in float64 may go on to this gap, if few variables are free.
    polish_tol: Array
    # Each problem's index in the fit. None if the observer is not to be notified.
    problem_indices: Array | None = None


class PrimalModel(NamedTuple):
    """A linear model that rounding keeps the multipliers from expressing."""

    weights: Array
    intercept: float


class StageResult(NamedTuple):
    """What a method reports of each of its problems."""

    n_steps: Array
    errors: Array  # The rounding error that its updates added to a gradient.
    curve: Array  # Rows of a problem's index, a number of steps, and the gap then.
    primals: dict[int, PrimalModel]


# The second argument is a `KernelMatrix`, or the `LinearKernel` for a linear method.
StageMethod: TypeAlias = Callable[
    [Dual, Any, StoppingCriteria, SolverContext], StageResult
]


class ProblemMonitor:
    """Counts the steps on one problem, and keeps its gaps and its rounding error."""

    def __init__(
        self,
        context: SolverContext,
        tol: float,
        max_steps: float,
        problem_index: int | None = None,
    ) -> None:
        self.context, self.tol, self._max_steps = context, tol, max_steps
        self._observer = None if problem_index is None else context.observer
        self._problem_index = problem_index or 0
        self.n_steps, self.error = 0, 0.0
        self.gaps: dict[int, float] = {}

    @property
    def should_stop(self) -> bool:
        return self.context.should_stop or self.n_steps >= self._max_steps

    def limit_steps(self, n_requested: int) -> int:
        """Return how many of `n_requested` steps may still be taken."""
        return int(min(n_requested, self._max_steps - self.n_steps))

    def record_gap(self, gap: float, iterate: Callable[[], Iterate]) -> None:
        self.gaps[self.n_steps] = gap
        if self._observer is not None:
            self._observer.on_gap(self._problem_index, gap, self.tol, iterate)

    def record_initialization(self, fraction: float) -> None:
        if self._observer is not None:
            self._observer.on_initialization(self._problem_index, fraction)


def make_batch_solver(
    solve_problem: Callable[[Dual, Any, ProblemMonitor], PrimalModel | None],
) -> StageMethod:
    """Turn a function that solves one problem into a method for a batch of them."""

    def solve_each(
        problems: Dual, kernel: Any, criteria: StoppingCriteria, context: SolverContext
    ) -> StageResult:
        n_steps, errors = np.zeros((2, problems.n_problems))
        curve: list[tuple[int, int, float]] = []
        primals, indices = {}, criteria.problem_indices
        for k in np.flatnonzero(problems.compute_gaps() > criteria.tol).tolist():
            problem, variables = problems, None
            if problems.n_problems > 1:
                problem, variables = problems.select_problems(np.array([k]))
            problem_index = None if indices is None else int(indices[k])
            monitor = ProblemMonitor(
                context, criteria.tol[k], criteria.max_steps[k], problem_index
            )
            if primal := solve_problem(problem, kernel, monitor):
                primals[k] = primal
            if variables is not None:
                problems.write_back(problem, variables)
            n_steps[k], errors[k] = monitor.n_steps, monitor.error
            curve += [(k, *point) for point in monitor.gaps.items()]
        return StageResult(n_steps, errors, np.reshape(curve, (-1, 3)), primals)

    return solve_each
