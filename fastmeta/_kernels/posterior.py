"""The mean and standard deviation of posteriors that are given as tables of quantiles."""

import math
from typing import Any

import numpy as np
from numba import prange

from fastmeta._kernels.compile import Array, block_range, count_blocks, kernel, parallel_kernel
from fastmeta._kernels.simd import LANES, load, splat, store, total, where_less


def quantile_moments(
    location: Array,
    scale: Array,
    cells: Array,
    weights: Array,
    table: Array,
    masses: Array,
    bounds: tuple[float, float],
    bent: bool,
) -> Array:
    """Integrate one parameter's quantile functions, and return ``(n, 2)`` means and sds.

    Row i's quantiles are ``location[i] + scale[i] * q``, held within ``bounds`` and then put
    through sinh if ``bent``. q blends rows of the ``(k, m)`` table by ``(n, 3)`` cells and
    weights, and ``masses`` is the probability that each of its m nodes stands for. m is a multiple
    of 8.
    """
    out = np.empty((len(location), 2))
    n_blocks = count_blocks(len(location), len(masses) * (30 if bent else 2))
    arguments = location, scale, cells, weights, table, masses, *bounds, bent, out
    _moment_blocks(n_blocks, len(out), *arguments)
    return out


@parallel_kernel
def _moment_blocks(n_blocks: int, n_rows: int, *arguments: Any) -> None:
    for block in prange(n_blocks):
        _moment_rows(block_range(block, n_blocks, n_rows), *arguments)


@kernel
def _moment_rows(
    span: tuple[int, int],
    location: Array,
    scale: Array,
    cells: Array,
    weights: Array,
    table: Array,
    masses: Array,
    low: float,
    high: float,
    bent: bool,
    out: Array,
) -> None:
    m = len(masses)
    nodes, zero = np.empty(m), splat(0, load(masses, 0, 1))
    lowest, highest = splat(low, zero), splat(high, zero)
    for row in range(*span):
        for j in range(0, m, LANES):
            value = splat(location[row], zero)
            for rank in range(3):
                share = splat(scale[row] * weights[row, rank], zero)
                value += share * load(table, max(cells[row, rank], 0) * m + j, 1)
            value = where_less(value, lowest, lowest, value)
            store(nodes, j, where_less(highest, value, highest, value))
        if bent:
            for j in range(m):
                nodes[j] = math.sinh(nodes[j])
        first = second = zero
        for j in range(0, m, LANES):
            first += load(masses, j, 1) * load(nodes, j, 1)
        mean = total(first)
        for j in range(0, m, LANES):
            gap = load(nodes, j, 1) - splat(mean, zero)
            second += load(masses, j, 1) * gap * gap
        out[row, 0], out[row, 1] = mean, math.sqrt(total(second))
