"""The forms of one kernel matrix that the stages of a fit use."""

from typing import NamedTuple

from .interface import KernelMatrix
from .linear import LinearKernel


class KernelSet(NamedTuple):
    """One kernel matrix, in each precision and as explicit features."""

    float64: KernelMatrix
    # For stages that use float32. It is `float64` until a plan converts it, and
    # remains so if float32 is unsafe.
    working: KernelMatrix
    # The features X of a linear kernel, K = X X'. None for any other kernel.
    linear: LinearKernel | None = None
