"""Checking a user's table of parameters against the prior, and choosing the rows that follow it."""

import numpy as np
from numpy.random import SeedSequence

from fastmeta._base.errors import SimulationWarning, warn
from fastmeta._inference.amortised.other_laws.design import TOLERATED_SHORTFALL, thin_to_prior
from fastmeta._inference.amortised.other_laws.filling_in import LEAST_POINTS, MOST_POINTS
from fastmeta._inference.amortised.other_laws.whole_points import (
    holding_out_whole,
    number_points,
    turns_at_points,
)
from fastmeta._inference.model.prior import Prior
from fastmeta._runs.seeds import stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_POINTS_TO_CALIBRATE = 50  # With 25, the 90% intervals of a decay curve covered 79% to 89%.
_SHORTFALL_OF_A_MIX_UP = 0.3


def rows_following_prior(
    theta: Array, prior: Prior, needed: int, seed: SeedSequence
) -> tuple[Array, Array, Array]:
    """Return θ, rounded into the support, and the rows that follow the prior, in random order.

    If those have few distinct points, also list all the rows from which to fill in between them.
    """
    for name in np.array(prior.names)[np.ptp(theta, axis=0) == 0]:
        raise ValueError(f"{name} is the same in every row of theta, so cannot be learned.")
    inside = prior.support.snap(theta, whole=True)
    outside = ~np.isclose(theta, inside, rtol=1e-6, atol=0)  # float32 may round past a bound.
    # Folds are runs of rows, so a sorted table or a grid must be shuffled.
    rows = stream(seed, "shuffle").permutation(len(theta))
    rows = rows[~outside[rows].any(axis=1)]
    allowed = prior.support.allows(inside[rows])
    if len(rows) and not allowed.any():
        raise ValueError("No row of theta meets the constraint.")
    rows, thinning = rows[allowed], None
    # Whole numbers repeat as often as their prior says. Other values do so only by design.
    is_whole = prior.support.discrete.all()
    points = np.arange(len(rows)) if is_whole else number_points(inside[rows])
    if len(rows):
        distinct = rows[np.unique(points, return_index=True)[1]]
        n_runs = int(np.quantile(np.bincount(points), 0.5, method="higher"))
        with one_blas_thread():
            thinning = thin_to_prior(
                inside[distinct], prior, -(-needed // n_runs), stream(seed, "compare")
            )
    # A design wider than the prior is ordinary. One that also leaves it bare is likely a mix-up.
    if thinning is None or (outside.any() and thinning.shortfall > _SHORTFALL_OF_A_MIX_UP):
        j = int(outside.sum(axis=0).argmax())
        raise ValueError(
            f"{outside[:, j].sum():,} values of {prior.names[j]} in theta lie outside its prior, "
            f"such as {theta[outside[:, j], j][0]}, and the rest do not cover it. The columns must "
            f"be in the order {list(prior.names)}."
        )
    if not allowed.all():
        warn(
            f"{(~allowed).sum():,} rows of theta break the constraint, and were left out.",
            SimulationWarning,
        )
    if thinning.shortfall > TOLERATED_SHORTFALL:
        place = ", ".join(
            f"{n}={x:.3g}" for n, x in zip(prior.names, thinning.example, strict=True)
        )
        warn(
            f"The values in theta do not look like draws from the prior, and are too sparse to "
            f"make up {thinning.shortfall:.0%} of it, as around {place}. Estimates will be pulled "
            "away from there. Simulate there too, or narrow the prior.",
            SimulationWarning,
        )
    # A point that was run more often than most must not weigh more.
    kept = thinning.kept[points] & (turns_at_points(points) < n_runs)
    is_few = thinning.kept.sum() <= MOST_POINTS and thinning.shortfall <= TOLERATED_SHORTFALL
    ordered = rows[kept][holding_out_whole(points[kept])]
    return inside, ordered, rows if is_few and not is_whole else rows[:0]


def check_distinct_points(theta: Array) -> None:
    """Runs at one point tell of its noise, but nothing of what lies between the points."""
    n_points = number_points(theta).max() + 1
    cause = f"theta has only {n_points} distinct points, and the data between them are unknown"
    cure = "Simulate at more points, or use fit(model, data, simulations=(theta, datasets))."
    if n_points < LEAST_POINTS:
        raise ValueError(f"{cause}. At least {LEAST_POINTS} are needed. {cure}")
    if n_points < _POINTS_TO_CALIBRATE:
        warn(f"{cause}, so the intervals may be too narrow. {cure}", SimulationWarning)
