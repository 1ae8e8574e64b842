"""Draws from the mixtures of `mixture_head`, cut to a box, as functions of standard normals."""

import math

import numpy as np
from numba import uint64

from fastmeta._kernels.density.mixture_head import MAX_LOG_PRECISION, MAX_SKEW
from fastmeta._kernels.machinery.compile import helper, inline
from fastmeta._kernels.machinery.parallel import Span, count_blocks, parallel_kernel
from fastmeta._typing import Array

# The two tables of the normal law: its lower tail at -x, and the x whose tail is exp(-x² / 2).
TABLE_NODES = np.arange(2306) / 256
_LAST_NODE = 9.0
_FAR = 6.0  # In sds. An end beyond this cuts nothing off.
_TILE = 64


def draw_mixtures(
    mixtures: Array, origins: Array, box: Array, whitener: Array, noise: Array, tables: Array
) -> Array:
    """Turn noise into ``(n, m, d)`` draws.

    ``mixtures`` is ``(n, k, size)``, for coupled heads or not. Their targets are the lower
    triangular ``whitener`` times a draw's offset from its row of the ``(n, d)`` origins. ``box``
    is ``(2, d)``. ``noise`` is ``(n or 1, m, 1 + d)``: a uniform number that picks the component,
    and d standard normal ones. ``tables`` is ``(2, len(TABLE_NODES))``.
    """
    (n, d), m = origins.shape, noise.shape[1]
    out = np.empty((n, m, d))
    arguments = mixtures, origins, box, whitener, noise, tables, out
    _draw_rows(count_blocks(n, m * d * (50 + d)), n, *arguments)
    return out


@inline
def _look_up(tables: Array, which: int, x: float) -> float:
    place = (x if x < _LAST_NODE else _LAST_NODE) * 256
    left = uint64(int(place))
    here = tables[which, left]
    return here + (place - int(place)) * (tables[which, left + uint64(1)] - here)


@inline
def _mass_under(tables: Array, x: float) -> float:
    tail = _look_up(tables, 0, abs(x))
    return (math.copysign(0.5, x) + 0.5) - math.copysign(tail, x)  # With no branch.


@inline
def _cut(tables: Array, n: int, normals: Array, lows: Array, highs: Array, tails: Array) -> None:
    """Move standard normal numbers to the same quantiles of that law between two ends."""
    for draw in range(n):
        low, high, tails[draw] = lows[draw], highs[draw], 0.0
        if low > -_FAR or high < _FAR:
            side = math.copysign(1.0, -(low + high))  # The lower tail keeps its digits.
            under = _mass_under(tables, min(side * low, side * high))
            mass = _mass_under(tables, max(side * low, side * high)) - under
            level = under + _mass_under(tables, side * normals[draw]) * mass
            tail = max(min(level, 1 - level), 1e-300)
            tails[draw] = math.copysign(tail, side * (level - 0.5))
    for draw in range(n):
        if tails[draw] != 0:
            size = _look_up(tables, 1, math.sqrt(-2 * math.log(abs(tails[draw]))))
            normals[draw] = min(max(math.copysign(size, tails[draw]), lows[draw]), highs[draw])


@inline
def _skewed(z: float, skew: float) -> float:
    return z + skew * (math.sqrt(1 + z * z) - 1)


@parallel_kernel
def _draw_rows(
    span: Span,
    mixtures: Array,
    origins: Array,
    box: Array,
    whitener: Array,
    noise: Array,
    tables: Array,
    out: Array,
) -> None:
    n_components, d = mixtures.shape[1], out.shape[2]
    edges, laws, ends = np.empty(n_components), np.empty((n_components, d, 4)), np.empty((2, d))
    picks, work = np.empty(_TILE, np.uint64), np.empty((4 + 2 * d, _TILE))
    for row in range(*span):
        own, top, total = mixtures[row], -np.inf, 0.0
        for k in range(n_components):
            top = max(top, own[k, 0])
        for k in range(n_components):
            edges[k] = total = total + math.exp(own[k, 0] - top)
            for i in range(d):
                log_precision = min(max(own[k, 1 + d + i], -MAX_LOG_PRECISION), MAX_LOG_PRECISION)
                lean = own[k, 1 + 2 * d + i]
                skew = MAX_SKEW * lean / math.sqrt(1 + lean * lean)
                laws[k, i, 0], laws[k, i, 1] = math.exp(log_precision), skew
                laws[k, i, 2] = 1 / (laws[k, i, 0] * (1 - skew * skew))
                laws[k, i, 3] = 1 / whitener[i, i]
        for i in range(d):
            for end in range(2):
                reach = whitener[i, i] * (box[end, i] - origins[row, i])
                ends[end, i] = min(max(reach, -1e30), 1e30)
        numbers = noise[row if len(noise) > 1 else 0]
        for first in range(0, out.shape[1], _TILE):
            some, drawn = numbers[first : first + _TILE], out[row, first : first + _TILE]
            for draw in range(len(drawn)):
                k = 0
                for edge in range(n_components - 1):
                    k += edges[edge] < some[draw, 0] * total
                picks[draw] = k
            _draw_tile(own, laws, ends, whitener, tables, picks, some, origins[row], work, drawn)


@helper
def _draw_tile(
    own: Array,
    laws: Array,
    ends: Array,
    whitener: Array,
    tables: Array,
    picks: Array,
    numbers: Array,
    origin: Array,
    work: Array,
    out: Array,
) -> None:
    """A draw is one long chain of operations, so each link is made for many draws in turn."""
    (n, d), offsets, normals, lows, highs = out.shape, work[0], work[1], work[2], work[3]
    steps, gaps, coupled = work[4 : 4 + d], work[4 + d :], own.shape[1] > 1 + 3 * d
    for i in range(d):
        links = 1 + 3 * d + i * (i - 1) // 2
        for draw in range(n):
            # What the earlier coordinates add to the target, and to the argument of its law.
            k, carried, linked = picks[draw], 0.0, 0.0
            for j in range(i):
                carried += whitener[i, j] * steps[j, draw]
            for j in range(i * coupled):
                linked += own[k, uint64(links + j)] * gaps[j, draw]
            offset = offsets[draw] = carried - own[k, 1 + i] + linked
            precision, skew = laws[k, i, 0], laws[k, i, 1]
            lows[draw] = _skewed(precision * (ends[0, i] + offset), skew)
            highs[draw] = _skewed(precision * (ends[1, i] + offset), skew)
            normals[draw], gaps[i, draw] = numbers[draw, 1 + i], linked
        _cut(tables, n, normals, lows, highs, steps[i])
        for draw in range(n):
            k = picks[draw]
            skew = laws[k, i, 1]
            y = normals[draw] + skew
            gap = (y - skew * math.sqrt(y * y + 1 - skew * skew)) * laws[k, i, 2]
            steps[i, draw] = (gap - offsets[draw]) * laws[k, i, 3]
            gaps[i, draw] = gap - gaps[i, draw]
            out[draw, i] = origin[i] + steps[i, draw]
