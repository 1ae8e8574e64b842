"""Opening the checkpoint of `fit`, whether it is new, of today's version or of version 2."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.random import SeedSequence

from fastmeta._inference.campaign.rounds import Rounds
from fastmeta._inference.posterior.result import Result
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.storage.bank_file import KIND, BankFile, finished_in
from fastmeta._inference.storage.estimate_file import read_file
from fastmeta._inference.storage.version2 import fit_checkpoint as version2
from fastmeta._runs.archives import FilePath, read_archive
from fastmeta._runs.database import is_database


def read_notes(path: FilePath | None) -> dict[str, Any]:
    """Return what a run must know before it can tell whether the checkpoint is its own."""
    if path is None or not Path(path).exists():
        return {}
    return BankFile.read_notes(path) if is_database(path) else version2.read_notes(path)


def read_simulations(path: FilePath) -> SimulationBank | version2.Archive:
    """Return the simulations in a checkpoint of `fit`, or in a saved estimate."""
    if is_database(path):
        return finished_in(path)
    if read_archive(path, "estimate", KIND)[0]["kind"] == KIND:
        return version2.Archive(path)
    saved = read_file(path)
    if not isinstance(saved, Result) or not isinstance(saved.source, Rounds):
        raise ValueError(f"{path} holds no simulations. Only estimates from fit and refine do.")
    return saved.source.bank


def open_checkpoint(
    path: FilePath,
    identity: Mapping[str, Any],
    seed: SeedSequence,
    bank: SimulationBank,
) -> BankFile:
    """Open the file of a run that starts from this bank. A bad path fails before the work."""
    if not Path(path).exists():
        BankFile.create(path, identity, seed)
    elif not is_database(path):
        version2.migrate(path, identity, seed, bank)
    return BankFile(path, identity, seed)
