"""The shape of held-out errors among like estimates, as tables of quantiles."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from fastmeta._inference.amortised.regression.gate import Cells, Gate
from fastmeta._inference.posterior.modes import has_valley
from fastmeta._kernels.regression.posterior import nearness
from fastmeta._typing import Array

# A table holds the quantiles at these normal scores. A Gaussian is linear between them.
NODES = np.linspace(-3.6, 3.6, 96)
MASSES = np.exp(-(NODES**2) / 2) / np.exp(-(NODES**2) / 2).sum()
ROWS_PER_CELL = 350
_LEVELS = ndtr(NODES)
# In normal scores, from the widest. A table takes the first that moves it only within chance.
_BANDWIDTHS = 10.0, 1.5, 0.8, 0.4, 0.2, 0.1
_CHANCE = 1.2  # Anderson and Darling's statistic.


@dataclass(frozen=True)
class Marginal:
    """Per cell, the quantiles of (θ - location) / scale, and whether they have several modes."""

    bounds: Array  # (2,), on the warped scale
    gate: Gate
    table: Array  # (k, len(NODES))
    multimodal: Array  # (k,)

    @classmethod
    def fit(
        cls,
        location: Array,
        log_scale: Array,
        errors: Array,
        bounds: Array,
        rng: np.random.Generator,
    ) -> "Marginal":
        """Fit to ``(n,)`` standardised errors of simulations that the regression has not seen."""
        places = _places(location, log_scale, bounds)
        gate = Gate.fit(places, len(places) // ROWS_PER_CELL, rng)
        rows, starts = gate.members(gate(places))
        groups = [
            np.sort(g if len(g) >= 30 else errors) for g in np.split(errors[rows], starts[1:-1])
        ]
        table = np.array([_quantiles(group) for group in groups])
        return cls(bounds, gate, table, np.array([has_valley(group) for group in groups]))

    def cells(self, location: Array, log_scale: Array) -> Cells:
        """Place ``(n,)`` estimates."""
        return self.gate(_places(location, log_scale, self.bounds))

    def quantile(self, cells: Cells, normal_scores: Array) -> Array:
        """Return each row's standardised error at a normal score, extrapolating past the table."""
        position = (normal_scores - NODES[0]) / (NODES[1] - NODES[0])
        left = np.clip(position.astype(int), 0, len(NODES) - 2)[:, None]
        below, above = self.table[cells.unit, left], self.table[cells.unit, left + 1]
        return (cells.weight * (below + (position[:, None] - left) * (above - below))).sum(axis=1)

    @functools.cached_property
    def smoothed(self) -> Array:
        """The table without its noise, which would rule a density. Every row rises strictly."""
        return np.array([_smoothed(row) for row in self.table])


def _smoothed(row: Array) -> Array:
    steps, middles = np.diff(row) + 1e-9 * (np.ptp(row) + 1e-9), (NODES[1:] + NODES[:-1]) / 2
    for width in _BANDWIDTHS:
        kernel = np.exp(-np.square((middles[:, None] - middles) / width) / 2 - middles**2 / 4)
        fitted = np.r_[0, np.cumsum((kernel * steps).sum(axis=1) / kernel.sum(axis=1))]
        fitted += (MASSES * (row - fitted)).sum()
        gaps = np.interp(fitted, row, _LEVELS) - _LEVELS
        if 3 * ROWS_PER_CELL * (MASSES * gaps**2 / (_LEVELS * (1 - _LEVELS))).sum() < _CHANCE:
            break
    return fitted


def _places(location: Array, log_scale: Array, bounds: Array) -> Array:
    """List what shapes the errors: the estimate, its scale, and how near a bound it is."""
    return np.column_stack([location, log_scale, nearness(location, np.exp(log_scale), *bounds)])


def _quantiles(ordered: Array) -> Array:
    n = len(ordered)
    edge = ndtri(n / (n + 1))
    # The i-th smallest of n has i / (n + 1) of the mass below it, on average.
    inside = np.interp(_LEVELS * (n + 1) - 1, np.arange(n), ordered)
    stretch = np.maximum(np.abs(NODES) / edge, 1)
    return ordered[n // 2] + stretch * (inside - ordered[n // 2])
