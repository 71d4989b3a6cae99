"""The thread pool: missing threads, nested calls and cancellation."""

import subprocess
import sys
import threading
import time

import joblib
import pytest

from sklearn_gd._base.parallel import pool
from sklearn_gd._base.parallel.pool import WorkerPool

pytestmark = pytest.mark.skipif(joblib.cpu_count() < 2, reason="It needs two cores.")


LATE_THREAD_PROGRAM = """
import threading
from sklearn_gd._base.parallel.pool import WorkerPool

def run_map():
    threading.main_thread().join()
    with WorkerPool(2) as workers:
        print(sum(workers.map(abs, range(10))))

threading.Thread(target=run_map).start()
"""


def test_map_works_after_main_thread_exits():
    assert subprocess.check_output(
        [sys.executable, "-c", LATE_THREAD_PROGRAM]
    ).split() == [b"45"]


def test_map_works_when_threads_cannot_start(monkeypatch):
    def start_once(thread):
        monkeypatch.setattr(threading.Thread, "start", raise_thread_limit)
        start(thread)

    def raise_thread_limit(thread):
        raise RuntimeError("can't start new thread")

    def compute_abs_slowly(number):
        time.sleep(0.001)
        return abs(number)

    start = threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", start_once)
    with WorkerPool(4) as workers:
        for _ in range(5):
            assert workers.map(compute_abs_slowly, range(9)) == [*range(9)]


def test_each_task_runs_once():
    calls, interval = [], sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with WorkerPool(4) as workers:
            workers.map(calls.append, range(100_000))
    finally:
        sys.setswitchinterval(interval)
    assert sorted(calls) == list(range(100_000))


def test_nested_maps_keep_their_order():
    with WorkerPool(3) as workers:
        products = workers.map(
            lambda i: workers.map(lambda j: i * j, range(20)), range(20)
        )
    assert products == [[i * j for j in range(20)] for i in range(20)]


def test_idle_caller_runs_tasks_of_nested_map():
    started, barrier = threading.Event(), threading.Barrier(2)

    def run_task(task_index):
        if task_index == 0:
            return started.wait(10)
        started.set()
        return sorted(workers.map(lambda _: barrier.wait(10), range(2)))

    with WorkerPool(2) as workers:
        assert workers.map(run_task, range(2)) == [True, [0, 1]]


def test_interrupt_while_caller_holds_helper_lock(monkeypatch):
    nested_map_started, was_interrupted, original_run_as_helper = (
        threading.Event(),
        threading.Event(),
        pool._run_as_helper,
    )

    def interrupt_main_thread(job_ref, helper_lock, notification_queue):
        if threading.current_thread() is not threading.main_thread():
            return original_run_as_helper(job_ref, helper_lock, notification_queue)
        helper_lock.acquire()
        was_interrupted.set()
        raise KeyboardInterrupt

    def run_task(task_index):
        if task_index == 0:
            return nested_map_started.wait(10)
        return workers.map(
            lambda _: (nested_map_started.set(), was_interrupted.wait(10)), range(2)
        )

    monkeypatch.setattr(pool, "_run_as_helper", interrupt_main_thread)
    with pytest.raises(KeyboardInterrupt), WorkerPool(2) as workers:
        workers.map(run_task, range(2))


def test_failure_cancels_other_tasks_and_joins_threads():
    n_threads_before, started = threading.active_count(), threading.Event()

    def run_task(task_index):
        if task_index == 0:
            started.wait(10)
            raise KeyboardInterrupt
        started.set()
        while True:
            workers.raise_if_cancelled()

    with pytest.raises(KeyboardInterrupt), WorkerPool(2) as workers:
        workers.map(run_task, range(2))
    assert threading.active_count() == n_threads_before
