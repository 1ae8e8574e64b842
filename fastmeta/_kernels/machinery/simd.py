"""Explicit SIMD values for the few loops that LLVM does not vectorise well by itself.

A vector spans a constant number of the processor's registers. Each is a generic LLVM vector, so
the code compiles for any processor. Loads and stores take a flat index into a C-contiguous array.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
LANES = REGISTER_BYTES // 8  # float64 values in a register


class Vector(types.Type):
    """Numba's type for the floats that fill ``registers`` registers."""

    def __init__(self, dtype: Any, registers: int) -> None:
        self.dtype = dtype
        self.registers = registers
        self.lanes = REGISTER_BYTES * 8 // dtype.bitwidth
        super().__init__(name=f"Vector({dtype}, {registers})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    # One long LLVM vector would be simpler, but a loop splits one of 3 registers into scalars.
    def __init__(self, manager: Any, vector: Vector) -> None:
        register = ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes)
        super().__init__(manager, vector, ir.ArrayType(register, vector.registers))


def _flat(context: Any, builder: Any, array: Any, value: Any) -> Any:
    if array.layout != "C":  # A flat index would read other values, or leave a strided array.
        raise TypeError(f"Vectors need a C-contiguous array, not {array}.")
    return context.make_array(array)(context, builder, value)


def _pointers(context: Any, builder: Any, signature: Any, values: Any, vector: Vector) -> list[Any]:
    array = _flat(context, builder, signature.args[0], values[0])
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        for end in (index, builder.add(index, index.type(vector.registers * vector.lanes - 1))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    register = context.get_value_type(vector).element
    first = builder.bitcast(builder.gep(array.data, [index]), register.as_pointer())
    return [builder.gep(first, [index.type(i)]) for i in range(vector.registers)]


def _broadcast(builder: Any, element: Any, lanes: int) -> Any:
    first = builder.insert_element(
        ir.VectorType(element.type, lanes)(None), element, ir.IntType(32)(0)
    )
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))


def per_register(builder: Any, operation: Callable[..., Any], vectors: Any) -> Any:
    """Emit an operation on the matching registers of some vectors."""
    operands = zip(*(cgutils.unpack_tuple(builder, vector) for vector in vectors), strict=True)
    return cgutils.pack_array(builder, [operation(*registers) for registers in operands])


@intrinsic(prefer_literal=True)
def load(_typing: Any, array: Any, index: Any, size: Any) -> Any:
    """Read from a flat index. ``size`` is a constant number of registers, or a vector to match."""
    if not isinstance(size, (Vector, types.IntegerLiteral)):
        return None
    vector = size if isinstance(size, Vector) else Vector(array.dtype, size.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = _pointers(context, builder, signature, values, vector)
        return cgutils.pack_array(builder, [builder.load(at, align=1) for at in pointers])

    return vector(array, index, size), generate


@intrinsic
def load_first(_typing: Any, array: Any, index: Any, count: Any) -> Any:
    """Read up to ``count`` values into one register, with zeros after them."""
    vector = Vector(array.dtype, 1)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = _flat(context, builder, array, values[0])
        start, wanted = (
            context.cast(builder, values[i], signature.args[i], types.int64) for i in (1, 2)
        )
        if context.enable_boundscheck:
            read = builder.select(
                builder.icmp_signed("<", wanted, wanted.type(vector.lanes)),
                wanted,
                wanted.type(vector.lanes),
            )
            cgutils.do_boundscheck(
                context, builder, builder.sub(builder.add(start, read), read.type(1)), data.nitems
            )
        lane = ir.VectorType(wanted.type, vector.lanes)(list(range(vector.lanes)))
        mask = builder.icmp_signed("<", lane, _broadcast(builder, wanted, vector.lanes))
        register = context.get_value_type(vector).element
        pointer = builder.bitcast(builder.gep(data.data, [start]), register.as_pointer())
        arguments = [pointer, ir.IntType(32)(1), mask, register(None)]
        name = f"llvm.masked.load.v{vector.lanes}f{array.dtype.bitwidth}.p0"
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(register, [a.type for a in arguments]), name
        )
        return cgutils.pack_array(builder, [builder.call(function, arguments)])

    return vector(array, index, count), generate


@intrinsic
def prefetch(_typing: Any, array: Any, index: Any) -> Any:
    """Start to fetch the cache line at a flat index, which may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.gep(data, [context.cast(builder, values[1], index, types.intp)])
        arguments = [builder.bitcast(address, cgutils.voidptr_t), *map(ir.IntType(32), (0, 2, 1))]
        kind = ir.FunctionType(ir.VoidType(), [a.type for a in arguments])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), arguments
        )

    return types.void(array, index), generate


@intrinsic
def total(_typing: Any, vector: Any) -> Any:
    """Add up the lanes of one register, always in the same order."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        register, half = builder.extract_value(values[0], 0), vector.lanes // 2
        while half:
            parts = [
                ir.VectorType(ir.IntType(32), half)(list(range(k, k + half))) for k in (0, half)
            ]
            register = builder.fadd(
                *(builder.shuffle_vector(register, register, part) for part in parts)
            )
            half //= 2
        return builder.extract_element(register, ir.IntType(32)(0))

    return (vector.dtype(vector), generate) if vector.registers == 1 else None


