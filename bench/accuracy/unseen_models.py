"""Four more models. Only the mixture had a part in designing the built-in statistics."""

import math

import numpy as np
from numba import njit

import fastmeta as fm

Array = np.ndarray


@njit
def simulate_queue(theta: Array, rng: np.random.Generator) -> Array:
    """Return 50 times between departures from an M/G/1 queue with uniform service."""
    gaps, arrival, departure = np.empty(50), 0.0, 0.0
    for i in range(len(gaps)):
        arrival += rng.exponential(1 / theta[2])
        gaps[i] = theta[0] + theta[1] * rng.random() + max(0.0, arrival - departure)
        departure += gaps[i]
    return gaps


@njit
def five_quantiles(gaps: Array) -> Array:
    return np.quantile(gaps, np.linspace(0, 1, 5))


@njit
def simulate_stable(theta: Array, rng: np.random.Generator) -> Array:
    """Draw 200 values by the method of Chambers, Mallows and Stuck."""
    alpha, zeta = theta[0], theta[1] * math.tan(math.pi * theta[0] / 2)
    v, w = rng.uniform(-math.pi / 2, math.pi / 2, 200), rng.exponential(1.0, 200)
    turned = alpha * v + math.atan(zeta)
    x = (1 + zeta**2) ** (0.5 / alpha) * np.sin(turned) / np.cos(v) ** (1 / alpha)
    return theta[3] + theta[2] * (x * (np.cos(v - turned) / w) ** (1 / alpha - 1) - zeta)


@njit
def mcculloch(values: Array) -> Array:
    q05, q25, q50, q75, q95 = np.quantile(values, np.array([0.05, 0.25, 0.5, 0.75, 0.95]))
    return np.array(
        [(q95 - q05) / (q75 - q25), (q95 + q05 - 2 * q50) / (q95 - q05), q75 - q25, q50]
    )


@njit
def simulate_garch(theta: Array, rng: np.random.Generator) -> Array:
    """Return 300 values of GARCH(1, 1), from its stationary variance."""
    returns, variance = np.empty(300), theta[0] / (1 - theta[1] - theta[2])
    for t in range(len(returns)):
        returns[t] = math.sqrt(variance) * rng.standard_normal()
        variance = theta[0] + theta[1] * returns[t] ** 2 + theta[2] * variance
    return returns


@njit
def is_stationary(theta: Array) -> bool:
    return theta[1] + theta[2] < 0.99


@njit
def moments_of_squares(returns: Array) -> Array:
    squares = returns**2
    centred = squares - squares.mean()
    memory = [(centred[lag:] * centred[:-lag]).sum() / (centred**2).sum() for lag in range(1, 11)]
    size = np.array([math.log(squares.mean()), (squares**2).mean() / squares.mean() ** 2])
    return np.append(size, np.array(memory))


@njit
def garch_log_likelihood(theta: Array, returns: Array) -> float:
    if not is_stationary(theta):
        return -np.inf
    total, variance = 0.0, theta[0] / (1 - theta[1] - theta[2])
    for value in returns:
        total -= (math.log(variance) + value**2 / variance) / 2
        variance = theta[0] + theta[1] * value**2 + theta[2] * variance
    return total


@njit
def simulate_mixture(theta: Array, rng: np.random.Generator) -> Array:
    """Draw 200 points: standard normal, or with some probability shifted and correlated."""
    weight, rho = theta[0], theta[3]
    points = rng.standard_normal((200, 2))
    for point in points:
        if rng.random() < weight:
            point[1] = theta[2] + rho * point[0] + math.sqrt(1 - rho**2) * point[1]
            point[0] += theta[1]
    return points


@njit
def joint_moments(points: Array) -> Array:
    x, y = points[:, 0], points[:, 1]
    return np.array([(x**i * y**j).mean() for i in range(5) for j in range(5 - i) if i + j])


@njit
def mixture_log_likelihood(theta: Array, points: Array) -> float:
    weight, rho, total = theta[0], theta[3], 0.0
    for x, y in points:
        u, v = x - theta[1], y - theta[2]
        shifted = math.exp(-(u * u - 2 * rho * u * v + v * v) / (2 - 2 * rho**2)) / math.sqrt(
            1 - rho**2
        )
        total += math.log((1 - weight) * math.exp(-(x * x + y * y) / 2) + weight * shifted)
    return total


# Each is a model with its textbook statistics, and its log-likelihood where there is one.
MODELS = {
    "M/G/1 queue": (
        fm.Model(
            simulate_queue,
            {"shortest": (0, 10), "spread": (0, 10), "rate": (0.01, 1 / 3)},
            statistics=five_quantiles,
        ),
        None,
    ),
    "stable law": (
        fm.Model(
            simulate_stable,
            {"alpha": (1.1, 2), "beta": (-1, 1), "scale": (0.2, 5), "location": (-5, 5)},
            statistics=mcculloch,
        ),
        None,
    ),
    "GARCH(1, 1)": (
        fm.Model(
            simulate_garch,
            {"omega": (0.1, 1), "alpha": (0, 0.5), "beta": (0, 0.95)},
            statistics=moments_of_squares,
            constraint=is_stationary,
        ),
        garch_log_likelihood,
    ),
    "bivariate mixture": (
        fm.Model(
            simulate_mixture,
            {"weight": (0.1, 0.9), "x": (-3, 3), "y": (-3, 3), "rho": (-0.9, 0.9)},
            statistics=joint_moments,
        ),
        mixture_log_likelihood,
    ),
}
