"""The posterior of a regression: a location and a scale, with the shape of held-out errors."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from fastmeta._inference.amortised.copula import Copula
from fastmeta._inference.amortised.error_shapes import MASSES, Marginal
from fastmeta._inference.amortised.marginal_density import log_normal, marginal_terms
from fastmeta._inference.amortised.regression.gate import Cells
from fastmeta._inference.amortised.regression.location import LinearLocation
from fastmeta._inference.amortised.regression.location_scale import Regression
from fastmeta._inference.amortised.ridges import Ridges
from fastmeta._inference.model.support import Support
from fastmeta._inference.model.warp import MAX_BENT, Warp
from fastmeta._kernels.regression.posterior import QuantileTables, quantile_moments
from fastmeta._runs.seeds import root_seed, stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_REDRAWS, _MIRRORINGS = 10, 12
# Errors this far under the prior's sd are the regression's own, and their shape means nothing.
_LOG_SCALE_OF_ROUNDING = np.log(1e-4)
_DRAWS_PER_CHUNK = 1 << 16
_DRAWS_TO_NORMALISE = 2000
_FAR = 1e6  # In normal scores.
_ROWS_PER_INTEGRAL = 64
_EVEN_LEVELS = (np.arange(1000) + 0.5) / 1000


class Joint(NamedTuple):
    """What only draws need. ``blur`` is how often a test told them from held-out parameters."""

    memory: float | None = None
    ridges: Ridges | None = None
    blur: float = 0.5


class OnDemand:
    """A `Joint` that is worked out at its first use, since most estimators never draw."""

    def __init__(self, source: Joint | Callable[[], Joint]) -> None:
        self._source = source

    def __call__(self) -> Joint:
        """Return it, and let go of the simulations that it came from."""
        source = self._source
        self._source = joint = source if isinstance(source, Joint) else source()
        return joint


@dataclass(frozen=True)
class QuantileCopula:
    """A regression, and what its errors were on simulations that it had not seen."""

    regression: Regression
    warp: Warp
    marginals: tuple[Marginal, ...]
    copula: Copula
    joint: OnDemand

    def condition(self, statistics: Array, support: Support) -> tuple["Located", Array]:
        """Find each data set's posterior, and its distance from the simulations."""
        location, log_scale, distance = self.regression(statistics)
        mean, sd, multimodal = quantile_moments(self._tables, location, log_scale)
        if isinstance(self.regression.location, LinearLocation):
            mean = self.warp.inverse(location)  # The paper's estimate is the map's own output.
        if np.count_nonzero(multimodal):
            multimodal &= ~support.discrete
        mean = support.project(mean, whole=False)
        located = Located(self, support, statistics, location, log_scale, mean, sd, multimodal)
        for rows, values in located.among_gaps(slice(None)):
            mean[rows], sd[rows] = values.mean(axis=2), values.std(axis=2)
        return located, distance

    def tail_chances(self, statistics: Array, n_fitted: int) -> Array:
        """Bound the chance that a simulation has a statistic as far out as each data set's."""
        return self.regression.scores.tail_chances(statistics, n_fitted)

    @functools.cached_property
    def _tables(self) -> QuantileTables:
        warp, own = self.warp, self.marginals
        bounds = np.array([each.bounds for each in own])
        ends = warp.mean + warp.sd * bounds.T
        ends = np.where(warp.bent, ends.clip(-MAX_BENT, MAX_BENT), ends)
        valleys = np.concatenate([each.multimodal for each in own])
        return QuantileTables(
            np.cumsum([0, *(len(each.table) for each in own)]),
            np.ascontiguousarray(np.concatenate([each.gate.units for each in own])),
            np.ascontiguousarray(np.concatenate([each.table for each in own])),
            MASSES,
            np.where(valleys, _LOG_SCALE_OF_ROUNDING, np.inf),
            bounds,
            np.column_stack([warp.mean, warp.sd, *ends, warp.bent, warp.centre, warp.width]),
        )


