"""How many simulations each round gets, and when the rounds end."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from fastmeta._inference.campaign.neighbourhood import least_round, smallest_round
from fastmeta._inference.campaign.progress import Progress
from fastmeta._inference.campaign.rounds import Round
from fastmeta._inference.checks.convergence import agree
from fastmeta._inference.model.cloud import Cloud
from fastmeta._inference.model.support import Support
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._runs.seeds import root_seed, stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

DEFAULT_ROUNDS = 8
# A round gets the budget over one of these: the faster the region moves, the sooner it is renewed.
_N_ROUNDS, _N_QUICK_ROUNDS, _N_SEARCH_ROUNDS = 5, 14, 32
_SHARE_FOR_THE_SEARCH = 0.65  # The rest is kept for the posterior, wherever the search has got to.
_FREE_PASSES = 3  # Over earlier simulations. They narrow the region, and cost no new one.
_SHARE_ON_ARRIVAL = 0.4  # Of what is left.
_ENOUGH_TO_GUIDE = 2500  # With fewer simulations, each further round still improves the proposals.
_LEEWAY = 0.3  # Rounds that agree less closely are often at odds with a much larger last one.


class Step(NamedTuple):
    """The next round. A ``final`` one is known to be the last, and gets more training."""

    size: int
    final: bool = False
    may_search: bool = False  # Then it need not leave a posterior.
    ends_if_converged: bool = False

    @property
    def may_be_last(self) -> bool:
        """Whether its posterior may be the result."""
        return self.final or self.ends_if_converged


class Budget(Protocol):
    """What sizes the rounds."""

    @property
    def least(self) -> int:
        """The smallest round. Nothing is learned until half as many simulations have succeeded."""

    @property
    def is_confined(self) -> bool:
        """Whether the simulations will leave out part of the prior."""

    def next(self, done: list[Round], spent: int, progress: Progress) -> Step | None:
        """Plan the next round, or return None at the end."""


@dataclass(frozen=True)
class Total:
    """The budget of `fit`. With earlier simulations it first makes passes that simulate nothing."""

    n_simulations: int
    least: int
    n_free_passes: int
    covers_prior: bool
    names: tuple[str, ...]
    is_confined: bool = False  # To the span of earlier simulations, with none left for the rest.

    @classmethod
    def after(
        cls,
        bank: SimulationBank,
        prior_draws: Array,
        support: Support,
        n: int,
        spent: int,
        n_rounds: int,
    ) -> "Total":
        """Plan the rounds that follow a bank's simulations.

        ``n_rounds`` counts those of this very run, if an old checkpoint left any. Those began from
        the whole prior.
        """
        p = len(bank.names)
        least = int(np.clip((n + len(bank)) // _N_ROUNDS, smallest_round(p), least_round(p)))
        if bank._succeeded.sum() < least:
            return cls(n, least, 0, False, bank.names)
        covered = bool(n_rounds) or _covers(bank.theta, prior_draws, support)
        is_confined = not covered and n - spent < least
        n_passes = max(_FREE_PASSES, n_rounds)
        return cls(n, least, n_passes, covered or is_confined, bank.names, is_confined)

    def next(self, done: list[Round], spent: int, progress: Progress) -> Step | None:
        """Share the budget equally, but take smaller rounds while the region shrinks quickly.

        Once the posterior has settled, more rounds would only learn the same proposals again.
        """
        n, left = self.n_simulations, self.n_simulations - spent
        is_free = len(done) < self.n_free_passes and (done or self.covers_prior or not left)
        if is_free:
            return Step(0, final=len(done) == self.n_free_passes - 1 and not left)
        if progress is Progress.SEARCHING:
            size = max(n // _N_SEARCH_ROUNDS, 2 * self.least)
            # A small budget cannot spare rounds that leave no posterior.
            if spent + size <= _SHARE_FOR_THE_SEARCH * n and size <= n // _N_ROUNDS:
                return Step(size, may_search=True)
        if progress in (Progress.ARRIVING, Progress.ARRIVED) and left:
            size = int(_SHARE_ON_ARRIVAL * left)
            is_last = progress is Progress.ARRIVED or size < max(n // _N_QUICK_ROUNDS, self.least)
            if (is_last and done) or left <= self.least:
                return Step(left, final=True)
            return Step(max(size, self.least))
        is_steady = progress not in (Progress.STALLED, Progress.SHRINKING)
        size = max(n // (_N_ROUNDS if is_steady else _N_QUICK_ROUNDS), self.least)
        if left < 1.5 * size or (is_steady and self._has_settled(done, spent)):
            return Step(left, final=True) if left else None
        return Step(size)

    def _has_settled(self, done: list[Round], spent: int) -> bool:
        if spent < _ENOUGH_TO_GUIDE or len(done) < 2 or done[-1].doubt:
            return False
        return agree(done[-2].posterior, done[-1].posterior, self.names, _LEEWAY)


@dataclass(frozen=True)
class PerRound:
    """The budget of `refine`."""

    n_simulations: int
    n_rounds: int
    least: int
    is_confined = False

    def next(self, done: list[Round], spent: int, progress: Progress) -> Step | None:
        """Go on until a round leaves no doubt."""
        is_settled = done and not done[-1].doubt and progress is Progress.STEADY
        if len(done) == self.n_rounds or is_settled:
            return None
        return Step(self.n_simulations, ends_if_converged=True)


def _covers(theta: Array, prior_draws: Array, support: Support) -> bool:
    """Tell whether earlier simulations reach nearly all of the prior."""
    rng = stream(root_seed(0, "cover"))
    own, wanted = (support.coordinates(each, rng) for each in (theta, prior_draws))
    with one_blas_thread():
        cloud = Cloud.fit(own, support, rng)
        return bool(np.mean(cloud.height(wanted) >= np.quantile(cloud.height(own), 0.001)) > 0.9)
