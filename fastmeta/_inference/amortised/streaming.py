"""Training on more simulations than memory holds.

A first sample fixes the scores, the earlier layers and the last gate. Further simulations return
only the moments of the last regression, which are added in the order of their tasks.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastmeta._inference.amortised.calibration import HELD_OUT_WANTED, Calibrated, calibrate
from fastmeta._inference.amortised.regression.layers import Design
from fastmeta._inference.amortised.regression.location import (
    LinearLocation,
    LocalLocation,
    design_layer,
)
from fastmeta._inference.amortised.regression.location_scale import Regression
from fastmeta._inference.amortised.settings import FitSettings, require_enough
from fastmeta._inference.amortised.stream_tasks import Stream
from fastmeta._inference.model.warp import Warp
from fastmeta._inference.simulate.simulations import Simulations
from fastmeta._inference.summaries.normal_scores import Scores
from fastmeta._kernels.regression.moments import shifted_gram
from fastmeta._linear.moments import Moments
from fastmeta._typing import Array


def first_sample_size(n_statistics: int) -> int:
    """Return how many simulations are held in memory."""
    return int(np.clip(25_000_000 // n_statistics, 50_000, 200_000))


@dataclass(frozen=True)
class OpenLayer:
    """The local regression, less the coefficients of its last layer."""

    earlier: LocalLocation
    design: Design

    def moments(self, statistics: Array, to_scores: Scores, targets: Array) -> Array:
        """Sum the products that each cell needs."""
        scores = to_scores.clipped(statistics)
        estimate = self.earlier(statistics, scores)
        placed = self.design(scores, self.earlier.guide(estimate, scores))
        return self.design.grams(placed, targets - estimate)

    def solve(self, moments: Array, n_statistics: int) -> LocalLocation:
        """Complete the regression."""
        return self.earlier.extended(self.design, moments)


@dataclass(frozen=True)
class OpenMap:
    """The paper's linear map, less its coefficients."""

    origin: Array

    def moments(self, statistics: Array, to_scores: Scores, targets: Array) -> Array:
        """Sum the products about the origin."""
        return shifted_gram(statistics, targets, self.origin)

    def solve(self, moments: Array, n_statistics: int) -> LinearLocation:
        """Complete the regression."""
        total = Moments(n_statistics, len(self.origin) - n_statistics)
        return LinearLocation(*total._add_gram(self.origin, moments).solve())


class StreamPlan(NamedTuple):
    """All that gives the moments their meaning. ``rng`` serves the rest of the fit."""

    warp: Warp
    scores: Scores
    last: OpenLayer | OpenMap
    n_held_out: int  # The first simulations, which are kept for calibration.
    rng: np.random.Generator

    @classmethod
    def fit(
        cls, first: Simulations, n_more: int, settings: FitSettings, rng: np.random.Generator
    ) -> "StreamPlan":
        """Fit all that the first sample fixes."""
        n, d = first.statistics.shape
        require_enough(n, d, "the number that succeeded")
        rest = first[(n_held := min(HELD_OUT_WANTED, n // 4)) :]
        statistics, plan = rest.statistics, settings.plan(rest.statistics)
        warp, to_scores = settings.warp(first.theta), Scores.fit(statistics)
        targets, scores = warp(rest.theta), to_scores.clipped(statistics)
        if not plan.products:
            origin = np.hstack([np.median(statistics, axis=0), targets.mean(axis=0)])
            return cls(warp, to_scores, OpenMap(origin), n_held, rng)
        shorter = plan._replace(products=plan.products[:-1])
        earlier, estimate = LocalLocation.fit(scores, targets, shorter, rng)
        guide = earlier.guide(estimate, scores)
        design = design_layer(guide, d, plan.products[-1], len(scores) + n_more, plan, rng)
        return cls(warp, to_scores, OpenLayer(earlier, design), n_held, rng)

    def moments(self, theta: Array, statistics: Array, *_: object) -> Array:
        """Reduce simulations to what the last regression needs."""
        return self.last.moments(statistics, self.scores, self.warp(theta))


def fit_streaming(
    first: Simulations, more: Stream, plan: StreamPlan, settings: FitSettings, progress: bool | None
) -> tuple[Calibrated, int]:
    """Fit to a first sample and more simulations. Also return how many of those failed."""
    held_out, rest = first[: plan.n_held_out], first[plan.n_held_out :]
    statistics, conditions = rest.statistics, settings.plan(rest.statistics).conditions
    moments = plan.moments(rest.theta, statistics)
    n_failed = more.run(
        plan.moments, lambda _, part: np.add(moments, part, out=moments), {"moments": moments}
    )
    location, scores = (
        plan.last.solve(moments, statistics.shape[1]),
        plan.scores.clipped(statistics),
    )
    estimate, targets = location(statistics, scores), plan.warp(rest.theta)
    regression = Regression.around(
        plan.scores, location, scores, estimate, targets, conditions, plan.rng
    )
    prediction = regression(held_out.statistics)
    return calibrate(
        first, regression, plan.warp, prediction, settings, plan.rng, progress
    ), n_failed
