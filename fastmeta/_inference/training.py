"""Training an estimator on a model's own simulations."""

from typing import Any

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.checks import as_count, require_choice
from fastmeta._inference.choosing import PILOT_SIMULATIONS, Choice, choose, pilot_statistics
from fastmeta._inference.estimator import Estimator
from fastmeta._inference.failures import Simulations, warn_of_failures
from fastmeta._inference.fitting import METHODS, Problem, fit_posterior, require_enough
from fastmeta._inference.layout import Layout
from fastmeta._inference.model import Model
from fastmeta._inference.planning import warn_if_unidentified
from fastmeta._inference.posterior import Posterior
from fastmeta._inference.prior import Prior
from fastmeta._inference.probing import Probe, probe
from fastmeta._inference.simulation import Simulator, Tick
from fastmeta._inference.statistics import moved_by_rounding
from fastmeta._inference.streaming import first_sample_size, fit_streaming
from fastmeta._kernels.compile import Array
from fastmeta._runs.archives import FilePath
from fastmeta._runs.checkpoints import Checkpoint, fingerprint
from fastmeta._runs.executors import check_executor
from fastmeta._runs.progress import progress_bar
from fastmeta._runs.seeds import RandomState, child, root_seed, stream

_SIMULATIONS_IN_FINGERPRINT = 16


def train(
    model: Model,
    *,
    n_simulations: int = 50_000,
    method: str = "local",
    random_state: RandomState = None,
    executor: Any = None,
    checkpoint: FilePath | None = None,
    progress: bool | None = None,
) -> Estimator:
    """Simulate from the prior, and learn to estimate the parameters. It needs no data.

    Parameters
    ----------
    model : Model
        The simulator and the prior.
    n_simulations : int, default=50_000
        How many data sets to simulate: at least 100, and 3 for each statistic. Past 200,000,
        memory stops growing.
    method : {"local", "linear"}, default="local"
        ``"local"`` fits a regression in each cell of a competitive net. ``"linear"`` is the single
        linear map of Zelinka's Algorithm 1.
    random_state : int, Generator or None
        The seed. One seed gives the same bits for any number of threads or workers.
    executor : dask.distributed.Client or concurrent.futures.Executor, optional
        Where to simulate. By default an ``@njit`` simulator uses all cores, and a plain one this
        thread.
    checkpoint : str or path, optional
        A file in which to keep the simulations so far. The same call resumes from it, and any
        other is refused.
    progress : bool, optional
        Whether to show a progress bar. By default one appears on long work.

    Returns
    -------
    Estimator

    Raises
    ------
    SimulationError
        If a simulation raises, unless the model has ``on_error="skip"``.

    Warns
    -----
    SimulationWarning
        If simulations failed and were dropped.
    IdentifiabilityWarning
        If the data tell almost nothing about a parameter.
    """
    if not isinstance(model, Model):
        raise TypeError(f"train needs a fastmeta.Model(simulate, prior), not {model!r}.")
    n = as_count(n_simulations, "n_simulations")
    require_choice(method, "method", METHODS)
    check_executor(executor)
    # The probe's own seed is fixed, so that it also serves to recognise the model in a checkpoint.
    probed = probe(model, root_seed(0, "probe"))
    require_enough(n, min(candidate.width for candidate in probed.candidates))
    seed = root_seed(random_state, "train")
    identity = _identity(model, probed, n, method) if checkpoint is not None else {}
    saved = Checkpoint(checkpoint, "training", identity, random_state, seed.entropy)
    seed = SeedSequence(saved.entropy, spawn_key=seed.spawn_key)

    with progress_bar(n, "Simulating", progress) as bar:
        first, choice, simulator = _first_sample(
            model, probed, n, seed, bar.update, executor, saved
        )
        problem = describe_problem(first, model._prior, probed.layout, choice, method, seed)
        n_more, n_failed = n - len(first.theta) - first.n_failed, first.n_failed
        if n_more:
            posterior, n_more_failed = fit_streaming(
                first, n_more, simulator, problem, seed, bar.update, executor, saved
            )
            n_failed += n_more_failed
    warn_of_failures(n_failed, n, first.example)
    if not n_more:
        posterior = fit_posterior(first, problem, child(seed, "fit"), progress)
    return assemble(
        model, model._prior, method, probed.layout, choice, first, posterior, n - n_failed, n_failed
    )


