"""Convert the dual solvers' notifications to progress reports of a fit."""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._base.progress import ProgressReporter, compute_log_progress
from ..._base.types import Array
from ..solvers.interface import Iterate

# A large problem spends about this fraction of its time on initialization.
INITIALIZATION_TIME_FRACTION = 0.6


class ProgressObserver:
    """Tracks all the problems of a fit. It implements `SolverObserver`.

    For callbacks, each of several problems is one task. A single problem ends a task,
    and provides its current model, whenever its KKT gap has halved.
    """

    def __init__(
        self,
        progress: ProgressReporter,
        n_problems: int,
        build_state: Callable[[Iterate], dict[str, Any]],
        nouns: tuple[str, str] = ("pair", "pairs"),
    ) -> None:
        self._progress, self._build_state = progress, build_state
        self._n_problems, self._plural_noun = n_problems, nouns[1]
        self._lock = threading.Lock()
        # By problem index: the completed fraction of each unconverged problem, that
        # fraction after its initialization, and its largest gap so far.
        self._fractions: dict[int, float] = {}
        self._initial_fractions: dict[int, float] = {}
        self._max_gaps: dict[int, float] = {}
        self._is_solved, self._is_converged = np.zeros((2, n_problems), bool)
        self._n_solved = self._n_converged = 0
        self._next_task_gap = math.inf
        if n_problems == 1:
            progress.begin_fit("round", None)
        else:
            progress.begin_fit(nouns[0], n_problems)

    @property
    def stopped(self) -> bool:
        return self._progress.stop_requested

    def on_initialization(self, problem_index: int, fraction: float) -> None:
        completed = INITIALIZATION_TIME_FRACTION * fraction
        self._fractions[problem_index] = completed
        self._initial_fractions[problem_index] = completed
        self._report_progress(f"initialization {fraction:.0%}", ends_task=False)

    def on_gap(
        self,
        problem_index: int,
        gap: float,
        tol: float,
        get_iterate: Callable[[], Iterate],
    ) -> None:
        is_first = problem_index not in self._max_gaps
        max_gap = max(self._max_gaps.get(problem_index, 0), gap)
        self._max_gaps[problem_index] = max_gap
        initial = self._initial_fractions.get(problem_index, 0)
        gap_fraction = compute_log_progress(max_gap, gap, tol)
        self._fractions[problem_index] = initial + (1 - initial) * gap_fraction
        ends_task = self._n_problems == 1 and not is_first and gap < self._next_task_gap
        if ends_task:
            self._next_task_gap = gap / 2
        self._report_progress(
            _format_gap(gap, tol), ends_task, lambda: self._build_state(get_iterate())
        )

    def on_solved(self, problem_indices: Array, gaps: Array, tols: Array) -> None:
        for problem_index, gap, tol in zip(
            problem_indices.tolist(), gaps, tols, strict=True
        ):
            with self._lock:
                is_new = not self._is_solved[problem_index]
                self._is_solved[problem_index] = True
                self._n_solved += is_new
                # A problem that stopped early keeps its partial fraction.
                if gap <= tol and not self._is_converged[problem_index]:
                    self._fractions.pop(problem_index, None)
                    self._is_converged[problem_index] = True
                    self._n_converged += 1
            self._report_progress(
                _format_gap(gap, tol), is_new and self._n_problems > 1
            )

    def _report_progress(
        self, status_text: str, ends_task: bool, build_snapshot: Any = None
    ) -> None:
        n_done = self._n_converged + sum(self._fractions.copy().values())
        if self._n_problems > 1:
            counts = f"{self._n_solved}/{self._n_problems} {self._plural_noun}"
            status_text = f"{counts}, {status_text}"
        self._progress.report_status(
            n_done / self._n_problems, status_text, ends_task, build_snapshot
        )


def _format_gap(gap: float, tol: float) -> str:
    return f"KKT gap {gap:.1e}, tol {tol:.1e}"
