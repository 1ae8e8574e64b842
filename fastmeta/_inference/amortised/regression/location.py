"""Point estimates from statistics: the default local regression, and the paper's linear map."""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastmeta._inference.amortised.regression.gate import Gate
from fastmeta._inference.amortised.regression.layers import (
    Design,
    Layer,
    count_cells,
    count_features,
)
from fastmeta._kernels.regression.cells import blend_experts
from fastmeta._kernels.regression.layers import PackedLayer, add_layer
from fastmeta._kernels.regression.quadratic import Products, count_terms
from fastmeta._linear.moments import Moments
from fastmeta._typing import Array

# Limits on time, which grows with the square of the terms. They allow 324 and 600.
MAX_SCORES_FOR_PRODUCTS, _MAX_SCORES_FOR_SQUARES = 24, 300
_MIN_CELLS_FOR_PRODUCTS = 30  # Products take rows from cells, and fewer cells follow curves badly.
_ROWS_PER_PILOT_TERM = 4


class Plan(NamedTuple):
    """The shape of a regression."""

    products: tuple[Products, ...]  # of the scores, in each layer; the linear map has no layers
    rows_per_coefficient: int
    conditions: tuple[int, ...]  # the statistics, such as the length, that also cut the cells

    def shallow(self) -> "Plan":
        """Keep the pilot and one local layer, which is enough for a rough estimate."""
        return self._replace(products=self.products[:2])


def plan_layers(
    n_rows: int,
    n_scores: int,
    n_parameters: int,
    conditions: tuple[int, ...],
    *,
    refining: bool = False,
) -> Plan:
    """Choose what the global pilot and the two local layers can afford.

    A refinement's region is nearly flat, so larger cells lose little there and are steadier.
    """
    rows_per_coefficient = 20 * max(3, n_parameters) if refining else 25
    few = n_scores <= MAX_SCORES_FOR_PRODUCTS
    pilot: Products = "none"
    if few and _ROWS_PER_PILOT_TERM * count_terms(n_scores, "unique") <= n_rows:
        pilot = "unique"
    elif n_scores <= _MAX_SCORES_FOR_SQUARES and _ROWS_PER_PILOT_TERM * 2 * n_scores <= n_rows:
        pilot = "squares"
    n_features = count_features(n_scores, n_parameters, "unique")
    rich = few and count_cells(n_rows, n_features, rows_per_coefficient) >= _MIN_CELLS_FOR_PRODUCTS
    return Plan((pilot, "unique" if rich else "none", "none"), rows_per_coefficient, conditions)


def guide_from(estimate: Array, scores: Array, conditions: tuple[int, ...]) -> Array:
    """Return what a layer is gated on: the estimate so far, and the conditions."""
    return np.hstack([estimate, scores.take(conditions, axis=1)]) if conditions else estimate


@dataclass(frozen=True)
class LocalLocation:
    """A global pilot, then layers gated on the estimate so far, each of which fits what is left.

    So a thin cell, or a statistic that is constant in a cell, falls back on the layers before.
    """

    layers: tuple[Layer, ...]
    limits: Array  # (2, p): a polynomial can run far off in a corner, and mislead the next gate
    conditions: tuple[int, ...]

    @classmethod
    def fit(
        cls, scores: Array, targets: Array, plan: Plan, rng: np.random.Generator
    ) -> tuple["LocalLocation", Array]:
        """Fit ``(n, p)`` targets, and also return the estimates for these rows."""
        limits = np.array([(column.min(), column.max()) for column in targets.T]).T.copy()
        limits += np.outer([-0.05, 0.05], limits[1] - limits[0])
        location, estimate = cls((), limits, plan.conditions), np.zeros(targets.shape)
        for products in plan.products:
            guide = location.guide(estimate, scores)
            design = design_layer(guide, scores.shape[1], products, len(scores), plan, rng)
            placed = design(scores, guide)
            location = location.extended(design, design.grams(placed, targets - estimate))
            estimate = (estimate + location.layers[-1](placed)).clip(*limits)
        return location, estimate

    def guide(self, estimate: Array, scores: Array) -> Array:
        """Return the guide of a next layer. The pilot has none."""
        return guide_from(estimate, scores, self.conditions) if self.layers else estimate[:, :0]

    def extended(self, design: Design, grams: Array) -> "LocalLocation":
        """Add a layer, solved from the moments of what the present ones leave."""
        return replace(
            self, layers=(*self.layers, Layer.solve(design, grams, self.limits.shape[1]))
        )

    def __call__(self, statistics: Array, scores: Array) -> Array:
        """Return ``(n, p)`` estimates."""
        estimate = np.zeros((len(scores), self.limits.shape[1]))
        for layer in self._packed:
            add_layer(layer, scores, estimate, estimate)
        return estimate

    @functools.cached_property
    def _packed(self) -> list[PackedLayer]:
        return [layer.packed(self.conditions, self.limits) for layer in self.layers]


def design_layer(
    guide: Array,
    n_scores: int,
    products: Products,
    n_rows: int,
    plan: Plan,
    rng: np.random.Generator,
) -> Design:
    """Cut the guides' space into as many cells as ``n_rows`` simulations will fill."""
    g = guide.shape[1]
    n_cells = count_cells(n_rows, count_features(n_scores, g, products), plan.rows_per_coefficient)
    return Design.fit(guide, products, n_cells if g else 1, np.ones(g), rng)


@dataclass(frozen=True)
class LinearLocation:
    """Zelinka's Algorithm 1: one least-squares map of the statistics as they are."""

    coef: Array  # (p, d)
    intercept: Array  # (p,)

    @classmethod
    def fit(cls, statistics: Array, targets: Array) -> "LinearLocation":
        """Fit ``(n, p)`` targets to ``(n, d)`` statistics."""
        moments = Moments(statistics.shape[1], targets.shape[1])
        return cls(*moments.update(statistics, targets).solve())

    def __call__(self, statistics: Array, scores: Array) -> Array:
        """Return ``(n, p)`` estimates, by a kernel whose rounding is the same for any threads."""
        cells = Gate(np.zeros((1, 0)))(np.empty((len(statistics), 0)))
        estimate = blend_experts(statistics, *cells, self.coef[None], self.intercept[None])
        return estimate.clip(-1e6, 1e6)  # In prior sds; it keeps later layers' squares finite.
