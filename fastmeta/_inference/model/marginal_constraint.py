"""What a constraint says of some of its parameters, in any order."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fastmeta._base.errors import SimulationWarning, warn
from fastmeta._typing import Array

_MAX_COMPLETIONS = 64  # A point that fails costs one call of the constraint for each.
# Each completion is the best of so many random candidates on so many rows. Both are for time.
_CANDIDATES = 16
_ROWS_FOR_A_CHOICE = 256
_MAX_SHARE_LOST = 0.002  # Of the accepted draws. So small a cut hardly changes the prior.


@dataclass(frozen=True)
class MarginalConstraint:
    """Values pass if the constraint accepts them with one of a few sets of the other parameters.

    So what passes is possible. If the constraint ignores the others, one set gives it exactly.
    """

    constraint: Callable[[Array], Array]
    columns: list[int]  # Where the k parameters lie among the constraint's p
    completions: Array  # (c, p)
    other_shares: Array  # (s, p): marks the shares left out of a simplex that has some kept
    kept_shares: Array  # (s, p)

    @classmethod
    def of(
        cls,
        constraint: Callable[[Array], Array],
        columns: list[int],
        draws: Array,
        simplexes: Array,
    ) -> "MarginalConstraint | None":
        """Choose among ``(n, p)`` accepted draws until they complete nearly all of the rest."""
        kept = simplexes & np.isin(range(draws.shape[1]), columns)
        split = kept.any(axis=1) & (kept != simplexes).any(axis=1)
        own = cls(constraint, columns, draws[:0], (simplexes & ~kept)[split], kept[split])
        chosen: list[Array] = []
        left, rng = draws[constraint(draws)], np.random.default_rng(0)
        while len(left) and len(chosen) < _MAX_COMPLETIONS:
            # An inequality is loosest at an extreme of the other parameters.
            extremes = np.delete([left.argmin(axis=0), left.argmax(axis=0)], columns, 1).ravel()
            options = np.vstack([left[extremes], rng.choice(left, _CANDIDATES)])
            trial = rng.choice(left, _ROWS_FOR_A_CHOICE)[:, columns]
            chosen.append(options[np.argmax([own._passes(trial, x).sum() for x in options])])
            left = left[~own._passes(left[:, columns], chosen[-1])]
        if len(left) > _MAX_SHARE_LOST * len(draws):
            warn(
                "The constraint of the Estimate in the prior ties its parameters so closely to "
                "those left out that it cannot be kept. Name all of them, or give the Model a "
                "constraint.",
                SimulationWarning,
            )
            return None
        return replace(own, completions=np.array(chosen))

    def __call__(self, theta: Array) -> Array:
        """Return which rows of ``(n, k)`` parameters pass."""
        passes = np.zeros(len(theta), bool)
        for completion in self.completions:
            if len(rows := np.flatnonzero(~passes)):
                passes[rows] = self._passes(theta[rows], completion)
        return passes

    def _passes(self, theta: Array, completion: Array) -> Array:
        whole, passes = np.tile(completion, (len(theta), 1)), np.ones(len(theta), bool)
        whole[:, self.columns] = theta
        for others, kept in zip(self.other_shares, self.kept_shares, strict=True):
            rest = 1 - whole[:, kept].sum(axis=1)
            whole[:, others] *= rest[:, None] / max(completion[others].sum(), 1e-300)
            passes &= rest >= 0
        passes[passes] = self.constraint(whole[passes])
        return passes
