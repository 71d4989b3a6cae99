"""Operations on several vectors at once: transposition, products, factorization."""

from typing import Any

from llvmlite import binding, ir
from numba import TypingError, types
from numba.extending import get_cython_function_address, intrinsic

from ..numba_internals import cgutils
from . import VECTOR_BYTES
from ._vector import (
    CONTRACT_FLAGS,
    SimdType,
    add_in_place,
    broadcast,
    convert_lanes,
    get_argument_pointer,
    get_pointer,
    make_constant,
    shuffle_lanes,
)


def _require_contiguous(*arrays: Any) -> None:
    if any(array.layout != "C" for array in arrays):
        layouts = [array.layout for array in arrays]
        raise TypingError(f"Vector operations need arrays of layout C; got {layouts}.")


def _unpack_arrays(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Return the Numba array structures of the arguments that are arrays."""
    return [
        context.make_array(argument_type)(context, builder, value)
        for argument_type, value in zip(signature.args, args, strict=True)
        if isinstance(argument_type, types.Array)
    ]


@intrinsic
def load_strided(typing_context: Any, array: Any, offset: Any) -> Any:
    vector = SimdType(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = get_argument_pointer(
            context, builder, signature, args, vector.llvm_type.element
        )
        lanes = vector.llvm_type(ir.Undefined)
        for lane in range(vector.width):
            element = builder.load(cgutils.gep(builder, first, lane * vector.width))
            lanes = builder.insert_element(lanes, element, ir.IntType(32)(lane))
        return lanes

    return vector(array, types.intp), emit


@intrinsic
def transpose_4x4(
    typing_context: Any, out: Any, offset: Any, array: Any, starts: Any
) -> Any:
    """Transpose a 4 x 4 block by interleaving its rows twice."""
    _require_contiguous(out, array)
    source_type, target_type = (
        SimdType(a.dtype, a.dtype.bitwidth // 2) for a in (array, out)
    )

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source = _unpack_arrays(context, builder, signature, args)
        source_offsets = cgutils.unpack_tuple(builder, args[3])
        rows = [
            builder.load(
                get_pointer(builder, source, k, source_type.llvm_type), align=1
            )
            for k in source_offsets
        ]
        for _ in range(2):
            rows = [
                shuffle_lanes(builder, rows[k], lanes, rows[k + 2])
                for k in range(2)
                for lanes in ([0, 4, 1, 5], [2, 6, 3, 7])
            ]
        for k, row in enumerate(rows):
            target_offset = builder.add(
                args[1], args[1].type(k * SimdType(out.dtype).width)
            )
            address = get_pointer(builder, target, target_offset, target_type.llvm_type)
            builder.store(
                convert_lanes(builder, row, source_type, target_type), address, align=1
            )

    return types.void(out, types.intp, array, types.UniTuple(types.intp, 4)), emit


@intrinsic
def accumulate_dots(
    typing_context: Any, vectors: Any, matrix: Any, rows: Any, out: Any
) -> Any:
    """Reuse each loaded vector for several rows, with the accumulators in registers."""
    _require_contiguous(vectors, matrix, rows, out)
    full_type, half_type = (
        SimdType(out.dtype),
        SimdType(out.dtype, VECTOR_BYTES // 2),
    )
    # Pairs of (n_rows, tile_type), in order of preference. Six full accumulators would
    # not fit in AVX2's registers, so six rows take half a vector at a time. That would
    # convert each value twice if the dtypes differ, so it is then omitted.
    tile_shapes = [(6, half_type)] * (matrix.dtype == out.dtype) + [
        (2, full_type),
        (1, full_type),
    ]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors_array, matrix_array, rows_array, out_array = _unpack_arrays(
            context, builder, signature, args
        )
        n_columns, intp = builder.extract_value(matrix_array.shape, 1), cgutils.intp_t

        def emit_tile(n_rows: int, tile_type: SimdType, lane: Any) -> None:
            def get_lanes_pointer(array: Any, vector_index: Any) -> Any:
                offset = builder.add(
                    builder.mul(vector_index, intp(full_type.width)), lane
                )
                return get_pointer(builder, array, offset, tile_type.llvm_type)

            row_pointers = (
                cgutils.gep(builder, rows_array.data, k) for k in range(n_rows)
            )
            starts = [
                builder.mul(builder.load(row_pointer), n_columns)
                for row_pointer in row_pointers
            ]
            zeros = make_constant(tile_type.llvm_type, 0.0)
            sums = [cgutils.alloca_once_value(builder, zeros) for _ in starts]
            with cgutils.for_range(builder, n_columns) as column:
                x = builder.load(
                    get_lanes_pointer(vectors_array, column.index), align=1
                )
                for start, total in zip(starts, sums, strict=True):
                    address = builder.gep(
                        matrix_array.data, [builder.add(start, column.index)]
                    )
                    value = builder.load(address)
                    z = broadcast(context, builder, value, matrix.dtype, tile_type)
                    add_in_place(
                        builder, total, builder.fmul(x, z, flags=CONTRACT_FLAGS)
                    )
            for k, total in enumerate(sums):
                add_in_place(
                    builder, get_lanes_pointer(out_array, intp(k)), builder.load(total)
                )

        n_processed = intp(0)
        for n_rows, tile_type in tile_shapes:
            is_first = builder.icmp_signed("==", n_processed, intp(0))
            has_enough_rows = builder.icmp_signed(">=", rows_array.nitems, intp(n_rows))
            is_selected = builder.and_(is_first, has_enough_rows)
            with builder.if_then(is_selected):
                for lane in range(0, full_type.width, tile_type.width):
                    emit_tile(n_rows, tile_type, intp(lane))
            n_processed = builder.select(is_selected, intp(n_rows), n_processed)
        return n_processed

    return types.intp(vectors, matrix, rows, out), emit


# Cached machine code links to it by name, as its address differs between processes.
_DPOTRF_SYMBOL = "sklearn_gd_dpotrf"
binding.add_symbol(
    _DPOTRF_SYMBOL, get_cython_function_address("scipy.linalg.cython_lapack", "dpotrf")
)


@intrinsic
def dpotrf(typing_context: Any, size: Any, matrix: Any, status: Any) -> Any:
    """Pass all arguments by reference. Fortran's lower triangle is C order's upper."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        uplo = cgutils.alloca_once_value(builder, ir.IntType(8)(ord("L")))
        order = cgutils.alloca_once_value(builder, args[0])
        values, info = _unpack_arrays(context, builder, signature, args)
        addresses = [uplo, order, values.data, order, info.data]
        prototype = ir.FunctionType(
            ir.VoidType(), [address.type for address in addresses]
        )
        routine = cgutils.get_or_insert_function(
            builder.module, prototype, _DPOTRF_SYMBOL
        )
        builder.call(routine, addresses)

    return types.void(types.intp, matrix, status), emit
