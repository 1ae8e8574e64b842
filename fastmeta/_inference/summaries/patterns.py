"""A learned summary of many raw values: the patterns that θ draws in them, and what is left.

`fit` regresses the value at each position on θ, and so finds a curve or a design matrix that is
hidden in the simulator. Across a whole prior that regression is rough, but its patterns over the
positions still span the mean. So a data set is summarised by how much it holds of each pattern,
and by a fixed family's statistics of the rest, which tell of the noise.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.positions import Positions
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.density.columns import residuals_from, whitener
from fastmeta._inference.density.features import Features
from fastmeta._inference.density.values.encoding import Channel, Scale
from fastmeta._inference.density.values.lattice import Lattice
from fastmeta._inference.density.values.surface import Terms, fit_surface, precision_weights
from fastmeta._inference.model.cloud import Cloud
from fastmeta._inference.model.support import Support
from fastmeta._inference.summaries.fixed.kinds import Statistics
from fastmeta._inference.summaries.fixed.pilot import MAX_SHORT
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_PROBE_ROWS = 300  # They choose the scale of each variable.
_LEAST_SHARE = 1e-10  # A pattern that adds less variance than this to the others is rounding.


@dataclass(frozen=True)
class WholeData:
    """Data sets of one shape as they are packed, which a pilot keeps to learn `Patterns` from."""

    shape: tuple[int, ...]
    name = "packed"

    @property
    def width(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    @property
    def names(self) -> list[str]:
        """None is ever shown."""
        return [""] * self.width

    def __call__(self, batch: Batch, *watch: Any) -> Array:
        """Copy the data sets into rows. A batch of failures alone may be shorter."""
        out = np.zeros((len(batch.values), *self.shape))
        out[:, : batch.values.shape[1]] = batch.values
        return out.reshape(len(out), self.width)

    def batch_of(self, table: Array) -> Batch:
        """Undo the call."""
        return Batch(table.reshape(len(table), *self.shape), np.full(len(table), self.shape[0]))


@dataclass(frozen=True, eq=False)
class Patterns:
    """The sizes of r patterns over N positions, and a family's statistics of the residuals."""

    family: Statistics
    whole: WholeData
    places: Array  # (N,): where the positions lie in a packed data set
    variables: Array  # (N,): the one that each position holds
    scales: Array  # (variables, 4): the `Scale` of each
    centre: Array  # (N,)
    sd: Array  # (N,)
    patterns: Array  # (N, r), orthonormal

    @classmethod
    def learn(
        cls,
        family: Statistics,
        layout: Layout,
        batch: Batch,
        theta: Array,
        support: Support,
        rng: Generator,
    ) -> "Patterns | None":
        """Learn from data sets at ``(n, p)`` θ. Return None if that moves all positions alike."""
        whole, positions = WholeData(batch.values.shape[1:]), Positions.of(layout, batch.values[0])
        places = _places(positions, batch.values[0])
        values, points = whole(batch)[:, places], support.coordinates(theta)
        features = Features.fit(
            points, Cloud.fit(support.coordinates(theta, rng), support, rng), support
        )
        terms = Terms.of(features, points).supported()
        variables = Lattice.of(positions.shapes, np.ones(len(places), bool)).channels
        scales = _scales(values[:_PROBE_ROWS], variables, terms, rng)

        scaled = _scaled(values, variables, scales)
        centre = np.median(scaled, axis=0)
        scaled = (scaled - centre).astype(np.float32)
        residuals = scaled
        for _ in range(2):  # Each simulation is weighted by the size of its own residuals.
            surface, sd = fit_surface(terms, scaled, precision_weights(residuals), variables, rng)
            residuals = (scaled - surface.single(terms.table)) / sd.astype(np.float32)

        # The level of each variable stays in the residuals, where the family finds it.
        levels, patterns = np.split(surface.loadings / sd, [len(scales)])
        if not surface.coef[1:, len(scales) :].any():
            return None
        patterns = residuals_from(np.linalg.qr(levels.T).Q, patterns.T)
        patterns = patterns @ whitener(patterns, _LEAST_SHARE) / np.sqrt(len(patterns))
        return cls(
            family, whole, places, variables, scales, centre, sd, np.ascontiguousarray(patterns)
        )

    @property
    def name(self) -> str:
        """What to call it."""
        return f"patterns + {self.family.name}"

    @functools.cached_property
    def names(self) -> list[str]:
        """What to call each of its numbers."""
        sizes = [f"size of pattern {i + 1}" for i in range(self.patterns.shape[1])]
        return sizes + [f"{name}, less the patterns" for name in self.family.names]

    @property
    def width(self) -> int:
        """The number of statistics."""
        return self.patterns.shape[1] + self.family.width

    def __call__(self, batch: Batch, *watch: Any) -> Array:
        """Project each data set on the patterns, and summarise the rest."""
        table = self.whole(batch)
        values = (
            _scaled(table[:, self.places], self.variables, self.scales) - self.centre
        ) / self.sd
        with one_blas_thread():
            sizes = values @ self.patterns
            table[:, self.places] = values - sizes @ self.patterns.T
        rest = self.whole.batch_of(table)._replace(lengths=batch.lengths)
        return np.hstack([sizes, self.family(rest)])


def may_have_patterns(layout: Layout, example: Array) -> bool:
    """Tell whether every data set has the same positions, all of them filled and none an input."""
    is_fixed = not layout.sized and all(array.length != "random" for array in layout.arrays)
    if not is_fixed or layout.n_inputs or layout.missing:
        return False
    positions = Positions.of(layout, example)
    return positions.is_whole and positions.width > MAX_SHORT


def _places(positions: Positions, example: Array) -> Array:
    """Find the positions in a packed data set, by reading one that holds each place's number."""
    batch = Batch.of(example)
    numbers = np.arange(example.size).reshape(example.shape)
    numbered = np.where(positions.layout.outputs(batch), numbers, batch.values)
    return positions(batch._replace(values=numbered))[0].astype(np.int64)


def _scales(values: Array, variables: Array, terms: Terms, rng: Generator) -> Array:
    """Choose each variable's scale as `fit` does, with values from many simulations as the data."""
    n, width = values.shape
    typical = values[rng.integers(n, size=width), np.arange(width)]
    basis = np.linalg.qr(Terms(terms.table[:n], terms.edges).supported().table).Q
    members = (np.flatnonzero(variables == each) for each in range(variables.max() + 1))
    return np.array([Channel.fit(own, values, typical, basis, rng).scale for own in members])


def _scaled(values: Array, variables: Array, scales: Array) -> Array:
    out = np.empty(values.shape)
    for variable, scale in enumerate(scales):
        own = variables == variable if len(scales) > 1 else slice(None)
        out[:, own] = Scale(*scale)(values[:, own])
    return out