def _first_sample(
    model: Model,
    probed: Probe,
    n: int,
    seed: SeedSequence,
    tick: Tick,
    executor: Any,
    saved: Checkpoint,
) -> tuple[Simulations, Choice, Simulator]:
    """Run the pilot, and then the rest of what is kept in memory.

    The pilot runs even with nothing to choose, so "auto" gives the same bits as naming its choice.
    """
    layout, candidates, call = probed

    def run(stage: str, simulator: Simulator, count: int) -> tuple[Array, Array, str]:
        theta = model._prior.sample(count, stream(seed, stage, "theta"))
        done = (
            saved.array(stage, (None, simulator.statistics.width)) if stage in saved.state else None
        )

        def keep(rows: Array) -> None:
            if saved.path is not None:
                saved.state[stage] = rows
                saved.save(lambda: saved.state, force=len(rows) == count)

        return theta, *simulator.run(
            theta, child(seed, stage), tick, executor, done=done, on_block=keep
        )

    n_pilot = min(n, PILOT_SIMULATIONS)
    theta, table, error = run(
        "pilot", Simulator(model, layout, pilot_statistics(candidates), call), n_pilot
    )
    choice = choose(
        candidates, theta, table, model._prior.support, n, layout.sized, stream(seed, "choose")
    )
    simulator = Simulator(model, layout, choice.statistics, call)
    rest, table, later_error = run(
        "first", simulator, min(n, first_sample_size(choice.statistics.width)) - n_pilot
    )
    first = Simulations.of_finite(
        np.vstack([theta, rest]), np.vstack([choice.table, table]), error or later_error
    )
    return first, choice, simulator


def _identity(model: Model, probed: Probe, n: int, method: str) -> dict[str, Any]:
    """Know a model by what it does, since its source may move or be reformatted."""
    seed = root_seed(0, "identity")
    theta = model._prior.sample(1000, stream(seed))
    simulator = Simulator(model, probed.layout, pilot_statistics(probed.candidates), probed.call)
    return {
        "parameter names": model.names,
        "prior or constraint": fingerprint(theta),
        "simulator or statistics": fingerprint(
            simulator.run(theta[:_SIMULATIONS_IN_FINGERPRINT], seed)[0]
        ),
        "statistics": [candidate.name for candidate in probed.candidates],
        "size": model.size,
        "batched": bool(model.batched),
        "on_error": model.on_error,
        "n_simulations": n,
        "method": method,
    }


def describe_problem(
    first: Simulations,
    prior: Prior,
    layout: Layout,
    choice: Choice,
    method: str,
    seed: SeedSequence,
) -> Problem:
    """Set up the fit to simulations from the whole prior."""
    support = prior.support_of(first.theta, stream(seed, "support"))
    return Problem(
        support, method, (layout.min_rows, layout.max_rows), moved_by_rounding(choice.statistics)
    )


def assemble(
    model: Model | None,
    prior: Prior,
    method: str,
    layout: Layout,
    choice: Choice,
    first: Simulations,
    posterior: Posterior,
    n_simulations: int,
    n_failed: int,
) -> Estimator:
    """Wrap a fitted posterior, and warn about parameters that it could not learn."""
    if method == "local":  # What a linear map cannot learn may well be identified.
        warn_if_unidentified(posterior.knowledge, prior.names)
    return Estimator(
        names=prior.names,
        model=model,
        method=method,
        n_simulations=n_simulations,
        n_failed=n_failed,
        prior_sd=first.theta.std(axis=0),
        _layout=layout,
        _statistics=choice.statistics,
        _comparison=choice.errors,
        _posterior=posterior,
        _prior_draws=posterior.support.anchors,
    )
