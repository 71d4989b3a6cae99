"""The pool's thread count under BLAS and joblib limits, and its own limit on BLAS."""

import contextlib
import os
import subprocess
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from sklearn.datasets import make_regression
from threadpoolctl import threadpool_info, threadpool_limits

from sklearn_gd import DualSVRCV, GDRegressorCV
from sklearn_gd._base.parallel import blas, pool
from sklearn_gd._base.parallel.pool import WorkerPool

pytestmark = pytest.mark.skipif(joblib.cpu_count() < 2, reason="It needs two cores.")


def get_blas_thread_counts():
    libraries = [lib for lib in threadpool_info() if "cvxopt" not in lib["filepath"]]
    return {lib["num_threads"] for lib in libraries if lib["user_api"] == "blas"}


def get_thread_count(n_jobs=None):
    with WorkerPool(n_jobs) as workers:
        return workers.n_threads


@pytest.fixture
def two_blas_threads():
    """Set the limit from a thread that exits, so that no thread owns OpenBLAS's."""
    original_count = max(get_blas_thread_counts())
    with ThreadPoolExecutor(1) as thread:
        thread.submit(threadpool_limits, 2, "blas").result()
    yield
    with ThreadPoolExecutor(1) as thread:
        thread.submit(threadpool_limits, original_count, "blas").result()


@pytest.fixture
def mock_blas_libraries(monkeypatch):
    def set_libraries(*libraries):
        controller = types.SimpleNamespace(lib_controllers=libraries)
        controller.select = lambda user_api: controller
        monkeypatch.setattr(blas, "ThreadpoolController", lambda: controller)
        blas._get_limits.cache_clear()

    yield set_libraries
    blas._get_limits.cache_clear()


class MockThreadLocalBlas(threading.local):
    n_threads = 2

    def __init__(self, internal_api, threading_layer):
        self.internal_api, self.threading_layer = internal_api, threading_layer

    def get_num_threads(self):
        return self.n_threads

    def set_num_threads(self, count):
        self.n_threads = count


@pytest.mark.parametrize("blas_limit", [1, 2])
def test_default_thread_count_equals_blas_limit(blas_limit):
    with threadpool_limits(blas_limit):
        with WorkerPool() as outer, WorkerPool() as inner:
            assert outer.n_threads == inner.n_threads == blas_limit
            assert get_blas_thread_counts() == {1}
        assert get_blas_thread_counts() == {blas_limit}


def test_thread_count_ignores_cvxopt_blas():
    pytest.importorskip("cvxopt")
    blas._get_limits.cache_clear()  # As if cvxopt had been imported first.
    with threadpool_limits(2):
        assert get_thread_count() == 2


@pytest.mark.usefixtures("two_blas_threads")
@pytest.mark.parametrize("has_user_limit", [False, True])
def test_overlapping_pools_restore_blas_limit(has_user_limit):
    first, second = WorkerPool(), WorkerPool()
    limit = threadpool_limits(2) if has_user_limit else contextlib.nullcontext()
    with ThreadPoolExecutor(1) as first_thread, ThreadPoolExecutor(1) as second_thread:
        with limit:
            first_thread.submit(first.__enter__).result()
            second_thread.submit(second.__enter__).result()
            first_thread.submit(first.__exit__).result()
            assert first.n_threads == second.n_threads == 2
            assert second_thread.submit(get_blas_thread_counts).result() == {1}
            second_thread.submit(second.__exit__).result()
            assert get_blas_thread_counts() == {2}
        # Both threads are still alive, and must not own OpenBLAS's limit.
        with threadpool_limits(1):
            assert get_blas_thread_counts() == {1}


@pytest.mark.usefixtures("two_blas_threads")
def test_limit_that_ends_during_fit_is_not_restored():
    with contextlib.ExitStack() as fit, threadpool_limits(1):
        fit.enter_context(WorkerPool())
    assert get_blas_thread_counts() == {2}


@pytest.mark.usefixtures("two_blas_threads")
def test_blas_threads_are_allowed_only_with_one_active_pool():
    with WorkerPool(2):
        with blas.allow_blas_threads(blas.MIN_MULTIPLICATIONS_FOR_BLAS_THREADS):
            assert get_blas_thread_counts() == {2}
        assert get_blas_thread_counts() == {1}
        with (
            WorkerPool(2),
            blas.allow_blas_threads(blas.MIN_MULTIPLICATIONS_FOR_BLAS_THREADS),
        ):
            assert get_blas_thread_counts() == {1}


