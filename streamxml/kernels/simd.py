"""Instructions that numba does not offer: vectors of floats, prefetching and bit casts.

LLVM maps a vector onto whatever registers the processor has. Vectors add, subtract, multiply and
divide with each other and with scalars.
"""

import itertools
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 32
"""Floats in a vector. Dense rows are a multiple of this long."""

_INT = ir.IntType(32)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_ZEROS = ir.Constant(_VECTOR, None)


instruction: Any = intrinsic
"""Makes a function that kernels call without its first argument."""


class _VectorType(types.Type):
    pass


_vector = _VectorType("Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, args: Any, span: int) -> Any:
    """Return the address of `array[index]`, for a call whose arguments start with those two.

    With bounds checks, the `span` elements from there on must lie inside the array.
    """
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, args[0])
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    if span and context.enable_boundscheck:
        length = builder.extract_value(array.shape, 0)
        for end in (index, builder.add(index, index.type(span - 1))):
            cgutils.do_boundscheck(context, builder, end, length)
    indices = [index] + [context.get_constant(types.intp, 0)] * (kind.ndim - 1)
    return cgutils.get_item_pointer(context, builder, kind, array, indices)


def _vector_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    address = _address(context, builder, signature, args, span=LANES)
    return builder.bitcast(address, _VECTOR.as_pointer())


def _widen(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Return a vector as it is, and a scalar in every lane."""
    if kind == _vector:
        return value
    first = builder.insert_element(
        _ZEROS, context.cast(builder, value, kind, types.float32), _INT(0)
    )
    return builder.shuffle_vector(first, _ZEROS, ir.Constant(ir.VectorType(_INT, LANES), None))


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


@instruction
def load(_: Any, row: Any, start: Any) -> Any:
    """Return `row[start : start + LANES]` of a contiguous float32 row."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_vector_address(context, builder, signature, args), align=4)

    return _vector(row, start), generate


@instruction
def store(_: Any, row: Any, start: Any, value: Any) -> Any:
    """Set `row[start : start + LANES]` to a vector or a scalar."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        lanes = _widen(context, builder, value, args[2])
        builder.store(lanes, _vector_address(context, builder, signature, args), align=4)

    return types.void(row, start, value), generate


@instruction
def splat(_: Any, value: Any) -> Any:
    """Return a vector with this value in every lane."""
    return _vector(value), lambda context, builder, _, args: _widen(context, builder, value, *args)


@instruction
def where_positive(_: Any, test: Any, value: Any) -> Any:
    """Return `value` in the lanes where `test` is positive, and 0 in the others."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", args[0], _ZEROS), args[1], _ZEROS)

    return _vector(_vector, _vector), generate


@instruction
def root(_: Any, value: Any) -> Any:
    """Return the square root of each lane."""
    name = f"llvm.sqrt.v{LANES}f32"
    return _vector(_vector), lambda _, builder, __, args: _call(builder, name, _VECTOR, *args)


@instruction
def total(_: Any, value: Any) -> Any:
    """Return the sum of the lanes, added in the same order on every processor."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        lanes, half = args[0], LANES // 2
        while half:
            low, high = (
                builder.shuffle_vector(lanes, lanes, ir.VectorType(_INT, half)(list(part)))
                for part in (range(half), range(half, 2 * half))
            )
            lanes, half = builder.fadd(low, high), half // 2
        return builder.extract_element(lanes, _INT(0))

    return types.float32(_vector), generate


@instruction
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the cache. An index out of range is harmless."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, span=0)
        address = builder.bitcast(address, cgutils.voidptr_t)
        read, keep, data = _INT(0), _INT(3), _INT(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, keep, data)

    return types.void(array, index), generate


@instruction
def add_four(_: Any, array: Any, index: Any, values: Any, scales: Any) -> Any:
    """Add `values * scales`, four float32 each, to the first four fields of `array[index]`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        four = ir.VectorType(ir.FloatType(), 4)
        factors = [ir.Constant(four, None)] * 2
        for side, lane in itertools.product(range(2), range(4)):
            value = builder.extract_value(args[2 + side], lane)
            factors[side] = builder.insert_element(factors[side], value, _INT(lane))
        address = _address(context, builder, signature, args, span=1)
        address = builder.bitcast(address, four.as_pointer())
        sums = builder.fadd(builder.load(address, align=4), builder.fmul(*factors))
        builder.store(sums, address, align=4)

    floats = types.UniTuple(types.float32, 4)
    return types.void(array, index, floats, floats), generate


@instruction
def positive_lanes(_: Any, value: Any) -> Any:
    """Return a uint32 with a bit set for each lane that is positive."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.bitcast(builder.fcmp_ordered(">", args[0], _ZEROS), _INT)

    return types.uint32(_vector), generate


@instruction
def differing_bits(_: Any, first: Any, second: Any) -> Any:
    """Return the Hamming distance between the first 16 words of two contiguous uint32 rows."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        line, sides = ir.IntType(512), []
        for kind, row in zip(signature.args, args, strict=True):
            call = types.void(kind, types.intp), (row, context.get_constant(types.intp, 0))
            address = builder.bitcast(_address(context, builder, *call, span=16), line.as_pointer())
            sides.append(builder.load(address, align=4))
        return builder.trunc(builder.ctpop(builder.xor(*sides)), ir.IntType(64))

    return types.int64(first, second), generate


@instruction
def lowest_bit(_: Any, mask: Any) -> Any:
    """Return the position of the lowest set bit of a uint64 that is not 0."""
    defined = cgutils.true_bit
    return types.uint64(types.uint64), lambda _, builder, __, args: builder.cttz(*args, defined)


@instruction
def float_bits(_: Any, value: Any) -> Any:
    """Return the bits of a float32 as an int32."""
    return types.int32(types.float32), lambda _, builder, __, args: builder.bitcast(args[0], _INT)


@instruction
def bits_float(_: Any, bits: Any) -> Any:
    """Return the float32 with the bits of this int32."""
    kind = ir.FloatType()
    return types.float32(types.int32), lambda _, builder, __, args: builder.bitcast(args[0], kind)


def _define_arithmetic(symbol: Any, opcode: str) -> None:
    @type_callable(symbol)
    def result_type(_: Any) -> Any:
        return lambda left, right: _vector if _vector in (left, right) else None

    @lower_builtin(symbol, _VectorType, _VectorType)
    @lower_builtin(symbol, _VectorType, types.Number)
    @lower_builtin(symbol, types.Number, _VectorType)
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pair = (_widen(context, builder, *arg) for arg in zip(signature.args, args, strict=True))
        return getattr(builder, opcode)(*pair, flags=("contract",))


for _name, _opcode in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_arithmetic(getattr(operator, _name), _opcode)
    _define_arithmetic(getattr(operator, f"i{_name}"), _opcode)
