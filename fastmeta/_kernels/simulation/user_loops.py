"""Loops over a user's compiled functions.

They are serial, because ``prange`` loses exceptions; threads run them a block each. ``cursor[0]``
is the row in hand, so the caller knows which call raised and can resume after it. A loop returns
False at a result of the wrong shape, whose rows and columns it leaves in ``cursor[1:]``.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types, uint64
from numba.core import cgutils
from numba.experimental.function_type import FunctionModel
from numba.extending import NativeValue, overload, register_model, unbox

from fastmeta._kernels.machinery.compile import address_of, helper, kernel
from fastmeta._kernels.machinery.simd import LANES, load, load_first, splat, total
from fastmeta._typing import Array


class _Address(types.FunctionType):
    """A function that Python passes as a number. Numba would look it up anew for each call."""


register_model(_Address)(FunctionModel)


@unbox(_Address)
def _unbox_address(kind: _Address, number: Any, context: Any) -> Any:
    function = cgutils.create_struct_proxy(kind)(context.context, context.builder)
    function.jit_addr = context.pyapi.long_as_voidptr(number)
    return NativeValue(function._getvalue())


def is_compiled(function: Any) -> bool:
    """Tell whether a user's function can be called from a loop here."""
    return numba.extending.is_jitted(function) and not function.targetoptions.get("forceobj")


def link(loop: Any, calls: list[tuple[Any, tuple[Any, ...]]], *examples: Any) -> Callable[..., Any]:
    """Bind functions, each given with example arguments, to the first parameters of a loop.

    ``examples`` stand for the loop's other arguments. A function is passed by address where its
    signature allows, since that loop comes from the cache and serves every model.
    """
    functions = [function for function, _ in calls]
    pointers = [_pointer_type(function, arguments) for function, arguments in calls]
    if None in pointers:
        loop, pointers = _uncached(loop), [numba.typeof(function) for function in functions]
    else:
        functions = [
            f and address_of(f, kind.signature.args)
            for f, kind in zip(functions, pointers, strict=True)
        ]
    signature = (*pointers, *map(numba.typeof, examples))
    bound = functools.partial(loop.compile(signature), *functions)
    vars(bound)["calls"] = calls  # An address does not keep its function alive.
    return bound


def result_type(function: Any, arguments: tuple[Any, ...]) -> Any:
    """Compile a function with no call. The type of its result can stand for an example argument."""
    resolve = function.typingctx.resolve_function_type
    signature = resolve(numba.typeof(function), _types_of(arguments), {})
    return signature and signature.return_type


