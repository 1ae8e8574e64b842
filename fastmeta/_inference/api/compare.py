"""Choosing among models by simulation."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from fastmeta._base.checks import as_count, as_floats, require_finite
from fastmeta._base.errors import (
    ConvergenceWarning,
    IdentifiabilityWarning,
    MisfitWarning,
    ShapeError,
    warn,
)
from fastmeta._base.labels import by_name
from fastmeta._base.memory import require_memory
from fastmeta._inference.api.alerts import MISFIT_LEVEL
from fastmeta._inference.api.comparison import Comparison
from fastmeta._inference.api.earlier import probe_for
from fastmeta._inference.api.shared_statistics import Shared
from fastmeta._inference.checks.misfit import prior_fit_p_value
from fastmeta._inference.data.missing import Missing
from fastmeta._inference.data.named import AnyLayout
from fastmeta._inference.data.simulations import Simulations
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.fitting.model_choice import Labelled, Verdict, classify
from fastmeta._inference.model import Model
from fastmeta._inference.prior.warp import Warp
from fastmeta._inference.simulation.given_inputs import given_inputs
from fastmeta._inference.simulation.probe import Probe
from fastmeta._inference.simulation.random_lengths import Attempts
from fastmeta._inference.simulation.shared_noise import warn_if_noise_is_shared
from fastmeta._inference.simulation.simulator import Simulator
from fastmeta._inference.statistics.kinds import core_of
from fastmeta._inference.statistics.observed import layout_like, read_with_gaps
from fastmeta._kernels.compile import Array
from fastmeta._runs.blocks import Runner
from fastmeta._runs.checkpoints import Checkpoint
from fastmeta._runs.executors import check_executor
from fastmeta._runs.progress import progress_bar
from fastmeta._runs.seeds import RandomState, child, root_seed, stream
from fastmeta._runs.threads import one_blas_thread

_MAX_MODELS = 24
_LEAST_PER_MODEL = 300
_LEAST_ACCURACY = 0.6  # Between two models. Chance gives a half.
_MAX_LOSS_OF_ACCURACY = 0.08
_MAX_SPREAD_OF_NETS = 0.15


def compare(
    models: Mapping[str, Model],
    data: Any,
    *,
    prior: Any = None,
    n_simulations: int = 30_000,
    random_state: RandomState = None,
    executor: Any = None,
    progress: bool | None = None,
) -> Comparison:
    """Find the probability of each of several models, given one data set.

    A net learns to tell the models apart from their simulations, which have the length, the inputs
    and the gaps of the data. It sees the statistics of all the models together. The result depends
    on the width of each model's prior, as every Bayes factor does.

    Parameters
    ----------
    models : dict
        From a name to a `Model`, for 2 to 24 models of the same data.
    data : array-like or dict
        Shaped like the simulators' output.
    prior : array-like of shape (k,) or dict, optional
        The weight of each model before the data. By default they are equal.
    n_simulations : int, default=30_000
        A hard limit on the data sets that are simulated, shared equally: at least 300 for each.
    random_state : int, Generator or None
        The seed. One seed gives the same bits for any number of threads or workers.
    executor : dask.distributed.Client or concurrent.futures.Executor, optional
        Where to simulate.
    progress : bool, optional
        Whether to show a progress bar. By default one appears on long work.

    Returns
    -------
    Comparison

    Warns
    -----
    MisfitWarning
        If no model fits the data, or the most probable does not.
    IdentifiabilityWarning
        If the statistics cannot tell two models apart, or built-in ones do it much better.
    ConvergenceWarning
        If the simulations near the data are too few to settle the probabilities.
    """
    if not isinstance(models, Mapping) or not all(isinstance(x, Model) for x in models.values()):
        raise TypeError(f"models must be a dict from a name to a fastmeta.Model, not {models!r}.")
    if not 2 <= len(models) <= _MAX_MODELS:
        raise ValueError(f"compare needs 2 to {_MAX_MODELS} models, but got {len(models)}.")
    names, weights = tuple(models), _checked_prior(prior, models)
    n = as_count(n_simulations, "n_simulations", _LEAST_PER_MODEL * len(models))
    seed, runner = root_seed(random_state, "compare"), Runner(executor)
    check_executor(executor)
    for model in models.values():
        model._prior.check_range()
    shared, observed, runs, n_spent = Attempts().run(
        lambda attempts: _simulate(models, data, n, attempts, seed, runner, progress)
    )
    with one_blas_thread():
        order = stream(seed, "shuffle").permutation(sum(len(run.theta) for run in runs))
        labels = np.repeat(np.arange(len(runs)), [len(run.theta) for run in runs])[order]
        table = np.vstack([np.vstack([run.summaries.values for run in runs])[order], observed])
        warped = [
            Warp.fit(run.theta, model._prior.support.bounds)(run.theta)
            for run, model in zip(runs, models.values(), strict=True)
        ]
        places = (order[labels == i] for i in range(len(runs)))
        known = Labelled(
            labels, [x[own - own.min()] for x, own in zip(warped, places, strict=True)]
        )

        def verdict_of(options: list[Any]) -> Verdict:
            plain = [any(core_of(x).name == "iid" for x in each.members) for each in options]
            return classify([table[:, shared.columns(x)] for x in options], plain, known, seed)

        verdict = verdict_of(shared.options)
        best = shared.options[verdict.table]
        columns = shared.columns(best)
        p_values = [
            prior_fit_p_value(own, run.summaries.values[:, columns], observed[columns], best, seed)
            for own, run in zip(warped, runs, strict=True)
        ]
        check = verdict_of(shared.checks) if shared.checks else None
    by_net = weights * verdict.by_net + 1e-300
    by_net /= by_net.sum(axis=1, keepdims=True)
    probability = weights * verdict.by_net.mean(axis=0)
    taken = np.eye(len(names))[verdict.held_out.argmax(axis=1)]
    confusion = np.array([taken[labels == i].mean(axis=0) for i in range(len(names))])
    figures = probability / probability.sum(), confusion, np.array(p_values), weights
    result = Comparison(tuple(map(str, names)), *figures, best.name, n_spent)
    _warn_of_misfit(result, by_net)
    _warn_if_alike(result.names, labels, verdict, check)
    return result


def _checked_prior(prior: Any, models: Mapping[str, Model]) -> Array:
    k = len(models)
    if prior is None:
        return np.full(k, 1 / k)
    weights = as_floats(by_name(prior, tuple(map(str, models)), "prior"), "prior")
    if (
        weights.shape != (k,)
        or not (np.isfinite(weights) & (weights >= 0)).all()
        or not weights.any()
    ):
        raise ValueError(
            f"prior must hold a weight of 0 or more for each of {k} models: {prior!r}."
        )
    return weights / weights.sum()


def _simulate(
    models: Mapping[str, Model],
    data: Any,
    n: int,
    attempts: Attempts,
    seed: SeedSequence,
    runner: Runner,
    progress: bool | None,
) -> tuple[Shared, Array, list[Simulations], int]:
    """Return the statistics, those of the data, each model's successes, and the number spent."""
    most, n_spent = (n - attempts.n_spent) // (4 * len(models)), attempts.n_spent
    probes = {name: probe_for(model, data, most, attempts.random) for name, model in models.items()}
    for probed in probes.values():
        unsaved = Checkpoint(None, "compare", {}, None, seed)
        n_spent += probed.n_calls + warn_if_noise_is_shared(probed.call, unsaved, most)
    layout, table = _shared_layout(probes, data)
    shared = Shared.of([model.statistics for model in models.values()], layout, table)
    require_finite(observed := shared.every(Batch.of(table))[0], "The statistics of the data")
    require_memory(8 * n * len(observed), "These simulations", "Lower n_simulations.")
    each, runs = (n - n_spent) // len(models), []
    with progress_bar(each * len(models), "Simulating", progress) as bar:
        for i, (name, model) in enumerate(models.items()):
            theta = model._prior.sample(each, stream(seed, i, "theta"))
            simulator = Simulator(model, layout, shared.every, given_inputs(model, layout, table))
            attempts.n_begun = (n_spent := n_spent + each) - attempts.n_spent
            results = simulator.run(theta, child(seed, i), runner, bar.update, size=layout.max_rows)
            try:
                runs.append(Simulations.of_finite(theta, *results).reported())
            except ValueError as error:
                raise ValueError(f"In the model {name!r}: {error}") from None
    return shared, observed, runs, n_spent


