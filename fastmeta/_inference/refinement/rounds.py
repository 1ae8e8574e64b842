"""The loop of `fit` and `refine`: simulate, learn the likelihood, and draw nearer to the data.

A likelihood is right whatever law θ was drawn from, so every round's simulations count, and no
round counts the data twice.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.random import Generator, SeedSequence

from fastmeta._inference.data.simulations import describe_failure, warn_of_failures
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
from fastmeta._inference.refinement.budgets import Budget, Step, least_round
from fastmeta._inference.refinement.evidence import find_doubt
from fastmeta._inference.simulation.bank import SimulationBank
from fastmeta._inference.simulation.given_inputs import given_inputs
from fastmeta._inference.simulation.simulator import Simulator, Tick
from fastmeta._inference.statistics.kinds import Statistics
from fastmeta._kernels.compile import Array
from fastmeta._runs.blocks import Runner
from fastmeta._runs.seeds import child, stream
from fastmeta._runs.threads import one_blas_thread

N_PARTICLES = 2000
# Proposals follow the prior times a power of the likelihood, which keeps tails and small modes. It
# rises between these numbers of parameters, since wide proposals in many seldom reach the bulk.
_TEMPER = (5, 10), (0.35, 0.5)
_ROWS_TO_SETTLE_STATISTICS = 1500
_MAX_WIDTH_FOR_A_REMATCH = 600
_MAX_FAILED_ROUNDS = 20
_SHARE_WHEN_SHRINKING = 0.15


@dataclass
class Loop:
    """The state between rounds. The bank holds `pilot_statistics` until a candidate is chosen."""

    model: Model
    bank: SimulationBank
    candidates: list[Statistics]
    observed: Array  # (d,), like a row of the bank
    start: Region | None  # Where the first round draws, if not from the whole prior.
    seed: SeedSequence
    runner: Runner
    tick: Tick
    n_simulated: int = 0
    results: list[Round] = field(default_factory=list)
    _heads: list[Head] = field(default_factory=list)
    _best: int = 0  # Among the candidates.
    _first_error: str = ""

    def run(self, budget: Budget, cover: Array) -> None:
        """Run rounds until the budget ends. ``cover`` is ``(n, p)`` draws that span the first."""
        support, n_earlier = self.model._prior.support, len(self.bank)
        least, shrinking = least_round(len(support.low)) // 2, False
        tempered = powers(float(np.interp(len(support.low), *_TEMPER)))
        propose: Callable[[int, Generator], Array] = self._from_start
        with one_blas_thread():
            rng = stream(self.seed, "start")
            prior, points = PriorDensity.of(self.model._prior, rng), support.coordinates(cover, rng)
            cloud = Cloud.fit(points, support, rng)
            for index in itertools.count():
                if not (step := budget.next(self.results, self.n_simulated, shrinking)):
                    break
                seed = child(self.seed, index)
                self._simulate(f"round {index}", step, propose, seed)
                if np.count_nonzero(self.bank._succeeded) < least:
                    if not step.size or index >= _MAX_FAILED_ROUNDS:
                        break
                    continue  # Too many have failed, so the next round draws as this one did.
                rng, level = stream(seed, "learn"), float(cloud.height(points).min()) - 1
                target, used, p_value_at = self._learn(prior, cloud, level, least, step.final, seed)
                opened = target.starting_from(partial(self._from_start, N_PARTICLES, rng))
                particles, cloud = anneal(
                    opened.start(N_PARTICLES, rng), opened, CLOUD, tempered, rng
                )
                points = particles.points
                propose = _proposal(points, target, tempered, cloud)
                final, around = anneal(particles, opened, tempered, powers(1), rng)
                draws = final.points[rng.permutation(N_PARTICLES)]
                if step.final or budget.may_end_early:
                    draws = final_draws(draws, target, around, rng)
                self._record(Sampled(target, draws, around), p_value_at)
                kept = cloud.height(used[-N_PARTICLES:]) >= cloud.height(points).min()
                shrinking = bool(kept.mean() < _SHARE_WHEN_SHRINKING)
        self._report_failures(n_earlier, least)
        self._settle(self._table_of(self._best))

    def _from_start(self, n: int, rng: Generator) -> Array:
        return self.model._prior.sample(n, rng, self.start)

    def _simulate(
        self, name: str, step: Step, propose: Callable[[int, Generator], Array], seed: SeedSequence
    ) -> None:
        if not step.size:
            return
        bank, saved = self.bank, self.runner.checkpoint
        if saved and f"{name} theta" in saved.state:
            theta = saved.array(f"{name} theta", (None, len(bank.names)))
        else:
            theta = propose(step.size, stream(seed, "theta"))
        if saved:
            saved.state[f"{name} theta"] = theta
        inputs = given_inputs(self.model, bank._layout, bank._data)
        self.n_simulated += len(theta)
        summaries, error = Simulator(self.model, bank._layout, bank._kind, inputs).run(
            theta,
            child(seed, "simulate"),
            self.runner,
            self.tick,
            size=bank._size,
            name=name,
            own_streams=True,
        )
        self.bank = bank._extended(theta, summaries.values)
        self._first_error = self._first_error or error

    def _learn(
        self,
        prior: PriorDensity,
        cloud: Cloud,
        level: float,
        least: int,
        final: bool,
        seed: SeedSequence,
    ) -> tuple[Target, Array, Callable[[Array], float]]:
        """Return the target, the points that it was learned from, and the test of its misfit."""
        support, bank, rng = self.model._prior.support, self.bank, stream(seed, "reduce")
        good, points = bank._succeeded, support.coordinates(bank.theta)
        spread = support.coordinates(bank.theta, rng)
        rows = np.flatnonzero(good)[within_reach(cloud, level, spread[good], least)]
        failed = points[~good & within_reach(cloud, level, spread, 1)]
        features = Features.fit(points[rows], cloud, support)
        near = Near(points[rows], bank.statistics[rows], self.observed, features)
        statistics, table = self._choose(near, final, rng)
        near = near._replace(values=table[rows], observed=table[-1])
        values = reduce(near, statistics, (table[:-1][good], points[good]), rng)
        settings = failed, features, final, self._heads, seed
        learned = fit_likelihood(near.points, values, *settings)
        if (fewer := fall_back(near, learned, rng)) is not None:
            learned = fit_likelihood(near.points, fewer, *settings)
        self._heads = learned.heads
        target = Target(support, prior, learned.likelihood, cloud, level)
        return target, spread[rows], lambda draws: fit_p_value(near, statistics, learned, draws)

    def _choose(self, near: Near, last: bool, rng: Generator) -> tuple[Statistics, Array]:
        """Return the best statistics so far, and their values for the bank and then the data."""
        if len(self.candidates) == 1:
            return self.candidates[0], self._table_of(0)
        self._best = best_candidate(near, self.candidates, rng)
        # What is best near the data may not be best across the prior, but a wide contest is dear.
        ripe = len(self.results) >= 2 or len(self.observed) > _MAX_WIDTH_FOR_A_REMATCH
        if not (last or (ripe and len(self.bank) >= _ROWS_TO_SETTLE_STATISTICS)):
            return self.candidates[self._best], self._table_of(self._best)
        notes = self.runner.checkpoint.notes if self.runner.checkpoint else {}
        names = [candidate.name for candidate in self.candidates]
        self._best = names.index(notes.setdefault("statistics", names[self._best]))
        self._settle(table := self._table_of(self._best))
        return self.candidates[0], table

    def _table_of(self, index: int) -> Array:
        table = np.vstack([self.bank.statistics, self.observed])
        if self.bank._kind is self.candidates[index]:
            return table
        failed = ~np.isfinite(table).all(axis=1, keepdims=True)
        return np.where(failed, np.nan, tables_of(self.candidates, table)[index])

    def _settle(self, table: Array) -> None:
        """From now on, simulate only the best candidate."""
        chosen = self.candidates[self._best]
        self.bank = replace(self.bank, statistics=table[:-1], _kind=chosen)
        self.candidates, self.observed, self._best = [chosen], table[-1], 0

    def _record(self, posterior: Sampled, p_value_at: Callable[[Array], float]) -> None:
        earlier = self.results[-1].posterior if self.results else None
        p_value = p_value_at(posterior.target.support.coordinates(posterior.theta[:N_PARTICLES]))
        doubt = find_doubt(posterior, earlier, self.bank.names)
        self.results.append(Round(posterior, p_value, doubt, len(self.bank), self.n_simulated))

    def _report_failures(self, n_earlier: int, least: int) -> None:
        good = self.bank._succeeded
        failed = self.bank.theta[n_earlier:][~good[n_earlier:]]
        example = describe_failure(failed[0], self._first_error) if len(failed) else ""
        if not self.results:
            raise ValueError(
                f"Nearly all simulations failed: {good.sum():,} of {len(good):,} succeeded, and a "
                f"fit needs {least:,}{example}. Check the model and the prior, or simulate more."
            )
        warn_of_failures(len(failed), len(good) - n_earlier, example)


def _proposal(
    points: Array, target: Target, tempered: Array, cloud: Cloud
) -> Callable[[int, Generator], Array]:
    def propose(n: int, rng: Generator) -> Array:
        return target.support.parameters(draw(points, target, tempered, cloud, n, 0.5, rng))

    return propose
