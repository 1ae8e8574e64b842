"""Three standard problems of simulation-based inference, with their textbook statistics."""

import math

import numpy as np

from fastmeta._inference.model.model import Model
from fastmeta._inference.model.statistics_spec import StatisticsSpec
from fastmeta._kernels.machinery.compile import kernel
from fastmeta._typing import Array


def g_and_k(statistics: StatisticsSpec = "textbook") -> Model:
    """Build the g-and-k distribution: A + B(1 + 0.8 tanh(gz/2))(1 + z²)ᵏz, with z ~ N(0, 1).

    Parameters
    ----------
    statistics : str or callable, default="textbook"
        ``"textbook"`` is the seven octiles. Anything else goes to `Model`.

    Returns
    -------
    Model
        ``A``, ``B``, ``g`` and ``k`` are uniform on (0, 10). A data set has shape (1000,).
    """
    prior = dict.fromkeys(("A", "B", "g", "k"), (0, 10))
    chosen = octiles if statistics == "textbook" else statistics
    return Model(_simulate_g_and_k, prior, statistics=chosen)


def ma2(statistics: StatisticsSpec = "textbook") -> Model:
    """Build the moving average eₜ + θ₁eₜ₋₁ + θ₂eₜ₋₂, with e ~ N(0, 1).

    Parameters
    ----------
    statistics : str or callable, default="textbook"
        ``"textbook"`` is the autocovariances at lags 0 to 2. Anything else goes to `Model`.

    Returns
    -------
    Model
        ``theta1`` and ``theta2`` are uniform on the triangle with corners (−2, 1), (2, 1) and
        (0, −1). A data set has shape (100,).
    """
    prior = {"theta1": (-2, 2), "theta2": (-1, 1)}
    chosen = autocovariances if statistics == "textbook" else statistics
    return Model(_simulate_ma2, prior, statistics=chosen, constraint=_is_invertible)


def ricker(statistics: StatisticsSpec = "textbook") -> Model:
    """Build the Ricker map N′ = rN exp(−N + σe), seen as Poisson(φN) counts after 50 steps.

    Parameters
    ----------
    statistics : str or callable, default="textbook"
        ``"textbook"`` is the mean, the number of zeros, the autocovariances at lags 0 to 5, the
        regression of y′^0.3 on y^0.3 and y^0.6, log(1 + max) and the sd of y^0.3. Anything else
        goes to `Model`.

    Returns
    -------
    Model
        ``log_r`` is uniform on (3, 5), ``sigma`` on (0, 0.6) and ``phi`` on (5, 15). A data set has
        shape (50,).
    """
    prior = {"log_r": (3, 5), "sigma": (0, 0.6), "phi": (5, 15)}
    chosen = ricker_statistics if statistics == "textbook" else statistics
    return Model(_simulate_ricker, prior, statistics=chosen)


@kernel
def _simulate_g_and_k(theta: Array, rng: np.random.Generator) -> Array:
    a, b, g, k = theta[0], theta[1], theta[2], theta[3]
    values = np.empty(1000)
    for i in range(len(values)):
        z = rng.standard_normal()
        skew = 1 - 2 / (1 + math.exp(g * z))  # tanh(gz/2), in half the time.
        values[i] = a + b * (1 + 0.8 * skew) * math.exp(k * math.log(1 + z * z)) * z
    return values


def octiles(values: Array) -> Array:
    """Interpolate the sorted values. This is plain NumPy, whose sort beats Numba's."""
    places = np.arange(1, 8) / 8 * (len(values) - 1)
    return np.interp(places, np.arange(len(values)), np.sort(values))


@kernel
def _simulate_ma2(theta: Array, rng: np.random.Generator) -> Array:
    series = np.empty(100)
    earlier, last = rng.standard_normal(), rng.standard_normal()
    for t in range(len(series)):
        noise = rng.standard_normal()
        series[t] = noise + theta[0] * last + theta[1] * earlier
        earlier, last = last, noise
    return series


@kernel
def _is_invertible(theta: Array) -> bool:
    return abs(theta[0]) <= 1 + theta[1]


@kernel
def autocovariances(series: Array) -> Array:
    """Average the lagged products about a mean of zero."""
    return np.array([_lagged_product(series, lag) for lag in range(3)])


@kernel
def _lagged_product(series: Array, lag: int) -> float:
    total = 0.0
    for t in range(len(series) - lag):
        total += series[t] * series[t + lag]
    return total / len(series)


@kernel
def _simulate_ricker(theta: Array, rng: np.random.Generator) -> Array:
    counts = np.empty(50)
    log_population = 0.0
    for t in range(-50, len(counts)):
        log_population += theta[0] - math.exp(log_population) + theta[1] * rng.standard_normal()
        if t >= 0:
            counts[t] = rng.poisson(theta[2] * math.exp(log_population))
    return counts


@kernel
def ricker_statistics(counts: Array) -> Array:
    """Compute the twelve statistics that `ricker` lists."""
    out = np.zeros(12)
    out[0], out[1] = counts.mean(), (counts == 0).sum()
    centred, power = counts - out[0], counts**0.3
    for lag in range(6):
        out[2 + lag] = _lagged_product(centred, lag)
    now, following = power[:-1], power[1:]
    squares = now * now
    s2, s3, s4 = squares.sum(), (now * squares).sum(), (squares * squares).sum()
    linear, square = (now * following).sum(), (squares * following).sum()
    determinant = s2 * s4 - s3 * s3
    if determinant > 1e-9 * s2 * s4:
        out[8] = (s4 * linear - s3 * square) / determinant
        out[9] = (s2 * square - s3 * linear) / determinant
    out[10], out[11] = math.log1p(counts.max()), power.std()
    return out
