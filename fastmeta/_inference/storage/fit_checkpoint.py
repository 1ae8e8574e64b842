"""Opening the checkpoint of `fit`, whether it is new, of today's version or of version 2."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from numpy.random import SeedSequence

from fastmeta._inference.campaign.rounds import Rounds
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.model.model import Model
from fastmeta._inference.posterior.result import Result
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.first_bank import bank_like
from fastmeta._inference.simulate.probe import Probe
from fastmeta._inference.storage import campaign_file
from fastmeta._inference.storage.bank_file import KIND, BankFile, finished_in
from fastmeta._inference.storage.campaign_file import CampaignFile
from fastmeta._inference.storage.estimate_file import read_file
from fastmeta._inference.storage.version2 import fit_checkpoint as version2
from fastmeta._runs.archives import FilePath, read_archive
from fastmeta._runs.checkpoints import Approximate, seeded_identity
from fastmeta._runs.database import Database, is_database
from fastmeta._runs.seeds import RandomState, child
from fastmeta._typing import Array


def read_notes(path: FilePath | None) -> dict[str, Any]:
    """Return what a run must know before it can tell whether the checkpoint is its own."""
    if path is None or not Path(path).exists():
        return {}
    return BankFile.read_notes(path) if is_database(path) else version2.read_notes(path)


def read_simulations(path: FilePath) -> Any:
    """Return the simulations in a checkpoint of `fit`, a campaign or a saved estimate."""
    if is_database(path):
        with contextlib.closing(Database(path, KIND, campaign_file.KIND)) as database:
            is_campaign = database.kind == campaign_file.KIND
        return CampaignFile(path).simulations() if is_campaign else finished_in(path)
    if read_archive(path, "estimate", KIND)[0]["kind"] == KIND:
        return version2.Archive(path)
    saved = read_file(path)
    if not isinstance(saved, Result) or not isinstance(saved.source, Rounds):
        raise ValueError(f"{path} holds no simulations. Only estimates from fit and refine do.")
    return saved.source.simulations


class Start(NamedTuple):
    """Where a run begins."""

    bank: SimulationBank
    seed: SeedSequence
    file: BankFile | None = None
    n_inherited: int = 0  # The simulations of a checkpoint of version 2, which the bank now holds.
    n_inherited_rounds: int = 0


@contextlib.contextmanager
def resumed(
    path: FilePath | None,
    identity: Callable[[], dict[str, Any]],
    random_state: RandomState,
    seed: SeedSequence,
    bank: SimulationBank,
) -> Iterator[Start]:
    """Open or make the file of a run that starts from this bank. A bad path fails at once."""
    if path is None:
        yield Start(bank, seed)
        return
    own = seeded_identity(identity(), random_state, seed)
    if not Path(path).exists():
        BankFile.create(path, own, seed)
    elif not is_database(path):
        version2.migrate(path, own, seed, bank)
    with contextlib.closing(BankFile(path, own, seed)) as file:
        if version2.NOTE in file.notes:  # The old run's streams would repeat its simulations.
            extended, n_rounds = version2.inherit(file, bank)
            seed = child(file.seed, version2.NOTE)
            yield Start(extended, seed, file, len(extended) - len(bank), n_rounds)
        else:
            yield Start(bank, file.seed, file)


def identity_of(
    model: Model, bank: SimulationBank, probed: Probe | None, prior_draws: Array, n: int, data: Any
) -> dict[str, Any]:
    """List what a checkpoint must share with the call that resumes it."""
    observed = bank_like(model, data)._data if bank._output else bank._data
    data = bank._study.stack.rows if bank._study else observed
    return {
        "parameter names": model.names,
        "prior or constraint": Approximate(prior_draws),
        "simulator": probed and Approximate(probed.signature),
        "data or statistics": Approximate(data, bank._kind(Batch.of(bank._data))[0]),
        "simulations": Approximate(bank.theta, bank.statistics),
        "raw values kept": bank._raw and f"{bank._raw.positions.width} of 1 in {bank._raw.stride}",
        "batched": bool(model.batched),
        "missing": model.missing,
        "n_simulations": n,
    }
