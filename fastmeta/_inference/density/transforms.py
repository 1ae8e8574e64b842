"""Making each statistic continuous, and about normal around its trend in θ."""

from collections.abc import Iterator

import numpy as np

from fastmeta._kernels.compile import Array

Scale = tuple[float | None, float]  # A power, or None for asinh; and a width.

_PROBE_ROWS = 1500
# Nats per simulation that a change of scale must gain. Taming tails costs more, since it also
# bends statistics that are normal for each θ and differ only in their spread.
_GAIN_FOR_POWER, _GAIN_FOR_TAMING = 0.02, 0.25
_POWERS = 1 / 2, 1 / 3, 0.0
_SHARE_OF_AN_ATOM = 0.02


def transform(
    values: Array, observed: Array, basis: Array, rng: np.random.Generator, *, spread_ties: bool
) -> Array:
    """Return ``(n, d)`` statistics on their best scales, at unit sd and less the observed ones.

    ``basis`` holds ``(n, f)`` functions of θ, a constant among them.
    """
    rows = rng.permutation(len(values))[:_PROBE_ROWS]
    trend = np.linalg.qr(basis[rows]).Q
    out = np.empty(values.shape[::-1])
    for column, own, seen in zip(out, values.T, observed, strict=True):
        counts = not np.any(own % 1) and not seen % 1
        gaps = own - seen
        if counts:  # The observed count stands at the centre of its interval.
            noise = rng.uniform(-0.5, 0.5, len(own))
        else:
            # Without noise the likelihood would narrow for ever, so rounding sets a floor.
            floor = 3e-14 * abs(seen) + 1e-14 * np.abs(gaps).mean() + 1e-100
            noise = floor * rng.standard_normal(len(own)) + _tie_noise(own, rng)
        smooth = gaps + noise
        scales = _scales(smooth, seen + 0.5 * counts, counts)
        power, width = max(scales, key=lambda scale: _fit(smooth[rows], scale, trend))
        column[:] = _rescale(smooth if spread_ties else gaps, power, width)[0]
        column /= column.std() + 1e-300
    return out.T


def _tie_noise(values: Array, rng: np.random.Generator) -> Array | float:
    """Spread each repeated value up to its neighbours, and an atom among other values further."""
    if len(np.unique(values[:500])) > 0.98 * len(values[:500]):
        return 0.0
    distinct, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    widths = np.gradient(distinct) if len(distinct) > 1 else np.zeros(1)
    widths = np.maximum(widths, 0.1 * values.std() * (counts > _SHARE_OF_AN_ATOM * len(values)))
    return widths[index] * rng.uniform(-0.5, 0.5, len(values))


def _scales(gaps: Array, observed: float, counts: bool) -> Iterator[Scale]:
    yield 1.0, 1.0
    if observed > 0 and gaps.min() >= -observed:
        yield from ((power, observed + 0.5 * (1 - power) * counts) for power in _POWERS)
    for width in np.quantile(np.abs(gaps[:_PROBE_ROWS]), [0.05, 0.5]):
        yield None, width + 1e-300


def _rescale(gaps: Array, power: float | None, width: float) -> tuple[Array, Array, float]:
    """Return the new values, how much each is squeezed, and the gain that this must bring."""
    x = gaps / width
    if power is None:
        return np.arcsinh(x), np.hypot(1, x), _GAIN_FOR_TAMING
    if power == 1:
        return x / max(np.abs(x).max(), 1e-300), np.abs(x).max(keepdims=True), 0.0
    logs = np.log1p(np.maximum(x, -1 + 1e-16))
    values = np.expm1(power * logs) / power if power else logs
    return values, np.exp((1 - power) * logs), _GAIN_FOR_POWER


def _fit(gaps: Array, scale: Scale, trend: Array) -> float:
    """Score a scale by the likelihood of a normal regression on it, as Box and Cox do."""
    values, squeeze, cost = _rescale(gaps, *scale)
    left = values - trend @ (values @ trend)
    return float(-np.log(left.std() + 1e-300) - np.log(scale[1] * squeeze + 1e-300).mean() - cost)
