"""Training an estimator on a model's own simulations."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from fastmeta._base.checks import as_count, require_choice
from fastmeta._inference.amortised.calibration import Calibrated, fit_posterior
from fastmeta._inference.amortised.choice import Choice, Pilot
from fastmeta._inference.amortised.fitted import Fitted
from fastmeta._inference.amortised.joint.streaming import stream_density
from fastmeta._inference.amortised.quantiles import OnDemand
from fastmeta._inference.amortised.settings import METHODS, FitSettings, require_enough
from fastmeta._inference.amortised.stream_tasks import Stream
from fastmeta._inference.amortised.streaming import StreamPlan, first_sample_size, fit_streaming
from fastmeta._inference.api.estimator import Estimator
from fastmeta._inference.checks.noise import warn_if_noise_is_lacking
from fastmeta._inference.checks.shared_noise import warn_if_noise_is_shared
from fastmeta._inference.model.model import Model
from fastmeta._inference.simulate.count_search import layout_with_counts
from fastmeta._inference.simulate.probe import probe
from fastmeta._inference.simulate.random_lengths import Attempts
from fastmeta._inference.simulate.simulations import Simulations, warn_of_failures
from fastmeta._inference.simulate.simulator import Simulator, Tick
from fastmeta._inference.storage.training_checkpoint import N_PRIOR_DRAWS, TrainingCheckpoint
from fastmeta._inference.storage.version2.candidates import with_candidates_of_checkpoint
from fastmeta._inference.storage.version2.scipy_draws import as_the_checkpoint_knew_it
from fastmeta._inference.summaries.fixed.imputation import with_imputation
from fastmeta._kernels.density.mixture_net import expect_nets
from fastmeta._runs.archives import FilePath
from fastmeta._runs.blocks import Runner
from fastmeta._runs.executors import check_executor
from fastmeta._runs.lock import sole_use_of
from fastmeta._runs.progress import progress_bar
from fastmeta._runs.seeds import RandomState, child, stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array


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
    method : {"local", "density", "linear"}, default="local"
        ``"local"`` fits a regression in each cell of a competitive net. ``"density"`` trains a
        mixture net, which takes longer and gives joint posteriors of any shape. ``"linear"`` is
        the single linear map of Zelinka's Algorithm 1.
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
        If a simulation raises, unless the model has ``on_error="skip"``, or kills its worker.

    Warns
    -----
    SimulationWarning
        If simulations failed and were dropped.
    IdentifiabilityWarning
        If the data tell almost nothing about a parameter.
    """
    if not isinstance(model, Model):
        raise TypeError(f"train needs a fastmeta.Model(simulate, prior), not {model!r}.")
    # The least budget depends on the statistics, so it is checked once they are known.
    n = as_count(n_simulations, "n_simulations", -sys.maxsize)
    require_choice(method, "method", METHODS)
    check_executor(executor)
    model._require_simulator("train")
    model._prior.refuse_groups("train")
    model._prior.check_range()
    if method == "density":
        expect_nets()
    options = random_state, executor, checkpoint, progress
    with sole_use_of(checkpoint):
        model = as_the_checkpoint_knew_it(model, checkpoint, "training checkpoint", N_PRIOR_DRAWS)
        return Attempts.resuming(checkpoint, "training").run(
            lambda attempts: _train(model, n, method, attempts, *options)
        )


