"""Sequential Monte Carlo: from a cloud that covers the posterior, to draws from the posterior."""

import collections
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastmeta._inference.model.cloud import Cloud
from fastmeta._inference.model.dependent import Dependent
from fastmeta._inference.model.prior_density import NOTHING, PriorDensity
from fastmeta._inference.model.support import Support
from fastmeta._inference.posterior.decentred import Decentred
from fastmeta._kernels.density.gaussians import propose_steps
from fastmeta._typing import Array

_WALL = 3.0  # How much faster than the cloud's own density the target falls outside its reach.
_PAST_THE_WALL = 1.0  # Nats. The target has mass there, so simulations there count as near.
_MAX_SHARE_AT_WALL = 0.02  # To lose as much would move a mean by about 0.05 sd.
_MAX_TEMPERATURES, _MAX_SWEEPS = 200, 60  # These only bound the time on a hopeless target.
# A hierarchy has too many parameters for a cloud of several components, and one Gaussian proposes
# too little of a spread's long upper tail. So there even a slight skew is straightened.
_GAIN_TO_BEND = 0.001
_POINTS_PER_CHUNK, _VALUES_PER_CHUNK = 1 << 14, 1 << 20
_WANTED_ACCEPTANCE = 0.35  # Of partial steps. It lies between the optima for 1 and many dimensions.


class Mixing(NamedTuple):
    """How far Metropolis steps must take the particles from where they began."""

    correlation: float  # The most that may be left, on average.
    moves_all: bool = (
        False  # Whether the last that have not moved go on alone, so that none repeat.
    )


BRIEF, ROUGH = Mixing(0.5), Mixing(0.2)
DISTINCT, INDEPENDENT = Mixing(0.19, moves_all=True), Mixing(0.05, moves_all=True)


class Particles(NamedTuple):
    """Points in the support's coordinates, with the three terms of `Target` at each."""

    points: Array  # (n, q)
    terms: Array  # (n, 3)

    def take(self, rows: Array) -> "Particles":
        """Select rows."""
        return Particles(self.points[rows], self.terms[rows])


CLOUD = np.array([1.0, 0.0, 0.0])  # These weights of the terms give the cloud alone.


def powers(temper: float) -> Array:
    """Weigh the terms for the prior times this power of the likelihood."""
    return np.array([0.0, 1.0, temper])


@dataclass(frozen=True)
class Target:
    """A prior and a likelihood, which was learned where ``cloud`` is higher than ``level``."""

    support: Support
    prior: PriorDensity
    likelihood: Callable[[Array], Array]  # Its logarithm, at points.
    cloud: Cloud
    level: float
    prior_draws: Array | None = None  # If given, the prior itself takes the cloud's term.

    def starting_from(self, draws: Callable[[], Array]) -> "Target":
        """Start from draws of the prior if it has functions, since no cloud covers a funnel."""
        return replace(self, prior_draws=draws()) if self.prior.functions else self

    def terms(self, points: Array) -> Array:
        """Return the log densities of the cloud, the walled prior and the likelihood: ``(n, 3)``.

        The nets would extrapolate freely, so the wall keeps draws near their simulations.
        """
        out, theta = np.zeros((len(points), 3)), self.support.parameters(points)
        inside = self.support.contains(theta)
        out[~inside, 1] = -np.inf
        points, theta = points[inside], theta[inside]
        height = self.cloud.height(points)
        prior, from_cloud = self.prior(theta), self.prior_draws is None
        out[inside, 0] = (
            height + self.cloud.warp.log_slope(points) if from_cloud else prior.clip(min=NOTHING)
        )
        out[inside, 1] = prior + _WALL * np.minimum(height - self.level, 0)
        out[inside, 2] = self.likelihood(self.support.coordinates(theta))
        return out

    def reaches(self, theta: Array, least: int, rng: np.random.Generator) -> Array:
        """Mark the ``(n, p)`` parameters that count as near."""
        return within_reach(self.cloud, self.level, self.support.coordinates(theta, rng), least)

    def allows(self, theta: Array) -> Array:
        """Mark the ``(n, p)`` parameters at which the prior has a density."""
        possible = self.support.contains(theta)
        possible[possible] = self.prior(theta[possible]) > -np.inf
        return possible

    def is_at_wall(self, points: Array) -> bool:
        """Tell whether draws press on the edge of the region, so that it may have cut them off."""
        return bool(np.mean(self.cloud.height(points) < self.level) > _MAX_SHARE_AT_WALL)

    def start(self, n: int, rng: np.random.Generator) -> Particles:
        """Draw from the cloud, where the prior allows."""
        if self.prior_draws is not None:
            points = self.support.coordinates(self.prior_draws, rng)
            return Particles(points, self.terms(points)).take(np.arange(n) % len(points))
        kept, n_kept = [], 0
        for _ in range(1000):
            points = self.cloud.sample(n, rng)
            terms = self.terms(points)
            kept.append(Particles(points, terms).take(terms[:, 1] > -np.inf))
            if (n_kept := n_kept + len(kept[-1].points)) >= n:
                return Particles(*(np.concatenate(parts)[:n] for parts in zip(*kept, strict=True)))
        raise ValueError("The simulations lie almost wholly outside the prior's support.")


