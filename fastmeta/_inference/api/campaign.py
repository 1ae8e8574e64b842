"""The rounds of `fit`, for a simulator that runs elsewhere."""

import copy
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmeta._base.checks import as_count, require_finite
from fastmeta._base.containers import columns_in, is_empty
from fastmeta._base.errors import ShapeError
from fastmeta._base.keys import row_keys_of
from fastmeta._inference.api.batch import Batch
from fastmeta._inference.api.estimate import Estimate
from fastmeta._inference.api.replay import Replay
from fastmeta._inference.api.starting import checked_budget, prior_draws_of
from fastmeta._inference.data.coding import NEW_CATEGORIES
from fastmeta._inference.data.finding import unstack
from fastmeta._inference.data.ordering import in_the_order_of
from fastmeta._inference.data.output_form import OutputForm
from fastmeta._inference.data.stack import Batch as DataBatch
from fastmeta._inference.model.model import Model
from fastmeta._inference.noise.runs import has_failed, noisy
from fastmeta._inference.simulate.first_bank import bank_like
from fastmeta._inference.simulate.probe import draws_to_probe
from fastmeta._inference.storage.campaign_file import CampaignFile, Log
from fastmeta._runs.archives import FilePath
from fastmeta._runs.checkpoints import Approximate, seeded_identity
from fastmeta._runs.seeds import RandomState, root_seed
from fastmeta._typing import Array


class _Usual(int):
    """The default budget, which gives way to a file's own."""


_VALUES_COMPARED = 1000
_USUAL_BUDGET = _Usual(10_000)


class Campaign:
    """Ask for parameters, run them anywhere, tell the results, and repeat.

    Everything is kept in one file, so Python may end between any two calls, and several processes
    may use it at once. Every change is on disk before its call returns.

    Parameters
    ----------
    path : str or path
        The file, which is made or reopened. It is an SQLite database, and is safe on a local disk,
        and on a shared one whose file locks work.
    model : Model
        Usually ``Model(None, prior)``, since its simulator is never called. If it has ``noise``,
        tell the outputs without that. It may have no inputs, range of sizes or `PerGroup`.
    data : array-like or dict
        The observed data. Every simulated data set must have their shape.
    n_simulations : int, default=10_000
        How many runs to hand out in all. A file keeps its own, unless you give another.
    random_state : int, Generator or None
        The seed. A file keeps its own.

    Raises
    ------
    ValueError
        If the file is of another prior, other data or another seed.
    """

    def __init__(
        self,
        path: FilePath,
        model: Model,
        data: Any,
        *,
        n_simulations: int = _USUAL_BUDGET,
        random_state: RandomState = None,
    ) -> None:
        _require_suitable(model)
        n, seed = checked_budget(n_simulations, model), root_seed(random_state, "fit")
        self._model, self._bank, self._file = model, bank_like(model, data), CampaignFile(path)
        require_finite(
            self._bank._kind(DataBatch.of(self._bank._data))[0], "The statistics of the data"
        )
        identity = seeded_identity(self._identity(), random_state, seed)
        self._file.create(identity, seed, self._bank, n)
        if random_state is None:
            del identity["random_state"]
        seed = self._file.seed(identity, seed)
        if n_simulations is not _USUAL_BUDGET:
            self._file.set_budget(n)
        self._key_names = {key.name for key in row_keys_of(data) if key.is_index}
        self._replay = Replay(model, copy.deepcopy(data), self._bank, self._file, seed)

    def ask(self, n: int | None = None) -> Batch:
        """Hand out parameters to run. It first learns from what has been told, which takes seconds.

        After reopening, it learns every earlier round again.
        Earlier batches need not be told yet. Small ones, each told before the next, learn more.

        Parameters
        ----------
        n : int, optional
            How many. By default, as many as the next round of `fit` would have.

        Returns
        -------
        Batch
            It has fewer than n only at the end of the budget, and is then empty.
        """
        n = None if n is None else as_count(n, "n")
        while (log := self._file.log()).n_asked < log.budget:
            if self._file.add_ask(ask := self._replay.plan(log, n)):
                return Batch(
                    self._model.names,
                    ask.first_id + np.arange(len(ask.theta)),
                    ask.seeds,
                    ask.theta,
                )
        return self._batch_of(log, np.zeros(0, np.int64))

    def tell(self, ids: Any, datasets: Any) -> None:
        """Store results, in any order and any parts. Telling the same again changes nothing.

        Parameters
        ----------
        ids : sequence of n ints
            Those of the runs. One id alone goes with one data set.
        datasets : sequence of n data sets, or a dict of them by id
            What each run gave. One array, or a dict of arrays, may hold them along its first axis.
            None is a failure, as is NaN unless ``missing="simulated"``.

        Raises
        ------
        ValueError
            If a result has the wrong shape, an id is unknown, or one was told with another result.
            Then none is stored.
        """
        if isinstance(ids, str) or not np.iterable(ids):
            ids, datasets = [ids], [datasets]
        keys = _as_ids(ids)
        datasets = _listed(datasets, keys)
        for key, result in zip(keys, datasets, strict=False):
            if is_empty(result):
                raise ValueError(
                    f"The result of id {key} is empty, so nothing was stored. Wait if its job is "
                    "still writing, or tell None if it crashed."
                )
        if len(keys) != len(datasets):
            raise ValueError(f"tell got {len(keys):,} ids, but {len(datasets):,} data sets.")
        is_stored = not keys
        while not is_stored:
            try:
                form = self._form_for(keys, datasets)
                results = [
                    (key, self._packed(key, x, form)) for key, x in zip(keys, datasets, strict=True)
                ]
            except ShapeError as error:
                error.add_note("Nothing was stored. If that run crashed, tell None for it.")
                raise
            is_stored = self._file.add_results(results, form)

    @property
    def pending(self) -> Batch:
        """The runs that were handed out and are not yet told."""
        log = self._file.log()
        return self._batch_of(log, np.setdiff1d(np.arange(log.n_asked), log.told))

    def estimate(self) -> Estimate:
        """Find the posterior from all that has been told. The campaign may go on afterwards.

        Pending runs are left out. If those are the slow ones, tell them as failures, or wait.

        Returns
        -------
        Estimate
            With the warnings of `fit`.
        """
        rounds = self._replay.estimate(self._file.log())
        rounds.warn_unless_converged("Ask for more runs, with a larger n_simulations if need be")
        return Estimate(self._model, rounds.result())._warned()

    def __repr__(self) -> str:
        log = self._file.log()
        return (
            f"A campaign of {log.budget:,} runs in {self._file.path.name}: {len(log.told):,} told "
            f"and {log.n_asked - len(log.told):,} pending"
        )

    def _identity(self) -> dict[str, Any]:
        model = self._model
        return {
            "parameter names": model.names,
            "prior or constraint": Approximate(prior_draws_of(model)),
            # One row, so that each value is compared.
            "data": Approximate(
                self._bank._data.reshape(1, -1)[:, :_VALUES_COMPARED], self._bank._data
            ),
            "layout of the data": [
                (x.key, x.shape, x.part.columns) for x in self._bank._layout.arrays
            ],
            "noise": model.noise is not None,
            "missing": model.missing,
        }

    def _batch_of(self, log: Log, ids: Array) -> Batch:
        names = self._model.names
        theta = np.vstack([np.empty((0, len(names))), *(ask.theta for ask in log.asks)])
        seeds = np.concatenate([ids[:0], *(ask.seeds for ask in log.asks)])
        return Batch(names, ids, seeds[ids], theta[ids])

    def _form_for(self, keys: list[int], outputs: list[Any]) -> OutputForm | None:
        """The first output sets the form of all, so it must show that its noise gives data."""
        if self._model.noise is None:
            return None
        if form := self._file.form():
            return form
        for key, output in zip(keys, outputs, strict=True):
            if has_failed(output):
                continue
            name, theta = f"the result of id {key}", draws_to_probe(self._model)[:1]
            row = (form := OutputForm.of(output, name)).flat(output, name)[None]
            log = self._file.log()
            theta = log.theta[[key]] if 0 <= key < log.n_asked else theta
            for data in noisy(self._model, form, theta, row, np.random.default_rng(0)):
                if data is not None:
                    self._require_same_keys(output, data, name)
                    self._bank._layout.pack(data, f"{name}, with its noise,", {NEW_CATEGORIES})
            return form
        return None

    def _require_same_keys(self, output: Any, data: Any, name: str) -> None:
        before, after = dict(columns_in(output)), dict(columns_in(data))
        for key in self._key_names & before.keys() & after.keys():
            if not np.array_equal(before[key], after[key]):
                raise ValueError(
                    f"noise changed the column {key!r} of {name}, which labels the rows of the "
                    "data. Make it the result's index too. Nothing was stored."
                )

    def _packed(self, key: int, result: Any, form: OutputForm | None) -> Array | None:
        name, layout = f"the result of id {key}", self._bank._layout
        if result is None or (has_failed(result) and not layout.missing.simulated):
            return None
        if form:
            return form.flat(result, name)[:, None]
        packed, observed = layout.pack(result, name, {NEW_CATEGORIES}), self._bank._data
        if layout.is_table:
            packed = in_the_order_of(observed, packed)
        if layout.missing.places and packed.shape == observed.shape:
            packed = np.where(
                np.isnan(observed) & np.isnan(packed), 0, packed
            )  # It will be hidden.
        return packed


