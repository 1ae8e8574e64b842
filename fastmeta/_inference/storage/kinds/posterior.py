"""Posteriors, and what held-out simulations showed. A posterior's reader is given p and d."""

from typing import Any

import numpy as np

from fastmeta._base.checks import as_count
from fastmeta._inference.amortised.error_curve import ErrorCurve
from fastmeta._inference.amortised.error_shapes import NODES, Marginal
from fastmeta._inference.amortised.joint.copula import Copula
from fastmeta._inference.amortised.joint.copula_posterior import CopulaJoint
from fastmeta._inference.amortised.joint.frame import Frame
from fastmeta._inference.amortised.joint.mixture import JointNets
from fastmeta._inference.amortised.joint.ridges import Ridges
from fastmeta._inference.amortised.quantiles import OnDemand, PosteriorMap
from fastmeta._inference.amortised.regression.gate import Gate
from fastmeta._inference.amortised.regression.location import LocalLocation
from fastmeta._inference.amortised.regression.location_scale import Regression
from fastmeta._inference.checks.identifiability import N_CARRIERS, Identifiability
from fastmeta._inference.density.likelihood import Likelihood
from fastmeta._inference.density.net import MixtureNet
from fastmeta._inference.density.pooled import Pooled
from fastmeta._inference.model.cloud import Cloud
from fastmeta._inference.model.prior_density import PriorDensity
from fastmeta._inference.model.support import Support
from fastmeta._inference.model.warp import Warp
from fastmeta._inference.posterior.sampled import SampledPosterior
from fastmeta._inference.posterior.sampler import Target
from fastmeta._runs.parts import Stored, fields, kind


@kind(
    "posterior map",
    lambda own: {**fields("regression", "warp", "marginals")(own), "joint": own.joint()},
    PosteriorMap,
)
def _posterior_map(stored: Stored, p: int, d: int) -> PosteriorMap:
    joint = stored.part("joint", JointNets | CopulaJoint, p, d)
    return read_map(
        stored,
        p,
        d,
        joint,
        has_marginals=bool(stored["marginals"]) or isinstance(joint, CopulaJoint),
    )


def read_map(stored: Stored, p: int, d: int, joint: Any, *, has_marginals: bool) -> PosteriorMap:
    """Read what every kind of map has."""
    marginals = tuple(x.read(Marginal) for x in stored.parts("marginals")) if has_marginals else ()
    stored.require(len(marginals) == p * has_marginals, "needs a marginal for each parameter")
    regression, warp = stored.part("regression", Regression, p, d), stored.part("warp", Warp, p)
    return PosteriorMap(regression, warp, marginals, OnDemand(joint))


@kind("joint nets", fields("warp", "frame", "nets", "ridges", "points_in_a_tail"), JointNets)
def read_nets(stored: Stored, p: int, d: int) -> JointNets:
    """Read the nets for the joint posterior."""
    frame = stored.part("frame", Frame, p, d)
    form = len(frame.centre), len(frame.whitener), frame.is_cut
    nets = tuple(part.read(MixtureNet, *form) for part in stored.parts("nets"))
    stored.require(len({net.head.coupled for net in nets}) == 1, "needs nets of one form")
    ridges = stored.part("ridges", Ridges, form[1], d) if stored.entry.get("ridges") else None
    n_points = as_count(stored.entry.get("points_in_a_tail", 20), "points_in_a_tail")
    return JointNets(stored.part("warp", Warp, p), frame, nets, ridges, n_points)


@kind("normal ridges", fields("across", "coef"), Ridges)
def _ridges(stored: Stored, q: int, d: int) -> Ridges:
    across = stored.array("across", q, None)
    stored.require(across.shape[1] <= q and across.any(axis=0).all(), "has impossible directions")
    return Ridges(across, stored.array("coef", 1 + d, across.shape[1]))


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


@kind("copula draws", fields("copula", "memory"), CopulaJoint)
def _copula_draws(stored: Stored, p: int, d: int) -> CopulaJoint:
    return CopulaJoint(stored.part("copula", Copula, p), read_memory(stored))


def read_memory(stored: Stored) -> float | None:
    """Read how closely a copula's draws follow its stored ranks."""
    memory = stored.optional("memory")
    stored.require(memory is None or 0 <= memory < 1, "has a memory out of range")
    return None if memory is None else float(memory)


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


@kind("marginal", fields("bounds", "gate", "table", "multimodal"), Marginal)
def _marginal(stored: Stored) -> Marginal:
    bounds, gate = stored.array("bounds", 2, finite=False), stored.part("gate", Gate, 3)
    table = stored.array("table", len(gate.units), len(NODES))
    return Marginal(bounds, gate, table, stored.array("multimodal", len(table), dtype=bool))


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
    SampledPosterior,
)
def _sampled(stored: Stored, support: Support, prior: PriorDensity) -> SampledPosterior:
    q = int(support.free.sum())
    likelihood, reach = (
        stored.part("likelihood", Likelihood | Pooled, q),
        stored.part("reach", Cloud, q),
    )
    target = Target(support, prior, likelihood, reach, float(stored.array("level")))
    return SampledPosterior(target, stored.array("points", None, q), stored.part("cloud", Cloud, q))