def within_reach(cloud: Cloud, level: float, points: Array, least: int) -> Array:
    """Mark the points up to a little past the wall, or else the ``least`` highest."""
    heights = cloud.height(points)
    return heights >= min(level - _PAST_THE_WALL, np.sort(heights)[-least:][0])


class Stage(NamedTuple):
    """Particles part of the way between two weightings of the terms."""

    particles: Particles
    cloud: Cloud  # Fitted to them.
    done: float  # From 0 to 1.
    divergence: float  # Kullback and Leibler's, from where they began.


def stages(
    particles: Particles,
    target: Target,
    start: Array,
    end: Array,
    rng: np.random.Generator,
    mixing: Mixing = ROUGH,
) -> Iterator[Stage]:
    """Carry particles between two weightings of the terms, halving their effective size a step."""
    done = divergence = 0.0
    for count in range(1, _MAX_TEMPERATURES + 1):
        gains = particles.terms @ (end - start)
        gains -= gains.max()
        step = _longest_step(gains, 1 - done) if count < _MAX_TEMPERATURES else 1 - done
        edges = np.exp(step * gains).cumsum()
        places = (np.arange(len(edges)) + rng.random()) * (edges[-1] / len(edges))
        chosen = edges[:-1].searchsorted(places, "right")
        divergence += (done + step) * gains[chosen].mean() - done * gains.mean()
        divergence -= np.log(edges[-1] / len(edges))
        particles, done = particles.take(chosen), 1.0 if step == 1 - done else done + step
        cloud = Cloud.fit(particles.points, target.support, rng)
        weights = (1 - done) * start + done * end
        particles = _mover(particles.points, target, weights, cloud, mixing, rng)(particles)
        yield Stage(particles, cloud, done, divergence)
        if done == 1:
            return


def anneal(
    particles: Particles, target: Target, start: Array, end: Array, rng: np.random.Generator
) -> tuple[Particles, Cloud]:
    """Go through all the `stages`."""
    last = collections.deque(stages(particles, target, start, end, rng), maxlen=1)[0]
    return last.particles, last.cloud


def _longest_step(gains: Array, most: float) -> float:
    def keeps_half(step: float) -> bool:
        weights = np.exp(step * gains)
        return bool(weights.sum() ** 2 >= len(gains) / 2 * (weights @ weights))

    low, high = np.log(1e-250), np.log(most)
    if keeps_half(most):
        return most
    for _ in range(14):
        middle = (low + high) / 2
        low, high = (middle, high) if keeps_half(np.exp(middle)) else (low, middle)
    return float(np.exp(low))


