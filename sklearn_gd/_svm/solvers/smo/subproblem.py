"""Solve a subproblem by SMO, on a block of the kernel matrix that is fully computed."""

import numpy as np

from ...._base.jit import simd
from ...._base.types import Array
from ...kernels.interface import KernelBlock, KernelMatrix
from ...problem.dual import COEF, GRADIENT, Dual
from ..interface import ProblemMonitor
from . import step
from .newton_step import allocate_newton_workspace, take_newton_step

# After this many steps for each variable, SMO is taken to converge slowly.
MAX_SMO_STEPS_PER_VARIABLE = 20


def solve_by_smo(
    subproblem: Dual, kernel: KernelMatrix, tol: float, monitor: ProblemMonitor
) -> None:
    """Take SMO steps until the gap is within `tol`. If slow, end with a Newton step."""
    block, state = as_block(kernel.compute_block(subproblem.rows)), subproblem.state
    max_steps = MAX_SMO_STEPS_PER_VARIABLE * (len(subproblem) + 10)
    n_steps = block.take_steps(state, tol, monitor.limit_steps(max_steps))
    monitor.n_steps += n_steps
    if n_steps == max_steps:
        K, previous_coef = block.matrix, subproblem.coef.copy()
        workspace = allocate_newton_workspace(len(subproblem))
        take_newton_step(K.ravel(), _get_column_offsets(K), state, workspace)
        _update_gradient(K, state, previous_coef)


def as_block(block: Array | KernelBlock) -> KernelBlock:
    """Give an array in main memory the interface of a block on a device."""
    return _HostBlock(block) if isinstance(block, np.ndarray) else block


class _HostBlock:
    """A `KernelBlock` whose steps run on the CPU."""

    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix

    def take_steps(self, state: Array, tol: float, max_steps: int) -> int:
        K, previous_coef = self.matrix, state[COEF].copy()
        scratch = simd.empty(step.SCRATCH_ROWS, K.shape[1], K.dtype)
        scratch[step.DIAGONAL, : len(K)] = K.diagonal()
        step.initialize_scores(state, len(K), scratch)
        n_steps, _, _ = step.take_steps(
            K.ravel(), _get_column_offsets(K), state, tol, 0, max_steps, scratch
        )
        _update_gradient(K, state, previous_coef)
        return n_steps


def _update_gradient(K: Array, state: Array, previous_coef: Array) -> None:
    update, change = np.zeros(K.shape[1]), state[COEF] - previous_coef
    (moved,) = change.nonzero()
    step.subtract_columns(K.ravel(), moved * K.shape[1], change[moved], update)
    state[GRADIENT] += update[: len(K)]


def _get_column_offsets(K: Array) -> Array:
    return np.arange(0, K.size, K.shape[1])