@intrinsic
def store(_typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector from a flat index."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for i, at in enumerate(_pointers(context, builder, signature, values, vector)):
            builder.store(builder.extract_value(values[2], i), at, align=1)

    return types.void(array, index, vector), generate


@intrinsic
def splat(_typing: Any, scalar: Any, like: Any) -> Any:
    """Fill a vector of the same type as ``like`` with one number."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        element = context.cast(builder, values[0], scalar, like.dtype)
        return cgutils.pack_array(
            builder, [_broadcast(builder, element, like.lanes)] * like.registers
        )

    return like(scalar, like), generate


@intrinsic
def count_lanes(_typing: Any, vector: Any) -> Any:
    """Return the number of values in all of a vector's registers, as a constant."""
    count = vector.registers * vector.lanes
    return types.intp(vector), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def where_less(_typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Take ``then`` in the lanes where ``left < right``, and ``otherwise`` in the rest."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        def select(a: Any, b: Any, x: Any, y: Any) -> Any:
            return builder.select(builder.fcmp_ordered("<", a, b), x, y)

        return per_register(builder, select, values)

    return then(left, right, then, otherwise), generate


@intrinsic(prefer_literal=True)
def zero_rows(_typing: Any, count: Any, like: Any) -> Any:
    """Make a tile of zeros with rows like a vector: a constant number, or one for each register."""
    if not isinstance(count, (Vector, types.IntegerLiteral)):
        return None
    n_rows = count.registers if isinstance(count, Vector) else count.literal_value
    tile = Vector(like.dtype, n_rows * like.registers)
    return tile(count, like), lambda context, *_: context.get_constant_null(tile)


@intrinsic
def add_outer(_typing: Any, tile: Any, array: Any, index: Any, vector: Any) -> Any:
    """Add ``vector`` times ``array[index + r]`` to each row r of a tile."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        table = _flat(context, builder, array, values[1])
        sums, results = iter(cgutils.unpack_tuple(builder, values[0])), []
        for row in range(tile.registers // vector.registers):
            place = builder.add(values[2], values[2].type(row))
            if context.enable_boundscheck:
                cgutils.do_boundscheck(context, builder, place, table.nitems)
            factor = _broadcast(builder, builder.load(builder.gep(table.data, [place])), tile.lanes)
            for register in cgutils.unpack_tuple(builder, values[3]):
                product = builder.fmul(factor, register, flags=("contract",))
                results.append(builder.fadd(next(sums), product, flags=("contract",)))
        return cgutils.pack_array(builder, results)

    return tile(tile, array, types.intp, vector), generate


@intrinsic
def add_to_rows(_typing: Any, array: Any, index: Any, stride: Any, tile: Any, like: Any) -> Any:
    """Add each row r of a tile, which is like a vector, at the flat ``index + r * stride``."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        sums, place = iter(cgutils.unpack_tuple(builder, values[3])), values[1]
        for _ in range(tile.registers // like.registers):
            for at in _pointers(context, builder, signature, (values[0], place), like):
                builder.store(builder.fadd(builder.load(at, align=1), next(sums)), at, align=1)
            place = builder.add(place, values[2])

    return types.void(array, types.intp, types.intp, tile, like), generate


@intrinsic
def turn_square(
    _typing: Any, source: Any, index: Any, stride: Any, target: Any, place: Any, step: Any
) -> Any:
    """Transpose a square as wide as a register. Each side has a flat index and a rows' stride."""
    vector, word = Vector(source.dtype, 1), types.intp

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def rows(first: int) -> list[Any]:
            side, (array, start, gap) = types.void(*signature.args[first:]), values[first:][:3]
            starts = (
                builder.add(start, builder.mul(gap, gap.type(i))) for i in range(vector.lanes)
            )
            return [_pointers(context, builder, side, (array, at), vector)[0] for at in starts]

        registers, half = [builder.load(at, align=1) for at in rows(0)], vector.lanes // 2
        zipped = [i + side * vector.lanes for i in range(vector.lanes) for side in (0, 1)]
        kind = ir.VectorType(ir.IntType(32), vector.lanes)
        masks = kind(zipped[: vector.lanes]), kind(zipped[vector.lanes :])
        for _ in range(half.bit_length()):  # Each round rotates the bits of (row, column) by one.
            pairs = zip(registers[:half], registers[half:], strict=True)
            registers = [builder.shuffle_vector(a, b, mask) for a, b in pairs for mask in masks]
        for register, at in zip(registers, rows(3), strict=True):
            builder.store(register, at, align=1)

    return types.void(source, word, word, target, word, word), generate


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    """Emit it in place. An ``overload`` would be compiled apart, for each type of vector."""

    @type_callable(function)
    def resolve(_typing: Any) -> Any:
        return lambda left, right: left if isinstance(left, Vector) and left == right else None

    @lower_builtin(function, Vector, Vector)
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        emit = getattr(builder, instruction)
        return per_register(builder, lambda a, b: emit(a, b, flags=("contract",)), values)


_define_operator(operator.add, "fadd")
_define_operator(operator.iadd, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
