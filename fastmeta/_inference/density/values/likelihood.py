"""The learned density of data sets given θ, and the likelihood of the observed one."""

from dataclasses import dataclass

import numpy as np

from fastmeta._inference.density.features import Features
from fastmeta._inference.density.net import single
from fastmeta._inference.density.values.surface import Surface, Terms
from fastmeta._kernels.density.values import Base, Sites, Values, log_likelihoods
from fastmeta._typing import Array

MAX_LOG_SCALE = 30.0
NO_NET = np.empty(0, np.float32)
_VALUES_AT_ONCE = 1 << 19


@dataclass(frozen=True)
class ValueDensity:
    """A Gaussian base, and the weights of a net that corrects it, if there are any."""

    features: Features
    sites: Sites
    mean: Surface
    log_scale: Surface
    links: Array  # (f, classes, k)
    offset: Surface  # The mean of what the links leave.
    weights: Array  # float32
    positions: Array  # Those whose densities count.

    def base(self, points: Array) -> Base:
        """Evaluate the base at ``(m, q)`` points."""
        n_terms = max(map(len, (self.mean.coef, self.log_scale.coef, self.links, self.offset.coef)))
        terms = Terms.of(self.features, points, n_terms).table
        logs = self.log_scale.single(terms).clip(-MAX_LOG_SCALE, MAX_LOG_SCALE)
        links = single(np.tensordot(terms[:, : len(self.links)], self.links, 1))
        inputs = single(self.features(points)[1].clip(-8, 8))
        return Base(self.mean(terms), logs, np.exp(-logs), links, inputs, self.offset.single(terms))

    def __call__(self, values: Values, rows: Array, points: Array) -> Array:
        """Return the ``(m, r)`` log densities at m points, each of its own r ``rows`` of values."""
        out, step = np.empty(rows.shape), _VALUES_AT_ONCE // values.centres.shape[1] + 1
        for first in range(0, len(points), step):
            own = rows[first : first + step]
            pairs = np.array([own.T.ravel(), np.tile(np.arange(len(own)), own.shape[1])])
            base = self.base(points[first : first + step])
            found = log_likelihoods(values, self.sites, base, self.weights, self.positions, pairs)
            out[first : first + step] = found.reshape(-1, len(own)).T
        return np.nan_to_num(out, nan=-1e100, neginf=-1e100)


@dataclass(frozen=True)
class ValueLikelihood:
    """That density of the observed values, raised to the power ``trust``."""

    density: ValueDensity
    observed: Values  # One row.
    trust: float = 1.0

    def __call__(self, points: Array) -> Array:
        """Return its logarithm at ``(m, q)`` points."""
        rows = np.zeros((len(points), 1), np.int64)
        return self.trust * self.density(self.observed, rows, points)[:, 0]
