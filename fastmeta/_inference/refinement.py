"""Refinement: train again on the prior, cut to a region around the estimate.

Drawing from the last posterior instead would count the data again in every round.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.errors import ConvergenceWarning, warn
from fastmeta._inference.estimate import Estimate
from fastmeta._inference.failures import Simulations
from fastmeta._inference.region import Region
from fastmeta._kernels.compile import Array
from fastmeta._runs.seeds import child, stream

if TYPE_CHECKING:
    from fastmeta._inference.estimator import Estimator

_DEFAULT_ROUNDS = 8
_MAX_POOLED_ROUNDS = 3
_POSTERIOR_DRAWS = 4000
_WANTED_NOISE = 0.045  # In posterior sds.


def refine_by_cuts(
    estimator: "Estimator",
    statistics: Array,
    n_rounds: int | None,
    n_simulations: int,
    seed: SeedSequence,
    executor: Any,
    progress: bool | None,
) -> Estimate:
    """Refine the estimate for ``(1, d)`` observed statistics."""
    prior = estimator._require_model("refine")._prior
    estimate = estimator._estimate(statistics, many=False)
    history: list[Estimate] = []
    local: Simulations | None = None
    n_pooled = 0
    size = round(np.exp(statistics[0, -1])) if estimator._layout.sized else None
    while True:
        round_seed = child(seed, len(history))
        rng = stream(round_seed, "region")
        draws = estimate.sample(_POSTERIOR_DRAWS, rng)
        region = Region.around(draws, estimator._posterior.warp, prior, estimator._prior_draws, rng)
        converged = _cut_gains_little(estimator, region, draws, 0 if history else n_simulations)
        n_pooled = n_pooled + 1 if converged else 0
        pool = converged and n_pooled <= _MAX_POOLED_ROUNDS and _is_noisy(estimator)
        if (converged and not (pool and local)) or len(history) == (n_rounds or _DEFAULT_ROUNDS):
            break
        region = (estimator._region if pool else None) or region
        label = f"Refining, round {len(history) + 1}"
        fresh = estimator._simulate(
            region, n_simulations, round_seed, label, executor, progress, size
        )
        local = local.joined(fresh) if pool and local else fresh
        estimator = estimator._retrained(region, local, size, child(round_seed, "fit"), progress)
        estimate = estimator._estimate(statistics, many=False)
        history.append(estimate)
    if not converged and n_rounds is None:
        warn(
            f"The estimate was still changing after {_DEFAULT_ROUNDS} rounds. Raise n_rounds or "
            "n_simulations, and check that the model fits the data.",
            ConvergenceWarning,
        )
    return replace(estimate, converged=converged, history=tuple(history))


def _cut_gains_little(estimator: "Estimator", region: Region, draws: Array, n_wanted: int) -> bool:
    """Tell whether the estimator's simulations already serve the region as a new round would."""
    anchors, earlier = estimator._posterior.support.anchors, estimator._region
    kept = np.mean(region.distance(anchors) <= region.radius)
    # Noise in the region's axes loses more of the volume, the more axes there are.
    enough = kept >= 0.5 ** max(1, anchors.shape[1] / 3) and estimator.n_simulations >= n_wanted
    centred = earlier is None or np.mean(earlier.distance(draws) < 0.8 * earlier.radius) > 0.95
    return bool(enough and centred)


def _is_noisy(estimator: "Estimator") -> bool:
    """A regression on f features from n simulations is off by about √(f / n) posterior sds."""
    n_features = estimator._posterior.regression.location.n_features
    return n_features > _WANTED_NOISE**2 * estimator.n_simulations
