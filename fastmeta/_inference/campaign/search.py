"""The search that crosses a wide prior, before any round can give a posterior.

Across a wide region a learned likelihood is rough, and its peak may be many of its own widths from
the true one. So the particles go only part of the way towards it, and are then blurred.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator, SeedSequence
from scipy.special import gammaln

from fastmeta._inference.campaign.drawing import temper_for
from fastmeta._inference.campaign.neighbourhood import Neighbourhood, Reach
from fastmeta._inference.campaign.progress import Progress
from fastmeta._inference.density.features import Features
from fastmeta._inference.density.of_summaries import fit_success
from fastmeta._inference.density.values.likelihood import NO_NET, ValueLikelihood
from fastmeta._inference.density.values.training import Effort
from fastmeta._inference.model.cloud import Cloud
from fastmeta._inference.model.prior_density import PriorDensity
from fastmeta._inference.posterior.sampler import BRIEF, CLOUD, Target, powers, stages
from fastmeta._inference.summaries.candidates import Candidate
from fastmeta._inference.summaries.weighing import earned_trust
from fastmeta._runs.seeds import child, stream
from fastmeta._typing import Array

_N_PARTICLES, _N_BLURRED = 600, 2000
_MAX_SHRINKING = 3.0  # Of the region's width in any direction, in one round.
_NATS_PER_PARAMETER = 0.8  # Of the divergence in one round. It is that of a region half as wide.
_MOMENTUM = 0.5  # The sd of the blur along the last step, as a share of that step.
_TRAINING_STEPS, _MAX_ROWS, _MAX_HELD_OUT = 700, 2000, 100
_MAX_SCORED_BY_THE_NET = 256  # Positions. They locate θ well enough for a wide region.
# That share is small enough not to widen the tempered posterior, once the region has reached it.
_DEGREES_OF_FREEDOM, _LOG_SHARE_OF_LARGER_NOISE = 2, -15.0
_LEAST_TRUST = 0.5  # A likelihood that earns as much is at most 1.4 times too narrow.
_PATIENCE = 3  # Steps of the search that neither narrow the region nor earn trust.
_ROWS_TO_GO_ON = 1500  # With so many in the new region, the next step needs no new simulations.
_MAX_FREE_STEPS = 30
_TRIES_TO_STAY_IN_THE_PRIOR = 20


class _Step(NamedTuple):
    reach: Reach
    narrowed: bool  # Whether that is a much smaller region, or another.
    is_trusted: bool  # Whether the likelihood that led there did well on held-out simulations.


@dataclass
class Search:
    """The state of the search between rounds. It is over once its ``progress`` has changed."""

    prior: PriorDensity
    progress: Progress = Progress.SEARCHING
    _n_idle: int = 0

    def advance(
        self, near: Neighbourhood, may_pause: bool, seed: SeedSequence, rng: Generator
    ) -> tuple[Neighbourhood, Reach | None]:
        """Step on while the simulations at hand allow, and return the neighbourhood reached.

        If it ``may_pause`` for more simulations and needs them, also return where to run them.
        """
        for index in range(_MAX_FREE_STEPS):
            if self.progress is not Progress.SEARCHING:
                break
            if (step := _step(near, self.prior, child(seed, index))) is None:
                break
            self._n_idle = 0 if step.narrowed else self._n_idle + 1
            if self._n_idle >= (1 if step.is_trusted else _PATIENCE):
                self.progress = Progress.ARRIVING if step.is_trusted else Progress.STALLED
            nearer = Neighbourhood.of(near.bank, step.reach, near.support, rng)
            # Another step on the same simulations would only stall again.
            is_stuck = may_pause and self.progress is Progress.SEARCHING and self._n_idle
            if len(nearer.rows) < _ROWS_TO_GO_ON or is_stuck:
                return near, step.reach if may_pause else None
            near = nearer
        return near, None


def _step(near: Neighbourhood, prior: PriorDensity, seed: SeedSequence) -> _Step | None:
    """Follow the likelihood of the values, or return None if there is none."""
    rng, support, temper = stream(seed, "search"), near.support, temper_for(near.support)
    if not near.has_values:
        return None
    near = _without_far(near)
    held_out = rng.permutation(len(near.rows))[: min(len(near.rows) // 5, _MAX_HELD_OUT)]
    effort = Effort(_TRAINING_STEPS, np.ones(len(near.rows)), is_rough=True)
    if (learned := near.fit_values(held_out, effort, rng)) is None:
        return None
    if len((density := learned.likelihood.density).weights):
        some = np.sort(rng.permutation(density.positions)[:_MAX_SCORED_BY_THE_NET])
        learned = learned.with_density(positions=some)
    trial = near.trial(held_out, learned, rng)
    trust = earned_trust(Candidate.of_values(learned, near.points, trial).table)
    success = fit_success(near.points, near.every_point[near.failed], near.features, False, seed)
    power = min(trust / temper, 1)  # One that is low already needs no tempering.

    def log_likelihood(points: Array) -> Array:
        return power * _with_larger_noise(learned.likelihood, points) + success(points)

    target = Target(support, prior, log_likelihood, near.reach.cloud, near.reach.level)
    white, step, narrowed = _move_towards(target, powers(temper), rng)
    points = _blurred(target, white, step, _N_BLURRED, rng)

    def propose(n: int, rng: np.random.Generator) -> Array:
        return support.parameters(_blurred(target, white, step, n, rng))

    reach = Reach.of(points, Cloud.fit(points, support, rng), propose)
    return _Step(reach, narrowed, trust >= _LEAST_TRUST)


def _with_larger_noise(likelihood: ValueLikelihood, points: Array) -> Array:
    """Mix the likelihood with a little of its base at any larger noise, as in Student's law.

    Far from the data, a light tail would lead to where the noise is largest, and not to where the
    mean is right.
    """
    density, present = likelihood.density, np.isfinite(likelihood.observed.centres[0])
    positions = density.positions[present[density.positions]]
    normal = replace(likelihood, density=replace(density, weights=NO_NET))(points)
    peak = -(density.base(points).log_scales[:, positions] + np.log(2 * np.pi) / 2).sum(1, float)
    half_n, half_dof = len(positions) / 2, _DEGREES_OF_FREEDOM / 2
    student = peak - (half_n + half_dof) * np.log1p(np.maximum(peak - normal, half_n) / half_dof)
    student += gammaln(half_n + half_dof) - gammaln(half_dof) - half_n * np.log(half_dof)
    own = likelihood(points) if len(density.weights) else normal
    return np.logaddexp(own, student + _LOG_SHARE_OF_LARGER_NOISE)


def _without_far(near: Neighbourhood) -> Neighbourhood:
    """Count as failures the simulations that explode, or are merely far from the data.

    The chance of that is easier to learn than their density, which would spoil the others'.
    """
    rows = near.rows[-_MAX_ROWS:]
    is_close = near.are_close(rows)
    failed = near.failed[near.failed >= rows[0]] if len(rows) < len(near.rows) else near.failed
    features = Features.fit(near.every_point[rows[is_close]], near.reach.cloud, near.support)
    failed = np.append(failed, rows[~is_close])
    return near._replace(rows=rows[is_close], failed=failed, features=features)


def _move_towards(
    target: Target, tempered: Array, rng: np.random.Generator
) -> tuple[Array, Array, bool]:
    """Return white particles, the step of their mean, and whether they narrowed or moved much."""
    cloud, start = target.cloud, target.start(_N_PARTICLES, rng)
    most = 1 + _NATS_PER_PARAMETER * start.points.shape[1]
    for stage in stages(start, target, CLOUD, tempered, rng, BRIEF):  # The blur mixes them further.
        if stage.divergence > most:
            break
    before, after = (cloud.whiten(each.points) for each in (start, stage.particles))
    covariances = (np.atleast_2d(np.cov(each)) for each in (before, after))
    ratios = np.linalg.eigvals(np.linalg.solve(*covariances))
    narrows = stage.divergence > most / 2 or ratios.real.min() < 2 / _MAX_SHRINKING**2
    return after, after.mean(axis=1) - before.mean(axis=1), bool(narrows)


def _blurred(target: Target, white: Array, step: Array, n: int, rng: np.random.Generator) -> Array:
    """Add noise with the local shape of the last region, so that modes and ridges stay apart.

    Noise along the last step keeps a region that is on its way somewhere from shrinking to a halt.
    """
    cloud, support = target.cloud, target.support
    white = white[:, np.resize(rng.permutation(white.shape[1]), n)]
    points, components = cloud.restore(white), cloud.shares(white)[0].argmax(axis=0)
    rows = np.arange(len(points))
    for _ in range(_TRIES_TO_STAY_IN_THE_PRIOR):
        noise = cloud.noise(components[rows], rng) / _MAX_SHRINKING
        noise += np.outer(step, rng.normal(0, _MOMENTUM, len(rows)))
        moved = cloud.restore(white[:, rows] + noise)
        possible = target.allows(support.parameters(moved))
        points[rows[possible]], rows = moved[possible], rows[~possible]
        if not len(rows):
            break
    return points
