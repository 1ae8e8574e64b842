"""Bilbro's equations 19 and 20, a net at a time: its errors, its sensitivity β and its g.

A net's row of the ε-table is made, solved and dropped while it is in the cache, so memory does
not grow with P × U. A row holds either the errors at uniform points, padded to whole tiles, or
the lengths of the half-cells of a one-dimensional net, whose integrals are exact.
"""

import math

import numpy as np

from fastmeta._kernels.competitive.cell_integrals import cell_moments, half_cells
from fastmeta._kernels.competitive.net_errors import REGISTERS, TILE, net_errors
from fastmeta._kernels.machinery.compile import inline, kernel, square
from fastmeta._kernels.machinery.simd import load, splat, where_less
from fastmeta._kernels.machinery.simd_math import aligned, exp, lowest, sum_lanes
from fastmeta._typing import Array

# The columns of a net's scores. Both logs are of means of exp(-βε), over the domain and over the
# samples. MODEL_ERROR is equation 2, and LEAST and MOST bound the errors that β can give it.
BETA, LOG_MEAN_UNIFORM, LOG_MEAN_SAMPLES, SAMPLE_ERROR, MODEL_ERROR, LEAST, MOST = range(7)
N_SCORES = 7

_POINTS, _ABSOLUTE_CELLS, _SQUARED_CELLS = range(3)
_MAX_PASSES = 200
_LAST_STEP = 1e-4  # Halley's method cubes the error, so one more step leaves about 1e-12.


@kernel
def score_nets(
    nets: Array,
    uniform: Array,
    n_uniform: int,
    low: float,
    high: float,
    samples: Array,
    n_samples: int,
    squared: bool,
    target: float,
    beta: float,
    out: Array,
) -> None:
    """Fill ``out``, of shape (P, N_SCORES), for ``(P, k, d)`` nets. A ``beta`` of NaN is solved.

    ``uniform`` and ``samples`` are padded columns. With no uniform points, the integrals over
    ``(low, high)`` are exact. With no samples, their two scores are left as they are.
    """
    row = aligned(uniform.shape[1] if n_uniform else 2 * nets.shape[1])
    errors = aligned(samples.shape[1])
    live, live_samples = _mask(n_uniform, len(row)), _mask(n_samples, len(errors))
    kind = _POINTS if n_uniform else _SQUARED_CELLS if squared else _ABSOLUTE_CELLS
    for p in range(len(nets)):
        if n_uniform:
            net_errors(nets[p], uniform, squared, row)
        else:
            half_cells(nets[p], low, high, row)
        _score_row(row, live, kind, target, beta, out[p])
        if n_samples:
            net_errors(nets[p], samples, squared, errors)
            _score_samples(errors, live_samples, out[p])


