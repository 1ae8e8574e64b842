"""Functions of the SIMD values in ``simd``: reductions, sqrt, exp, log and aligned memory."""

import functools
import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastmeta._kernels.machinery.compile import inline
from fastmeta._kernels.machinery.simd import (
    LANES,
    REGISTER_BYTES,
    Vector,
    load_first,
    per_register,
    splat,
    total,
)
from fastmeta._typing import Array

_INDEX = ir.IntType(32)
# For each width of float: the bits of its mantissa, its exponent's bias, log 2 in two parts, the
# degree of exp's polynomial, and the floor of its argument.
_EXP = {
    64: (52, 1023, 6.93147180369123816490e-01, 1.90821492927058770002e-10, 11, -400.0),
    32: (23, 127, 0.693359375, -2.12194440e-4, 6, -20.0),
}


@inline
def align(spare: Array) -> Array:
    """Skip to a register's boundary. A register that straddles two cache lines costs double."""
    return spare[-np.int64(spare.ctypes.data) % REGISTER_BYTES // spare.itemsize :]


@inline
def aligned(size: int, dtype: Any = np.float64) -> Array:
    """Allocate aligned zeros."""
    return align(np.zeros(size + REGISTER_BYTES, dtype))[:size]


def _least(builder: Any, vector: Any) -> Any:
    """Compare all lanes as a tree, into a register that holds the lowest in every lane."""

    def lesser(left: Any, right: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", left, right), left, right)

    registers = cgutils.unpack_tuple(builder, vector)
    while len(registers) > 1:
        registers = [*registers[2:], lesser(*registers[:2])]
    register, lanes = registers[0], registers[0].type.count
    for level in range(lanes.bit_length() - 1):
        partners = ir.VectorType(_INDEX, lanes)([lane ^ (1 << level) for lane in range(lanes)])
        register = lesser(register, builder.shuffle_vector(register, register, partners))
    return register


@intrinsic
def lowest(_typing: Any, vector: Any) -> Any:
    """Return the lowest lane's value."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        least = _least(builder, values[0])
        return builder.extract_element(least, _INDEX(0))

    return vector.dtype(vector), generate


@intrinsic
def lowest_lane(_typing: Any, vector: Any) -> Any:
    """Return the index of the first lane that holds the lowest value, in up to 64 lanes."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        least = _least(builder, values[0])
        word = ir.IntType(64)
        hits = word(0)
        for i, register in enumerate(cgutils.unpack_tuple(builder, values[0])):
            # NaN counts as equal, so that some lane always hits and the index stays in range.
            equal = builder.fcmp_unordered("==", register, least)
            bits = builder.zext(builder.bitcast(equal, ir.IntType(vector.lanes)), word)
            hits = builder.or_(hits, builder.shl(bits, word(i * vector.lanes)))
        return builder.cttz(hits, ir.IntType(1)(1))

    return types.int64(vector), generate


@intrinsic
def _add_registers(_typing: Any, vector: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        registers = cgutils.unpack_tuple(builder, values[0])
        return cgutils.pack_array(builder, [functools.reduce(builder.fadd, registers)])

    return Vector(vector.dtype, 1)(vector), generate


@inline
def sum_lanes(vector: Any) -> float:
    """Add up the lanes of any number of registers."""
    return total(_add_registers(vector))


@inline
def sum_first(values: Array, count: int) -> float:
    """Add up the first of some float64 values, a register at a time. ``count`` may be 0."""
    running = 0.0
    if count:
        sums = load_first(values, 0, count)
        for first in range(LANES, count, LANES):
            sums = sums + load_first(values, first, count - first)
        running = total(sums)
    return running


@intrinsic
def if_equal(_typing: Any, left: Any, right: Any, then: Any) -> Any:
    """Take ``then`` in the lanes where ``left == right``, and zero in the rest."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        def select(a: Any, b: Any, x: Any) -> Any:
            return builder.select(builder.fcmp_ordered("==", a, b), x, x.type(None))

        return per_register(builder, select, values)

    return then(left, right, then), generate


def _root(builder: Any, vector: Any, register: Any, flags: tuple[str, ...] = ()) -> Any:
    name = f"llvm.sqrt.v{vector.lanes}f{vector.dtype.bitwidth}"
    kind = ir.FunctionType(register.type, [register.type])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, [register], fastmath=flags)


@intrinsic
def sqrt(_typing: Any, vector: Any) -> Any:
    """Take the square root of each lane."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return per_register(builder, functools.partial(_root, builder, vector), values)

    return vector(vector), generate


@intrinsic
def inverse_sqrt(_typing: Any, vector: Any) -> Any:
    """Return 1 / √x for finite, positive lanes, to within a few units of the last place.

    The flags let LLVM refine the processor's estimate, which takes a third of the time of dividing.
    """

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        one, flags = values[0].type.element([1.0] * vector.lanes), ("fast",)

        def inverse(x: Any) -> Any:
            return builder.fdiv(one, _root(builder, vector, x, flags), flags=flags)

        return per_register(builder, inverse, values)

    return vector(vector), generate


@intrinsic
def exp(_typing: Any, vector: Any) -> Any:
    """Exponentiate lanes that do not overflow. It never goes under exp(-400), or -20 in float32.

    With x = n log 2 + r, it is a polynomial in r times 2ⁿ, which is built from bits. The floor
    keeps products of the result clear of subnormal numbers, which are slow.
    """

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        bits = vector.dtype.bitwidth
        floats, integers = values[0].type.element, ir.VectorType(ir.IntType(bits), vector.lanes)
        mantissa, bias, ln2_high, ln2_low, top, floor = _EXP[bits]
        rounder = 1.5 * 2**mantissa + bias  # Adding it leaves an integer in the low bits.

        def constant(value: float) -> Any:
            return floats([value] * vector.lanes)

        def multiply_add(a: Any, b: Any, c: Any) -> Any:
            return builder.fadd(builder.fmul(a, b, flags=("contract",)), c, flags=("contract",))

        def one(x: Any) -> Any:
            x = builder.select(builder.fcmp_ordered(">", x, constant(floor)), x, constant(floor))
            rounded = multiply_add(x, constant(1 / math.log(2)), constant(rounder))
            n = builder.fsub(rounded, constant(rounder))
            r = multiply_add(n, constant(-ln2_low), multiply_add(n, constant(-ln2_high), x))
            series = constant(1 / math.factorial(top))
            for degree in reversed(range(top)):
                series = multiply_add(series, r, constant(1 / math.factorial(degree)))
            power = builder.shl(
                builder.bitcast(rounded, integers), integers([mantissa] * vector.lanes)
            )
            return builder.fmul(series, builder.bitcast(power, floats))

        return per_register(builder, one, values)

    return vector(vector), generate


@intrinsic
def _split(_typing: Any, vector: Any) -> Any:
    """Write positive float32 lanes as m × 2ⁿ, with m between √½ and √2. Return m and n."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats, integers = values[0].type.element, ir.VectorType(_INDEX, vector.lanes)
        root_half, mantissa = (integers([n] * vector.lanes) for n in (0x3F3504F3, 23))

        def power(x: Any) -> Any:
            return builder.ashr(builder.sub(builder.bitcast(x, integers), root_half), mantissa)

        def rest(x: Any) -> Any:
            bits = builder.sub(builder.bitcast(x, integers), builder.shl(power(x), mantissa))
            return builder.bitcast(bits, floats)

        parts = rest, lambda x: builder.sitofp(power(x), floats)
        results = [per_register(builder, part, values) for part in parts]
        return context.make_tuple(builder, signature.return_type, results)

    return (types.UniTuple(vector, 2)(vector), generate) if vector.dtype.bitwidth == 32 else None


@inline
def log(vector: Any) -> Any:
    """Take the logarithm of positive float32 lanes, by the series of artanh."""
    (rest, power), one = _split(vector), splat(1, vector)
    ratio = (rest - one) / (rest + one)
    square = ratio * ratio
    series = splat(2 / 3, one) + square * (splat(2 / 5, one) + square * splat(2 / 7, one))
    return power * splat(math.log(2), one) + ratio * (one + one + square * series)
