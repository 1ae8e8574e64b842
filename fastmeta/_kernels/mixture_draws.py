"""Draws from the mixtures of `mixture_head`, cut to a box, as functions of standard normals."""

import math

import numpy as np

from fastmeta._kernels.compile import Array, inline
from fastmeta._kernels.mixture_head import MAX_LOG_PRECISION, MAX_SKEW
from fastmeta._kernels.parallel import Span, count_blocks, parallel_kernel

# The two tables of the normal law: its lower tail at -x, and the x whose tail is exp(-x² / 2).
TABLE_NODES = np.arange(2306) / 256
_LAST_NODE = 9.0
_FAR = 6.0  # In sds. An end beyond this cuts nothing off.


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
    left = int(place)
    return tables[which, left] + (place - left) * (tables[which, left + 1] - tables[which, left])


@inline
def _mass_under(tables: Array, x: float) -> float:
    tail = _look_up(tables, 0, abs(x))
    return tail if x < 0 else 1 - tail


@inline
def _cut(tables: Array, normal: float, low: float, high: float) -> float:
    """Move a standard normal number to the same quantile of that law between two ends."""
    side = -1.0 if low + high > 0 else 1.0  # The lower tail keeps its digits.
    first, last = min(side * low, side * high), max(side * low, side * high)
    under = _mass_under(tables, first)
    level = under + _mass_under(tables, side * normal) * (_mass_under(tables, last) - under)
    size = _look_up(tables, 1, math.sqrt(-2 * math.log(max(min(level, 1 - level), 1e-300))))
    return side * min(max(size if level > 0.5 else -size, first), last)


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
    coupled = mixtures.shape[2] > 1 + 3 * d
    edges, laws, work = np.empty(n_components), np.empty((n_components, d, 4)), np.empty((4, d))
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
                work[2 + end, i] = min(max(reach, -1e30), 1e30)
        numbers = noise[row if len(noise) > 1 else 0]
        for draw in range(out.shape[1]):
            k = 0
            for edge in range(n_components - 1):
                k += edges[edge] < numbers[draw, 0] * total
            for i in range(d):
                # What the earlier coordinates add to the target, and to the argument of its law.
                carried = linked = 0.0
                for j in range(i):
                    carried += whitener[i, j] * work[0, j]
                for j in range(i * coupled):
                    linked += own[k, 1 + 3 * d + i * (i - 1) // 2 + j] * work[1, j]
                offset, normal = carried - own[k, 1 + i] + linked, numbers[draw, 1 + i]
                precision, skew = laws[k, i, 0], laws[k, i, 1]
                low = _skewed(precision * (work[2, i] + offset), skew)
                high = _skewed(precision * (work[3, i] + offset), skew)
                if low > -_FAR or high < _FAR:
                    normal = _cut(tables, normal, low, high)
                y = normal + skew
                gap = (y - skew * math.sqrt(y * y + 1 - skew * skew)) * laws[k, i, 2]
                work[0, i], work[1, i] = (gap - offset) * laws[k, i, 3], gap - linked
                out[row, draw, i] = origins[row, i] + work[0, i]
