"""Training on more simulations than memory holds.

A first sample fixes the scores, the earlier layers and the last gate. Further simulations return
only the moments of the last regression, which are added in the order of their tasks.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.failures import Simulations
from fastmeta._inference.fitting import HELD_OUT_WANTED, Problem, calibrate, require_enough
from fastmeta._inference.layers import Design
from fastmeta._inference.location import LinearLocation, LocalLocation, design_layer
from fastmeta._inference.moments import Moments
from fastmeta._inference.posterior import Posterior
from fastmeta._inference.regression import Regression
from fastmeta._inference.scores import Scores
from fastmeta._inference.simulation import Block, Simulator, Tick, Watch
from fastmeta._inference.warp import Warp
from fastmeta._kernels.compile import Array
from fastmeta._kernels.moments import shifted_gram
from fastmeta._runs.checkpoints import Checkpoint
from fastmeta._runs.seeds import child, stream
from fastmeta._runs.threads import one_blas_thread

_TASK_SIMULATIONS = 32_768


def first_sample_size(n_statistics: int) -> int:
    """Return how many simulations are held in memory."""
    return int(np.clip(25_000_000 // n_statistics, 50_000, 200_000))


@dataclass(frozen=True)
class _LastLayer:
    """The local regression, less the coefficients of its last layer."""

    to_scores: Scores
    earlier: LocalLocation
    design: Design

    def moments(self, statistics: Array, targets: Array) -> Array:
        scores = self.to_scores.clipped(statistics)
        estimate = self.earlier(statistics, scores)
        placed = self.design(scores, self.earlier.guide(estimate, scores))
        return self.design.grams(placed, targets - estimate)

    def solve(self, moments: Array) -> LocalLocation:
        return self.earlier.extended(self.design, moments)


@dataclass(frozen=True)
class _LinearMap:
    """The paper's map, less its coefficients."""

    origin: Array
    n_statistics: int

    def moments(self, statistics: Array, targets: Array) -> Array:
        return shifted_gram(statistics, targets, self.origin)

    def solve(self, moments: Array) -> LinearLocation:
        total = Moments(self.n_statistics, len(self.origin) - self.n_statistics)
        return LinearLocation(*total._add_gram(self.origin, moments).solve())


class _Job(NamedTuple):
    simulator: Simulator
    warp: Warp
    last: _LastLayer | _LinearMap
    seed: SeedSequence


def _run_task(job: _Job, task: tuple[int, int], watch: Watch) -> tuple[Array | float, int]:
    """Simulate one task, and return its moments and its number of failures."""
    (index, n), simulator = task, job.simulator
    rng = stream(job.seed, index, "theta")
    theta = simulator.model._prior.sample(n, rng)
    block = Block(theta, simulator.draw_sizes(n, rng), child(job.seed, index))
    statistics, _ = simulator.run_block(block, watch)
    if watch.stop[0]:
        return 0.0, 0
    if not np.isfinite(statistics).all():
        good = np.isfinite(statistics).all(axis=1)
        theta, statistics = theta[good], statistics[good]
    return job.last.moments(statistics, job.warp(theta)), n - len(theta)


def fit_streaming(
    first: Simulations,
    n_more: int,
    simulator: Simulator,
    problem: Problem,
    seed: SeedSequence,
    tick: Tick,
    executor: Any,
    checkpoint: Checkpoint,
) -> tuple[Posterior, int]:
    """Fit to a first sample and ``n_more`` simulations. Also return how many of those failed."""
    n_held, d = min(HELD_OUT_WANTED, len(first.theta) // 4), first.statistics.shape[1]
    require_enough(len(first.theta), d, "the number that succeeded")
    statistics, rng = first.statistics[n_held:], stream(seed, "fit")
    with one_blas_thread():
        warp, to_scores = problem.warp(first.theta), Scores.fit(statistics)
        targets, scores = warp(first.theta[n_held:]), to_scores.clipped(statistics)
        plan = problem.plan(len(statistics), d)
        last: _LastLayer | _LinearMap
        if plan.products:
            earlier, estimate = LocalLocation.fit(
                scores, targets, plan._replace(products=plan.products[:-1]), rng
            )
            guide = earlier.guide(estimate, scores)
            last = _LastLayer(
                to_scores,
                earlier,
                design_layer(guide, d, plan.products[-1], len(scores) + n_more, plan, rng),
            )
        else:
            last = _LinearMap(np.hstack([np.median(statistics, axis=0), targets.mean(axis=0)]), d)
        job = _Job(simulator, warp, last, child(seed, "stream"))
        moments, n_failed = _accumulate(
            job, last.moments(statistics, targets), n_more, tick, executor, checkpoint
        )
        location = last.solve(moments)
        estimate = location(statistics, scores)
        regression = Regression.around(
            to_scores, location, scores, estimate, targets, plan.sized, rng
        )
        held_out = Simulations(first.theta[:n_held], first.statistics[:n_held], 0)
        return calibrate(
            regression, warp, problem, held_out, regression(held_out.statistics), rng
        ), n_failed


def _accumulate(
    job: _Job, moments: Array, n: int, tick: Tick, executor: Any, checkpoint: Checkpoint
) -> tuple[Array, int]:
    n_tasks, counts = -(-n // _TASK_SIMULATIONS), np.zeros(2, np.int64)  # Tasks done, and failures.
    if "moments" in checkpoint.state:
        moments, counts = (
            checkpoint.array("moments", moments.shape),
            checkpoint.array("counts", (2,), np.int64),
        )
        if not (0 <= counts[0] <= n_tasks and 0 <= counts[1] <= n and np.isfinite(moments).all()):
            raise checkpoint.damaged("its counts or moments are impossible")
        tick(min(n, int(counts[0]) * _TASK_SIMULATIONS))
    tasks = (
        (i, min(_TASK_SIMULATIONS, n - i * _TASK_SIMULATIONS)) for i in range(counts[0], n_tasks)
    )
    with job.simulator.map(_run_task, job, tasks, tick, executor) as results:
        for part, n_failed in results:
            tick(min(_TASK_SIMULATIONS, n - int(counts[0]) * _TASK_SIMULATIONS) if executor else 0)
            moments += part
            counts += 1, n_failed
            checkpoint.state |= {"moments": moments, "counts": counts}
            checkpoint.save(lambda: checkpoint.state, force=counts[0] == n_tasks)
    return moments, int(counts[1])
