"""Normal scores, which keep a heavy-tailed statistic from ruling a regression.

Each statistic goes through its quantiles to a standard normal, by straight lines between knots.
"""

import functools
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from fastmeta._kernels.regression.scores import interpolate_scores
from fastmeta._typing import Array

# Checkpoints of `train` depend on all of these.
_N_KNOTS = 32
_MAX_ROWS = 50_000  # A limit on the time spent sorting.
_MAX_SKEWNESS, _MAX_KURTOSIS = 0.8, 3.3  # Of a statistic with light tails. A normal has 0 and 3.
_INNER_KNOT, _STEEPEST = 5, 12  # A tail's power is measured from this knot on, up to this limit.
_WIDE_RANGE = 1e10  # Past this, straight lines between knots would flatten whole decades.


@dataclass(frozen=True)
class Scores:
    """A monotone map of each statistic onto about a standard normal."""

    knots: Array  # (d, m)
    scores: Array  # (d, m)
    slopes: Array  # (d, 2), past the two ends
    widths: Array  # (d,): where not 0, the statistic first becomes asinh(statistic / width)

    @classmethod
    def fit(cls, statistics: Array) -> "Scores":
        """Place the knots at quantiles of ``(n, d)`` simulated statistics."""
        columns = np.array(statistics[:_MAX_ROWS].T, order="C")
        columns.sort(axis=1)
        widths, n = np.array([_asinh_width(column) for column in columns]), columns.shape[1]
        columns = _through_asinh(columns.T, widths).T
        normal = np.linspace(-1, 1, _N_KNOTS) * ndtri(1 - 0.5 / n)
        knots = np.ascontiguousarray(columns[:, (ndtr(normal) * n).astype(int)])
        scores = np.empty_like(knots)
        slopes = np.empty((len(knots), 2))
        for j, column in enumerate(columns):
            scores[j], slopes[j] = _score_knots(column, knots[j])
        return cls(knots, scores, slopes, widths)

    def __call__(self, statistics: Array) -> Array:
        """Map ``(n, d)`` statistics. Values beyond the simulated range get scores beyond it."""
        return interpolate_scores(
            _through_asinh(statistics, self.widths), self.knots, self.scores, self.slopes
        )

    def clip(self, scores: Array, out: Array | None = None) -> Array:
        """Hold scores to the simulated range, where a regression on them can be trusted."""
        low, high = self._ends
        out = np.maximum(scores, low, out=out)
        return np.minimum(out, high, out=out)

    @functools.cached_property
    def _ends(self) -> tuple[Array, Array]:
        return self.scores[None, :, 0].copy(), self.scores[None, :, -1].copy()

    def tail_chances(self, statistics: Array, n_fitted: int) -> Array:
        """Bound the chance that a simulation has a statistic as far out as each of n rows.

        Past the simulated range each tail goes on as a power law, which errs on the heavy side.
        """
        values, n = _through_asinh(statistics, self.widths), min(n_fitted, _MAX_ROWS)
        middle, chances = self.knots[:, _N_KNOTS // 2], np.ones(values.shape)
        drop = np.log(2 * n * ndtr(ndtri(0.5 / n) * (1 - 2 * _INNER_KNOT / (_N_KNOTS - 1))))
        for end, inner in (0, _INNER_KNOT), (-1, -1 - _INNER_KNOT):
            reach = self.knots[:, end] - middle
            with np.errstate(all="ignore"):
                power = drop / np.log(reach / (self.knots[:, inner] - middle))
                ratios = (values - middle) / reach
                past = (ratios > 1) & (reach != 0)
                chances[past] = (ratios ** -np.abs(power).clip(0.5, _STEEPEST) / n)[past]
        return values.shape[1] * chances.min(axis=1)

    def ignoring_constant(self, columns: Array) -> "Scores":
        """Give a score of 0 to any value of these statistics, if simulations never varied them."""
        slopes = self.slopes.copy()
        slopes[columns[self.knots[columns, 0] == self.knots[columns, -1]]] = 0
        return replace(self, slopes=slopes)

    def clipped(self, statistics: Array) -> Array:
        """Map and clip ``(n, d)`` statistics, with one new array."""
        scores = self(statistics)
        return self.clip(scores, scores)


def _asinh_width(ordered: Array) -> float:
    """Return the size under which a statistic of many decades is noise, or 0 for any other."""
    if ordered[-1] < -ordered[0]:
        ordered = -ordered[::-1]
    n_negative, sizes = ordered.searchsorted(0), ordered[ordered.searchsorted(0, "right") :]
    if len(sizes) < 50:
        return 0.0
    low, *middle, high = sizes[(np.array([0.02, 0.35, 0.65, 0.98]) * len(sizes)).astype(int)]
    # The middle must be spread too, or rounding errors around 0 would count as decades.
    if high / _WIDE_RANGE < low or not 100 * middle[0] < middle[1] < high / 100:
        return 0.0
    noise = min(-ordered[n_negative // 2], middle[0]) if n_negative else sizes[0]
    return float(max(noise, 1e-150 * sizes[-1]))


def _through_asinh(statistics: Array, widths: Array) -> Array:
    if not np.count_nonzero(widths):
        return statistics
    out, wide = statistics.copy(order="K"), widths > 0
    with np.errstate(over="ignore"):
        out[:, wide] = np.arcsinh((statistics[:, wide] / widths[wide]).clip(-1e300, 1e300))
    return out


def _score_knots(ordered: Array, knots: Array) -> tuple[Array, Array]:
    if knots[0] == knots[-1]:  # Constant: a change of more than rounding must stand out.
        return np.zeros_like(knots), np.full(2, 1e3 / max(abs(knots[0]), 1e-3))
    # Tied values share their middle rank.
    ranks = ordered.searchsorted(knots, "left") + ordered.searchsorted(knots, "right")
    scores = ndtri(ranks / (2 * len(ordered)))
    # A statistic with light tails is only standardised, which keeps linear relations exact.
    span = knots[-1] - knots[0]
    unit = (ordered - knots[0]) / span
    centred = unit - unit.mean()
    squares = centred * centred
    variance = squares.mean()
    skewness, kurtosis = squares @ centred / variance**1.5, squares @ squares / variance**2
    light = abs(skewness) < _MAX_SKEWNESS * len(unit) and kurtosis < _MAX_KURTOSIS * len(unit)
    if light and np.diff(knots).max() < span / 3:  # Far-apart clusters would each be squashed flat.
        scores = ((knots - knots[0]) / span - unit.mean()) / variance**0.5
    inner_low = max(2, knots.searchsorted(knots[0], "right"))
    inner_high = min(len(knots) - 3, knots.searchsorted(knots[-1], "left") - 1)
    ends, inner = [0, -1], [inner_low, inner_high]
    return scores, (scores[ends] - scores[inner]) / (knots[ends] - knots[inner])
