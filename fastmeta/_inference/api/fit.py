"""Fitting the posterior of one data set, within a budget of simulations."""

import contextlib
import numbers
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from fastmeta._base.checks import as_count, require_finite
from fastmeta._base.errors import handing_back
from fastmeta._base.memory import require_memory
from fastmeta._inference.api.driver import drive, require_same_simulator
from fastmeta._inference.api.estimate import Estimate
from fastmeta._inference.campaign.budgets import FREE_PASSES, Total
from fastmeta._inference.campaign.campaign import Campaign
from fastmeta._inference.campaign.drawing import N_PARTICLES
from fastmeta._inference.campaign.learning import Learning
from fastmeta._inference.campaign.neighbourhood import least_round
from fastmeta._inference.campaign.rounds import Rounds
from fastmeta._inference.checks.shared_noise import warn_if_noise_is_shared
from fastmeta._inference.data.finding import unstack
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.model.cloud import Cloud
from fastmeta._inference.model.model import Model
from fastmeta._inference.model.support import Support
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.first_bank import (
    new_bank,
    probe_for,
    reused_bank,
    with_table,
)
from fastmeta._inference.simulate.probe import Probe
from fastmeta._inference.simulate.random_lengths import Attempts
from fastmeta._inference.storage.fit_checkpoint import open_checkpoint, read_notes, read_simulations
from fastmeta._inference.storage.version2 import fit_checkpoint as version2
from fastmeta._inference.storage.version2.candidates import with_candidates_of_fit
from fastmeta._inference.storage.version2.scipy_draws import as_the_checkpoint_knew_it
from fastmeta._kernels.density.mixture_net import expect_nets
from fastmeta._runs.archives import FilePath
from fastmeta._runs.checkpoints import Approximate, Checkpoint, SavedRun, seeded_identity
from fastmeta._runs.executors import check_executor
from fastmeta._runs.lock import sole_use_of
from fastmeta._runs.progress import progress_bar
from fastmeta._runs.seeds import RandomState, child, root_seed, stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_WORKING_COPIES = 6


@dataclass
class _Paid:
    """Where the simulations that an error must hand back are just now."""

    finished: Callable[[], SimulationBank | None]


def fit(
    model: Model,
    data: Any,
    *,
    n_simulations: int = 10_000,
    simulations: Any = None,
    random_state: RandomState = None,
    executor: Any = None,
    checkpoint: FilePath | None = None,
    progress: bool | None = None,
) -> Estimate:
    """Find the joint posterior of one data set, with rounds of simulations ever nearer to it.

    It learns the likelihood of the raw values, and that of statistics, and weighs them on held-out
    simulations. Statistics that the model names, other than ``"raw"``, are all that it sees.

    A supervised model is simulated on the observed inputs, and one with a range of sizes at the
    observed length. Each simulation gets the gaps of the data, unless ``missing="simulated"``.

    Parameters
    ----------
    model : Model
        The simulator and the prior.
    data : array-like or dict
        Shaped like the simulator's output.
    n_simulations : int, default=10_000
        A hard limit on the data sets that are simulated, with probes and failures counted. With
        the earlier ones there must be at least 100, and 20 for each parameter and 20 more.
    simulations : SimulationBank, path or (theta, data), optional
        Earlier work to build on, free of charge, also from other data or another prior: the
        ``.simulations`` of an `Estimate` or of an error; the path of a checkpoint or of a saved
        estimate; or ``theta`` of shape (n, p) from any law, with its n data sets.
    random_state : int, Generator or None
        The seed. One seed gives the same bits for any number of threads or workers.
    executor : dask.distributed.Client or concurrent.futures.Executor, optional
        Where to simulate.
    checkpoint : str or path, optional
        A file in which to keep the simulations so far. The same call resumes from it, also
        with another ``on_error``, and any other is refused.
    progress : bool, optional
        Whether to show a progress bar. By default one appears on long work.

    Returns
    -------
    Estimate
        With ``converged``, ``history``, ``n_simulations`` and ``simulations`` set.

    Raises
    ------
    SimulationError
        If a simulation raises, unless the model has ``on_error="skip"``. This and any other
        exception, Ctrl-C included, has in ``.simulations`` all that had finished, or None.
    ValueError
        If the simulator has no noise or seeds itself, and cannot reproduce the data.

    Warns
    -----
    ConvergenceWarning
        If the posterior has not settled, or its likelihood fails on held-out simulations.
    MisfitWarning, MultimodalWarning, SimulationWarning
        If the model does not fit, the posterior has several modes, or simulations failed or have no
        noise.
    """
    paid = _Paid(lambda: simulations if isinstance(simulations, SimulationBank) else None)
    with handing_back(lambda: paid.finished()):
        if not isinstance(model, Model):
            raise TypeError(f"fit needs a fastmeta.Model(simulate, prior), not {model!r}.")
        seed = root_seed(random_state, "fit")
        check_executor(executor)
        if isinstance(simulations, str | os.PathLike):
            simulations = read_simulations(simulations)
        n = _checked_budget(n_simulations, len(model.names), _count(simulations))
        model._prior.check_range()
        expect_nets()
        options = random_state, seed, executor, checkpoint, progress, paid
        with sole_use_of(checkpoint):
            model = as_the_checkpoint_knew_it(model, checkpoint, "fit checkpoint", N_PARTICLES)
            return Attempts.noted(read_notes(checkpoint)).run(
                lambda attempts: _fit(model, data, n, simulations, attempts, *options)
            )


