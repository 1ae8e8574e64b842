"""A stand-in for a simulator that has no noise, with the errors that it makes on runs left out."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from fastmeta._inference.density.columns import evidence_for
from fastmeta._inference.density.gaussian_process import GaussianProcess
from fastmeta._inference.model.cloud import spread_of
from fastmeta._inference.model.warp import Warp
from fastmeta._inference.summaries.weighing import CLEARLY
from fastmeta._typing import Array

_MAX_RUNS = 400  # The time grows with their cube.
_SHARES_OF_RUNS = 1.0, 0.5, 0.25  # The nearest. Far runs add reach, but may be of another kind.
_LEAST_JUDGES, _SHARE_OF_JUDGES = 25, 0.15  # The nearest runs, whose errors choose and calibrate.
_IDLE_LENGTH = 8.0  # Times the median. Along such an input the output hardly changes.
# An output is taken through asinh, at these multiples of its usual size: as it is, as its logarithm
# down to small values, and as its logarithm throughout.
_WIDTHS = 1e6, 0.05, 1e-8
_GAIN_TO_BEND = 0.005


class _Trial(NamedTuple):
    score: float  # The mean log density of the judges' outputs, when each is left out.
    process: GaussianProcess
    widths: Array
    errors: Array


@dataclass(frozen=True)
class OutputEmulator:
    """Outputs are flat rows of m values."""

    warp: Warp
    process: GaussianProcess
    widths: Array  # (m,), of the asinh
    errors: Array  # (k, m): those of k runs near the data, each over the sd that was claimed there
    limits: Array  # (2, m): the ends that the noise may count on
    success: GaussianProcess | None

    @classmethod
    def fit(cls, theta: Array, outputs: Array, region: Array, bounds: Array) -> "OutputEmulator":
        """Learn from n runs, with NaN for failures, to serve near the ``region``'s draws of θ."""
        is_good = np.asarray(np.isfinite(outputs).all(axis=1))
        warp = Warp.fit(region, bounds, least_gain=_GAIN_TO_BEND)
        points, good, region = warp(theta[is_good]), outputs[is_good], warp(region)

        # A first fit shows the parameters that only the noise uses. They make no run near or far.
        order = _nearest_first(points, region)[:_MAX_RUNS]
        rough = order[: max(len(order) // 2, 2 * _LEAST_JUDGES)]
        first = _best_scale(points[rough], good[rough], len(rough))
        matter = first.process.lengths < _IDLE_LENGTH * np.quantile(first.process.lengths, 0.25)
        order = _nearest_first(points[:, matter], region[:, matter])[:_MAX_RUNS]

        n_judges = max(int(_SHARE_OF_JUDGES * len(order)), _LEAST_JUDGES)
        sizes = {max(int(share * len(order)), 2 * n_judges) for share in _SHARES_OF_RUNS}
        trials = (
            _trial(points[order[:size]], good[order[:size]], first.widths, n_judges, first.process)
            for size in sorted({min(size, len(order)) for size in sizes})
        )
        best, success = max(trials, key=lambda each: each.score), None
        rows = _nearest_first(warp(theta), region)[:_MAX_RUNS]
        if not is_good[rows].all():
            success = _chance_of_success(warp(theta[rows]), is_good[rows])
        return cls(warp, best.process, best.widths, best.errors, _limits(good), success)

    def __call__(self, theta: Array, rng: Generator | None) -> Array:
        """Return ``(n, m)`` outputs. With a generator, they get errors like those of the judges."""
        means, sds = self.process(self.warp(theta))
        if rng:
            mix = rng.standard_normal((len(theta), len(self.errors))) / np.sqrt(len(self.errors))
            means += sds[:, None] * (mix @ self.errors)
        return (self.widths * np.sinh(means.clip(-100, 100))).clip(*self.limits)

    def fails(self, theta: Array, rng: Generator) -> Array:
        """Draw which runs would fail."""
        chances = self.success(self.warp(theta))[0][:, 0] if self.success else 1.0
        return rng.random(len(theta)) > chances

    def most_telling(self, theta: Array, n: int) -> Array:
        """Keep the n rows whose runs would teach it most."""
        return theta[self.process.most_telling(self.warp(theta), n)]


def _nearest_first(points: Array, region: Array) -> Array:
    centre = region.mean(axis=0)
    root = spread_of(region - centre) + 1e-9 * np.eye(len(centre))
    return np.square(np.linalg.solve(root, (points - centre).T)).sum(axis=0).argsort(kind="stable")


def _best_scale(points: Array, outputs: Array, n_judges: int) -> _Trial:
    usual = np.median(np.abs(outputs), axis=0)
    usual = np.where(usual > 0, usual, np.abs(outputs).max(axis=0) + 1e-100)
    trials = (_trial(points, outputs, width * usual, n_judges, None) for width in _WIDTHS)
    return max(trials, key=lambda each: each.score)


def _trial(
    points: Array, outputs: Array, widths: Array, n_judges: int, like: GaussianProcess | None
) -> _Trial:
    """Fit runs, of which the nearest come first."""
    process = GaussianProcess.fit(points, np.arcsinh(outputs / widths), like)
    errors, sds = (each[:n_judges] for each in process.left_out())
    errors, varies = errors / sds[:, None], np.ptp(outputs[:n_judges], axis=0) > 0
    slopes = np.hypot(widths, outputs[:n_judges])
    logs = np.log(np.sqrt(np.mean(errors**2, axis=0)) + 1e-300) + np.log(slopes).mean(axis=0)
    score = -np.log(sds).mean() - logs[varies].sum() / max(varies.sum(), 1)
    return _Trial(float(score), process, widths, errors)


def _chance_of_success(points: Array, is_good: Array) -> GaussianProcess | None:
    """Return None if failures seem random. A fit to those would only dent the posterior."""
    process = GaussianProcess.fit(points, 1.0 * is_good[:, None])
    gains = np.square(is_good - is_good.mean()) - np.square(process.left_out()[0][:, 0])
    return process if evidence_for(gains) > CLEARLY else None


def _limits(outputs: Array) -> Array:
    """Keep to 0 and 1 if every run does, and off them if every run is. A constant stays exact."""
    low, high = outputs.min(axis=0), outputs.max(axis=0)
    is_share = (low >= 0) & (high <= 1) & (high > 0.5)
    ends = np.where(low >= 0, low / 100, -np.inf), np.where(is_share, 1 - (1 - high) / 100, np.inf)
    return np.where(low == high, low, ends)
