"""The checkpoint of `fit`: its bank on disk, to which each block is added as it finishes."""

import contextlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.results import FinishedBlock, Results
from fastmeta._kernels.compile import Array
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

    def begin_round(self, number: int, proposed: Array, bank: SimulationBank) -> Results:
        """Return what the file holds of a round. A stored θ takes the place of the proposed one.

        So finished simulations keep their meaning where the proposals would come out differently.
        """
        self.save()
        name = f"round {number}"
        stored = next(self.database.read(name), None)
        if stored is None:
            self.database.append(Record(name, {"statistics": bank._kind.name}, (proposed,)))
            self.has_begun = True
            return bank._blank_results(proposed)
        if [x.shape[1:] for x in stored.arrays] != [(len(bank.names),)]:
            raise self.database.damaged(f"{name} has no θ of this model")
        if stored.fields.get("statistics") != bank._kind.name:
            raise self.database.damaged(f"{name} has other statistics than {bank._kind.name!r}")
        results = bank._blank_results(stored.arrays[0])
        for record in self.database.read(f"{name} block"):
            results.put(self._as_block(record, results))
        return results

    def add_block(self, number: int, block: FinishedBlock) -> None:
        """Write a block of a round. It is on disk when this returns."""
        fields = {"start": block.start, "error": block.error}
        self.database.append(
            Record(f"round {number} block", fields, (block.statistics, block.values))
        )
        self.has_results = True

    def save(self, *, force: bool = True) -> None:
        """Write the notes if they have changed, and whatever a lock has held up."""
        text = json.dumps(self.notes)
        self.database.append(*[Record("notes", self.notes)] * (text != self._saved_notes))
        self._saved_notes = text

    def close(self) -> None:
        """Let go of the file."""
        self.database.close()

    def _holds(self, name: str) -> bool:
        return next(self.database.read(name), None) is not None

    def _as_block(self, record: Record, results: Results) -> FinishedBlock:
        start, shapes = record.fields.get("start"), list(map(np.shape, record.arrays))
        n = shapes[0][0] if shapes and shapes[0] else 0
        if isinstance(start, int) and 0 <= start <= len(results.theta) - n:
            n_kept, width = len(results.kept(start, start + n)), results.chunk.values.shape[1]
            if shapes == [(n, results.statistics.shape[1]), (n_kept, width)]:
                statistics, values = record.arrays
                return FinishedBlock(start, statistics, values, str(record.fields.get("error", "")))
        raise self.database.damaged(f"a {record.name} does not fit its round")


def _notes_in(database: Database) -> dict[str, Any]:
    return {key: note for record in database.read("notes") for key, note in record.fields.items()}
