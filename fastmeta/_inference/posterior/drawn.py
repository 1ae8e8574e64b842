"""The posterior of functions of the parameters, known by its draws alone."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fastmeta._inference.posterior.modes import has_valley
from fastmeta._typing import Array

_DRAWS_FOR_MODES = 1000


@dataclass(frozen=True, eq=False)
class Drawn:
    """A `Conditional` with no density. ``again`` makes more draws, if the functions are here."""

    draws: Array  # (n, m, k)
    again: Callable[[int, np.random.Generator], Array] | None = None

    @functools.cached_property
    def mean(self) -> Array:
        """Of shape (n, k)."""
        return self.draws.mean(axis=1)

    @functools.cached_property
    def sd(self) -> Array:
        """Of shape (n, k)."""
        return self.draws.std(axis=1)

    @functools.cached_property
    def multimodal(self) -> Array:
        """Of shape (n, k). Whole numbers have none."""
        some = self.draws[:, :_DRAWS_FOR_MODES]
        valleys = [has_valley(np.sort(own.T)) for own in some]
        return np.reshape(valleys, self.mean.shape).astype(bool) & np.any(some % 1, axis=1)

    def quantile(self, levels: Sequence[float], rows: slice = slice(None)) -> Array:
        """Return each quantity's quantiles for some of the data sets, as ``(n, k, levels)``."""
        return np.moveaxis(np.quantile(self.draws[rows], levels, 1, method="inverted_cdf"), 0, 2)

    def sample(self, n_draws: int, rng: np.random.Generator) -> Array:
        """Return ``(n, n_draws, k)`` joint draws. Past the stored ones, a file's repeat."""
        if self.again and n_draws > self.draws.shape[1]:
            return self.again(n_draws, rng)
        return self.draws[:, np.resize(rng.permutation(self.draws.shape[1]), n_draws)]

    def log_prob(self, theta: Array) -> Array:
        """Refuse."""
        raise ValueError("Derived quantities have draws but no density. Use sample or interval.")

    def take(self, rows: Array | slice) -> "Drawn":
        """Select data sets."""
        return Drawn(self.draws[rows])
