"""An emulator in place of a program that runs elsewhere, so that its estimate can predict."""

import numpy as np
from numpy.random import Generator

from fastmeta._inference.campaign.rounds import Rounds
from fastmeta._inference.model.model import Model
from fastmeta._inference.noise.emulator import OutputEmulator
from fastmeta._inference.noise.runs import is_deterministic
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_N_DRAWS = 2000


def with_stand_in(model: Model, rounds: Rounds) -> Model:
    """Give a model that has noise and no simulator the emulator of its runs near the posterior."""
    runs = rounds.runs
    if (
        model.simulate
        or not (model.noise and runs and runs._output)
        or is_deterministic(runs) is False
    ):
        return model
    form = runs._output.suited_to(runs.statistics[runs._succeeded])
    draws, bounds = rounds.results[-1].posterior.theta[:_N_DRAWS], model._prior.support.bounds
    with one_blas_thread():
        emulator = OutputEmulator.fit(runs.theta, runs.statistics, draws, bounds)

    def simulate(theta: Array, rng: Generator) -> object:
        rows = emulator(np.atleast_2d(theta), rng)
        return form.restore_batch(rows) if model.batched else form.restore(rows[0])

    return model._with(simulate=simulate)