def draw(
    points: Array,
    target: Target,
    weights: Array,
    cloud: Cloud,
    n: int,
    mixing: Mixing,
    rng: np.random.Generator,
) -> Array:
    """Turn ``(m, q)`` draws into any number of new ones, in random order."""
    parents, out = np.resize(rng.permutation(len(points)), n), np.empty((n, points.shape[1]))
    mover = _mover(points, target, weights, cloud, mixing, rng)
    step = min(_POINTS_PER_CHUNK, _VALUES_PER_CHUNK // points.shape[1])
    for first in range(0, n, step):
        used, copies = np.unique(parents[first : first + step], return_inverse=True)
        particles = Particles(points[used], target.terms(points[used])).take(copies)
        out[first : first + step] = mover(particles).points
    return out


def _mover(
    points: Array,
    target: Target,
    weights: Array,
    cloud: Cloud,
    mixing: Mixing,
    rng: np.random.Generator,
) -> Callable[[Particles], Particles]:
    """Prepare `move` for particles like these points, in the coordinates that suit the prior."""
    priors = tuple(each for each in target.prior.functions if isinstance(each, Dependent))
    if not priors:
        return lambda particles: move(particles, target.terms, weights, cloud, mixing, rng)
    change, densities = Decentred.best(points, target.support, priors), np.array([1, 1, 0])
    own = Cloud.fit(change.forward(points)[0], change.box, rng, _GAIN_TO_BEND)

    def terms(moved: Array) -> Array:
        points, log_slopes = change.backward(moved)
        lost = ~np.isfinite(log_slopes)
        points[lost], log_slopes[lost] = np.nan, 0
        return target.terms(points) + np.outer(log_slopes, densities)

    def mover(particles: Particles) -> Particles:
        moved, log_slopes = change.forward(particles.points)
        start = Particles(moved, particles.terms + np.outer(log_slopes, densities))
        end = move(start, terms, weights, own, mixing, rng)
        points, log_slopes = change.backward(end.points)
        return Particles(points, end.terms - np.outer(log_slopes, densities))

    return mover


def move(
    particles: Particles,
    terms_at: Callable[[Array], Array],
    weights: Array,
    cloud: Cloud,
    mixing: Mixing,
    rng: np.random.Generator,
) -> Particles:
    """Take Metropolis steps until the particles have mixed.

    A step is a fresh draw from the cloud, which can jump between modes, or a partial one within
    the particle's own component. Both leave the cloud unchanged, so one ratio judges them.
    """
    points, terms = particles.points.copy(), particles.terms.copy()
    white = cloud.whiten(points)
    shares, height = cloud.shares(white)
    excess = terms @ weights - height - cloud.warp.log_slope(points)
    correlations, reach, fresh_share = np.ones(len(points)), 0.7, 0.5  # The last two adapt.
    mixture, shares = (cloud.weights, cloud.means, cloud.factors), np.ascontiguousarray(shares)
    for sweep in range(4 * _MAX_SWEEPS):
        rows = np.arange(len(points))
        if correlations.mean() <= mixing.correlation or sweep >= _MAX_SWEEPS:
            rows = rows[correlations == 1]
            if not mixing.moves_all or not len(rows):
                break
        n = len(rows)
        fresh, picks = rng.random(n) < fresh_share, rng.random(n)
        size = np.where(fresh, 1, np.minimum(reach * np.exp(rng.uniform(-0.7, 0.7, n)), 1))
        own = (white, shares) if n == len(points) else (white[:, rows], shares[:, rows])
        trial = propose_steps(
            *own, mixture, fresh, size, picks, rng.standard_normal((n, len(white)))
        )
        tried, (trial_shares, height) = cloud.restore(trial), cloud.shares(trial)
        trial_terms = terms_at(tried)
        trial_excess = trial_terms @ weights - height - cloud.warp.log_slope(tried)
        taken = trial_excess > excess[rows] - rng.standard_exponential(n)
        rows = rows[taken]
        points[rows], terms[rows], excess[rows] = (
            tried[taken],
            trial_terms[taken],
            trial_excess[taken],
        )
        white[:, rows], shares[:, rows] = trial[:, taken], trial_shares[:, taken]
        correlations[rows] *= np.minimum(np.sqrt(1 - size[taken] ** 2), 1 - 1e-12)
        rates = [(taken[kind].sum() + 0.35) / (kind.sum() + 1) for kind in (fresh, ~fresh)]
        reach = min(reach * np.exp(2 * (rates[1] - _WANTED_ACCEPTANCE)), 2.0)
        fresh_share = float(np.clip(4 * rates[0], 0.15, 0.9))
    return Particles(points, terms)
