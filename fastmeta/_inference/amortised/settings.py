"""What a fit must know besides its simulations, and how many of those it needs."""

from typing import NamedTuple

from fastmeta._inference.amortised.regression.location import Plan, plan_layers
from fastmeta._inference.model.support import Support
from fastmeta._inference.model.warp import Warp
from fastmeta._inference.summaries.fixed.kinds import Statistics, conditions_of
from fastmeta._typing import Array

METHODS = ("local", "density", "linear")


class FitSettings(NamedTuple):
    """``sizes`` is the least and the greatest length among the simulations."""

    support: Support
    method: str
    statistics: Statistics
    sizes: tuple[int, int]
    refining: bool = False  # Then the simulations lie near one data set, and share its conditions.

    def plan(self, values: Array) -> Plan:
        """Size the regression on ``(n, d)`` values of the statistics."""
        conditions = () if self.refining else tuple(conditions_of(self.statistics).values())
        (n, d), p = values.shape, len(self.support.low)
        plan = plan_layers(n, d, p, conditions, refining=self.refining)
        return plan._replace(products=()) if self.method == "linear" else plan

    def warp(self, theta: Array) -> Warp:
        """Choose the parameters' scale. The paper's map works on their own."""
        return Warp.fit(theta, self.support.bounds, may_bend=self.method != "linear")


def minimum_simulations(n_statistics: int) -> int:
    """Return the fewest simulations that can be fitted and calibrated."""
    return max(100, 3 * (n_statistics + 1))


def require_enough(n_simulations: int, n_statistics: int, what: str = "n_simulations") -> None:
    """Raise if there are too few simulations."""
    if n_simulations < (needed := minimum_simulations(n_statistics)):
        raise ValueError(
            f"Too few simulations: {what} is {n_simulations:,}, and {n_statistics:,} statistics "
            f"need at least {needed:,}. Simulate more, or use fewer statistics."
        )
