"""SMO's inner loop on a GPU: one thread block solves one working set.

Thread t owns the variables t, t + BLOCK_THREADS, ..., and only it writes to them.
"""

from typing import Any

import numpy as np
from numba import cuda

from ..problem.dual import COEF, GRADIENT, INFINITE_BOUND, LOWER, UPPER
from ..solvers.smo import step as smo
from ..solvers.smo.step import DIAGONAL, LOW_MASK, SCORE, UP_MASK
from .grid import BLOCK_THREADS, REDUCTION_FAN_IN, device_kernel
from .scalars import full

compute_step_length = cuda.jit(device=True)(smo.compute_step_length.__wrapped__)  # type: ignore[attr-defined]
move_pair = cuda.jit(device=True)(smo.move_pair.__wrapped__)  # type: ignore[attr-defined]


@device_kernel
def take_steps(
    K: Any,
    state: Any,
    origin: float,
    tol: float,
    max_steps: int,
    scratch: Any,
    n_steps: Any,
) -> None:
    """Take the same steps as `smo.take_steps`. The gradient in `state` is unchanged."""
    if cuda.blockIdx.x:
        return
    values = cuda.shared.array((2, BLOCK_THREADS), K.dtype)
    indices = cuda.shared.array((2, BLOCK_THREADS), np.int32)
    thread, size = cuda.threadIdx.x, len(K)
    for k in range(thread, size, BLOCK_THREADS):
        scratch[SCORE, k] = state[GRADIENT, k] - origin
        scratch[DIAGONAL, k] = K[k, k]
        _set_coef(k, state[COEF, k], state, scratch)
    is_float32 = K.itemsize == 4
    min_relative_curvature = (
        smo.MIN_RELATIVE_CURVATURE_FLOAT32
        if is_float32
        else smo.MIN_RELATIVE_CURVATURE_FLOAT64
    )
    zero = full(K[0, 0], 0)

    i = j = step_count = 0
    step = 0.0
    while step_count < max_steps:
        # Apply the last step, and find the highest score in I_up.
        best, best_index = full(zero, -np.inf), 0
        for k in range(thread, size, BLOCK_THREADS):
            scratch[SCORE, k] -= full(zero, step) * (K[i, k] - K[j, k])
            score = scratch[SCORE, k] - scratch[UP_MASK, k]
            if score > best:
                best, best_index = score, k
        max_up, i = _reduce_argmax(best, best_index, values, indices)

        # Find the variable of I_low with the largest gain when paired with i.
        K_ii = scratch[DIAGONAL, i]
        min_curvature = full(
            zero, min_relative_curvature * abs(K_ii) + smo.MIN_CURVATURE
        )
        best, best_index, gap = zero, 0, zero
        for k in range(thread, size, BLOCK_THREADS):
            violation = max(max_up - scratch[SCORE, k] - scratch[LOW_MASK, k], zero)
            curvature = K_ii + scratch[DIAGONAL, k] - (K[i, k] + K[i, k])
            gain = violation * violation / max(curvature, min_curvature)
            gap = max(gap, violation)
            if gain > best:
                best, best_index = gain, k
        _, j = _reduce_argmax(best, best_index, values, indices)

        violation, diagonal_sum = max_up - scratch[SCORE, j], np.float64(K_ii) + K[j, j]
        unclipped_step = compute_step_length(
            violation, diagonal_sum, K[i, j], np.float64(min_curvature), step_count
        )
        step, coef_i, coef_j = move_pair(
            unclipped_step,
            state[COEF, i],
            state[UPPER, i],
            state[COEF, j],
            state[LOWER, j],
        )
        # This barrier also lets every thread read the pair before its owners write.
        if not cuda.syncthreads_or(np.int32(gap > tol)):
            break
        if thread == i % BLOCK_THREADS:
            _set_coef(i, coef_i, state, scratch)
        if thread == j % BLOCK_THREADS:
            _set_coef(j, coef_j, state, scratch)
        step_count += 1
        if step * max(abs(K_ii), 1.0) >= INFINITE_BOUND:
            break
    if thread == 0:
        n_steps[0] = step_count


@cuda.jit(device=True)
def _set_coef(k: int, coef: float, state: Any, scratch: Any) -> None:
    state[COEF, k] = coef
    scratch[UP_MASK, k] = 0.0 if coef < state[UPPER, k] else np.inf
    scratch[LOW_MASK, k] = 0.0 if coef > state[LOWER, k] else np.inf


@cuda.jit(device=True)
def _reduce_argmax(
    value: Any, index: int, values: Any, indices: Any
) -> tuple[Any, int]:
    """Return to every thread the maximum `value` in the block, and its `index`.

    Rounds after the first write only to the second row. A thread that has entered the
    next call therefore cannot overwrite the result while others still read it.
    """
    thread, n_active, row = cuda.threadIdx.x, BLOCK_THREADS, 0
    values[0, thread], indices[0, thread] = value, index
    cuda.syncthreads()
    while n_active > 1:
        n_active //= REDUCTION_FAN_IN
        if thread < n_active:
            for member in range(1, REDUCTION_FAN_IN):
                other = thread + member * n_active
                if values[row, other] > value:
                    value, index = values[row, other], indices[row, other]
            values[1, thread], indices[1, thread] = value, index
        row = 1
        cuda.syncthreads()
    return values[1, 0], indices[1, 0]
