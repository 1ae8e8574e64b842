"""The error of a competitive net at many points: the distance to its nearest unit, or its square.

The points lie as columns, padded to whole tiles, so that each has a vector lane while the
net's units stream past. The coordinates are subtracted first, so an offset costs no precision.
"""

import numpy as np

from fastmeta._kernels.machinery.compile import kernel
from fastmeta._kernels.machinery.simd import LANES, load, splat, store, where_less
from fastmeta._kernels.machinery.simd_math import aligned, sqrt, sum_first
from fastmeta._typing import Array

REGISTERS = 4
TILE = REGISTERS * LANES
PADDING = 32  # A multiple of every processor's tile, since padded arrays travel to other workers.


def as_columns(points: Array) -> Array:
    """Turn ``(n, d)`` points into float64 ``(d, padded)``, where the last point repeats."""
    d, padded = points.shape[1], -(-len(points) // PADDING) * PADDING
    columns = aligned(d * padded).reshape(d, padded)
    columns[:, : len(points)] = points.T
    columns[:, len(points) :] = points[-1:].T
    return columns


@kernel
def net_errors(net: Array, columns: Array, squared: bool, out: Array) -> None:
    """Fill ``out``, of shape (padded,), with the errors of one ``(k, d)`` net."""
    d, padded = columns.shape
    for first in range(0, padded, TILE):
        leading = load(columns, first, REGISTERS)
        best = splat(np.inf, leading)
        for unit in range(len(net)):
            gap = leading - splat(net[unit, 0], best)
            distance = gap * gap
            for j in range(1, d):
                gap = load(columns, j * padded + first, best) - splat(net[unit, j], best)
                distance = distance + gap * gap
            best = where_less(distance, best, distance, best)
        store(out, first, best if squared else sqrt(best))


@kernel
def tabulate(nets: Array, columns: Array, squared: bool, out: Array) -> None:
    """Fill ``out``, of shape (P, n), with the errors of ``(P, k, d)`` nets."""
    errors = aligned(columns.shape[1])
    for p in range(len(nets)):
        net_errors(nets[p], columns, squared, errors)
        for i in range(out.shape[1]):
            out[p, i] = errors[i]


@kernel
def mean_errors(
    nets: Array, columns: Array, n: int, squared: bool, out: Array, stop: Array
) -> None:
    """Fill ``out``, of shape (P,), with each net's mean error at the first ``n`` points."""
    errors = aligned(columns.shape[1])
    for p in range(len(nets)):
        if stop[0]:
            return
        net_errors(nets[p], columns, squared, errors)
        out[p] = sum_first(errors, n) / n
