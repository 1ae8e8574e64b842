"""Posteriors under another prior than the one that was simulated from."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from fastmeta._inference.model.cloud import Cloud
from fastmeta._inference.model.prior_density import PriorDensity
from fastmeta._inference.model.support import Support
from fastmeta._inference.posterior.normal_guide import draw_with_guide, has_many_parameters
from fastmeta._inference.posterior.posterior import Posterior
from fastmeta._inference.posterior.sampled import SampledPosterior
from fastmeta._inference.posterior.sampler import CLOUD, Target, anneal, powers
from fastmeta._runs.seeds import root_seed, stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_N_DRAWS, _N_PARTICLES, _LEAST_EFFECTIVE = 4000, 2000, 1000
# The old posterior is least reliable in its last thousandth, so few new draws may lie there.
_RARE, _MAX_SHARE_IN_THE_TAIL = 0.001, 0.1
_MAX_SHARE_CUT_OFF = 0.02  # To lose as much moves a mean by about 0.05 sd.


def resampled(target: Target, rng: np.random.Generator) -> SampledPosterior:
    """Draw from a target, starting at its cloud."""
    with one_blas_thread():
        guided = None
        if has_many_parameters(target.support, target.prior):
            guided = draw_with_guide(target, _N_PARTICLES, rng)
        particles, cloud = guided or anneal(
            target.start(_N_PARTICLES, rng), target, CLOUD, powers(1), rng
        )
        target = replace(target, prior_draws=None)
        return SampledPosterior(target, particles.points, cloud).with_final_draws(rng)


def is_cut_off(theta: Array, support: Support, prior: PriorDensity) -> bool:
    """Tell whether ``(m, p)`` draws press on the old support's edge, where the prior goes on."""
    steps = (theta - np.roll(theta, 1, axis=0)) / 2
    near = theta + np.where(support.discrete, np.rint(1.2 * steps), steps)
    outside = near[~replace(support, constraint=None).contains(near)]
    return bool(np.sum(prior(outside) > -np.inf) > _MAX_SHARE_CUT_OFF * len(theta))


@dataclass(frozen=True, eq=False)
class ReweightedPosterior(Posterior):
    """A posterior times the ratio of two priors.

    Weighted draws give the table quickly. Where they are too few, and for new draws and the
    density, sequential Monte Carlo runs for that data set.
    """

    base: Posterior
    support: Support
    old: PriorDensity
    new: PriorDensity
    _sampled: dict[int, SampledPosterior] = field(default_factory=dict)
    _is_unreached: dict[int, bool] = field(default_factory=dict)  # Found along with the means.

    def __len__(self) -> int:
        return len(self.base)

    def take(self, rows: Array | slice) -> "ReweightedPosterior":
        """Select data sets."""
        chosen = enumerate(np.arange(len(self))[rows].tolist())
        known = {i: self._sampled[row] for i, row in chosen if row in self._sampled}
        return replace(self, base=self.base.take(rows), _sampled=known, _is_unreached={})

    @property
    def unreached(self) -> Array:
        """Mark the data sets whose new posterior lies where the old one says too little."""
        return np.array([self._is_unreached[row] for row in range(len(self.mean))], bool)

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Return ``(rows, n, p)`` joint draws, all inside the support."""
        out = np.empty((len(self), n, len(self.support.low)))
        for row, own in enumerate(out):
            own[:] = self._of_row(row).sample(n, rng)[0]
        return out

    def log_prob(self, theta: Array) -> Array:
        """Return the ``(n, m)`` normalised log densities of ``(n, m, p)`` parameters."""
        logs = [self._of_row(row).log_prob(own[None]) for row, own in enumerate(theta)]
        return np.reshape(logs, theta.shape[:2])

    def _old_draws(self, row: int) -> tuple[Posterior, Array, np.random.Generator]:
        one, rng = self.base.take(slice(row, row + 1)), stream(root_seed(0, "reweight"))
        return one, one.sample(_N_DRAWS, rng)[0], rng

    def _equally_likely(self, tail: float = 0.5) -> Iterator[Array]:
        yield np.empty((0, len(self.support.low), 1))  # There may be no data sets.
        for row in range(len(self)):
            theta, is_in_tail = self._new_draws(row)
            self._is_unreached[row] = is_in_tail or is_cut_off(theta, self.support, self.new)
            yield theta.T[None]

    def _new_draws(self, row: int) -> tuple[Array, bool]:
        """Return draws, which may repeat, and whether they lie in the old posterior's far tail."""
        one, theta, rng = self._old_draws(row)
        with one_blas_thread():
            logs = _log_ratio(self.new(theta), self.old(theta))
            weights = np.exp(logs - logs.max()) if logs.max() > -np.inf else np.zeros(1)
            if weights.sum() ** 2 > _LEAST_EFFECTIVE * (weights @ weights):
                places = (rng.permutation(4 * _N_DRAWS) + 0.5) * (weights.sum() / (4 * _N_DRAWS))
                return theta[weights.cumsum()[:-1].searchsorted(places)], False
        new = self._of_row(row).theta
        rare = np.quantile(one.log_prob(theta[None]), _RARE, method="higher")
        return new, bool(
            np.mean(one.log_prob(new[None, :_N_PARTICLES]) < rare) > _MAX_SHARE_IN_THE_TAIL
        )

    def _of_row(self, row: int) -> SampledPosterior:
        if row not in self._sampled:
            (one, theta, rng), support = self._old_draws(row), self.support
            with one_blas_thread():
                cloud = Cloud.fit(points := support.coordinates(theta, rng), support, rng)
                level = float(cloud.height(points).min()) - 2
            likelihood = functools.partial(_log_likelihood, one, support, self.old)
            self._sampled[row] = resampled(Target(support, self.new, likelihood, cloud, level), rng)
        return self._sampled[row]


def _log_ratio(above: Array, below: Array) -> Array:
    return np.where(below > -np.inf, above - np.maximum(below, -1e200), -np.inf)


def _log_likelihood(one: Posterior, support: Support, old: PriorDensity, points: Array) -> Array:
    theta = support.parameters(points)
    return np.maximum(_log_ratio(one.log_prob(theta[None])[0], old(theta)), -1e200)
