"""The joint draws of a regression in files of versions 1 and 2, which hold no nets.

A copula joins the calibrated marginals. Across a ridge that is thinner than their tables resolve,
a Kalman step then takes each draw towards a linear estimate.
"""

import functools
from dataclasses import dataclass, replace

import numpy as np

from fastmeta._inference.amortised.error_shapes import Marginal
from fastmeta._inference.amortised.joint.ridges import Ridges
from fastmeta._inference.amortised.quantiles import QuantilePosterior
from fastmeta._inference.model.support import Support
from fastmeta._inference.storage.version2.copula import Copula
from fastmeta._inference.storage.version2.marginal_density import (
    log_normal,
    marginal_terms,
    smoothed,
)
from fastmeta._runs.seeds import root_seed, stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_REDRAWS, _MIRRORINGS = 10, 12
_DRAWS_PER_CHUNK = 1 << 16
_DRAWS_TO_NORMALISE = 2000
_FAR = 1e6  # In normal scores.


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
class CopulaJoint:
    """It takes the place of `JointNets`."""

    copula: Copula
    memory: float | None  # Version 1 has none.
    ridges: KalmanRidges | None

    def given(self, table: QuantilePosterior) -> "CopulaPosterior":
        """Join the marginals of some data sets."""
        return CopulaPosterior(self, table)


@dataclass(frozen=True)
class CopulaPosterior:
    """The draws and the density of the data sets in ``table``."""

    joint: CopulaJoint
    table: QuantilePosterior

    @property
    def support(self) -> Support:
        """The prior's."""
        return self.table.support

    def take(self, rows: Array | slice) -> "CopulaPosterior":
        """Select data sets."""
        return replace(self, table=self.table.take(rows))

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Return ``(rows, n, p)`` joint draws, all inside the support."""
        table, support, ridges = self.table, self.support, self.joint.ridges
        cells, joint = (
            table.cells(),
            self.joint.copula.cells(self.table.location, self.table.log_scale),
        )

        def draw(rows: Array, last: bool) -> tuple[Array, Array]:
            scores = self.joint.copula.sample(joint.take(rows), self.joint.memory, rng)
            theta = support.reflect(
                table.at_scores([own.take(rows) for own in cells], rows, scores)
            )
            if ridges is None:
                theta = support.snap(theta, whole=True)
                return theta, support.allows(theta)
            # To mirror a draw now would take it off its ridge.
            theta = table.learned.warp.inverse(
                ridges.sharpen(table.learned.warp(theta), centres[rows], rng)
            )
            inside = support.discrete | (theta == support.clip(theta, whole=True))
            if last:  # Mirror it after all, and put it back on its ridge, until both hold.
                aims = table.learned.warp(theta) @ ridges.across
                for _ in range(_MIRRORINGS):
                    warped = table.learned.warp(support.reflect(theta))
                    warped += (aims - warped @ ridges.across) @ ridges.back
                    theta = table.learned.warp.inverse(warped)
            theta = support.snap(support.reflect(theta), whole=True)
            return theta, inside.all(axis=1) & support.allows(theta)

        n_rows, p = self.table.location.shape
        out = np.empty((n_rows * n, p))
        with one_blas_thread():
            if ridges:
                centres = ridges.centres(table.learned.regression.scores.clipped(table.statistics))
            for start in range(0, len(out), _DRAWS_PER_CHUNK):
                pending = np.arange(start, min(start + _DRAWS_PER_CHUNK, len(out)))
                for left in reversed(range(_REDRAWS)):
                    out[pending], allowed = draw(pending // n, not left)
                    if not len(pending := pending[~allowed]):
                        break
                out[pending] = support.project(out[pending], whole=True)
        return out.reshape(n_rows, n, p)

    def log_prob(self, theta: Array) -> Array:
        """Return the ``(n, m)`` normalised log densities of ``(n, m, p)`` parameters."""
        support, (n, m, p) = self.support, theta.shape
        inside = support.contains(theta.reshape(-1, p)).reshape(n, m)
        theta, out = np.where(inside[..., None], theta, support.anchors[0]), np.empty((n, m))
        step = max(1, _DRAWS_PER_CHUNK // max(m, _DRAWS_TO_NORMALISE))
        with one_blas_thread(), np.errstate(over="ignore", invalid="ignore"):
            for first in range(0, n, step):
                rows = slice(first, first + step)
                out[rows] = (self if n <= step else self.take(rows))._log_density(theta[rows])
        return np.where(inside & ~np.isnan(out), out, -np.inf)

    def _log_density(self, theta: Array) -> Array:
        table, support, ridges = self.table, self.support, self.joint.ridges
        warp, copula, places = (
            table.learned.warp,
            self.joint.copula,
            (self.table.location, self.table.log_scale),
        )
        scores, out = np.zeros(theta.shape), np.zeros(theta.shape[:2])
        for j in np.flatnonzero(support.free).tolist():
            own, place = (
                warp.of(np.array([j])),
                (self.table.location[:, j], self.table.log_scale[:, j]),
            )
            scores[..., j], height = marginal_terms(
                self._smoothed[j], own, support, j, place, theta[..., j]
            )
            out += height - log_normal(scores[..., j].clip(-_FAR, _FAR))
        out += copula.log_density(
            copula.cells(*places), scores.clip(-_FAR, _FAR), support.free, self.joint.memory or 0.0
        )
        if ridges:
            centres = ridges.centres(table.learned.regression.scores.clipped(table.statistics))
            out += ridges.log_tilt(warp(theta), centres, warp(self._plain_draws))
        return out - self._log_share_allowed

    @functools.cached_property
    def _plain_draws(self) -> Array:
        """Draws from the smoothed marginals and the copula alone, at one seed for each data set."""
        is_whole = self.support.discrete[self.support.gaps[:, 0].astype(int)]
        plain = replace(self.support, constraint=None, gaps=self.support.gaps[is_whole])
        learned = replace(self.table.learned, marginals=self._smoothed)
        table = replace(self.table, learned=learned, support=plain)
        every = CopulaPosterior(replace(self.joint, ridges=None), table)
        seed = root_seed(0, "normalise")
        rows = np.arange(len(self.table.location))[:, None]
        return np.vstack(
            [every.take(row).sample(_DRAWS_TO_NORMALISE, stream(seed)) for row in rows]
        )

    @functools.cached_property
    def _log_share_allowed(self) -> Array:
        if not (self.support.constraint or len(self.support.gaps)):
            return np.zeros(1)
        allowed = self.support.contains(np.concatenate(self._plain_draws))
        counts = allowed.reshape(-1, _DRAWS_TO_NORMALISE).sum(axis=1, keepdims=True)
        return np.log(np.maximum(counts, 1) / _DRAWS_TO_NORMALISE)

    @functools.cached_property
    def _smoothed(self) -> tuple[Marginal, ...]:
        return tuple(map(smoothed, self.table.learned.marginals))
