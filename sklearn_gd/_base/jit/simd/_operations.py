"""The operations on a single vector, in terms of Numba's extension API.

Each intrinsic returns its signature and a function that emits its instructions.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..numba_internals import cgutils
from . import EMBEDDED_INDEX_LIMIT, VECTOR_BYTES
from ._vector import (
    CONTRACT_FLAGS,
    SimdType,
    add_in_place,
    broadcast,
    broadcast_operands,
    convert_lanes,
    emit_maximum,
    get_argument_pointer,
    get_pointer,
    make_constant,
    shuffle_lanes,
)

# A float's bit pattern underestimates its log2 by 0 to 0.086. This centers the error.
_LOG2_CORRECTION = 0.045
# By bit width, a degree at which exp2's polynomial is accurate to rounding error.
_EXP2_DEGREES = {32: 5, 64: 11}
# The cache line of x86-64 and of most ARM processors.
_CACHE_LINE_BYTES = 64
# The distance of `prefetch_ahead`, to hide the latency of main memory.
_PREFETCH_DISTANCE_BYTES = 8 * VECTOR_BYTES


@intrinsic
def width(typing_context: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_constant(types.intp, SimdType(array.dtype).width)

    return types.intp(array), emit


@intrinsic
def full(typing_context: Any, array: Any, scalar: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return broadcast(context, builder, args[1], scalar, signature.return_type)

    return SimdType(array.dtype)(array, scalar), emit


@intrinsic
def load(typing_context: Any, array: Any, offset: Any) -> Any:
    vector = SimdType(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = get_argument_pointer(
            context, builder, signature, args, vector.llvm_type
        )
        return builder.load(address, align=1)

    return vector(array, types.intp), emit


@intrinsic
def load_as(typing_context: Any, like: Any, array: Any, offset: Any) -> Any:
    vector = SimdType(like.dtype)
    stored_type = SimdType(array.dtype, vector.width * array.dtype.bitwidth // 8)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source = context.make_array(array)(context, builder, args[1])
        lanes = builder.load(
            get_pointer(builder, source, args[2], stored_type.llvm_type), align=1
        )
        return convert_lanes(builder, lanes, stored_type, vector)

    return vector(like, array, types.intp), emit


@intrinsic
def store(typing_context: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = get_argument_pointer(
            context, builder, signature, args, vector.llvm_type
        )
        builder.store(args[2], address, align=1)

    return types.void(array, types.intp, SimdType(array.dtype)), emit


@intrinsic
def accumulate(typing_context: Any, array: Any, offset: Any, vector: Any) -> Any:
    float64_type = ir.VectorType(ir.DoubleType(), vector.width)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = get_argument_pointer(context, builder, signature, args, float64_type)
        add_in_place(builder, address, builder.fpext(args[2], float64_type))

    return types.void(array, types.intp, vector), emit


@intrinsic
def maximum(typing_context: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_maximum(
            builder, *broadcast_operands(context, builder, signature, args)
        )

    return a(a, b), emit


@intrinsic
def square(typing_context: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fmul(args[0], args[0], flags=CONTRACT_FLAGS)

    return vector(vector), emit


def _emit_reduce_max(builder: Any, vector: Any) -> Any:
    while (count := vector.type.count) > 1:
        low = shuffle_lanes(builder, vector, list(range(count // 2)))
        high = shuffle_lanes(builder, vector, list(range(count // 2, count)))
        vector = emit_maximum(builder, low, high)
    return builder.extract_element(vector, ir.IntType(32)(0))


@intrinsic
def reduce_max(typing_context: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_reduce_max(builder, args[0])

    return vector.dtype(vector), emit


@intrinsic
def embed_index(typing_context: Any, vector: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        index = builder.trunc(args[1], vector.llvm_int_type.element)
        indices = builder.insert_element(
            vector.llvm_int_type(None), index, ir.IntType(32)(0)
        )
        bits = builder.bitcast(args[0], vector.llvm_int_type)
        bits = builder.and_(
            bits, make_constant(vector.llvm_int_type, -EMBEDDED_INDEX_LIMIT)
        )
        bits = builder.or_(bits, shuffle_lanes(builder, indices, [0] * vector.width))
        return builder.bitcast(bits, vector.llvm_type)

    return vector(vector, types.intp), emit


@intrinsic
def extract_argmax(typing_context: Any, vector: Any) -> Any:
    # Embedding an index turns -inf into NaN, which this finite value replaces.
    lowest = -(2.0 ** (np.finfo(str(vector.dtype)).maxexp - 1))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        finite = emit_maximum(builder, args[0], make_constant(vector.llvm_type, lowest))
        lanes = vector.llvm_int_type(list(range(vector.width)))
        bits = builder.or_(builder.bitcast(finite, vector.llvm_int_type), lanes)
        max_lane = _emit_reduce_max(builder, builder.bitcast(bits, vector.llvm_type))
        index = builder.zext(
            builder.bitcast(max_lane, vector.llvm_int_type.element), ir.IntType(64)
        )
        return builder.and_(index, index.type(EMBEDDED_INDEX_LIMIT - 1))

    return types.int64(vector), emit


@intrinsic
def approximate_rsqrt(typing_context: Any, vector: Any) -> Any:
    """Halve and negate the bit pattern, which approximates the float's logarithm."""
    info = np.finfo(str(vector.dtype))
    corrected_bias = info.maxexp - 1 - _LOG2_CORRECTION
    magic_constant = int(1.5 * corrected_bias * 2**info.nmant)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], vector.llvm_int_type)
        half = builder.lshr(bits, make_constant(vector.llvm_int_type, 1))
        bits = builder.sub(make_constant(vector.llvm_int_type, magic_constant), half)
        return builder.bitcast(bits, vector.llvm_type)

    return vector(vector), emit


