"""Slow, obvious twins of the learning theory's kernels."""

from itertools import pairwise

import numpy as np
from scipy.integrate import quad
from scipy.optimize import brentq
from scipy.special import softmax


def density_grid(n):
    """Return evenly spaced quantiles of the paper's density, 1 / (2√x)."""
    return ((np.arange(n) + 0.5) / n) ** 2


def error_table(nets, points, squared):
    distances = ((nets[:, :, None] - points) ** 2).sum(axis=-1).min(axis=1)
    return distances if squared else np.sqrt(distances)


def model_error(row, beta):
    return softmax(-beta * row) @ row


def solve_beta(row, target):
    if not row.min() < target < row.max():
        return np.nan
    return brentq(lambda beta: model_error(row, beta) - target, -1e12, 1e12, maxiter=500)


def integral(net, beta, power, order):
    """Integrate εⁿ exp(-βε) over [0, 1], for a one-dimensional net."""
    net = np.sort(net)

    def integrand(x):
        error = np.abs(x - net).min() ** power
        return error**order * np.exp(-beta * error)

    edges = np.sort([0, *net, *(net[1:] + net[:-1]) / 2, 1])
    pieces = pairwise(edges)
    return sum(quad(integrand, a, b, epsabs=0, epsrel=1e-11)[0] for a, b in pieces)


def train(points, order, net, target, squared, rate, conscience, frequency_rate, count_nearest):
    """Return the trained net, its training error and its number of updates."""
    net, k, count = net.copy(), len(net), 0
    frequency = np.full(k, 1 / k)
    for x in points[order]:
        if error_table(net[None], points, squared).mean() <= target:
            break
        distances = ((x - net) ** 2).sum(axis=1)
        if count_nearest:
            frequency += frequency_rate * ((np.arange(k) == distances.argmin()) - frequency)
        winner = (distances - conscience * (1 / k - frequency)).argmin()
        if not count_nearest:
            frequency += frequency_rate * ((np.arange(k) == winner) - frequency)
        net[winner] += rate * (x - net[winner])
        count += 1
    return net, error_table(net[None], points, squared).mean(), count


def spread_units(points, first, draws):
    nearest, chosen = ((points - points[first]) ** 2).sum(axis=1), []
    for row in draws:
        candidates = np.searchsorted(np.cumsum(nearest), row * nearest.sum(), side="right")
        trials = np.minimum(nearest, error_table(points[candidates, None], points, True))
        best = trials.sum(axis=1).argmin()
        chosen.append(candidates[best])
        nearest = trials[best]
    return chosen
