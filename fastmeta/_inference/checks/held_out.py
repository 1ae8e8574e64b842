"""Whether the pooled likelihood is right on simulations that it never learned from.

Each of those weighs the θ of its group by the likelihood. If that is right, its own θ lies as a
draw from those weights would. This is the test that a likelihood's slope has mean 0 at the truth.
"""

import numpy as np

from fastmeta._inference.checks.convergence import N_DRAWS, Doubt, change_under
from fastmeta._inference.density.columns import evidence_for
from fastmeta._inference.density.pooled import with_trust
from fastmeta._inference.posterior.sampled import SampledPosterior
from fastmeta._inference.summaries.candidates import VALUES, Pool
from fastmeta._inference.summaries.weighing import CLEARLY, errors_among_rivals
from fastmeta._typing import Array

_BEYOND_CHANCE = 3.0  # Standard errors.
_MAX_BIAS = 0.3  # In posterior sds.
_LEAST_TRUST = 0.45  # The posterior is then 1.5 times as wide as the likelihood claims.
_LOST_INFORMATION = 1.7  # A ratio of squared errors, which is that of widths 1.3 times apart.
_LEEWAY_FOR_RIVALS = 2.0  # Times the limits on a change between rounds.
# A parameter rests on the kept values alone if they leave under the first ratio to the pool's
# squared error, and the pool leaves under the second to that of having no data.
_AS_GOOD_AS_THE_POOL, _INFORMED = 1.15, 0.8
_LEAST_SHARE_KEPT = 0.6  # Of the values. With fewer, the posterior is 1.3 times too wide.


def doubt_of_pool(
    pool: Pool,
    points: Array,
    posterior: SampledPosterior,
    names: tuple[str, ...],
    share_kept: float,
) -> Doubt | None:
    """Say what speaks against the pool, given the ``(n, size, q)`` points of the rivals.

    ``share_kept`` is the share of the data's values that the bank keeps.
    """
    support, warp = posterior.target.support, posterior.cloud.warp
    free = [name for name, is_free in zip(names, support.free, strict=True) if is_free]
    if (trust := pool.powers.sum()) < _LEAST_TRUST:
        return Doubt(
            "on held-out simulations the likelihood was too sure, so the posterior was made "
            f"{trust**-0.5:.2g} times wider, which may be too wide"
        )
    rivals, draws = warp(points), warp(posterior.points[:N_DRAWS])
    errors, spread = errors_among_rivals(pool.table, rivals)
    biases = _clear_biases(errors, spread, np.atleast_2d(np.cov(draws.T)))
    if biases.max() > _MAX_BIAS:
        name = free[biases.argmax()]
        return Doubt(f"on held-out simulations {name} was at least {biases.max():.2g} sd off")
    squares = np.square(errors).T
    informed = squares.mean(axis=1) < _INFORMED * rivals.var(axis=1).mean(axis=0)
    for candidate, trust in zip(pool.candidates, pool.trusts, strict=True):
        alone = np.square(errors_among_rivals(trust * candidate.table, rivals)[0]).T
        is_partial = candidate.name == VALUES and share_kept < _LEAST_SHARE_KEPT
        for name, ours, theirs, is_informed in zip(free, squares, alone, informed, strict=True):
            if evidence_for(ours - _LOST_INFORMATION * theirs) > _BEYOND_CHANCE:
                return Doubt(
                    f"{candidate.name} tell more about {name} than the result does",
                    f"Pass statistics= that show {name}, beside a built-in family",
                )
            if is_partial and is_informed and theirs.mean() < _AS_GOOD_AS_THE_POOL * ours.mean():
                return Doubt(
                    f"{name} was learned from the first {share_kept:.0%} of the values alone",
                    f"Pass statistics= that show {name} in all of the data",
                )
    return None


def _clear_biases(errors: Array, spread: Array, covariance: Array) -> Array:
    """Return how far the tilt that mends the mean error would move each parameter, less chance."""
    sds = np.sqrt(covariance.diagonal())[:, None] + 1e-100
    sensitivity = covariance @ np.linalg.pinv(spread + 1e-12 * np.eye(len(spread))) / sds
    shifts = errors @ sensitivity.T
    noise = np.maximum(shifts.var(axis=0), (sensitivity @ spread @ sensitivity.T).diagonal())
    return np.abs(shifts.mean(axis=0)) - _BEYOND_CHANCE * np.sqrt(noise / len(shifts))


def doubt_of_rivals(
    pool: Pool, posterior: SampledPosterior, names: tuple[str, ...], *, fits: bool
) -> Doubt | None:
    """Likelihoods that do equally well on simulations should agree on the data too.

    Unless the model ``fits``, those that were set aside are expected to stray.
    """
    best = pool.scores
    rivals = [
        index
        for index, (each, share) in enumerate(zip(pool.candidates, pool.shares, strict=True))
        if share < 1 and (share or fits) and evidence_for(best - each.scores) < CLEARLY
    ]
    if not rivals:
        return None
    points = posterior.target.support.coordinates(posterior.theta[: N_DRAWS // 2])
    used = {*rivals, *np.flatnonzero(pool.shares)}
    logs = {i: with_trust(pool.candidates[i].likelihood, pool.trusts[i])(points) for i in used}
    pooled = sum(pool.shares[i] * logs[i] for i in sorted(used))
    for index in rivals:
        candidate, log_weights = pool.candidates[index], logs[index] - pooled
        if change := change_under(log_weights, posterior, names, _LEEWAY_FOR_RIVALS):
            return Doubt(
                f"with {candidate.name} alone, which do as well on simulations, {change}",
                "The data may be unlike the simulations, so look at plot_fit and mend the model, "
                "or pass statistics= that it should match",
            )
    return None
