"""Point estimates from statistics: the default local regression, and the paper's linear map."""

from dataclasses import dataclass

import numpy as np

from fastmeta._inference.layers import Design, Layer, count_cells, count_features
from fastmeta._inference.moments import Moments
from fastmeta._kernels.cells import blend_experts
from fastmeta._kernels.compile import Array
from fastmeta._kernels.quadratic import Products, count_terms

_ROWS_PER_COEFFICIENT = 25
_MAX_SCORES_FOR_PRODUCTS = 24
_MAX_SCORES_FOR_SQUARES = 300
_MIN_CELLS_FOR_PRODUCTS = 20


def plan_layers(n_rows: int, n_scores: int, n_parameters: int) -> tuple[Products, ...]:
    """Choose which products of the scores the global pilot and the two local layers can afford."""
    few = n_scores <= _MAX_SCORES_FOR_PRODUCTS
    pilot: Products = "none"
    if few and 4 * count_terms(n_scores, "unique") <= n_rows:
        pilot = "unique"
    elif n_scores <= _MAX_SCORES_FOR_SQUARES and 8 * n_scores <= n_rows:
        pilot = "squares"
    n_features = count_features(n_scores, n_parameters, "unique")
    rich = few and count_cells(n_rows, n_features, _ROWS_PER_COEFFICIENT) >= _MIN_CELLS_FOR_PRODUCTS
    return pilot, "unique" if rich else "none", "none"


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
        cls, scores: Array, targets: Array, plan: tuple[Products, ...], rng: np.random.Generator
    ) -> tuple["LocalLocation", Array]:
        """Fit ``(n, p)`` targets, and also return the estimates for these rows."""
        n, p = targets.shape
        limits = np.array([targets.min(axis=0), targets.max(axis=0)])
        limits += np.outer([-0.05, 0.05], limits[1] - limits[0])
        layers: list[Layer] = []
        estimate, guide = np.zeros((n, p)), np.empty((n, 0))
        for products in plan:
            n_features = count_features(scores.shape[1], p, products)
            n_cells = count_cells(n, n_features, _ROWS_PER_COEFFICIENT) if layers else 1
            design = Design.fit(guide, products, n_cells, np.ones(guide.shape[1]), rng)
            placed = design(scores, guide)
            layers.append(Layer.solve(design, design.grams(placed, targets - estimate), p))
            estimate = guide = (estimate + layers[-1](placed)).clip(*limits)
        return cls(tuple(layers), limits), estimate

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

    def __call__(self, statistics: Array, scores: Array) -> Array:
        """Return ``(n, p)`` estimates, by a kernel whose rounding is the same for any threads."""
        cells, weights = np.zeros((len(statistics), 1), np.int64), np.ones((len(statistics), 1))
        estimate = blend_experts(statistics, cells, weights, self.coef[None], self.intercept[None])
        return estimate.clip(
            -1e6, 1e6
        )  # In prior sds; it keeps the squares of later layers finite.
