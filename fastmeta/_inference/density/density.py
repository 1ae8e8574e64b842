"""What a density of summaries must offer, and the list of those that a round tries."""

from collections.abc import Callable
from typing import Protocol

from numpy.random import SeedSequence

from fastmeta._inference.density.few_rows import fit_processes
from fastmeta._inference.density.of_summaries import Training, fit_mixture_if_enough
from fastmeta._inference.density.pooled import Factor
from fastmeta._typing import Array


class Density(Protocol):
    """The density of a summary given θ, as learned from n simulations."""

    @property
    def likelihood(self) -> Factor:
        """That of the observed data."""

    @property
    def allows_for_its_error(self) -> bool:
        """Whether its spread includes what its own fit leaves unknown."""

    def log_densities(self, rows: Array, at: Array) -> Array:
        """Score the summaries of some simulations at the θ of as many others."""

    def finished(self, seed: SeedSequence) -> Factor:
        """Return the likelihood after any work that only the last round's winners deserve."""


# Each takes ``(n, q)`` points, their ``(n, d)`` summaries less the observed one, and a `Training`.
# It returns None if it does not suit so many rows.
DENSITIES: dict[str, Callable[[Array, Array, Training], Density | None]] = {
    "mixture": fit_mixture_if_enough,
    "processes": fit_processes,
}
