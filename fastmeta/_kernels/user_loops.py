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

from fastmeta._kernels.compile import Array, inline, kernel
from fastmeta._kernels.simd import LANES, load_first, splat, total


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
    signature = (*pointers, *map(numba.typeof, examples))
    return functools.partial(loop.compile(signature), *functions)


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
    return types.FunctionType(matches[0]) if matches else None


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
    n_inputs: int,
    out: Array,
    cursor: Array,
    stop: Array,
) -> bool:
    """Fill ``out``, of shape (n, rows, columns), with a data set for each row of ``theta``.

    One of the first three arguments is the simulator. The others are None, which makes Numba
    drop their branches. A supervised one gets its x from the function ``inputs``, or else from the
    array ``given``, which has one for each row.
    """
    width = out.shape[2] - n_inputs
    for i in range(cursor[0], len(theta)):
        if stop[0]:
            break
        cursor[0] = i
        n, own = sizes[i], theta[i].copy()
        if plain is not None:
            fits = put_result(plain(own, rng), out[i], n, 0, width, cursor)
        if sized is not None:
            fits = put_result(sized(own, rng, n), out[i], n, 0, width, cursor)
        if supervised is not None:
            if inputs is not None:
                x = inputs(rng, n)
            if given is not None:
                x = given[i].copy()
            fits = put_result(x, out[i], n, 0, n_inputs, cursor)
            fits = fits and put_result(supervised(own, rng, x), out[i], n, n_inputs, width, cursor)
        if not fits:
            return False
    return True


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
            if not put_result(values, out[i], out.shape[1], 0, 1, cursor):
                return False
    return True


@kernel
def drop_unless_finite(values: Array, lengths: Array) -> int:
    """Zero the length of each data set that has NaN or inf, and count the lengths of zero."""
    size, n_failed = values.shape[1] * values.shape[2], 0
    for i in range(len(values)):
        flaws = splat(0, load_first(values, i * size, 1))
        for j in range(0, size, LANES):
            some = load_first(values, i * size + j, size - j)
            flaws += some - some  # 0 for a number, and NaN for anything else.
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


@inline
def put_result(result: Any, out: Array, rows: int, left: int, width: int, cursor: Array) -> bool:
    """Copy a result into ``out`` from column ``left``, or return False if its shape is wrong."""
    values = np.atleast_1d(np.asarray(result))
    if len(values) == rows <= len(out) and values.size == rows * width:
        _copy(values, out, left)
        return True
    for value in values.flat:
        if np.isfinite(value):
            cursor[1], cursor[2] = len(values), values.size // len(values)
            return False
    out[0, 0] = np.inf  # Nothing finite, of whatever shape, is a failure. NaN could be data.
    return True


@inline
def _copy(values: Array, out: Array, left: int) -> None:
    first = uint64(left)  # An unsigned index needs no check for counting from the end.
    if values.ndim == 1:
        for row in range(len(values)):
            out[row, first] = values[row]
    else:
        for column in range(values.shape[1]):
            for row in range(len(values)):
                out[row, first + uint64(column)] = values[row, column]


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
