"""The launch configuration. Kernels use grid-stride loops, so one suits them all."""

import importlib
from collections.abc import Callable
from typing import Any

from numba import config, cuda

from ..._base.jit.decorators import mark_compilation

# Enough thread blocks to occupy the largest device. Unused blocks return at once.
GRID_BLOCKS = 512
# The threads in a block. It must be a power of REDUCTION_FAN_IN.
BLOCK_THREADS = 512
# Each round of a reduction combines this many values, so that it needs few barriers.
REDUCTION_FAN_IN = 8
# The threads in a warp. They should read consecutive addresses.
WARP_SIZE = 32


def device_kernel(function: Callable[..., None]) -> Any:
    if config.ENABLE_CUDASIM:  # type: ignore[attr-defined]
        return cuda.jit(function)  # The simulator has no registers and no compiler.
    # Otherwise `numba.cuda` is Numba's older built-in target, without `launch_bounds`.
    importlib.import_module("numba_cuda")
    # Without the bound, a full block could need more registers than the device has.
    kernel = cuda.jit(function, launch_bounds=BLOCK_THREADS)
    kernel.compile = mark_compilation()(kernel.compile)
    return kernel
