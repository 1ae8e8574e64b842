"""The loops of the built-in statistics.

Each takes ``(n, rows)`` values, with one column of a data set in each row, and the ``(n,)``
lengths that count. They are serial: the simulation loop runs them on its own threads, while a
batch is still in cache.
"""

import math

import numpy as np

from fastmeta._kernels.machinery.compile import inline, kernel, square
from fastmeta._kernels.machinery.simd import LANES, load_first, splat, total
from fastmeta._typing import Array


@inline
def _dot(left: Array, left_start: int, right: Array, right_start: int, count: int) -> float:
    products = splat(0, load_first(left, 0, 1))
    for j in range(0, count, LANES):
        products += load_first(left, left_start + j, count - j) * load_first(
            right, right_start + j, count - j
        )
    return total(products)


def standardise(values: Array, lengths: Array) -> tuple[Array, Array]:
    """Return the values at mean 0 and sd 1, with zeros past each length, and ``(n, 5)`` moments.

    These are the mean, sd, mean absolute deviation, skewness and kurtosis.
    """
    standard, moments = np.zeros(values.shape), np.zeros((len(values), 5))
    _standardise(values, lengths, standard, moments)
    return standard, moments


@kernel
def _standardise(values: Array, lengths: Array, standard: Array, moments: Array) -> None:
    for i in range(len(values)):
        n, origin = lengths[i], values[i, 0]
        offset = deviation = second = third = fourth = 0.0
        for t in range(n):
            offset += values[i, t] - origin
        mean = moments[i, 0] = origin + offset / max(n, 1)
        for t in range(n):
            deviation += abs(values[i, t] - mean)
        if deviation > 0:
            unit = n / deviation  # In this unit, the powers cannot overflow.
            for t in range(n):
                value = standard[i, t] = (values[i, t] - mean) * unit
                second += value * value
                third += value * value * value
                fourth += square(value * value)
            inverse_sd = math.sqrt(n / second)
            for t in range(n):
                standard[i, t] *= inverse_sd
            moments[i, 1], moments[i, 2] = 1 / (unit * inverse_sd), 1 / unit
            moments[i, 3] = third / n * (inverse_sd * square(inverse_sd))
            moments[i, 4] = fourth / n * square(square(inverse_sd))


@kernel
def window_means(values: Array, lengths: Array, windows: Array) -> Array:
    """Average each row over ``(m, 2)`` windows, given as shares of its length.

    A window is widened by one value, and its two end values count in part. So a window of no
    width on sorted values is the usual interpolated quantile.
    """
    out = np.zeros((len(values), len(windows)))
    for i in range(len(values)):
        n = lengths[i]
        for k in range(len(windows) if n else 0):
            start, stop = windows[k, 0] * (n - 1), windows[k, 1] * (n - 1) + 1
            origin, weighted = values[i, int(start)], 0.0
            for t in range(int(start), min(math.ceil(stop), n)):
                weighted += (min(t + 1, stop) - max(t, start)) * (values[i, t] - origin)
            out[i, k] = origin + weighted / (stop - start)
    return out


@kernel
def tie_shares(ordered: Array, lengths: Array) -> Array:
    """Return the shares of sorted values that are 0, that are 1, and that repeat the last."""
    out = np.zeros((len(ordered), 3))
    for i in range(len(ordered)):
        zeros = ones = repeats = 0
        for t in range(lengths[i]):
            zeros += ordered[i, t] == 0
            ones += ordered[i, t] == 1
        for t in range(1, lengths[i]):
            repeats += ordered[i, t] == ordered[i, t - 1]
        n = max(lengths[i], 1)
        out[i, 0], out[i, 1], out[i, 2] = zeros / n, ones / n, repeats / n
    return out


@kernel
def mid_ranks(values: Array, order: Array, lengths: Array) -> Array:
    """Rank each row, given the order that sorts it. Ties share their middle rank."""
    ranks = np.zeros(values.shape)
    for i in range(len(values)):
        first = 0
        for t in range(1, lengths[i] + 1):
            if t == lengths[i] or values[i, order[i, t]] != values[i, order[i, first]]:
                for tied in range(first, t):
                    ranks[i, order[i, tied]] = (first + t) / (2 * lengths[i])
                first = t
    return ranks


