"""The posterior of one data set, as a learned likelihood and draws from it."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from fastmeta._inference.model.cloud import Cloud
from fastmeta._inference.model.dependent import Unsaved
from fastmeta._inference.model.support import Support
from fastmeta._inference.posterior.posterior import Posterior
from fastmeta._inference.posterior.sampler import DISTINCT, INDEPENDENT, ROUGH, Target, draw, powers
from fastmeta._runs.seeds import root_seed, stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_FINAL_DRAWS = 16_000  # Their mean is within 0.01 sd of the posterior's.


@dataclass(frozen=True, eq=False)
class SampledPosterior(Posterior):
    """The posterior of one data set. Its means and intervals are those of ``points``."""

    target: Target
    points: Array  # (m, q), in random order
    cloud: Cloud  # Fitted to the posterior.
    _n_values_for_modes = 2000

    @functools.cached_property
    def theta(self) -> Array:
        """The ``(m, p)`` stored draws."""
        return self.target.support.parameters(self.points)

    @property
    def support(self) -> Support:
        """The prior's."""
        return self.target.support

    def __len__(self) -> int:
        return 1

    def with_final_draws(self, rng: np.random.Generator) -> "SampledPosterior":
        """Make the draws to store. If the prior has functions, `sample` hands these out."""
        mixing = INDEPENDENT if self.target.prior.functions else ROUGH
        points = draw(self.points, self.target, powers(1), self.cloud, _FINAL_DRAWS, mixing, rng)
        return replace(self, points=points)

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Return ``(1, n, p)`` draws. A file holds no prior's functions, so they are spared."""
        functions = self.target.prior.functions
        if functions and (n <= len(self.points) or isinstance(functions[0], Unsaved)):
            return self.theta[np.resize(rng.permutation(len(self.points)), n)][None]
        # Draws that start from different stored ones are nearly independent already.
        mixing = DISTINCT if n <= len(self.points) else INDEPENDENT
        with one_blas_thread():
            points = draw(self.points, self.target, powers(1), self.cloud, n, mixing, rng)
        return self.target.support.parameters(points)[None]

    def log_prob(self, theta: Array) -> Array:
        """Return the normalised log densities of ``(1, m, p)`` parameters, as ``(1, m)``."""
        support, theta, out = self.target.support, theta[0], np.full(theta.shape[1], -np.inf)
        inside = np.flatnonzero(support.contains(theta))
        with one_blas_thread(), np.errstate(over="ignore", invalid="ignore"):
            for rows in np.array_split(inside, len(inside) // 50_000 + 1):
                out[rows] = (
                    self._log_unnormalised(support.coordinates(theta[rows])) - self._log_evidence
                )
        return np.nan_to_num(out[None], nan=-np.inf, neginf=-np.inf)

    def take(self, rows: Array | slice) -> "SampledPosterior":
        """Select its one data set."""
        return self

    def _equally_likely(self, tail: float = 0.5) -> Iterator[Array]:
        yield self.theta.T[None]

    def _inside(self, mean: Array) -> Array:
        return self.support.including(self.theta).project(mean, whole=False)

    def _log_unnormalised(self, points: Array) -> Array:
        return self.target.terms(points) @ powers(1)

    @functools.cached_property
    def _log_evidence(self) -> float:
        """Bridge between the stored draws and as many from the cloud, as Meng and Wong do."""
        others = self.cloud.sample(len(self.points), stream(root_seed(0, "evidence")))
        own, other = (
            self._log_unnormalised(x) - self.cloud.log_density(x) for x in (self.points, others)
        )
        value = np.median(own)
        for _ in range(30):
            value += np.log((expit(other - value).mean() + 1e-300) / expit(value - own).mean())
        return float(value - self.cloud.log_constant)
