"""Clouds, nets and likelihoods. q counts the coordinates of the support."""

import numpy as np

from fastmeta._base.checks import as_count
from fastmeta._inference.amortised.other_laws.thinned import Thinned
from fastmeta._inference.density.features import Features
from fastmeta._inference.density.likelihood import Likelihood
from fastmeta._inference.density.net import Head, MixtureNet
from fastmeta._inference.model.cloud import Cloud
from fastmeta._inference.model.prior_density import PriorDensity
from fastmeta._inference.model.warp import Warp
from fastmeta._inference.storage.kinds.model import read_gaps
from fastmeta._kernels.density.mixture_net import count_weights
from fastmeta._runs.parts import Stored, fields, kind


@kind("cloud", fields("warp", "axes", "weights", "means", "factors"), Cloud)
def _cloud(stored: Stored, q: int) -> Cloud:
    weights = stored.array("weights", None)
    means, factors = (
        stored.array("means", len(weights), q),
        stored.array("factors", len(weights), q, q),
    )
    return Cloud(stored.part("warp", Warp, q), stored.array("axes", q, q), weights, means, factors)


@kind("thinned", fields("cloud", "prior", "free", "level", "closings"), Thinned)
def _thinned(stored: Stored, p: int) -> Thinned:
    free = stored.array("free", p, dtype=bool)
    cloud, prior = stored.part("cloud", Cloud, free.sum()), stored.part("prior", PriorDensity, p)
    return Thinned(
        cloud, prior, free, float(stored.array("level")), read_gaps(stored, "closings", p)
    )


@kind(
    "features",
    lambda own: {
        **fields("plain", "warp", "whitener", "categories")(own),
        "islands": own.mode_centres,
        "magnifier": own.mode_whitener,
    },
    Features,
)
def _features(stored: Stored, q: int) -> Features:
    categories = stored.array("categories", None, 2, empty=True)
    stored.require(np.isin(categories[:, 0], range(q)).all(), "has categories out of range")
    warps = stored.part("plain", Warp, q), stored.part("warp", Warp, q)
    centres, whitener = (
        stored.array("islands", None, q, empty=True),
        stored.array("magnifier", q, q),
    )
    return Features(*warps, stored.array("whitener", q, q), categories, centres, whitener)


@kind("mixture net", lambda net: {**net.head._asdict(), "weights": net.weights}, MixtureNet)
def _net(stored: Stored, n_inputs: int, d: int, cut: bool = False) -> MixtureNet:
    head = Head(as_count(stored["n_components"], "n_components"), d, bool(stored["coupled"]), cut)
    same = stored["d"] == d and stored.entry.get("cut", False) == cut
    stored.require(same and (d or head.n_components == 2), "has another head")
    n_weights = count_weights(head.shape(n_inputs))
    return MixtureNet(head, stored.array("weights", n_weights, dtype=np.float32))


@kind("likelihood", fields("features", "pairs", "coef", "nets", "success", "trust"), Likelihood)
def _likelihood(stored: Stored, q: int) -> Likelihood:
    features = stored.part("features", Features, q)
    columns, inputs = features(np.empty((0, q)))
    pairs = stored.array("pairs", None, 2, dtype=np.int64, empty=True)
    stored.require(np.isin(pairs, range(columns.shape[1])).all(), "has pairs out of range")
    coef = stored.array("coef", len(pairs), None, empty=True)
    nets, success = (
        tuple(part.read(MixtureNet, inputs.shape[1], d) for part in stored.parts(field))
        for field, d in (("nets", coef.shape[1]), ("success", 0))
    )
    stored.require(coef.shape[1] or not nets, "has nets for no statistics")
    trust = stored.optional("trust")
    return Likelihood(features, pairs, coef, nets, success, 1.0 if trust is None else float(trust))
