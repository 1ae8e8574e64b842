"""Which of the fixed statistics a bank goes on computing."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastmeta._inference.data.stack import Batch
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.summaries.candidates import needs_no_summary, score_of_predictions
from fastmeta._inference.summaries.fixed.kinds import Family, Statistics, core_of, members_of
from fastmeta._inference.summaries.fixed.moments import MomentStatistics
from fastmeta._inference.summaries.fixed.pilot import tables_of
from fastmeta._inference.summaries.near import Near
from fastmeta._inference.summaries.weighing import Trial
from fastmeta._typing import Array

_MAX_CONTESTS = 2
_MAX_WIDTH_FOR_A_REMATCH = 100
_ROWS_FOR_THE_CHOICE, _GROUPS_FOR_THE_CHOICE = 2000, 25
_MANY_VALUES = 100


class FixedStatistics:
    """The bank holds the `pilot_statistics` of all the options until the choice `is_settled`.

    ``notes`` outlive a run that has a checkpoint.
    """

    def __init__(self, options: list[Statistics], notes: dict[str, Any]) -> None:
        self._options, self._notes, self._n_contests = options, notes, 0
        self.best, self.is_settled = options[0], len(options) == 1

    def choose(
        self,
        bank: SimulationBank,
        rows: Array,
        near: Near,
        trial: Trial,
        *,
        positions_differ: bool,
        is_last: bool,
        rng: np.random.Generator,
    ) -> None:
        """Pick by the held-out score near the data, where the bank's ``rows`` lie.

        Unless the ``positions_differ`` in how they follow θ, many raw values cannot win.
        """
        if self.is_settled:
            return
        if not needs_no_summary(self._options[0].width, near.points.shape[1]):
            trial = trial.first(_GROUPS_FOR_THE_CHOICE)
            some = np.union1d(trial.groups, np.arange(len(rows))[-_ROWS_FOR_THE_CHOICE:])
            near = near._replace(points=near.points[some])
            trial = trial._replace(groups=some.searchsorted(trial.groups))
            scores = [
                score_of_predictions(near.with_table(table), trial, rng)
                if positions_differ or is_built_in(option) or option.width < _MANY_VALUES
                else -np.inf
                for option, table in zip(self._options, self._tables(bank, rows[some]), strict=True)
            ]
            self.best = self._options[int(np.argmax(scores))]
        # What is best near the data may not be best across the prior, but a wide contest is dear.
        self._n_contests += 1
        if is_last or self._n_contests == (
            1 if bank._kind.width > _MAX_WIDTH_FOR_A_REMATCH else _MAX_CONTESTS
        ):
            name = self._notes.setdefault("statistics", self.best.name)
            self.best = next(each for each in self._options if each.name == name)
            self.is_settled = True

    def table(self, bank: SimulationBank, rows: Array | slice) -> Array:
        """Return the best statistics of some simulations, and last those of the data."""
        if bank._kind is self.best:
            return np.vstack([bank.statistics[rows], self.best(Batch.of(bank._data))])
        return self._tables(bank, rows)[self._options.index(self.best)]

    def with_best(self, bank: SimulationBank) -> SimulationBank:
        """Return the bank with only the best statistics."""
        if bank._kind is self.best:
            return bank
        statistics = np.where(bank._succeeded[:, None], self.table(bank, slice(None))[:-1], np.nan)
        return replace(bank, statistics=statistics, _kind=self.best)

    def _tables(self, bank: SimulationBank, rows: Array | slice) -> list[Array]:
        pilot = np.vstack([bank.statistics[rows], bank._kind(Batch.of(bank._data))])
        return tables_of(self._options, pilot)


def is_built_in(statistics: Statistics) -> bool:
    """Tell whether they hold a family, whose members repeat one another in many ways."""
    cores = map(core_of, members_of(statistics))
    return any(isinstance(core, Family | MomentStatistics) for core in cores)
