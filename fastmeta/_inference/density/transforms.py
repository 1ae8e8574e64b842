"""Making each statistic continuous, and about normal around its trend in θ.

Noise fills the gaps between repeated values. Then a power, the logarithm or asinh is chosen by the
likelihood of a normal regression on θ, as by Box and Cox (1964).
"""

import numpy as np

from fastmeta._typing import Array

_PROBE_ROWS = 1500  # That choose the scales: a limit on time.
# Nats per simulation that a change of scale must gain. Asinh must gain more, since it also
# bends statistics that are normal for each θ and differ only in their spread.
_GAIN_FOR_POWER, _GAIN_FOR_ASINH = 0.02, 0.25
_POWERS = 1 / 2, 1 / 3, 0.0
_SHARE_OF_AN_ATOM = 0.02  # A value that more simulations share is a point mass.
_COLUMNS_AT_ONCE = 16  # These stay in the cache.


def transform(
    values: Array, observed: Array, basis: Array, rng: np.random.Generator, *, spread_ties: bool
) -> Array:
    """Return ``(n, d)`` statistics on their best scales, at unit sd and less the observed ones.

    ``basis`` holds ``(n, f)`` functions of θ, a constant among them.
    """
    rows = rng.permutation(len(values))[:_PROBE_ROWS]
    trend = np.linalg.qr(basis[rows]).Q
    out = np.empty(values.shape[::-1])
    for first in range(0, len(out), _COLUMNS_AT_ONCE):
        block = slice(first, first + _COLUMNS_AT_ONCE)
        columns, of_data = np.ascontiguousarray(values.T[block]), observed[block]
        counts = (np.rint(columns) == columns).all(axis=1) & (np.rint(of_data) == of_data)
        gaps = columns - of_data[:, None]
        jittered = gaps + [
            _jitter(*each, rng) for each in zip(columns, of_data, counts, strict=True)
        ]
        scales = _best_scales(jittered, rows, of_data + 0.5 * counts, counts, trend)
        out[block] = list(map(_rescale, jittered if spread_ties else gaps, *scales))
    out /= out.std(axis=1, keepdims=True) + 1e-300
    return out.T


def _jitter(values: Array, of_data: float, counts: bool, rng: np.random.Generator) -> Array:
    if counts:  # The observed count stands at the centre of its interval.
        return rng.uniform(-0.5, 0.5, len(values))
    # Without noise the likelihood would narrow for ever, so rounding sets a floor.
    floor = 3e-14 * abs(of_data) + 1e-14 * np.abs(values - of_data).mean() + 1e-100
    return floor * rng.standard_normal(len(values)) + _tie_jitter(values, rng)


def _tie_jitter(values: Array, rng: np.random.Generator) -> Array | float:
    """Spread each repeated value up to its neighbours, and an atom among other values further."""
    if len(np.unique(values[:500])) > 0.98 * len(values[:500]):
        return 0.0
    distinct, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    widths = np.gradient(distinct) if len(distinct) > 1 else np.zeros(1)
    widths = np.maximum(widths, 0.1 * values.std() * (counts > _SHARE_OF_AN_ATOM * len(values)))
    return widths[index] * rng.uniform(-0.5, 0.5, len(values))


def _best_scales(
    gaps: Array, rows: Array, observed: Array, counts: Array, trend: Array
) -> tuple[Array, Array]:
    """Give each of ``(d, n)`` statistics a power, or NaN for asinh, and a width."""
    probes, d = gaps[:, rows], len(gaps)

    def score(values: Array, widths: Array) -> Array:
        return -np.log((values - values @ trend @ trend.T).std(axis=1) + 1e-300) - np.log(widths)

    sizes = np.abs(probes).max(axis=1) + 1e-300
    options = [(1.0, np.ones(d), score(probes / sizes[:, None], sizes))]
    positive = np.flatnonzero((observed > 0) & (gaps.min(axis=1) >= -observed))
    for power in _POWERS:
        widths, scores = observed + 0.5 * (1 - power) * counts, np.full(d, -np.inf)
        logs = _log_ratios(probes[positive] / widths[positive, None])
        log_jacobian = (power - 1) * logs.mean(axis=1)
        scores[positive] = score(_box_cox(logs, power), widths[positive]) + log_jacobian
        options.append((power, widths, scores - _GAIN_FOR_POWER))
    for widths in np.quantile(np.abs(gaps[:, :_PROBE_ROWS]), [0.05, 0.5], axis=1) + 1e-300:
        bent = np.arcsinh(probes / widths[:, None])
        log_jacobian = -np.log(np.cosh(bent)).mean(axis=1)
        options.append((np.nan, widths, score(bent, widths) + log_jacobian - _GAIN_FOR_ASINH))
    powers, widths, scores = map(np.array, zip(*options, strict=True))
    best = np.where(np.isnan(scores), -np.inf, scores).argmax(axis=0)
    return powers[best], widths[best, np.arange(d)]


def _rescale(gaps: Array, power: float, width: float) -> Array:
    if power == 1:
        return gaps / max(np.abs(gaps).max(), 1e-300)
    if np.isnan(power):
        return np.arcsinh(gaps / width)
    return _box_cox(_log_ratios(gaps / width), power)


def _log_ratios(shares: Array) -> Array:
    return np.log1p(np.maximum(shares, -1 + 1e-16))


def _box_cox(logs: Array, power: float) -> Array:
    return np.expm1(power * logs) / power if power else logs
