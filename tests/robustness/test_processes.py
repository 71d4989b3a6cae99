"""Threads, forks, cold caches, read-only installs, Ctrl-C, leaks and memory limits."""

import _thread
import contextlib
import gc
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from estimator_cases import (
    ESTIMATORS,
    compute_outputs,
    fit_and_compute_outputs,
    make_dataset,
)
from export_cases import EXPORT_CASES, fit_clone
from numpy.testing import assert_array_equal
from sklearn.base import clone
from threadpoolctl import threadpool_info

import sklearn_gd
from sklearn_gd import DualOneClassSVM, DualSVC, DualSVCCV, DualSVR, GDRegressor

PACKAGE_DIRECTORY = Path(sklearn_gd.__file__).parent
X, Y = make_dataset(1200)
posix_only = pytest.mark.skipif(os.name != "posix", reason="It needs a POSIX system.")


def get_blas_thread_counts():
    return [
        lib["num_threads"] for lib in threadpool_info() if "scipy" in lib["filepath"]
    ]


def fit_and_evaluate(model):
    return fit_and_compute_outputs(model, X, Y, X)


def run_program(program, directory=PACKAGE_DIRECTORY.parent, **variables):
    environment = os.environ | {"PYTHONPATH": str(directory), **variables}
    command = [sys.executable, "-W", "error", "-c", program]
    result = subprocess.run(
        command, cwd=directory, env=environment, text=True, capture_output=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_fits_and_predictions_from_several_threads():
    limits, expected = get_blas_thread_counts(), list(map(fit_and_evaluate, ESTIMATORS))
    shared_model = DualSVC().fit(X, Y)
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(fit_and_evaluate, 3 * ESTIMATORS))
        labels = list(pool.map(shared_model.predict, 6 * [X]))
    assert_array_equal(results, 3 * expected)
    assert_array_equal(labels, 6 * [expected[0] > 0])
    assert get_blas_thread_counts() == limits


@posix_only
@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_fit_in_forked_process():
    expected = list(map(fit_and_evaluate, ESTIMATORS))
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert_array_equal(
            pool.map_async(fit_and_evaluate, ESTIMATORS).get(120), expected
        )


def test_joblib_processes_share_a_cold_cache(tmp_path):
    program = """
import numpy as np
from joblib import Parallel, delayed
from sklearn_gd import GDRegressor
X = np.arange(20.0)[:, None]
def fit_slope(dtype):
    model = GDRegressor(loss="huber", epsilon=1.0)
    return model.fit(X.astype(dtype), 3 * X[:, 0]).coef_[0]
print(*np.round(Parallel(2)(map(delayed(fit_slope), 2 * ["f4", "f8"])), 6))
"""
    for _ in range(2):  # The second run loads what the first has saved.
        assert run_program(program, NUMBA_CACHE_DIR=str(tmp_path)).split() == 4 * [
            "3.0"
        ]
    assert len(list(tmp_path.rglob("*add_block_loss*.nbc"))) == 2


def test_fit_works_without_writable_cache_directory(tmp_path):
    """A file where each directory should be stops even the superuser from writing."""
    copy = tmp_path / "sklearn_gd"
    shutil.copytree(
        PACKAGE_DIRECTORY, copy, ignore=shutil.ignore_patterns("__pycache__")
    )
    for init_file in copy.rglob("__init__.py"):
        init_file.with_name("__pycache__").touch()
    invalid_directory = str(copy / "__pycache__" / "home")
    program = """
import sklearn_gd
from numba.core import event
model = sklearn_gd.GDRegressor(loss="huber", epsilon=1.0)  # It compiles one function.
with event.install_recorder("numba:compile") as recorder:
    model.fit([[0], [1]], [3, 4])
print(sklearn_gd.__file__, bool(recorder.buffer), model.predict([[1]])[0].round(6))
"""
    variables = {
        "HOME": invalid_directory,
        "XDG_CACHE_HOME": invalid_directory,
        "NUMBA_CACHE_DIR": "",
    }
    assert run_program(program, tmp_path, **variables).split() == [
        str(copy / "__init__.py"),
        "True",
        "4.0",
    ]
    assert not list(tmp_path.rglob("*.nbc"))


