"""Small problems on which fixed summary statistics lose what matters."""

import numpy as np
from numba import njit
from numpy.random import Generator, default_rng
from scipy import stats

import fastmeta as fm
from bench.real_data.case import Array, Case
from bench.real_data.exact import by_metropolis, draws_from_grid
from bench.real_data.structured import change_point, decisions, simulate_decisions


@njit
def _simulate_cauchy(theta: Array, rng: Generator) -> Array:
    return theta[0] + rng.standard_cauchy(5)


def cauchy() -> Case:
    """Two pairs of values and an outlier, which give the location two modes."""
    values, grid = np.array([-4, -4.3, 4, 4.5, 300]), np.linspace(-10, 10, 20_001)[:, None]

    def draw() -> Array:
        return draws_from_grid(grid, stats.cauchy.logpdf(values - grid).sum(1), default_rng(0))

    model = fm.Model(_simulate_cauchy, {"location": (-10, 10)})
    return Case(model, values, draw, mode_edges=(-2, 2))


@njit
def _simulate_table(theta: Array, rng: Generator) -> Array:
    return theta[0] + theta[1] * rng.standard_normal((50, 37))


def table() -> Case:
    """Independent normal values, in a table with many columns."""
    truth = 1.0, 2.0
    values = _simulate_table(np.array(truth), default_rng(0))

    def log_likelihood(theta: Array) -> float:
        mean, sigma = theta
        return -values.size * (np.log(sigma) + np.mean((values - mean) ** 2) / 2 / sigma**2)

    model = fm.Model(_simulate_table, {"mean": (-5, 5), "sigma": (0.1, 5)})
    return by_metropolis(model, values, log_likelihood, truth)


def _signed(trials: Array) -> Array:
    return np.where(trials[:, 1] > 0, trials[:, 0], -trials[:, 0])


def signed_times() -> Case:
    """The trials of `decisions` in one column, with the choice as the sign of the time."""
    two_columns = decisions()

    def simulate(theta: Array, rng: Generator) -> Array:
        return _signed(simulate_decisions(theta, rng))

    model = fm.Model(simulate, dict(two_columns.model.prior))
    return Case(model, _signed(two_columns.data), two_columns.draw_exact)


@njit
def _simulate_sales(theta: Array, rng: Generator) -> Array:
    chances, log_prices, sigma = theta[:2], theta[2:4], theta[4]
    spent = np.zeros((2000, 2))
    for visitor in range(len(spent)):
        for arm in range(2):
            if rng.random() < chances[arm]:
                spent[visitor, arm] = rng.lognormal(log_prices[arm], sigma)
    return spent


def sales() -> Case:
    """What 2,000 visitors spend in each arm of an experiment. About 97% buy nothing."""
    truth = 0.028, 0.032, 3.5, 3.7, 1.0
    spent = _simulate_sales(np.array(truth), default_rng(0))
    n_buyers, arms, log_spent = (spent > 0).sum(0), np.nonzero(spent)[1], np.log(spent[spent > 0])

    def log_likelihood(theta: Array) -> float:
        chances, log_prices, sigma = theta[:2], theta[2:4], theta[4]
        buying = n_buyers @ np.log(chances) + (len(spent) - n_buyers) @ np.log1p(-chances)
        return buying - np.sum(np.log(sigma) + (log_spent - log_prices[arms]) ** 2 / 2 / sigma**2)

    prior = dict.fromkeys(["chance_a", "chance_b"], (0.001, 0.2))
    prior |= dict.fromkeys(["log_price_a", "log_price_b"], (0, 7)) | {"sigma": (0.1, 3)}
    return by_metropolis(fm.Model(_simulate_sales, prior), spent, log_likelihood, truth)


def changing_rate() -> Case:
    """A hundred counts, whose rate goes from 3 to 6 at time 62."""
    times = np.arange(100)
    counts = default_rng(0).poisson(np.where(times < 62, 3, 6)).astype(float)
    return change_point(counts, times, "change", (0.1, 20))
