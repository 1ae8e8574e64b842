"""Simulating the groups of a study, each with its own length, inputs and gaps."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.missing import Missing
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.data.study import Study
from fastmeta._inference.model.model import Model
from fastmeta._inference.simulate.callers import Job, PlainCaller
from fastmeta._inference.simulate.simulator import Simulator, Task, Tick, require_same_prior
from fastmeta._inference.summaries.fixed.kinds import Statistics
from fastmeta._typing import Array


class GroupSimulator(Simulator):
    """A model that is ready to run as any of the groups that a `Task` names."""

    def __init__(self, model: Model, layout: Layout, statistics: Statistics, study: Study) -> None:
        # The groups' own gaps are put in afterwards, so NaN from the simulator is still a failure.
        super().__init__(
            model, replace(layout, missing=Missing(model.missing == "simulated")), statistics
        )
        self._study, self._given = study, None
        packed = [study.stack[i] for i in range(len(study.keys))]
        self.lengths = np.array(list(map(layout.length_of, packed)))
        if layout.n_inputs:  # A compiled loop would need them all of one length.
            self._given = [layout.unpack(each, decoded=True)[0] for each in packed]
            self._caller, self.threaded = PlainCaller(model, self.layout), False
        self._hides = model.missing != "simulated" and bool(np.isnan(study.stack.rows).any())

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self.model, self.layout, self.statistics, self._study
        return _on_worker, (self.model._prior.trial_draws(), *parts)

    def _jobs(
        self, task: Task, layout: Layout, rng: Generator, stop: Array, tick: Tick
    ) -> Iterator[tuple[int, Job]]:
        assert task.groups is not None
        for start, job in super()._jobs(task, layout, rng, stop, tick):
            if self._given:
                job.given = [self._given[i] for i in task.groups[start : start + len(job.sizes)]]
            yield start, job

    def _observed(self, job: Job, layout: Layout, rng: Generator, task: Task, start: int) -> Batch:
        batch = super()._observed(job, layout, rng, task, start)
        if not self._hides:
            return batch
        assert task.groups is not None
        real = self._study.stack.batch(task.groups[start : start + len(batch.values)]).values
        values, n_rows = batch.values.copy(), min(real.shape[1], batch.values.shape[1])
        is_hidden = np.isnan(real[:, :n_rows]) & (batch.lengths > 0)[:, None, None]
        values[:, :n_rows][is_hidden] = np.nan
        return Batch(values, batch.lengths)


def _on_worker(draws: Array, model: Model, *parts: Any) -> GroupSimulator:
    require_same_prior(model, draws)
    return GroupSimulator(model, *parts)