def test_second_process_compiles_nothing():
    program = """
from numba.core import event
from export_cases import EXPORT_CASES, fit_clone
with event.install_recorder("numba:compile") as compiled:
    for model, _ in EXPORT_CASES:
        model, X = fit_clone(model, 3)
        model.predict(X)
print(len(compiled.buffer))
"""
    for model, _ in EXPORT_CASES:
        model, rows = fit_clone(model, 3)
        model.predict(rows)
    python_path = os.pathsep.join(
        map(str, [PACKAGE_DIRECTORY.parent, Path(__file__).parent])
    )
    assert run_program(program, PYTHONPATH=python_path) == "0\n"


@contextlib.contextmanager
def send_keyboard_interrupt():
    """Repeat the interrupt later, as one raised in Numba's compiler can be lost."""

    def interrupt_until_finished():
        delay = 0.3
        while not finished.wait(delay):
            _thread.interrupt_main()
            delay = 30

    finished, thread = (
        threading.Event(),
        threading.Thread(target=interrupt_until_finished),
    )
    # A background job starts with SIGINT ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
        signal.signal(signal.SIGINT, handler)


SLOW_OPTIONS = {"C": 1e5, "n_jobs": 2}


@pytest.mark.parametrize(
    "model",
    [
        DualSVC(**SLOW_OPTIONS),
        DualSVC(**SLOW_OPTIONS, solver="qp"),
        DualSVC(**SLOW_OPTIONS, solver="gd"),
        DualSVR(**SLOW_OPTIONS),
        DualOneClassSVM(gamma=9, tol=1e-12, solver="gd", n_jobs=2),
        DualSVCCV(Cs=[1e5], n_jobs=2),
        GDRegressor(solver="gd", tol=None, max_iter=10**9),
        GDRegressor(solver="sgd", schedule="constant", tol=None, max_iter=10**9),
    ],
    ids=str,
)
def test_keyboard_interrupt_stops_fit_and_restores_state(model):
    """Each of these fits would take minutes or more."""
    rows, labels = make_dataset(12_000, n_classes=3, flip_y=0.9)
    limits, n_threads = get_blas_thread_counts(), threading.active_count()
    with send_keyboard_interrupt(), pytest.raises(KeyboardInterrupt):
        model.fit(rows, labels)
    assert (get_blas_thread_counts(), threading.active_count()) == (limits, n_threads)
    assert not hasattr(model, "n_features_in_")
    fast_options = {"C": 1, "Cs": [1], "gammas": 1, "tol": 0.1, "max_iter": 10**5}
    model.set_params(
        **{k: v for k, v in fast_options.items() if k in model.get_params()}
    )
    assert np.ptp(compute_outputs(model.fit(X[:50], Y[:50]), X)) > 0


def test_repeated_fits_leak_no_memory_or_threads():
    def fit_all(n_rounds):
        for _ in range(n_rounds):
            for model in models:
                model.fit(X[:30], Y[:30]).predict(X[:30])
        DualSVC(n_jobs=2).fit(X, Y).predict(X)
        gc.collect()
        # Python keeps the last few thousand attribute names that it looked up.
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
        return tracemalloc.get_traced_memory()[0], threading.active_count()

    models = [clone(model) for model in ESTIMATORS[:2] + ESTIMATORS[3:6]]
    fit_all(1)
    tracemalloc.start()
    try:
        (before, threads_before), (after, threads_after) = fit_all(20), fit_all(200)
    finally:
        tracemalloc.stop()
    assert after - before < 50_000  # Less than one small array per fit.
    assert threads_after == threads_before


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_size_limits_raise_before_memory_runs_out():
    program = """
import os, resource
import numpy as np
from sklearn_gd import DualSVC, DualSVR, GDRegressor
rng = np.random.default_rng(0)
tall, wide = rng.normal(size=(200_000, 5)), rng.normal(size=(30, 12_000))
DualSVC().fit(tall[:2000], tall[:2000, 0] > 0)
used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
resource.setrlimit(resource.RLIMIT_AS, (used + 2**28, -1))
for model, X, y in [
    (DualSVC(solver="qp"), tall, tall[:, 0] > 0),
    (DualSVR(solver="gd"), tall, tall[:, 0]),
    (DualSVC(), tall, np.arange(len(tall)) // 10),
    (GDRegressor(solver="nelder-mead"), wide[:, :5000], wide[:, 0]),
    (GDRegressor(solver="normal"), wide, wide[:, 0]),
]:
    try:
        model.fit(X, y)
    except ValueError as error:
        print(error)
print(DualSVC().fit(tall[:50_000], tall[:50_000, 0] > 0).converged_)
"""
    *errors, converged = run_program(program).splitlines()
    assert len(errors) == 5
    assert all("limit is" in error and "use " in error.lower() for error in errors)
    assert converged == "[ True]"
