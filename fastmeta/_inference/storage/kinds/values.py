"""The likelihood of the values one by one, its emulator, and a pool of likelihoods."""

from typing import Any

import numpy as np

from fastmeta._inference.density.features import Features
from fastmeta._inference.density.pooled import Factor, Pooled
from fastmeta._inference.density.values.emulator import Emulator
from fastmeta._inference.density.values.likelihood import ValueDensity, ValueLikelihood
from fastmeta._inference.density.values.surface import Surface, Terms
from fastmeta._kernels.density.value_net import count_weights
from fastmeta._kernels.density.values import MAX_CHANNELS, Sites, Values, count_inputs
from fastmeta._runs.parts import Stored, fields, kind


@kind("pooled", fields("factors"), Pooled)
def _pooled(stored: Stored, q: int) -> Pooled:
    factors = tuple(part.read(Factor, q) for part in stored.parts("factors"))
    stored.require(factors, "has no factors")
    return Pooled(factors)


def _sizes(features: Features) -> tuple[int, int]:
    """Count the terms of θ, and the inputs that it gives a net."""
    nothing = np.empty((0, len(features.whitener)))
    return Terms.of(features, nothing).edges[-1], features(nothing)[1].shape[1]


@kind("emulator", fields("features", "directions", "coef", "top", "trust"), Emulator)
def _emulator(stored: Stored, q: int) -> Emulator:
    n_terms, n_inputs = _sizes(features := stored.part("features", Features, q))
    directions = stored.array("directions", 1 + n_inputs, None)
    coef = stored.array("coef", n_terms + directions.shape[1])
    top, trust = (float(stored.array(key)) for key in ("top", "trust"))
    return Emulator(features, directions, coef, top, trust)


@kind("surface", fields("coef", "loadings"), Surface)
def _surface(stored: Stored, n_terms: int, n_values: int) -> Surface:
    coef = stored.array("coef", None, None)
    stored.require(len(coef) <= n_terms, "has too many terms")
    return Surface(coef, stored.array("loadings", coef.shape[1], n_values))


def _fields_of(likelihood: ValueLikelihood) -> dict[str, Any]:
    density = likelihood.density
    names = "features", "mean", "log_scale", "links", "offset", "weights", "positions"
    return {
        **fields(*names)(density),
        **density.sites._asdict(),
        **likelihood.observed._asdict(),
        "trust": likelihood.trust,
    }


@kind("likelihood of values", _fields_of, ValueLikelihood)
def _likelihood(stored: Stored, q: int) -> ValueLikelihood:
    n_terms, n_inputs = _sizes(features := stored.part("features", Features, q))
    centres, links = (
        stored.array("centres", 1, None, finite=False),
        stored.array("links", None, None, None, empty=True),
    )
    (n_used, n_classes, k), n = links.shape, centres.shape[1]

    def indices(field: str, limit: int, *shape: int | None) -> Any:
        found = stored.array(field, *shape, dtype=np.int64)
        stored.require(((found >= 0) & (found < limit)).all(), f"has {field} out of range")
        return found

    sites = Sites(
        indices("neighbours", n + 1, n, k),
        indices("classes", n_classes, n),
        indices("channels", MAX_CHANNELS, n),
        stored.array("units", n, dtype=np.float32),
        stored.array("traits", n, None, dtype=np.float32, empty=True),
        bool(stored["signed"]),
    )
    widths, weights = (
        stored.array(field, *shape, dtype=np.float32, empty=True)
        for field, shape in (("widths", (1, None)), ("weights", (None,)))
    )
    n_weights = count_weights(count_inputs(sites, n_inputs))
    fits = widths.shape[1] in (0, n) and len(weights) in (0, n_weights) and n_used <= n_terms
    stored.require(fits, "has parts of other sizes")
    mean, log_scale = (stored.part(key, Surface, n_terms, n) for key in ("mean", "log_scale"))
    offset, positions = (
        stored.part("offset", Surface, n_terms, n * bool(k)),
        indices("positions", n, None),
    )
    density = ValueDensity(features, sites, mean, log_scale, links, offset, weights, positions)
    return ValueLikelihood(density, Values(centres, widths), float(stored.array("trust")))
