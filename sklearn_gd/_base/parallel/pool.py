"""A thread pool for work that releases the GIL, with BLAS limited to one thread."""

import collections
import contextlib
import functools
import math
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, Self, TypeVar

import joblib
import numpy as np

from ..types import Array
from . import blas
from .joblib_workers import get_joblib_context

TaskT = TypeVar("TaskT")
ResultT = TypeVar("ResultT")

# How often a blocked thread checks for cancellation: too short for a user to notice.
_CANCELLATION_POLL_SECONDS = 0.1


class TaskCancelled(Exception):
    """Ends a task because another one failed or the user pressed Ctrl-C."""


class WorkerPool:
    """The threads of one `fit` or `predict`, as a context manager.

    `n_jobs=None` takes the value of `joblib.parallel_config`, or else BLAS's thread
    limit, divided among the workers of a parallel search. Negative values count back
    from the number of cores that the process may use, so that -1 means all of them.
    """

    def __init__(
        self, n_jobs: int | None = None, max_threads: float = math.inf
    ) -> None:
        self._n_jobs, self._max_threads = n_jobs, max_threads
        self.n_threads = 1  # Outside the context, tasks run on the calling thread.
        self._executor: ThreadPoolExecutor | None = None
        self._failures: list[BaseException] = []
        # Wakes the outermost caller of `map`: with (job_ref, helper_lock) when a nested
        # call has tasks to help with, and with None when a helper has finished.
        self._notification_queue: SimpleQueue[Any] | None = None
        self._scratch_buffers: dict[int, Array] = {}

    def __enter__(self) -> Self:
        n_cores, blas_limit = _count_cores(), blas.limit_threads(self)
        if self._n_jobs is None:
            self.n_threads = _get_default_thread_count(n_cores, blas_limit)
        elif self._n_jobs < 0:
            self.n_threads = max(1, n_cores + 1 + self._n_jobs)
        else:
            self.n_threads = self._n_jobs
        self.n_threads = int(min(self.n_threads, self._max_threads))
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            if self._executor is not None:
                self._executor.shutdown()
        finally:
            self._scratch_buffers.clear()
            blas.restore_threads(self)

    def get_scratch_buffer(self, n_bytes: int) -> Array:
        """Return this thread's reusable buffer of at least `n_bytes`.

        Page faults make a new allocation cost more than filling it does.
        """
        thread_id = threading.get_ident()
        if len(self._scratch_buffers.get(thread_id, ())) < n_bytes:
            self._scratch_buffers[thread_id] = np.empty(n_bytes, np.uint8)
        return self._scratch_buffers[thread_id]

    def raise_if_cancelled(self) -> None:
        """Raise `TaskCancelled` if a task has failed or was interrupted."""
        if self._failures:
            raise TaskCancelled

    def map(
        self, function: Callable[[TaskT], ResultT], tasks: Sequence[TaskT]
    ) -> list[ResultT]:
        """Run the tasks, and return their results in order.

        The calling thread runs the first task, and never waits for a helper thread to
        start, so a task may itself call `map`. Idle threads take tasks from nested
        calls, and so does the outermost caller.
        """
        if len(tasks) < 2 or self.n_threads < 2:
            return [function(task) for task in tasks]
        results: list[Any] = [None] * len(tasks)
        pending_tasks = collections.deque(enumerate(tasks))
        first_task = pending_tasks.popleft()

        def run_pending_tasks(indexed_task: tuple[int, TaskT] | None = None) -> None:
            try:
                while indexed_task := indexed_task or _pop_or_none(pending_tasks):
                    self.raise_if_cancelled()
                    index, task = indexed_task
                    results[index], indexed_task = function(task), None
            except BaseException as failure:
                self._failures.append(failure)

        if self._executor is None:
            self._executor = ThreadPoolExecutor(
                self.n_threads - 1, "sklearn_gd", blas.limit_helper_threads
            )
        # A helper that starts too late stays in the executor's queue. The reference is
        # weak, so that the queue keeps no arrays alive.
        job_ref = weakref.ref(run_pending_tasks)
        n_helpers = min(self.n_threads, len(tasks)) - 1
        # A helper holds its lock while it runs, and does nothing if it cannot get it.
        helper_locks = [threading.Lock() for _ in range(n_helpers)]
        is_outermost = self._notification_queue is None
        notification_queue = self._notification_queue or SimpleQueue()
        self._notification_queue = notification_queue
        try:
            # `submit` fails after the main thread has exited, or at the thread limit.
            with contextlib.suppress(RuntimeError):
                for helper_lock in helper_locks:
                    self._executor.submit(
                        _run_as_helper, job_ref, helper_lock, notification_queue
                    )
            if not is_outermost:
                notification_queue.put((job_ref, helper_locks[-1]))
            run_pending_tasks(first_task)
            # Wait for each running helper, and lock out those that have not started.
            for helper_lock in helper_locks:
                if is_outermost:
                    _help_until_acquired(helper_lock, notification_queue)
                else:
                    self._acquire_unless_cancelled(helper_lock)
        except BaseException as interrupt:
            self._failures.append(interrupt)
        if is_outermost:
            self._notification_queue = None
        if self._failures:
            raise self._failures[0]
        return results

    def _acquire_unless_cancelled(self, helper_lock: threading.Lock) -> None:
        """Poll, as Ctrl-C can interrupt the outermost caller with the lock held."""
        while not helper_lock.acquire(timeout=_CANCELLATION_POLL_SECONDS):
            self.raise_if_cancelled()


def _get_default_thread_count(n_cores: int, blas_limit: int | None) -> int:
    n_jobs, n_threads, n_processes = get_joblib_context()
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    limit = blas_limit or _read_omp_num_threads() or n_cores
    count = min(n_cores // n_processes, limit) // n_threads
    # A negative value cannot raise the count, as Dask sets -1 in each of its workers.
    return max(1, min(count, n_cores + 1 + (n_jobs or -1)))


def _count_cores() -> int:
    """Count the cores that the CPU affinity and the cgroup's quota allow."""
    has_affinity = hasattr(os, "sched_getaffinity")
    return _get_joblib_cpu_count(len(os.sched_getaffinity(0)) if has_affinity else None)


@functools.cache
def _get_joblib_cpu_count(affinity: int | None) -> int:
    """Cache `joblib.cpu_count`, which reads files, for each size of the affinity."""
    return joblib.cpu_count()


def _read_omp_num_threads() -> int:
    """Return the thread limit that joblib or Dask sets in a worker, or else 0."""
    value = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return int(value) if value.isdecimal() else 0


def _pop_or_none(pending_tasks: collections.deque[TaskT]) -> TaskT | None:
    try:
        return pending_tasks.popleft()
    except IndexError:
        return None


def _run_as_helper(
    job_ref: Callable[[], Any],
    helper_lock: threading.Lock,
    notification_queue: SimpleQueue[Any],
) -> None:
    """Run the pending tasks of one `map` call, unless `helper_lock` is taken."""
    if helper_lock.acquire(blocking=False):
        try:
            job_ref()()
        finally:
            helper_lock.release()
            notification_queue.put(None)


def _help_until_acquired(
    helper_lock: threading.Lock, notification_queue: SimpleQueue[Any]
) -> None:
    """Acquire `helper_lock`, and run tasks of nested `map` calls while waiting."""
    while not helper_lock.acquire(blocking=False):
        if request := notification_queue.get():
            job_ref, requested_lock = request
            _run_as_helper(job_ref, requested_lock, notification_queue)
