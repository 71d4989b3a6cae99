"""The built-in kernel functions, and their numerical properties."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..._base.jit import simd
from ..._base.jit.decorators import inlined
from ..._base.types import Array

KERNEL_NAMES = ("linear", "poly", "rbf", "sigmoid")
LINEAR, POLY, RBF, SIGMOID = range(len(KERNEL_NAMES))
# Functions of gamma * |x - z|^2 with K(x, x) = 1. The others are functions of x.z.
RADIAL_KINDS = (RBF,)
# Kernels for which |K(x, z)| can exceed 1. Each has a branch in `bound_kernel_value`.
UNBOUNDED_KINDS = (LINEAR, POLY)

# exp(x) is computed as exp2(LOG2_E * x).
LOG2_E = math.log2(math.e)
# tanh rounds to 1 before this exponent, which is the largest that `simd.exp2` accepts.
MAX_TANH_EXPONENT = 60
# It prevents a division by zero if coef0 is zero.
MIN_COEF0 = 1e-30

# Bit k is set if kind k is radial. Numba would compile a loop for `in RADIAL_KINDS`.
_RADIAL_BITS = sum(1 << kind for kind in RADIAL_KINDS)


class KernelFormula(NamedTuple):
    """A built-in kernel and its parameters, in a form that compiled code accepts."""

    kind: int  # An index into KERNEL_NAMES.
    gamma: float
    coef0: float
    degree: int


def build_kernel_function(
    arithmetic: ModuleType,
) -> Callable[[KernelFormula, Any, Any], Any]:
    """Define the kernels for `arithmetic`: the CPU's vectors, or a GPU's scalars."""

    def compute_kernel_value(
        formula: KernelFormula, dot: Any, squared_norms: Any
    ) -> Any:
        """Return K(x, z).

        For a radial kernel, |x - z|^2 is `squared_norms` - 2 `dot`; a caller may fold
        the first into the second. For the others, `dot` is x.z and `squared_norms` is
        undefined.
        """
        if formula.kind == LINEAR:
            return dot
        # A literal would promote a float32 scalar to float64.
        zero, one = arithmetic.full(dot, 0), arithmetic.full(dot, 1)
        if formula.kind == RBF:
            rate = formula.gamma * arithmetic.full(dot, LOG2_E)
            return arithmetic.exp2((rate + rate) * dot - rate * squared_norms, zero)
        base = formula.gamma * dot + formula.coef0
        if formula.kind == SIGMOID:  # tanh(base) = 1 - 2 / (exp(2 base) + 1).
            rate = arithmetic.full(dot, 2 * LOG2_E)
            limit = arithmetic.full(dot, MAX_TANH_EXPONENT)
            return one - (one + one) / (arithmetic.exp2(rate * base, limit) + one)
        power, exponent = one, formula.degree
        while exponent:  # POLY: exponentiation by squaring.
            if exponent & 1:
                power = power * base
            base = base * base
            exponent >>= 1
        return power

    return compute_kernel_value


compute_kernel_value = inlined(build_kernel_function(simd))


@inlined
def is_radial(formula: KernelFormula) -> bool:
    """Return `formula.kind in RADIAL_KINDS`, for compiled code."""
    return (_RADIAL_BITS >> formula.kind) & 1 == 1


def is_indefinite(kind: int, coef0: float) -> bool:
    """Return True if the kernel's matrix can have negative eigenvalues."""
    return kind == SIGMOID or (kind == POLY and coef0 < 0)


def bound_kernel_value(
    formula: KernelFormula, norm_product: float | Array
) -> float | Array:
    """Return an upper bound on |K(x, z)|, given `norm_product` = |x| |z|.

    At |x|^2 it serves as K(x, x), in SMO's choice of a pair and in estimates of
    rounding errors, so it must be tight. `norm_product` may be an array, and gamma 0.
    """
    if formula.kind == LINEAR:
        return norm_product
    if formula.kind == POLY:
        with np.errstate(over="ignore"):
            base = formula.gamma * norm_product + abs(formula.coef0)
            return np.power(base, formula.degree)
    return 1.0


def estimate_sensitivity(
    formula: KernelFormula, squared_norms: Array, max_squared_norm: float
) -> tuple[float | Array, Array]:
    """Estimate two factors for each row, relative to `bound_kernel_value`.

    The first multiplies the relative rounding error of a dot product. The second is
    the variation of the kernel's values along the row, or zero if that is unknown.
    """
    gamma, coef0 = formula.gamma, abs(formula.coef0)
    if formula.kind in RADIAL_KINDS:
        # Only columns near the row contribute, and their norms are close to the row's.
        return 2 * gamma * squared_norms + 1, gamma * squared_norms
    if formula.kind == POLY:
        return formula.degree, gamma * squared_norms / (coef0 + MIN_COEF0)
    max_dots = np.sqrt(squared_norms * max_squared_norm)
    return gamma * max_dots + coef0, 0 * squared_norms