def _train(
    model: Model,
    n: int,
    method: str,
    attempts: Attempts,
    random_state: RandomState,
    executor: Any,
    checkpoint: FilePath | None,
    progress: bool | None,
) -> Estimator:
    probed, prior = probe(model, random=attempts.random), model._prior
    probed = with_candidates_of_checkpoint(probed, checkpoint)
    if method == "linear" and model.inputs:  # Only the paper's moments serve data of any length.
        probed = probed._replace(
            candidates=probed.candidates[: 1 if probed.layout.is_table else None]
        )
    attempts.n_begun = n
    require_enough(n, min(candidate.width for candidate in probed.candidates))
    saved = TrainingCheckpoint(checkpoint, model, probed, n, method, random_state)
    attempts.keep_in(saved)
    warn_if_noise_is_shared(probed.call, saved, n)
    warn_if_noise_is_lacking(probed, saved)
    layout = layout_with_counts(model, probed, saved)
    seed, runner = saved.seed, Runner(executor, checkpoint=saved)

    with progress_bar(n, "Simulating", progress) as bar, one_blas_thread():
        first, choice, simulator = _first_sample(model, saved.pilot, n, saved, runner, bar.update)
        support = prior.support_of(first.theta, stream(seed, "support"))
        sizes = layout.min_rows, layout.max_rows
        settings = FitSettings(support, method, choice.statistics, sizes)
        n_more, n_failed = n - len(first.theta) - first.n_failed - choice.n_spent, first.n_failed
        if n_more:
            more = Stream(n_more, simulator, child(seed, "stream"), runner, bar.update)
            calibrated, n_more_failed = _fit_past_memory(first, more, settings, saved, progress)
            n_failed += n_more_failed
    warn_of_failures(n_failed, n, first.example)
    if not n_more:
        calibrated = fit_posterior(first, settings, child(seed, "fit"), progress)
    fitted = Fitted.of(prior, layout, choice.errors, settings, first, calibrated)
    fitted = replace(fitted, n_simulations=n - n_failed, n_failed=n_failed)
    return Estimator(model, replace(fitted, signature=probed.signature))


def _fit_past_memory(
    first: Simulations,
    more: Stream,
    settings: FitSettings,
    saved: TrainingCheckpoint,
    progress: bool | None,
) -> tuple[Calibrated, int]:
    if settings.method == "density":
        begun = saved.first_fit(
            first, lambda: fit_posterior(first, settings, child(saved.seed, "fit"), False)
        )
        learned = begun.posterior
        to_scores = learned.regression.scores
        joint, n_failed = stream_density(first, more, learned.joint(), to_scores, settings.support)
        return begun._replace(posterior=replace(learned, joint=OnDemand(joint))), n_failed
    rng = stream(saved.seed, "fit")
    plan = saved.stream_plan(first, lambda: StreamPlan.fit(first, more.n, settings, rng))
    return fit_streaming(first, more, plan, settings, progress)


def _first_sample(
    model: Model, pilot: Pilot, n: int, saved: TrainingCheckpoint, runner: Runner, tick: Tick
) -> tuple[Simulations, Choice, Simulator]:
    """Run the pilot, choose the summary, and run the rest of what is kept in memory.

    The pilot runs even with nothing to choose, so "auto" gives the same bits as naming its choice.
    """

    def run(stage: str, simulator: Simulator, count: int) -> tuple[Array, Array, str]:
        theta = saved.theta(stage, count)
        return theta, *simulator.run(theta, child(saved.seed, stage), runner, tick, name=stage)

    n_pilot = min(n, pilot.size)
    theta, table, error = run("pilot", Simulator(model, pilot.layout, pilot.statistics), n_pilot)
    choice = pilot.choose(theta, table, model._prior.support, n, stream(saved.seed, "choose"))
    if (kept := saved.statistics(choice.statistics)) is not choice.statistics:
        choice = pilot.taking(table, kept)._replace(errors=choice.errors)
    statistics, table = with_imputation(kept, choice.table)

    simulator = Simulator(model, pilot.layout, statistics)
    n_rest = min(n, first_sample_size(statistics.width)) - n_pilot
    rest, more, later_error = run("first", simulator, n_rest)
    theta, table = np.vstack([theta[choice.n_spent :], rest]), np.vstack([table, more])
    first = Simulations.of_finite(theta, table, error or later_error)
    return first, choice._replace(statistics=statistics), simulator
