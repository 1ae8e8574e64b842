"""Posteriors, and what held-out simulations showed. A posterior's reader is given p and d."""

import numpy as np

from fastmeta._inference.amortised.copula import Copula
from fastmeta._inference.amortised.error_curve import ErrorCurve
from fastmeta._inference.amortised.error_shapes import NODES, Marginal
from fastmeta._inference.amortised.joint.frame import Frame
from fastmeta._inference.amortised.joint.mixture import MixturePosterior
from fastmeta._inference.amortised.quantile_copula import Joint, OnDemand, QuantileCopula
from fastmeta._inference.amortised.regression.gate import Gate
from fastmeta._inference.amortised.regression.location import LocalLocation
from fastmeta._inference.amortised.regression.location_scale import Regression
from fastmeta._inference.amortised.ridges import Ridges
from fastmeta._inference.checks.identifiability import N_CARRIERS, Identifiability
from fastmeta._inference.density.likelihood import Likelihood
from fastmeta._inference.density.net import MixtureNet
from fastmeta._inference.density.pooled import Pooled
from fastmeta._inference.model.cloud import Cloud
from fastmeta._inference.model.prior_density import PriorDensity
from fastmeta._inference.model.support import Support
from fastmeta._inference.model.warp import Warp
from fastmeta._inference.posterior.sampled import Sampled
from fastmeta._inference.posterior.sampler import Target
from fastmeta._runs.parts import Stored, fields, kind


@kind(
    "quantile copula",
    lambda own: {**fields("regression", "warp", "marginals", "copula")(own), "joint": own.joint()},
    QuantileCopula,
)
def _quantile_copula(stored: Stored, p: int, d: int) -> QuantileCopula:
    marginals = tuple(part.read(Marginal) for part in stored.parts("marginals"))
    stored.require(len(marginals) == p, "needs a marginal for each parameter")
    regression, warp = stored.part("regression", Regression, p, d), stored.part("warp", Warp, p)
    joint = stored.part("joint", Joint, p, d) if "joint" in stored.entry else Joint()
    return QuantileCopula(
        regression, warp, marginals, stored.part("copula", Copula, p), OnDemand(joint)
    )


@kind("joint", fields("memory", "ridges", "blur"), Joint)
def _joint(stored: Stored, p: int, d: int) -> Joint:
    memory = stored.optional("memory")
    stored.require(memory is None or 0 <= memory < 1, "has a memory out of range")
    ridges = stored.part("ridges", Ridges, p, d) if stored["ridges"] else None
    return Joint(None if memory is None else float(memory), ridges, float(stored.array("blur")))


@kind("ridges", fields("across", "coef", "back", "variances"), Ridges)
def _ridges(stored: Stored, p: int, d: int) -> Ridges:
    variances = stored.array("variances", None)
    stored.require(variances.min() > 1, "has variances out of range")
    across, coef = (
        stored.array("across", p, len(variances)),
        stored.array("coef", 1 + d, len(variances)),
    )
    return Ridges(across, coef, stored.array("back", len(variances), p), variances)


@kind("mixture posterior", fields("regression", "warp", "frame", "nets"), MixturePosterior)
def _mixture(stored: Stored, p: int, d: int) -> MixturePosterior:
    frame = stored.part("frame", Frame, p, d)
    form = len(frame.centre), len(frame.whitener), frame.is_cut
    nets = tuple(part.read(MixtureNet, *form) for part in stored.parts("nets"))
    stored.require(nets and all(net.head.coupled for net in nets), "needs coupled nets")
    regression, warp = stored.part("regression", Regression, p, d), stored.part("warp", Warp, p)
    return MixturePosterior(regression, warp, frame, nets)


@kind(
    "frame",
    fields("guide", "anchored", "shown", "centre", "spread", "free", "box", "whitener"),
    Frame,
)
def _frame(stored: Stored, p: int, d: int) -> Frame:
    shown, free = stored.array("shown", d + p, dtype=bool), stored.array("free", p, dtype=bool)
    m, q = shown.sum(), free.sum()
    stored.require(m and q, "has no inputs or no targets")
    return Frame(
        stored.part("guide", LocalLocation, p, d),
        bool(stored["anchored"]),
        shown,
        stored.array("centre", m),
        stored.array("spread", m),
        free,
        stored.array("box", 2, q, finite=False),
        stored.array("whitener", q, q),
    )


@kind("marginal", fields("bounds", "gate", "table", "multimodal"), Marginal)
def _marginal(stored: Stored) -> Marginal:
    bounds, gate = stored.array("bounds", 2, finite=False), stored.part("gate", Gate, 3)
    table = stored.array("table", len(gate.units), len(NODES))
    return Marginal(bounds, gate, table, stored.array("multimodal", len(table), dtype=bool))


@kind("copula", fields("gate", "ranks", "starts", "view"), Copula)
def _copula(stored: Stored, p: int) -> Copula:
    view = stored.optional("view", 2 * p, None)
    gate = stored.part("gate", Gate, 2 * p if view is None else view.shape[1])
    ranks = stored.array("ranks", None, p, dtype=np.int32)
    starts = stored.array("starts", len(gate.units) + 1, dtype=np.int64)
    counts = np.diff(starts)
    spans = starts[0] == 0 and starts[-1] == len(ranks)
    stored.require(spans and 0 < counts.min() <= counts.max() <= len(ranks), "is out of order")
    inside = (ranks >= 0) & (ranks < np.repeat(counts, counts)[:, None])
    stored.require(inside.all(), "has ranks out of range")
    return Copula(gate, ranks, starts, view)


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
    likelihood, reach = (
        stored.part("likelihood", Likelihood | Pooled, q),
        stored.part("reach", Cloud, q),
    )
    target = Target(support, prior, likelihood, reach, float(stored.array("level")))
    return Sampled(target, stored.array("points", None, q), stored.part("cloud", Cloud, q))
