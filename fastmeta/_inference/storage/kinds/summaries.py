"""The arrays of a data set, and statistics. The readers of statistics are given the layout."""

import math

import numpy as np

from fastmeta._base.checks import as_count, require_choice
from fastmeta._base.containers import LIBRARIES
from fastmeta._base.keys import KINDS
from fastmeta._inference.data.arrays import LENGTHS, NamedArray, Part
from fastmeta._inference.data.coding import Coding
from fastmeta._inference.data.labelling import Labelling
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.missing import Missing
from fastmeta._inference.data.ordering import AxisKey
from fastmeta._inference.summaries.fixed.binding import join
from fastmeta._inference.summaries.fixed.built_in import built_in, newest_revision
from fastmeta._inference.summaries.fixed.factors import Factors
from fastmeta._inference.summaries.fixed.gapped import Gapped, GappedValues
from fastmeta._inference.summaries.fixed.imputation import Imputed
from fastmeta._inference.summaries.fixed.kinds import (
    Family,
    Means,
    Raw,
    Statistics,
    core_of,
    members_of,
)
from fastmeta._inference.summaries.fixed.moments import MomentStatistics
from fastmeta._inference.summaries.fixed.of_arrays import OfArrays, table_layout
from fastmeta._inference.summaries.fixed.pooled import PooledValues, column_layout
from fastmeta._inference.summaries.fixed.user import UserStatistics
from fastmeta._inference.summaries.normal_scores import Scores
from fastmeta._inference.summaries.patterns import Patterns, WholeData
from fastmeta._runs.parts import Stored, Write, fields, kind


def _with_what_it_holds(*names: str) -> Write:
    """Store a key's ``kind`` under another name, since every part has a kind of its own."""
    return lambda own: {**fields(*names)(own), "holds": own.kind}


@kind(
    "axis key",
    _with_what_it_holds("axis", "name", "values", "descending", "is_column", "is_label", "is_even"),
    AxisKey,
)
def _axis_key(stored: Stored) -> AxisKey:
    require_choice(holds := stored["holds"], "holds", KINDS)
    values = tuple(map(str if holds == "text" else float, stored["values"]))
    marks = (bool(stored[field]) for field in ("descending", "is_column", "is_label", "is_even"))
    return AxisKey(as_count(stored["axis"], "axis", 0), str(stored["name"]), holds, values, *marks)


@kind("coding", _with_what_it_holds("name", "categories", "origin", "is_input"), Coding)
def _coding(stored: Stored) -> Coding:
    require_choice(stored["holds"], "holds", KINDS)
    categories, origin = tuple(map(str, stored["categories"])), float(stored.array("origin"))
    return Coding(
        str(stored["name"]), stored["holds"], categories, origin, bool(stored["is_input"])
    )


@kind("labelling", fields("name", "dims", "keys", "codings", "dated", "library"), Labelling)
def _labelling(stored: Stored) -> Labelling:
    require_choice(stored["library"], "library", ("", *LIBRARIES))
    return Labelling(
        str(stored["name"]),
        tuple(map(str, stored["dims"])),
        tuple(part.read(AxisKey) for part in stored.parts("keys")),
        tuple(part.read(Coding) for part in stored.parts("codings")),
        tuple(as_count(axis, "dated", 0) for axis in stored["dated"]),
        stored["library"],
    )


@kind(
    "data array", fields("ndim", "width", "dtype", "columns", "labels", "labelling", "counts"), Part
)
def _data_array(stored: Stored) -> Part:
    ndim, width = stored["ndim"], as_count(stored["width"], "width")
    columns, labels = (tuple(map(str, stored[field])) for field in ("columns", "labels"))
    require_choice(stored["dtype"], "dtype", ("float64", "int64", "bool"))
    possible = (ndim == 2 or (ndim, width) == (1, 1)) and len(columns) in (0, width)
    stored.require(possible, "has an impossible shape")
    labelling = stored.part("labelling", Labelling) if "labelling" in stored.entry else Labelling()
    counts = tuple(as_count(level, "counts", 0) for level in stored.entry.get("counts", ()))
    stored.require(
        ndim == 1 or len(counts) in (0, width), "has not one mark of counts for each column"
    )
    return Part(ndim, width, stored["dtype"], columns, labels, labelling, counts)


