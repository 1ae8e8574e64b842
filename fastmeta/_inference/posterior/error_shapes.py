"""The shape of held-out errors among like estimates: their quantiles, and their joint ranks."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from fastmeta._inference.regression.gate import Cells, Gate
from fastmeta._kernels.compile import Array

# A table holds the quantiles at these normal scores. A Gaussian is linear between them.
NODES = np.linspace(-3.6, 3.6, 96)
MASSES = np.exp(-(NODES**2) / 2) / np.exp(-(NODES**2) / 2).sum()
_ROWS_PER_CELL = 350
_LEVELS = ndtr(NODES)
_BINS = np.linspace(0, 1, 17)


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
        gate = Gate.fit(places, len(places) // _ROWS_PER_CELL, rng)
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


def _places(location: Array, log_scale: Array, bounds: Array) -> Array:
    """List what shapes the errors: the estimate, its scale, and how near a bound it is."""
    places = np.empty((len(location), 3))
    places[:, 0], places[:, 1] = location, log_scale
    scale = np.exp(log_scale)
    below, above = np.maximum(location - bounds[0], 0), np.maximum(bounds[1] - location, 0)
    places[:, 2] = 3 * (1 / (1 + (below / (3 * scale)) ** 2) - 1 / (1 + (above / (3 * scale)) ** 2))
    return places


def _quantiles(ordered: Array) -> Array:
    n = len(ordered)
    edge = ndtri(n / (n + 1))
    # The i-th smallest of n has i / (n + 1) of the mass below it, on average.
    inside = np.interp(_LEVELS * (n + 1) - 1, np.arange(n), ordered)
    stretch = np.maximum(np.abs(NODES) / edge, 1)
    return ordered[n // 2] + stretch * (inside - ordered[n // 2])


def has_valley(ordered: Array) -> bool:
    """Look for a histogram bar under half as high as one on each side of it, beyond chance."""
    trim = len(ordered) // 100
    counts = np.diff(
        ordered.searchsorted(ordered[trim] + _BINS * (ordered[-1 - trim] - ordered[trim]))
    )
    peaks = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    # The square root of a count has a standard deviation of 1/2.
    return bool(np.any((peaks > 2 * counts) & (np.sqrt(peaks) - np.sqrt(counts) > 2.8)))


@dataclass(frozen=True)
class Copula:
    """Ranks keep curved and split shapes, which a correlation matrix would lose."""

    gate: Gate
    ranks: Array  # (m, p): cell c has the rows starts[c]:starts[c + 1], ranked among themselves
    starts: Array  # (k + 1,)

    @classmethod
    def fit(
        cls, location: Array, log_scale: Array, errors: Array, rng: np.random.Generator
    ) -> "Copula":
        """Fit to ``(n, p)`` standardised errors."""
        places = np.hstack([location, log_scale])
        gate = Gate.fit(places, len(places) // _ROWS_PER_CELL, rng)
        rows, starts = gate.members(gate(places))
        groups = [
            g if len(g) >= 30 else errors[:_ROWS_PER_CELL]
            for g in np.split(errors[rows], starts[1:-1])
        ]
        ranks = [group.argsort(axis=0).argsort(axis=0).astype(np.int32) for group in groups]
        return cls(gate, np.concatenate(ranks), np.cumsum([0, *map(len, groups)]))

    def cells(self, location: Array, log_scale: Array) -> Cells:
        """Place ``(n, p)`` estimates."""
        return self.gate(np.hstack([location, log_scale]))

    def sample(self, cells: Cells, rng: np.random.Generator) -> Array:
        """Draw one row of p standard normal scores for each row of ``cells``."""
        n = len(cells.unit)
        choice = (rng.random((n, 1)) > cells.weight.cumsum(axis=1)[:, :-1]).sum(axis=1)
        cell = np.maximum(cells.unit[np.arange(n), choice], 0)
        first, last = self.starts[cell], self.starts[cell + 1]
        ranks = self.ranks[rng.integers(first, last)]
        return ndtri((ranks + rng.uniform(1e-9, 1 - 1e-9, ranks.shape)) / (last - first)[:, None])
