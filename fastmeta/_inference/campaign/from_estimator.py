"""Starting the rounds from what a trained estimator knows."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.amortised.fitted import Fitted
from fastmeta._inference.amortised.settings import minimum_simulations
from fastmeta._inference.campaign.budgets import PerRound
from fastmeta._inference.campaign.campaign import Campaign
from fastmeta._inference.campaign.drawing import N_PARTICLES
from fastmeta._inference.campaign.learning import Learning
from fastmeta._inference.campaign.rounds import Rounds
from fastmeta._inference.model.ellipsoid import Ellipsoid
from fastmeta._inference.model.model import Model
from fastmeta._inference.posterior.posterior import Posterior
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.raw_values import RawValues
from fastmeta._inference.summaries.fixed.binding import bind_statistics
from fastmeta._inference.summaries.fixed.kinds import Statistics
from fastmeta._inference.summaries.fixed.observed import layout_like
from fastmeta._inference.summaries.fixed.pilot import contenders, pilot_statistics
from fastmeta._runs.seeds import stream
from fastmeta._typing import Array

_POSTERIOR_DRAWS = 4000


def campaign_from(
    fitted: Fitted,
    model: Model,
    data: Array,
    first: Posterior,
    budget: PerRound,
    seed: SeedSequence,
    progress: bool | None,
) -> Campaign:
    """Draw the first round from the prior, cut to an ellipsoid around the estimate."""
    layout, prior, rng = fitted.layout, model._prior, stream(seed, "region")
    draws = first.sample(_POSTERIOR_DRAWS, rng)[0]
    start = Ellipsoid.around(draws, fitted.posterior.warp, prior, fitted.prior_draws, rng)
    candidates = [fitted.statistics]
    if layout.missing or not layout.is_table:
        layout = replace(layout, missing=layout_like(layout, data).missing)
        every = bind_statistics(model.statistics, layout, data)
        candidates = contenders(_affordable(every, budget) or every[:1])
    elif (
        model.statistics == "auto" and not model.inputs
    ):  # The best choice may differ near the data.
        affordable = _affordable(bind_statistics("auto", layout, data), budget)
        candidates = contenders(affordable) if fitted.statistics in affordable else candidates
    kind, raw = pilot_statistics(candidates), RawValues.wanted_for(model.statistics, layout, data)
    nothing = draws[:0], np.empty((0, kind.width))
    bank = SimulationBank(fitted.names, *nothing, layout, kind, data, fitted.signature, raw)
    bank = replace(bank, _candidates=tuple(candidates))._with_room_for(
        budget.n_rounds * budget.n_simulations
    )
    cover = prior.sample(N_PARTICLES, rng, start)
    learning = Learning(model, bank, cover, seed, start=start)
    as_record = partial(
        Rounds,
        method=fitted.method,
        prior_draws=fitted.prior_draws,
        prior_sd=fitted.prior_sd,
        serves_any_inputs=True,
        progress=progress,
    )
    return Campaign(bank, learning, budget, seed, as_record)


def _affordable(every: list[Statistics], budget: PerRound) -> list[Statistics]:
    return [each for each in every if minimum_simulations(each.width) <= budget.n_simulations]
