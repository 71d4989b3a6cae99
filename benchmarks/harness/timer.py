"""The timer behind every reported time."""

import contextlib
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

# The minimum of five runs is stable to about 10%.
MAX_RUNS = 5
# A long call has little relative noise, so repetition stops after this total.
TIME_BUDGET_SECONDS = 3.0
# A run is discarded if Numba compiled or loaded code for a larger fraction of it.
MAX_COMPILATION_FRACTION = 0.02
# After this many attempts that all compile, a call is timed with its compilation.
MAX_DISCARDED_RUNS = 3


class Timing(NamedTuple):
    seconds: float
    compilation_seconds: float


def time_call(
    function: Callable[[], object], clock: Callable[[], float] = time.perf_counter
) -> Timing:
    """Time one call, and the part of it during which Numba held its compiler lock."""
    compilation_times: list[float] = []
    with contextlib.ExitStack() as stack:
        if event := sys.modules.get("numba.core.event"):
            stack.enter_context(
                event.install_timer("numba:compiler_lock", compilation_times.append)
            )
        start = clock()
        function()
        seconds = clock() - start
    return Timing(seconds, sum(compilation_times))


def measure_best_time(
    function: Callable[[], object],
    max_runs: int = MAX_RUNS,
    time_budget: float = TIME_BUDGET_SECONDS,
) -> float:
    """Return the minimum seconds of up to `max_runs` calls that compiled nothing."""
    times: list[float] = []
    discarded_count = 0
    while not times or (len(times) < max_runs and sum(times) < time_budget):
        had_numba = "numba" in sys.modules
        seconds, compilation_seconds = time_call(function)
        # `time_call` cannot observe the compiler in the call that imports Numba.
        has_compiled = (
            compilation_seconds > MAX_COMPILATION_FRACTION * seconds
            or had_numba != ("numba" in sys.modules)
        )
        if has_compiled and discarded_count < MAX_DISCARDED_RUNS:
            discarded_count += 1
        else:
            times.append(seconds)
    return min(times)
