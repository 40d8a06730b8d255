"""A matrix product that accumulates one tile of the result at a time in vector registers.

Numba's loop vectoriser cannot keep a tile in registers, so this module emits the LLVM code. It is
compiled once, on import. Kernels call it by its symbol, so it is not compiled into each of them.
"""

from typing import Any

from llvmlite import ir
from llvmlite.binding import add_symbol
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from raysweep.jit import kernel
from raysweep.simd import VECTOR_BYTES, VectorBuilder

# A tile has TILE_ROWS × TILE_VECTORS accumulators, which must fit in the CPU's registers.
TILE_ROWS, TILE_VECTORS = (8, 2) if VECTOR_BYTES == 64 else (4, 3)
TILE_BYTES = VECTOR_BYTES * TILE_VECTORS

BLOCK_DEPTH = 256
"""The number of terms per pass, for which a tile's columns of B fit in the L1 cache."""
BLOCK_ROWS = 192
"""The number of rows per pass, for which A fits in the L2 cache. A multiple of any tile's width."""

_CACHE_LINE_BYTES = 64
_SYMBOL = "raysweep_multiply_blocks"
_INT64 = ir.IntType(64)


def _emit_tile(builder: Any, values: Any, scalar_type: Any, vector_count: int) -> None:
    """Emit a tile of `vector_count` vectors in each row; for 0, of one vector that is masked."""
    (_, _, sign, is_added), (rows, columns, depth), (a, a_row, a_step), (b, b_step), (c, c_row) = (
        cgutils.unpack_tuple(builder, x) for x in values
    )
    scale, is_added = builder.sitofp(sign, scalar_type), cgutils.is_true(builder, is_added)
    vectors = VectorBuilder(builder, scalar_type, None if vector_count else columns)
    offsets = [_INT64(VECTOR_BYTES * j) for j in range(vector_count or 1)]
    has_row = [builder.icmp_signed("<", _INT64(i), rows) for i in range(TILE_ROWS)]
    # Rows past the end repeat row 0, and are not stored.
    indices = [builder.select(flag, _INT64(i), _INT64(0)) for i, flag in enumerate(has_row)]
    a_rows = [builder.add(a, builder.mul(i, a_row)) for i in indices]
    c_rows = [builder.add(c, builder.mul(i, c_row)) for i in indices]
    sums = [[cgutils.alloca_once_value(builder, vectors.zero) for _ in offsets] for _ in indices]
    for row in c_rows:
        for offset in offsets:
            vectors.prefetch_address(builder.add(row, offset))
    with cgutils.for_range(builder, depth) as loop:
        b_row = builder.add(b, builder.mul(loop.index, b_step))
        b_vectors = [vectors.load_vector(builder.add(b_row, offset)) for offset in offsets]
        for offset in range(0, VECTOR_BYTES * len(offsets), _CACHE_LINE_BYTES):
            vectors.prefetch_address(builder.add(b_row, _INT64(offset + TILE_BYTES)))
        a_offset = builder.mul(loop.index, a_step)
        for row, row_sums in zip(a_rows, sums, strict=True):
            factor = vectors.broadcast_scalar(vectors.load_scalar(builder.add(row, a_offset)))
            for vector, total in zip(b_vectors, row_sums, strict=True):
                builder.store(vectors.multiply_add(factor, vector, builder.load(total)), total)
    scales = vectors.broadcast_scalar(scale)
    for flag, row, row_sums in zip(has_row, c_rows, sums, strict=True):
        with builder.if_then(flag, likely=True):
            for offset, total in zip(offsets, row_sums, strict=True):
                address = builder.add(row, offset)
                old = builder.select(is_added, vectors.load_vector(address), vectors.zero)
                vectors.store_vector(
                    vectors.multiply_add(scales, builder.load(total), old), address
                )


