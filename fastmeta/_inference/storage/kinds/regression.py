"""The regressions and their parts."""

import numpy as np

from fastmeta._base.checks import require_choice
from fastmeta._inference.amortised.regression.distances import Misfit, NullDistances
from fastmeta._inference.amortised.regression.gate import Gate
from fastmeta._inference.amortised.regression.layers import Design, Layer, count_features
from fastmeta._inference.amortised.regression.location import LinearLocation, LocalLocation
from fastmeta._inference.amortised.regression.location_scale import Regression
from fastmeta._inference.summaries.normal_scores import Scores
from fastmeta._runs.parts import Stored, fields, kind


@kind("normal scores", fields("knots", "scores", "slopes", "widths"), Scores)
def _scores(stored: Stored, d: int) -> Scores:
    knots = stored.array("knots", d, None)
    m = knots.shape[1]
    stored.require(m > 1 and (np.diff(knots) >= 0).all(), "has knots out of order")
    scores, slopes = stored.array("scores", d, m), stored.array("slopes", d, 2, finite=False)
    widths = stored.optional("widths", d)
    return Scores(knots, scores, slopes, np.zeros(d) if widths is None else widths)


@kind("gate", fields("units"), Gate)
def _gate(stored: Stored, g: int) -> Gate:
    return Gate(stored.array("units", None, g))


@kind("design", fields("products", "stretch", "gate"), Design)
def _design(stored: Stored, g: int) -> Design:
    require_choice(stored["products"], "products", ("none", "squares", "unique"))
    return Design(stored["products"], stored.array("stretch", g), stored.part("gate", Gate, g))


@kind("layer", fields("design", "coef", "intercept"), Layer)
def _layer(stored: Stored, p: int, d: int, g: int) -> Layer:
    design = stored.part("design", Design, g)
    k, f = len(design.gate.units), count_features(d, g, design.products)
    return Layer(design, stored.array("coef", k, p, f), stored.array("intercept", k, p))


@kind("local location", fields("layers", "limits", "conditions"), LocalLocation)
def _local(stored: Stored, p: int, d: int) -> LocalLocation:
    conditions, parts = _conditions(stored, d), stored.parts("layers")
    stored.require(parts, "has no layers")
    g = p + len(conditions)
    layers = tuple(part.read(Layer, p, d, g if i else 0) for i, part in enumerate(parts))
    return LocalLocation(layers, stored.array("limits", 2, p), conditions)


@kind("linear location", fields("coef", "intercept"), LinearLocation)
def _linear(stored: Stored, p: int, d: int) -> LinearLocation:
    return LinearLocation(stored.array("coef", p, d), stored.array("intercept", p))


@kind("misfit", fields("means", "whiteners", "excess_weight"), Misfit)
def _misfit(stored: Stored, k: int, d: int) -> Misfit:
    means, whiteners = stored.array("means", k, d), stored.array("whiteners", k, d, d)
    return Misfit(means, whiteners, float(stored.array("excess_weight")))


@kind("null distances", fields("edges", "distances"), NullDistances)
def _null(stored: Stored) -> NullDistances:
    distances = stored.array("distances", None, None)
    return NullDistances(stored.array("edges", len(distances) - 1), distances)


@kind(
    "location and scale",
    fields(
        "scores", "location", "spread", "typical_log_scale", "spread_limits", "misfit", "conditions"
    ),
    Regression,
)
def _regression(stored: Stored, p: int, d: int) -> Regression:
    conditions = _conditions(stored, d)
    spread = stored.part("spread", Layer, p, d, p + len(conditions))
    return Regression(
        stored.part("scores", Scores, d),
        stored.part("location", LocalLocation | LinearLocation, p, d),
        spread,
        stored.array("typical_log_scale", p),
        stored.array("spread_limits", 2, p),
        stored.part("misfit", Misfit, len(spread.coef), d),
        conditions,
    )


def _conditions(stored: Stored, d: int) -> tuple[int, ...]:
    columns = tuple(map(int, stored["conditions"]))
    stored.require(all(0 <= column < d for column in columns), "has conditions out of range")
    return columns
