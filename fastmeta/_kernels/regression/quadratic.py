"""Zelinka's T(x): the inputs, followed by products of pairs of them."""

from typing import Literal

import numpy as np
from numba import uint64

from fastmeta._kernels.machinery.parallel import Span, address_for, count_blocks, parallel_kernel
from fastmeta._kernels.machinery.simd import (
    REGISTER_BYTES,
    load,
    load_first,
    prefetch,
    splat,
    store,
    total,
)
from fastmeta._typing import Array

Products = Literal["none", "squares", "unique", "all"]
KINDS = ("none", "squares", "unique", "all")
_NONE, _SQUARES, _UNIQUE, _ALL = range(4)
_AHEAD = 512  # Values. Asking for a line early hides the wait for it, which a store also has.


def count_terms(n_inputs: int, products: Products) -> int:
    """Return the length of T(x)."""
    pairs = {"none": 0, "squares": n_inputs, "unique": n_inputs * (n_inputs + 1) // 2}
    return n_inputs + pairs.get(products, n_inputs**2)


def expand(
    inputs: Array, products: Products, out: Array | None = None, first_column: int = 0
) -> Array:
    """Compute T(x) of ``(n, d)`` inputs, in their own precision.

    ``"unique"`` gives xᵢxⱼ for i ≤ j, ``"all"`` both orders as in the paper, and ``"squares"``
    only i = j. A wider ``out`` gets T(x) from ``first_column`` on, and may lose what is after it.
    """
    return expand_and_check(inputs, products, out, first_column)[0]


def expand_and_check(
    inputs: Array, products: Products, out: Array | None = None, first_column: int = 0
) -> tuple[Array, bool]:
    """Do as `expand`, and tell whether the inputs' squares are all finite."""
    inputs = np.ascontiguousarray(inputs)
    n_terms = count_terms(inputs.shape[1], products)
    if out is None:  # NumPy asks for huge pages, which fill several times faster than Numba's.
        out = np.empty((len(inputs), n_terms), inputs.dtype)
    n_blocks = count_blocks(len(inputs), 4 * n_terms)
    finite = np.ones(1, np.bool_)
    _expand_rows(n_blocks, len(inputs), inputs, KINDS.index(products), first_column, out, finite)
    return out, bool(finite[0])


def address_of_expand() -> int:
    """Let a kernel run `expand` on float64 inputs."""
    table = np.empty((0, 0))
    return address_for(_expand_rows, table, 0, 0, table, np.empty(0, np.bool_))


@parallel_kernel
def _expand_rows(
    span: Span, inputs: Array, kind: int, first_column: int, out: Array, all_finite: Array
) -> None:
    """Write each run of terms a register at a time.

    A run's last store spills into the next run, which then overwrites it. Only the end of a row
    needs single values. Rows that T(x) fills from the start may spill into the next row too.
    """
    (start, stop), d, width = span, inputs.shape[1], out.shape[1]
    lanes = REGISTER_BYTES // inputs.itemsize
    finite = True
    if first_column == 0 and kind != _SQUARES and inputs.size > 0:
        safe = max(start, stop - lanes)  # The last rows must not reach past this block.
        flaws = splat(0, load_first(inputs, 0, 1))
        for row in range(start, safe):
            source, target = row * d, row * width
            for j in range(0, d, lanes):
                prefetch(inputs, source + j + _AHEAD)
                values = load(inputs, source + j, 1)
                store(out, target + j, values)
                flaws += values * values * splat(0, values)  # 0 for a number, and NaN otherwise.
            target += d
            for i in range(0 if kind == _NONE else d):
                first = 0 if kind == _ALL else i
                factors = splat(inputs[uint64(row), i], load(inputs, source, 1))
                prefetch(out, target + _AHEAD)
                store(out, target, factors * load(inputs, source + first, 1))
                j = lanes
                while j < d - first:
                    prefetch(out, target + j + _AHEAD)
                    store(out, target + j, factors * load(inputs, source + first + j, 1))
                    j += lanes
                target += d - first
        start, finite = safe, total(flaws) == 0
    for row in range(start, stop):
        column = first_column
        for i in range(d):
            finite &= np.isfinite(inputs[row, i] * inputs[row, i])
        for i in range(-1, 0 if kind == _NONE else d):
            factor = inputs[row, i] if i >= 0 else inputs.dtype.type(1)
            first = 0 if i < 0 or kind == _ALL else i
            length = 1 if i >= 0 and kind == _SQUARES else d - first
            source, target = row * d + first, row * width + column
            if column + length + lanes <= width and source + length + lanes <= inputs.size:
                for j in range(0, length, lanes):
                    values = load(inputs, source + j, 1)
                    store(out, target + j, splat(factor, values) * values)
            else:
                for j in range(length):
                    out[row, uint64(column + j)] = factor * inputs[row, uint64(first + j)]
            column += length
    if not finite:
        all_finite[0] = False
