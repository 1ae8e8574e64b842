"""The parameters about which the data said nothing."""

import numpy as np

from fastmeta._typing import Array

# Between two distribution functions. A shift of 0.15 sd makes such a gap, and 2,000 draws of one
# law seldom do.
_LEAST_GAP = 0.06


def left_at_prior(posterior: Array, prior: Array) -> Array:
    """Mark the columns whose ``(m, p)`` posterior draws are distributed as the prior's are."""
    gaps = [
        new.searchsorted(old, "right") / len(new) - old.searchsorted(old, "right") / len(old)
        for new, old in zip(np.sort(posterior.T), np.sort(prior.T), strict=True)
    ]
    return np.abs(gaps).max(axis=1) < _LEAST_GAP
