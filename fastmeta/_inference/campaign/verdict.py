"""Running every check of a round, of which the first that fails gives its doubt."""

from typing import NamedTuple

import numpy as np

from fastmeta._inference.campaign.contest import Outcome
from fastmeta._inference.campaign.drawing import N_PARTICLES
from fastmeta._inference.campaign.neighbourhood import Neighbourhood
from fastmeta._inference.campaign.rounds import Round
from fastmeta._inference.checks.convergence import Doubt, Earlier, doubt_of_rounds, doubt_of_sampler
from fastmeta._inference.checks.held_out import doubt_of_pool, doubt_of_rivals
from fastmeta._inference.checks.misfit import MISFIT_LEVEL
from fastmeta._inference.checks.unchanged import doubt_of_unchanged
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.density.pooled import Pooled
from fastmeta._inference.posterior.sampled import SampledPosterior
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.summaries.candidates import Pool
from fastmeta._typing import Array


class LastRound(NamedTuple):
    """The last round that left a posterior."""

    posterior: SampledPosterior
    pool: Pool
    n_known: int


def judge(
    near: Neighbourhood,
    outcome: Outcome,
    pooled: Pooled,
    posterior: SampledPosterior,
    last: LastRound | None,
    prior_draws: Array,
) -> Round:
    """Test for misfit, and look for a reason to doubt. The loop fills in ``n_simulated``."""
    names, pool = near.bank.names, outcome.pool
    p_value = outcome.fit_p_value(near.unspread(posterior.points[:N_PARTICLES]))
    cause, remedy = (
        doubt_of_rounds(posterior, last and _compared(last, near, pool, pooled, posterior), names)
        or doubt_of_sampler(posterior)
        or doubt_of_pool(pool, outcome.rivals, posterior, names, _share_kept(near.bank))
        or doubt_of_rivals(pool, posterior, names, fits=p_value >= MISFIT_LEVEL)
        or doubt_of_unchanged(posterior.theta, prior_draws, names, len(near.bank))
        or Doubt("")
    )
    return Round(posterior, p_value, cause, len(near.bank), 0, pool.describe(), remedy)


def _compared(
    last: LastRound, near: Neighbourhood, pool: Pool, pooled: Pooled, posterior: SampledPosterior
) -> Earlier:
    """Say how the round before differed: in its simulations near the posterior, and in its pool."""
    lowest = posterior.cloud.height(posterior.points[:N_PARTICLES]).min()
    close = near.rows[posterior.cloud.height(near.spread[near.rows]) > lowest]
    growth = len(close) / max(len(close[close < last.n_known]), 1)
    alike, of_success = pool.with_likelihoods_of(last.pool), pooled.factors[len(pool.factors) :]
    return Earlier(last.posterior, growth, alike and Pooled((*alike.factors, *of_success)))


def _share_kept(bank: SimulationBank) -> float:
    """Return the share of the data's values that have positions."""
    if not (positions := bank._positions) or positions.is_whole:
        return 1.0
    return positions.width / np.count_nonzero(bank._layout.outputs(Batch.of(bank._data)))
