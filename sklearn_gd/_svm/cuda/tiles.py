"""Device kernels that convert a tile of dot products to kernel values, or their sums.

As on the CPU, `tile[c, i]` belongs to column c and row i of the kernel matrix.
"""

from typing import Any

import numpy as np
from numba import cuda

from ..kernels.formulas import KernelFormula, build_kernel_function
from . import scalars
from .grid import BLOCK_THREADS, GRID_BLOCKS, WARP_SIZE, device_kernel

# A thread loads this many values before it uses one, to hide the memory latency.
LOADS_PER_BATCH = 8

compute_kernel_value = cuda.jit(device=True)(build_kernel_function(scalars))


@device_kernel
def fill_values(
    formula: KernelFormula, tile: Any, row_norms: Any, column_norms: Any
) -> None:
    """Replace each dot product with its kernel value."""
    for c in range(cuda.blockIdx.x, len(column_norms), GRID_BLOCKS):
        for i in range(cuda.threadIdx.x, len(row_norms), BLOCK_THREADS):
            norms = row_norms[i] + column_norms[c]
            tile[c, i] = compute_kernel_value(formula, tile[c, i], norms)


@device_kernel
def add_sums(
    formula: KernelFormula,
    tile: Any,
    row_norms: Any,
    column_norms: Any,
    weights: Any,
    first: int,
    outputs: Any,
    sums: Any,
) -> None:
    """Add `weights[k, first:] @ K` to `sums[outputs[k]]`, without storing K.

    A thread block takes WARP_SIZE rows, and divides the columns among its warps. Their
    float64 totals are added in a fixed order, so that the result is reproducible.
    """
    totals = cuda.shared.array(BLOCK_THREADS, np.float64)
    dots = cuda.local.array(LOADS_PER_BATCH, tile.dtype)
    thread, n_columns = cuda.threadIdx.x, len(column_norms)
    n_warps = BLOCK_THREADS // WARP_SIZE
    n_strips = (len(row_norms) + WARP_SIZE - 1) // WARP_SIZE
    for task in range(cuda.blockIdx.x, n_strips * len(outputs), GRID_BLOCKS):
        k = task % len(outputs)
        i = task // len(outputs) * WARP_SIZE + thread % WARP_SIZE
        total = 0.0
        if i < len(row_norms):
            row_norm = row_norms[i]
            for start in range(
                thread // WARP_SIZE * LOADS_PER_BATCH,
                n_columns,
                n_warps * LOADS_PER_BATCH,
            ):
                for b in range(LOADS_PER_BATCH):
                    dots[b] = tile[min(start + b, n_columns - 1), i]
                for b in range(LOADS_PER_BATCH):
                    if start + b < n_columns:
                        norms = row_norm + column_norms[start + b]
                        value = compute_kernel_value(formula, dots[b], norms)
                        total += weights[k, first + start + b] * value
        totals[thread] = total
        cuda.syncthreads()
        if thread < WARP_SIZE and i < len(row_norms):
            for warp in range(1, n_warps):
                total += totals[warp * WARP_SIZE + thread]
            sums[outputs[k], i] += total
        cuda.syncthreads()


@device_kernel
def fill_differences(rows_by_feature: Any, columns: Any, tile: Any) -> None:
    """Fill the tile with -|x - z|^2 / 2, for rows whose dot products would cancel."""
    for c in range(cuda.blockIdx.x, tile.shape[0], GRID_BLOCKS):
        for i in range(cuda.threadIdx.x, tile.shape[1], BLOCK_THREADS):
            total = 0.0
            for feature in range(columns.shape[1]):
                difference = rows_by_feature[feature, i] - columns[c, feature]
                total += difference * difference
            tile[c, i] = -0.5 * total
