import itertools

import numpy as np

import fastmeta as fm
from fastmeta._inference.model.cloud import Cloud
from tests import models


def test_a_component_seldom_straddles_two_modes():
    support = fm.Model(models.noisy_theta, dict.fromkeys("abcde", (-3, 3)))._prior.support
    modes = np.array([[0, 0, c, d, 0] for c, d in itertools.product([-2, 2], repeat=2)])
    n_parted = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        points = np.repeat(modes, 250, axis=0) + rng.normal(0, 0.1, (1000, 5))
        cloud = Cloud.fit(points, support, rng)
        owners = cloud.shares(cloud.whiten(points))[0][:-1].argmax(axis=0).reshape(4, -1)
        n_parted += sum(len(set(each)) for each in owners) == len(np.unique(owners))
    assert n_parted >= 38  # One start alone parts about 8.
