"""What a round learns when each run is dear, and its noise is free.

The runs teach an emulator. Ordinary rounds then learn from thousands of its outputs, each with the
emulator's error and fresh noise. Where it is unsure the likelihood is wide, so new runs go there.
"""

import contextlib
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator, SeedSequence
from scipy.special import ndtri

from fastmeta._base.containers import Labels
from fastmeta._inference.campaign.budgets import PerRound, Step
from fastmeta._inference.campaign.families import FixedStatistics
from fastmeta._inference.campaign.learning import Learning
from fastmeta._inference.campaign.loop import Loop
from fastmeta._inference.campaign.neighbourhood import Reach
from fastmeta._inference.campaign.progress import Progress
from fastmeta._inference.campaign.rounds import Round, Rounds
from fastmeta._inference.data.coding import NEW_CATEGORIES
from fastmeta._inference.data.output_form import OutputForm
from fastmeta._inference.model.cloud import Cloud
from fastmeta._inference.model.design import spread_evenly
from fastmeta._inference.model.model import Model
from fastmeta._inference.noise.budget import least_runs
from fastmeta._inference.noise.emulator import OutputEmulator
from fastmeta._inference.noise.runs import MAX_EMULATED, is_deterministic, noisy
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.first_bank import new_bank
from fastmeta._inference.simulate.probe import LOOKS
from fastmeta._inference.simulate.results import Results
from fastmeta._runs.seeds import child, stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

# The rounds of emulated simulations that follow a round of runs, and those after the last.
_EARLY_STEPS = Step(1000, may_search=True), Step(1500)
_FINAL_STEPS = Step(1500), Step(3000), Step(10_000, final=True)
_CANDIDATES_PER_RUN, _MAX_CHOSEN = 3, 500
_MAX_WIDENING = 1.15  # By the emulator's error. Under this, more runs would gain little.
_N_FOR_WIDENING, _MAX_COLUMNS = 3000, 100
_MORE_RUNS = "More runs would narrow it"


class _RefusedByNoise(Exception):
    """A model's noise raised at an emulated output."""


