"""The sampler, given an exact likelihood."""

import numpy as np
import pytest

from bench.accuracy import real_models
from fastmeta._inference.model.cloud import Cloud
from fastmeta._inference.model.prior_density import PriorDensity
from fastmeta._inference.posterior.sampler import CLOUD, INDEPENDENT, Target, anneal, draw, powers


def test_the_spread_of_thirty_groups_keeps_its_upper_tail():
    rng = np.random.default_rng(0)
    errors, effects = np.ones(30), rng.normal(2, 2.2, 30)
    prior = real_models.hierarchy(errors)._prior
    target = Target(
        prior.support,
        PriorDensity.of(prior, rng),
        lambda points: -np.square(points[:, 2:] - effects).sum(axis=1) / 2,
        Cloud.fit(prior.sample(2000, rng), prior.support, rng),
        -1e9,
    ).starting_from(lambda: prior.sample(2000, rng))
    particles, cloud = anneal(target.start(2000, rng), target, CLOUD, powers(1), rng)
    draws = draw(particles.points, target, powers(1), cloud, 16_000, INDEPENDENT, rng)
    exact = real_models.exact_hierarchy(errors, effects)[1]
    assert draws[:, 1].std() == pytest.approx(exact[1], rel=0.04)
