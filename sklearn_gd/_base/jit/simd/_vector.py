"""The Numba type of a vector, its operators, and helpers that emit LLVM code."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from . import VECTOR_BYTES

# The fast-math flag that lets LLVM fuse a multiplication and an addition.
CONTRACT_FLAGS = ("contract",)


class SimdType(types.Type):
    """The Numba type of a vector of floats."""

    def __init__(self, dtype: Any, n_bytes: int = VECTOR_BYTES) -> None:
        self.dtype = dtype
        self.width = n_bytes * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {n_bytes})")

    @property
    def llvm_type(self) -> Any:
        lane_type = ir.FloatType() if self.dtype == types.float32 else ir.DoubleType()
        return ir.VectorType(lane_type, self.width)

    @property
    def llvm_int_type(self) -> Any:
        """The LLVM type of the same lanes, read as integers."""
        return ir.VectorType(ir.IntType(self.dtype.bitwidth), self.width)


@register_model(SimdType)
class _VectorDataModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: SimdType) -> None:
        super().__init__(manager, vector, vector.llvm_type)


def make_constant(llvm_type: Any, value: float) -> Any:
    return ir.Constant(llvm_type, [value] * llvm_type.count)


def shuffle_lanes(
    builder: Any, vector: Any, lanes: list[int], other: Any = None
) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(vector, other or vector, mask)


def broadcast(
    context: Any, builder: Any, value: Any, value_type: Any, vector_type: SimdType
) -> Any:
    if isinstance(value_type, SimdType):
        return value
    scalar = context.cast(builder, value, value_type, vector_type.dtype)
    first = builder.insert_element(
        vector_type.llvm_type(ir.Undefined), scalar, ir.IntType(32)(0)
    )
    return shuffle_lanes(builder, first, [0] * vector_type.width)


def broadcast_operands(
    context: Any, builder: Any, signature: Any, args: Any
) -> list[Any]:
    """Broadcast the scalar arguments to vectors of the return type."""
    vector = SimdType(signature.return_type.dtype)
    return [
        broadcast(context, builder, value, value_type, vector)
        for value, value_type in zip(args, signature.args, strict=True)
    ]


def get_argument_pointer(
    context: Any, builder: Any, signature: Any, args: Any, pointee_type: Any
) -> Any:
    """Return a pointer to ``args[0][args[1]]``: an array and an offset."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return get_pointer(builder, array, args[1], pointee_type)


def get_pointer(builder: Any, array: Any, offset: Any, pointee_type: Any) -> Any:
    return builder.bitcast(builder.gep(array.data, [offset]), pointee_type.as_pointer())


def emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def convert_lanes(
    builder: Any, lanes: Any, source_type: SimdType, target_type: SimdType
) -> Any:
    resize = builder.fpext if target_type.dtype > source_type.dtype else builder.fptrunc
    return resize(lanes, target_type.llvm_type)


def add_in_place(builder: Any, address: Any, amount: Any) -> None:
    total = builder.fadd(builder.load(address, align=1), amount, flags=CONTRACT_FLAGS)
    builder.store(total, address, align=1)


def _define_operator(operation: Any, emit: Any) -> None:
    @type_callable(operation)
    def type_operator(context: Any) -> Any:
        def infer_result_type(a: Any, b: Any) -> SimdType | None:
            vectors = [operand for operand in (a, b) if isinstance(operand, SimdType)]
            return vectors[0] if vectors else None

        return infer_result_type

    @lower_builtin(operation, SimdType, SimdType)
    @lower_builtin(operation, SimdType, types.Number)
    @lower_builtin(operation, types.Number, SimdType)
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *broadcast_operands(context, builder, signature, args))


for _operation in (operator.add, operator.iadd):
    _define_operator(
        _operation, lambda builder, a, b: builder.fadd(a, b, flags=CONTRACT_FLAGS)
    )
_define_operator(
    operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=CONTRACT_FLAGS)
)
_define_operator(
    operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=CONTRACT_FLAGS)
)
_define_operator(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
