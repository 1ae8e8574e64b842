"""How many simulations each round gets, and when the rounds end."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

from fastmeta._inference.fitted.rounds import Round
from fastmeta._inference.refinement.evidence import find_doubt

DEFAULT_ROUNDS = 8
_N_ROUNDS = 5
_N_QUICK_ROUNDS = 14
FREE_PASSES = 3
_ENOUGH_TO_GUIDE = 2500  # With fewer simulations, each further round still improves the proposals.
_LEEWAY = 0.3  # Rounds that agree less closely are often at odds with a much larger last one.


class Step(NamedTuple):
    """The next round. A ``final`` one is known to be the last, and gets more training."""

    size: int
    final: bool = False


class Budget(Protocol):
    """A plan of rounds."""

    may_end_early: ClassVar[bool]  # Then any round may be the last.

    def next(self, done: list[Round], n_learned: int, spent: int, shrinking: bool) -> Step | None:
        """Plan a round, or end.

        ``n_learned`` counts the rounds that are ``done``, and those that searched and left no
        posterior. ``shrinking`` says that the last left most simulations behind.
        """


def least_round(n_parameters: int) -> int:
    """Return the fewest simulations from which a round can learn."""
    return max(50, 10 * (n_parameters + 1))


def least_to_learn(n_parameters: int) -> int:
    """Return how many of all the simulations must have succeeded."""
    return least_round(n_parameters) // 2


@dataclass(frozen=True)
class Total:
    """The budget of `fit`. With earlier simulations it first makes passes that simulate nothing."""

    n_simulations: int
    least: int
    n_free_passes: int
    covers_prior: bool
    names: tuple[str, ...]
    may_end_early: ClassVar[bool] = False

    def next(self, done: list[Round], n_learned: int, spent: int, shrinking: bool) -> Step | None:
        """Share the budget equally, but take smaller rounds while the region shrinks quickly.

        Once the posterior has settled, more rounds would only learn the same proposals again.
        """
        left, fresh = self.n_simulations - spent, not n_learned and not self.covers_prior
        size = max(self.n_simulations // (_N_QUICK_ROUNDS if shrinking else _N_ROUNDS), self.least)
        if n_learned < self.n_free_passes and not (fresh and left):
            return Step(0, final=n_learned == self.n_free_passes - 1 and not left)
        if left < 1.5 * size or (not shrinking and self._has_settled(done, spent)):
            return Step(left, final=True) if left else None
        return Step(size)

    def _has_settled(self, done: list[Round], spent: int) -> bool:
        if spent < _ENOUGH_TO_GUIDE or len(done) < 2 or done[-1].doubt:
            return False
        return not find_doubt(done[-1].posterior, done[-2].posterior, self.names, _LEEWAY)


@dataclass(frozen=True)
class PerRound:
    """The budget of `refine`."""

    n_simulations: int
    n_rounds: int
    may_end_early: ClassVar[bool] = True

    def next(self, done: list[Round], n_learned: int, spent: int, shrinking: bool) -> Step | None:
        """Go on until a round leaves no doubt."""
        if n_learned == self.n_rounds or (done and not done[-1].doubt and not shrinking):
            return None
        return Step(self.n_simulations)
