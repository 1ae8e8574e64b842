"""Which of the fixed statistics a bank goes on computing."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from fastmeta._inference.campaign.neighbourhood import Neighbourhood
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.summaries.candidates import needs_no_summary, score_of_predictions
from fastmeta._inference.summaries.fixed.kinds import Statistics
from fastmeta._inference.summaries.fixed.pilot import tables_of
from fastmeta._inference.summaries.learned import is_built_in
from fastmeta._inference.summaries.near import Near
from fastmeta._inference.summaries.weighing import Trial
from fastmeta._runs.threads import side_by_side
from fastmeta._typing import Array

# These only bound the time that the choice takes.
_MAX_CONTESTS, _MAX_WIDTH_FOR_A_REMATCH = 2, 100
_ROWS_FOR_THE_CHOICE, _GROUPS_FOR_THE_CHOICE = 2000, 25
_MANY_VALUES = 100


class FixedStatistics:
    """The bank holds the `pilot_statistics` of all the options until the choice `is_settled`.

    ``notes`` outlive a run that has a checkpoint.
    """

    def __init__(self, options: list[Statistics], notes: dict[str, Any]) -> None:
        self.options, self._notes, self._n_contests = options, notes, 0
        self.best, self.is_settled = options[0], len(options) == 1

    def near(
        self,
        around: Neighbourhood,
        trial: Trial | None,
        positions_differ: bool,
        final: bool,
        rng: Generator,
    ) -> Near:
        """Return the best statistics of a neighbourhood, after choosing them if that is still open.

        Unless the ``positions_differ`` in how they follow θ, many raw values cannot win.
        """
        blank = Near(around.points, np.empty((len(around.rows), 0)), np.empty(0), around.features)
        if not self.is_settled:
            if trial:
                self._choose(around.bank, around.rows, blank, trial, positions_differ, rng)
            self._settle_if_due(around.bank, final)
        return blank.with_table(self.table(around.bank, around.rows))

    def table(self, bank: SimulationBank, rows: Array | slice) -> Array:
        """Return the best statistics of some simulations, and last those of the data."""
        if bank._kind is self.best:
            return np.vstack([bank.statistics[rows], self.best(Batch.of(bank._data))])
        return self._tables(bank, rows)[self.options.index(self.best)]

    def with_best(self, bank: SimulationBank) -> SimulationBank:
        """Return the bank with only the best statistics."""
        if bank._kind is self.best:
            return bank
        statistics = np.where(bank._succeeded[:, None], self.table(bank, slice(None))[:-1], np.nan)
        return replace(bank, statistics=statistics, _kind=self.best)

    def _choose(
        self,
        bank: SimulationBank,
        rows: Array,
        near: Near,
        trial: Trial,
        positions_differ: bool,
        rng: Generator,
    ) -> None:
        """Pick by the held-out score of a quick likelihood."""
        if not needs_no_summary(self.options[0].width, near.points.shape[1]):
            trial = trial.first(_GROUPS_FOR_THE_CHOICE)
            some = np.union1d(trial.groups, np.arange(len(rows))[-_ROWS_FOR_THE_CHOICE:])
            near = near._replace(points=near.points[some])
            trial = trial._replace(groups=some.searchsorted(trial.groups))
            tables = self._tables(bank, rows[some])
            tasks = {
                index: partial(score_of_predictions, near.with_table(table), trial, own)
                for index, (option, table, own) in enumerate(
                    zip(self.options, tables, rng.spawn(len(tables)), strict=True)
                )
                if positions_differ or is_built_in(option) or option.width < _MANY_VALUES
            }
            order = sorted(tasks, key=lambda index: -self.options[index].width)  # Longest first.
            scores = np.full(len(tables), -np.inf)
            scores[order] = side_by_side(tasks[index] for index in order)
            self.best = self.options[int(np.argmax(scores))]

    def _settle_if_due(self, bank: SimulationBank, final: bool) -> None:
        """What is best near the data may not be best across the prior, so narrow ones rematch."""
        self._n_contests += 1
        is_narrow = bank._kind.width <= _MAX_WIDTH_FOR_A_REMATCH
        if final or self._n_contests == (_MAX_CONTESTS if is_narrow else 1):
            name = self._notes.setdefault("statistics", self.best.name)
            self.best = next(each for each in self.options if each.name == name)
            self.is_settled = True

    def _tables(self, bank: SimulationBank, rows: Array | slice) -> list[Array]:
        pilot = np.vstack([bank.statistics[rows], bank._kind(Batch.of(bank._data))])
        return tables_of(self.options, pilot)
