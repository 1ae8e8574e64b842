"""The benchmark models, simulations from them by a plain loop, and a fit that prints nothing."""

import warnings
from typing import Any

import numpy as np
from numba import njit

import fastmeta as fm

TASKS = {"g-and-k": fm.examples.g_and_k, "MA(2)": fm.examples.ma2, "Ricker": fm.examples.ricker}


def simulate(model: fm.Model, n: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return ``(n, p)`` draws from the prior, and a data set for each."""
    rng = np.random.default_rng(seed)
    theta = model.sample_prior(n, rng)
    return theta, np.array([model.simulate(row, rng) for row in theta])


def simulate_statistics(model: fm.Model, n: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return draws from the prior, and the model's own statistics of each data set."""
    theta, data = simulate(model, n, seed)
    return theta, np.array([model.statistics(dataset) for dataset in data])


@njit
def _normal_sample(theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    values = rng.normal(theta[0], theta[1], 30)
    return np.array([values.mean(), values.std()])


def cheap_model() -> fm.Model:
    """Build a model of the mean and sd of 30 normal values, for checks that refine many times."""
    return fm.Model(_normal_sample, {"mu": (-10, 10), "sigma": (0.1, 3)}, statistics="raw")


def quiet_fit(model: fm.Model, data: Any, n_simulations: int, seed: int) -> fm.Estimate:
    with warnings.catch_warnings(action="ignore"):
        return fm.fit(model, data, n_simulations=n_simulations, random_state=seed, progress=False)
