"""The mean and standard deviation of posteriors that are given as tables of quantiles."""

import math

import numpy as np
from numba import prange

from fastmeta._kernels.compile import (
    Array,
    block_range,
    count_blocks,
    parallel_kernel,
    summing_kernel,
)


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
    weights, and ``masses`` is the probability that each of its m nodes stands for.
    """
    out = np.empty((len(location), 2))
    n_blocks = count_blocks(len(location), len(masses) * (30 if bent else 2))
    _moment_blocks(n_blocks, location, scale, cells, weights, table, masses, *bounds, bent, out)
    return out


@parallel_kernel
def _moment_blocks(
    n_blocks: int,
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
    for block in prange(n_blocks):
        start, stop = block_range(block, n_blocks, len(location))
        _moment_rows(
            location, scale, cells, weights, table, masses, low, high, bent, start, stop, out
        )


@summing_kernel
def _moment_rows(
    location: Array,
    scale: Array,
    cells: Array,
    weights: Array,
    table: Array,
    masses: Array,
    low: float,
    high: float,
    bent: bool,
    start: int,
    stop: int,
    out: Array,
) -> None:
    nodes = np.empty(len(masses))
    for row in range(start, stop):
        first, second, third = cells[row, 0], cells[row, 1], cells[row, 2]
        w1, w2, w3, centre = weights[row, 0], weights[row, 1], weights[row, 2], location[row]
        spread = scale[row]
        for j in range(len(nodes)):
            value = centre + spread * (
                w1 * table[first, j] + w2 * table[second, j] + w3 * table[third, j]
            )
            nodes[j] = low if value < low else high if value > high else value
        if bent:
            for j in range(len(nodes)):
                nodes[j] = math.sinh(nodes[j])
        mean = variance = 0.0
        for j in range(len(nodes)):
            mean += masses[j] * nodes[j]
        for j in range(len(nodes)):
            variance += masses[j] * (nodes[j] - mean) ** 2
        out[row, 0], out[row, 1] = mean, math.sqrt(variance)
