"""A scale for each parameter on which its draws are nearly normal."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from fastmeta._typing import Array

MAX_BENT = 300.0  # The square of its sinh is still finite.
RESOLUTION = 1e-100  # The least width of a bend, as a share of the draws' range.
_PROBE_ROWS = 1000  # That choose the scale, for time.
# In the correlation with normal quantiles. A uniform sample has 0.977, so it is never bent.
_GAIN_TO_BEND = 0.03


@dataclass(frozen=True)
class Warp:
    """u = (θ - centre) / width, through asinh where ``bent``, and then standardised.

    A small width at a bound gives a logarithm, and a centre at the median tames two heavy tails.
    Without it, the largest draws of a wide prior would swamp a least-squares fit.
    """

    bent: Array  # (p,) each
    centre: Array
    width: Array
    mean: Array
    sd: Array

    @classmethod
    def fit(
        cls,
        theta: Array,
        bounds: Array,
        *,
        may_bend: bool | Array = True,
        least_gain: float | None = None,
    ) -> "Warp":
        """Choose for each column of ``(n, p)`` draws the scale on which it is nearest to normal.

        ``bounds`` has shape (2, p).
        """
        ordered = np.sort(theta[:_PROBE_ROWS].T, axis=1)
        gains = np.broadcast_to(
            np.where(may_bend, least_gain or _GAIN_TO_BEND, np.inf), len(ordered)
        )
        choices = list(map(_choose, ordered, *bounds, gains))
        bent, centre, width = map(np.array, zip(*choices, strict=True))
        plain = cls(bent, centre, width, np.zeros(len(bent)), np.ones(len(bent)))(theta)
        return cls(bent, centre, width, plain.mean(axis=0), np.maximum(plain.std(axis=0), 1e-12))

    def __call__(self, theta: Array) -> Array:
        """Map ``(..., p)`` parameters to the warped scale."""
        scaled = (theta - self.centre) / self.width
        if self.bent.any():
            scaled[..., self._bent_columns] = np.arcsinh(scaled[..., self._bent_columns])
        return (scaled - self.mean) / self.sd

    def log_slope(self, theta: Array) -> Array:
        """Return the log Jacobian at ``(n, p)`` parameters, less a constant."""
        sizes = np.abs((theta[:, self.bent] - self.centre[self.bent]) / self.width[self.bent])
        return -np.log(np.maximum(np.sqrt(1 + np.minimum(sizes, 1e100) ** 2), sizes)).sum(axis=1)

    def log_slopes(self, theta: Array) -> Array:
        """Return the logarithm of each parameter's own slope, in full, as ``(..., p)``."""
        bend = np.hypot(1, self.bent * (theta - self.centre) / self.width)
        return -np.log(bend) - np.log(self.width * self.sd)

    def of(self, columns: Array) -> "Warp":
        """Select parameters."""
        return Warp(*(each[columns] for each in vars(self).values()))

    def inverse(self, values: Array) -> Array:
        """Map ``(..., p)`` values back to parameters."""
        scaled = self.sd * values
        scaled += self.mean
        if self.bent.any():
            columns = self._bent_columns
            scaled[..., columns] = np.sinh(scaled[..., columns].clip(-MAX_BENT, MAX_BENT))
        scaled *= self.width
        scaled += self.centre
        return scaled

    @property
    def _bent_columns(self) -> Array | slice:
        """The warp of one parameter broadcasts over any number of columns."""
        return slice(None) if self.bent.all() else self.bent


def _choose(
    ordered: Array, low: float, high: float, least_gain: float
) -> tuple[bool, float, float]:
    median, span = ordered[len(ordered) // 2], ordered[-1] - ordered[0]
    choice = (False, median, span or 1.0)
    best = (
        _normality((ordered - median) / span) + least_gain if least_gain < np.inf and span else 1.0
    )
    for centre in (low, high, median):
        if best < 1 and np.isfinite(centre):
            distances = np.sort(np.abs(ordered - centre))
            for width in distances[(np.array([0.002, 0.05, 0.25, 0.5]) * len(ordered)).astype(int)]:
                if width > RESOLUTION * span:
                    score = _normality(np.arcsinh((ordered - centre) / width))
                    if score > best:
                        best, choice = score, (True, centre, width)
    return choice


def _normality(ordered: Array) -> float:
    """Correlate sorted values with normal quantiles."""
    centred = ordered - ordered.sum() / len(ordered)
    return float(centred @ _unit_normal(len(ordered)) / np.sqrt(centred @ centred))


@functools.lru_cache(maxsize=4)
def _unit_normal(n: int) -> Array:
    normal = ndtri((np.arange(n) + 0.5) / n)
    return normal / np.linalg.norm(normal)
