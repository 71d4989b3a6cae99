"""Cholesky factorization and triangular solves, for compiled code.

These are explicit loops, because each OpenBLAS call takes a lock that all threads
share.
"""

import math

import numpy as np

from .._base.jit import simd
from .._base.jit.decorators import compiled, inlined
from .._base.types import Array

# From this size on, LAPACK's speed outweighs the contention for its lock.
_MIN_LAPACK_SIZE = 24


@compiled
def factorize_cholesky(upper: Array, info: Array) -> bool:
    """Overwrite `upper` with its Cholesky factor; return False if there is none.

    `info` is an integer array of length one, for LAPACK's return code.
    """
    size = len(upper)
    if size >= _MIN_LAPACK_SIZE:
        info[0] = 0
        simd.dpotrf(size, upper, info)
        return not info[0]
    for i in range(np.uintp(size)):
        for j in range(i, np.uintp(size)):
            remainder = upper[i, j]
            for k in range(i):
                remainder -= upper[k, i] * upper[k, j]
            if j == i and not remainder > 0:
                return False
            upper[i, j] = math.sqrt(remainder) if j == i else remainder / upper[i, i]
    return True


@compiled
def solve_lower(upper: Array, vector: Array) -> None:
    """Solve upper.T @ x = vector, and overwrite `vector` with x."""
    for i in range(np.uintp(len(vector))):
        if vector[i]:
            solved = vector[i] = vector[i] / upper[i, i]
            for j in range(i + np.uintp(1), np.uintp(len(vector))):
                vector[j] -= solved * upper[i, j]


@compiled
def solve_upper(upper: Array, vector: Array) -> None:
    """Solve upper @ x = vector, and overwrite `vector` with x."""
    for i in range(len(vector) - 1, -1, -1):
        vector[i] = (
            vector[i] - compute_dot(vector[i + 1 :], upper[i, i + 1 :])
        ) / upper[i, i]


@inlined
def compute_dot(left: Array, right: Array) -> float:
    """Return left @ right[: len(left)]."""
    total = 0.0
    for k in range(len(left)):
        total += left[k] * right[k]
    return total


@inlined
def add_multiple(out: Array, multiplier: float, vector: Array) -> None:
    """Add multiplier * vector to the leading entries of `out`."""
    for k in range(len(vector)):
        out[k] += multiplier * vector[k]
