"""The statistics of the simulations near the data."""

from typing import NamedTuple

import numpy as np

from fastmeta._inference.density.features import Features
from fastmeta._inference.density.transforms import transform
from fastmeta._inference.summaries.compression import compress, distinct
from fastmeta._typing import Array

_MARGIN = 0.1  # Of a statistic's simulated range. Data further out than this are not reproduced.
_SAME_ORDER = 1e-3  # Predictions whose ranks correlate within this of 1 differ by their jitter.


class Near(NamedTuple):
    """The successful simulations that a round learns from, and the observed data."""

    points: Array  # (n, q)
    values: Array  # (n, d)
    observed: Array  # (d,)
    features: Features

    def with_table(self, table: Array) -> "Near":
        """Take other statistics, whose last row is the data's."""
        return self._replace(values=table[:-1], observed=table[-1])

    def columns(self, kept: Array) -> "Near":
        """Select statistics."""
        return self._replace(values=self.values[:, kept], observed=self.observed[kept])

    def rescaled(self, rng: np.random.Generator, *, spread_ties: bool = True) -> Array:
        """Return the statistics on their best scales, less the observed ones."""
        white = self.features.warp(self.points) @ self.features.whitener
        basis = np.hstack([self.features(self.points)[0], white**2])
        return transform(self.values, self.observed, basis, rng, spread_ties=spread_ties)

    def varying(self) -> "Near":
        """Keep the statistics that are known in all the simulations, and not the same in all."""
        spans = np.ptp(self.values, axis=0)
        return self.columns((spans > 0) & np.isfinite(spans + self.observed))

    def reproduced(self) -> "Near":
        """Leave out the statistics on which the data lie well beyond all the simulations.

        Those show a misfit, and a regression would carry it into θ.
        """
        low, high = self.values.min(axis=0), self.values.max(axis=0)
        return self.columns(
            np.abs(self.observed - (low + high) / 2) <= (0.5 + _MARGIN) * (high - low)
        )

    def whole(self, rng: np.random.Generator) -> Array:
        """Return the statistics to model, less the observed ones, without those that repeat."""
        return self.columns(distinct(self.values)).rescaled(rng)

    def predictions(self, rng: np.random.Generator, curved: bool) -> Array:
        """Return predictions of θ to model, less those from the observed data."""
        if not len(self.observed):
            return self.values
        warped, values = self.features.warp(self.points), self.rescaled(rng, spread_ties=False)
        found = compress(values, warped @ self.features.whitener, warped, rng, curved)
        compressed = self._replace(values=found, observed=np.zeros(found.shape[1]))
        return compressed.columns(distinct(found, _SAME_ORDER)).rescaled(rng)
