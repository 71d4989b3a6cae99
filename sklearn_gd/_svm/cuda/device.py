"""The GPU device: its streams, its free memory, and kernel launches."""

import contextlib
import queue
import re
import threading
from collections.abc import Iterator
from typing import Any

import cupy
from numba import cuda

from ..kernels.interface import GPU_STREAMS
from .grid import BLOCK_THREADS, GRID_BLOCKS

# A tile of this size takes about a millisecond on a large GPU, far more than a launch.
MAX_TILE_BYTES = 2**30
# A stream holds a tile, the points of its rows and its columns, and a copy of one.
TILES_PER_STREAM = 4

# The error codes of CUDA, cuBLAS and the driver. CuPy's own pool raises a MemoryError.
_OUT_OF_MEMORY_PATTERN = re.compile("MemoryAllocation|ALLOC_FAILED|OUT_OF_MEMORY")

# Streams are pooled, as CuPy reuses memory only on the stream that allocated it.
_idle_streams: queue.LifoQueue[Any] = queue.LifoQueue()
for _ in range(GPU_STREAMS):
    _idle_streams.put(None)
_thread_state = threading.local()


def require_device() -> None:
    try:
        cupy.cuda.runtime.getDeviceCount()  # It raises if the count is zero.
    except RuntimeError as error:
        raise RuntimeError(
            f"device='cuda' found no usable GPU ({error}). Check the NVIDIA driver and "
            "CUDA_VISIBLE_DEVICES, or use device='cpu'."
        ) from error


@contextlib.contextmanager
def use_stream() -> Iterator[None]:
    """Use a pooled stream of the first visible device, and synchronize it on exit."""
    if getattr(_thread_state, "stream", None) is not None:
        yield
        return
    stream_pair = _idle_streams.get()
    try:
        with cupy.cuda.Device(0):
            stream_pair = stream_pair or _create_stream()
            cupy_stream, _thread_state.stream = stream_pair
            with cupy_stream:
                try:
                    yield
                finally:
                    cupy_stream.synchronize()
    except Exception as error:
        is_pool_error = isinstance(error, cupy.cuda.memory.OutOfMemoryError)
        if not (is_pool_error or _OUT_OF_MEMORY_PATTERN.search(str(error))):
            raise
        raise MemoryError(
            f"The GPU is out of memory ({error}). It must hold X, a float32 copy of X "
            "and working memory. Pass X as float32, free the device's memory, or "
            "use device='cpu'."
        ) from error
    finally:
        _thread_state.stream = None
        _idle_streams.put(stream_pair)


def _create_stream() -> tuple[Any, Any]:
    """Return one stream, as a CuPy object and as a Numba object."""
    stream = cupy.cuda.Stream(non_blocking=True)
    return stream, cuda.external_stream(stream.ptr)


def launch_kernel(kernel: Any, *arguments: Any) -> None:
    """Queue a kernel on the current thread's stream."""
    kernel[GRID_BLOCKS, BLOCK_THREADS, _thread_state.stream](*arguments)


def get_free_bytes() -> int:
    """Return the bytes that CuPy can still allocate, within the user's pool limit."""
    pool = cupy.get_default_memory_pool()
    n_bytes = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
    if pool.get_limit():
        n_bytes = min(n_bytes, pool.get_limit() - pool.used_bytes())
    return max(n_bytes, 0)


def choose_tile_bytes() -> int:
    return min(MAX_TILE_BYTES, get_free_bytes() // (GPU_STREAMS * TILES_PER_STREAM))
