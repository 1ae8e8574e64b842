"""From statistics to a location, a local scale and a misfit distance, all before calibration."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastmeta._inference.amortised.regression.distances import Misfit
from fastmeta._inference.amortised.regression.gate import Cells
from fastmeta._inference.amortised.regression.layers import (
    Design,
    Layer,
    count_cells,
    count_features,
)
from fastmeta._inference.amortised.regression.location import (
    LinearLocation,
    LocalLocation,
    Plan,
    guide_from,
)
from fastmeta._inference.summaries.normal_scores import Scores
from fastmeta._kernels.regression.layers import PackedLayer, add_layer
from fastmeta._typing import Array

_ROWS_PER_SCALE_COEFFICIENT = 80  # More than for a location, since log errors are noisy.
_VALUES_PER_CHUNK = 1 << 20  # A limit on memory.


class LocationScale(NamedTuple):
    """A regression's output, on the warped scale."""

    location: Array  # (n, p)
    log_scale: Array  # (n, p)
    distance: Array  # (n,)

    @classmethod
    def join(cls, parts: list["LocationScale"]) -> "LocationScale":
        """Concatenate rows."""
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class Regression:
    """The fitted maps. The scale is a layer of its own, on the logarithm of the errors' size."""

    scores: Scores
    location: LocalLocation | LinearLocation
    spread: Layer
    typical_log_scale: Array  # (p,)
    spread_limits: Array  # (2, p)
    misfit: Misfit
    conditions: tuple[int, ...]

    @classmethod
    def fit(
        cls, statistics: Array, targets: Array, plan: Plan, rng: np.random.Generator
    ) -> "Regression":
        """Fit ``(n, p)`` targets to ``(n, d)`` statistics."""
        to_scores = Scores.fit(statistics)
        scores = to_scores.clipped(statistics)
        location: LocalLocation | LinearLocation
        if plan.products:
            location, estimate = LocalLocation.fit(scores, targets, plan, rng)
        else:
            location = LinearLocation.fit(statistics, targets)
            estimate = location(statistics, scores)
        return cls.around(to_scores, location, scores, estimate, targets, plan.conditions, rng)

    @classmethod
    def around(
        cls,
        to_scores: Scores,
        location: LocalLocation | LinearLocation,
        scores: Array,
        estimate: Array,
        targets: Array,
        conditions: tuple[int, ...],
        rng: np.random.Generator,
    ) -> "Regression":
        """Fit the scale and the misfit around a location's estimates for these rows."""
        n, d = scores.shape
        guide = guide_from(estimate, scores, conditions)
        errors = np.abs(targets - estimate) + 1e-14
        typical = np.log(errors).mean(axis=0)
        # The offset keeps an error near zero from becoming an outlier in the logarithm.
        log_errors = np.log(errors / np.exp(typical) + 0.03)
        n_cells = count_cells(
            n, count_features(d, guide.shape[1], "none"), _ROWS_PER_SCALE_COEFFICIENT
        )
        # Even an estimate that hardly moves can tell the scale, so each gets the same weight.
        design = Design.fit(guide, "none", n_cells, 1 / (guide.std(axis=0) + 1e-9), rng)
        placed = design(scores, guide)
        grams = design.grams(placed, log_errors)
        spread = Layer.solve(design, grams, targets.shape[1])
        limits = np.sort(spread(placed).T)[:, [n // 2000, -1 - n // 2000]].T
        return cls(
            to_scores, location, spread, typical, limits, Misfit.fit(grams, n, d), conditions
        )

    def __call__(self, statistics: Array) -> LocationScale:
        """Predict from ``(n, d)`` statistics, a cache-sized chunk at a time."""
        step = max(256, _VALUES_PER_CHUNK // self.spread.coef.shape[2])
        if len(statistics) <= step:
            return self._predict(statistics)
        starts = range(0, len(statistics), step)
        return LocationScale.join([self._predict(statistics[i : i + step]) for i in starts])

    def _predict(self, statistics: Array) -> LocationScale:
        unclipped = self.scores(statistics)
        scores = self.scores.clip(unclipped)
        location = self.location(statistics, scores)
        spread = np.zeros(location.shape)
        cells = Cells(*add_layer(self._spread, scores, location, spread))
        distance = self.misfit(unclipped, scores, cells)
        return LocationScale(location, self.typical_log_scale + spread, distance)

    @functools.cached_property
    def _spread(self) -> PackedLayer:
        return self.spread.packed(self.conditions, self.spread_limits)
