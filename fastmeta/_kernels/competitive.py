"""Online competitive learning with DeSieno's conscience.

Weights lie as (d, k), padded to whole registers, so one pass over a point's coordinates gives
its distance to a register of units. One net's updates depend on each other, so this is serial.
"""

import numpy as np

from fastmeta._kernels.compile import Array, inline, kernel
from fastmeta._kernels.vectors import REGISTER_BYTES, load, splat, store, where_less


def train_online(
    points: Array,
    order: Array,
    rates: Array,
    units: Array,
    win_frequency: Array,
    *,
    conscience: float,
    frequency_rate: float,
) -> None:
    """Show ``points[order]`` to a net, updating ``units`` and ``win_frequency`` in place.

    Step s moves the unit that minimises ‖x - wᵢ‖² - C(1/k - pᵢ) by ``rates[s]`` of the way to x,
    and counts its win: pᵢ += B(yᵢ - pᵢ). ``conscience`` is C and ``frequency_rate`` is B.
    ``points`` is ``(n, d)``, ``units`` ``(k, d)`` and ``win_frequency`` ``(k,)``.
    """
    n_units, dtype = len(units), points.dtype
    lanes = REGISTER_BYTES // dtype.itemsize
    padded = -(-n_units // lanes) * lanes
    weights = np.full((units.shape[1], padded), np.inf, dtype)  # Padding never wins.
    weights[:, :n_units] = units.T
    frequency = np.zeros(padded, dtype)
    frequency[:n_units] = win_frequency
    labels = np.arange(padded, dtype=dtype)
    _train(points, order, rates, weights, frequency, labels, float(conscience), frequency_rate)
    units[:] = weights[:, :n_units].T
    win_frequency[:] = frequency[:n_units]


@kernel
def _train(
    points: Array,
    order: Array,
    rates: Array,
    weights: Array,
    frequency: Array,
    labels: Array,
    conscience: float,
    frequency_rate: float,
) -> None:
    d, padded = weights.shape
    lanes = REGISTER_BYTES // points.itemsize
    finalists = np.empty((2, lanes), points.dtype)
    for step in range(len(order)):
        row = order[step]
        best = splat(np.inf, load(frequency, 0, 1))
        winners = splat(0, best)
        for first in range(0, padded, lanes):
            wins = load(frequency, first, 1)
            score = splat(conscience, best) * wins  # C/k is the same for every unit.
            store(frequency, first, wins * splat(1 - frequency_rate, best))
            for j in range(d):
                gap = splat(points[row, j], best) - load(weights, j * padded + first, 1)
                score = score + gap * gap
            winners = where_less(score, best, load(labels, first, 1), winners)
            best = where_less(score, best, score, best)
        store(finalists, 0, best)
        store(finalists, lanes, winners)
        winner = _best_lane(finalists)
        frequency[winner] += frequency_rate
        for j in range(d):
            weights[j, winner] += rates[step] * (points[row, j] - weights[j, winner])


@inline
def _best_lane(finalists: Array) -> int:
    """Return the lowest label in row 1 among the lanes with the lowest score in row 0."""
    score, label = finalists[0, 0], finalists[1, 0]
    for lane in range(1, finalists.shape[1]):
        score_here, label_here = finalists[0, lane], finalists[1, lane]
        better = (score_here < score) | ((score_here == score) & (label_here < label))
        score, label = (score_here, label_here) if better else (score, label)
    return int(label)
