"""Starting the rounds from what a trained estimator knows."""

from dataclasses import replace
from typing import Any

from numpy.random import SeedSequence

from fastmeta._inference.data.named import NamedLayout
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.data.summaries import Summaries
from fastmeta._inference.fitted.record import Fitted
from fastmeta._inference.fitted.rounds import Rounds
from fastmeta._inference.fitting.auto_statistics import pilot_statistics
from fastmeta._inference.fitting.reduction import contenders
from fastmeta._inference.fitting.settings import minimum_simulations
from fastmeta._inference.model import Model
from fastmeta._inference.prior.ellipsoid import Ellipsoid
from fastmeta._inference.refinement.budgets import PerRound
from fastmeta._inference.refinement.rounds import N_PARTICLES, Loop
from fastmeta._inference.simulation.bank import SimulationBank
from fastmeta._inference.statistics.kinds import Statistics
from fastmeta._inference.statistics.observed import layout_like
from fastmeta._inference.statistics.spec import bind_statistics
from fastmeta._kernels.compile import Array
from fastmeta._runs.blocks import Runner
from fastmeta._runs.progress import progress_bar
from fastmeta._runs.seeds import stream

_POSTERIOR_DRAWS = 4000


def refine_in_rounds(
    fitted: Fitted,
    model: Model,
    data: Array,
    observed: Summaries,
    budget: PerRound,
    seed: SeedSequence,
    executor: Any,
    progress: bool | None,
) -> Rounds:
    """Draw the first round from the prior, cut to an ellipsoid around the estimate."""
    layout, prior, rng = fitted.layout, model._prior, stream(seed, "region")
    draws = fitted.condition(observed)[0].sample(_POSTERIOR_DRAWS, rng)[0]
    start = Ellipsoid.around(draws, fitted.posterior.warp, prior, fitted.prior_draws, rng)
    candidates = [fitted.statistics]
    if layout.missing or isinstance(layout, NamedLayout):
        layout = replace(layout, missing=layout_like(layout, data).missing)
        every = bind_statistics(model.statistics, layout, data)
        candidates = contenders(_affordable(every, budget) or every[:1])
    elif (
        model.statistics == "auto" and not model.inputs
    ):  # The best choice may differ near the data.
        affordable = _affordable(bind_statistics("auto", layout, data), budget)
        candidates = contenders(affordable) if fitted.statistics in affordable else candidates
    kind = pilot_statistics(candidates)
    values = kind(Batch.of(data))
    bank = SimulationBank(fitted.names, draws[:0], values[:0], layout, kind, data, fitted.signature)
    with progress_bar(None, "Refining", progress) as bar:
        loop = Loop(model, bank, candidates, values[0], start, seed, Runner(executor), bar.update)
        loop.run(budget, prior.sample(N_PARTICLES, rng, start))
    known = fitted.method, fitted.prior_draws, fitted.prior_sd
    return Rounds(loop.bank, tuple(loop.results), *known, serves_any_inputs=True)


def _affordable(every: list[Statistics], budget: PerRound) -> list[Statistics]:
    return [each for each in every if minimum_simulations(each.width) <= budget.n_simulations]
