"""What every kind of posterior offers."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from fastmeta._inference.model.support import Support
from fastmeta._inference.model.warp import Warp
from fastmeta._typing import Array


class Conditional(Protocol):
    """The posteriors of n data sets, over p parameters."""

    @property
    def mean(self) -> Array:
        """Of shape (n, p), inside the support."""

    @property
    def sd(self) -> Array:
        """Of shape (n, p)."""

    @property
    def multimodal(self) -> Array:
        """Of shape (n, p)."""

    def quantile(self, levels: Sequence[float], rows: slice = ...) -> Array:
        """Return each parameter's quantiles for some of the data sets, as ``(n, p, levels)``."""

    def sample(self, n_draws: int, rng: np.random.Generator) -> Array:
        """Return ``(n, n_draws, p)`` joint draws, all inside the support."""

    def log_prob(self, theta: Array) -> Array:
        """Return the ``(n, m)`` normalised log densities of ``(n, m, p)`` parameters."""

    def take(self, rows: Array | slice) -> "Conditional":
        """Select data sets."""


@runtime_checkable
class Posterior(Protocol):
    """A map from any data's statistics to their posterior."""

    @property
    def warp(self) -> Warp:
        """The scale on which it learned the parameters."""

    def condition(self, statistics: Array, support: Support) -> tuple[Conditional, Array]:
        """Find each data set's posterior, and its distance from the simulations."""

    def tail_chances(self, statistics: Array, n_fitted: int) -> Array:
        """Bound the chance that a simulation has a statistic as far out as each data set's."""
