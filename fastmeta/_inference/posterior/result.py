"""What an `Estimate` holds: a posterior, its checks, and what it was learned from."""

from typing import Any, NamedTuple, Protocol

from fastmeta._inference.data.groups import Keys
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.model.model import Model
from fastmeta._inference.model.replacement import Replacement
from fastmeta._inference.posterior.posterior import Posterior
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.summaries.fixed.kinds import Statistics
from fastmeta._typing import Array


class Result(NamedTuple):
    """The result for n data sets. It holds no model, so it is also what a file holds."""

    names: tuple[str, ...]
    posterior: Posterior
    p_values: Array  # (n,), of the test of misfit
    prior_draws: Array
    source: "Source | None"  # Functions of the parameters have none.
    statistics: Array | None = None  # (n, d), from which an estimator can work it out again
    data: Array | None = None  # One packed data set, if predictions need its length or inputs.
    many: bool = False  # Whether the user sees the axis over data sets.
    keys: Keys = None
    converged: bool | None = None
    n_simulated: int = 0
    history: tuple["Result", ...] = ()  # That of each round.
    shown: tuple[int, ...] | None = None  # The parameters in its table and its plots, if not all.
    start: "Result | None" = None  # The one that was refined.


class Source(Protocol):
    """What gave a result: an estimator's `Fitted`, or the `Rounds` of a campaign."""

    @property
    def layout(self) -> Layout:
        """That of the data sets."""

    @property
    def statistics(self) -> Statistics:
        """Those that were computed of each simulation."""

    @property
    def simulations(self) -> SimulationBank | None:
        """The simulations, if they were kept."""

    def fitted(self, model: Model | None) -> Any:
        """Return the `Fitted` record of an estimator for data like these."""

    def with_prior(self, new: Replacement) -> "Source":
        """Assume another prior, with no simulation."""

    def revise(self, result: Result) -> Result:
        """Work out again the result that an earlier state of this source gave."""

    def warn(self, result: Result) -> None:
        """Warn of what is wrong with its result."""

    def describe(self, result: Result) -> tuple[str, str]:
        """Say what the result cost, and what it was learned from. Either may be empty."""
