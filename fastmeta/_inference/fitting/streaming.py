"""Training on more simulations than memory holds.

A first sample fixes the scores, the earlier layers and the last gate. Further simulations return
only the moments of the last regression, which are added in the order of their tasks.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.data.simulations import Simulations
from fastmeta._inference.fitting.calibration import HELD_OUT_WANTED, Calibrated, calibrate
from fastmeta._inference.fitting.settings import FitSettings, require_enough
from fastmeta._inference.prior.warp import Warp
from fastmeta._inference.regression.layers import Design
from fastmeta._inference.regression.location import LinearLocation, LocalLocation, design_layer
from fastmeta._inference.regression.location_scale import Regression
from fastmeta._inference.regression.normal_scores import Scores
from fastmeta._inference.simulation.simulator import Simulator, Task, Tick
from fastmeta._kernels.compile import Array
from fastmeta._kernels.moments import shifted_gram
from fastmeta._linear.moments import Moments
from fastmeta._runs.blocks import Runner
from fastmeta._runs.seeds import child, stream

_TASK_SIMULATIONS = 32_768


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
        n, d = first.summaries.values.shape
        require_enough(n, d, "the number that succeeded")
        rest = first[(n_held := min(HELD_OUT_WANTED, n // 4)) :]
        statistics, plan = rest.summaries.values, settings.plan(rest.summaries)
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

    def moments(self, theta: Array, statistics: Array) -> Array:
        """Reduce simulations to what the last regression needs."""
        return self.last.moments(statistics, self.scores, self.warp(theta))


def fit_streaming(
    first: Simulations,
    n_more: int,
    plan: StreamPlan,
    simulator: Simulator,
    settings: FitSettings,
    seed: SeedSequence,
    runner: Runner,
    tick: Tick,
) -> tuple[Calibrated, int]:
    """Fit to a first sample and ``n_more`` simulations. Also return how many of those failed."""
    held_out, rest = first[: plan.n_held_out], first[plan.n_held_out :]
    statistics, conditions = rest.summaries.values, settings.plan(rest.summaries).conditions
    work = functools.partial(_run_task, simulator, plan, seed, int if runner.executor else tick)
    moments = plan.moments(rest.theta, statistics)
    moments, n_failed = _accumulate(work, moments, n_more, runner, simulator.threaded, tick)
    location, scores = (
        plan.last.solve(moments, statistics.shape[1]),
        plan.scores.clipped(statistics),
    )
    estimate, targets = location(statistics, scores), plan.warp(rest.theta)
    regression = Regression.around(
        plan.scores, location, scores, estimate, targets, conditions, plan.rng
    )
    prediction = regression(held_out.summaries.values)
    return calibrate(regression, plan.warp, settings, held_out, prediction, plan.rng), n_failed


def _run_task(
    simulator: Simulator, plan: StreamPlan, seed: SeedSequence, tick: Tick, task: Any, stop: Array
) -> tuple[Array | float, int]:
    """Simulate one task, and return its moments and its number of failures."""
    index, n = task
    rng = stream(seed, index, "theta")
    theta = simulator.model._prior.sample(n, rng)
    sizes = simulator.draw_sizes(n, rng)
    statistics, _ = simulator.run_task(Task(theta, sizes, child(seed, index)), stop, tick)
    if stop[0]:
        return 0.0, 0
    if not np.isfinite(statistics).all():
        good = np.isfinite(statistics).all(axis=1)
        theta, statistics = theta[good], statistics[good]
    return plan.moments(theta, statistics), n - len(theta)


def _accumulate(
    work: Any, moments: Array, n: int, runner: Runner, threaded: bool, tick: Tick
) -> tuple[Array, int]:
    n_tasks, counts = -(-n // _TASK_SIMULATIONS), np.zeros(2, np.int64)  # Tasks done, and failures.
    if (saved := runner.checkpoint) and "moments" in saved.state:
        moments = saved.array("moments", moments.shape)
        counts = saved.array("counts", (2,), np.int64)
        if not (0 <= counts[0] <= n_tasks and 0 <= counts[1] <= n and np.isfinite(moments).all()):
            raise saved.damaged("its counts or moments are impossible")
        tick(min(n, int(counts[0]) * _TASK_SIMULATIONS))
    tasks = (
        (i, min(_TASK_SIMULATIONS, n - i * _TASK_SIMULATIONS)) for i in range(counts[0], n_tasks)
    )
    with runner.map(work, tasks, threaded=threaded) as results:
        for part, n_failed in results:
            if runner.executor:
                tick(min(_TASK_SIMULATIONS, n - int(counts[0]) * _TASK_SIMULATIONS))
            moments += part
            counts += 1, n_failed
            if saved:
                saved.state |= {"moments": moments, "counts": counts}
                saved.save(force=counts[0] == n_tasks)
    return moments, int(counts[1])
