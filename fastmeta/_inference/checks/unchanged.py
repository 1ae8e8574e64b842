"""The parameters about which the data said nothing, or nothing that was learned."""

import numpy as np

from fastmeta._inference.checks.convergence import Doubt
from fastmeta._typing import Array

# Between two distribution functions. A shift of 0.15 sd makes such a gap, and 2,000 draws of one
# law seldom do.
_LEAST_GAP = 0.06
# Of the sds of ranks in the prior. The gap hardly sees a narrowing, and one of 12% makes this.
_NARROWED = 0.93
# With fewer simulations, a parameter that acts only on a spread, a correlation or a tail is often
# missed altogether.
_ENOUGH_TO_FIND_AN_EFFECT = 2500


def left_at_prior(posterior: Array, prior: Array) -> Array:
    """Mark the columns whose ``(m, p)`` posterior draws are distributed as the prior's are."""
    return np.array(list(map(_is_unchanged, np.sort(posterior.T), np.sort(prior.T))))


def _is_unchanged(new: Array, old: Array) -> bool:
    own, ranks = (old.searchsorted(draws, "right") / len(old) for draws in (old, new))
    gap = np.abs(new.searchsorted(old, "right") / len(new) - own).max()
    return bool(gap < _LEAST_GAP and ranks.std() >= _NARROWED * own.std())


def doubt_of_unchanged(
    posterior: Array, prior: Array, names: tuple[str, ...], n_simulations: int
) -> Doubt | None:
    """Rounds that learned nothing of a parameter agree, and their likelihood passes every test."""
    if n_simulations >= _ENOUGH_TO_FIND_AN_EFFECT:
        return None
    if not (unchanged := ", ".join(np.array(names)[left_at_prior(posterior, prior)])):
        return None
    return Doubt(
        f"{unchanged} stayed at the prior, and under {_ENOUGH_TO_FIND_AN_EFFECT:,} simulations "
        "may miss what the data say"
    )
