"""Opening the checkpoint of `fit`, whether it is new, of today's version or of version 2."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.random import SeedSequence

from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.statistics.kinds import Statistics
from fastmeta._inference.storage.bank_file import BankFile
from fastmeta._inference.storage.version2 import fit_checkpoint as version2
from fastmeta._runs.archives import FilePath
from fastmeta._runs.database import is_database


def read_notes(path: FilePath | None) -> dict[str, Any]:
    """Return what a run must know before it can tell whether the checkpoint is its own."""
    if path is None or not Path(path).exists():
        return {}
    return BankFile.read_notes(path) if is_database(path) else version2.read_notes(path)


def open_checkpoint(
    path: FilePath,
    identity: Mapping[str, Any],
    seed: SeedSequence,
    bank: SimulationBank,
    candidates: list[Statistics],
) -> BankFile:
    """Open the file of a run that starts from this bank. A bad path fails before the work."""
    if not Path(path).exists():
        BankFile.create(path, identity, seed)
    elif not is_database(path):
        version2.migrate(path, identity, seed, bank, candidates)
    return BankFile(path, identity, seed)