def _checked_budget(n_simulations: Any, p: int, n_earlier: int) -> int:
    needed = max(2 * least_round(p) - n_earlier, 0)
    if isinstance(n_simulations, numbers.Real) and float(n_simulations) < needed and needed:
        raise ValueError(
            f"Too few simulations: n_simulations is {n_simulations:,}, and "
            f"{f'{p} parameters need' if p > 1 else '1 parameter needs'} at least {needed:,}"
            f"{f' beside the {n_earlier:,} earlier ones' * bool(n_earlier)}."
        )
    return as_count(n_simulations, "n_simulations", needed)


def _fit(
    model: Model,
    data: Any,
    n: int,
    simulations: Any,
    attempts: Attempts,
    random_state: RandomState,
    seed: SeedSequence,
    executor: Any,
    checkpoint: FilePath | None,
    progress: bool | None,
    paid: _Paid,
) -> Estimate:
    left = n - attempts.n_spent
    probed = None
    if left > 1:
        probed = probe_for(model, data, left // 2, attempts.random)
    is_old = version2.NOTE in read_notes(checkpoint)
    bank = _first_bank(model, data, n, simulations, probed, is_old)
    prior_draws = model._prior.sample(N_PARTICLES, stream(root_seed(0, "identity")))
    with contextlib.ExitStack() as stack:
        file, old = None, version2.Inheritance(bank)
        if checkpoint is not None:
            identity = _identity(model, bank, probed, prior_draws, n)
            identity = seeded_identity(identity, random_state, seed)
            file = open_checkpoint(checkpoint, identity, seed, bank)
            seed = stack.enter_context(contextlib.closing(file)).seed
            if is_old:  # The old run's streams would give its simulations a second time.
                old, seed = version2.inherit(file, bank), child(seed, version2.NOTE)
        if isinstance(simulations, SimulationBank | version2.Archive):
            seed = child(seed, "after", len(simulations))  # They may come from this very seed.
        if file:
            require_same_simulator(file, model, old.bank, seed, executor)
            file.begin(old.bank)
        saved: SavedRun = file or Checkpoint(None, "fit", {}, None, seed)
        attempts.keep_in(saved)
        spent = attempts.n_spent + (probed.n_calls if probed else 0)
        spent += warn_if_noise_is_shared(probed.call, saved, n // 2 - spent) if probed else 0
        bank, spent = old.bank, spent + old.n_simulations
        budget, confined = _plan(model, old, prior_draws, n, spent)
        cover, prior_sd = bank.theta if confined else prior_draws, prior_draws.std(axis=0)
        learning = Learning(model, bank, cover, seed, notes=saved.notes)
        as_record = partial(
            Rounds, method="local", prior_draws=prior_draws, prior_sd=prior_sd, progress=progress
        )
        stored = file.plans(bank) if file else []
        campaign = Campaign(bank, learning, budget, seed, as_record, spent, stored)
        paid.finished = campaign.finished
        bar = stack.enter_context(progress_bar(n, "Simulating", progress, n_done=spent))
        try:
            rounds = drive(campaign, model, executor, bar.update, file)
        finally:
            attempts.n_begun = campaign.n_begun - attempts.n_spent
    if confined:
        doubt = "the earlier simulations leave out part of the prior, which may hold other modes"
        results = (each._replace(doubt=doubt, remedy="") for each in rounds.results)
        rounds = replace(rounds, results=tuple(results))
    rounds.warn_unless_converged("Call fit again with simulations=estimate.simulations")
    return Estimate(model, rounds.result())._warned()


def _first_bank(
    model: Model, data: Any, n: int, simulations: Any, probed: Probe | None, is_old: bool
) -> SimulationBank:
    """Return the earlier simulations, with room for ``n`` more, and the statistics to try."""
    if isinstance(simulations, SimulationBank):
        bank = reused_bank(model, data, simulations, probed)._with_room_for(n)
    elif isinstance(simulations, version2.Archive):
        bank = new_bank(model, data, probed, (None, [data]))
        bank = simulations.added_to(
            with_candidates_of_fit(bank, model.statistics)._with_room_for(n)
        )
    else:
        bank = new_bank(model, data, probed, simulations)
        bank = with_candidates_of_fit(bank, model.statistics) if is_old else bank
        bank = bank._with_room_for(n + _count(simulations))
        bank = bank if simulations is None else with_table(bank, model, simulations)
    require_finite(bank._kind(Batch.of(bank._data))[0], "The statistics of the data")
    n_values = _WORKING_COPIES * (n + len(bank)) * (bank._kind.width + len(model.names))
    n_values += n // bank._raw.stride * bank._raw.positions.width if bank._raw else 0
    require_memory(n_values, "These simulations", "Lower n_simulations, or use train.")
    return bank


def _identity(
    model: Model, bank: SimulationBank, probed: Probe | None, prior_draws: Array, n: int
) -> dict[str, Any]:
    """List what a checkpoint must share with the call that resumes it."""
    return {
        "parameter names": model.names,
        "prior or constraint": Approximate(prior_draws),
        "simulator": probed and Approximate(probed.signature),
        "data or statistics": Approximate(bank._data, bank._kind(Batch.of(bank._data))[0]),
        "simulations": Approximate(bank.theta, bank.statistics),
        "raw values kept": bank._raw and f"{bank._raw.positions.width} of 1 in {bank._raw.stride}",
        "batched": bool(model.batched),
        "missing": model.missing,
        "n_simulations": n,
    }


def _plan(
    model: Model, old: version2.Inheritance, prior_draws: Array, n: int, spent: int
) -> tuple[Total, bool]:
    """Return the budget, and whether the rounds must keep to the earlier simulations' span."""
    bank, least = old.bank, least_round(len(model.names))
    if bank._succeeded.sum() < least:
        return Total(n, least, 0, False, model.names), False
    # An old checkpoint's run began from the whole prior, and took its rounds to near the data.
    covered = old.n_simulations >= least or _covers(bank.theta, prior_draws, model._prior.support)
    # With no budget for the rest of the prior, only the earlier simulations' span can be explored.
    confined = not covered and n - spent < least
    n_passes = max(FREE_PASSES, old.n_rounds)
    return Total(n, least, n_passes, covered or confined, model.names), confined


def _count(simulations: Any) -> int:
    if simulations is None or isinstance(simulations, SimulationBank | version2.Archive):
        return len(simulations or ())
    if not isinstance(simulations, tuple | list) or len(simulations) != 2:
        raise TypeError(
            "simulations must be an Estimate's .simulations, the path of a checkpoint or of a "
            f"saved estimate, or a pair (theta, data), not a {type(simulations).__name__}."
        )
    data = simulations[1]
    return len(unstack(data, "simulations[1]") if isinstance(data, Mapping) else data)


def _covers(theta: Array, prior_draws: Array, support: Support) -> bool:
    """Tell whether earlier simulations reach nearly all of the prior."""
    rng = stream(root_seed(0, "cover"))
    own, wanted = (support.coordinates(each, rng) for each in (theta, prior_draws))
    with one_blas_thread():
        cloud = Cloud.fit(own, support, rng)
        return bool(np.mean(cloud.height(wanted) >= np.quantile(cloud.height(own), 0.001)) > 0.9)
