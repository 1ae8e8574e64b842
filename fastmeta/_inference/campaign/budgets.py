"""How many simulations each round gets, and when the rounds end."""

from dataclasses import dataclass
from typing import NamedTuple

from fastmeta._inference.campaign.progress import Progress
from fastmeta._inference.campaign.rounds import Round
from fastmeta._inference.checks.convergence import agree

DEFAULT_ROUNDS = 8
# A round gets the budget over one of these: the faster the region moves, the sooner it is renewed.
_N_ROUNDS, _N_QUICK_ROUNDS, _N_SEARCH_ROUNDS = 5, 14, 32
_SHARE_FOR_THE_SEARCH = 0.65  # The rest is kept for the posterior, wherever the search has got to.
FREE_PASSES = 3  # Over earlier simulations. They narrow the region, and cost no new one.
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


@dataclass(frozen=True)
class Total:
    """The budget of `fit`. With earlier simulations it first makes passes that simulate nothing."""

    n_simulations: int
    least: int
    n_free_passes: int
    covers_prior: bool
    names: tuple[str, ...]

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
            if spent + size <= _SHARE_FOR_THE_SEARCH * n:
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

    def next(self, done: list[Round], spent: int, progress: Progress) -> Step | None:
        """Go on until a round leaves no doubt."""
        is_settled = done and not done[-1].doubt and progress is Progress.STEADY
        if len(done) == self.n_rounds or is_settled:
            return None
        return Step(self.n_simulations, ends_if_converged=True)