def _types_of(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(a if isinstance(a, types.Type) else numba.typeof(a) for a in arguments)


def _pointer_type(function: Any, arguments: tuple[Any, ...]) -> Any:
    if function is None:
        return types.none
    result_type(function, arguments)
    wanted = _types_of(arguments)
    matches = [known for known in function.nopython_signatures if known.args == wanted]
    return _Address(matches[0]) if matches else None


@functools.cache
def _uncached(loop: Any) -> Any:
    """Serve functions with default arguments or declared types, which the cache cannot key on."""
    return numba.njit(nogil=True)(loop.py_func)


@kernel
def simulate_rows(
    plain: Any,
    sized: Any,
    supervised: Any,
    inputs: Any,
    given: Any,
    sizes: Array,
    theta: Array,
    rng: np.random.Generator,
    states: Array,
    words: Array,
    n_inputs: int,
    out: Array,
    cursor: Array,
    stop: Array,
) -> bool:
    """Fill ``out``, of shape (n, rows, columns), with a data set for each row of ``theta``.

    One of the first three arguments is the simulator. The others are None, which makes Numba
    drop their branches. A supervised one gets its x from the function ``inputs``, or else from the
    array ``given``, which has one for each row. If there are ``states``, each row's is put into the
    ``words`` of the generator.
    """
    width = out.shape[2] - n_inputs
    for i in range(cursor[0], len(theta)):
        if stop[0]:
            break
        cursor[0] = i
        if len(states):
            for j in range(len(words)):
                words[j] = states[i, j] if j < states.shape[1] else uint64(0)
        n, own = sizes[i], np.empty(theta.shape[1])  # The simulator may change it, or return it.
        for j in range(len(own)):
            own[j] = theta[i, j]
        if plain is not None:
            fits = put_values(_as_values(plain(own, rng)), out, i, n, 0, width, cursor)
        if sized is not None:
            fits = put_values(_as_values(sized(own, rng, n)), out, i, n, 0, width, cursor)
        if supervised is not None:
            if inputs is not None:
                x = inputs(rng, n)
            if given is not None:
                x = given[i].copy()
            fits = put_values(_as_values(x), out, i, n, 0, n_inputs, cursor)
            if fits:
                targets = _as_values(supervised(own, rng, x))
                fits = put_values(targets, out, i, n, n_inputs, width, cursor)
        if not fits:
            return False
    return True


ANY_LENGTH, OF_THE_SIZE = -1, -2  # These may stand for the first axis of a named array.


@kernel
def simulate_columns(
    plain: Any,
    sized: Any,
    supervised: Any,
    given: Any,
    form: tuple[tuple[str, ...], Array, Array, Array],
    sizes: Array,
    theta: Array,
    rng: np.random.Generator,
    states: Array,
    words: Array,
    before: Array,
    out: Array,
    lengths: Array,
    cursor: Array,
    stop: Array,
) -> None:
    """Pack named arrays into the rows of ``out``: the size, each array's rows, and the values.

    The simulator is passed as to `simulate_rows`, and ``given`` is the x of every call. ``form``
    has the outputs' keys, their shapes, the widths of their tables, and the values that they must
    begin with, or NaN. The loop ends at a result that is not of that form or has no room. Then
    ``before`` has the generator's words from before that call.
    """
    keys, shapes, widths, grids = form
    n_given = 0 if given is None else 1
    for i in range(cursor[0], len(theta)):
        if stop[0]:
            return
        for j in range(len(words)):
            if len(states):
                words[j] = states[i, j] if j < states.shape[1] else uint64(0)
            before[j] = words[j]
        own, column, end = theta[i].copy(), out[i], 1 + n_given + len(keys)
        if plain is not None:
            result = plain(own, rng)
        if sized is not None:
            result = sized(own, rng, sizes[i])
        if given is not None:
            result = supervised(own, rng, given.copy())
            column[1], end = len(given), _append(given, grids[0, :0], column, end)
        for j in range(len(keys)):
            values = _entry(result, keys[j], len(keys))
            if not (_has_shape(values, shapes[j], sizes[i]) and end + values.size <= len(column)):
                return
            column[1 + n_given + j] = values.size // widths[j]
            end = _append(values, grids[j], column, end)
            if end < 0:
                return
        column[0], lengths[i], cursor[0] = sizes[i], end, i + 1


def _entry(result: Any, key: str, n_keys: int) -> Any:
    raise NotImplementedError("Only kernels call this.")


@overload(_entry)
def _compile_entry(result, key, n_keys):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    def of_dict(result, key, n_keys):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        if len(result) != n_keys:
            raise KeyError
        return _as_values(result[key])

    if isinstance(result, types.DictType):
        return of_dict
    return lambda result, key, n_keys: _as_values(result)


@helper
def _has_shape(values: Array, shape: Array, size: int) -> bool:
    fits = values.ndim == len(shape)
    for axis in range(values.ndim if fits else 0):
        wanted = size if shape[axis] == OF_THE_SIZE else shape[axis]
        fits &= wanted == ANY_LENGTH or wanted == values.shape[axis]
    return fits


@helper
def _append(values: Array, grid: Array, column: Array, start: int) -> int:
    """Return the new end, or -1 if the values leave their grid."""
    end = start
    for value in values.flat:
        place = end - start
        if place < len(grid) and grid[place] == grid[place] and grid[place] != value:
            return -1
        column[end], end = value, end + 1
    return end


@kernel
def summarise_rows(
    statistics: Any, datasets: Array, lengths: Array, out: Array, cursor: Array, stop: Array
) -> bool:
    """Fill ``out``, of shape (n, d, 1), for each data set whose length is not zero."""
    for i in range(cursor[0], len(datasets)):
        if stop[0]:
            break
        cursor[0] = i
        if lengths[i]:
            values = statistics(datasets[i, : lengths[i]].copy())
            if not put_values(_as_values(values), out, i, out.shape[1], 0, 1, cursor):
                return False
    return True


@kernel
def drop_unless_finite(values: Array, lengths: Array) -> int:
    """Zero the length of each data set that has NaN or inf, and count the lengths of zero."""
    size, n_failed = values.shape[1] * values.shape[2], 0
    for i in range(len(values)):
        flaws, whole = splat(0, load_first(values, i * size, 1)), size - size % (4 * LANES)
        for j in range(i * size, i * size + whole, 4 * LANES):
            a, b = load(values, j, 1), load(values, j + LANES, 1)
            c, d = load(values, j + 2 * LANES, 1), load(values, j + 3 * LANES, 1)
            flaws += ((a - a) + (b - b)) + ((c - c) + (d - d))  # 0 for numbers, and else NaN.
        for j in range(whole, size, LANES):
            some = load_first(values, i * size + j, size - j)
            flaws += some - some
        if total(flaws) != 0:
            lengths[i] = 0
        n_failed += lengths[i] == 0
    return n_failed


@kernel
def accept_rows(constraint: Any, theta: Array, out: Array) -> None:
    """Fill ``out`` with the constraint's verdict on each row of ``theta``."""
    own = np.empty(theta.shape[1])
    for i in range(len(theta)):
        for j in range(len(own)):
            own[j] = theta[i, j]
        out[i] = bool(constraint(own))


def _as_values(result: Any) -> Array:
    return np.atleast_1d(result)


@overload(_as_values, inline="always")
def _compile_as_values(result):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    if isinstance(result, types.Array) and result.ndim:
        return lambda result: result
    return lambda result: np.atleast_1d(np.asarray(result))


@helper
def put_values(
    values: Array, out: Array, index: int, rows: int, left: int, width: int, cursor: Array
) -> bool:
    """Copy values into ``out[index]`` from column ``left``, unless their shape is wrong."""
    own, first = uint64(index), uint64(left)  # With no sign, an index cannot count from the end.
    if len(values) == rows <= out.shape[1] and values.size == rows * width:
        if values.ndim == 1:
            for row in range(rows):
                out[own, uint64(row), first] = values[uint64(row)]
        else:
            for column in range(width):
                for row in range(rows):
                    value = values[uint64(row), uint64(column)]
                    out[own, uint64(row), first + uint64(column)] = value
        return True
    for value in values.flat:
        if np.isfinite(value):
            cursor[1], cursor[2] = len(values), values.size // len(values)
            return False
    out[own, 0, 0] = np.inf  # Nothing finite, of whatever shape, is a failure. NaN could be data.
    return True


@kernel
def tabulate_errors(error: Any, nets: Array, points: Array, out: Array, stop: Array) -> None:
    """Fill ``out``, of shape (P, n), with ``error(point, net)``. The function gets copies."""
    point, net = np.empty(points.shape[1]), np.empty(nets.shape[1])
    for p in range(len(nets)):
        for i in range(len(points)):
            if stop[0]:
                return
            for j in range(len(net)):
                net[j] = nets[p, j]
            for j in range(len(point)):
                point[j] = points[i, j]
            out[p, i] = error(point, net)


@kernel
def draw_nets(prior: Any, rng: np.random.Generator, out: Array, stop: Array) -> int:
    """Fill the rows of ``out`` with flattened draws. Return the size of one that does not fit."""
    for p in range(len(out)):
        if stop[0]:
            break
        values = np.asarray(prior(rng)).ravel()
        if len(values) != out.shape[1]:
            return len(values)
        for j in range(len(values)):
            out[p, j] = values[j]
    return out.shape[1]
