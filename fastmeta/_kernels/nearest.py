"""Search for the nearest units of a competitive net.

A tile of points is transposed so that each point has a vector lane. The units then stream past
it, and the best so far never leaves the registers.

There are two ways to score a unit. ‖w‖² - 2x·w is the faster in many dimensions, but cancels for a
point whose units lie far from the centre. ‖x - w‖² cancels for a point that is far from all units.
A tile is scored one way, and again the other way if it holds such a point.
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
    square,
)
from fastmeta._kernels.simd import LANES, REGISTER_BYTES, load, splat, store, total, where_less

N_NEIGHBOURS = 3
_MOST_COLUMNS_FOR_GAPS = 3
_UNITS_FOR_THE_CENTRE = 31
_FAR = 100  # In squared distances of a typical unit from the centre.


def nearest_unit(points: Array, units: Array) -> Array:
    """Label ``(n, d)`` points with the nearest of ``(k, d)`` units of the same precision."""
    points, (n_units, d) = np.ascontiguousarray(points), units.shape
    some = units[:: -(-n_units // _UNITS_FOR_THE_CENTRE)]
    centre = np.sort(some, axis=0)[len(some) // 2]
    # Copies of the last unit fill its group of four. They lose their ties with it.
    units = np.ascontiguousarray(units.take(np.arange(-(-n_units // 4) * 4), axis=0, mode="clip"))
    centred = units - centre
    norms = np.einsum("kd,kd->k", centred, centred)
    limits = np.array([4 * np.finfo(units.dtype).eps ** 0.5, _FAR * np.sort(norms)[n_units // 2]])
    labels = np.empty(len(points), np.int64)
    n_blocks = count_blocks(len(points), (n_units + 16) * (d + 3) // 4)
    _label_blocks(n_blocks, len(points), points, units, centre, -2 * centred, norms, limits, labels)
    return labels


def neighbours(points: Array, units: Array) -> tuple[Array, Array]:
    """Find each point's three nearest units, and weights that sum to 1, both ``(n, 3)``.

    A weight falls to zero as its unit becomes the fourth nearest, so a weighted average is
    continuous in the point. With fewer than three units, the spare places hold -1 and no weight.
    """
    points = np.ascontiguousarray(points)
    cells = np.empty((len(points), N_NEIGHBOURS), np.int64)
    weights = np.empty((len(points), N_NEIGHBOURS))
    n_blocks = count_blocks(len(points), len(units) * (units.shape[1] + 12) // 4 + 40)
    _neighbour_blocks(n_blocks, points, units, cells, weights)
    return cells, weights


@inline
def _transpose(points: Array, first: int, count: int, tile: Array) -> None:
    """Fill the first lanes. The rest keep earlier points, whose results are not read."""
    d = points.shape[1]
    if d == 1 and count == tile.shape[1]:
        lanes = REGISTER_BYTES // points.itemsize
        for lane in range(0, count, lanes):
            store(tile, lane, load(points, first + lane, 1))
    elif d < 8:  # The longer loop goes inside.
        for j in range(d):
            for lane in range(count):
                tile[j, lane] = points[uint64(first + lane), j]
    else:
        for lane in range(count):
            for j in range(d):
                tile[j, lane] = points[uint64(first + lane), j]


@parallel_kernel
def _label_blocks(n_blocks: int, n_rows: int, *arguments: Any) -> None:
    for block in prange(n_blocks):
        _label_rows(block_range(block, n_blocks, n_rows), *arguments)


@kernel
def _label_rows(
    span: tuple[int, int],
    points: Array,
    units: Array,
    centre: Array,
    slopes: Array,
    norms: Array,
    limits: Array,
    labels: Array,
) -> None:
    d, lanes = points.shape[1], 3 * REGISTER_BYTES // points.itemsize
    tile = np.zeros((max(d, 1), lanes), points.dtype)
    centred = np.zeros((max(d, 1), lanes), points.dtype)
    results = np.empty((2, lanes), points.dtype)
    gaps_first, third = d <= _MOST_COLUMNS_FOR_GAPS, lanes // 3
    for first in range(span[0], span[1], lanes):
        count = min(lanes, span[1] - first)
        _transpose(points, first, count, tile)
        size = zero = splat(0, load(tile, 0, 3))
        for j in range(d):
            x = load(tile, j * lanes, 3) - splat(centre[j], zero)
            store(centred, j * lanes, x)
            size = size + x * x
        close, one = size * splat(limits[0], zero), splat(1, zero)
        winner = doubt = zero
        for attempt in range(2):
            if gaps_first == (attempt == 0):
                best, found = _scan_gaps(tile, units)
                far = where_less(splat(limits[1], zero), best, one, zero)
                unsure = where_less(best, close, zero, far)
            else:
                best, found = _scan_products(centred, slopes, norms)
                unsure = where_less(best + size, close, one, zero)
            winner = where_less(zero, doubt, found, winner) if attempt else found
            doubt = unsure
            store(results, 0, winner)
            store(results, lanes, doubt)
            first_two = load(results, 3 * third, 1) + load(results, 4 * third, 1)
            if total(first_two + load(results, 5 * third, 1)) == 0:
                break
        for lane in range(count):
            labels[uint64(first + lane)] = results[0, lane]


@inline
def _scan_products(tile: Array, slopes: Array, norms: Array) -> tuple[Any, Any]:
    """Return each lane's least ‖w‖² - 2x·w, and its unit."""
    best = splat(np.inf, load(tile, 0, 3))
    winner = splat(0, best)
    for group in range(len(norms) // 4):
        unit = 4 * group
        score0, score1 = splat(norms[unit], best), splat(norms[unit + 1], best)
        score2, score3 = splat(norms[unit + 2], best), splat(norms[unit + 3], best)
        for j in range(slopes.shape[1]):
            x = load(tile, j * (3 * REGISTER_BYTES // tile.itemsize), 3)
            score0 = score0 + splat(slopes[unit, j], x) * x
            score1 = score1 + splat(slopes[unit + 1, j], x) * x
            score2 = score2 + splat(slopes[unit + 2, j], x) * x
            score3 = score3 + splat(slopes[unit + 3, j], x) * x
        best, winner = _best_of_four(best, winner, (score0, score1, score2, score3), unit)
    return best, winner


@inline
def _scan_gaps(tile: Array, units: Array) -> tuple[Any, Any]:
    """Return each lane's least ‖x - w‖², and its unit."""
    best = splat(np.inf, load(tile, 0, 3))
    winner = splat(0, best)
    for group in range(len(units) // 4):
        unit = 4 * group
        score0 = score1 = score2 = score3 = splat(0, best)
        for j in range(units.shape[1]):
            x = load(tile, j * (3 * REGISTER_BYTES // tile.itemsize), 3)
            score0 = score0 + square(x - splat(units[unit, j], x))
            score1 = score1 + square(x - splat(units[unit + 1, j], x))
            score2 = score2 + square(x - splat(units[unit + 2, j], x))
            score3 = score3 + square(x - splat(units[unit + 3, j], x))
        best, winner = _best_of_four(best, winner, (score0, score1, score2, score3), unit)
    return best, winner


@inline
def _best_of_four(best: Any, winner: Any, scores: Any, unit: int) -> tuple[Any, Any]:
    best, winner, _, _ = _order(best, winner, scores[0], splat(unit, best))
    best, winner, _, _ = _order(best, winner, scores[1], splat(unit + 1, best))
    best, winner, _, _ = _order(best, winner, scores[2], splat(unit + 2, best))
    best, winner, _, _ = _order(best, winner, scores[3], splat(unit + 3, best))
    return best, winner


@inline
def _order(held: Any, held_unit: Any, new: Any, new_unit: Any) -> tuple[Any, Any, Any, Any]:
    """Sort two scores, and their units with them, in each lane. A tie keeps the held one first."""
    return (
        where_less(new, held, new, held),
        where_less(new, held, new_unit, held_unit),
        where_less(new, held, held, new),
        where_less(new, held, held_unit, new_unit),
    )


@parallel_kernel
def _neighbour_blocks(
    n_blocks: int, points: Array, units: Array, cells: Array, weights: Array
) -> None:
    for block in prange(n_blocks):
        start, stop = block_range(block, n_blocks, len(points))
        _neighbour_rows(points, units, start, stop, cells, weights)


@kernel
def _neighbour_rows(
    points: Array, units: Array, start: int, stop: int, cells: Array, weights: Array
) -> None:
    d, lanes = points.shape[1], 2 * LANES
    tile = np.zeros((max(d, 1), lanes))  # A gate of one cell has no columns.
    distances = np.empty((N_NEIGHBOURS + 1, lanes))
    found = np.empty((N_NEIGHBOURS, lanes))
    for first in range(start, stop, lanes):
        count = min(lanes, stop - first)
        _transpose(points, first, count, tile)
        best0 = best1 = best2 = best3 = splat(np.inf, load(tile, 0, 2))
        unit0 = unit1 = unit2 = splat(-1, best0)
        for unit in range(len(units)):
            distance = splat(0, best0)
            for j in range(d):
                gap = load(tile, j * lanes, 2) - splat(units[unit, j], best0)
                distance = distance + gap * gap
            best0, unit0, distance, loser = _order(best0, unit0, distance, splat(unit, best0))
            best1, unit1, distance, loser = _order(best1, unit1, distance, loser)
            best2, unit2, distance, loser = _order(best2, unit2, distance, loser)
            best3 = where_less(distance, best3, distance, best3)
        for rank, best in enumerate((best0, best1, best2, best3)):
            store(distances, rank * lanes, best)
        for rank, winner in enumerate((unit0, unit1, unit2)):
            store(found, rank * lanes, winner)
        for lane in range(count):
            row, edge, whole = first + lane, distances[N_NEIGHBOURS, lane], 0.0
            for rank in range(N_NEIGHBOURS):
                cells[row, rank] = found[rank, lane]
                # The small constant shares the weight out when four units are equally near.
                margin = edge - distances[rank, lane] + 1e-100 if edge < np.inf else 1.0
                weights[row, rank] = margin if found[rank, lane] >= 0 else 0.0
                whole += weights[row, rank]
            for rank in range(N_NEIGHBOURS):
                weights[row, rank] /= whole
