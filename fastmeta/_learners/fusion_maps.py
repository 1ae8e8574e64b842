"""Maps from a data set's statistics to a fusion net's weights, and Algorithm 1 for them."""

import functools
from dataclasses import dataclass

import numpy as np

from fastmeta._learners.fusion_views import count_net_inputs, net_inputs
from fastmeta._learners.one_layer_net import UNITS
from fastmeta._linear.algorithm2 import LinearMap
from fastmeta._runs.seeds import root_seed, stream


@dataclass(frozen=True, eq=False, repr=False)
class FusionMap:
    """A learned way to train a fusion net: from equation 5's statistics to its weights."""

    linear: LinearMap
    unit: str
    n_views: int
    n_classes: int

    def __repr__(self) -> str:
        return f"FusionMap({self.n_views} views, {self.n_classes} classes, {self.unit} unit)"


@functools.lru_cache(maxsize=8)
def apriori_map(n_views: int, n_classes: int, unit: str) -> FusionMap:
    """Run Algorithm 1 on N(0, 1) weights and Dirichlet posteriors that favour a few classes.

    The map is a constant of the net's shape, so it has a fixed seed and every fit shares it. The
    outputs are exchangeable, so each of them is one more example for the same small map.
    """
    rng = stream(root_seed(0, "fusion map"))
    p = count_net_inputs(n_views, n_classes)
    n_draws, size = max(200, 10_000 // n_classes), int(np.clip(20 * n_classes, 200, 1000))
    # Drawing posteriors costs more than all the rest, so the data sets come from one pool.
    pool = net_inputs(rng.dirichlet(np.full(n_classes, 1 / n_classes), (20 * size, n_views)))
    weights = rng.standard_normal((n_draws, n_classes, p))
    statistics = np.empty_like(weights)
    for theta, out in zip(weights, statistics, strict=True):
        x = pool[rng.integers(len(pool), size=size)]
        out[:] = UNITS[unit](x @ theta.T).T @ x / size
    if unit == "linear":  # The true intercept is 0, and the mirror images make it exactly so.
        weights, statistics = np.vstack([weights, -weights]), np.vstack([statistics, -statistics])
    linear = LinearMap.fit(statistics, weights, shared=True)
    for array in (linear.coef, linear.statistics, linear.theta):
        array.flags.writeable = False
    return FusionMap(linear, unit, n_views, n_classes)
