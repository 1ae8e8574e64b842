"""Laws that carry a measured learning curve beyond its pilot. ``bench.sample_size`` judges them."""

from typing import NamedTuple

import numpy as np

from fastmeta._typing import Array

_FITTED_SIZES = 5  # The largest. Smaller sizes have not reached the law's regime.
_SMOOTHED_SIZES = 2  # These leave few samples to test on, so the law replaces their measurements.
_GAP_EXPONENTS = (0.3, 1.2)
_GAP_SHARES = (0.05, 0.9)
_TYPICAL_SHARE, _SHRINKAGE = 0.4, 0.3
_POWER_EXPONENTS = np.linspace(0.5, 1, 51)
_RATE_EXPONENTS = np.linspace(0.3, 0.7, 41)
_LINE_SIZES = 6
_HORIZON = 5.0  # The two forecasts of an error rate are averaged at this multiple of the pilot.
_TINY = 1e-300


class Curve(NamedTuple):
    """An error of ``limit`` plus an excess, which past the last size falls as a power of m."""

    limit: float
    sizes: Array
    excess: Array  # It never rises.
    exponent: float

    def excess_at(self, sizes: Array) -> Array:
        """Interpolate on log scales between the sizes, and follow the power outside them."""
        inside = np.clip(sizes, self.sizes[0], self.sizes[-1])
        logs = np.interp(np.log(inside), np.log(self.sizes), np.log(np.maximum(self.excess, _TINY)))
        return (
            np.where(logs > np.log(2 * _TINY), np.exp(logs), 0.0)
            * (inside / sizes) ** self.exponent
        )


def gap_law(sizes: Array, test: Array, training: Array) -> Curve:
    """Fit a quantiser's curve: its excess is a fixed share of the gap, test - training = G m⁻ᶜ.

    Both errors close in on the limit, one from each side. Their gap has no unknown offset, so its
    exponent is far better determined than that of the test error alone.
    """
    top, gaps = slice(-_FITTED_SIZES, None), test - training
    if (gaps[top] <= 0).any():  # The net learns these data by heart, or does not learn at all.
        return _joined(
            float(test[-_SMOOTHED_SIZES:].mean()), sizes, test, np.zeros(len(sizes)), 1.0
        )
    log_sizes, log_gaps = np.log(sizes[top]), np.log(gaps[top])
    exponent = float(np.clip(-_slope(log_sizes, log_gaps), *_GAP_EXPONENTS))
    share = float(np.clip(_slope(gaps[top], test[top]), *_GAP_SHARES))
    share += _SHRINKAGE * (_TYPICAL_SHARE - share)
    limit = max(float((test - share * gaps)[top].mean()), float(training[-1]))
    law = share * np.exp((log_gaps + exponent * log_sizes).mean()) * sizes**-exponent
    return _joined(limit, sizes, test, law, exponent)


def power_law(sizes: Array, test: Array, training: Array) -> Curve:
    """Fit limit + b m⁻ᶜ with c from ½ to 1, and a limit that is not under the training error."""
    weights = np.arange(len(sizes)) >= len(sizes) - _FITTED_SIZES
    return _fit_power(sizes, test, weights * 1.0, _POWER_EXPONENTS, min(training[-1], test.min()))


def error_rate_law(sizes: Array, test: Array, training: Array) -> Curve:
    """Fit a classifier's limit + b m⁻ᶜ, through the mean of two forecasts.

    One is that law itself, with c from 0.3 to 0.7, on relative errors at all sizes. It tends to
    mistake noise for a plateau. The other is a straight line on log scales, which errs the other
    way, since it has no plateau at all.
    """
    weights = np.maximum(test, 0.01 * test.max() or 1.0) ** -2
    curve = _fit_power(sizes, test, weights, _RATE_EXPONENTS, 0.0)
    top, anchors = slice(-_LINE_SIZES, None), sizes[-1] * np.array([1, _HORIZON])
    if test[top].min() <= 0:
        return curve
    log_sizes, log_errors = np.log(sizes[top]), np.log(test[top])
    slope = min(_slope(log_sizes, log_errors), 0.0)
    line = np.exp(log_errors.mean() + slope * (np.log(anchors) - log_sizes.mean()))
    near, far = (line + curve.limit + curve.excess_at(anchors)) / 2
    exponent = max(curve.exponent, np.log(near / far) / np.log(_HORIZON))  # So that limit ≥ 0.
    limit = max(float(near - (near - far) / (1 - _HORIZON**-exponent)), 0.0)
    return _joined(limit, sizes, test, (near - limit) * (sizes / sizes[-1]) ** -exponent, exponent)


def _fit_power(sizes: Array, test: Array, weights: Array, exponents: Array, floor: float) -> Curve:
    fits = []
    for exponent in exponents:
        power = (sizes / sizes[-1]) ** -exponent
        scale = max(_slope(power, test, weights), 0.0)
        limit = np.average(test - scale * power, weights=weights)
        if limit < floor:
            limit = floor
            scale = (weights * (test - floor) * power).sum() / (weights * power**2).sum()
        misfit = (weights * (limit + scale * power - test) ** 2).sum()
        fits.append((misfit, exponent, float(limit), scale * power))
    _, exponent, limit, law = min(fits, key=lambda fit: fit[0])
    return _joined(limit, sizes, test, law, exponent)


def _slope(x: Array, y: Array, weights: Array | float = 1.0) -> float:
    centred = x - np.average(x, weights=np.broadcast_to(weights, x.shape))
    if not centred.any():
        return 0.0
    levers = weights * centred / np.abs(centred).max()  # Scaled, so that no square overflows.
    return float((levers * y).sum() / (levers * centred).sum())


def _joined(limit: float, sizes: Array, test: Array, law: Array, exponent: float) -> Curve:
    excess = np.concatenate([test[:-_SMOOTHED_SIZES] - limit, law[-_SMOOTHED_SIZES:]])
    return Curve(limit, sizes, np.maximum.accumulate(excess[::-1])[::-1], exponent)
