"""Piecewise-linear maps of each statistic to a score."""

import math

import numpy as np
from numba import uint64

from fastmeta._kernels.machinery.parallel import Span, count_blocks, parallel_kernel
from fastmeta._kernels.machinery.simd import LANES, load_first, splat, total, where_less
from fastmeta._typing import Array


def interpolate_scores(statistics: Array, knots: Array, scores: Array, slopes: Array) -> Array:
    """Map ``(n, d)`` statistics through ``(d, m)`` knots that do not decrease.

    Past the ends the map goes on at the ``(d, 2)`` slopes and then flattens like a logarithm. So a
    value beyond the simulated range still stands out, and stays finite.
    """
    out = np.empty(statistics.shape)
    n_blocks = count_blocks(len(statistics), 40 * statistics.shape[1])
    _score_rows(n_blocks, len(out), statistics, np.ascontiguousarray(knots), scores, slopes, out)
    return out


@parallel_kernel
def _score_rows(
    span: Span, statistics: Array, knots: Array, scores: Array, slopes: Array, out: Array
) -> None:
    m, last, ones = knots.shape[1], knots.shape[1] - 1, np.ones(LANES)
    for row in range(*span):
        for j in range(statistics.shape[1]):
            value = statistics[row, j]
            if knots[j, 0] <= value < knots[j, last]:
                # Counting every knot beats a binary search, whose branches are mispredicted.
                above = zero = splat(0, load_first(ones, 0, 1))
                for first in range(0, m, LANES):
                    some = load_first(knots, j * m + first, m - first)
                    above += where_less(
                        splat(value, zero), some, load_first(ones, 0, m - first), zero
                    )
                left = uint64(last - int(total(above)))
                right = left + uint64(1)
                share = (value - knots[j, left]) / (knots[j, right] - knots[j, left])
                out[row, j] = scores[j, left] + share * (scores[j, right] - scores[j, left])
            else:
                side = 0 if value < knots[j, 0] else 1
                excess = (value - knots[j, side * last]) * slopes[j, side]
                excess = min(max(excess, -1e100), 1e100)
                out[row, j] = scores[j, side * last] + (2 * math.asinh(excess / 2) if excess else 0)
