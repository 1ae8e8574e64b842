"""Several likelihoods of one data set, multiplied."""

from dataclasses import dataclass

import numpy as np

from fastmeta._inference.density.likelihood import Likelihood
from fastmeta._inference.density.values.emulator import Emulator
from fastmeta._inference.density.values.likelihood import ValueLikelihood
from fastmeta._typing import Array

Factor = Likelihood | ValueLikelihood | Emulator


@dataclass(frozen=True)
class Pooled:
    """Each factor's ``trust`` is its power. Those of the data's factors sum to 1 at most."""

    factors: tuple[Factor, ...]

    def __call__(self, points: Array) -> Array:
        """Return the log likelihood of ``(n, q)`` points."""
        return np.sum([factor(points) for factor in self.factors], axis=0)
