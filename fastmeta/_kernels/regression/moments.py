"""Sums of products of rows: Zelinka's equation 3.

A row is ``[x, t, 1]`` less a shift, so one Gram matrix holds the products, the sums and the
count. Rows are packed into a panel that stays in cache, padded to whole registers.
"""

import numpy as np
from numba import uint64

from fastmeta._kernels.machinery.compile import helper, inline
from fastmeta._kernels.machinery.parallel import Span, count_blocks, parallel_kernel
from fastmeta._kernels.machinery.simd import LANES, load, load_first, prefetch, store
from fastmeta._kernels.regression.narrow_moments import is_narrow, narrow_gram
from fastmeta._kernels.regression.panels import add_panel, aligned_table, padded_width, symmetric
from fastmeta._typing import Array

_ROWS_AHEAD = 96
_MAX_SLOT_VALUES = 1 << 22  # Bounds the memory of the blocks' partial sums.


def shifted_gram(features: Array, targets: Array, shift: Array) -> Array:
    """Sum the outer products of ``[x, t] - shift`` with a 1 appended.

    Shapes are ``(n, d)``, ``(n, t)`` and ``(d + t,)``, and the result is ``(d + t + 1,) * 2``.
    """
    if is_narrow(features, targets):
        return narrow_gram(features, targets, shift)
    width = len(shift) + 1
    n_blocks = count_blocks(len(features), width * (width + 40) // 8)
    n_blocks = max(1, min(n_blocks, _MAX_SLOT_VALUES // width**2))
    slots = _empty_slots(n_blocks, width)
    starts, shifts = (
        np.arange(n_blocks + 1) * len(features) // n_blocks,
        np.tile(shift, (n_blocks, 1)),
    )
    _sum_cells(n_blocks, n_blocks, features, targets, shifts, starts[:0], starts, slots)
    return symmetric(slots.sum(axis=0), width)


def cell_grams(
    features: Array, targets: Array, shifts: Array, members: Array, starts: Array
) -> Array:
    """Compute `shifted_gram` for each cell, over the rows ``members[starts[c]:starts[c + 1]]``.

    ``shifts`` is ``(k, d + t)``, and the result is ``(k, d + t + 1, d + t + 1)``.
    """
    n_cells, width = len(shifts), shifts.shape[1] + 1
    slots = _empty_slots(n_cells, width)
    n_blocks = count_blocks(n_cells, len(members) // n_cells * width * (width + 40) // 8)
    _sum_cells(n_blocks, n_cells, features, targets, shifts, members, starts, slots)
    return symmetric(slots, width)


def _empty_slots(n_slots: int, width: int) -> Array:
    padded = padded_width(width)
    return np.zeros((n_slots, padded, padded))


@parallel_kernel
def _sum_cells(
    span: Span,
    features: Array,
    targets: Array,
    shifts: Array,
    members: Array,
    starts: Array,
    slots: Array,
) -> None:
    for cell in range(*span):
        start, stop = starts[cell], starts[cell + 1]
        _sum_rows(features, targets, shifts[cell], members, start, stop, slots[cell])


@inline
def _sum_rows(
    features: Array, targets: Array, shift: Array, rows: Array, start: int, stop: int, gram: Array
) -> None:
    """Add ``rows[start:stop]`` to ``gram``, or the rows ``start:stop`` if ``rows`` is empty."""
    d, n_targets, padded = features.shape[1], targets.shape[1], len(gram)
    # A narrow panel is kept short, so that the next rows fit beside it in the first-level cache.
    n_rows = 32 if padded <= 64 else 96
    panel = aligned_table(n_rows, padded)
    # A register that reaches past the features reads zeros there, and the origin makes one a 1.
    origin, places = np.zeros(padded), np.empty(n_rows, np.int64)
    for j in range(d):
        origin[j] = shift[j]
    origin[d + n_targets] = -1
    for i in range(n_rows):
        panel[i, d + n_targets] = 1
    for first in range(start, stop, n_rows):
        height = min(n_rows, stop - first)
        if len(rows):
            for i in range(height):
                places[i] = rows[uint64(first + i)]
        else:
            for i in range(height):
                places[i] = first + i
        whole = _pack_registers(features, places, height, shift, 0, panel)
        if whole < d:
            centre = load(origin, whole, 1)
            for i in range(height):
                place = places[i] * d + whole
                prefetch(features, place + _ROWS_AHEAD * d)
                store(panel, i * padded + whole, load_first(features, place, d - whole) - centre)
        for j in range(_pack_registers(targets, places, height, shift, d, panel), n_targets):
            column, middle = uint64(d + j), shift[d + j]
            for i in range(height):
                prefetch(targets, (places[i] + _ROWS_AHEAD) * n_targets + j)
                panel[i, column] = targets[uint64(places[i]), j] - middle
        add_panel(panel, panel, height, d + n_targets + 1, gram)


@helper
def _pack_registers(
    table: Array, places: Array, height: int, shift: Array, left: int, panel: Array
) -> int:
    """Pack the columns that fill whole registers, from column ``left`` on, and count them."""
    width = table.shape[1]
    whole = width - width % LANES
    for i in range(height if whole else 0):
        source, target = places[i] * width, i * panel.shape[1] + left
        for j in range(0, whole, LANES):
            # Later rows arrive from memory while this panel is multiplied.
            prefetch(table, source + _ROWS_AHEAD * width + j)
            store(panel, target + j, load(table, source + j, 1) - load(shift, left + j, 1))
    return whole
