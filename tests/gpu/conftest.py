"""These tests run on a GPU if there is one, and otherwise in Numba's simulator."""

import gc
import importlib
import os
import sys

import fake_cupy
import numpy as np
import pytest

IS_SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


def patch_launch_shape(monkeypatch, **shape):
    for name in ("device", "smo", "tiles"):
        module = importlib.import_module(f"sklearn_gd._svm.cuda.{name}")
        for constant in shape.keys() & vars(module).keys():
            monkeypatch.setattr(module, constant, shape[constant])


def allocate_shared_array(memory, shape, dtype):
    """The simulator's version can give two threads of one block different arrays."""
    line = sys._getframe(1).f_lineno
    return memory._allocations.setdefault(line, np.full(shape, 10**6, dtype))


@pytest.fixture
def cupy(request, monkeypatch):
    """CuPy or its fake, with everything set up for device="cuda"."""
    if not IS_SIMULATED:
        module = importlib.import_module("cupy")
        if not module.cuda.is_available():
            pytest.skip("No GPU. Set NUMBA_ENABLE_CUDASIM=1 to use the simulator.")
        yield module
        return
    if request.node.get_closest_marker("gpu"):
        pytest.skip("This test needs a GPU.")
    for name, module in _FAKE_MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(
        "numba.cuda.external_stream", lambda pointer: pointer, raising=False
    )
    simulator = "numba.cuda.simulator.kernelapi"
    monkeypatch.setattr(f"{simulator}.FakeCUDAShared.array", allocate_shared_array)
    # Each simulated thread is a Python thread, and a barrier costs many switches.
    patch_launch_shape(
        monkeypatch,
        GRID_BLOCKS=2,
        BLOCK_THREADS=4,
        REDUCTION_FAN_IN=2,
        WARP_SIZE=2,
        LOADS_PER_BATCH=3,
    )
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield _FAKE_MODULES["cupy"]
    sys.setswitchinterval(interval)


@pytest.fixture
def full_size_blocks(cupy, monkeypatch):
    """Give each thread block as many threads as it has on a GPU."""
    from sklearn_gd._svm.cuda import grid

    patch_launch_shape(
        monkeypatch,
        BLOCK_THREADS=grid.BLOCK_THREADS,
        REDUCTION_FAN_IN=grid.REDUCTION_FAN_IN,
        WARP_SIZE=grid.WARP_SIZE,
    )


@pytest.fixture
def limit_device_memory(cupy, monkeypatch):
    """A function that sets the number of free bytes on the device."""

    def set_free_bytes(n_bytes):
        if IS_SIMULATED:
            pool = fake_cupy.pool
            monkeypatch.setattr(pool, "capacity", pool.n_used_bytes + n_bytes)
        else:
            pool = cupy.get_default_memory_pool()
            gc.collect()
            pool.free_all_blocks()
            pool.set_limit(pool.total_bytes() + n_bytes)

    yield set_free_bytes
    if not IS_SIMULATED:
        cupy.get_default_memory_pool().set_limit(0)


_FAKE_MODULES = fake_cupy.build_modules()