class NoiseLearning:
    """It takes the place of `Learning`. Its bank holds outputs, and ``learned_from`` holds data."""

    def __init__(
        self, model: Model, data: Any, runs: SimulationBank, prior_draws: Array, seed: SeedSequence
    ) -> None:
        self._model, self._data, self._prior_draws = model, data, prior_draws
        self._support, rng = model._prior.support, stream(seed, "start")
        points = self._support.coordinates(prior_draws, rng)
        with one_blas_thread():
            self._region = Reach.of(
                points, Cloud.fit(points, self._support, rng), model._prior.sample
            )
        self.reach = self._region._replace(propose=partial(spread_evenly, model._prior.sample))
        self.statistics, self.progress = FixedStatistics([runs._kind], {}), Progress.STEADY
        self.learned_from: SimulationBank | None = None
        self._direct: Loop | None = None
        self._is_searching, self._was_accurate = True, False
        if runs._output and runs._succeeded.any():  # Data of another shape fail before more runs.
            self._new_loop(runs, runs._output, seed)

    def learn(self, bank: SimulationBank, step: Step, seed: SeedSequence) -> Round | None:
        """Learn from all the runs, and set the next `reach`."""
        assert bank._output
        form = bank._output.suited_to(bank.statistics[bank._succeeded])
        if not (self._direct or len(bank) > MAX_EMULATED or is_deterministic(bank) is False):
            # The noise may insist on what an emulator keeps only roughly, such as a sum of one.
            with contextlib.suppress(_RefusedByNoise):
                return self._learn_by_emulator(bank, form, step, seed)
        return self._learn_directly(bank, form, step, seed)

    def _learn_by_emulator(
        self, bank: SimulationBank, form: OutputForm, step: Step, seed: SeedSequence
    ) -> Round:
        rng = stream(seed, "noise")

        # 1. Fit the emulator to the runs near the last region.
        region = self._support.parameters(self._region.points)
        emulator = OutputEmulator.fit(bank.theta, bank.statistics, region, self._support.bounds)

        # 2. From that region, run ordinary rounds on its outputs.
        loop = self._new_loop(bank, form, seed)
        loop.learning.reach = self._region
        if not self._is_searching:
            loop.learning.progress = Progress.STEADY
        for own in _FINAL_STEPS if step.final else _EARLY_STEPS:
            theta = loop.propose(own._replace(final=False))
            outputs = np.where(emulator.fails(theta, rng)[:, None], np.nan, emulator(theta, rng))
            loop.learn_from(self._emulated(loop.bank, form, theta, outputs, rng), own)
        result = self._last_of(loop, bank)
        self._region = loop.learning.reach
        self._is_searching = loop.learning.progress is Progress.SEARCHING
        self.reach = self._region._replace(propose=partial(self._propose, emulator, bank))

        # 3. Measure what its error costs.
        widening = self._widening(emulator, loop.bank, form, rng)
        is_settled = widening < _MAX_WIDENING and not result.doubt
        self.progress = Progress.ARRIVED if self._was_accurate and is_settled else Progress.STEADY
        self._was_accurate = widening < _MAX_WIDENING
        source = f"{result.learned_from}, of emulated outputs"
        if widening < _MAX_WIDENING:
            return result._replace(learned_from=f"{source}; more runs would hardly narrow it")
        doubt = f"the emulator's error makes it about {widening:.2g} times wider"
        return result._replace(
            learned_from=f"{source}; {_MORE_RUNS.lower()}", doubt=doubt, remedy=_MORE_RUNS
        )

    def _learn_directly(
        self, runs: SimulationBank, form: OutputForm, step: Step, seed: SeedSequence
    ) -> Round | None:
        """Give each run one draw of noise, and learn as if the simulator had added it."""
        loop = self._direct = self._direct or self._new_loop(runs, form, seed)
        new, n_rounds = slice(len(loop.bank), None), len(loop.history)
        results = self._results(
            loop.bank, form, runs.theta[new], runs.statistics[new], stream(seed, "noise")
        )
        loop.learn_from(results, step)
        self.reach, self.progress = loop.learning.reach, Progress.STEADY
        may_wait = len(loop.history) == n_rounds and step.size and not step.final
        return None if may_wait else self._last_of(loop, runs)

    def _new_loop(self, runs: SimulationBank, form: OutputForm, seed: SeedSequence) -> Loop:
        model, rows = self._model, np.flatnonzero(runs._succeeded)[-LOOKS:]
        examples = noisy(
            model, form, runs.theta[rows], runs.statistics[rows], stream(seed, "examples")
        )
        bank = new_bank(model, self._data, None, (None, examples))
        bank = bank._with_room_for(max(sum(step.size for step in _FINAL_STEPS), len(runs)))
        record = Rounds(bank, (), "local", self._prior_draws, self._prior_draws.std(axis=0))
        learning = Learning(model, bank, self._prior_draws, seed)
        budget = PerRound(0, 0, least_runs(len(model.names)))  # Its steps are given, not planned.
        return Loop(bank, learning, budget, child(seed, "inner"), record)

    def _results(
        self, bank: SimulationBank, form: OutputForm, theta: Array, outputs: Array, rng: Generator
    ) -> Results:
        datasets = noisy(self._model, form, theta, outputs, rng)
        warned: set[Labels] = {NEW_CATEGORIES}
        packed = [
            x if x is None else bank._layout.pack(x, "The result of noise", warned)
            for x in datasets
        ]
        return bank._results_of(theta, packed)

    def _emulated(
        self, bank: SimulationBank, form: OutputForm, theta: Array, outputs: Array, rng: Generator
    ) -> Results:
        try:
            return self._results(bank, form, theta, outputs, rng)
        except (ValueError, AssertionError) as error:
            raise _RefusedByNoise from error

    def _last_of(self, loop: Loop, runs: SimulationBank) -> Round:
        if not loop.history:
            raise ValueError("Nearly all the data sets that noise made hold NaN or inf.")
        self.learned_from = loop.learning.statistics.with_best(loop.bank)
        return loop.history[-1]._replace(n_known=len(runs))

    def _propose(
        self, emulator: OutputEmulator, runs: SimulationBank, n: int, rng: Generator
    ) -> Array:
        if n > _MAX_CHOSEN:
            return self._region.propose(n, rng)
        theta = emulator.most_telling(self._region.propose(_CANDIDATES_PER_RUN * n, rng), n)
        if n > 1 and is_deterministic(runs) is None:
            theta[-1] = theta[0]
        return theta

    def _widening(
        self, emulator: OutputEmulator, bank: SimulationBank, form: OutputForm, rng: Generator
    ) -> float:
        """Estimate θ by least squares from data with the emulator's error, and without."""
        theta, errors = self._region.propose(_N_FOR_WIDENING, rng), []
        targets, noise_seed = emulator.warp(theta), rng.integers(2**63)
        for outputs in emulator(theta, rng), emulator(theta, None):
            results = self._emulated(bank, form, theta, outputs, np.random.default_rng(noise_seed))
            good = np.isfinite(results.statistics).all(axis=1)
            table = results.statistics[good, :: results.statistics.shape[1] // _MAX_COLUMNS + 1]
            ranks = np.array([np.sort(x).searchsorted(x) for x in table.T]).T
            terms = np.column_stack([np.ones(len(ranks)), ndtri((ranks + 0.5) / len(ranks))])
            errors.append(
                (targets[good] - terms @ np.linalg.lstsq(terms, targets[good])[0]).std(axis=0)
            )
        return float(np.max(errors[0] / (errors[1] + 1e-300)))


class NoiseLoop(Loop):
    """Its record holds the data that the last round learned from, beside the runs."""

    def estimate(self) -> Rounds:
        """Return the record of the rounds so far."""
        rounds = super().estimate()
        assert isinstance(self.learning, NoiseLearning) and self.learning.learned_from
        return replace(
            rounds, bank=replace(self.learning.learned_from, _candidates=()), runs=rounds.bank
        )
