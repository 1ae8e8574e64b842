"""Compressing statistics of which few matter."""

import numpy as np

from fastmeta._inference.summaries.compression import compress


def prediction(values, theta, rng):
    return compress(values, theta, theta, rng, curved=True)[:, 0]


def test_a_noisy_copy_never_takes_the_place_of_the_plain_statistic():
    for seed in range(8):
        rng = np.random.default_rng(seed)
        theta = rng.normal(size=(1000, 1))
        plain = rng.normal(theta, 0.6)
        errors = 0.05 * rng.normal(size=(1000, 8))
        found = prediction(np.hstack([plain, plain + errors]), theta, rng)
        columns = np.hstack([np.ones_like(plain), plain, errors])
        slopes = np.linalg.lstsq(columns, found)[0]
        assert np.max(slopes[2:] / slopes[1]) < 0.5


def test_two_statistics_tell_by_how_far_they_disagree():
    rng = np.random.default_rng(0)
    level, noise = rng.normal(size=(2, 4000, 1))
    gap = 0.1 * rng.normal(size=(4000, 1))
    theta = np.hstack([level, ((gap / 0.1) ** 2 - 1 + 0.3 * noise) / 1.45])
    values = np.hstack([level + gap, level - gap, rng.normal(size=(4000, 30))])
    columns = np.hstack([np.ones_like(level), compress(values, theta, theta, rng, curved=True)])
    left = theta[:, 1] - columns @ np.linalg.lstsq(columns, theta[:, 1])[0]
    assert left.var() < 0.15 * theta[:, 1].var()