def _require_suitable(model: Any) -> None:
    if not isinstance(model, Model):
        raise TypeError(f"Campaign needs a fastmeta.Model(None, prior), not {model!r}.")
    model._prior.refuse_groups("Campaign")
    model._prior.check_range()
    if model.inputs or isinstance(model.size, tuple):
        raise ValueError(
            "A campaign's model has no inputs or range of sizes. Let your program use the observed "
            "ones, and give only the outputs as data."
        )
    if model.noise and model.missing == "simulated":
        raise ValueError(
            'A campaign cannot have both noise= and missing="simulated". Tell whole data sets.'
        )


def _listed(datasets: Any, keys: list[int]) -> list[Any]:
    """Also take a dict from each id to its result."""
    if isinstance(datasets, Mapping) and datasets and not any(isinstance(x, str) for x in datasets):
        if lacking := set(keys) - set(datasets):
            raise ValueError(f"datasets has no result for the id {min(lacking)}.")
        return [datasets[key] for key in keys]
    if type(datasets).__name__.endswith("GroupBy"):
        raise TypeError("datasets must be a list, or a dict by id such as dict(list(grouped)).")
    return unstack(datasets, "datasets")


def _as_ids(ids: Any) -> list[int]:
    """Take whole numbers, also as the floats or the text that a CSV file gives back."""
    try:
        values = np.array([float(key) for key in ids])
    except (TypeError, ValueError):
        values = np.array([np.nan])
    if not np.isfinite(values).all() or (values % 1).any():
        raise ValueError(
            f"ids must be the whole numbers of a batch's .ids, not {reprlib.repr(ids)}."
        )
    return list(map(int, values))
