"""The learned likelihood of the observed statistics, as a function of θ."""

from dataclasses import dataclass

import numpy as np

from fastmeta._inference.density.features import Features
from fastmeta._inference.density.net import MixtureNet, single
from fastmeta._typing import Array

_REACH = 300.0  # A net sees residuals up to this. Past it they fall as a normal density does.
# As targets of a classifier, these are the log likelihoods of its two classes.
SUCCESS = np.array([[0.0, -30.0]])


@dataclass(frozen=True)
class Likelihood:
    """The base's residuals of the observed data, and their density by the nets, or else normal.

    ``success`` is the chance that a simulation succeeds, where that depends on θ. The density is
    raised to the power ``trust``, which is under 1 where it proved too confident.
    """

    features: Features
    pairs: Array  # (f, 2)
    coef: Array  # (f, d)
    nets: tuple[MixtureNet, ...]
    success: tuple[MixtureNet, ...]
    trust: float = 1.0

    def by_net(self, points: Array) -> Array:
        """Return each net's log likelihood of ``(n, q)`` points, up to a constant."""
        columns, inputs = self.features(points)
        residuals = (columns[:, self.pairs[:, 0]] * columns[:, self.pairs[:, 1]]) @ self.coef
        residuals = residuals.clip(-1e50, 1e50)
        near = residuals.clip(-_REACH, _REACH) if self.nets else np.zeros_like(residuals)
        shared = -np.einsum("nd,nd->n", residuals - near, residuals + near) * self.trust / 2
        shared += self.features.log_chance_of_categories(points)
        inputs, near = single(inputs), single(near)
        for net in self.success:
            shared += net(inputs, SUCCESS.repeat(len(points), axis=0), pruned=True) / len(
                self.success
            )
        return shared + np.array(
            [self.trust * net(inputs, near, pruned=True) for net in self.nets] or [0 * shared]
        )

    def __call__(self, points: Array) -> Array:
        """Average the nets' log likelihoods."""
        return np.nan_to_num(self.by_net(points).mean(axis=0), nan=-1e200, neginf=-1e200)
