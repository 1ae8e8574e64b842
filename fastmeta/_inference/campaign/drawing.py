"""Drawing a round's posterior from its pooled likelihood, through an emulator where one serves."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from fastmeta._inference.campaign.neighbourhood import Neighbourhood, Reach
from fastmeta._inference.density.pooled import Pooled
from fastmeta._inference.density.values.emulator import Emulator, TrialPoints, emulate, is_costly
from fastmeta._inference.density.values.likelihood import ValueLikelihood
from fastmeta._inference.model.prior_density import PriorDensity
from fastmeta._inference.model.support import Support
from fastmeta._inference.posterior.normal_guide import draw_with_guide, has_many_parameters, widened
from fastmeta._inference.posterior.sampled import SampledPosterior
from fastmeta._inference.posterior.sampler import (
    BRIEF,
    CLOUD,
    Target,
    anneal,
    draw,
    powers,
)
from fastmeta._typing import Array

N_PARTICLES = 2000
# Scouts look for false peaks of an emulator just outside the region.
_N_SCOUTS, _SPREADS_OF_SCOUTS = 10_000, (1.5, 2.5)
_N_CONFIRMING = 300
# Proposals follow the prior times a power of the likelihood, which keeps tails and small modes. It
# rises between these numbers of parameters, since wide proposals in many seldom reach the bulk.
_TEMPER = (5, 10), (0.35, 0.5)


def temper_for(support: Support) -> float:
    """Return the power of the likelihood that the proposals follow."""
    return float(np.interp(len(support.low), *_TEMPER))


def draw_posterior(
    near: Neighbourhood,
    prior: PriorDensity,
    pooled: Pooled,
    from_prior: Callable[[int, Generator], Array],
    rng: Generator,
) -> tuple[SampledPosterior, Reach]:
    """Anneal from the region to the posterior. A stop on the way gives the next, wider region."""
    if has_many_parameters(near.support, prior) and (found := _guided(near, prior, pooled, rng)):
        return found
    tempered = powers(temper_for(near.support))

    def sample(likelihood: Pooled) -> tuple[SampledPosterior, Reach]:
        target = Target(near.support, prior, likelihood, near.reach.cloud, near.reach.level)
        opened = target.starting_from(lambda: from_prior(N_PARTICLES, rng))
        wider, cloud = anneal(opened.start(N_PARTICLES, rng), opened, CLOUD, tempered, rng)
        final, around = anneal(wider, opened, tempered, powers(1), rng)

        def propose(n: int, rng: Generator) -> Array:
            points = draw(wider.points, target, tempered, cloud, n, BRIEF, rng)
            return target.support.parameters(points)

        posterior = SampledPosterior(target, final.points[rng.permutation(N_PARTICLES)], around)
        return posterior, Reach.of(wider.points, cloud, propose)

    first, *others = pooled.factors
    if isinstance(first, ValueLikelihood) and is_costly(first):
        exact, n = replace(first, trust=1.0), len(near.rows)
        if emulator := emulate(exact, n, _trial_points(near, prior, rng), rng):
            posterior, reach = sample(Pooled((replace(emulator, trust=first.trust), *others)))
            # The sampler may have found a false peak that the survey missed.
            points = near.unspread(posterior.points[:_N_CONFIRMING])
            if emulator.matches(points, exact(points), n):
                return posterior, reach
    return sample(pooled)


def _guided(
    near: Neighbourhood, prior: PriorDensity, pooled: Pooled, rng: Generator
) -> tuple[SampledPosterior, Reach] | None:
    target = Target(near.support, prior, pooled, near.reach.cloud, near.reach.level)
    if (found := draw_with_guide(target, N_PARTICLES, rng)) is None:
        return None
    drawn, guide = found
    cloud, draw_points = widened(guide, target, temper_for(near.support) ** -0.5)

    def propose(n: int, rng: Generator) -> Array:
        return target.support.parameters(draw_points(n, rng))  # Naming `near` would keep its bank.

    reach = Reach.of(draw_points(N_PARTICLES, rng), cloud, propose)
    return SampledPosterior(target, drawn.points, guide), reach


def _trial_points(near: Neighbourhood, prior: PriorDensity, rng: Generator) -> TrialPoints:
    points, cloud, level, _ = near.reach

    def from_emulator(emulator: Emulator, n: int) -> Array:
        target = Target(near.support, prior, emulator, cloud, level)
        return near.unspread(anneal(target.start(n, rng), target, CLOUD, powers(1), rng)[0].points)

    wider = (replace(cloud, factors=spread * cloud.factors) for spread in _SPREADS_OF_SCOUTS)
    scouts = np.vstack([each.sample(_N_SCOUTS, rng) for each in wider])
    heights = cloud.height(scouts)
    scouts = scouts[(level - 2 < heights) & (heights < np.quantile(cloud.height(points), 0.05))]
    scouts = rng.permutation(scouts[near.support.contains(near.support.parameters(scouts))])
    return TrialPoints(near.unspread(points), near.unspread(scouts), from_emulator)
