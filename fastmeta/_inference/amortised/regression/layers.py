"""A layer: local regressions that correct a guide, such as an earlier estimate."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastmeta._inference.amortised.regression.gate import Cells, Gate
from fastmeta._kernels.competitive.nearest import N_NEIGHBOURS
from fastmeta._kernels.regression.cells import blend_experts
from fastmeta._kernels.regression.layers import PackedLayer
from fastmeta._kernels.regression.moments import cell_grams
from fastmeta._kernels.regression.quadratic import Products, count_terms, expand
from fastmeta._linear.ridge import solve_ridge
from fastmeta._typing import Array

_MAX_GRAM_VALUES = 1 << 22  # A limit on memory: 32 MB for all the cells.
_MIN_ROWS_PER_CELL = 225  # Fewer would leave even a tiny regression noisy.
_ROWS_FOR_MOST_CELLS = 1_000_000  # More rows make the cells fuller, and no more numerous.
_MAX_GUIDES_FOR_PRODUCTS = 10  # Their 55 products already take rows from many cells.


class Placed(NamedTuple):
    """Rows as a layer sees them."""

    features: Array  # (n, f): T(scores), then T(guide)
    cells: Cells


def count_features(n_scores: int, n_guides: int, products: Products) -> int:
    """Return how many features a layer regresses on."""
    return count_terms(n_scores, products) + count_terms(n_guides, _guide_products(n_guides))


def count_cells(n_rows: int, n_features: int, rows_per_coefficient: float) -> int:
    """Choose as many cells as the rows can fill, within limits on time and memory."""
    rows_per_cell = max(rows_per_coefficient * (n_features + 1), _MIN_ROWS_PER_CELL)
    wanted = N_NEIGHBOURS * min(n_rows, _ROWS_FOR_MOST_CELLS) / rows_per_cell
    affordable = min(max(256, n_rows // 1000), 1000)  # Every estimate searches all the cells.
    return int(min(wanted, affordable, _MAX_GRAM_VALUES / n_features**2))


def _guide_products(n_guides: int) -> Products:
    return "unique" if n_guides <= _MAX_GUIDES_FOR_PRODUCTS else "squares"


@dataclass(frozen=True)
class Design:
    """The features and the cells of a layer, which are fixed before any target is seen."""

    products: Products  # which products of the scores to use
    stretch: Array  # (g,): the weight of each guide in the gate
    gate: Gate

    @classmethod
    def fit(
        cls,
        guide: Array,
        products: Products,
        n_cells: int,
        stretch: Array,
        rng: np.random.Generator,
    ) -> "Design":
        """Train the gate on ``(n, g)`` guides."""
        return cls(products, stretch, Gate.fit(guide * stretch, n_cells, rng))

    def __call__(self, scores: Array, guide: Array) -> Placed:
        """Expand ``(n, d)`` scores and ``(n, g)`` guides, and find their cells."""
        d, g = scores.shape[1], guide.shape[1]
        features = np.empty((len(scores), count_features(d, g, self.products)))
        expand(scores, self.products, features)
        expand(guide, _guide_products(g), features, count_terms(d, self.products))
        return Placed(features, self.gate(guide * self.stretch))

    def grams(self, placed: Placed, targets: Array) -> Array:
        """Accumulate each cell's moments. Everything is about standardised, so needs no shift."""
        shifts = np.zeros((len(self.gate.units), placed.features.shape[1] + targets.shape[1]))
        return cell_grams(placed.features, targets, shifts, *self.gate.members(placed.cells))


@dataclass(frozen=True)
class Layer:
    """A ridge regression per cell, blended over the nearest cells."""

    design: Design
    coef: Array  # (k, t, f)
    intercept: Array  # (k, t)

    @classmethod
    def solve(cls, design: Design, grams: Array, n_targets: int) -> "Layer":
        """Fit to the moments from `Design.grams`."""
        return cls(design, *solve_ridge(grams, grams.shape[1] - 1 - n_targets))

    def __call__(self, placed: Placed) -> Array:
        """Predict ``(n, t)`` targets."""
        return blend_experts(placed.features, *placed.cells, self.coef, self.intercept)

    def packed(self, conditions: tuple[int, ...], limits: Array) -> PackedLayer:
        """Prepare it for `add_layer`, which needs no `Placed` rows."""
        design, width = self.design, self.coef.shape[2]
        g = len(design.stretch)
        kind = _guide_products(g)
        arrays = design.stretch, design.gate.units, self.coef, self.intercept, limits
        return PackedLayer.of(
            (design.products, kind), width - count_terms(g, kind), conditions, *arrays
        )
