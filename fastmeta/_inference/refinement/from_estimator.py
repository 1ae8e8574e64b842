"""Starting the rounds from what a trained estimator knows."""

from typing import Any

from numpy.random import SeedSequence

from fastmeta._inference.data.summaries import Summaries
from fastmeta._inference.fitted.record import Fitted
from fastmeta._inference.fitted.rounds import Rounds
from fastmeta._inference.model import Model
from fastmeta._inference.prior.ellipsoid import Ellipsoid
from fastmeta._inference.refinement.budgets import PerRound
from fastmeta._inference.refinement.rounds import N_PARTICLES, Loop
from fastmeta._inference.simulation.bank import SimulationBank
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
    """Draw the first round from the prior, cut to an ellipsoid around the estimate of packed data."""
    layout, prior, rng = fitted.layout, model._prior, stream(seed, "region")
    draws = fitted.condition(observed)[0].sample(_POSTERIOR_DRAWS, rng)[0]
    start = Ellipsoid.around(draws, fitted.posterior.warp, prior, fitted.prior_draws, rng)
    nothing = draws[:0], observed.values[:0]
    bank = SimulationBank(fitted.names, *nothing, layout, fitted.statistics, data)
    with progress_bar(None, "Refining", progress) as bar:
        runner, statistics = Runner(executor), [fitted.statistics]
        loop = Loop(model, bank, statistics, observed.values[0], start, seed, runner, bar.update)
        loop.run(budget, prior.sample(N_PARTICLES, rng, start))
    known = fitted.method, fitted.prior_draws, fitted.prior_sd, fitted.signature
    return Rounds(loop.bank, tuple(loop.results), *known, serves_any_inputs=True)
