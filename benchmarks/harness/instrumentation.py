"""Observe sklearn_gd from outside, by temporarily wrapping private functions.

This is the only benchmark module that uses private names of the package. After a
rename there, tests/benchmarks/test_instrumentation.py fails until this file follows.
The package itself has no counters, so timed fits pay nothing for them.
"""

import contextlib
import functools
import operator
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import numpy as np

from sklearn_gd._base.jit.decorators import compiled
from sklearn_gd._base.parallel.pool import WorkerPool
from sklearn_gd._svm.kernels.cpu.backend import CpuKernel
from sklearn_gd._svm.solvers.smo import batched

from .timer import time_call


def _wrap(owner: Any, original: Any, wrapper: Callable[..., Any]) -> Any:
    """Patch `original` on `owner`, to call `wrapper(original, *args, **kwargs)`."""

    @functools.wraps(original, updated=())
    def call_wrapper(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    return mock.patch.object(owner, original.__name__, call_wrapper)


@contextlib.contextmanager
def count_kernel_entries() -> Iterator[Counter[str]]:
    """Count the entries that the solvers and `predict` request from the CPU kernel.

    The keys are the three code paths: "tiles", "symmetric_blocks" and "smo_columns". An
    entry counts whether it is computed or copied from a precomputed block. Padding,
    hits in the column cache and products with a linear kernel's weights do not count.
    """
    entry_counts: Counter[str] = Counter()
    lock = threading.Lock()

    def add_entries(code_path: str, entry_count: int) -> None:
        with lock:
            entry_counts[code_path] += int(entry_count)

    def count_tiles(
        evaluate: Any, kernel: Any, rows: Any, columns: Any, *args: Any, **kwargs: Any
    ) -> Any:
        # With a group for each panel, `multiply_segments` has counted the entries.
        if not getattr(thread_state, "is_segmented", False):
            add_entries("tiles", len(rows) * len(columns))
        return evaluate(kernel, rows, columns, *args, **kwargs)

    def count_segmented_tiles(
        multiply: Any, kernel: Any, rows: Any, columns: Any, *args: Any
    ) -> Any:
        (_, row_offsets), (_, column_offsets) = rows, columns
        add_entries("tiles", np.diff(row_offsets) @ np.diff(column_offsets))
        thread_state.is_segmented = True
        try:
            return multiply(kernel, rows, columns, *args)
        finally:
            thread_state.is_segmented = False

    def count_symmetric_block(fill: Any, kernel: Any, rows: Any, *args: Any) -> Any:
        add_entries("symmetric_blocks", len(rows) * (len(rows) + 1) // 2)
        return fill(kernel, rows, *args)

    def count_smo_columns(
        solve: Any,
        batch: Any,
        source: Any,
        workspace: Any,
        newton_workspace: Any,
        problem_index: int,
        _max_ns: float,
    ) -> int:
        # The column store is reset for each problem. With a time slice of zero, the
        # compiled loop returns after one problem, while its column count is readable.
        stored_count = workspace.columns.n_stored
        # The first problem of a batch may reuse the columns of an earlier solve.
        reused_count = stored_count[0] if problem_index == 0 else 0
        next_index = solve(
            batch, source, workspace, newton_workspace, problem_index, 0.0
        )
        row_count = batch.starts[problem_index + 1] - batch.starts[problem_index]
        add_entries("smo_columns", (stored_count[0] - reused_count) * row_count)
        return next_index

    thread_state = threading.local()
    with (
        _wrap(CpuKernel, CpuKernel._evaluate_tiles, count_tiles),
        _wrap(CpuKernel, CpuKernel.multiply_segments, count_segmented_tiles),
        _wrap(CpuKernel, CpuKernel._fill_symmetric, count_symmetric_block),
        _wrap(batched, batched._solve_next_problems, count_smo_columns),
    ):
        yield entry_counts


def measure_parallel_time(function: Callable[[], object]) -> tuple[float, float]:
    """Run `function` with its thread pool's tasks in sequence.

    Return its CPU seconds, and the part of them that threads could share: the compiled
    calls inside a parallel map.
    """
    parallel_depth, parallel_seconds = 0, 0.0

    def map_sequentially(
        _map: Any, _pool: Any, run_task: Callable[[Any], Any], tasks: Sequence[Any]
    ) -> list[Any]:
        nonlocal parallel_depth
        # `operator.call` marks two different functions, which occupy only two threads.
        is_parallel = len(tasks) > 1 and run_task is not operator.call
        parallel_depth += is_parallel
        try:
            return [run_task(task) for task in tasks]
        finally:
            parallel_depth -= is_parallel

    def time_compiled_call(call: Any, *args: Any) -> Any:
        nonlocal parallel_seconds
        # The clock is read directly, as `time_call` is slow beside the shortest calls.
        start = time.process_time()
        result = call(*args)
        if parallel_depth:
            parallel_seconds += time.process_time() - start
        return result

    with (
        _wrap(WorkerPool, WorkerPool.map, map_sequentially),
        _wrap(compiled, compiled.__call__, time_compiled_call),
    ):
        total_seconds = time_call(function, time.process_time).seconds
    return total_seconds, parallel_seconds
