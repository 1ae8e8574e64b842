"""Drawing a round's posterior from its pooled likelihood, through an emulator where one serves."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from fastmeta._inference.campaign.neighbourhood import Neighbourhood, Reach
from fastmeta._inference.density.pooled import Pooled
from fastmeta._inference.density.values.emulator import Emulator, Survey, emulate, is_dear
from fastmeta._inference.density.values.likelihood import ValueLikelihood
from fastmeta._inference.model.prior_density import PriorDensity
from fastmeta._inference.posterior.sampled import Sampled
from fastmeta._inference.posterior.sampler import CLOUD, Target, anneal, draw, powers
from fastmeta._typing import Array

N_PARTICLES = 2000
_N_SCOUTS, _SPREADS_OF_SCOUTS = 10_000, (1.5, 2.5)
_N_CONFIRMING = 300


class Drawing(NamedTuple):
    """A posterior, and the wider region in which the next round simulates."""

    posterior: Sampled
    reach: Reach
    tempered: Array

    def propose(self, n: int, rng: Generator) -> Array:
        """Draw ``(n, p)`` parameters from that region."""
        target, (points, cloud, _) = self.posterior.target, self.reach
        return target.support.parameters(draw(points, target, self.tempered, cloud, n, 0.5, rng))


def draw_posterior(
    near: Neighbourhood,
    prior: PriorDensity,
    pooled: Pooled,
    temper: float,
    from_prior: Callable[[int, Generator], Array],
    rng: Generator,
) -> Drawing:
    """Anneal from the region, by way of the likelihood to the power ``temper``."""

    def sample(likelihood: Pooled) -> Drawing:
        target = Target(near.support, prior, likelihood, near.reach.cloud, near.reach.level)
        opened, tempered = (
            target.starting_from(lambda: from_prior(N_PARTICLES, rng)),
            powers(temper),
        )
        particles, cloud = anneal(opened.start(N_PARTICLES, rng), opened, CLOUD, tempered, rng)
        annealed, around = anneal(particles, opened, tempered, powers(1), rng)
        posterior = Sampled(target, annealed.points[rng.permutation(N_PARTICLES)], around)
        return Drawing(posterior, Reach.of(particles.points, cloud), tempered)

    first, *others = pooled.factors
    if isinstance(first, ValueLikelihood) and is_dear(first):
        exact, n = replace(first, trust=1.0), len(near.rows)
        if emulator := emulate(exact, n, _survey(near, prior, rng), rng):
            drawing = sample(Pooled((replace(emulator, trust=first.trust), *others)))
            # The sampler may have found a false peak that the survey missed.
            points = near.unspread(drawing.posterior.points[:_N_CONFIRMING])
            if emulator.matches(points, exact(points), n):
                return drawing
    return sample(pooled)


def _survey(near: Neighbourhood, prior: PriorDensity, rng: Generator) -> Survey:
    points, cloud, level = near.reach

    def from_emulator(emulator: Emulator, n: int) -> Array:
        target = Target(near.support, prior, emulator, cloud, level)
        return near.unspread(anneal(target.start(n, rng), target, CLOUD, powers(1), rng)[0].points)

    wider = (replace(cloud, factors=spread * cloud.factors) for spread in _SPREADS_OF_SCOUTS)
    scouts = np.vstack([each.sample(_N_SCOUTS, rng) for each in wider])
    heights = cloud.height(scouts)
    scouts = scouts[(level - 2 < heights) & (heights < np.quantile(cloud.height(points), 0.05))]
    scouts = rng.permutation(scouts[near.support.contains(near.support.parameters(scouts))])
    return Survey(near.unspread(points), near.unspread(scouts), from_emulator)
