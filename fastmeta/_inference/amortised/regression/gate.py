"""A competitive net that cuts a space into evenly used, overlapping cells."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastmeta._kernels.competitive.nearest import N_NEIGHBOURS, nearest_unit, neighbours
from fastmeta._kernels.competitive.online import train_online
from fastmeta._kernels.regression.cells import group_rows
from fastmeta._typing import Array

_STEPS_PER_UNIT = 100  # A limit on time. Cells need only be about even.
_CONSCIENCE = 2.0  # The handicap for winning twice one's share, in typical squared distances.


class Cells(NamedTuple):
    """Each point's three nearest cells, nearest first, and their weights."""

    unit: Array  # (n, 3)
    weight: Array  # (n, 3)

    def take(self, rows: Array) -> "Cells":
        """Select rows."""
        return Cells(self.unit[rows], self.weight[rows])


@dataclass(frozen=True)
class Gate:
    """The units of a trained net."""

    units: Array  # (k, d)

    @classmethod
    def fit(cls, points: Array, n_cells: int, rng: np.random.Generator) -> "Gate":
        """Train on ``(n, d)`` points. A net too small for its cells to differ becomes one cell."""
        if n_cells <= N_NEIGHBOURS:
            return cls(np.zeros((1, points.shape[1])))
        units = points[rng.choice(len(points), n_cells, replace=False)]
        order = rng.integers(len(points), size=_STEPS_PER_UNIT * n_cells)
        sample = points[order[:1000]]
        distortion = ((sample - units[nearest_unit(sample, units)]) ** 2).sum(axis=1).mean()
        train_online(
            points,
            order,
            np.geomspace(0.3, 0.02, len(order)),
            units,
            np.full(n_cells, 1 / n_cells),
            conscience=_CONSCIENCE * n_cells * distortion,
            frequency_rate=0.05 / n_cells,
        )
        return cls(units)

    def __call__(self, points: Array) -> Cells:
        """Place ``(n, d)`` points."""
        return Cells(*neighbours(points, self.units))

    def members(self, cells: Cells) -> tuple[Array, Array]:
        """List the rows of every cell: cell c has ``rows[starts[c]:starts[c + 1]]``."""
        return group_rows(cells.unit, len(self.units))
