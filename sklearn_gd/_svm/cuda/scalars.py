"""The operations of `simd` that the kernel formulas use, for a GPU thread's scalar."""

import math
from typing import Any

from numba import cuda

LN_2 = math.log(2)


@cuda.jit(device=True)
def full(like: Any, value: float) -> Any:
    return type(like)(value)


@cuda.jit(device=True)
def exp2(power: Any, ceiling: Any) -> Any:
    return math.exp(min(power, ceiling) * full(power, LN_2))
