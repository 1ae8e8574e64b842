"""Sums of products of rows: Zelinka's equation 3.

A row is ``[x, t, 1]`` less a shift, so one Gram matrix holds the products, the sums and the
count. Rows are packed into a panel that stays in cache, padded to whole registers. Tiles of 4
rows by up to 3 registers of the upper triangle then stay in registers down the whole panel.
"""

from typing import Any

import numpy as np
from numba import prange, uint64

from fastmeta._kernels.compile import (
    Array,
    block_range,
    count_blocks,
    inline,
    kernel,
    parallel_kernel,
)
from fastmeta._kernels.vector_math import aligned_bytes
from fastmeta._kernels.vectors import LANES, load, load_first, prefetch, splat, store

_PANEL_ROWS = 96
_PADDING = max(LANES, 4)
_MAX_SLOT_VALUES = 1 << 22  # Bounds the memory of the blocks' partial sums.


def shifted_gram(features: Array, targets: Array, shift: Array) -> Array:
    """Sum the outer products of ``[x, t] - shift`` with a 1 appended.

    Shapes are ``(n, d)``, ``(n, t)`` and ``(d + t,)``, and the result is ``(d + t + 1,) * 2``.
    """
    width = len(shift) + 1
    n_blocks = count_blocks(len(features), width * (width + 40) // 8)
    n_blocks = max(1, min(n_blocks, _MAX_SLOT_VALUES // width**2))
    slots = _empty_slots(n_blocks, width)
    _sum_blocks(n_blocks, features, targets, shift, slots)
    return _symmetric(slots.sum(axis=0), width)


def cell_grams(
    features: Array, targets: Array, shifts: Array, members: Array, starts: Array
) -> Array:
    """Compute `shifted_gram` for each cell, over the rows ``members[starts[c]:starts[c + 1]]``.

    ``shifts`` is ``(k, d + t)``, and the result is ``(k, d + t + 1, d + t + 1)``.
    """
    n_cells, width = len(shifts), shifts.shape[1] + 1
    slots = _empty_slots(n_cells, width)
    n_blocks = count_blocks(n_cells, len(members) // n_cells * width * (width + 40) // 8)
    _sum_cells(n_blocks, features, targets, shifts, members, starts, slots)
    return _symmetric(slots, width)


def _empty_slots(n_slots: int, width: int) -> Array:
    padded = -(-width // _PADDING) * _PADDING
    return np.zeros((n_slots, padded, padded))


def _symmetric(padded: Array, width: int) -> Array:
    upper = padded[..., :width, :width]
    return np.where(np.tri(width, dtype=bool), upper.swapaxes(-1, -2), upper)


@parallel_kernel
def _sum_blocks(n_blocks: int, features: Array, targets: Array, shift: Array, slots: Array) -> None:
    every_row = np.empty(0, np.int64)
    for block in prange(n_blocks):
        start, stop = block_range(block, n_blocks, len(features))
        _sum_rows(features, targets, shift, every_row, start, stop, slots[block])


@parallel_kernel
def _sum_cells(
    n_blocks: int,
    features: Array,
    targets: Array,
    shifts: Array,
    members: Array,
    starts: Array,
    slots: Array,
) -> None:
    for block in prange(n_blocks):
        first, last = block_range(block, n_blocks, len(slots))
        for cell in range(first, last):
            start, stop = starts[cell], starts[cell + 1]
            _sum_rows(features, targets, shifts[cell], members, start, stop, slots[cell])


@kernel
def _sum_rows(
    features: Array, targets: Array, shift: Array, rows: Array, start: int, stop: int, gram: Array
) -> None:
    """Add ``rows[start:stop]`` to ``gram``, or the rows ``start:stop`` if ``rows`` is empty."""
    d, n_targets, padded = features.shape[1], targets.shape[1], len(gram)
    panel = aligned_table(_PANEL_ROWS, padded)
    # A register that reaches past the features reads zeros there, and the origin makes one a 1.
    origin, places = np.zeros(padded), np.empty(_PANEL_ROWS, np.int64)
    for j in range(d):
        origin[j] = shift[j]
    origin[d + n_targets] = -1
    for i in range(_PANEL_ROWS):
        panel[i, d + n_targets] = 1
    for first in range(start, stop, _PANEL_ROWS):
        height = min(_PANEL_ROWS, stop - first)
        if len(rows):
            for i in range(height):
                places[i] = rows[uint64(first + i)]
        else:
            for i in range(height):
                places[i] = first + i
        for j in range(0, d, LANES):
            centre = load(origin, j, 1)
            for i in range(height):
                # The next panel arrives from memory while this one is multiplied.
                prefetch(features, (places[i] + _PANEL_ROWS) * d + j)
                store(
                    panel, i * padded + j, load_first(features, places[i] * d + j, d - j) - centre
                )
        for j in range(n_targets):
            column, middle = uint64(d + j), shift[d + j]
            for i in range(height):
                prefetch(targets, (places[i] + _PANEL_ROWS) * n_targets + j)
                panel[i, column] = targets[uint64(places[i]), j] - middle
        add_panel(panel, panel, height, d + n_targets + 1, gram)


@inline
def aligned_table(n_rows: int, n_columns: int) -> Array:
    """Allocate float64 zeros that start on a register's boundary."""
    return aligned_bytes(8 * n_rows * n_columns).view(np.float64).reshape(n_rows, n_columns)


@kernel
def add_panel(factors: Array, panel: Array, height: int, width: int, gram: Array) -> None:
    """Add ``factors[:height].T @ panel[:height]`` to the upper triangle's first ``width`` rows."""
    padded = len(gram)
    for top in range(0, width, 4):
        left = top - top % LANES
        while padded - left >= 3 * LANES and padded - left != 4 * LANES:
            _add_tile(factors, panel, height, top, left, load(gram, top * padded + left, 3), gram)
            left += 3 * LANES
        while padded - left >= 2 * LANES:
            _add_tile(factors, panel, height, top, left, load(gram, top * padded + left, 2), gram)
            left += 2 * LANES
        if left < padded:
            _add_tile(factors, panel, height, top, left, load(gram, top * padded + left, 1), gram)


@inline
def _add_tile(
    factors: Array, panel: Array, height: int, top: int, left: int, like: Any, gram: Array
) -> None:
    padded = len(gram)
    sum0 = sum1 = sum2 = sum3 = splat(0.0, like)
    for i in range(height):
        values = load(panel, i * padded + left, like)
        column = uint64(top)
        sum0 = sum0 + splat(factors[i, column], like) * values
        sum1 = sum1 + splat(factors[i, column + uint64(1)], like) * values
        sum2 = sum2 + splat(factors[i, column + uint64(2)], like) * values
        sum3 = sum3 + splat(factors[i, column + uint64(3)], like) * values
    for offset, total in enumerate((sum0, sum1, sum2, sum3)):
        corner = (top + offset) * padded + left
        store(gram, corner, load(gram, corner, like) + total)
