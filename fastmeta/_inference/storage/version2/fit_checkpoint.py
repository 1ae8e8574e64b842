"""Carrying on from a checkpoint of `fit` in version 2, an archive of each round's statistics.

Its finished simulations become earlier ones that are already paid for, since today's rounds need
not be those of that release. They have no raw values, and the run keeps to their statistics.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.named import AnyLayout
from fastmeta._inference.fitting.auto_statistics import is_short, tables_of
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.statistics.built_in import MAX_STATISTICS, built_in
from fastmeta._inference.statistics.kinds import Statistics
from fastmeta._inference.statistics.spec import StatisticsSpec, bind_statistics
from fastmeta._inference.storage.bank_file import KIND, BankFile
from fastmeta._kernels.compile import Array
from fastmeta._runs.archives import FilePath, read_archive, unreadable
from fastmeta._runs.checkpoints import resumed_seed
from fastmeta._runs.database import Record

NOTE = "version 2"  # It marks a migrated file, and names the statistics that were chosen by then.


class Inheritance(NamedTuple):
    """A bank with the old simulations added, and the statistics that they all have."""

    bank: SimulationBank
    candidates: list[Statistics]
    n_simulations: int = 0
    n_rounds: int = 0


def read_notes(path: FilePath) -> dict[str, Any]:
    """Return the notes that an archive will have once it is migrated."""
    return _notes_of(read_archive(path, KIND)[0])


def bind(spec: StatisticsSpec, layout: AnyLayout, table: Array) -> list[Statistics]:
    """List the statistics that `fit` simulated."""
    candidates = bind_statistics(spec, layout, table)
    if spec == "auto" and isinstance(layout, Layout) and layout.n_inputs:
        targets = built_in("targets", layout)
        candidates += [targets] * (targets.width <= MAX_STATISTICS)
    return [each for each in candidates if each.name != "series" or not is_short(candidates[0])]


def migrate(
    path: FilePath,
    identity: Mapping[str, Any],
    seed: SeedSequence,
    bank: SimulationBank,
    candidates: list[Statistics],
) -> None:
    """Put a `BankFile` in the archive's place, in one step, once all of it is seen to be sound."""
    header, arrays = read_archive(path, KIND)
    seed, notes = resumed_seed(path, KIND, header, identity, seed), _notes_of(header)
    records = [Record("notes", notes)]
    try:
        chosen = _chosen(candidates, notes)
        numbers = [int(name.split()[1]) for name in arrays if not name.endswith("theta")]
        for name in (f"round {number}" for number in sorted(numbers)):
            table = arrays[name]
            theta = arrays[f"{name} theta"][: len(table)]
            if chosen and table.shape[1] == bank._kind.width:
                table = _columns_of(chosen, candidates, table)
            shapes = (len(table), len(bank.names)), (len(table), (chosen or bank._kind).width)
            if (theta.shape, table.shape) != shapes:
                raise ValueError(f"{name} does not have the shapes {shapes}")
            records.append(Record("inherited", {}, (theta, table)))
    except (ValueError, LookupError, TypeError) as error:
        raise unreadable(path, KIND, error) from error
    BankFile.create(path, identity, seed, records)


def inherit(saved: BankFile, bank: SimulationBank, candidates: list[Statistics]) -> Inheritance:
    """Add the simulations that a migrated file took over."""
    if chosen := _chosen(candidates, saved.notes):
        table = _columns_of(chosen, candidates, bank.statistics)
        bank, candidates = replace(bank, statistics=table, _kind=chosen), [chosen]
    rounds = [record.arrays for record in saved.database.read("inherited")]
    theta, table = map(np.vstack, zip((bank.theta, bank.statistics), *rounds, strict=True))
    extended = replace(bank, theta=theta, statistics=table)
    return Inheritance(extended, candidates, len(extended) - len(bank), len(rounds))


def _notes_of(header: Mapping[str, Any]) -> dict[str, Any]:
    notes = dict(header["notes"]) if isinstance(header.get("notes"), dict) else {}
    notes[NOTE] = notes.pop("statistics", None)
    return notes


def _chosen(candidates: list[Statistics], notes: Mapping[str, Any]) -> Statistics | None:
    if notes[NOTE] is None:
        return None
    return {each.name: each for each in reversed(candidates)}[notes[NOTE]]


def _columns_of(chosen: Statistics, candidates: list[Statistics], pilot: Array) -> Array:
    if len(candidates) == 1 or not len(pilot):
        return pilot if len(candidates) == 1 else np.empty((0, chosen.width))
    failed = ~np.isfinite(pilot).all(axis=1, keepdims=True)
    return np.where(failed, np.nan, tables_of(candidates, pilot)[candidates.index(chosen)])