@intrinsic
def exp2(typing_context: Any, vector: Any, max_exponent: Any) -> Any:
    """Compute 2**integer by a bit shift, times 2**fraction by a polynomial."""
    info = np.finfo(str(vector.dtype))
    bias = info.maxexp - 1
    # Adding this rounds to an integer, and leaves it, plus bias, in the lowest bits.
    rounding_constant = 1.5 * 2.0**info.nmant + bias
    # Clip at half the exponent's range: subnormal products are a hundred times slower.
    min_exponent = -float(bias // 2)
    # Interpolation at Chebyshev points needs a lower degree than the Taylor series.
    expm1_quotient = np.polynomial.Chebyshev.interpolate(
        lambda x: np.expm1(math.log(2) * x) / x,
        deg=_EXP2_DEGREES[info.bits],
        domain=[-0.5, 0.5],
    )
    coefficients = [
        1.0,
        *expm1_quotient.convert(kind=np.polynomial.Polynomial).coef.tolist(),
    ]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def make_vector(value: float) -> Any:
            return make_constant(vector.llvm_type, value)

        exponent = emit_maximum(builder, args[0], make_vector(min_exponent))
        exponent = builder.select(
            builder.fcmp_ordered("<", exponent, args[1]), exponent, args[1]
        )
        rounded = builder.fadd(exponent, make_vector(rounding_constant))
        fraction = builder.fsub(
            exponent, builder.fsub(rounded, make_vector(rounding_constant))
        )
        polynomial = make_vector(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            product = builder.fmul(polynomial, fraction, flags=CONTRACT_FLAGS)
            polynomial = builder.fadd(
                product, make_vector(coefficient), flags=CONTRACT_FLAGS
            )
        bits = builder.bitcast(rounded, vector.llvm_int_type)
        scale = builder.shl(bits, make_constant(vector.llvm_int_type, info.nmant))
        return builder.fmul(polynomial, builder.bitcast(scale, vector.llvm_type))

    return vector(vector, vector), emit


@intrinsic
def optimize_for_size(typing_context: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.function.attributes.add("optsize")

    return types.void(), emit


@intrinsic
def fetch_and_add(typing_context: Any, counter: Any, amount: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(counter)(context, builder, args[0])
        return builder.atomic_rmw("add", array.data, args[1], "monotonic")

    return types.intp(counter, types.intp), emit


def _make_prefetch(*byte_offsets: int) -> Any:
    """Return an intrinsic that prefetches at `byte_offsets` from an element."""

    @intrinsic
    def prefetch(typing_context: Any, array: Any, offset: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            start = get_argument_pointer(
                context, builder, signature, args, ir.IntType(8)
            )
            int32 = ir.IntType(32)
            prototype = ir.FunctionType(
                ir.VoidType(), [start.type, int32, int32, int32]
            )
            llvm_prefetch = cgutils.get_or_insert_function(
                builder.module, prototype, "llvm.prefetch.p0"
            )
            for byte_offset in byte_offsets:
                address = cgutils.gep(builder, start, byte_offset)
                # The arguments mean: for reading, highest locality, data cache.
                builder.call(llvm_prefetch, [address, int32(0), int32(3), int32(1)])

        return types.void(array, types.intp), emit

    return prefetch


prefetch = _make_prefetch(0)
prefetch_ahead = _make_prefetch(
    *range(
        _PREFETCH_DISTANCE_BYTES,
        _PREFETCH_DISTANCE_BYTES + VECTOR_BYTES,
        _CACHE_LINE_BYTES,
    )
)