@kind("named array", fields("key", "is_input", "shape", "length", "part", "twin"), NamedArray)
def _named_array(stored: Stored) -> NamedArray:
    shape, part = tuple(as_count(n, "shape", 0) for n in stored["shape"]), stored.part("part", Part)
    require_choice(stored["length"], "length", LENGTHS)
    stored.require(math.prod(shape[1:]) % part.width == 0, "has an impossible shape")
    key, twin = str(stored["key"]), str(stored["twin"])
    return NamedArray(key, bool(stored["is_input"]), shape, stored["length"], part, twin)


@kind(
    "missing",
    lambda own: {**fields("simulated", "share")(own), "places": np.array(own.places, np.int64)},
    Missing,
)
def _missing(stored: Stored) -> Missing:
    places = stored.array("places", None, dtype=np.int64, empty=True)
    return Missing(bool(stored["simulated"]), float(stored.array("share")), tuple(places.tolist()))


@kind("statistics of arrays", fields("group", "inner"), OfArrays)
def _of_arrays(stored: Stored, layout: Layout) -> OfArrays:
    group = tuple(as_count(place, "group", 0) for place in stored["group"])
    stored.require(not layout.is_table, "needs named data")
    return OfArrays(layout, group, stored.part("inner", Statistics, table_layout(layout, group)))


@kind("pooled statistics", fields("inner"), PooledValues)
def _pooled(stored: Stored, layout: Layout) -> PooledValues:
    return PooledValues(layout, stored.part("inner", Statistics, column_layout(layout)))


@kind("factors", fields("mean", "loadings", "noise"), Factors)
def _factors(stored: Stored, k: int) -> Factors:
    mean, loadings = stored.array("mean", k), stored.array("loadings", k, None, empty=True)
    return Factors(mean, loadings, float(stored.array("noise")))


@kind("imputed", fields("inner", "scores", "factors"), Imputed)
def _imputed(stored: Stored, layout: Layout) -> Imputed:
    inner = stored.part("inner", Statistics, layout)
    k = inner.width // 2
    return Imputed(inner, stored.part("scores", Scores, k), stored.part("factors", Factors, k))


@kind(
    "built-in statistics",
    lambda own: {"name": own.name, "revision": getattr(core_of(own), "revision", 1)},
    *(Raw, Means, Family, MomentStatistics, Gapped, GappedValues),
)
def _built_in(stored: Stored, layout: Layout) -> Statistics:
    stored.require(layout.is_table, "cannot serve named data")
    name, revision = stored["name"], stored["revision"]
    stored.require(
        revision in range(1, newest_revision(name) + 1),
        f"is revision {revision} of {name!r}, which needs a newer fastmeta",
    )
    return built_in(name, layout, revision)


@kind("user statistics", fields("name", "example", "values"), UserStatistics)
def _user(stored: Stored, layout: Layout) -> UserStatistics:
    example = stored.array("example", None, layout.width, finite=False)
    values = stored.array("values", None, finite=False)
    return UserStatistics.absent(str(stored["name"]), layout, example, values)


@kind(
    "patterns",
    lambda own: {
        **fields("places", "variables", "scales", "centre", "sd", "patterns")(own),
        "family": members_of(own.family),
        "shape": own.whole.shape,
    },
    Patterns,
)
def _patterns(stored: Stored, layout: Layout) -> Patterns:
    family = join([part.read(Statistics, layout) for part in stored.parts("family")], layout)
    whole = WholeData((as_count(stored["shape"][0], "shape"), layout.width))
    places, scales = stored.array("places", None, dtype=np.int64), stored.array("scales", None, 4)
    n, variables = len(places), stored.array("variables", len(places), dtype=np.int64)
    in_range = (
        np.isin(variables, range(len(scales))).all()
        and 0 <= places.min() <= places.max() < whole.width
    )
    stored.require(
        in_range and whole.width <= n + 1 + len(layout.arrays), "has places out of range"
    )
    tables = stored.array("centre", n), stored.array("sd", n), stored.array("patterns", n, None)
    return Patterns(family, whole, places, variables, scales, *tables)
