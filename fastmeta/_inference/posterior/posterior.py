"""The posterior of given data sets, however it was learned."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from fastmeta._inference.posterior.modes import has_valley
from fastmeta._typing import Array

_ROUNDING = 1e-11  # A posterior this narrow, as a share of its mean, has valleys that mean nothing.


class Posterior(ABC):
    """The posteriors of n data sets over p parameters: draws, and a density if there is one.

    A subclass says how to draw, and lists equally likely values, from which the means and the
    intervals follow. The draws of functions of the parameters have no ``support``.
    """

    support: Any
    _n_values_for_modes = 1000  # More would find valleys among values that repeat.

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Array | slice) -> "Posterior":
        """Select data sets."""

    @abstractmethod
    def sample(self, n: int, rng: Generator) -> Array:
        """Return n joint draws for each data set, all inside the support: ``(len(self), n, p)``."""

    @abstractmethod
    def log_prob(self, theta: Array) -> Array:
        """Return the ``(n, m)`` normalised log densities of ``(n, m, p)`` parameters."""

    @abstractmethod
    def _equally_likely(self, tail: float = 0.5) -> Iterator[Array]:
        """Yield ``(rows, p, m)`` values, a few data sets at a time, that resolve such a tail."""

    @property
    def mean(self) -> Array:
        """Of shape (n, p), inside the support."""
        return self._table[0]

    @property
    def sd(self) -> Array:
        """Of shape (n, p)."""
        return self._table[1]

    @property
    def multimodal(self) -> Array:
        """Of shape (n, p). Whole numbers have no modes to speak of."""
        return self._table[2]

    @property
    def unreached(self) -> Array | bool:
        """Mark the data sets that another prior has taken to where no simulation tells of them."""
        return False

    def quantile(self, levels: Sequence[float]) -> Array:
        """Return each parameter's quantiles, as ``(n, p, levels)``."""
        parts = self._equally_likely(min(min(levels), 1 - max(levels)))
        found = [np.quantile(values, levels, axis=2, method="inverted_cdf") for values in parts]
        return np.moveaxis(np.hstack(found), 0, 2)

    @functools.cached_property
    def _table(self) -> tuple[Array, Array, Array]:
        parts = map(self._summarise, self._equally_likely())
        mean, sd, has_modes = map(np.vstack, zip(*parts, strict=True))
        return self._inside(mean), sd, has_modes & (sd > _ROUNDING * np.abs(mean))

    def _summarise(self, values: Array) -> tuple[Array, Array, Array]:
        offsets = values - values[..., :1]  # A narrow posterior far from 0 keeps its digits.
        some = np.sort(values[..., : self._n_values_for_modes])
        is_whole = self.support.discrete if self.support else ~np.any(some % 1, axis=2)
        mean = values[..., 0] + offsets.mean(axis=2)
        return mean, offsets.std(axis=2), has_valley(some) & ~is_whole

    def _inside(self, mean: Array) -> Array:
        return self.support.project(mean, whole=False) if self.support else mean
