"""What a round learns: the likelihood near the data, and from it where to simulate next.

A likelihood is right whatever law θ was drawn from, so every round's simulations count, and no
round counts the data twice.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator, SeedSequence

from fastmeta._inference.campaign.budgets import Progress, Step
from fastmeta._inference.campaign.contest import Contest, Outcome
from fastmeta._inference.campaign.drawing import N_PARTICLES, draw_posterior
from fastmeta._inference.campaign.families import FixedStatistics
from fastmeta._inference.campaign.neighbourhood import Neighbourhood, Reach, keeps_many_values
from fastmeta._inference.campaign.rounds import Round
from fastmeta._inference.campaign.search import SearchStep, search_step
from fastmeta._inference.checks.convergence import Doubt, Earlier, doubt_of_rounds
from fastmeta._inference.checks.held_out import doubt_of_pool, doubt_of_rivals
from fastmeta._inference.checks.misfit import MISFIT_LEVEL
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.density.pooled import Pooled
from fastmeta._inference.density.training import fit_success
from fastmeta._inference.model.cloud import Cloud
from fastmeta._inference.model.model import Model
from fastmeta._inference.model.prior import Region
from fastmeta._inference.model.prior_density import PriorDensity
from fastmeta._inference.posterior.sampled import Sampled, final_draws
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.summaries.candidates import Pool
from fastmeta._inference.summaries.fixed.kinds import Statistics
from fastmeta._runs.seeds import child, stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

# Proposals follow the prior times a power of the likelihood, which keeps tails and small modes. It
# rises between these numbers of parameters, since wide proposals in many seldom reach the bulk.
_TEMPER = (5, 10), (0.35, 0.5)
_SHARE_WHEN_SHRINKING = 0.15
_CHANGE_WHEN_ARRIVED = 0.5, 0.06  # Nats of divergence between regions, and more for each parameter.
_PATIENCE = 3  # Steps of the search that neither narrow the region nor earn trust.
_ROWS_TO_GO_ON = 1500  # With so many in the new region, the next step needs no new simulations.
_MAX_FREE_STEPS = 30


class _Last(NamedTuple):
    """The last round that left a posterior."""

    posterior: Sampled
    pool: Pool
    n_known: int


class Learning:
    """What is carried from round to round.

    The first round draws from the prior, or from its part ``start``, which the ``(n, p)`` draws
    ``cover`` span. ``notes`` outlive a run that has a checkpoint. With ``may_end_early`` any round
    may be the last.
    """

    def __init__(
        self,
        model: Model,
        bank: SimulationBank,
        candidates: list[Statistics],
        cover: Array,
        seed: SeedSequence,
        *,
        start: Region | None = None,
        notes: dict[str, Any] | None = None,
        may_end_early: bool = False,
    ) -> None:
        self._model, self._start, self._may_end_early = model, start, may_end_early
        self._support, rng = model._prior.support, stream(seed, "start")
        self.statistics = FixedStatistics(candidates, {} if notes is None else notes)
        self._last: _Last | None = None
        self._n_idle = 0
        self.propose: Callable[[int, Generator], Array] = self._from_start
        self._temper = float(np.interp(len(self._support.low), *_TEMPER))
        with one_blas_thread():
            self._prior = PriorDensity.of(model._prior, rng)
            points = self._support.coordinates(cover, rng)
            self._reach = Reach.of(points, Cloud.fit(points, self._support, rng))
        self._contest = Contest(self.statistics)
        searches = start is None and keeps_many_values(bank, points.shape[1])
        self.progress = Progress.SEARCHING if searches else Progress.STEADY

    def learn(self, bank: SimulationBank, step: Step, seed: SeedSequence) -> Round | None:
        """Learn from the whole bank. The campaign fills in the result's ``n_simulated``."""
        rng = stream(seed, "learn")
        near = Neighbourhood.of(bank, self._reach, self._support, rng)
        for index in range(_MAX_FREE_STEPS):
            if self.progress is not Progress.SEARCHING:
                break
            if (found := self._search(near, child(seed, index))) is None:
                break
            nearer = Neighbourhood.of(bank, found.reach, self._support, rng)
            # Another step on the same simulations would only stall again.
            is_stuck = step.may_search and self.progress is Progress.SEARCHING and self._n_idle
            if len(nearer.rows) >= _ROWS_TO_GO_ON and not is_stuck:
                near = nearer
            elif step.may_search:
                self._reach, self.propose = found.reach, found.propose
                return None
            else:
                break
        return self._posterior(near, step.final, seed, rng)

    def _search(self, near: Neighbourhood, seed: SeedSequence) -> SearchStep | None:
        if not (step := search_step(near, self._prior, self._temper, seed)):
            return None
        self._n_idle = 0 if step.narrowed else self._n_idle + 1
        if self._n_idle >= (1 if step.is_trusted else _PATIENCE):
            self.progress = Progress.ARRIVING if step.is_trusted else Progress.STALLED
        return step

    def _posterior(
        self, near: Neighbourhood, final: bool, seed: SeedSequence, rng: Generator
    ) -> Round:
        bank = near.bank
        is_steady = self.progress not in (Progress.SEARCHING, Progress.STALLED, Progress.SHRINKING)
        earlier = self._last.posterior if self._last else None
        outcome = self._contest.run(near, earlier, final, is_steady, seed)
        failed = near.every_point[near.failed]
        success = fit_success(near.points, failed, near.features, final, seed)
        needs_it = bool(success.success or len(near.features.categories))
        pooled = Pooled((*outcome.pool.factors, *[success] * needs_it))
        drawing = draw_posterior(near, self._prior, pooled, self._temper, self._from_start, rng)
        posterior, self._reach, self.propose = drawing.posterior, drawing.reach, drawing.propose
        self.progress = self._progress_from(near)
        if final or self._may_end_early:
            draws = final_draws(posterior.points, posterior.target, posterior.cloud, rng)
            posterior = replace(posterior, points=draws)
        p_value = outcome.fit_p_value(near.unspread(posterior.points[:N_PARTICLES]))
        cause, remedy = self._doubt(near, outcome, posterior, pooled, p_value) or Doubt("")
        self._last = _Last(posterior, outcome.pool, len(bank))
        return Round(posterior, p_value, cause, len(bank), 0, outcome.pool.describe(), remedy)

    def _progress_from(self, near: Neighbourhood) -> Progress:
        """Compare the new region with that of the last round."""
        (points, cloud, level), old = self._reach, near.reach.cloud
        if self.progress in (Progress.STALLED, Progress.ARRIVING, Progress.ARRIVED):
            new, before = (own.log_density(points) + own.log_constant for own in (cloud, old))
            most = _CHANGE_WHEN_ARRIVED[0] + _CHANGE_WHEN_ARRIVED[1] * points.shape[1]
            has_settled = np.mean(new - before) < most
            if self.progress is Progress.STALLED:
                return Progress.ARRIVING if has_settled else Progress.STALLED
            return Progress.ARRIVED if has_settled else Progress.ARRIVING
        kept = cloud.height(near.spread[near.rows[-N_PARTICLES:]]) > level + 1
        return Progress.SHRINKING if kept.mean() < _SHARE_WHEN_SHRINKING else Progress.STEADY

    def _doubt(
        self,
        near: Neighbourhood,
        outcome: Outcome,
        posterior: Sampled,
        pooled: Pooled,
        p_value: float,
    ) -> Doubt | None:
        names, pool, earlier = near.bank.names, outcome.pool, None
        if last := self._last:
            lowest = posterior.cloud.height(posterior.points[:N_PARTICLES]).min()
            close = near.rows[posterior.cloud.height(near.spread[near.rows]) > lowest]
            growth = len(close) / max(len(close[close < last.n_known]), 1)
            then, others = pool.with_likelihoods_of(last.pool), pooled.factors[len(pool.factors) :]
            earlier = Earlier(last.posterior, growth, then and Pooled((*then.factors, *others)))
        rivals, share_kept = near.points[outcome.trial.rivals], _share_kept(near.bank)
        doubt = doubt_of_rounds(posterior, earlier, names)
        doubt = doubt or doubt_of_pool(pool, rivals, posterior, names, share_kept)
        return doubt or doubt_of_rivals(pool, posterior, names, fits=p_value >= MISFIT_LEVEL)

    def _from_start(self, n: int, rng: Generator) -> Array:
        return self._model._prior.sample(n, rng, self._start)


def _share_kept(bank: SimulationBank) -> float:
    """Return the share of the data's values that have positions."""
    if not (positions := bank._positions) or positions.is_whole:
        return 1.0
    return positions.width / np.count_nonzero(bank._layout.outputs(Batch.of(bank._data)))
