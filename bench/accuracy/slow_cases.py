"""Models whose simulator has no noise of its own, with their data and exact draws."""

import numpy as np
from numba import njit
from numpy.random import Generator

import fastmeta as fm
from bench.accuracy import influenza as sir
from bench.real_data import published
from bench.real_data.case import Array, Case


def _epidemic(theta: Array, rng: Generator) -> Array:
    return sir.infected(theta[0], theta[1], 1)


def _counts(theta: Array, rng: Generator, infected: Array) -> Array:
    dispersion = max(theta[2], 1e-12)
    return rng.poisson(rng.gamma(1 / dispersion, dispersion * infected))


def influenza() -> Case:
    """The SIR equations, with negative binomial counts as the noise."""
    counts = fm.examples.INFLUENZA_COUNTS

    def draw() -> Array:
        grid, weights = sir.exact_grid(counts)
        points, rng = grid.reshape(-1, 3), np.random.default_rng(0)
        steps = [np.diff(np.unique(axis))[0] for axis in points.T]
        return (
            rng.choice(points, 10_000, p=weights.ravel())
            + rng.uniform(-0.5, 0.5, (10_000, 3)) * steps
        )

    return Case(fm.Model(_epidemic, fm.examples.influenza().prior, noise=_counts), counts, draw)


@njit
def _populations(theta: Array, rng: Generator) -> Array:
    exact = theta.copy()
    exact[6:] = 0
    return published._simulate_lynx_hare(exact, rng)


def _pelts(theta: Array, rng: Generator, populations: Array) -> Array:
    return populations * np.exp(theta[6:] * rng.standard_normal(populations.shape))


def lynx_hare(case: Case) -> Case:
    """Split the case of that name into its equations and their lognormal noise."""
    return Case(
        fm.Model(_populations, case.model.prior, noise=_pelts), case.data, lambda: case.exact
    )
