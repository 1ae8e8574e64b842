"""Small models that several test files share."""

import numpy as np
from numba import njit

import fastmeta as fm

NORMAL_PRIOR = {"mu": (-5, 5), "sigma": (0.1, 3)}


@njit
def normal_sample(theta, rng):
    return rng.normal(theta[0], theta[1], 50)


@njit
def mean_and_sd(values):
    return np.array([values.mean(), values.std()])


@njit
def noisy_theta(theta, rng):
    return theta + rng.normal(0, 0.1, len(theta))


def normal(**options):
    return fm.Model(normal_sample, NORMAL_PRIOR, **{"statistics": mean_and_sd, **options})


def simulate(model, n, seed=1):
    rng = np.random.default_rng(seed)
    theta = model.sample_prior(n, rng)
    return theta, np.array([model.simulate(row, rng) for row in theta])


def bits(estimate):
    parts = estimate.mean, estimate.sd, estimate.interval(), estimate.sample(20, 0)
    return b"".join(np.asarray(part).tobytes() for part in (*parts, estimate.fit_p_value))
