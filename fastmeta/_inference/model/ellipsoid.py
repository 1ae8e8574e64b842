"""The ellipsoid that the first round of refinement cuts the prior to."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri

from fastmeta._inference.model.prior import Prior
from fastmeta._inference.model.warp import Warp
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

# The ellipsoid holds at least this share of its box, which the pilot sees as 80 draws.
_MIN_ACCEPTANCE = 0.004
_PILOT_DRAWS = 20_000
_MIN_VARIANCE_RATIO = 9.0  # Of the ellipsoid to the posterior, so three times its sd.


@dataclass(frozen=True)
class Ellipsoid:
    """An ellipsoid on the warped scale, within a box."""

    warp: Warp
    centre: Array  # (p,)
    whitener: Array  # (p, q)
    radius: float
    box: Array  # (2, p), on the parameters' own scale

    @classmethod
    def around(
        cls, draws: Array, warp: Warp, prior: Prior, prior_draws: Array, rng: np.random.Generator
    ) -> "Ellipsoid":
        """Enclose ``(n, p)`` posterior draws, with room to spare."""
        support = prior.support
        # Blur keeps the neighbours of a whole number in, and an exact estimate above rounding.
        spacing = np.quantile(np.abs(prior_draws - draws[0]), 0.01, axis=0)
        blur = np.where(support.discrete, 0.3, 1e-7 * spacing + 1e-13 * np.abs(draws[0]))
        points = warp(draws + blur * rng.standard_normal(draws.shape))
        free = support.free
        q = int(free.sum())
        centre, sd = points.mean(axis=0), points.std(axis=0) + 1e-15
        with one_blas_thread():
            standard = ((points - centre) / sd)[:, free]
            spectrum, axes = np.linalg.eigh(standard.T @ standard / len(points))
        whitener = np.zeros((len(free), q))
        whitener[free] = axes / np.sqrt(np.maximum(spectrum, 1e-12)) / sd[free, None]
        # A uniform ball has variance r² / (q + 2) along each axis. Were that near the posterior's,
        # the regression would shrink towards the centre, and so count the data twice.
        radius = np.sqrt(max(1.3 * chdtri(q, 1e-4), _MIN_VARIANCE_RATIO * (q + 2)))
        # A small mode lies far out, and must not be cut off.
        white = np.einsum("np,pq->nq", points - centre, whitener)
        radius = max(radius, 1.2 * np.quantile(np.linalg.norm(white, axis=1), 0.999))
        box = warp.inverse(centre + np.outer([-radius, radius], sd))
        region = cls(warp, centre, whitener, float(radius), box)
        # Where the box is a poor bound, a wider ellipsoid keeps rejection sampling quick.
        with one_blas_thread():
            pilot = region.distance(prior.propose(_PILOT_DRAWS, rng, box))
        return replace(region, radius=float(max(radius, np.quantile(pilot, _MIN_ACCEPTANCE))))

    def distance(self, theta: Array) -> Array:
        """Return the Mahalanobis distances of ``(n, p)`` parameters from the centre."""
        white = np.einsum("np,pq->nq", self.warp(theta) - self.centre, self.whitener)
        return np.sqrt(np.einsum("nq,nq->n", white, white))

    def contains(self, theta: Array) -> Array:
        """Tell which of ``(n, p)`` parameters lie within the radius."""
        return self.distance(theta) <= self.radius

    def propose(self, prior: Prior, n: int, rng: np.random.Generator) -> Array:
        """Draw ``n`` values in the box, and keep those in the ellipsoid."""
        draws = prior.propose(n, rng, self.box)
        return draws[self.contains(draws)]
