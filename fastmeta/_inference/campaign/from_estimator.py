"""Starting the rounds from what a trained estimator knows."""

from dataclasses import replace

from numpy.random import SeedSequence

from fastmeta._inference.amortised.fitted import Fitted
from fastmeta._inference.amortised.settings import minimum_simulations
from fastmeta._inference.campaign.budgets import PerRound
from fastmeta._inference.campaign.drawing import N_PARTICLES
from fastmeta._inference.campaign.learning import Learning
from fastmeta._inference.campaign.loop import Loop
from fastmeta._inference.campaign.rounds import Rounds
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.model.ellipsoid import Ellipsoid
from fastmeta._inference.model.model import Model
from fastmeta._inference.posterior.posterior import Posterior
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.raw_values import RawValues
from fastmeta._inference.summaries.fixed.binding import bind_statistics
from fastmeta._inference.summaries.fixed.kinds import Statistics
from fastmeta._inference.summaries.fixed.observed import layout_like
from fastmeta._inference.summaries.fixed.pilot import contenders
from fastmeta._runs.seeds import stream
from fastmeta._typing import Array

_POSTERIOR_DRAWS = 4000


def loop_from(
    fitted: Fitted,
    model: Model,
    data: Array,
    first: Posterior,
    budget: PerRound,
    seed: SeedSequence,
    progress: bool | None,
) -> Loop:
    """Draw the first round from the prior, cut to an ellipsoid around the estimate."""
    prior, rng = model._prior, stream(seed, "region")
    draws = first.sample(_POSTERIOR_DRAWS, rng)[0]
    start = Ellipsoid.around(draws, fitted.posterior.warp, prior, fitted.prior_draws, rng)
    layout, candidates = _what_to_simulate(fitted, model, data, budget)
    raw = RawValues.wanted_for(model.statistics, layout, data)
    bank = SimulationBank._empty(fitted.names, layout, candidates, data, fitted.signature, raw)
    bank = bank._with_room_for(budget.n_rounds * budget.n_simulations)
    cover = prior.sample(N_PARTICLES, rng, start)
    learning = Learning(model, bank, cover, seed, start=start)
    of_prior = fitted.prior_draws, fitted.prior_sd
    record = Rounds(bank, (), fitted.method, *of_prior, serves_any_inputs=True, progress=progress)
    return Loop(bank, learning, budget, seed, record)


def _what_to_simulate(
    fitted: Fitted, model: Model, data: Array, budget: PerRound
) -> tuple[Layout, list[Statistics]]:
    """Give the simulations the data's gaps, and list the statistics that may be best near them."""
    layout, is_plain = fitted.layout, fitted.layout.is_table and not fitted.layout.missing
    if is_plain and (model.statistics != "auto" or model.inputs):
        return layout, [fitted.statistics]
    if not is_plain:
        layout = replace(layout, missing=layout_like(layout, data).missing)
    every = bind_statistics(model.statistics, layout, data)
    affordable = [x for x in every if minimum_simulations(x.width) <= budget.n_simulations]
    if is_plain and fitted.statistics not in affordable:
        return layout, [fitted.statistics]
    return layout, contenders(affordable or every[:1])
