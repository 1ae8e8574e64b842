"""The file of a campaign: what was asked and what was told, for any number of processes."""

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.data.output_form import OutputForm
from fastmeta._inference.noise.runs import empty_runs
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.storage import stored_bank
from fastmeta._runs.archives import FilePath
from fastmeta._runs.checkpoints import resumed_seed
from fastmeta._runs.database import Database, Record, create_database
from fastmeta._runs.lock import sole_use_of
from fastmeta._typing import Array

KIND = "campaign"
_SECONDS_TO_WAIT = 600.0  # A whole job array may end at once.
_RESULT = "result "


class Ask(NamedTuple):
    """A batch that was handed out."""

    first_id: int
    theta: Array  # (n, p)
    seeds: Array  # (n,)
    n_learned: int  # The results that it was planned from, in the order in which they were told.
    may_search: bool


class Log(NamedTuple):
    """A campaign at one moment."""

    asks: list[Ask]
    told: list[int]  # Ids, in the order in which they were told.
    budget: int

    @property
    def n_asked(self) -> int:
        """The next id."""
        return self.asks[-1].first_id + len(self.asks[-1].theta) if self.asks else 0

    @property
    def theta(self) -> Array:
        """The parameters of each id."""
        return np.vstack([ask.theta for ask in self.asks])


class CampaignFile:
    """It is opened anew for each job, so it may cross threads and forks."""

    def __init__(self, path: FilePath) -> None:
        self.path = Path(path).resolve()

    def create(
        self, identity: Mapping[str, Any], seed: SeedSequence, bank: SimulationBank, budget: int
    ) -> None:
        """Begin the file, unless it is there or another process is quicker."""
        if not self.path.exists():
            with sole_use_of(self.path, _SECONDS_TO_WAIT):
                if not self.path.exists():
                    records = [*stored_bank.as_records(bank), Record("budget", {"n": budget})]
                    create_database(
                        self.path, KIND, {"identity": identity, "entropy": seed.entropy}, records
                    )

    def seed(self, identity: Mapping[str, Any], seed: SeedSequence) -> SeedSequence:
        """Return the stored seed, or raise if the file is another campaign's."""
        with self._open() as database:
            return resumed_seed(self.path, KIND, database.header, identity, seed)

    def set_budget(self, n: int) -> None:
        """Keep a budget, if it is new."""
        with self._open() as database:
            if _budget_in(database) != n:
                with database.transaction() as add:
                    add(Record("budget", {"n": n}))

    def log(self) -> Log:
        """Read all but the results' values."""
        with self._open() as database:
            asks, told = list(map(_as_ask, database.read("ask"))), _ids_in(database.names())
            # Another process may have asked and told in between. Then read the later asks too.
            if told and max(told) >= Log(asks, told, 0).n_asked:
                return self.log()
            return Log(asks, told, _budget_in(database))

    def add_ask(self, ask: Ask) -> bool:
        """Hand a batch out, unless another process has taken its ids."""
        with self._open() as database, database.transaction() as add:
            if is_next := _count_asked(database) == ask.first_id:
                fields = {key: getattr(ask, key) for key in ("first_id", "n_learned", "may_search")}
                add(Record("asked", {"n": ask.first_id + len(ask.theta)}))  # Quick to read.
                add(Record("ask", fields, (ask.theta, ask.seeds)))
            return is_next

    def form(self) -> OutputForm | None:
        """Return that of the outputs, once one has been told of a model with noise."""
        with self._open() as database:
            return _form_in(database)

    def add_results(self, results: list[tuple[int, Array | None]], form: OutputForm | None) -> bool:
        """Keep packed results, or raise and keep none.

        Return False if another process has meanwhile set another form of the outputs.
        """
        with self._open() as database, database.transaction() as add:
            if form and (stored := _form_in(database)) != form:
                if stored:
                    return False
                add(Record("form", {"form": json.dumps(form)}))
            n_asked = _count_asked(database)
            for key, packed in results:
                if not 0 <= key < n_asked:
                    known = (
                        f"Those so far are 0 to {n_asked - 1}" if n_asked else "Ask for some first"
                    )
                    raise ValueError(
                        f"The id {key} was never handed out. {known}. Nothing was stored."
                    )
                new = Record(f"{_RESULT}{key}", {}, () if packed is None else (packed,))
                if (old := database.last(new.name)) is None:
                    add(new)
                elif not np.array_equal(old.arrays, new.arrays, equal_nan=True):
                    was = "another result" if old.arrays else "a failure"
                    raise ValueError(
                        f"The id {key} was already told, with {was}. Nothing was stored."
                    )
            return True

    def results(self, ids: list[int]) -> list[Array | None]:
        """Read the packed results of ids that were told, with None for a failure."""
        with self._open() as database:
            records = (next(database.read(f"{_RESULT}{key}")) for key in ids)
            return [record.arrays[0] if record.arrays else None for record in records]

    def simulations(self) -> SimulationBank | tuple[dict[str, Array], list[Any]]:
        """Return all that was told, as ``simulations=`` takes it."""
        log, form = self.log(), self.form()
        with self._open() as database:
            bank = stored_bank.read_bank(database)
            has_noise = database.header["identity"]["noise"]
        if not log.told or (has_noise and not form):
            raise ValueError(f"The campaign {self.path} has been told of no success yet.")
        ids = sorted(log.told)
        theta, packed = log.theta[ids], self.results(ids)
        if form:
            runs = empty_runs(bank.names, form)
            return runs._extended(runs._results_of(theta, packed))
        return (
            dict(zip(bank.names, theta.T, strict=True)),
            [x if x is None else bank._layout.unpack(x, decoded=True) for x in packed],
        )

    def _open(self) -> contextlib.closing[Database]:
        return contextlib.closing(Database(self.path, KIND, seconds_to_wait=_SECONDS_TO_WAIT))


def _ids_in(names: list[str]) -> list[int]:
    return [int(name.removeprefix(_RESULT)) for name in names if name.startswith(_RESULT)]


def _as_ask(record: Record) -> Ask:
    theta, seeds = record.arrays
    return Ask(theta=theta, seeds=seeds.astype(np.int64), **record.fields)


def _count_asked(database: Database) -> int:
    last = database.last("asked")
    return last.fields["n"] if last else 0


def _budget_in(database: Database) -> int:
    if (record := database.last("budget")) is None:
        raise database.damaged("it has no budget")
    return int(record.fields["n"])


def _form_in(database: Database) -> OutputForm | None:
    record = database.last("form")
    return stored_bank.read_form(record.fields["form"]) if record else None
