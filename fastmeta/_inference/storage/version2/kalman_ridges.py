"""The draws of version 2 across a ridge that is thinner than a copula's tables resolve.

Each takes a Kalman step towards a linear estimate.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from fastmeta._inference.amortised.joint.copula_posterior import CopulaDraws, CopulaJoint
from fastmeta._inference.amortised.joint.ridges import Ridges
from fastmeta._inference.amortised.quantiles import QuantilePosterior
from fastmeta._typing import Array

_MIRRORINGS = 12


@dataclass(frozen=True)
class KalmanRidges(Ridges):
    """Ridges to which every draw is moved part of the way."""

    back: Array  # (k, p): how the parameters move with each combination
    variances: Array  # (k,): of the copula's draws around the centres, all over 1

    def sharpen(self, draws: Array, centres: Array, rng: np.random.Generator) -> Array:
        """Move ``(n, p)`` warped draws, so that each combination has unit variance."""
        gain = 1 - 1 / self.variances
        aims = centres + rng.standard_normal(centres.shape) / np.sqrt(gain)
        return draws + (gain * (aims - draws @ self.across)) @ self.back

    def log_tilt(self, points: Array, centres: Array, draws: Array) -> Array:
        """Return what `sharpen` adds to the log density of ``(n, m, p)`` points.

        It is normalised as if the copula's ``(n, j, p)`` draws were normal across the ridges.
        """
        root = np.sqrt(1 - 1 / self.variances)
        own, drawn = (root * (each @ self.across - centres[:, None]) for each in (points, draws))
        mean = drawn.mean(axis=1, keepdims=True)
        total = np.eye(len(root)) + (drawn - mean).mT @ (drawn - mean) / drawn.shape[1]
        cost = np.linalg.slogdet(total)[1] + (mean @ np.linalg.solve(total, mean.mT))[:, 0, 0]
        return (cost[:, None] - np.square(own).sum(axis=2)) / 2


@dataclass(frozen=True)
class CopulaWithRidges(CopulaJoint):
    """A copula whose draws take that step."""

    ridges: Any = None

    def given(self, table: QuantilePosterior) -> CopulaDraws:
        """Join the marginals of some data sets."""
        return _SharpenedDraws(self, table)


class _SharpenedDraws(CopulaDraws):
    joint: CopulaWithRidges

    def log_density(self, theta: Array) -> Array:
        warp = self.table.learned.warp
        tilt = self.joint.ridges.log_tilt(warp(theta), self._centres, warp(self._free_draws))
        return super().log_density(theta) + tilt

    def _finish(
        self, theta: Array, rows: Array, is_last: bool, rng: Generator
    ) -> tuple[Array, Array]:
        ridges, warp, support = self.joint.ridges, self.table.learned.warp, self.table.support
        theta = warp.inverse(ridges.sharpen(warp(theta), self._centres[rows], rng))
        inside = support.discrete | (theta == support.clip(theta, whole=True))
        if is_last:  # Mirror it after all, and put it back on its ridge, until both hold.
            aims = warp(theta) @ ridges.across
            for _ in range(_MIRRORINGS):
                warped = warp(support.reflect(theta))
                theta = warp.inverse(warped + (aims - warped @ ridges.across) @ ridges.back)
        theta, allowed = super()._finish(support.reflect(theta), rows, is_last, rng)
        return theta, inside.all(axis=1) & allowed

    @functools.cached_property
    def _centres(self) -> Array:
        scores = self.table.learned.regression.scores.clipped(self.table.statistics)
        return self.joint.ridges.centres(scores)
