"""Carrying on from a checkpoint of `fit` in version 2, an archive of each round's statistics.

Its finished simulations become earlier ones that are already paid for, since today's rounds need
not be those of that release. They have no raw values, and the run keeps to their statistics.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.data.stack import Batch
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.storage.bank_file import KIND, BankFile
from fastmeta._inference.storage.stored_bank import narrowed
from fastmeta._inference.summaries.fixed.kinds import Statistics
from fastmeta._runs.archives import FilePath, read_archive, unreadable
from fastmeta._runs.checkpoints import fingerprint, resumed_seed
from fastmeta._runs.database import Record
from fastmeta._typing import Array

NOTE = "version 2"  # It marks a migrated file, and names the statistics that were chosen by then.


class Archive:
    """An old checkpoint. Only a bank for its own model and data says what its numbers mean."""

    def __init__(self, path: FilePath) -> None:
        self.path, (self.header, self._arrays) = path, read_archive(path, KIND)
        self.notes = _notes_of(self.header)

    def __len__(self) -> int:
        return sum(len(own) for name, own in self._arrays.items() if not name.endswith("theta"))

    def rounds(self, bank: SimulationBank) -> list[tuple[Array, ...]]:
        """List each round's θ and statistics, as far as they had finished."""
        found: list[tuple[Array, ...]] = []
        try:
            chosen = _chosen(bank, self.notes)
            numbers = [int(x.split()[1]) for x in self._arrays if not x.endswith("theta")]
            for name in (f"round {number}" for number in sorted(numbers)):
                table = self._arrays[name]
                theta = self._arrays[f"{name} theta"][: len(table)]
                if chosen and table.shape[1] == bank._kind.width:
                    table = narrowed(
                        replace(bank, theta=theta, statistics=table), chosen
                    ).statistics
                shapes = (len(table), len(bank.names)), (len(table), (chosen or bank._kind).width)
                if (theta.shape, table.shape) != shapes:
                    raise ValueError(f"{name} does not have the shapes {shapes}")
                found.append((theta, table))
        except (ValueError, LookupError, TypeError) as error:
            raise unreadable(self.path, KIND, error) from error
        return found

    def added_to(self, bank: SimulationBank) -> SimulationBank:
        """Add its simulations to an empty bank, which must be for the same parameters and data."""
        observed = fingerprint(bank._data, bank._kind(Batch.of(bank._data))[0])
        shared = {"parameter names": list(bank.names), "data or statistics": observed}
        resumed_seed(self.path, KIND, self.header, shared, SeedSequence(0))
        return _extended(bank, self.notes, self.rounds(bank))


def read_notes(path: FilePath) -> dict[str, Any]:
    """Return the notes that an archive will have once it is migrated."""
    return _notes_of(read_archive(path, KIND)[0])


def migrate(
    path: FilePath, identity: Mapping[str, Any], seed: SeedSequence, bank: SimulationBank
) -> None:
    """Put a `BankFile` in the archive's place, in one step, once all of it is seen to be sound."""
    old = Archive(path)
    seed = resumed_seed(path, KIND, old.header, identity, seed)
    rounds = [Record("inherited", {}, arrays) for arrays in old.rounds(bank)]
    BankFile.create(path, identity, seed, [Record("notes", old.notes), *rounds])


def inherit(saved: BankFile, bank: SimulationBank) -> tuple[SimulationBank, int]:
    """Add the simulations that a migrated file took over, and count their rounds."""
    rounds = [record.arrays for record in saved.database.read("inherited")]
    return _extended(bank, saved.notes, rounds), len(rounds)


def _extended(
    bank: SimulationBank, notes: Mapping[str, Any], rounds: list[tuple[Array, ...]]
) -> SimulationBank:
    if chosen := _chosen(bank, notes):
        bank = narrowed(bank, chosen)
    theta, table = map(np.vstack, zip((bank.theta, bank.statistics), *rounds, strict=True))
    return replace(bank, theta=theta, statistics=table)


def _notes_of(header: Mapping[str, Any]) -> dict[str, Any]:
    notes = dict(header["notes"]) if isinstance(header.get("notes"), dict) else {}
    notes[NOTE] = notes.pop("statistics", None)
    return notes


def _chosen(bank: SimulationBank, notes: Mapping[str, Any]) -> Statistics | None:
    if notes[NOTE] is None:
        return None
    return {each.name: each for each in reversed(bank._options)}[notes[NOTE]]
