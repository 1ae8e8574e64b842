"""Several likelihoods of one data set, multiplied."""

from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

import numpy as np

from fastmeta._typing import Array


@runtime_checkable
class Factor(Protocol):
    """A likelihood of the observed data. It is a dataclass, whose ``trust`` can be replaced."""

    @property
    def trust(self) -> float:
        """The power to which it is raised."""

    def __call__(self, points: Array) -> Array:
        """Return its logarithm at ``(n, q)`` points, up to a constant."""


def with_trust(factor: Factor, trust: float) -> Factor:
    """Raise a likelihood to another power."""
    return replace(factor, trust=float(trust))  # type: ignore[type-var]


@dataclass(frozen=True)
class Pooled:
    """Each factor's ``trust`` is its power. Those of the data's factors sum to 1 at most."""

    factors: tuple[Factor, ...]

    def __call__(self, points: Array) -> Array:
        """Return the log likelihood of ``(n, q)`` points."""
        return np.sum([factor(points) for factor in self.factors], axis=0)
