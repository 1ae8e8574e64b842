"""Zelinka's statistics, such as mean(t·T(x)), without ever building T(x).

The sum of t·T(x) is a weighted Gram matrix of the inputs. `weighted_grams` serves one long table,
with the columns in the vector lanes. `batch_moments` serves many short and narrow data sets, whose
columns would not fill a register, so it puts the rows in the lanes.
"""

import numpy as np
from numba import uint64

from fastmeta._kernels.machinery.compile import inline, kernel
from fastmeta._kernels.machinery.parallel import Span, block_range, count_blocks, parallel_kernel
from fastmeta._kernels.machinery.simd import LANES, load, load_first, prefetch, splat, store, total
from fastmeta._kernels.regression.panels import add_panel, aligned_table, padded_width, symmetric
from fastmeta._typing import Array

_PANEL_VALUES = 1536  # Two panels of this size stay in the first-level cache.
_MAX_SLOT_VALUES = 1 << 22
_STRIP_VALUES = 3000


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
    _weigh_blocks(n_blocks, n_blocks, inputs, weights, shift, slots)
    sums = slots.sum(axis=0)
    grams = np.empty((k, d + 1, d + 1))
    grams[:, :d, :d] = symmetric(sums, d)
    grams[:, d, :d] = grams[:, :d, d] = sums[:, padded, :d]
    grams[:, d, d] = sums[:, padded + 1, 0]
    return grams


@parallel_kernel
def _weigh_blocks(span: Span, inputs: Array, weights: Array, shift: Array, slots: Array) -> None:
    for block in range(*span):
        start, stop = block_range(block, len(slots), len(inputs))
        for target in range(weights.shape[1]):
            _weigh_rows(inputs, weights, target, shift, start, stop, slots[block, target])


@inline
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


def batch_moments(values: Array, lengths: Array, pairs: Array, terms: Array) -> Array:
    """Return ``(n, m)`` means of products of the columns of ``(n, rows, width)`` data sets.

    The columns are followed by one of ones, and by the product of each of the ``(k, 2)`` pairs of
    them. Each of the ``(m, 2)`` terms names two of all these.
    """
    n_columns = values.shape[2] + 1 + len(pairs)
    # An odd number of registers spreads the columns over the cache's sets.
    strip = aligned_table(n_columns, LANES * (max(_STRIP_VALUES // (n_columns * LANES), 4) | 1))
    # Copies of the last term fill its group of four.
    padded = terms.take(np.arange(-(-len(terms) // 4) * 4), axis=0, mode="clip")
    out, step = np.zeros((len(values), len(padded))), strip.shape[1]
    _sum_terms(values, lengths, pairs * step, padded * step, strip, out)
    return out[:, : len(terms)]


@kernel
def _sum_terms(
    values: Array, lengths: Array, pairs: Array, terms: Array, strip: Array, out: Array
) -> None:
    """Each row of the strip holds a column. ``pairs`` and ``terms`` are flat indices into it."""
    width, step = values.shape[2], strip.shape[1]
    for row in range(step):
        strip[width, row] = 1
    for index in range(len(values)):
        for first in range(0, lengths[index], step):
            height = min(step, lengths[index] - first)
            for column in range(width):
                like = load(strip, 0, 1)
                store(strip, column * step + (height - 1) // LANES * LANES, splat(0, like))
                for row in range(height):
                    strip[column, uint64(row)] = values[index, uint64(first + row), column]
            for k in range(len(pairs)):
                a, b, product = pairs[k, 0], pairs[k, 1], (width + 1 + k) * step
                for row in range(0, height, LANES):
                    store(strip, product + row, load(strip, a + row, 1) * load(strip, b + row, 1))
            for group in range(len(terms) // 4):
                _add_four(strip, terms, uint64(4 * group), height, out, index)
        for k in range(len(terms) if lengths[index] else 0):
            out[index, k] /= lengths[index]


@inline
def _add_four(strip: Array, terms: Array, k: int, height: int, out: Array, index: int) -> None:
    """Four sums at once keep the processor from waiting for each."""
    k1, k2, k3 = k + uint64(1), k + uint64(2), k + uint64(3)
    a, b, c, d = terms[k, 0], terms[k1, 0], terms[k2, 0], terms[k3, 0]
    e, f, g, h = terms[k, 1], terms[k1, 1], terms[k2, 1], terms[k3, 1]
    first = second = third = fourth = splat(0, load(strip, 0, 1))
    for row in range(0, height, LANES):
        first += load(strip, a + row, 1) * load(strip, e + row, 1)
        second += load(strip, b + row, 1) * load(strip, f + row, 1)
        third += load(strip, c + row, 1) * load(strip, g + row, 1)
        fourth += load(strip, d + row, 1) * load(strip, h + row, 1)
    out[index, k] += total(first)
    out[index, k1] += total(second)
    out[index, k2] += total(third)
    out[index, k3] += total(fourth)
