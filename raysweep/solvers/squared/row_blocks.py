"""Products of a vector with `BLOCK_SIZE` rows of a matrix, for use inside kernels.

Numba's own loops leave up to 63 entries of a row to scalar code, which takes half of the time for
rows of a few hundred entries. These end with one masked vector instead.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from raysweep.simd import VECTOR_BYTES, VectorBuilder

BLOCK_SIZE = 4

_INT64 = ir.IntType(64)


class _RowBlock:
    """Emits loops over a block of rows of a C-ordered matrix A, and over a contiguous vector.

    Rows past the end of A repeat the block's first row.
    """

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        A, vector = (
            context.make_array(signature.args[k])(context, builder, values[k]) for k in (0, 2)
        )
        row_count, self.length = cgutils.unpack_tuple(builder, A.shape)
        self.builder, self.scalar_type = builder, context.get_value_type(signature.args[0].dtype)
        self.vectors, self.stride = (
            VectorBuilder(builder, self.scalar_type, None),
            builder.mul(self.length, A.itemsize),
        )
        indices = [builder.add(values[1], _INT64(k)) for k in range(BLOCK_SIZE)]
        self.has_row = [builder.icmp_signed("<", index, row_count) for index in indices]
        base, self.vector = (builder.ptrtoint(x.data, _INT64) for x in (A, vector))
        self.rows = [
            builder.add(base, builder.mul(builder.select(flag, index, values[1]), self.stride))
            for flag, index in zip(self.has_row, indices, strict=True)
        ]

    def emit_loop(self, emit_body: Callable[[VectorBuilder, list[Any], Any], None]) -> None:
        """Call `emit_body` with the addresses in the rows and in the vector, at each step."""
        builder, width = self.builder, _INT64(self.vectors.width)

        def emit_step(vectors: VectorBuilder, index: Any) -> None:
            offset = builder.mul(index, _INT64(VECTOR_BYTES))
            addresses = [builder.add(row, offset) for row in self.rows]
            emit_body(vectors, addresses, builder.add(self.vector, offset))

        count = builder.udiv(self.length, width)
        with cgutils.for_range(builder, count) as loop:
            emit_step(self.vectors, loop.index)
        emit_step(VectorBuilder(builder, self.scalar_type, builder.urem(self.length, width)), count)


def _define_dots(_: Any, A: Any, first_row: Any, v: Any) -> Any:
    """Return the products of v with the rows of A from `first_row` on, as a tuple."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        block = _RowBlock(context, builder, signature, values)
        sums = [cgutils.alloca_once_value(builder, block.vectors.zero) for _ in block.rows]

        def emit_body(vectors: VectorBuilder, rows: list[Any], vector: Any) -> None:
            x = vectors.load_vector(vector)
            for row, total in zip(rows, sums, strict=True):
                builder.store(
                    vectors.multiply_add(vectors.load_vector(row), x, builder.load(total)), total
                )

        block.emit_loop(emit_body)
        dots = [block.vectors.sum_lanes(builder.load(total)) for total in sums]
        return cgutils.pack_array(builder, dots)

    signature = types.UniTuple(A.dtype, BLOCK_SIZE)(A, types.int64, v)
    return (signature, generate_code) if _are_compatible(A, v) else None


def _define_row_sum(_: Any, A: Any, first_row: Any, out: Any, weights: Any) -> Any:
    """Add the rows of A from `first_row` on, times the tuple `weights`, to `out`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        block = _RowBlock(context, builder, signature, values)
        factors = [
            builder.select(flag, block.vectors.broadcast_scalar(weight), block.vectors.zero)
            for flag, weight in zip(
                block.has_row, cgutils.unpack_tuple(builder, values[3]), strict=True
            )
        ]
        block_bytes = builder.mul(block.stride, _INT64(BLOCK_SIZE))

        def emit_body(vectors: VectorBuilder, rows: list[Any], vector: Any) -> None:
            total = vectors.load_vector(vector)
            for row, factor in zip(rows, factors, strict=True):
                vectors.prefetch_address(builder.add(row, block_bytes))
                total = vectors.multiply_add(factor, vectors.load_vector(row), total)
            vectors.store_vector(total, vector)

        block.emit_loop(emit_body)

    signature = types.void(A, types.int64, out, types.UniTuple(A.dtype, BLOCK_SIZE))
    return (signature, generate_code) if _are_compatible(A, out) else None


def _are_compatible(A: Any, vector: Any) -> bool:
    return bool(A.layout == vector.layout == "C" and A.dtype == vector.dtype)


compute_dots: Any = intrinsic(_define_dots)
add_rows: Any = intrinsic(_define_row_sum)