@kernel
def lagged_products(earlier: Array, later: Array, lengths: Array, edges: Array) -> Array:
    """Average ``earlier[t] * later[t + lag]`` over each span of lags between ``edges``."""
    out, rows = np.zeros((len(earlier), len(edges) - 1)), earlier.shape[1]
    for i in range(len(earlier)):
        n = lengths[i]
        for k in range(len(edges) - 1):
            for lag in range(edges[k], min(edges[k + 1], n)):
                out[i, k] += _dot(earlier, i * rows, later, i * rows + lag, n - lag)
            out[i, k] /= max(n, 1) * (edges[k + 1] - edges[k])
    return out


@kernel
def partial_autocorrelations(standard: Array, lengths: Array, order: int) -> Array:
    """Return Burg's reflection coefficients, which fix every AR fit up to ``order``."""
    out = np.zeros((len(standard), order))
    forward, backward = np.empty(standard.shape[1]), np.empty(standard.shape[1])
    for i in range(len(standard)):
        for t in range(lengths[i]):
            forward[t] = backward[t] = standard[i, t]
        for lag in range(1, min(order + 1, lengths[i] // 2 + 1)):
            count = lengths[i] - lag
            power = _dot(forward, lag, forward, lag, count) + _dot(backward, 0, backward, 0, count)
            if power < 1e-20:
                break
            reflection = out[i, lag - 1] = 2 * _dot(forward, lag, backward, 0, count) / power
            ahead = forward[lag:]
            for t in range(count):
                error = ahead[t]
                ahead[t] -= reflection * backward[t]
                backward[t] -= reflection * error
    return out


@kernel
def inverse_autocorrelations(partial: Array, n_lags: int) -> Array:
    """Return the autocorrelations of the AR filter that has these reflection coefficients."""
    order = partial.shape[1]
    out, taps, earlier = np.empty((len(partial), n_lags)), np.ones(order + 1), np.ones(order + 1)
    for i in range(len(partial)):
        for lag in range(1, order + 1):  # Levinson's recursion.
            for j in range(1, lag):
                earlier[j] = taps[j]
            for j in range(1, lag):
                taps[j] -= partial[i, lag - 1] * earlier[lag - j]
            taps[lag] = -partial[i, lag - 1]
        power = _dot(taps, 0, taps, 0, order + 1)
        for lag in range(1, n_lags + 1):
            out[i, lag - 1] = _dot(taps, 0, taps, lag, order + 1 - lag) / power
    return out


@kernel
def step_regression(logs: Array, standard: Array, used: Array, lengths: Array) -> Array:
    """Regress the next of ``logs`` on the present ``logs`` and ``standard``, at the ``used`` steps.

    Returns ``(n, 4)``: the intercept, the two slopes and the residual sd.
    """
    out = np.zeros((len(logs), 4))
    for i in range(len(logs)):
        count = a = b = y = aa = ab = bb = ay = by = yy = 0.0
        origin = logs[i, 0]
        for t in range(lengths[i] - 1):
            if used[i, t]:
                u, v, w = logs[i, t] - origin, standard[i, t], logs[i, t + 1] - origin
                count, a, b, y = count + 1, a + u, b + v, y + w
                aa, ab, bb = aa + u * u, ab + u * v, bb + v * v
                ay, by, yy = ay + u * w, by + v * w, yy + w * w
        if count:
            aa, ab, bb = aa - a * a / count, ab - a * b / count, bb - b * b / count
            ay, by, yy = ay - a * y / count, by - b * y / count, yy - y * y / count
            # The two regressors can be nearly the same, so a little ridge steadies their slopes.
            aa, bb = 1.001 * max(aa, 0.0) + 1e-12, 1.001 * max(bb, 0.0) + 1e-12
            determinant = max(aa * bb - ab * ab, 1e-24)
            first, second = (bb * ay - ab * by) / determinant, (aa * by - ab * ay) / determinant
            out[i, 0] = (y - first * a - second * b) / count + origin * (1 - first)
            out[i, 1], out[i, 2] = first, second
            out[i, 3] = math.sqrt(max(yy - first * ay - second * by, 0.0) / count)
    return out


@kernel
def taper(standard: Array, lengths: Array) -> Array:
    """Fade the first and last tenth of each row, so that strong frequencies hide no weak ones."""
    out = standard.copy()
    for i in range(len(out)):
        edge = lengths[i] // 10
        for t in range(edge):
            share = (t + 0.5) / edge
            weight = share * share * (3 - 2 * share)
            out[i, t] *= weight
            out[i, lengths[i] - 1 - t] *= weight
    return out
