"""The loop of `fit` and `refine` as a state: ask for θ, tell what it gave, and at last estimate."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np
from numpy.random import SeedSequence

from fastmeta._base.errors import SimulationWarning, warn
from fastmeta._inference.campaign.budgets import Budget, Step
from fastmeta._inference.campaign.families import FixedStatistics
from fastmeta._inference.campaign.neighbourhood import Reach
from fastmeta._inference.campaign.progress import Progress
from fastmeta._inference.campaign.rounds import Round, Rounds
from fastmeta._inference.checks.noise import check_noise, stop_if_hopeless, with_replicates
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.results import Results
from fastmeta._inference.simulate.simulations import describe_failure, warn_of_failures
from fastmeta._inference.simulate.timeout import TIMED_OUT
from fastmeta._inference.summaries.fixed.kinds import Statistics
from fastmeta._runs.seeds import child, stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_MAX_FAILED_ROUNDS = 20  # It only ends a run in which next to nothing succeeds.
_LEAST_TO_HOLD_OUT = 16  # An eighth of them is one simulation and its rival.
_CONFINED = "the earlier simulations leave out part of the prior, which may hold other modes"


class RoundPlan(NamedTuple):
    """What a round set out to do. A resumed run keeps to it, even where it would plan otherwise."""

    theta: Array  # (n, p)
    statistics: Statistics
    stream_index: int  # It names the random streams.
    step: Step


class Learner(Protocol):
    """What learns from each round: of one data set, or of the groups of a study."""

    statistics: FixedStatistics
    reach: Reach  # Where the next round simulates.
    progress: Progress

    def learn(self, bank: SimulationBank, step: Step, seed: SeedSequence) -> Round | None:
        """Learn from the whole bank. A round that only searches has no result."""


@dataclass(eq=False)
class Loop:
    """The state between rounds. It never calls the simulator."""

    bank: SimulationBank
    learning: Learner
    budget: Budget
    seed: SeedSequence
    record: Rounds  # With no rounds yet.
    n_simulated: int = 0  # With the probes.
    stored: list[RoundPlan] = field(default_factory=list)  # A checkpoint's rounds, yet to be asked.
    history: list[Round] = field(default_factory=list, init=False)
    timed_out: list[Array] = field(default_factory=list, init=False)  # The θ of such runs.
    _index: int = field(default=0, init=False)  # Of the round in hand.
    _gave_up: bool = field(default=False, init=False)
    _asked: tuple[RoundPlan, Results] | None = field(default=None, init=False)
    _n_told: int = field(default=0, init=False)
    _first_error: str = field(default="", init=False)

    @property
    def round_seed(self) -> SeedSequence:
        """The seed of the round in hand."""
        return child(self.seed, self._index)

    @property
    def n_needed(self) -> int:
        """How many simulations must have succeeded before anything is learned."""
        return max(self.budget.least // 2, _LEAST_TO_HOLD_OUT)

    @property
    def n_begun(self) -> int:
        """The simulations that are spent, with those that were asked for and not yet told."""
        return self.n_simulated + (len(self.plan.theta) if self._asked else 0)

    @property
    def plan(self) -> RoundPlan:
        """The round that was asked for."""
        assert self._asked, "No round is in hand."
        return self._asked[0]

    @property
    def results(self) -> Results:
        """Room for that round's results. What is put there counts as `finished` at once."""
        assert self._asked, "No round is in hand."
        return self._asked[1]

    def ask(self) -> Array | None:
        """Return the next round's ``(n, p)`` θ, the same until it is told, or None at the end."""
        while self._asked is None and (step := self._next_step()):
            if step.size:
                plan = self._resume_round() if self.stored else self._plan_round(step)
                self._asked = plan, self.bank._blank_results(plan.theta)
            else:
                self._learn(step)
        return self.plan.theta if self._asked else None

    def tell(self, results: Results) -> None:
        """Learn from the round that was asked for."""
        if self._asked is None or not results.is_done.all():
            raise RuntimeError("tell needs all the results of a round that was asked for.")
        self.learn_from(results, self.plan.step)

    def learn_from(self, results: Results, step: Step) -> None:
        """Add any results to the bank, as a round of their own."""
        self.bank, self._asked = self.bank._extended(results), None
        self.n_simulated += len(results.theta)
        self._n_told += len(results.theta)
        self._first_error = self._first_error or results.first_error
        self.timed_out += list(results.failed_with(TIMED_OUT))
        if not self.bank._output:
            stop_if_hopeless(self.bank)
        self._learn(step)

    def propose(self, step: Step, *place: int) -> Array:
        """Draw θ for a step. A second draw within one round needs a ``place`` of its own."""
        with one_blas_thread():
            theta = self.learning.reach.propose(step.size, stream(self.round_seed, "theta", *place))
        return theta if self.bank._output else with_replicates(theta, self.bank, step.may_be_last)

    def finished(self) -> SimulationBank:
        """Return every simulation that is done, for a later fit to go on from."""
        bank, statistics = self.bank, self.learning.statistics
        if self._asked and self.results.first_row == len(bank):
            bank = bank._extended(self.results.finished())
        if statistics.is_settled:
            return replace(statistics.with_best(bank), _candidates=())
        return replace(bank, _candidates=tuple(statistics.options))

    def estimate(self) -> Rounds:
        """Return the record of the rounds so far, and warn of failures or a lack of noise."""
        good, n_earlier = self.bank._succeeded, len(self.bank) - self._n_told
        failed = self.bank.theta[n_earlier:][~good[n_earlier:]]
        example = describe_failure(failed[0], self._first_error) if len(failed) else ""
        if not self.history:
            if good.sum() >= (least := self.n_needed):
                raise RuntimeError("There is no estimate before a round has left a posterior.")
            raise ValueError(
                f"Nearly all simulations failed: {good.sum():,} of {len(good):,} succeeded, and a "
                f"fit needs {least:,}{example}. Check the model and the prior, or simulate more."
            )
        if self.timed_out:
            warn(
                f"{len(self.timed_out):,} runs timed out, so the estimate assumes that a run "
                "finishes in time. Their parameters are in its .timed_out.",
                SimulationWarning,
            )
        late = {theta.tobytes() for theta in self.timed_out}
        if others := [theta for theta in failed if theta.tobytes() not in late]:
            error = "" if self._first_error == TIMED_OUT else self._first_error
            warn_of_failures(len(others), self._n_told, describe_failure(others[0], error))
        bank = replace(self.learning.statistics.with_best(self.bank), _candidates=())
        if not bank._output:
            check_noise(bank)
        timed_out = np.array(self.timed_out) if self.timed_out else None
        return replace(self.record, bank=bank, results=tuple(self.history), timed_out=timed_out)

    def _plan_round(self, step: Step) -> RoundPlan:
        return RoundPlan(self.propose(step), self.bank._kind, self._index, step)

    def _resume_round(self) -> RoundPlan:
        """Keep to a stored round. On another processor the learning may have taken another path."""
        plan, statistics = self.stored.pop(0), self.learning.statistics
        self._index = plan.stream_index
        if plan.statistics is not self.bank._kind:
            statistics.best, statistics.is_settled = plan.statistics, True
            self.bank = statistics.with_best(self.bank)
        return plan

    def _next_step(self) -> Step | None:
        if self._gave_up:
            return None
        return self.budget.next(self.history, self.n_simulated, self.learning.progress)

    def _learn(self, step: Step) -> None:
        if np.count_nonzero(self.bank._succeeded) < self.n_needed:
            # Too many have failed, so the next round draws as this one did.
            self._gave_up = not step.size or self._index >= _MAX_FAILED_ROUNDS
        else:
            with one_blas_thread():
                result = self.learning.learn(self.bank, step, self.round_seed)
                # A stored round may still hold the statistics of every candidate.
                if self.learning.statistics.is_settled and not self.stored:
                    self.bank = self.learning.statistics.with_best(self.bank)
            if result and self.budget.is_confined:
                result = result._replace(doubt=_CONFINED, remedy="")
            if result:
                self.history.append(result._replace(n_simulated=self.n_simulated))
        self._index += 1
