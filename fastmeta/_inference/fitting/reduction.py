"""Choosing what a likelihood models of the statistics: all, those that matter, or a compression."""

from typing import NamedTuple

import numpy as np

from fastmeta._inference.density.compression import compress, distinct, screen
from fastmeta._inference.density.likelihood import Features
from fastmeta._inference.density.transforms import transform
from fastmeta._inference.fitting.auto_statistics import is_raw, is_short, rows_look_alike, tables_of
from fastmeta._inference.fitting.likelihood import MAX_MIXED, Learned
from fastmeta._inference.statistics.kinds import Family, Statistics, core_of, members_of
from fastmeta._inference.statistics.moments import MomentStatistics
from fastmeta._kernels.compile import Array

_MAX_MODELLED = 25
_LEAST_TRUST = 0.7
_ROWS_FOR_A_CONTEST = 4000
_SHARE_OF_A_COARSE_VALUE = 0.35
_MARGIN = 0.03  # Of log error, by which more statistics must earn their place.


class Near(NamedTuple):
    """The successful simulations that a round learns from, and the observed data."""

    points: Array  # (n, q)
    values: Array  # (n, d)
    observed: Array  # (d,)
    features: Features

    def columns(self, kept: Array) -> "Near":
        """Select statistics."""
        return self._replace(values=self.values[:, kept], observed=self.observed[kept])

    def rescaled(self, rng: np.random.Generator, *, spread_ties: bool = True) -> Array:
        """Return the statistics on their best scales, less the observed ones."""
        white = self.features.warp(self.points) @ self.features.whitener
        basis = np.hstack([self.features(self.points)[0], white**2])
        return transform(self.values, self.observed, basis, rng, spread_ties=spread_ties)

    def compressed(self, rng: np.random.Generator, curved: bool = False) -> tuple[Array, Array]:
        """Return predictions of θ less those of the observed data, and each parameter's error."""
        warped = self.features.warp(self.points)
        values = self.rescaled(rng, spread_ties=False)
        predictions, errors = compress(values, warped @ self.features.whitener, warped, rng, curved)
        return predictions, np.log(errors + 1e-30) / 2


def reduce(
    near: Near, statistics: Statistics, everywhere: tuple[Array, Array], rng: np.random.Generator
) -> Array:
    """Return ``(n, m)`` values to model, which are zero for the observed data.

    ``everywhere`` holds the statistics and the θ of all simulations. A dependence that is plain
    across the prior may be faint in a small region, so screening looks at both.
    """
    varies = np.ptp(near.values, axis=0) > 0
    near = near.columns(varies)
    # Built-in summaries repeat one another in many ways, which no small net could model.
    cores = map(core_of, members_of(statistics))
    built_in = any(isinstance(core, Family | MomentStatistics) for core in cores)
    # Nor can it model many values of next to no range, such as coin flips, whose sums it can.
    usual = near.values == np.median(near.values[-500:], axis=0)
    coarse = usual.mean(axis=0) > _SHARE_OF_A_COARSE_VALUE
    as_given = not built_in and (len(coarse) <= 2 * near.points.shape[1] or coarse.mean() < 0.8)
    most = max(_MAX_MODELLED, 2 * near.points.shape[1])
    if not varies.any() or (as_given and varies.sum() <= most):
        return near.columns(distinct(near.values)).rescaled(rng)
    predictions, errors = near.compressed(rng, curved=built_in)
    if as_given:
        matter = screen(near.values, near.points) | screen(everywhere[0][:, varies], everywhere[1])
        few = near.columns(matter)
        if 0 < matter.sum() <= most and (few.compressed(rng)[1] - errors).mean() < 0.01:
            return few.columns(distinct(few.values)).rescaled(rng)
    return _as_statistics(near, predictions, rng)


def fall_back(near: Near, learned: Learned, rng: np.random.Generator) -> Array | None:
    """Return a compression to model instead, where that beats one Gaussian of many statistics.

    Across a wide prior such a density may earn no trust, and lead the rounds away from the data.
    And of linear statistics a compression loses nothing, and leaves much less to learn.
    """
    likelihood, q = learned.likelihood, near.points.shape[1]
    if likelihood.coef.shape[1] <= max(MAX_MIXED, 2 * q + 2):
        return None
    if likelihood.trust >= _LEAST_TRUST and not learned.is_linear:
        return None
    near = near.columns(np.ptp(near.values, axis=0) > 0)
    return _as_statistics(near, near.compressed(rng)[0], rng)


def _as_statistics(near: Near, predictions: Array, rng: np.random.Generator) -> Array:
    compressed = near._replace(values=predictions, observed=np.zeros(predictions.shape[1]))
    return compressed.columns(distinct(predictions, 1e-3)).rescaled(rng)


def contenders(candidates: list[Statistics]) -> list[Statistics]:
    """Few raw values hold all that the statistics of a series could tell."""
    return [each for each in candidates if each.name != "series" or not is_short(candidates[0])]


def best_candidate(near: Near, candidates: list[Statistics], rng: np.random.Generator) -> int:
    """Pick the statistics that predict θ best, given what `pilot_statistics` kept of each."""
    first = candidates[0]
    if len(candidates) == 1 or (is_short(first) and not rows_look_alike(first, near.values)):
        return 0
    errors, rows = [], slice(-_ROWS_FOR_A_CONTEST, None)
    near = near._replace(points=near.points[rows], values=near.values[rows])
    for table in tables_of(candidates, np.vstack([near.values, near.observed])):
        own = near._replace(values=table[:-1], observed=table[-1])
        varies = np.ptp(own.values, axis=0) > 0
        usable = np.isfinite(table).all() and varies.any()
        errors.append(own.columns(varies).compressed(rng)[1] if usable else np.inf)
    if is_short(first):  # These lose nothing, so a family must beat them on every parameter.
        gaps = [np.max(own - errors[0]) + _MARGIN for own in errors[1:]]
        return int(np.argmin([0, *gaps]))
    widths = np.array([candidate.width for candidate in candidates], float)
    if is_raw(first) and rows_look_alike(first, near.values[:, : first.width]):
        widths[0] = np.inf  # A family pools such rows, and sees more of a misfit.
    return int(np.argmin([np.mean(own) for own in errors] + _MARGIN * (widths > widths.min())))
