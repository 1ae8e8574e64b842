"""Piecewise-linear maps of each statistic to a score."""

import math

import numpy as np
from numba import prange, uint64

from fastmeta._kernels.compile import Array, block_range, count_blocks, kernel, parallel_kernel


def interpolate_scores(statistics: Array, knots: Array, scores: Array, slopes: Array) -> Array:
    """Map ``(n, d)`` statistics through ``(d, m)`` knots that do not decrease; m is a power of 2.

    Past the ends the map goes on at the ``(d, 2)`` slopes and then flattens like a logarithm. So a
    value beyond the simulated range still stands out, and stays finite.
    """
    out = np.empty(statistics.shape)
    n_blocks = count_blocks(len(statistics), 40 * statistics.shape[1])
    _score_blocks(n_blocks, statistics, knots, scores, slopes, out)
    return out


@parallel_kernel
def _score_blocks(
    n_blocks: int, statistics: Array, knots: Array, scores: Array, slopes: Array, out: Array
) -> None:
    for block in prange(n_blocks):
        start, stop = block_range(block, n_blocks, len(statistics))
        _score_rows(statistics, knots, scores, slopes, start, stop, out)


@kernel
def _score_rows(
    statistics: Array, knots: Array, scores: Array, slopes: Array, start: int, stop: int, out: Array
) -> None:
    last = knots.shape[1] - 1
    for row in range(start, stop):
        for j in range(statistics.shape[1]):
            value = statistics[row, j]
            if knots[j, 0] <= value < knots[j, last]:
                left, step = uint64(0), uint64(last + 1) >> uint64(1)
                while step:  # Multiplying keeps the search free of branches.
                    left += step * uint64(knots[j, left + step] <= value)
                    step >>= uint64(1)
                right = left + uint64(1)
                share = (value - knots[j, left]) / (knots[j, right] - knots[j, left])
                out[row, j] = scores[j, left] + share * (scores[j, right] - scores[j, left])
            else:
                side = 0 if value < knots[j, 0] else 1
                excess = (value - knots[j, side * last]) * slopes[j, side]
                excess = min(max(excess, -1e100), 1e100)
                out[row, j] = scores[j, side * last] + (2 * math.asinh(excess / 2) if excess else 0)
