"""Point estimates from statistics: the default local regression, and the paper's linear map."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastmeta._inference.gate import Gate
from fastmeta._inference.layers import Design, Layer, count_cells, count_features
from fastmeta._inference.moments import Moments
from fastmeta._kernels.cells import blend_experts
from fastmeta._kernels.compile import Array
from fastmeta._kernels.quadratic import Products, count_terms

_MAX_SCORES_FOR_PRODUCTS = 24
_MAX_SCORES_FOR_SQUARES = 300
_MIN_CELLS_FOR_PRODUCTS = 30


class Plan(NamedTuple):
    """The size of a local regression: the products of each layer, and how full its cells are."""

    products: tuple[Products, ...]
    rows_per_coefficient: int


def plan_layers(n_rows: int, n_scores: int, n_parameters: int, *, refining: bool) -> Plan:
    """Choose what the global pilot and the two local layers can afford.

    A refinement's region is nearly flat, so larger cells lose little there and are steadier.
    """
    rows_per_coefficient = 60 if refining else 25
    few = n_scores <= _MAX_SCORES_FOR_PRODUCTS
    pilot: Products = "none"
    if few and 4 * count_terms(n_scores, "unique") <= n_rows:
        pilot = "unique"
    elif n_scores <= _MAX_SCORES_FOR_SQUARES and 8 * n_scores <= n_rows:
        pilot = "squares"
    n_features = count_features(n_scores, n_parameters, "unique")
    rich = few and count_cells(n_rows, n_features, rows_per_coefficient) >= _MIN_CELLS_FOR_PRODUCTS
    return Plan((pilot, "unique" if rich else "none", "none"), rows_per_coefficient)


@dataclass(frozen=True)
class LocalLocation:
    """A global pilot, then layers gated on the estimate so far, each of which fits what is left.

    So a thin cell, or a statistic that is constant in a cell, falls back on the layers before.
    """

    layers: tuple[Layer, ...]
    limits: (
        Array  # (2, p): a polynomial can run far off in a corner, and would lead the gate astray
    )

    @classmethod
    def fit(
        cls, scores: Array, targets: Array, plan: Plan, rng: np.random.Generator
    ) -> tuple["LocalLocation", Array]:
        """Fit ``(n, p)`` targets, and also return the estimates for these rows."""
        n, p = targets.shape
        limits = np.array([targets.min(axis=0), targets.max(axis=0)])
        limits += np.outer([-0.05, 0.05], limits[1] - limits[0])
        layers: list[Layer] = []
        estimate, guide = np.zeros((n, p)), np.empty((n, 0))
        for products in plan.products:
            n_features = count_features(scores.shape[1], p, products)
            n_cells = count_cells(n, n_features, plan.rows_per_coefficient) if layers else 1
            design = Design.fit(guide, products, n_cells, np.ones(guide.shape[1]), rng)
            placed = design(scores, guide)
            layers.append(Layer.solve(design, design.grams(placed, targets - estimate), p))
            estimate = guide = (estimate + layers[-1](placed)).clip(*limits)
        return cls(tuple(layers), limits), estimate

    @property
    def n_features(self) -> int:
        """The size of the largest regression."""
        return max(layer.coef.shape[2] for layer in self.layers)

    def __call__(self, statistics: Array, scores: Array) -> Array:
        """Return ``(n, p)`` estimates."""
        estimate, guide = np.zeros((len(scores), self.limits.shape[1])), np.empty((len(scores), 0))
        for layer in self.layers:
            estimate = guide = (estimate + layer(layer.design(scores, guide))).clip(*self.limits)
        return estimate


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

    @property
    def n_features(self) -> int:
        """The size of the regression."""
        return self.coef.shape[1]

    def __call__(self, statistics: Array, scores: Array) -> Array:
        """Return ``(n, p)`` estimates, by a kernel whose rounding is the same for any threads."""
        cells = Gate(np.zeros((1, 0)))(statistics[:, :0].copy())
        estimate = blend_experts(statistics, *cells, self.coef[None], self.intercept[None])
        return estimate.clip(
            -1e6, 1e6
        )  # In prior sds; it keeps the squares of later layers finite.
