"""The records of `Estimate.with_prior`."""

from dataclasses import replace

import numpy as np

from fastmeta._inference.amortised.fitted import Fitted
from fastmeta._inference.campaign.rounds import Rounds
from fastmeta._inference.model.replacement import Replacement
from fastmeta._inference.posterior.reweighted import is_cut_off, resampled
from fastmeta._runs.seeds import root_seed, stream
from fastmeta._runs.threads import one_blas_thread

_MAX_SHARE_AT_WALL = 0.02
UNREACHED = "the new prior takes the posterior to the edge of the simulations"


def refitted(fitted: Fitted, new: Replacement) -> Fitted:
    """Have an estimator reweight its posteriors."""
    if (old := fitted.prior_density) is None:
        raise ValueError(
            "with_prior needs the density of the old prior. Either that prior has none, or this "
            "file is too old to hold it: then pass the model, as in load(path, model)."
        )
    draws, sd = new.draws, new.draws.std(axis=0)
    return replace(
        fitted, prior=old, new_prior=new.density, prior_draws=draws, prior_sd=sd, signature=None
    )


def resampled_rounds(rounds: Rounds, new: Replacement) -> Rounds:
    """Keep the last round's likelihood, and draw again. The result is one round."""
    last = rounds.results[-1]
    target = replace(last.posterior.target, prior=new.density)
    posterior = resampled(target.starting_from(lambda: new.draws), stream(root_seed(0, "reweight")))
    with one_blas_thread():
        at_wall = np.mean(target.cloud.height(posterior.points) < target.level) > _MAX_SHARE_AT_WALL
        unreached = at_wall or is_cut_off(posterior.theta, target.support, new.density)
    doubt = UNREACHED if unreached else last.doubt
    return replace(
        rounds,
        bank=replace(rounds.bank, _signature=None),
        results=(last._replace(posterior=posterior, doubt=doubt, n_simulated=0),),
        prior_draws=new.draws,
        prior_sd=new.draws.std(axis=0),
    )