def _define_tile_product(_: Any, mode: Any, shape: Any, a: Any, b: Any, c: Any) -> Any:
    """Compute up to `TILE_ROWS` rows of C, and in each `vector_count` vectors or a part of one.

    `mode` is (item size, vector count, sign of the product, whether to add to C), and `shape` is
    (rows, columns, depth). `a` is A's address and strides; `b` and `c` are an address and a row
    stride, in bytes.
    """

    def generate_code(_: Any, builder: Any, __: Any, values: Any) -> None:
        size, count = (builder.extract_value(values[0], k) for k in (0, 1))
        for item_size, scalar_type in ((4, ir.FloatType()), (8, ir.DoubleType())):
            with builder.if_then(builder.icmp_signed("==", size, _INT64(item_size))):
                for vector_count in range(TILE_VECTORS + 1):
                    with builder.if_then(builder.icmp_signed("==", count, _INT64(vector_count))):
                        _emit_tile(builder, values, scalar_type, vector_count)

    return types.void(mode, shape, a, b, c), generate_code


_multiply_tile: Any = intrinsic(_define_tile_product)


@kernel(no_cfunc_wrapper=False, no_cpython_wrapper=True)
def _multiply_blocks(
    item_size: int, sign: int, is_added: int, row_count: int, column_count: int, depth: int,
    a: int, a_row: int, a_step: int, b: int, b_row: int, c: int, c_row: int,
) -> None:  # fmt: skip
    """Compute a product of any shape. The arguments are those of a tile, unpacked."""
    for low in range(0, row_count, BLOCK_ROWS):
        for k in range(0, depth, BLOCK_DEPTH):
            j = 0
            while j < column_count:
                # A tile of one vector waits for the latency of its sums, so 3 + 1 becomes 2 + 2.
                remaining = (column_count - j) * item_size // VECTOR_BYTES
                vector_count = 2 if remaining == TILE_VECTORS + 1 else min(remaining, TILE_VECTORS)
                mode = item_size, vector_count, sign, is_added + k
                b_tile = b + k * b_row + j * item_size, b_row
                for i in range(low, min(low + BLOCK_ROWS, row_count), TILE_ROWS):
                    shape = row_count - i, column_count - j, min(BLOCK_DEPTH, depth - k)
                    a_tile = a + i * a_row + k * a_step, a_row, a_step
                    c_tile = c + i * c_row + j * item_size, c_row
                    _multiply_tile(mode, shape, a_tile, b_tile, c_tile)
                j += max(vector_count, 1) * VECTOR_BYTES // item_size


def _bind_symbol() -> None:
    """Bind `_SYMBOL` in this process, since cached code cannot hold an address."""
    compiled = _multiply_blocks.get_compile_result(types.void(*[types.int64] * 13))
    name = compiled.fndesc.llvm_cfunc_wrapper_name
    add_symbol(_SYMBOL, compiled.library.get_pointer_to_function(name))


def _define_product(_: Any, C: Any, A: Any, B: Any, sign: Any, is_added: Any) -> Any:
    """In a kernel, write `sign`·AB to C, or add it if `is_added`. `sign` is 1 or −1.

    The matrices have one dtype, the rows of B and C are contiguous, and B has at least one row.
    """

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        c, a, b = (
            context.make_array(numba_type)(context, builder, value)
            for numba_type, value in zip(signature.args[:3], values, strict=False)
        )
        arguments = [c.itemsize, *values[3:], *cgutils.unpack_tuple(builder, c.shape)]
        arguments.append(builder.extract_value(b.shape, 0))
        for array, stride_count in ((a, 2), (b, 1), (c, 1)):
            strides = cgutils.unpack_tuple(builder, array.strides)[:stride_count]
            arguments += [builder.ptrtoint(array.data, _INT64), *strides]
        function_type = ir.FunctionType(ir.VoidType(), [_INT64] * len(arguments))
        function = cgutils.get_or_insert_function(builder.module, function_type, _SYMBOL)
        builder.call(function, arguments)

    if not C.dtype == A.dtype == B.dtype:
        return None
    return types.void(C, A, B, types.int64, types.int64), generate_code


multiply_into: Any = intrinsic(_define_product)
_bind_symbol()
