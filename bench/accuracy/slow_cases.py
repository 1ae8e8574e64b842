"""Models whose simulator has no noise of its own, with their data and exact draws."""

import numpy as np
from numba import njit
from numpy.random import Generator
from scipy import special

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


def absorption(case: Case) -> Case:
    """Split that case likewise. It had no part in designing the emulator."""
    simulate = case.model.simulate
    model = fm.Model(
        lambda theta, rng: simulate(theta * [1, 1, 1, 0], np.random.default_rng(0)),
        case.model.prior,
        noise=lambda theta, rng, levels: (
            levels * np.exp(theta[3] * rng.standard_normal(levels.shape))
        ),
    )
    return Case(model, case.data, lambda: case.exact)


_TIMES = np.linspace(0.25, 10, 40)


def _swing(theta: Array) -> Array:
    amplitude, frequency, damping = np.moveaxis(theta[..., :3, None], -2, 0)
    return amplitude * np.exp(-damping * _TIMES) * np.cos(frequency * _TIMES)


def spring() -> Case:
    """A damped spring with Student noise, whose frequency has side peaks. Nor had this a part."""
    prior = {"amplitude": (0.2, 3), "frequency": (0.5, 5), "damping": (0, 1), "sd": (0.02, 0.5)}
    rng = np.random.default_rng(0)
    data = _swing(np.array([1.5, 2.7, 0.2])) + 0.15 * rng.standard_t(5, len(_TIMES))

    def draw() -> Array:
        theta = rng.uniform([0.9, 2.55, 0.08, 0.06], [2.2, 2.85, 0.36, 0.33], (600_000, 4))
        squares = np.square((data - _swing(theta)) / theta[:, 3:])
        logs = -3 * np.log1p(squares / 5).sum(axis=1) - len(data) * np.log(theta[:, 3])
        return rng.choice(theta, 10_000, p=special.softmax(logs))

    def noise(theta: Array, rng: Generator, curve: Array) -> Array:
        return curve + theta[3] * rng.standard_t(5, len(curve))

    return Case(fm.Model(lambda theta, rng: _swing(theta), prior, noise=noise), data, draw)
