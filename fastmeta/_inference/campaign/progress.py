"""How the region of the simulations is changing, which decides the size of the next round."""

from enum import Enum, auto

import numpy as np

from fastmeta._inference.campaign.neighbourhood import Reach
from fastmeta._typing import Array

_SHARE_WHEN_SHRINKING = 0.15  # Of the latest simulations, that the new region still holds.
_CHANGE_WHEN_ARRIVED = 0.5, 0.06  # Nats of divergence between regions, and more for each parameter.


class Progress(Enum):
    """How the region of the simulations is changing."""

    SEARCHING = auto()  # It is still on its way across the prior.
    STALLED = auto()  # The search's rough likelihood led no further, so full rounds lead on.
    ARRIVING = auto()  # The search has found the posterior, and the region is closing in on it.
    ARRIVED = auto()  # It has, and the last round changed the region little.
    SHRINKING = auto()  # The last round left most simulations behind.
    STEADY = auto()

    @property
    def is_steady(self) -> bool:
        """Whether what a round learns of the candidates will still hold in the next."""
        return self in (Progress.ARRIVING, Progress.ARRIVED, Progress.STEADY)

    def after(self, old: Reach, new: Reach, latest: Array) -> "Progress":
        """Compare two rounds' regions. ``latest`` has the points of the last simulations."""
        if self not in (Progress.STALLED, Progress.ARRIVING, Progress.ARRIVED):
            share_kept = np.mean(new.cloud.height(latest) > new.level + 1)
            return Progress.SHRINKING if share_kept < _SHARE_WHEN_SHRINKING else Progress.STEADY
        now, before = (x.log_density(new.points) + x.log_constant for x in (new.cloud, old.cloud))
        most = _CHANGE_WHEN_ARRIVED[0] + _CHANGE_WHEN_ARRIVED[1] * new.points.shape[1]
        has_settled = np.mean(now - before) < most
        if self is Progress.STALLED:
            return Progress.ARRIVING if has_settled else Progress.STALLED
        return Progress.ARRIVED if has_settled else Progress.ARRIVING
