"""What a round learns: the likelihood near the data, and from it where to simulate next.

A likelihood is right whatever law θ was drawn from, so every round's simulations count, and no
round counts the data twice.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator, SeedSequence

from fastmeta._inference.campaign.budgets import least_to_learn
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.density.likelihood import Features
from fastmeta._inference.density.net import Head
from fastmeta._inference.fitted.rounds import Round
from fastmeta._inference.fitting.auto_statistics import tables_of
from fastmeta._inference.fitting.likelihood import fit_likelihood
from fastmeta._inference.fitting.misfit_near import fit_p_value
from fastmeta._inference.fitting.reduction import Near, best_candidate, fall_back, reduce
from fastmeta._inference.model import Model
from fastmeta._inference.posterior.sampled import Sampled, final_draws
from fastmeta._inference.posterior.sampler import CLOUD, Target, anneal, draw, powers, within_reach
from fastmeta._inference.prior.cloud import Cloud
from fastmeta._inference.prior.density import PriorDensity
from fastmeta._inference.prior.prior import Region
from fastmeta._inference.refinement.evidence import find_doubt
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.statistics.kinds import Statistics
from fastmeta._kernels.compile import Array
from fastmeta._runs.seeds import stream
from fastmeta._runs.threads import one_blas_thread

N_PARTICLES = 2000
# Proposals follow the prior times a power of the likelihood, which keeps tails and small modes. It
# rises between these numbers of parameters, since wide proposals in many seldom reach the bulk.
_TEMPER = (5, 10), (0.35, 0.5)
_ROWS_TO_SETTLE_STATISTICS = 1500
_MAX_WIDTH_FOR_A_REMATCH = 600
_SHARE_WHEN_SHRINKING = 0.15


class Learning:
    """What is carried from round to round. The bank holds `pilot_statistics` until `has_chosen`.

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
        self.shrinking = False  # Whether the last round left most simulations behind.
        self._model, self._start, self._may_end_early = model, start, may_end_early
        self._candidates, self._best = candidates, 0
        self._observed = self._observed_of_chosen = bank._kind(Batch.of(bank._data))[0]
        self._notes = {} if notes is None else notes
        self._chosen: Statistics | None = None
        self._heads: list[Head] = []
        self._last: Sampled | None = None
        self._n_rounds = 0
        self._propose: Callable[[int, Generator], Array] = self._from_start
        support, rng = model._prior.support, stream(seed, "start")
        self._tempered = powers(float(np.interp(len(support.low), *_TEMPER)))
        with one_blas_thread():
            self._prior = PriorDensity.of(model._prior, rng)
            self._points = support.coordinates(cover, rng)
            self._cloud = Cloud.fit(self._points, support, rng)

    @property
    def has_chosen(self) -> bool:
        """Whether only the best statistics need be simulated from now on."""
        return self._chosen is not None

    def propose(self, n: int, rng: Generator) -> Array:
        """Draw the ``(n, p)`` parameters of the next round."""
        return self._propose(n, rng)

    def learn(self, bank: SimulationBank, final: bool, seed: SeedSequence) -> Round | None:
        """Learn from the whole bank. Only a round that is not ``final`` may leave no posterior.

        The campaign fills in the result's ``n_simulated``.
        """
        rng, tempered = stream(seed, "learn"), self._tempered
        level = float(self._cloud.height(self._points).min()) - 1
        target, used, p_value_at = self._learn(bank, level, final, seed)
        opened = target.starting_from(partial(self._from_start, N_PARTICLES, rng))
        particles, cloud = anneal(opened.start(N_PARTICLES, rng), opened, CLOUD, tempered, rng)
        self._points, self._cloud = particles.points, cloud
        self._propose = _proposal(particles.points, target, tempered, cloud)
        annealed, around = anneal(particles, opened, tempered, powers(1), rng)
        draws = annealed.points[rng.permutation(N_PARTICLES)]
        if final or self._may_end_early:
            draws = final_draws(draws, target, around, rng)
        kept = cloud.height(used[-N_PARTICLES:]) >= cloud.height(self._points).min()
        self.shrinking = bool(kept.mean() < _SHARE_WHEN_SHRINKING)
        return self._record(bank, Sampled(target, draws, around), p_value_at)

    def with_best_statistics(self, bank: SimulationBank) -> SimulationBank:
        """Return the bank with only the candidate that is best so far."""
        best = self._candidates[self._best]
        if bank._kind is best:
            return bank
        return replace(bank, statistics=self._table_of(bank)[:-1], _kind=best)

    def _from_start(self, n: int, rng: Generator) -> Array:
        return self._model._prior.sample(n, rng, self._start)

    def _learn(
        self, bank: SimulationBank, level: float, final: bool, seed: SeedSequence
    ) -> tuple[Target, Array, Callable[[Array], float]]:
        """Return the target, the points that it was learned from, and the test of its misfit."""
        support, cloud, rng = self._model._prior.support, self._cloud, stream(seed, "reduce")
        least = least_to_learn(len(bank.names))
        good, points = bank._succeeded, support.coordinates(bank.theta)
        spread = support.coordinates(bank.theta, rng)
        rows = np.flatnonzero(good)[within_reach(cloud, level, spread[good], least)]
        failed = points[~good & within_reach(cloud, level, spread, 1)]
        features = Features.fit(points[rows], cloud, support)
        near = Near(points[rows], bank.statistics[rows], self._observed_like(bank), features)
        statistics, table = self._choose(bank, near, final, rng)
        near = near._replace(values=table[rows], observed=table[-1])
        values = reduce(near, statistics, (table[:-1][good], points[good]), rng)
        settings = failed, features, final, self._heads, seed
        learned = fit_likelihood(near.points, values, *settings)
        if (fewer := fall_back(near, learned, rng)) is not None:
            learned = fit_likelihood(near.points, fewer, *settings)
        self._heads = learned.heads
        target = Target(support, self._prior, learned.likelihood, cloud, level)
        return target, spread[rows], lambda draws: fit_p_value(near, statistics, learned, draws)

    def _choose(
        self, bank: SimulationBank, near: Near, last: bool, rng: Generator
    ) -> tuple[Statistics, Array]:
        """Return the best statistics so far, and their values for the bank and then the data."""
        if self._chosen or len(self._candidates) == 1:
            return self._candidates[self._best], self._table_of(bank)
        self._best = best_candidate(near, self._candidates, rng)
        # What is best near the data may not be best across the prior, but a wide contest is dear.
        ripe = self._n_rounds >= 2 or len(self._observed) > _MAX_WIDTH_FOR_A_REMATCH
        if not (last or (ripe and len(bank) >= _ROWS_TO_SETTLE_STATISTICS)):
            return self._candidates[self._best], self._table_of(bank)
        names = [candidate.name for candidate in self._candidates]
        self._best = names.index(self._notes.setdefault("statistics", names[self._best]))
        table = self._table_of(bank)
        self._chosen, self._observed_of_chosen = self._candidates[self._best], table[-1].copy()
        return self._chosen, table

    def _observed_like(self, bank: SimulationBank) -> Array:
        return self._observed_of_chosen if bank._kind is self._chosen else self._observed

    def _table_of(self, bank: SimulationBank) -> Array:
        table = np.vstack([bank.statistics, self._observed_like(bank)])
        if bank._kind is self._candidates[self._best]:
            return table
        failed = ~np.isfinite(table).all(axis=1, keepdims=True)
        return np.where(failed, np.nan, tables_of(self._candidates, table)[self._best])

    def _record(
        self, bank: SimulationBank, posterior: Sampled, p_value_at: Callable[[Array], float]
    ) -> Round:
        p_value = p_value_at(posterior.target.support.coordinates(posterior.theta[:N_PARTICLES]))
        doubt = find_doubt(posterior, self._last, bank.names)
        self._last, self._n_rounds = posterior, self._n_rounds + 1
        return Round(posterior, p_value, doubt, len(bank), 0)


def _proposal(
    points: Array, target: Target, tempered: Array, cloud: Cloud
) -> Callable[[int, Generator], Array]:
    def propose(n: int, rng: Generator) -> Array:
        return target.support.parameters(draw(points, target, tempered, cloud, n, 0.5, rng))

    return propose
