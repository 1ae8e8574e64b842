"""Choosing among models by simulation."""

import itertools
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.random import Generator, SeedSequence

from fastmeta._base.checks import as_count, as_floats
from fastmeta._base.errors import (
    ConvergenceWarning,
    IdentifiabilityWarning,
    MisfitWarning,
    warn,
)
from fastmeta._base.labels import by_name
from fastmeta._inference.api.comparison import Comparison
from fastmeta._inference.api.fit import fit
from fastmeta._inference.checks.misfit import MISFIT_LEVEL
from fastmeta._inference.comparison.classifier import Labelled, Verdict, classify
from fastmeta._inference.comparison.model_odds import Odds, weigh_models
from fastmeta._inference.comparison.prior_share import prior_fit_p_value
from fastmeta._inference.comparison.rivals import Rivals, Run, simulate_rivals
from fastmeta._inference.model.model import Model
from fastmeta._inference.posterior.result import Result
from fastmeta._inference.simulate.random_lengths import Attempts
from fastmeta._inference.summaries.fixed.kinds import Joined, core_of
from fastmeta._runs.executors import check_executor
from fastmeta._runs.seeds import RandomState, root_seed, stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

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
    and the gaps of the data. It sees the statistics of all the models together. A model with a
    vague prior is first fitted, and then simulated near the data. The result depends on the width
    of each model's prior, as every Bayes factor does.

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
        If the simulations do not settle the probabilities.
    """
    if not isinstance(models, Mapping) or not all(isinstance(x, Model) for x in models.values()):
        raise TypeError(f"models must be a dict from a name to a fastmeta.Model, not {models!r}.")
    if not 2 <= len(models) <= _MAX_MODELS:
        raise ValueError(f"compare needs 2 to {_MAX_MODELS} models, but got {len(models)}.")
    names, weights = tuple(models), _checked_prior(prior, models)
    n = as_count(n_simulations, "n_simulations", _LEAST_PER_MODEL * len(models))
    seed = root_seed(random_state, "compare")
    check_executor(executor)
    for model in models.values():
        model._require_simulator("compare")
        model._prior.refuse_groups("compare")
        model._prior.check_range()

    def fit_quietly(model: Model, budget: int, rng: Generator) -> Result:
        with warnings.catch_warnings(
            action="ignore"
        ):  # A rival may well misfit. That is tested below.
            options = {"random_state": rng, "executor": executor, "progress": progress}
            return fit(model, data, n_simulations=budget, **options)._result

    rivals = Attempts().run(
        lambda attempts: simulate_rivals(
            models, data, fit_quietly, n, attempts, seed, executor, progress
        )
    )
    shared, observed, runs = rivals.shared, rivals.observed, rivals.near_data
    with one_blas_thread():
        verdict = _classify(runs, rivals, shared.options, seed)
        check = _classify(runs, rivals, shared.checks, seed) if shared.checks else None
        is_narrowed = runs is not rivals.from_priors
        overall = (
            _classify(rivals.from_priors, rivals, shared.options, seed) if is_narrowed else verdict
        )
        best = shared.options[verdict.table]
        columns = shared.columns(best)
        p_values = [
            prior_fit_p_value(run.warped, run.values[:, columns], observed[columns], best, seed)
            for run in runs
        ]
        odds = weigh_models(runs, verdict.by_net, weights, columns, observed, seed)
    figures = odds.probability, overall.confusion, np.array(p_values), weights
    result = Comparison(tuple(map(str, names)), *figures, best.name, rivals.n_spent)
    if not _warn_of_misfit(result):
        _warn_if_unsettled(result.names, rivals.unreached, odds)
    _warn_if_alike(result.names, overall, verdict, check)
    return result


def _classify(
    runs: list[Run], rivals: Rivals, options: list[Joined], seed: SeedSequence
) -> Verdict:
    counts = [len(run.values) for run in runs]
    order = stream(seed, "shuffle").permutation(sum(counts))
    labels = np.repeat(np.arange(len(runs)), counts)[order]
    table = np.vstack([np.vstack([run.values for run in runs])[order], rivals.observed])
    targets = [run.warped[order[labels == i] - sum(counts[:i])] for i, run in enumerate(runs)]
    plain = [any(core_of(x).name == "iid" for x in each.members) for each in options]
    tables = [table[:, rivals.shared.columns(each)] for each in options]
    return classify(tables, plain, Labelled(labels, targets), seed)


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


def _warn_of_misfit(result: Comparison) -> bool:
    misfits, best = result.fit_p_value < MISFIT_LEVEL, int(result.probability.argmax())
    if misfits[best]:
        which = "No model fits" if misfits.all() else f"{result.names[best]!r} does not fit"
        warn(
            f"{which} the data (fit_p_value = {result.fit_p_value[best]:.2g}), so the "
            "probabilities may mean nothing. Check the models, their priors and the data's units.",
            MisfitWarning,
        )
    return bool(misfits[best])


def _warn_if_unsettled(names: tuple[str, ...], unreached: list[str], odds: Odds) -> None:
    if unreached:
        cause = f"Few simulations of {unreached[0]!r} lie near the data. Raise n_simulations"
    elif odds.unsound:
        cause = (
            f"The data lie far in the tail of {names[odds.unsound[0]]!r}, and the likelihood that "
            "reaches there failed on held-out simulations. Narrow the other models' priors"
        )
    elif odds.spread > _MAX_SPREAD_OF_NETS:
        cause = f"They differ by {odds.spread:.2f} from one net to another. Raise n_simulations"
    else:
        return
    warn(f"The probabilities are not settled. {cause}.", ConvergenceWarning)


def _warn_if_alike(
    names: tuple[str, ...], overall: Verdict, near: Verdict, check: Verdict | None
) -> None:
    """``check`` is of built-in statistics, on the simulations of ``near``."""
    for i, j in itertools.combinations(range(len(names)), 2):
        right, possible = near.accuracy(i, j), check.accuracy(i, j) if check else 0
        if possible > right + _MAX_LOSS_OF_ACCURACY:
            advice = f'With statistics="auto" it is {possible:.0%}, so yours lose evidence.'
        elif (right := overall.accuracy(i, j)) < _LEAST_ACCURACY:
            advice = "Their probabilities say little more than the prior does."
        else:
            continue
        warn(
            f"The statistics cannot tell {names[i]!r} and {names[j]!r} apart well: the right one "
            f"is picked for {right:.0%} of held-out simulations, where chance gives 50%. {advice}",
            IdentifiabilityWarning,
        )
        return
