"""Online competitive learning with DeSieno's conscience, and its k-means++ start.

One net's updates depend on each other, so training is serial and bound by latency. The weights
lie as (tile, d, lanes) with four registers of units to a tile: four independent sums hide the
latency of a multiply-add, and the whole net streams from the cache in order. The winner is
updated a register at a time, since a load would stall behind a store of one of its lanes.
"""

import math
from typing import Any

import numpy as np
from numba import uint64

from fastmeta._kernels.machinery.compile import inline, kernel, square
from fastmeta._kernels.machinery.simd import REGISTER_BYTES, load, splat, store, where_less
from fastmeta._kernels.machinery.simd_math import aligned, if_equal, lowest, lowest_lane, sum_first
from fastmeta._typing import Array

_REGISTERS = 4


def train_online(
    points: Array,
    order: Array,
    rates: Array,
    units: Array,
    win_frequency: Array,
    *,
    conscience: float,
    frequency_rate: float,
    count_nearest: bool = False,
) -> None:
    """Show ``points[order]`` to a net, updating ``units`` and ``win_frequency`` in place.

    Step s moves the unit that minimises ‖x - wᵢ‖² - C(1/k - pᵢ) by ``rates[s]`` of the way to x,
    and counts its win: pᵢ += B(yᵢ - pᵢ). ``conscience`` is C and ``frequency_rate`` is B. With
    ``count_nearest``, the win goes to the nearest unit instead, before the mover is chosen.
    ``points`` is ``(n, d)``, ``units`` ``(k, d)`` and ``win_frequency`` ``(k,)``. The arithmetic
    has the precision of ``units``.
    """
    (n_units, d), dtype = units.shape, units.dtype
    lanes = _REGISTERS * REGISTER_BYTES // dtype.itemsize
    n_tiles = -(-n_units // lanes)
    index = np.arange(n_units)
    weights = _aligned_zeros((n_tiles, d, lanes), dtype)
    weights[index // lanes, :, index % lanes] = units
    frequency, labels, barrier, distances = _aligned_zeros((4, n_tiles * lanes), dtype)
    frequency[:n_units] = win_frequency
    labels[:] = np.arange(len(labels))
    barrier[n_units:] = np.inf  # Padding never wins.
    rule = float(conscience), float(frequency_rate), bool(count_nearest)
    _train(points, order, rates, weights, frequency, labels, barrier, distances, *rule)
    units[:] = weights[index // lanes, :, index % lanes]
    win_frequency[:] = frequency[:n_units]


def _aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    return aligned(math.prod(shape), dtype).reshape(shape)


@kernel
def _train(
    points: Array,
    order: Array,
    rates: Array,
    weights: Array,
    frequency: Array,
    labels: Array,
    barrier: Array,
    distances: Array,
    conscience: float,
    frequency_rate: float,
    count_nearest: bool,
) -> None:
    n_tiles, d = weights.shape[:2]
    width = uint64(REGISTER_BYTES // weights.itemsize)
    lanes = uint64(_REGISTERS) * width
    zero = splat(0, load(labels, 0, _REGISTERS))
    keep, strength = splat(1 - frequency_rate, zero), splat(conscience, zero)
    for step in range(len(order)):
        row = uint64(order[step])
        best, winners = splat(np.inf, zero), zero
        for tile in range(n_tiles):
            first = uint64(tile) * lanes
            wins = load(frequency, first, zero)
            store(frequency, first, wins * keep)
            score = load(barrier, first, zero)
            for j in range(d):
                weight = load(weights, uint64(tile * d + j) * lanes, zero)
                gap = splat(points[row, j], zero) - weight
                score = score + gap * gap
            if count_nearest:
                store(distances, first, score)
            else:
                score = score + strength * wins  # C/k is the same for every unit.
            winners = where_less(score, best, load(labels, first, zero), winners)
            best = where_less(score, best, score, best)
        winner = _winner(best, winners, n_tiles)
        first = winner // width * width
        hit = _indicator(load(labels, first, 1), winner)
        store(frequency, first, load(frequency, first, 1) + splat(frequency_rate, hit) * hit)
        if count_nearest:
            best = splat(np.inf, zero)
            for tile in range(n_tiles):
                first = uint64(tile) * lanes
                score = load(distances, first, zero) + strength * load(frequency, first, zero)
                winners = where_less(score, best, load(labels, first, zero), winners)
                best = where_less(score, best, score, best)
            winner = _winner(best, winners, n_tiles)
            first = winner // width * width
            hit = _indicator(load(labels, first, 1), winner)
        rate = splat(rates[step], hit) * hit
        first = winner // lanes * uint64(d) * lanes + first % lanes
        for j in range(d):
            at = first + uint64(j) * lanes
            moved = load(weights, at, 1)
            store(weights, at, moved + rate * (splat(points[row, j], hit) - moved))


@inline
def _winner(best: Any, labels: Any, n_tiles: int) -> Any:
    """Return the lowest label among the lanes with the lowest score."""
    if n_tiles == 1:
        return uint64(lowest_lane(best))
    tied = where_less(splat(lowest(best), best), best, splat(np.inf, best), labels)
    return uint64(np.int64(lowest(tied)))


@inline
def _indicator(labels: Any, label: int) -> Any:
    """Return 1 in the lane with this label, and 0 in the rest."""
    return if_equal(labels, splat(np.int64(label), labels), splat(1, labels))


@kernel
def spread_units(columns: Array, draws: Array, nearest: Array, chosen: Array) -> None:
    """Choose points for further units by greedy k-means++.

    ``columns`` holds the points as ``(d, n)``, and ``nearest`` their squared distances to the
    units so far; it is kept up to date. Each row of the uniform ``draws`` picks candidates in
    proportion to ``nearest``, and the one that lowers its sum most goes into ``chosen``.
    """
    d, n = columns.shape
    cumulative, trial, kept = np.empty(n), np.empty(n), np.empty(n)
    for unit in range(len(chosen)):
        running = 0.0
        for i in range(n):
            running += nearest[i]
            cumulative[i] = running
        best = np.inf
        for attempt in range(draws.shape[1]):
            threshold, candidate = draws[unit, attempt] * running, 0
            for i in range(n - 1):
                candidate += cumulative[i] <= threshold
            trial[:] = 0.0
            for j in range(d):
                centre = columns[j, candidate]
                for i in range(n):
                    trial[i] += square(columns[j, i] - centre)
            for i in range(n):
                trial[i] = trial[i] if trial[i] < nearest[i] else nearest[i]
            potential = sum_first(trial, n)
            if attempt == 0 or potential < best:
                best, chosen[unit] = potential, candidate
                trial, kept = kept, trial
        for i in range(n):
            nearest[i] = kept[i]