@dataclass
class Located:
    """A `QuantileCopula` at the locations and scales of n data sets."""

    posterior: QuantileCopula
    support: Support
    statistics: Array
    location: Array
    log_scale: Array
    mean: Array
    sd: Array
    multimodal: Array

    def take(self, rows: Array | slice) -> "Located":
        """Select data sets."""
        tables = self.statistics, self.location, self.log_scale, self.mean, self.sd, self.multimodal
        return Located(self.posterior, self.support, *(each[rows] for each in tables))

    def quantile(self, levels: Sequence[float], rows: slice = slice(None)) -> Array:
        """Return each parameter's quantiles for some of the data sets, as ``(n, p, levels)``."""
        ends = self.support.clip(self._at_levels(levels, rows), whole=True).swapaxes(1, 2).copy()
        for places, values in self.among_gaps(rows):
            found = np.quantile(values, levels, axis=2, method="inverted_cdf")
            ends[places] = np.moveaxis(found, 0, 2)
        return ends

    def among_gaps(self, rows: slice) -> Iterator[tuple[tuple[slice, list[int]], Array]]:
        """Yield equally likely values of the parameters that have gaps, a few data sets at a time.

        They are moved out of the gaps as draws are, so that all summaries describe one law.
        """
        if not (columns := list(self.support.gaps_of)):
            return
        chosen = np.arange(len(self.location))[rows]
        for start in range(0, len(chosen), _ROWS_PER_INTEGRAL):
            some = slice(start, start + _ROWS_PER_INTEGRAL)
            values = self._at_levels(_EVEN_LEVELS, chosen[some])
            moved = self.support.reflect(np.concatenate(values))
            values = self.support.clip(moved, whole=True).reshape(values.shape)
            yield (some, columns), values[..., columns].swapaxes(1, 2)

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Return ``(rows, n, p)`` joint draws, all inside the support."""
        posterior, support, (memory, ridges, _) = (
            self.posterior,
            self.support,
            self.posterior.joint(),
        )
        cells, joint = (
            self._cells(slice(None)),
            posterior.copula.cells(self.location, self.log_scale),
        )

        def draw(rows: Array, last: bool) -> tuple[Array, Array]:
            scores = posterior.copula.sample(joint.take(rows), memory, rng)
            theta = support.reflect(
                self._at_scores([own.take(rows) for own in cells], rows, scores)
            )
            if ridges is None:
                theta = support.snap(theta, whole=True)
                return theta, support.allows(theta)
            # To mirror a draw now would take it off its ridge.
            theta = posterior.warp.inverse(
                ridges.sharpen(posterior.warp(theta), centres[rows], rng)
            )
            inside = support.discrete | (theta == support.clip(theta, whole=True))
            if last:  # Mirror it after all, and put it back on its ridge, until both hold.
                aims = posterior.warp(theta) @ ridges.across
                for _ in range(_MIRRORINGS):
                    warped = posterior.warp(support.reflect(theta))
                    warped += (aims - warped @ ridges.across) @ ridges.back
                    theta = posterior.warp.inverse(warped)
            theta = support.snap(support.reflect(theta), whole=True)
            return theta, inside.all(axis=1) & support.allows(theta)

        n_rows, p = self.location.shape
        out = np.empty((n_rows * n, p))
        with one_blas_thread():
            if ridges:
                centres = ridges.centres(posterior.regression.scores.clipped(self.statistics))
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
        posterior, support, (memory, ridges, _) = (
            self.posterior,
            self.support,
            self.posterior.joint(),
        )
        warp, copula, places = posterior.warp, posterior.copula, (self.location, self.log_scale)
        scores, out = np.zeros(theta.shape), np.zeros(theta.shape[:2])
        for j in np.flatnonzero(support.free).tolist():
            own, place = warp.of(np.array([j])), (self.location[:, j], self.log_scale[:, j])
            scores[..., j], height = marginal_terms(
                posterior.marginals[j], own, support, j, place, theta[..., j]
            )
            out += height - log_normal(scores[..., j].clip(-_FAR, _FAR))
        out += copula.log_density(
            copula.cells(*places), scores.clip(-_FAR, _FAR), support.free, memory or 0.0
        )
        if ridges:
            centres = ridges.centres(posterior.regression.scores.clipped(self.statistics))
            out += ridges.log_tilt(warp(theta), centres, warp(self._plain_draws))
        return out - self._log_share_allowed

    @functools.cached_property
    def _plain_draws(self) -> Array:
        """Draws from the smoothed marginals and the copula alone, at one seed for each data set."""
        plain, joint = replace(self.support, constraint=None), self.posterior.joint()
        plain = replace(plain, gaps=plain.gaps[plain.discrete[plain.gaps[:, 0].astype(int)]])
        smooth = tuple(replace(each, table=each.smoothed) for each in self.posterior.marginals)
        posterior = replace(
            self.posterior, marginals=smooth, joint=OnDemand(joint._replace(ridges=None))
        )
        every, seed = replace(self, posterior=posterior, support=plain), root_seed(0, "normalise")
        rows = np.arange(len(self.location))[:, None]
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

    def _at_levels(self, levels: Sequence[float] | Array, rows: Array | slice) -> Array:
        """Return ``(n, levels, p)`` quantiles, which may lie outside the support."""
        n, p = self.location[rows].shape
        each = np.arange(n).repeat(len(levels))
        cells = [own.take(each) for own in self._cells(rows)]
        scores = np.tile(ndtri(levels), n)[:, None].repeat(p, axis=1)
        ends = self._at_scores(cells, np.arange(len(self.location))[rows][each], scores)
        return ends.reshape(n, len(levels), p)

    def _cells(self, rows: Array | slice) -> list[Cells]:
        places = self.location[rows].T, self.log_scale[rows].T
        return list(map(Marginal.cells, self.posterior.marginals, *places))

    def _at_scores(self, cells: list[Cells], rows: Array | slice, normal_scores: Array) -> Array:
        errors = list(map(Marginal.quantile, self.posterior.marginals, cells, normal_scores.T))
        spread = np.exp(self.log_scale[rows]) * np.column_stack(errors)
        return self.posterior.warp.inverse(self.location[rows] + spread)
