"""Many small competitive nets, each trained on its own data.

One net's updates depend on each other, but trials do not, so each trial has a vector lane. The
winner differs from lane to lane, so every unit takes a step, which is zero unless it won.
"""

from typing import Any

import numpy as np

from fastmeta._kernels.machinery.compile import inline, kernel
from fastmeta._kernels.machinery.simd import LANES, load, splat, store, where_less
from fastmeta._kernels.machinery.simd_math import aligned, if_equal, lowest, sqrt
from fastmeta._typing import Array

_REGISTERS = 4
_TILE = _REGISTERS * LANES


@kernel
def train_nets(
    sets: Array,
    order: Array,
    nets: Array,
    targets: Array,
    squared: bool,
    rate: float,
    conscience: float,
    frequency_rate: float,
    count_nearest: bool,
    errors: Array,
    n_updates: Array,
    stop: Array,
) -> None:
    """Train ``(N, k, d)`` nets in place on ``(N, m, d)`` sets, by the rule of ``train_online``.

    ``order`` lists the rows to show. A net stops as soon as its training error is at most its
    target, which is checked before every update unless ``targets`` is empty. ``errors`` and
    ``n_updates`` get the final training error and the number of updates.
    """
    (n_trials, k, d), m = nets.shape, sets.shape[1]
    points = aligned(m * d * _TILE).reshape((m, d, _TILE))
    weights = aligned(k * d * _TILE).reshape((k, d, _TILE))
    frequency, scores = (
        aligned(k * _TILE).reshape((k, _TILE)),
        aligned(k * _TILE).reshape((k, _TILE)),
    )
    goals, counts = np.empty(_TILE), np.empty(_TILE)
    checked = len(targets) > 0
    for first in range(0, n_trials, _TILE):
        for lane in range(_TILE):
            trial = min(first + lane, n_trials - 1)
            _to_lane(sets[trial], points, lane)
            _to_lane(nets[trial], weights, lane)
            goals[lane] = targets[trial] if checked else 0.0
        frequency[:] = 1 / k
        goal = load(goals, 0, _REGISTERS)
        zero = updates = splat(0, goal)
        active = splat(1, goal)
        for row in order:
            if stop[0]:
                return
            if checked:
                active = where_less(goal, _mean_error(points, weights, squared, zero), active, zero)
                if lowest(zero - active) == 0:
                    break
            if conscience == 0:
                winner = _nearest(points, row, weights, zero)
            else:
                for unit in range(k):
                    store(scores, unit * _TILE, _distance(points, row, weights, unit, zero))
                winner = _handicapped(scores, frequency, 0.0 if count_nearest else conscience, zero)
                _count_win(frequency, winner, frequency_rate)
                if count_nearest:
                    winner = _handicapped(scores, frequency, conscience, zero)
            _move(points, row, weights, winner, splat(rate, zero) * active)
            updates = updates + active
        store(goals, 0, _mean_error(points, weights, squared, zero))
        store(counts, 0, updates)
        for lane in range(min(_TILE, n_trials - first)):
            errors[first + lane], n_updates[first + lane] = goals[lane], counts[lane]
            for unit in range(k):
                for j in range(d):
                    nets[first + lane, unit, j] = weights[unit, j, lane]


@inline
def _to_lane(rows: Array, out: Array, lane: int) -> None:
    for row in range(len(rows)):
        for j in range(rows.shape[1]):
            out[row, j, lane] = rows[row, j]


@inline
def _distance(points: Array, row: int, weights: Array, unit: int, zero: Any) -> Any:
    d = points.shape[1]
    gap = load(points, row * d * _TILE, zero) - load(weights, unit * d * _TILE, zero)
    distance = gap * gap
    for j in range(1, d):
        gap = load(points, (row * d + j) * _TILE, zero)
        gap = gap - load(weights, (unit * d + j) * _TILE, zero)
        distance = distance + gap * gap
    return distance


@inline
def _nearest(points: Array, row: int, weights: Array, zero: Any) -> Any:
    best, winner = splat(np.inf, zero), zero
    for unit in range(len(weights)):
        distance = _distance(points, row, weights, unit, zero)
        winner = where_less(distance, best, splat(unit, zero), winner)
        best = where_less(distance, best, distance, best)
    return winner


@inline
def _handicapped(distances: Array, frequency: Array, conscience: float, zero: Any) -> Any:
    best, winner = splat(np.inf, zero), zero
    for unit in range(len(distances)):
        handicap = splat(conscience, zero) * load(frequency, unit * _TILE, zero)
        score = load(distances, unit * _TILE, zero) + handicap
        winner = where_less(score, best, splat(unit, zero), winner)
        best = where_less(score, best, score, best)
    return winner


@inline
def _if_won(winner: Any, unit: int, value: Any) -> Any:
    return if_equal(winner, splat(unit, winner), value)


@inline
def _count_win(frequency: Array, winner: Any, frequency_rate: float) -> None:
    for unit in range(len(frequency)):
        kept = load(frequency, unit * _TILE, winner) * splat(1 - frequency_rate, winner)
        store(frequency, unit * _TILE, kept + _if_won(winner, unit, splat(frequency_rate, winner)))


@inline
def _move(points: Array, row: int, weights: Array, winner: Any, rate: Any) -> None:
    d = points.shape[1]
    for j in range(d):
        x = load(points, (row * d + j) * _TILE, winner)
        for unit in range(len(weights)):
            at = (unit * d + j) * _TILE
            weight = load(weights, at, winner)
            store(weights, at, weight + _if_won(winner, unit, rate) * (x - weight))


@inline
def _mean_error(points: Array, weights: Array, squared: bool, zero: Any) -> Any:
    error = zero
    for row in range(len(points)):
        best = splat(np.inf, zero)
        for unit in range(len(weights)):
            distance = _distance(points, row, weights, unit, zero)
            best = where_less(distance, best, distance, best)
        error = error + (best if squared else sqrt(best))
    return error * splat(1 / len(points), zero)
