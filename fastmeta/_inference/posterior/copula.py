"""The dependence between parameters: joint ranks of held-out errors, among like estimates."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from fastmeta._inference.posterior.marginals import ROWS_PER_CELL
from fastmeta._inference.regression.gate import Cells, Gate
from fastmeta._kernels.compile import Array


@dataclass(frozen=True)
class Copula:
    """Ranks keep curved and split shapes, which a correlation matrix would lose."""

    gate: Gate
    ranks: Array  # (m, p): cell c has the rows starts[c]:starts[c + 1], ranked among themselves
    starts: Array  # (k + 1,)

    @classmethod
    def fit(
        cls, location: Array, log_scale: Array, errors: Array, rng: np.random.Generator
    ) -> "Copula":
        """Fit to ``(n, p)`` standardised errors."""
        places = np.hstack([location, log_scale])
        gate = Gate.fit(places, len(places) // ROWS_PER_CELL, rng)
        rows, starts = gate.members(gate(places))
        groups = [
            g if len(g) >= 30 else errors[:ROWS_PER_CELL]
            for g in np.split(errors[rows], starts[1:-1])
        ]
        ranks = [group.argsort(axis=0).argsort(axis=0).astype(np.int32) for group in groups]
        return cls(gate, np.concatenate(ranks), np.cumsum([0, *map(len, groups)]))

    def cells(self, location: Array, log_scale: Array) -> Cells:
        """Place ``(n, p)`` estimates."""
        return self.gate(np.hstack([location, log_scale]))

    def sample(self, cells: Cells, rng: np.random.Generator) -> Array:
        """Draw one row of p standard normal scores for each row of ``cells``."""
        n = len(cells.unit)
        choice = (rng.random((n, 1)) > cells.weight.cumsum(axis=1)[:, :-1]).sum(axis=1)
        cell = np.maximum(cells.unit[np.arange(n), choice], 0)
        first, last = self.starts[cell], self.starts[cell + 1]
        ranks = self.ranks[rng.integers(first, last)]
        return ndtri((ranks + rng.uniform(1e-9, 1 - 1e-9, ranks.shape)) / (last - first)[:, None])
