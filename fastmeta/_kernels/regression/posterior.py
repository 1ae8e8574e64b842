"""The mean and standard deviation of posteriors that are given as tables of quantiles."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastmeta._kernels.competitive.nearest import N_NEIGHBOURS, address_of_neighbours
from fastmeta._kernels.machinery.compile import inline, square
from fastmeta._kernels.machinery.parallel import Span, count_blocks, parallel_kernel, run_at
from fastmeta._kernels.machinery.simd import LANES, load, splat, store, total, where_less
from fastmeta._typing import Array

_ROWS_AT_ONCE = 128


class QuantileTables(NamedTuple):
    """The cells of p parameters, end to end. Parameter j has ``starts[j]:starts[j + 1]``."""

    starts: Array  # (p + 1,)
    units: Array  # (k, 3): a location, a log scale and their `nearness`
    table: Array  # (k, m): quantiles of the standardised error. m is a multiple of 8.
    masses: Array  # (m,): the probability that each stands for
    modes_above: Array  # (k,): the log scale over which a cell counts as multimodal
    bounds: Array  # (p, 2), on the locations' scale
    warps: Array  # (p, 7): a mean, an sd, two limits, whether it is bent, a centre and a width


@inline
def nearness(location: Any, scale: Any, low: float, high: float) -> Any:
    """Tell how near a bound an estimate is, from 3 at the low one to -3 at the high one."""
    below, above = location - low, high - location
    below, above = (below + abs(below)) / (6 * scale), (above + abs(above)) / (6 * scale)
    return 3 * (1 / (1 + square(below)) - 1 / (1 + square(above)))


def quantile_moments(
    tables: QuantileTables, location: Array, log_scale: Array
) -> tuple[Array, Array, Array]:
    """Return the means, the sds and the marks of several modes, for ``(n, p)`` estimates.

    A quantile is ``mean + sd * (location + scale * q)``, where q blends the tables of the nearest
    cells. It is held to the limits, put through sinh if bent, and scaled by the centre and width.
    """
    shape = location.shape
    out = np.empty(shape), np.empty(shape), np.empty(shape, np.bool_)
    n_blocks = count_blocks(shape[0], 4 * len(tables.units) + 500 * shape[1])
    _moment_rows(n_blocks, shape[0], address_of_neighbours(), *tables, location, log_scale, *out)
    return out


@parallel_kernel
def _moment_rows(
    span: Span,
    neighbours: int,
    starts: Array,
    units: Array,
    table: Array,
    masses: Array,
    modes_above: Array,
    bounds: Array,
    warps: Array,
    location: Array,
    log_scale: Array,
    means: Array,
    sds: Array,
    multimodal: Array,
) -> None:
    most, m = min(_ROWS_AT_ONCE, span[1] - span[0]), len(masses)
    places, weights = np.empty((most, 3)), np.empty((most, N_NEIGHBOURS))
    cells, nodes, scales = np.empty((most, N_NEIGHBOURS), np.int64), np.empty(m), np.empty(most)
    zero = splat(0, load(masses, 0, 1))
    for first in range(span[0], span[1], _ROWS_AT_ONCE):
        n = min(most, span[1] - first)
        for j in range(len(warps)):
            for i in range(n):
                places[i, 0], places[i, 1] = location[first + i, j], log_scale[first + i, j]
                scales[i] = math.exp(places[i, 1])
                places[i, 2] = nearness(places[i, 0], scales[i], bounds[j, 0], bounds[j, 1])
            run_at(neighbours, n, (places, units[starts[j] : starts[j + 1]], cells, weights))
            lowest, highest = splat(warps[j, 2], zero), splat(warps[j, 3], zero)
            for i in range(n):
                for node in range(0, m, LANES):
                    value = splat(warps[j, 0] + warps[j, 1] * places[i, 0], zero)
                    for rank in range(N_NEIGHBOURS):
                        share = splat(warps[j, 1] * scales[i] * weights[i, rank], zero)
                        cell = starts[j] + max(cells[i, rank], 0)
                        value += share * load(table, cell * m + node, 1)
                    value = where_less(value, lowest, lowest, value)
                    store(nodes, node, where_less(highest, value, highest, value))
                for node in range(m if warps[j, 4] else 0):
                    nodes[node] = math.sinh(nodes[node])
                mean, sd = _mean_and_sd(nodes, masses)
                means[first + i, j] = warps[j, 5] + warps[j, 6] * mean
                sds[first + i, j] = warps[j, 6] * sd
                nearest = starts[j] + max(cells[i, 0], 0)
                multimodal[first + i, j] = places[i, 1] > modes_above[nearest]


@inline
def _mean_and_sd(nodes: Array, masses: Array) -> tuple[float, float]:
    first = second = splat(0, load(masses, 0, 1))
    for j in range(0, len(masses), LANES):
        first += load(masses, j, 1) * load(nodes, j, 1)
    mean = total(first)
    for j in range(0, len(masses), LANES):
        gap = load(nodes, j, 1) - splat(mean, first)
        second += load(masses, j, 1) * gap * gap
    return mean, math.sqrt(total(second))
