"""The simulator checks no types. NVIDIA's compiler does, and it needs no GPU."""

import importlib.util
import re
import time
from types import SimpleNamespace

import numba
import numpy as np
import pytest

from sklearn_gd._base import clock
from sklearn_gd._svm.kernels.formulas import KernelFormula

pytestmark = pytest.mark.skipif(
    numba.config.ENABLE_CUDASIM or not importlib.util.find_spec("numba_cuda"),
    reason="This needs numba-cuda, outside the simulator.",
)


def compile_to_ptx(kernel, *arguments):
    from numba import cuda

    signature = tuple(map(kernel.typeof_pyval, arguments))
    launch_bounds = kernel.targetoptions["launch_bounds"]
    ptx, _ = cuda.compile_ptx(
        kernel.py_func, signature, cc=(9, 0), launch_bounds=launch_bounds
    )
    return ptx


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_device_kernels_compile(dtype, monkeypatch):
    from sklearn_gd._svm.cuda import smo, tiles

    h100 = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: h100)

    tile, norms = np.zeros((2, 2), dtype), np.zeros(2, dtype)
    table, integers = np.zeros((2, 2)), np.zeros(2, np.int64)
    tile_arguments = KernelFormula(0, dtype(1), dtype(1), 3), tile, norms, norms
    values_ptx = compile_to_ptx(tiles.fill_values, *tile_arguments)
    # Most GPUs are dozens of times slower in float64, so float32 code must not use it.
    assert bool(re.search(r"\.f64", values_ptx)) == (dtype == np.float64)
    assert ".maxntid 512" in compile_to_ptx(
        tiles.add_sums, *tile_arguments, table, 0, integers, table
    )
    assert ".maxntid 512" in compile_to_ptx(tiles.fill_differences, table, table, table)
    steps_ptx = compile_to_ptx(smo.take_steps, tile, table, 0.0, 0.1, 9, tile, integers)
    assert ("div.rn.f32" in steps_ptx) == (dtype == np.float32)


def test_compilation_is_excluded_from_max_time(monkeypatch):
    """Loading compiled code needs a GPU, so the compiler is stopped at its start."""
    from sklearn_gd._svm.cuda import tiles

    def simulate_slow_compiler(*args, **options):
        monkeypatch.setattr(time, "monotonic", lambda: start + 100)
        raise InterruptedError

    start = time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: start)
    monkeypatch.setattr("numba.cuda.dispatcher._Kernel", simulate_slow_compiler)
    before = clock.get_time()
    with pytest.raises(InterruptedError):
        tiles.fill_differences[512, 1](*np.zeros((3, 2, 2)))
    assert clock.get_time() == pytest.approx(before, rel=0, abs=1e-6)
