"""Zelinka's statistics, such as mean(t·T(x)), without ever building T(x).

The sum of t·T(x) is a weighted Gram matrix of the inputs. `weighted_grams` serves one long table,
with the columns in the vector lanes. `batch_moments` serves many short and narrow data sets, whose
columns would not fill a register, so it puts the rows in the lanes.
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
from fastmeta._kernels.panels import add_panel, aligned_table, padded_width, symmetric
from fastmeta._kernels.simd import LANES, load, load_first, prefetch, splat, store, total

_PANEL_VALUES = 1536  # Two panels of this size stay in the first-level cache.
_MAX_SLOT_VALUES = 1 << 22
_STRIP_ROWS = 256


def weighted_grams(inputs: Array, weights: Array, shift: Array) -> Array:
    """Sum w·[x - shift, 1][x - shift, 1]ᵀ over the rows, for each column w of the weights.

    Shapes are ``(n, d)``, ``(n, k)`` and ``(d,)``, and the result is ``(k, d + 1, d + 1)``. Rows of
    zero weight are skipped, so k one-hot columns cost about as much as one.
    """
    (n, d), k = inputs.shape, weights.shape[1]
    padded = padded_width(d)
    n_blocks = count_blocks(n, d * (d + 40) // 8)
    n_blocks = max(1, min(n_blocks, _MAX_SLOT_VALUES // (k * padded**2 + 1)))
    slots = np.zeros((n_blocks, k, padded + 2, padded))
    _weigh_blocks(n_blocks, inputs, weights, shift, slots)
    sums = slots.sum(axis=0)
    grams = np.empty((k, d + 1, d + 1))
    grams[:, :d, :d] = symmetric(sums, d)
    grams[:, d, :d] = grams[:, :d, d] = sums[:, padded, :d]
    grams[:, d, d] = sums[:, padded + 1, 0]
    return grams


@parallel_kernel
def _weigh_blocks(n_blocks: int, inputs: Array, weights: Array, shift: Array, slots: Array) -> None:
    for block in prange(n_blocks):
        start, stop = block_range(block, n_blocks, len(inputs))
        for target in range(weights.shape[1]):
            _weigh_rows(inputs, weights, target, shift, start, stop, slots[block, target])


@kernel
def _weigh_rows(
    inputs: Array, weights: Array, target: int, shift: Array, start: int, stop: int, sums: Array
) -> None:
    """Add Σw·xxᵀ to the top of ``sums``, and Σw·x and Σw to its last two rows."""
    d, padded = inputs.shape[1], sums.shape[1]
    n_rows = max(32, min(96, _PANEL_VALUES // padded))
    plain, weighted = aligned_table(n_rows, padded), aligned_table(n_rows, padded)
    rows, factors = np.empty(n_rows, np.int64), np.empty(n_rows)
    row = start
    while row < stop:
        height, panel_weight = 0, 0.0
        while height < n_rows and row < stop:
            weight = weights[uint64(row), uint64(target)]
            rows[uint64(height)], factors[uint64(height)] = row, weight
            height += weight != 0  # Labels come in no order, so a branch would be mispredicted.
            panel_weight += weight
            row += 1
        sums[padded + 1, 0] += panel_weight
        for j in range(0, d, LANES):
            origin = load_first(shift, j, d - j)
            column_sums = load_first(sums, padded * padded + j, d - j)
            for i in range(height):
                place = rows[i] * d + j
                prefetch(inputs, place + n_rows * d)
                values = load_first(inputs, place, d - j) - origin
                scaled = splat(factors[i], values) * values
                store(plain, i * padded + j, values)
                store(weighted, i * padded + j, scaled)
                column_sums += scaled
            store(sums, padded * padded + j, column_sums)
        add_panel(plain, weighted, height, d, sums[:padded])


@kernel
def batch_moments(values: Array, lengths: Array, factors: Array, out: Array) -> None:
    """Fill ``out``, of shape (n, m), with means of products of the columns of each data set.

    ``values`` is ``(n, rows, width)``. Each row of ``factors``, of shape (m, 4), names the columns
    to multiply: one at least, with ``width`` in the places that are not used.
    """
    width = values.shape[2]
    # A strip holds a column in each of its rows, and then ones to stand for a missing factor.
    strip = aligned_table(width + 1, _STRIP_ROWS)
    strip[width] = 1
    for index in range(len(values)):
        out[index] = 0
        for first in range(0, lengths[index], _STRIP_ROWS):
            height = min(_STRIP_ROWS, lengths[index] - first)
            for column in range(width):
                for row in range(height):
                    strip[column, row] = values[index, uint64(first + row), column]
                for row in range(height, -(-height // LANES) * LANES):
                    strip[column, uint64(row)] = 0
            for term in range(len(factors)):
                out[index, term] += total(_sum_products(strip, factors, term, height))
        for term in range(len(factors)):
            out[index, term] /= max(lengths[index], 1)


@inline
def _sum_products(strip: Array, factors: Array, term: int, height: int) -> Any:
    a, b = factors[term, 0] * _STRIP_ROWS, factors[term, 1] * _STRIP_ROWS
    c, e = factors[term, 2] * _STRIP_ROWS, factors[term, 3] * _STRIP_ROWS
    sums = splat(0.0, load(strip, 0, 1))
    for row in range(0, height, LANES):
        left = load(strip, a + row, 1) * load(strip, b + row, 1)
        sums += left * (load(strip, c + row, 1) * load(strip, e + row, 1))
    return sums
