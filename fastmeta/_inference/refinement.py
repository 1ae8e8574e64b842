"""Refinement: train again on the prior, cut to a region around the estimate.

Drawing from the last posterior instead would count the data again in every round.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.errors import ConvergenceWarning, warn
from fastmeta._inference.estimate import Estimate
from fastmeta._inference.region import Region
from fastmeta._kernels.compile import Array
from fastmeta._runs.seeds import child, stream

if TYPE_CHECKING:
    from fastmeta._inference.estimator import Estimator

_DEFAULT_ROUNDS = 8
_POSTERIOR_DRAWS = 4000


def refine_by_cuts(
    estimator: "Estimator",
    statistics: Array,
    n_rounds: int | None,
    n_simulations: int,
    seed: SeedSequence,
    progress: bool | None,
) -> Estimate:
    """Refine the estimate for ``(1, d)`` observed statistics."""
    prior = estimator._require_model("refine")._prior
    estimate = estimator._estimate(statistics, many=False)
    history: list[Estimate] = []
    while True:
        rng = stream(seed, len(history), "region")
        draws = estimate.sample(_POSTERIOR_DRAWS, rng)
        region = Region.around(draws, estimator._posterior.warp, prior, estimator.prior_sd, rng)
        converged = _cut_gains_little(estimator, region, draws, 0 if history else n_simulations)
        if converged or len(history) == (n_rounds or _DEFAULT_ROUNDS):
            break
        label = f"Refining, round {len(history) + 1}"
        estimator = estimator._retrained(
            region, n_simulations, child(seed, len(history)), label, progress
        )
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
