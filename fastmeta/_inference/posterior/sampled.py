"""The posterior of one data set, as a learned likelihood and draws from it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from fastmeta._inference.model.cloud import Cloud
from fastmeta._inference.model.dependent import Unsaved
from fastmeta._inference.posterior.modes import has_valley
from fastmeta._inference.posterior.sampler import Target, draw, powers
from fastmeta._runs.seeds import root_seed, stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_FINAL_DRAWS = 16_000
_MEMORY_OF_DRAWS, _MEMORY_OF_ONLY_CHILDREN = 0.05, 0.19
_DRAWS_FOR_MODES = 2000


def final_draws(points: Array, target: Target, cloud: Cloud, rng: np.random.Generator) -> Array:
    """Make the draws to store. If the prior has functions, `Sampled.sample` hands these out."""
    memory = _MEMORY_OF_DRAWS if target.prior.functions else 0.2
    return draw(points, target, powers(1), cloud, _FINAL_DRAWS, memory, rng)


@dataclass(frozen=True, eq=False)
class Sampled:
    """A `Conditional` for one data set, with a density. Its table is that of ``points``."""

    target: Target
    points: Array  # (m, q), in random order
    cloud: Cloud  # Fitted to the posterior.

    @functools.cached_property
    def theta(self) -> Array:
        """The ``(m, p)`` stored draws."""
        return self.target.support.parameters(self.points)

    @functools.cached_property
    def mean(self) -> Array:
        """Of shape (1, p), inside the support."""
        mean = self.theta[0] + (self.theta - self.theta[0]).mean(axis=0, keepdims=True)
        return self.target.support.including(self.theta).project(mean, whole=False)

    @functools.cached_property
    def sd(self) -> Array:
        """Of shape (1, p)."""
        return (self.theta - self.theta[0]).std(axis=0, keepdims=True)

    @functools.cached_property
    def multimodal(self) -> Array:
        """Of shape (1, p). A posterior as narrow as rounding has valleys that mean nothing."""
        some = self.theta[:_DRAWS_FOR_MODES]
        valleys = has_valley(np.sort(some.T))[None]
        return valleys & ~self.target.support.discrete & (self.sd > 1e-11 * np.abs(self.mean))

    def quantile(self, levels: Sequence[float], rows: slice = slice(None)) -> Array:
        """Return each parameter's quantiles, as ``(1, p, levels)``."""
        return np.quantile(self.theta, levels, axis=0, method="inverted_cdf").T[None]

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Return ``(1, n, p)`` draws. A file holds no prior's functions, so they are spared."""
        functions = self.target.prior.functions
        if functions and (n <= len(self.points) or isinstance(functions[0], Unsaved)):
            return self.theta[np.resize(rng.permutation(len(self.points)), n)][None]
        # Draws that start from different stored ones are nearly independent already.
        memory = _MEMORY_OF_ONLY_CHILDREN if n <= len(self.points) else _MEMORY_OF_DRAWS
        with one_blas_thread():
            points = draw(self.points, self.target, powers(1), self.cloud, n, memory, rng)
        return self.target.support.parameters(points)[None]

    def log_prob(self, theta: Array) -> Array:
        """Return the normalised log densities of ``(1, m, p)`` parameters, as ``(1, m)``."""
        support, theta, out = self.target.support, theta[0], np.full(theta.shape[1], -np.inf)
        inside = np.flatnonzero(support.contains(theta))
        with one_blas_thread(), np.errstate(over="ignore", invalid="ignore"):
            for rows in np.array_split(inside, len(inside) // 50_000 + 1):
                out[rows] = self._height(support.coordinates(theta[rows])) - self._log_evidence
        return np.nan_to_num(out[None], nan=-np.inf, neginf=-np.inf)

    def take(self, rows: Array | slice) -> "Sampled":
        """Select its one data set."""
        return self

    def _height(self, points: Array) -> Array:
        return self.target.terms(points) @ powers(1)

    @functools.cached_property
    def _log_evidence(self) -> float:
        """Bridge between the stored draws and as many from the cloud, as Meng and Wong do."""
        others = self.cloud.sample(len(self.points), stream(root_seed(0, "evidence")))
        own, other = (self._height(x) - self.cloud.log_density(x) for x in (self.points, others))
        value = np.median(own)
        for _ in range(30):
            value += np.log((expit(other - value).mean() + 1e-300) / expit(value - own).mean())
        return float(value - self.cloud.log_constant)
