"""SIMD vectors of floats for compiled code.

Numba relies on LLVM's auto-vectorizer, which keeps accumulators in memory and fails on
`exp` and on maxima. A vector here is 128 bytes (32 float32 or 16 float64) held in
registers. LLVM lowers it to the instructions that the processor has.

Vectors support ``+ - * /``, with each other and with scalars. An `offset` counts
elements in the flat data of a C-ordered array, and is not bounds-checked.

width(array)                    the number of lanes in a vector of the array's dtype
full(like, scalar)              the scalar in every lane, in the dtype of `like`
load(array, offset)             read a vector
load_as(like, array, offset)    read a vector, and convert it to the dtype of `like`
load_strided(array, offset)     read array[offset + k * width] into each lane k
store(array, offset, vector)    write a vector
accumulate(array, offset, vector)
                                add a vector to a float64 array
transpose_4x4(out, offset, array, starts)
                                out[offset + k * width + j] = array[starts[j] + k],
                                for j, k < 4
accumulate_dots(vectors, matrix, rows, out)
                                out[k] += matrix[rows[k]] @ vectors for the first 6, 2
                                or 1 values of k; return that count
maximum(a, b), square(a)        lane by lane; where a is NaN, the maximum is b
approximate_rsqrt(a)            1 / sqrt(a), to within 4%
exp2(a, max_exponent)           2 ** min(a, max_exponent), for max_exponent <= 60
reduce_max(vector)              the largest lane, as a scalar
embed_index(vector, offset)     the vector, with `offset` in each lane's lowest bits
extract_argmax(vector)          the embedded offset plus the lane, of the largest lane
prefetch_ahead(array, offset)   prefetch the vector that is eight vectors further on

This package also provides four other intrinsics that Numba lacks:

optimize_for_size()             stop LLVM unrolling the caller, so it compiles faster
fetch_and_add(counter, amount)  add to counter[0] atomically, and return the old value
prefetch(array, offset)         prefetch the element's cache line
dpotrf(size, matrix, status)    call SciPy's LAPACK for an upper Cholesky factor
"""

import ctypes
import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ...types import Array
from ..decorators import EXTENSIONS

# Two AVX-512 or four AVX2 registers, whose independent operations hide latency.
VECTOR_BYTES = 128
# An embedded index is below this limit. A float32 then keeps three decimal digits.
EMBEDDED_INDEX_LIMIT = 2**14

_OPERATION_MODULES = f"{__name__}._operations", f"{__name__}._matrices"
EXTENSIONS.extend(_OPERATION_MODULES)

_allocate_bytes = functools.partial(np.empty, dtype=np.uint8)


def pad_length(length: int, itemsize: int) -> int:
    """Round `length` elements up to a multiple of the vector width."""
    return length + -length % (VECTOR_BYTES // itemsize)


def empty(
    n_rows: int,
    n_columns: int,
    dtype: np.dtype,
    allocate: Callable[[int], Array] = _allocate_bytes,
) -> Array:
    """Allocate a matrix whose rows are padded and aligned to `VECTOR_BYTES`."""
    n_columns = pad_length(n_columns, dtype.itemsize)
    buffer = allocate(n_rows * n_columns * dtype.itemsize + VECTOR_BYTES)
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer.data))
    return np.ndarray((n_rows, n_columns), dtype, buffer, -address % VECTOR_BYTES)


def __getattr__(name: str) -> Any:
    """Import Numba only when it compiles something that uses an operation."""
    for module in () if name.startswith("_") else _OPERATION_MODULES:
        if operation := getattr(importlib.import_module(module), name, None):
            return operation
    raise AttributeError(name)
