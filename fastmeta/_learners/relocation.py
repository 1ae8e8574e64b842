"""Moving a net's units from where they help least to where they would remove the most error.

Competitive learning takes small steps, so a unit seldom crosses the gap between two clusters, and a
cluster that began with too few keeps too few. A move merges two neighbouring units, and splits
another cell with the one that is freed.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_array
from scipy.spatial import KDTree

from fastmeta._kernels.competitive.nearest import nearest_unit
from fastmeta._typing import Array

_POINTS_PER_UNIT = 300
_SETTLING_STEPS = 4
_SPLITTING_STEPS = 5
_MAX_ROUNDS = 30
# A merge costs less than it seems to, once the neighbours have closed in. On a smooth density the
# gain of a split is only an eighth of that cost, so nothing is tried there.
_LEAST_GAIN_PER_COST = 0.5
_LEAST_IMPROVEMENT = 0.02  # Of one unit's share of the error.


def relocated(
    units: Array, points: Array, weights: Array | None, labels: Array, rng: np.random.Generator
) -> Array:
    """Return better ``(k, d)`` units, or the same ones. ``labels`` are the points' nearest."""
    if len(units) < 3:
        return units
    cells = _Cells.settled(*_thinned(points, weights, labels, rng), units, 1)
    for _ in range(_MAX_ROUNDS):
        if (moved := _moved(cells)) is None:
            break
        trial = _Cells.settled(cells.points, cells.weights, moved, _SETTLING_STEPS)
        if not trial.error < cells.error * (1 - _LEAST_IMPROVEMENT / len(units)):
            break
        cells, units = trial, trial.units
    return units


def _thinned(
    points: Array, weights: Array | None, labels: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Sample the crowded cells, and keep all of the others: a small cluster must not be missed."""
    weights = np.ones(len(points)) if weights is None else weights / weights.max()
    chances = _POINTS_PER_UNIT * weights / np.bincount(labels, weights)[labels]
    if np.bincount(labels).max() <= _POINTS_PER_UNIT:
        return points.astype(float), weights
    kept = rng.random(len(points)) < chances
    return points[kept].astype(float), weights[kept] / np.minimum(chances[kept], 1)


@dataclass(frozen=True)
class _Cells:
    """Weighted ``(n, d)`` points, shared among ``(k, d)`` units that lie at their cells' means."""

    points: Array
    weights: Array
    units: Array
    labels: Array
    error: float

    @classmethod
    def settled(cls, points: Array, weights: Array, units: Array, n_steps: int) -> "_Cells":
        """Take steps of Lloyd's algorithm."""
        for _ in range(n_steps):
            labels = nearest_unit(points, units)
            units = units + _means(points - units[labels], weights, labels, len(units))[0]
        offsets = points - units[labels]
        return cls(points, weights, units, labels, float((weights * _dots(offsets, offsets)).sum()))

    def splits(self) -> tuple[Array, Array]:
        """Cut each cell by 2-means. Return the ``(k,)`` gains and the ``(k, 2, d)`` new units."""
        (k, d), labels = self.units.shape, self.labels
        offsets, farthest = self.points - self.units[labels], np.zeros(k)
        squares, normals, borders = _dots(offsets, offsets), np.zeros((k, d)), np.zeros(k)
        np.maximum.at(farthest, labels, squares)
        rows = np.flatnonzero(squares == farthest[labels])
        occupied, first = np.unique(labels[rows], return_index=True)
        normals[occupied] = offsets[rows[first]]
        for _ in range(_SPLITTING_STEPS):
            sides = _dots(offsets, normals[labels]) > borders[labels]
            halves, masses = _means(offsets, self.weights, 2 * labels + sides, 2 * k)
            normals = halves[1::2] - halves[::2]
            borders = _dots(normals, halves[1::2] + halves[::2]) / 2
        gains = (masses * _dots(halves, halves)).reshape(k, 2).sum(axis=1)
        return gains, self.units[:, None] + halves.reshape(k, 2, d)

    def merges(self) -> tuple[Array, Array, Array]:
        """Return each unit's cheapest neighbour, Ward's cost of merging them, and the new unit."""
        own = np.arange(len(self.units))
        masses = np.bincount(self.labels, self.weights, len(own))
        near = KDTree(self.units).query(self.units, 3)[1]
        shares = masses[near] / np.maximum(masses[near] + masses[:, None], 1e-300)
        gaps = self.units[near] - self.units[:, None]
        costs = np.where(near == own[:, None], np.inf, masses[:, None] * shares * _dots(gaps, gaps))
        best = own, costs.argmin(axis=1)
        return near[best], costs[best], self.units + shares[best][:, None] * gaps[best]


def _moved(cells: _Cells) -> Array | None:
    """Make every move that is sure to help, or else the one most likely to. No two share a unit."""
    (gains, halves), (partners, costs, merged) = cells.splits(), cells.merges()
    units, taken = cells.units.copy(), set[int]()
    cheapest = np.argsort(costs, kind="stable").tolist()
    for split in np.argsort(-gains, kind="stable").tolist():
        if split in taken:
            continue
        free = (j for j in cheapest if j not in taken and partners[j] not in taken)
        if (j := next((j for j in free if split not in (j, partners[j])), None)) is None:
            continue
        if gains[split] <= costs[j] * (1 if taken else _LEAST_GAIN_PER_COST):
            break
        units[[split, j]], units[partners[j]] = halves[split], merged[j]
        taken |= {split, j, partners[j]}
    return units if taken else None


def _means(values: Array, weights: Array, groups: Array, n_groups: int) -> tuple[Array, Array]:
    """Return each group's weighted mean of ``(n, d)`` values, or 0 if it is empty; and its mass."""
    n, masses = len(values), np.bincount(groups, weights, n_groups)
    sums = csc_array((weights, groups, np.arange(n + 1)), shape=(n_groups, n)) @ values
    return sums / np.maximum(masses, 1e-300)[:, None], masses


def _dots(first: Array, second: Array) -> Array:
    return np.einsum("...d,...d->...", first, second)