def _shared_layout(probes: Mapping[str, Probe], data: Any) -> tuple[AnyLayout, Array]:
    """Check that every model makes data like these, and take the loosest of their layouts."""
    options = []
    for name, probed in probes.items():
        try:
            options.append(
                (probed.layout, read_with_gaps(data, probed.layout, probed.candidates[0]))
            )
        except ShapeError as error:
            raise ShapeError(f"The model {name!r} cannot have made these data: {error}") from None
    layout, table = max(
        options, key=lambda pair: sum(x.length == "random" for x in getattr(pair[0], "arrays", ()))
    )
    simulated = {own.missing.simulated for own, _ in options}
    if len(simulated) > 1:
        raise ValueError('All the models or none must have missing="simulated".')
    return layout_like(replace(layout, missing=Missing(simulated.pop())), table), table


def _warn_of_misfit(result: Comparison, by_net: Array) -> None:
    misfits, best = result.fit_p_value < MISFIT_LEVEL, int(result.probability.argmax())
    if misfits[best]:
        which = "No model fits" if misfits.all() else f"{result.names[best]!r} does not fit"
        warn(
            f"{which} the data (fit_p_value = {result.fit_p_value[best]:.2g}), so the "
            "probabilities may mean nothing. Check the models, their priors and the data's units.",
            MisfitWarning,
        )
    elif (spread := by_net.std(axis=0).max()) > _MAX_SPREAD_OF_NETS:
        warn(
            f"The probabilities differ by {spread:.2f} from one net to another, since few "
            "simulations lie near the data. Raise n_simulations, or narrow the priors.",
            ConvergenceWarning,
        )


def _warn_if_alike(
    names: tuple[str, ...], labels: Array, verdict: Verdict, check: Verdict | None
) -> None:
    def accuracy(own: Verdict, i: int, j: int) -> float:
        lead = own.held_out[:, i] - own.held_out[:, j]
        return float((lead[labels == i] > 0).mean() + (lead[labels == j] <= 0).mean()) / 2

    for i, j in itertools.combinations(range(len(names)), 2):
        right, possible = accuracy(verdict, i, j), accuracy(check, i, j) if check else 0
        if possible > right + _MAX_LOSS_OF_ACCURACY:
            advice = f'With statistics="auto" it is {possible:.0%}, so yours lose evidence.'
        elif right < _LEAST_ACCURACY:
            advice = "Their probabilities say little more than the prior does."
        else:
            continue
        warn(
            f"The statistics cannot tell {names[i]!r} and {names[j]!r} apart well: the right one "
            f"is picked for {right:.0%} of held-out simulations, where chance gives 50%. {advice}",
            IdentifiabilityWarning,
        )
        return
