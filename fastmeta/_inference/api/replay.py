"""The loop of `fit`, brought up to date from a campaign's file.

A file holds no learned state. Each ask notes how many results it was planned from, so any process
can learn the same rounds again.
"""

import itertools
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.api.starting import begin_loop
from fastmeta._inference.campaign.budgets import Step
from fastmeta._inference.campaign.loop import Loop
from fastmeta._inference.campaign.rounds import Rounds
from fastmeta._inference.data.output_form import OutputForm
from fastmeta._inference.model.model import Model
from fastmeta._inference.noise.runs import empty_runs
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.probe import draws_to_probe
from fastmeta._inference.storage.campaign_file import Ask, CampaignFile, Log
from fastmeta._runs.seeds import stream
from fastmeta._typing import Array

_LARGEST_SEED = 2**31 - 1
_SHARE_OF_A_ROUND = 1 / 3  # Of the size that `fit` would give it. Fewer new results wait for more.


class Replay:
    """It keeps the rounds that it has learned, for the next ask."""

    def __init__(
        self, model: Model, data: Any, bank: SimulationBank, file: CampaignFile, seed: SeedSequence
    ) -> None:
        self._model, self._data, self._bank, self._file, self._seed = model, data, bank, file, seed
        # `fit` begins with a trial run, which it repeats to see whether noise= is all the noise.
        self._n_trials = 2 if model.noise else 1
        self._loop: Loop | None = None
        self._ends: list[int] = []  # How many results each round knew.
        self._budget = 0

    def plan(self, log: Log, n: int | None) -> Ask:
        """Learn if enough is new, and choose up to n parameters, or as many as `fit` would."""
        rounds, first = _rounds_of(log), log.n_asked
        loop, n_learned = self._after(log, rounds), log.asks[-1].n_learned if log.asks else 0
        begun = next((ask.first_id for ask in log.asks if ask.n_learned == n_learned), 0)
        usual = self._step(loop, begun)
        can_learn = not self._model.noise or self._file.form()
        if can_learn and len(log.told) - n_learned >= _SHARE_OF_A_ROUND * usual.size:
            n_learned, begun = len(log.told), first
            loop = self._after(log, [*rounds, (n_learned, log.asks[-1].may_search)])

        step, n_trials = self._step(loop, first), max(self._n_trials - first, 0)
        n = min(n or n_trials + step.size, log.budget - first)
        theta = draws_to_probe(self._model)[:1].repeat(min(n_trials, n), axis=0)
        if n > n_trials:
            own = step._replace(size=n - n_trials, final=first + n == log.budget)
            theta = np.vstack([theta, loop.propose(own, *[first] * (first > begun))])
        return Ask(first, theta, self._new_seeds(log, n), n_learned, step.may_search)

    def estimate(self, log: Log) -> Rounds:
        """Learn from all that is told, as a last round."""
        rounds = [each for each in _rounds_of(log) if each[0] < len(log.told)]
        loop, self._loop = self._after(log, rounds), None  # No later round may build on this one.
        self._learn(loop, log, rounds[-1][0] if rounds else 0, len(log.told), final=True)
        n_good, least = loop.bank._succeeded.sum(), loop.n_needed
        if n_good < least:
            raise ValueError(
                f"An estimate needs {least + (not self._model.noise):,} runs that succeeded, and "
                f"only {n_good:,} of the {len(log.told):,} that are told can be used."
            )
        return loop.estimate()

    def _after(self, log: Log, rounds: list[tuple[int, bool]]) -> Loop:
        """Return the loop after these rounds, and go on from the last one if it leads there."""
        loop, self._loop = self._loop, None  # Ctrl-C may leave it half way through a round.
        ends = [end for end, _ in rounds]
        if (
            not (loop and self._ends and ends[: len(self._ends)] == self._ends)
            or self._budget != log.budget
        ):
            bank = self._bank._with_room_for(log.budget)
            if self._model.noise:
                bank = empty_runs(bank.names, self._file.form() or OutputForm.of(0.0, "output"))
            loop = begin_loop(self._model, self._data, bank, log.budget, 0, self._seed, {})
            self._ends, self._budget = [], log.budget
        assert loop
        for end, may_search in rounds[len(self._ends) :]:
            self._learn(loop, log, max(self._ends, default=0), end, may_search=may_search)
            self._ends.append(end)
        self._loop = loop
        return loop

    def _learn(self, loop: Loop, log: Log, start: int, end: int, **options: bool) -> None:
        # In the order of the ids, so the order of the telling changes nothing.
        ids = sorted(key for key in log.told[start:end] if key or self._model.noise)
        if ids:
            loop.n_simulated = end - len(ids)
            results = loop.bank._results_of(log.theta[ids], self._file.results(ids))
            loop.learn_from(results, Step(len(ids), **options))

    def _step(self, loop: Loop, n_asked: int) -> Step:
        """Return the round that `fit` would run next."""
        spent = max(n_asked, self._n_trials)
        return loop.budget.next(loop.history, spent, loop.learning.progress) or Step(1)

    def _new_seeds(self, log: Log, n: int) -> Array:
        used = np.concatenate([np.zeros(0, np.int64), *(ask.seeds for ask in log.asks)])
        rng = stream(self._seed, "seeds", log.n_asked)
        seeds = 1 + rng.choice(_LARGEST_SEED, n + len(used), replace=False)
        return seeds[~np.isin(seeds, used)][:n]


def _rounds_of(log: Log) -> list[tuple[int, bool]]:
    """List how many results each round learned from, and whether it was allowed only to search."""
    pairs = itertools.pairwise(log.asks)
    return [(new.n_learned, old.may_search) for old, new in pairs if new.n_learned > old.n_learned]
