"""Search for the nearest units of a competitive net.

A tile of points is transposed so that each point has a vector lane. The units then stream past
it, and the best so far never leaves the registers.

The score ‖w‖² - 2x·w is the fastest, but cancels for a point that is much nearer to its unit than
to the centre. Such points are gathered, and scored again by ‖x - w‖².
"""

import functools
from typing import Any

import numpy as np
from numba import uint64

from fastmeta._kernels.machinery.compile import inline, square
from fastmeta._kernels.machinery.parallel import Span, address_for, count_blocks, parallel_kernel
from fastmeta._kernels.machinery.simd import LANES, REGISTER_BYTES, load, splat, store, where_less
from fastmeta._typing import Array

N_NEIGHBOURS = 3
_UNITS_FOR_THE_CENTRE = 31


def nearest_unit(points: Array, units: Array) -> Array:
    """Label ``(n, d)`` points with the nearest of ``(k, d)`` units of the same precision."""
    points, (n_units, d) = np.ascontiguousarray(points), units.shape
    labels = np.empty(len(points), np.int64)
    n_blocks = count_blocks(len(points), (n_units + 16) * (d + 3) // 4)
    if d == 1:
        _line_rows(n_blocks, len(points), points, *_borders(units[:, 0]), labels)
        return labels
    some = units[:: -(-n_units // _UNITS_FOR_THE_CENTRE)]
    centre = np.sort(some, axis=0)[len(some) // 2]
    # Copies of the last unit fill its group of four. They lose their ties with it.
    units = np.ascontiguousarray(units.take(np.arange(-(-n_units // 4) * 4), axis=0, mode="clip"))
    centred = units - centre
    norms = np.einsum("kd,kd->k", centred, centred)
    close = 4 * float(np.finfo(units.dtype).eps) ** 0.5
    _label_rows(n_blocks, len(points), points, units, centre, -2 * centred, norms, close, labels)
    return labels


def _borders(units: Array) -> tuple[Array, Array]:
    """Return the last value of each cell on a line, and the cells' units. A tie is the first's."""
    places, order = np.unique(units.astype(float), return_index=True)
    middles = places[:-1] / 2 + places[1:] / 2
    borders = middles.astype(units.dtype)
    past = (borders > middles) | (
        (borders == middles) & (order[1:] < order[:-1]) & (middles > places[:-1])
    )
    return np.where(past, np.nextafter(borders, -np.inf), borders), order.astype(units.dtype)


def neighbours(points: Array, units: Array) -> tuple[Array, Array]:
    """Find each point's three nearest units, and weights that sum to 1, both ``(n, 3)``.

    A weight falls to zero as its unit becomes the fourth nearest, so a weighted average is
    continuous in the point. With fewer than three units, the spare places hold -1 and no weight.
    """
    points = np.ascontiguousarray(points)
    cells = np.empty((len(points), N_NEIGHBOURS), np.int64)
    weights = np.empty((len(points), N_NEIGHBOURS))
    n_blocks = count_blocks(len(points), len(units) * (units.shape[1] + 12) // 4 + 40)
    _neighbour_rows(n_blocks, len(points), points, units, cells, weights)
    return cells, weights


@functools.cache
def address_of_neighbours() -> int:
    """Let a kernel run `neighbours` on its points and units, into its cells and weights."""
    table = np.empty((0, 0))
    return address_for(_neighbour_rows, table, table, table.astype(np.int64), table)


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
def _line_rows(span: Span, points: Array, borders: Array, order: Array, labels: Array) -> None:
    lanes = 3 * REGISTER_BYTES // points.itemsize
    tile, winners = np.zeros((1, lanes), points.dtype), np.empty(lanes, points.dtype)
    for first in range(span[0], span[1], lanes):
        count = min(lanes, span[1] - first)
        _transpose(points, first, count, tile)
        x = load(tile, 0, 3)
        winner = splat(order[0], x)
        for i in range(len(borders)):
            winner = where_less(splat(borders[i], x), x, splat(order[i + 1], x), winner)
        store(winners, 0, winner)
        for lane in range(count):
            labels[uint64(first + lane)] = winners[lane]


@parallel_kernel
def _label_rows(
    span: Span,
    points: Array,
    units: Array,
    centre: Array,
    slopes: Array,
    norms: Array,
    close: float,
    labels: Array,
) -> None:
    d, lanes = points.shape[1], 3 * REGISTER_BYTES // points.itemsize
    tile, winners = np.zeros((max(d, 1), lanes), points.dtype), np.empty(lanes, points.dtype)
    margins, unsure, n_unsure = np.empty(lanes, points.dtype), np.empty(2 * lanes, np.int64), 0
    for first in range(span[0], span[1], lanes):
        count = min(lanes, span[1] - first)
        _transpose(points, first, count, tile)
        size = splat(0, load(tile, 0, 3))
        for j in range(d):
            x = load(tile, j * lanes, 3) - splat(centre[j], size)
            store(tile, j * lanes, x)
            size = size + x * x
        best, winner = _scan_products(tile, slopes, norms)
        store(winners, 0, winner)
        store(margins, 0, best + size * splat(1 - close, size))
        for lane in range(count):
            labels[uint64(first + lane)] = winners[lane]
        for lane in range(count):
            unsure[uint64(n_unsure)] = first + lane
            n_unsure += margins[lane] < 0
        while n_unsure >= lanes or (n_unsure and first + lanes >= span[1]):
            rows = unsure[max(n_unsure - lanes, 0) : n_unsure]
            for lane in range(len(rows)):
                for j in range(d):
                    tile[j, lane] = points[uint64(rows[lane]), j]
            store(winners, 0, _scan_gaps(tile, units))
            for lane in range(len(rows)):
                labels[uint64(rows[lane])] = winners[lane]
            n_unsure -= len(rows)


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
def _scan_gaps(tile: Array, units: Array) -> Any:
    """Return each lane's unit with the least ‖x - w‖²."""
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
    return winner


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
def _neighbour_rows(span: Span, points: Array, units: Array, cells: Array, weights: Array) -> None:
    start, stop = span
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
            row, edge, total = first + lane, distances[N_NEIGHBOURS, lane], 0.0
            for rank in range(N_NEIGHBOURS):
                cells[row, rank] = found[rank, lane]
                # The small constant shares the weight out when four units are equally near.
                margin = edge - distances[rank, lane] + 1e-100 if edge < np.inf else 1.0
                weights[row, rank] = margin if found[rank, lane] >= 0 else 0.0
                total += weights[row, rank]
            for rank in range(N_NEIGHBOURS):
                weights[row, rank] /= total