@kernel
def score_tables(uniform: Array, samples: Array, target: float, beta: float, out: Array) -> None:
    """Do as ``score_nets`` from ready ``(P, U)`` and ``(P, T)`` tables. T may be zero."""
    n_uniform, n_samples = uniform.shape[1], samples.shape[1]
    row, errors = aligned(-(-n_uniform // TILE) * TILE), aligned(-(-n_samples // TILE) * TILE)
    live, live_samples = _mask(n_uniform, len(row)), _mask(n_samples, len(errors))
    for p in range(len(uniform)):
        _pad(uniform[p], row)
        _score_row(row, live, np.int64(_POINTS), target, beta, out[p])
        if n_samples:
            _pad(samples[p], errors)
            _score_samples(errors, live_samples, out[p])


@inline
def _mask(count: int, padded: int) -> Array:
    """Weigh the real points equally, and the padding not at all."""
    live = aligned(padded)
    for i in range(padded):
        live[i] = 1 / count if i < count else 0.0
    return live


@inline
def _pad(values: Array, out: Array) -> None:
    for i in range(len(values)):
        out[i] = values[i]
    for i in range(len(values), len(out)):
        out[i] = values[0]


@kernel
def _extremes(row: Array) -> tuple[float, float]:
    least = most = load(row, 0, REGISTERS)
    for first in range(0, len(row), TILE):
        error = load(row, first, least)
        least = where_less(error, least, error, least)
        most = where_less(most, error, error, most)
    return lowest(least), -lowest(splat(0, most) - most)


@kernel
def _point_moments(
    row: Array, live: Array, origin: float, scale: float, slope: float
) -> tuple[float, float, float, float]:
    """Average tⁿ exp(-slope × t) for n = 0 to 3, where t = (ε - origin) × scale."""
    sum0 = sum1 = sum2 = sum3 = splat(0, load(row, 0, 2))
    for first in range(0, len(row), 2 * TILE // REGISTERS):
        t = (load(row, first, 2) - splat(origin, sum0)) * splat(scale, sum0)
        term = load(live, first, 2) * exp(splat(-slope, t) * t)
        sum0, term = sum0 + term, term * t
        sum1, term = sum1 + term, term * t
        sum2, sum3 = sum2 + term, sum3 + term * t
    return sum_lanes(sum0), sum_lanes(sum1), sum_lanes(sum2), sum_lanes(sum3)


@kernel
def _cumulants(
    row: Array, live: Array, kind: int, least: float, span: float, slope: float
) -> tuple[float, float, float, float]:
    """Give log mean exp(-slope × t), and three cumulants of t = (ε - least) / span under it."""
    # Either way the largest term is divided out, which is at t = 1 if the slope is negative.
    flipped = kind == _POINTS and slope < 0
    if kind != _POINTS:
        sum0, sum1, sum2, sum3 = cell_moments(row, kind == _SQUARED_CELLS, span, slope)
    elif flipped:
        sum0, sum1, sum2, sum3 = _point_moments(row, live, least + span, -1 / span, -slope)
    else:
        sum0, sum1, sum2, sum3 = _point_moments(row, live, least, 1 / span, slope)
    mean = sum1 / sum0
    variance = sum2 / sum0 - mean * mean
    third = sum3 / sum0 - mean * (3 * variance + mean * mean)
    log_mean = math.log(sum0) + max(-slope, 0.0)
    return (log_mean, 1 - mean, variance, -third) if flipped else (log_mean, mean, variance, third)


@inline
def _even_slope(mean: float) -> float:
    """Give roughly the slope at which t has this mean, if t is spread evenly."""
    return 1 / mean - 1 / (1 - mean)


@inline
def _first_slope(row: Array, live: Array, least: float, span: float, goal: float) -> float:
    """Shift and stretch `_even_slope` to the row's own mean and variance, which saves a pass."""
    sums = squares = splat(0, load(row, 0, REGISTERS))
    for first in range(0, len(row), TILE):
        t = (load(row, first, sums) - splat(least, sums)) * splat(1 / span, sums)
        term = load(live, first, sums) * t
        sums, squares = sums + term, squares + term * t
    mean = sum_lanes(sums)
    stretch = (sum_lanes(squares) - mean * mean) * (1 / square(mean) + 1 / square(1 - mean))
    return (_even_slope(goal) - _even_slope(mean)) / stretch


@kernel
def _solve(
    row: Array, live: Array, kind: int, least: float, span: float, goal: float
) -> tuple[float, float]:
    """Find the slope at which t averages ``goal``, and log mean exp(-slope × t) there.

    Halley's method runs on the logit of the mean, which is nearly straight in both tails. A step
    that leaves the bracket gives way to bisection.
    """
    slope = _first_slope(row, live, least, span, goal) if kind == _POINTS else _even_slope(goal)
    below, above = -np.inf, np.inf
    for _ in range(_MAX_PASSES):
        log_mean, mean, variance, third = _cumulants(row, live, kind, least, span, slope)
        below, above = (slope, above) if mean > goal else (below, slope)
        spread = mean * (1 - mean)
        miss = np.log(mean * (1 - goal) / (goal * (1 - mean)))
        steepness = variance / spread
        bend = third / spread - steepness * steepness * (1 - 2 * mean)
        step = miss / steepness / min(max(1 - miss * bend / (2 * square(steepness)), 0.25), 4.0)
        if abs(miss) < _LAST_STEP and abs(step) * math.sqrt(abs(variance)) < _LAST_STEP:
            return slope + step, log_mean - step * (mean - step * (variance / 2 - step * third / 6))
        if below < slope + step < above:
            step = min(max(step, -1e3 * (abs(slope) + 1)), 1e3 * (abs(slope) + 1))
            proposal = slope + step
        elif math.isinf(above - below):
            proposal = 4 * slope + (1.0 if mean > goal else -1.0)
        else:
            proposal = (below + above) / 2
        if proposal == slope:
            return slope, log_mean
        slope = proposal
    return np.nan, np.nan


@kernel
def _score_row(row: Array, live: Array, kind: int, target: float, beta: float, out: Array) -> None:
    if kind == _POINTS:
        least, most = _extremes(row)
    else:
        least = most = 0.0
        for length in row:
            most = max(most, length * length if kind == _SQUARED_CELLS else length)
    span = most - least if most > least else 1.0
    log_mean = model_error = np.nan
    if not math.isnan(beta):
        log_mean, mean, _, _ = _cumulants(row, live, kind, least, span, beta * span)
        model_error = least + span * mean
    elif least < target < most:
        slope, log_mean = _solve(row, live, kind, least, span, (target - least) / span)
        beta, model_error = slope / span, target
    out[BETA], out[LOG_MEAN_UNIFORM], out[MODEL_ERROR] = beta, log_mean - beta * least, model_error
    out[LEAST], out[MOST] = least, most


@kernel
def _score_samples(errors: Array, live: Array, out: Array) -> None:
    least, most = _extremes(errors)
    beta = out[BETA]
    origin = most if beta < 0 else least
    mean = weighted = splat(0, load(errors, 0, REGISTERS))
    for first in range(0, len(errors), TILE):
        error, share = load(errors, first, mean), load(live, first, mean)
        mean = mean + share * error
        weighted = weighted + share * exp(splat(beta, mean) * (splat(origin, mean) - error))
    out[LOG_MEAN_SAMPLES] = math.log(sum_lanes(weighted)) - beta * origin
    out[SAMPLE_ERROR] = sum_lanes(mean)
