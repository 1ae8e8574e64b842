"""The checkpoint of `fit`: its bank on disk, to which each block is added as it finishes."""

import contextlib
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.campaign.budgets import Step
from fastmeta._inference.campaign.loop import RoundPlan
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.results import FinishedBlock, Results
from fastmeta._inference.storage import stored_bank
from fastmeta._runs.archives import FilePath
from fastmeta._runs.checkpoints import resumed_seed
from fastmeta._runs.database import Database, Record, create_database

KIND = "fit checkpoint"


class BankFile:
    """An open checkpoint. A file with another ``identity`` is refused, and left as it is."""

    def __init__(self, path: FilePath, identity: Mapping[str, Any], seed: SeedSequence) -> None:
        self.path: FilePath | None = path
        self.database = Database(path, KIND)
        try:
            self.seed = resumed_seed(path, KIND, self.database.header, identity, seed)
            self.notes = _notes_in(self.database)
            self._saved_notes = json.dumps(self.notes)
            inherited = self._holds("inherited")
            self.has_begun = inherited or self._holds("round 0")
            self.has_results = inherited or self._holds("round 0 block")
        except BaseException:
            self.close()
            raise

    @staticmethod
    def create(
        path: FilePath,
        identity: Mapping[str, Any],
        seed: SeedSequence,
        records: Iterable[Record] = (),
    ) -> None:
        """Begin a file, in place of any that is there."""
        create_database(path, KIND, {"identity": identity, "entropy": seed.entropy}, records)

    @staticmethod
    def read_notes(path: FilePath) -> dict[str, Any]:
        """Return the notes of any run's file."""
        with contextlib.closing(Database(path, KIND)) as database:
            return _notes_in(database)

    def begin(self, bank: SimulationBank) -> None:
        """Keep the bank that the run starts from, so that the file can serve any later fit."""
        if not self._holds(stored_bank.NAME):
            self.database.append(*stored_bank.as_records(bank))

    def plans(self, bank: SimulationBank) -> list[RoundPlan]:
        """List the rounds that were begun from this bank."""
        return _plans_in(self.database, bank)

    def rounds(
        self, bank: SimulationBank, *, latest_first: bool = False
    ) -> Iterator[tuple[RoundPlan, SimulationBank, Results]]:
        """Yield each round's plan, a bank that is set up for its statistics, and its results."""
        return _rounds_in(self.database, bank, latest_first)

    def begin_round(self, number: int, plan: RoundPlan, results: Results) -> None:
        """Write a round's plan, or if it is there, put what had finished into ``results``."""
        self.save()
        if self._holds(f"round {number}"):
            _read_blocks(self.database, number, results)
            return
        fields = {"statistics": plan.statistics.name, "index": plan.stream_index}
        fields |= {"final": bool(plan.step.final), "may_search": plan.step.may_search}
        self.database.append(Record(f"round {number}", fields, (plan.theta,)))
        self.has_begun = True

    def add_block(self, number: int, block: FinishedBlock) -> None:
        """Write a block of a round. It is on disk when this returns."""
        fields = {"start": block.start, "error": block.error}
        self.database.append(
            Record(f"round {number} block", fields, (block.statistics, block.values))
        )
        self.has_results = True

    def save(self, *, force: bool = True) -> None:
        """Write the notes if they have changed, and whatever could not be written before."""
        text = json.dumps(self.notes)
        self.database.append(*[Record("notes", self.notes)] * (text != self._saved_notes))
        self._saved_notes = text

    def close(self) -> None:
        """Let go of the file."""
        self.database.close()

    def _holds(self, name: str) -> bool:
        return next(self.database.read(name), None) is not None


def finished_in(path: FilePath) -> SimulationBank:
    """Return all the simulations of any run's checkpoint, which may still be running."""
    with contextlib.closing(Database(path, KIND)) as database:
        bank = stored_bank.read_bank(database)
        for plan, _, results in _rounds_in(database, bank, latest_first=False):
            if plan.statistics is not bank._kind:
                bank = stored_bank.narrowed(bank, plan.statistics)
            bank = bank._extended(results.finished())
        return bank


def _plans_in(database: Database, bank: SimulationBank) -> list[RoundPlan]:
    known = {each.name: each for each in (*reversed(bank._options), bank._kind)}
    plans: list[RoundPlan] = []
    while stored := next(database.read(name := f"round {len(plans)}"), None):
        fields, index = stored.fields, stored.fields.get("index")
        if [x.shape[1:] for x in stored.arrays] != [(len(bank.names),)]:
            raise database.damaged(f"{name} has no θ of this model")
        if fields.get("statistics") not in known or not isinstance(index, int) or index < 0:
            raise database.damaged(f"{name} has no index, or none of the statistics {list(known)}")
        step = Step(
            len(stored.arrays[0]), bool(fields.get("final")), bool(fields.get("may_search"))
        )
        plans.append(RoundPlan(stored.arrays[0], known[fields["statistics"]], index, step))
    return plans


def _rounds_in(
    database: Database, bank: SimulationBank, latest_first: bool
) -> Iterator[tuple[RoundPlan, SimulationBank, Results]]:
    plans = _plans_in(database, bank)
    first_rows = list(itertools.accumulate((len(x.theta) for x in plans), initial=len(bank)))
    for number in sorted(range(len(plans)), reverse=latest_first):
        own = replace(bank, _kind=plans[number].statistics)
        results = own._blank_results(plans[number].theta, first_rows[number])
        _read_blocks(database, number, results)
        yield plans[number], own, results


def _read_blocks(database: Database, number: int, results: Results) -> None:
    for record in database.read(f"round {number} block"):
        if (block := _as_block(record, results)) is None:
            raise database.damaged(f"a {record.name} does not fit its round")
        results.put(block)


def _as_block(record: Record, results: Results) -> FinishedBlock | None:
    start, shapes = record.fields.get("start"), list(map(np.shape, record.arrays))
    n = shapes[0][0] if shapes and shapes[0] else 0
    if isinstance(start, int) and 0 <= start <= len(results.theta) - n:
        n_kept, width = len(results.kept(start, start + n)), results.chunk.values.shape[1]
        if shapes == [(n, results.statistics.shape[1]), (n_kept, width)]:
            statistics, values = record.arrays
            return FinishedBlock(start, statistics, values, str(record.fields.get("error", "")))
    return None


def _notes_in(database: Database) -> dict[str, Any]:
    return {key: note for record in database.read("notes") for key, note in record.fields.items()}
