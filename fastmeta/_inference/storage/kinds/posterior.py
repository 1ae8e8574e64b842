"""Posteriors, and what held-out simulations showed. A posterior's reader is given p and d."""

import numpy as np

from fastmeta._inference.density.cloud import Cloud
from fastmeta._inference.density.likelihood import Likelihood
from fastmeta._inference.posterior.error_curve import ErrorCurve
from fastmeta._inference.posterior.error_shapes import NODES, Copula, Marginal
from fastmeta._inference.posterior.identifiability import N_CARRIERS, Identifiability
from fastmeta._inference.posterior.quantile_copula import QuantileCopula
from fastmeta._inference.posterior.sampled import Sampled
from fastmeta._inference.posterior.sampler import Target
from fastmeta._inference.prior.density import PriorDensity
from fastmeta._inference.prior.support import Support
from fastmeta._inference.prior.warp import Warp
from fastmeta._inference.regression.gate import Gate
from fastmeta._inference.regression.location_scale import Regression
from fastmeta._inference.storage.parts import Stored, fields, kind


@kind("quantile copula", fields("regression", "warp", "marginals", "copula"), QuantileCopula)
def _quantile_copula(stored: Stored, p: int, d: int) -> QuantileCopula:
    marginals = tuple(part.read(Marginal) for part in stored.parts("marginals"))
    stored.require(len(marginals) == p, "needs a marginal for each parameter")
    regression, warp = stored.part("regression", Regression, p, d), stored.part("warp", Warp, p)
    return QuantileCopula(regression, warp, marginals, stored.part("copula", Copula, p))


@kind("marginal", fields("bounds", "gate", "table", "multimodal"), Marginal)
def _marginal(stored: Stored) -> Marginal:
    bounds, gate = stored.array("bounds", 2, finite=False), stored.part("gate", Gate, 3)
    table = stored.array("table", len(gate.units), len(NODES))
    return Marginal(bounds, gate, table, stored.array("multimodal", len(table), dtype=bool))


@kind("copula", fields("gate", "ranks", "starts"), Copula)
def _copula(stored: Stored, p: int) -> Copula:
    gate, ranks = stored.part("gate", Gate, 2 * p), stored.array("ranks", None, p, dtype=np.int32)
    starts = stored.array("starts", len(gate.units) + 1, dtype=np.int64)
    counts = np.diff(starts)
    spans = starts[0] == 0 and starts[-1] == len(ranks)
    stored.require(spans and 0 < counts.min() <= counts.max() <= len(ranks), "is out of order")
    inside = (ranks >= 0) & (ranks < np.repeat(counts, counts)[:, None])
    stored.require(inside.all(), "has ranks out of range")
    return Copula(gate, ranks, starts)


@kind(
    "identifiability",
    fields("explained", "unidentified", "confounded", "carriers", "gains"),
    Identifiability,
)
def _identifiability(stored: Stored, p: int, d: int) -> Identifiability:
    carriers = stored.array("carriers", p, N_CARRIERS, dtype=np.int64)
    stored.require(carriers.max() < d, "has carriers out of range")
    return Identifiability(
        stored.array("explained", p),
        stored.array("unidentified", p, dtype=bool),
        stored.array("confounded", p, dtype=bool),
        carriers,
        stored.array("gains", p, N_CARRIERS),
    )


@kind("error curve", fields("sizes", "rmse"), ErrorCurve)
def _error_curve(stored: Stored, p: int) -> ErrorCurve:
    sizes = stored.array("sizes", None)
    return ErrorCurve(sizes, stored.array("rmse", len(sizes), p, finite=False))


@kind(
    "sampled",
    lambda own: {
        **fields("likelihood", "level")(own.target),
        "reach": own.target.cloud,
        **fields("points", "cloud")(own),
    },
    Sampled,
)
def _sampled(stored: Stored, support: Support, prior: PriorDensity) -> Sampled:
    q = int(support.free.sum())
    likelihood, reach = stored.part("likelihood", Likelihood, q), stored.part("reach", Cloud, q)
    target = Target(support, prior, likelihood, reach, float(stored.array("level")))
    return Sampled(target, stored.array("points", None, q), stored.part("cloud", Cloud, q))
