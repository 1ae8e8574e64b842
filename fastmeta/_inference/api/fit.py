"""Fitting the posterior of one data set, within a budget of simulations."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from fastmeta._base.checks import as_count, require_finite
from fastmeta._base.memory import require_memory
from fastmeta._inference.api.alerts import warn_unless_converged
from fastmeta._inference.api.earlier import new_bank, probe_for, reused_bank, with_table
from fastmeta._inference.api.estimate import Estimate
from fastmeta._inference.data.named import unstack
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.fitted.rounds import Rounds
from fastmeta._inference.model import Model
from fastmeta._inference.prior.cloud import Cloud
from fastmeta._inference.prior.support import Support
from fastmeta._inference.refinement.budgets import Total, least_round
from fastmeta._inference.refinement.rounds import N_PARTICLES, Loop
from fastmeta._inference.simulation.bank import SimulationBank
from fastmeta._inference.simulation.random_lengths import Attempts
from fastmeta._inference.simulation.shared_noise import warn_if_noise_is_shared
from fastmeta._kernels.compile import Array
from fastmeta._kernels.mixture_net import expect_nets
from fastmeta._runs.archives import FilePath
from fastmeta._runs.blocks import Runner
from fastmeta._runs.checkpoints import Checkpoint, fingerprint
from fastmeta._runs.executors import check_executor
from fastmeta._runs.progress import progress_bar
from fastmeta._runs.seeds import RandomState, root_seed, stream
from fastmeta._runs.threads import one_blas_thread

_WORKING_COPIES = 6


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
    simulations : SimulationBank or (theta, data), optional
        Earlier work to build on, free of charge: an `Estimate.simulations`, also from other data
        or another prior; or ``theta`` of shape (n, p) from any law, with its n data sets.
    random_state : int, Generator or None
        The seed. One seed gives the same bits for any number of threads or workers.
    executor : dask.distributed.Client or concurrent.futures.Executor, optional
        Where to simulate.
    checkpoint : str or path, optional
        A file in which to keep the simulations so far. The same call resumes from it, and any
        other is refused.
    progress : bool, optional
        Whether to show a progress bar. By default one appears on long work.

    Returns
    -------
    Estimate
        With ``converged``, ``history``, ``n_simulations`` and ``simulations`` set.

    Raises
    ------
    SimulationError
        If a simulation raises, unless the model has ``on_error="skip"``.

    Warns
    -----
    ConvergenceWarning
        If the rounds gave no evidence that the posterior has settled.
    MisfitWarning, MultimodalWarning, SimulationWarning
        If the model does not fit, the posterior has several modes, or simulations failed.
    """
    if not isinstance(model, Model):
        raise TypeError(f"fit needs a fastmeta.Model(simulate, prior), not {model!r}.")
    n, least = as_count(n_simulations, "n_simulations", 0), least_round(len(model.names))
    seed = root_seed(random_state, "fit")
    check_executor(executor)
    if (n_earlier := _count(simulations)) + n < 2 * least:
        raise ValueError(
            f"Too few simulations: n_simulations is {n:,}, and {len(model.names)} parameters need "
            f"at least {2 * least - n_earlier:,}."
        )
    model._prior.check_range()
    expect_nets()
    options = random_state, seed, executor, checkpoint, progress
    return Attempts.resuming(checkpoint, "fit").run(
        lambda attempts: _fit(model, data, n, simulations, attempts, *options)
    )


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
) -> Estimate:
    least, left = least_round(len(model.names)), n - attempts.n_spent
    probed = probe_for(model, data, left // 2, attempts.random) if left > 1 else None
    if isinstance(simulations, SimulationBank):
        bank = reused_bank(model, data, simulations, probed)
        candidates = [bank._kind]
    else:
        bank, candidates = new_bank(model, data, probed, simulations)
        bank = bank if simulations is None else with_table(bank, model, simulations)
    observed = bank._kind(Batch.of(bank._data))[0]
    require_finite(observed, "The statistics of the data")
    n_values = _WORKING_COPIES * (n + len(bank)) * (len(observed) + len(model.names))
    require_memory(n_values, "These simulations", "Lower n_simulations, or use train.")

    prior_draws = model._prior.sample(N_PARTICLES, stream(root_seed(0, "identity")))
    identity = {
        "parameter names": model.names,
        "prior or constraint": fingerprint(prior_draws),
        "simulator": probed and fingerprint(probed.signature),
        "data or statistics": fingerprint(bank._data, observed),
        "simulations": fingerprint(bank.theta, bank.statistics) if checkpoint else None,
        "batched": bool(model.batched),
        "on_error": model.on_error,
        "missing": model.missing,
        "n_simulations": n,
    }
    saved = Checkpoint(checkpoint, "fit", identity, random_state, seed)
    attempts.keep_in(saved)
    runner = Runner(executor, checkpoint=saved if checkpoint else None)
    n_probes = attempts.n_spent + (probed.n_calls if probed else 0)
    n_probes += warn_if_noise_is_shared(probed.call, saved, n // 2 - n_probes) if probed else 0
    has_earlier = bool(bank._succeeded.sum() >= least)
    covered = has_earlier and _covers(bank.theta, prior_draws, model._prior.support)
    # With no budget for the rest of the prior, only the earlier simulations' span can be explored.
    confined = has_earlier and not covered and n - n_probes < least
    budget = Total(n, least, has_earlier, covered or confined, model.names)
    with progress_bar(n, "Simulating", progress) as bar:
        bar.update(n_probes)
        loop = Loop(
            model, bank, candidates, observed, None, saved.seed, runner, bar.update, n_probes
        )
        try:
            loop.run(budget, bank.theta if confined else prior_draws)
        finally:
            attempts.n_begun = loop.n_simulated - attempts.n_spent
    if confined:
        doubt = "the earlier simulations leave out part of the prior, which may hold other modes"
        loop.results = [each._replace(doubt=doubt) for each in loop.results]
    known = "local", prior_draws, prior_draws.std(axis=0)
    rounds = Rounds(loop.bank, tuple(loop.results), *known)
    warn_unless_converged(rounds, "Call fit again with simulations=estimate.simulations")
    return Estimate._of_rounds(model, rounds)._warned()


def _count(simulations: Any) -> int:
    if simulations is None or isinstance(simulations, SimulationBank):
        return len(simulations or ())
    if not isinstance(simulations, tuple | list) or len(simulations) != 2:
        raise TypeError(
            "simulations must be an Estimate's .simulations or a pair (theta, data), not a "
            f"{type(simulations).__name__}."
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
