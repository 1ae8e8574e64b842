"""Slow, obvious twins of the kernels."""

import numpy as np


def gram(features, targets, shift):
    total = np.zeros((len(shift) + 1,) * 2)
    for x, t in zip(features, targets, strict=True):
        row = np.append(np.concatenate([x, t]) - shift, 1)
        total += np.outer(row, row)
    return total


def expand(inputs, products):
    d = inputs.shape[1]
    wanted = {
        "none": lambda i, j: False,
        "squares": lambda i, j: i == j,
        "unique": lambda i, j: i <= j,
        "all": lambda i, j: True,
    }[products]
    terms = [inputs[:, i] * inputs[:, j] for i in range(d) for j in range(d) if wanted(i, j)]
    return np.column_stack([inputs, *terms])


def squared_distances(points, units):
    return ((points[:, None].astype(float) - units.astype(float)) ** 2).sum(axis=2)


def neighbours(points, units):
    cells, weights = np.full((len(points), 3), -1), np.zeros((len(points), 3))
    for row, distances in enumerate(squared_distances(points, units)):
        order = np.argsort(distances, kind="stable")
        near = order[:3]
        margins = distances[order[3]] - distances[near] if len(units) > 3 else np.ones(len(near))
        cells[row, : len(near)], weights[row, : len(near)] = near, margins / margins.sum()
    return cells, weights


def train_online(points, order, rates, units, frequency, conscience, frequency_rate):
    units, frequency, k = units.copy(), frequency.copy(), len(units)
    for x, rate in zip(points[order], rates, strict=True):
        winner = np.argmin(((x - units) ** 2).sum(axis=1) - conscience * (1 / k - frequency))
        frequency += frequency_rate * ((np.arange(k) == winner) - frequency)
        units[winner] += rate * (x - units[winner])
    return units, frequency


def blend_experts(features, cells, weights, coef, intercept):
    maps = np.einsum("nmtf,nf->nmt", coef[cells], features) + intercept[cells]
    return (weights[..., None] * maps).sum(axis=1)


def cell_distances(points, clipped, cells, weights, means, whiteners, excess_weight):
    white = np.einsum("nmji,nmj->nmi", whiteners[cells], points[:, None] - means[cells])
    excess = excess_weight * ((points - clipped) ** 2).sum(axis=1)
    return (weights * (white**2).sum(axis=2)).sum(axis=1) + excess


def interpolate_scores(statistics, knots, scores, slopes):
    out = np.empty(statistics.shape)
    for j, column in enumerate(statistics.T):
        below = np.minimum(column - knots[j, 0], 0) * slopes[j, 0]
        above = np.maximum(column - knots[j, -1], 0) * slopes[j, 1]
        out[:, j] = np.interp(column, knots[j], scores[j]) + 2 * np.arcsinh((below + above) / 2)
    return out


def quantile_moments(tables, location, log_scale, j):
    own, scale = slice(*tables.starts[j : j + 2]), np.exp(log_scale)
    gaps = np.maximum([location - tables.bounds[j, 0], tables.bounds[j, 1] - location], 0)
    nearness = np.array([3, -3]) @ (1 / (1 + (gaps / (3 * scale)) ** 2))
    cells, weights = neighbours(np.column_stack([location, log_scale, nearness]), tables.units[own])
    errors = (weights[..., None] * tables.table[own][cells]).sum(axis=1)
    shift, stretch, low, high, bent, centre, width = tables.warps[j]
    nodes = np.clip(shift + stretch * (location[:, None] + scale[:, None] * errors), low, high)
    nodes = centre + width * (np.sinh(nodes) if bent else nodes)
    mean = nodes @ tables.masses
    sd = np.sqrt((nodes - mean[:, None]) ** 2 @ tables.masses)
    return mean, sd, log_scale > tables.modes_above[own][cells[:, 0]]


def moments(row):
    z = (row - row.mean()) / row.std()
    return row.mean(), row.std(), np.abs(row - row.mean()).mean(), (z**3).mean(), (z**4).mean()


def lagged_products(earlier, later, edges):
    n = len(earlier)
    lags = [
        sum(earlier[t] * later[t + lag] for t in range(n - lag)) / n for lag in range(edges[-1])
    ]
    return [np.mean(lags[edges[k] : edges[k + 1]]) for k in range(len(edges) - 1)]


def burg(row, order):
    """Return the reflection coefficients and the last prediction-error filter."""
    reflections, taps = [], np.ones(1)
    for _ in range(order):
        taps = np.append(taps, 0)
        forward, backward = np.convolve(row, taps, "valid"), np.convolve(row, taps[::-1], "valid")
        reflections.append(2 * forward @ backward / (forward @ forward + backward @ backward))
        taps = taps - reflections[-1] * taps[::-1]
    return reflections, taps


def autocorrelations(row):
    return np.correlate(row, row, "full")[len(row) - 1 :] / (row @ row)


def step_regression(logs, standard, used):
    x, y = np.column_stack([logs, standard])[:-1][used[:-1]], logs[1:][used[:-1]]
    dx, dy = x - x.mean(axis=0), y - y.mean()
    slopes = np.linalg.solve(dx.T @ dx * (1 + 0.001 * np.eye(2)), dx.T @ dy)
    return y.mean() - x.mean(axis=0) @ slopes, *slopes, np.sqrt(np.mean(dy * (dy - dx @ slopes)))


def taper(row):
    t = np.arange(len(row))
    share = np.minimum((np.minimum(t, t[::-1]) + 0.5) / (len(row) // 10), 1)
    return row * share**2 * (3 - 2 * share)
