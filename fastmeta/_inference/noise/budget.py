"""How many runs each round gets, when their outputs are emulated."""

from dataclasses import dataclass

from fastmeta._inference.campaign.budgets import Step
from fastmeta._inference.campaign.progress import Progress
from fastmeta._inference.campaign.rounds import Round

_N_FREE_PASSES = 3  # Over earlier runs.
_N_ROUNDS = 10  # Of runs, and the first counts twice.


@dataclass(frozen=True)
class RunBudget:
    """Many small rounds, since each improves the emulator only where the last one pointed."""

    n_simulations: int
    least: int
    n_earlier: int = 0
    is_confined = False

    def next(self, done: list[Round], spent: int, progress: Progress) -> Step | None:
        """Spend the rest at once when the emulator's error has twice been negligible."""
        left, size = (
            self.n_simulations - spent,
            max(self.n_simulations // _N_ROUNDS, self.least // 2),
        )
        if self.n_earlier >= self.least and len(done) < _N_FREE_PASSES:
            return Step(0, final=not left and len(done) == _N_FREE_PASSES - 1)
        size = size if done else 2 * size
        if left < 1.5 * size or progress is Progress.ARRIVED:
            return Step(left, final=True) if left else None
        return Step(size)


def least_runs(n_parameters: int) -> int:
    """Return the fewest runs of a first round."""
    return max(20, 3 * (n_parameters + 1))
