"""Refinement: train again on the prior, cut to a region around the estimate.

Drawing from the last posterior instead would count the data again in every round.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from fastmeta._base.errors import ConvergenceWarning, warn
from fastmeta._inference.data.simulations import Simulations
from fastmeta._inference.data.summaries import Summaries
from fastmeta._inference.fitted import Fitted
from fastmeta._inference.model import Model
from fastmeta._inference.prior.ellipsoid import Ellipsoid
from fastmeta._inference.prior.prior import Region
from fastmeta._kernels.compile import Array
from fastmeta._runs.seeds import child, root_seed, stream

_DEFAULT_ROUNDS = 8
_MAX_POOLED_ROUNDS = 3
_POSTERIOR_DRAWS = 4000
_WANTED_NOISE = 0.045  # In posterior sds.


def refine_by_cuts(
    fitted: Fitted,
    model: Model,
    observed: Summaries,
    n_rounds: int | None,
    n_simulations: int,
    seed: SeedSequence,
    executor: Any,
    progress: bool | None,
) -> tuple[list[Fitted], bool]:
    """Return each round's fit for one observed data set, and whether they settled."""
    history: list[Fitted] = []
    local: Simulations | None = None
    n_pooled = 0
    size = None if observed.lengths is None else int(observed.lengths[0])
    if size and size > fitted.layout.max_rows:
        raise ValueError(
            f"refine simulates at the data's length, {size:,}, but the model has "
            f"size={model.size}. Train a Model whose range of sizes holds that length."
        )
    while True:
        round_seed = child(seed, len(history))
        rng = stream(round_seed, "region")
        conditional = fitted.condition(observed)[0]
        draws = conditional.sample(_POSTERIOR_DRAWS, stream(root_seed(rng, "sample")))[0]
        region = Ellipsoid.around(
            draws, fitted.posterior.warp, model._prior, fitted.prior_draws, rng
        )
        converged = _cut_gains_little(fitted, region, draws, 0 if history else n_simulations)
        n_pooled = n_pooled + 1 if converged else 0
        pool = converged and n_pooled <= _MAX_POOLED_ROUNDS and _is_noisy(fitted)
        if (converged and not (pool and local)) or len(history) == (n_rounds or _DEFAULT_ROUNDS):
            break
        fitted = replace(fitted, region=(fitted.region if pool else None) or region)
        label = f"Refining, round {len(history) + 1}"
        fresh = fitted.simulate(model, n_simulations, size, round_seed, label, executor, progress)
        local = local.joined(fresh) if pool and local else fresh
        fitted = fitted.retrained(local, size, child(round_seed, "fit"), progress)
        history.append(fitted)
    if not converged and n_rounds is None:
        warn(
            f"The estimate was still changing after {_DEFAULT_ROUNDS} rounds. Raise n_rounds or "
            "n_simulations, and check that the model fits the data.",
            ConvergenceWarning,
        )
    return history, converged


def _cut_gains_little(fitted: Fitted, region: Region, draws: Array, n_wanted: int) -> bool:
    """Tell whether the last fit's simulations already serve the region as a new round would."""
    anchors, earlier = fitted.support.anchors, fitted.region
    kept = np.mean(region.contains(anchors))
    # Noise in the region's axes loses more of the volume, the more axes there are.
    enough = kept >= 0.5 ** max(1, anchors.shape[1] / 3) and fitted.n_simulations >= n_wanted
    centred = earlier is None or np.mean(earlier.contains(draws, 0.8)) > 0.95
    return bool(enough and centred)


def _is_noisy(fitted: Fitted) -> bool:
    """A regression on f features from n simulations is off by about √(f / n) posterior sds."""
    return fitted.posterior.n_features > _WANTED_NOISE**2 * fitted.n_simulations
