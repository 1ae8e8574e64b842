"""The region in which simulations of any law can be thinned to draws from the prior."""

from dataclasses import dataclass

import numpy as np

from fastmeta._inference.model.cloud import Cloud
from fastmeta._inference.model.gaps import close_up
from fastmeta._inference.model.prior import Prior
from fastmeta._inference.model.prior_density import PriorDensity
from fastmeta._inference.model.support import Support
from fastmeta._typing import Array

# It falls between these numbers of parameters. Among many, keeping half leaves too narrow a region.
_SHARE_KEPT = (3, 6), (0.5, 0.25)
_SHARE_UNDER_THE_CAP = 0.98  # The region need not reach the last few simulations.


def thin(
    log_ratios: Array, least: int, share_under_cap: float, rng: np.random.Generator
) -> tuple[Array, float]:
    """Keep each row with the chance ratio / cap. Return the kept rows, and the log of the cap.

    The cap lies at a quantile of the ratios, or lower if that would keep under ``least`` rows.
    """
    limits = log_ratios + rng.standard_exponential(len(log_ratios))  # Any lower cap keeps the row.
    highest = np.quantile(log_ratios, share_under_cap, method="lower")
    rows = np.argsort(-limits)[: max(least, np.count_nonzero(limits > highest))]
    return rows, float(limits[rows[-1]])


@dataclass(frozen=True)
class Thinned:
    """A `Region`: where the prior's log density exceeds the simulations' by at most ``level``."""

    cloud: Cloud
    prior: PriorDensity
    free: Array  # (p,): the parameters that are coordinates
    level: float
    closings: Array  # (g, 3): those of the support

    @classmethod
    def fit(
        cls,
        theta: Array,
        prior: PriorDensity,
        support: Support,
        least: int,
        rng: np.random.Generator,
    ) -> "Thinned":
        """Find the region in which thinning would leave ``least`` or more of ``(n, p)`` θ."""
        points = support.coordinates(theta, rng)
        cloud = Cloud.fit(points, support, rng)
        log_ratios = prior(theta) - cloud.log_density(points)
        least = max(least, int(np.interp(points.shape[1], *_SHARE_KEPT) * len(theta)))
        level = thin(log_ratios, least, _SHARE_UNDER_THE_CAP, rng)[1]
        return cls(cloud, prior, support.free, level, support.closings)

    def contains(self, theta: Array) -> Array:
        """Tell which of ``(n, p)`` parameters lie inside."""
        return self._excess(theta, close_up(theta, self.closings)[:, self.free]) <= 0

    def propose(self, prior: Prior, n: int, rng: np.random.Generator) -> Array:
        """Draw ``n`` values from the cloud, and thin them."""
        points = self.cloud.sample(n, rng)
        theta = prior.support.parameters(points)
        excess = self._excess(theta, points)
        kept = theta[(excess <= 0) & (excess > -rng.standard_exponential(n))]
        return kept[prior.support.contains(kept)]

    def _excess(self, theta: Array, points: Array) -> Array:
        return self.prior(theta) - self.cloud.log_density(points) - self.level