@pytest.mark.parametrize("library_type", [("openblas", "openmp"), ("mkl", "intel")])
def test_thread_local_blas_limits_are_set_and_restored(
    library_type, mock_blas_libraries
):
    def get_limits_during_and_after_map():
        def run_task(_):
            barrier.wait(10)
            return library.n_threads

        barrier = threading.Barrier(2)
        with WorkerPool() as workers:
            task_limits = workers.map(run_task, range(2))
        return task_limits, library.n_threads

    if os.name == "nt" and "openmp" in library_type:
        pytest.skip("On Windows, OpenMP has one limit for the process.")
    mock_blas_libraries(library := MockThreadLocalBlas(*library_type))
    assert get_limits_during_and_after_map() == ([1, 1], 2)
    with WorkerPool(), ThreadPoolExecutor(1) as thread:
        assert thread.submit(get_limits_during_and_after_map).result() == ([1, 1], 2)
        assert library.n_threads == 1


@pytest.mark.parametrize(
    "libraries", [[], [MockThreadLocalBlas("openblas", "disabled")]]
)
def test_thread_count_without_threaded_blas(
    libraries, mock_blas_libraries, monkeypatch
):
    mock_blas_libraries(*libraries)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert get_thread_count() == joblib.cpu_count()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # As joblib does for its workers.
    assert get_thread_count() == 1


@pytest.mark.skipif(sys.platform != "linux", reason="It sets the affinity.")
@pytest.mark.usefixtures("two_blas_threads")
def test_affinity_limits_thread_count():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert [get_thread_count(n_jobs) for n_jobs in (None, -1, 3)] == [1, 1, 3]
    finally:
        os.sched_setaffinity(0, cores)
    assert get_thread_count() == 2


FORK_LOOP_PROGRAM = """
import os, signal, threading
from threadpoolctl import threadpool_info
from sklearn_gd._base import clock
from sklearn_gd._base.parallel.pool import WorkerPool

def enter_pools():
    with WorkerPool():
        while not done:
            with WorkerPool():
                clock.get_time()

limits, done = threadpool_info(), False
with WorkerPool():
    thread = threading.Thread(target=enter_pools)
    thread.start()
for _ in range(20):
    if not os.fork():
        signal.alarm(5)
        with WorkerPool() as workers:
            workers.map(lambda _: clock.get_time(), range(2))
        os._exit(threadpool_info() != limits)
    print(os.wait()[1])
done = True
"""


@pytest.mark.skipif(os.name != "posix", reason="It forks.")
def test_fork_while_another_thread_enters_pools():
    """The child does not deadlock, and its BLAS limit is restored."""
    command = [sys.executable, "-Wignore", "-c", FORK_LOOP_PROGRAM]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    assert subprocess.check_output(command, env=environment).split() == 20 * [b"0"]


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(pool, "_count_cores", lambda: 8)
    monkeypatch.setattr(blas, "_get_limits", list)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.mark.usefixtures("eight_cores")
@pytest.mark.parametrize(("n_workers", "expected"), [(2, 4), (3, 2), (9, 1)])
def test_joblib_threads_divide_the_cores(n_workers, expected):
    calls = [joblib.delayed(get_thread_count)(n_jobs) for n_jobs in (None, None, 3)]
    with joblib.parallel_config("threading", n_jobs=n_workers):
        counts = joblib.Parallel()(calls)
    assert counts == [expected, expected, 3]


PROCESS_POOL_PROGRAM = """
import joblib, multiprocessing
from sklearn_gd._base.parallel import blas, pool

pool._count_cores = lambda: 8
blas.limit_threads, blas.restore_threads = lambda _: 8, lambda _: None

def get_count():
    with pool.WorkerPool() as workers:
        return workers.n_threads

for n_workers in (2, 4):
    parallel = joblib.Parallel(n_workers, multiprocessing.get_context("fork"))
    print(*set(parallel([joblib.delayed(get_count)()] * 8)))
"""


@pytest.mark.skipif(
    not os.path.exists(f"/proc/self/task/{os.getpid()}/children"),
    reason="WorkerPool are counted through /proc.",
)
def test_joblib_processes_divide_the_cores():
    output = subprocess.check_output([sys.executable, "-c", PROCESS_POOL_PROGRAM])
    assert output.split() == [b"4", b"2"]


@pytest.mark.usefixtures("eight_cores")
@pytest.mark.parametrize(
    ("config", "expected"),
    [({"n_jobs": 3}, 3), ({"n_jobs": -2}, 7), ({"prefer": "threads"}, 8), ({}, 8)],
)
def test_parallel_config_sets_the_default_count(config, expected):
    with joblib.parallel_config(**config):
        assert [get_thread_count(), get_thread_count(2)] == [expected, 2]


@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize(
    "search", [DualSVRCV(Cs=1, gammas=1), GDRegressorCV()], ids=str
)
def test_parallel_config_applies_to_searches(search, n_jobs, monkeypatch):
    def record_count(workers, *exception):
        counts.add(workers.n_threads)
        original_exit(workers, *exception)

    counts, original_exit = set(), WorkerPool.__exit__
    monkeypatch.setattr(WorkerPool, "__exit__", record_count)
    with joblib.parallel_config(n_jobs=n_jobs):
        search.fit(*make_regression(40, 3, noise=20, random_state=0))
    assert counts == {n_jobs}
