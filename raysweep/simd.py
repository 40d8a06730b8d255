"""Explicit SIMD vectors for kernels. Import it only from modules that are loaded lazily.

Numba's loop vectoriser leaves up to 63 entries of a row to scalar code, which takes half of the
time for rows of a few hundred entries. A loop over these vectors has no such remainder. They
support +, −, × and / with each other and with scalars.
"""

import operator
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_features = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
_has_avx512 = "+avx512f" in (codegen.get_host_cpu_features() if _features is None else _features)

VECTOR_BYTES = 64 if _has_avx512 else 32
LANE_COUNT = VECTOR_BYTES // 8
"""The number of float64 values in a vector. It divides 8."""

_INT32, _INT64, _POINTER = ir.IntType(32), ir.IntType(64), ir.IntType(8).as_pointer()


class VectorBuilder:
    """Emits vector instructions. With `lane_count`, memory access is masked to that many lanes."""

    def __init__(self, builder: Any, scalar_type: Any, lane_count: Any) -> None:
        bits = 64 if scalar_type == ir.DoubleType() else 32
        self.builder, self.width = builder, 8 * VECTOR_BYTES // bits
        self.type, self.suffix = ir.VectorType(scalar_type, self.width), f"v{self.width}f{bits}"
        self.zero, self.mask = self.type(None), None
        if lane_count is not None:
            lanes = ir.VectorType(_INT32, self.width)(list(map(_INT32, range(self.width))))
            limit = self.broadcast_scalar(builder.trunc(lane_count, _INT32))
            self.mask = builder.icmp_signed("<", lanes, limit)

    def broadcast_scalar(self, value: Any) -> Any:
        empty = ir.VectorType(value.type, self.width)(None)
        first = self.builder.insert_element(empty, value, _INT32(0))
        return self.builder.shuffle_vector(first, empty, ir.VectorType(_INT32, self.width)(None))

    def load_scalar(self, address: Any) -> Any:
        return self.builder.load(self.builder.inttoptr(address, self.type.element.as_pointer()))

    def load_vector(self, address: Any) -> Any:
        pointer = self.builder.inttoptr(address, self.type.as_pointer())
        if self.mask is None:
            return self.builder.load(pointer, align=1)
        name = f"masked.load.{self.suffix}.p0"
        return self._call_intrinsic(name, self.type, pointer, _INT32(1), self.mask, self.zero)

    def store_vector(self, value: Any, address: Any) -> None:
        pointer = self.builder.inttoptr(address, self.type.as_pointer())
        if self.mask is None:
            self.builder.store(value, pointer, align=1)
        else:
            name = f"masked.store.{self.suffix}.p0"
            self._call_intrinsic(name, ir.VoidType(), value, pointer, _INT32(1), self.mask)

    def prefetch_address(self, address: Any) -> None:
        pointer = self.builder.inttoptr(address, _POINTER)
        self._call_intrinsic("prefetch.p0", ir.VoidType(), pointer, _INT32(0), _INT32(2), _INT32(1))

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        return self._call_intrinsic(f"fmuladd.{self.suffix}", self.type, a, b, c)

    def sum_lanes(self, vector: Any) -> Any:
        for level in range(1, self.width.bit_length()):
            lanes = [_INT32(lane ^ self.width >> level) for lane in range(self.width)]
            swapped = self.builder.shuffle_vector(
                vector, vector, ir.VectorType(_INT32, self.width)(lanes)
            )
            vector = self.builder.fadd(vector, swapped)
        return self.builder.extract_element(vector, _INT32(0))

    def _call_intrinsic(self, name: str, result_type: Any, *arguments: Any) -> Any:
        signature = ir.FunctionType(result_type, [x.type for x in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}")
        return self.builder.call(function, arguments)


class _VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        dtype = numba_type.dtype
        scalar_type = manager.lookup(dtype).get_value_type()
        vector_type = ir.VectorType(scalar_type, 8 * VECTOR_BYTES // dtype.bitwidth)
        super().__init__(manager, numba_type, vector_type)


def _register_operator(function: Any, instruction: str) -> None:
    def infer_type(a: Any, b: Any) -> Any:
        vectors = {x for x in (a, b) if not isinstance(x, types.Float)}
        return vectors.pop() if [type(x) for x in vectors] == [_VectorType] else None

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        dtype = signature.return_type.dtype
        vectors = VectorBuilder(builder, context.get_value_type(dtype), None)
        operands = [
            vectors.broadcast_scalar(context.cast(builder, value, numba_type, dtype))
            if isinstance(numba_type, types.Float)
            else value
            for numba_type, value in zip(signature.args, values, strict=True)
        ]
        return getattr(builder, instruction)(*operands, flags=("contract",))

    type_callable(function)(lambda _: infer_type)
    for pair in (_VectorType, _VectorType), (_VectorType, types.Float), (types.Float, _VectorType):
        lower_builtin(function, *pair)(generate_code)


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
_register_operator(operator.truediv, "fdiv")


def _locate_entries(
    is_masked: bool, context: Any, builder: Any, signature: Any, values: Any
) -> tuple[VectorBuilder, Any]:
    """Return a builder for the entries of `values[0]` from `values[1]` on, and their address."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    remaining_count = builder.sub(array.nitems, values[1]) if is_masked else None
    vectors = VectorBuilder(builder, array.data.type.pointee, remaining_count)
    return vectors, builder.ptrtoint(builder.gep(array.data, [values[1]]), _INT64)


def _define_access(is_masked: bool) -> tuple[Any, Any]:
    """Return functions that load and store at a flat index of a C-ordered array."""

    def define_load(_: Any, array: Any, index: Any) -> Any:
        def generate_code(*arguments: Any) -> Any:
            vectors, address = _locate_entries(is_masked, *arguments)
            return vectors.load_vector(address)

        signature = _VectorType(array.dtype)(array, types.int64)
        return (signature, generate_code) if array.layout == "C" else None

    def define_store(_: Any, array: Any, index: Any, vector: Any) -> Any:
        def generate_code(*arguments: Any) -> None:
            vectors, address = _locate_entries(is_masked, *arguments)
            vectors.store_vector(arguments[3][2], address)

        signature = types.void(array, types.int64, _VectorType(array.dtype))
        return (signature, generate_code) if array.layout == "C" else None

    return intrinsic(define_load), intrinsic(define_store)


def _define_zero(_: Any, like: Any) -> Any:
    """Return a vector of zeros with the dtype of the array `like`."""

    def generate_code(context: Any, _: Any, signature: Any, __: Any) -> Any:
        return context.get_value_type(signature.return_type)(None)

    return _VectorType(like.dtype)(like), generate_code


def _define_sum(_: Any, vector: Any) -> Any:
    def generate_code(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return VectorBuilder(builder, values[0].type.element, None).sum_lanes(values[0])

    return vector.dtype(vector), generate_code


load_vector, store_vector = _define_access(is_masked=False)
load_tail, store_tail = _define_access(is_masked=True)
"""Like `load_vector` and `store_vector`, but the lanes past the end of the array count as 0."""
create_zero_vector: Any = intrinsic(_define_zero)
sum_lanes: Any = intrinsic(_define_sum)
