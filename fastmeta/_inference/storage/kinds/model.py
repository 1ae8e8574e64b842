"""Supports, constraints, warps, regions and densities. Their readers are given p."""

from dataclasses import replace

import numpy as np

from fastmeta._inference.model.cloud import Cloud
from fastmeta._inference.model.dependent import Dependent, Unsaved
from fastmeta._inference.model.ellipsoid import Ellipsoid
from fastmeta._inference.model.prior_density import (
    Dirichlet,
    Elliptical,
    Piece,
    PriorDensity,
    Tabulated,
    Wall,
)
from fastmeta._inference.model.smoothed import Smoothed
from fastmeta._inference.model.support import Support
from fastmeta._inference.model.warp import Warp
from fastmeta._inference.storage.constraint_stand_in import Boundary, stand_in_for
from fastmeta._runs.parts import Stored, fields, kind
from fastmeta._typing import Array


@kind(
    "support",
    fields("low", "high", "discrete", "simplexes", "constraint", "anchors", "gaps"),
    Support,
)
def _support(stored: Stored, p: int) -> Support:
    low, high = (stored.array(end, p, finite=False) for end in ("low", "high"))
    stored.require((low <= high).all(), "has reversed bounds")
    return Support(
        low,
        high,
        stored.array("discrete", p, dtype=bool),
        stored.array("simplexes", None, p, dtype=bool, empty=True),
        stored.part("constraint", Boundary, p) if stored["constraint"] else None,
        stored.array("anchors", None, p),
        read_gaps(stored, "gaps", p),
    )


def read_gaps(stored: Stored, field: str, p: int) -> Array:
    """Read ``(g, 3)`` rows that each begin with a parameter's index. Older files have none."""
    if (gaps := stored.optional(field, None, 3, empty=True)) is None:
        return np.empty((0, 3))
    stored.require(np.isin(gaps[:, 0], range(p)).all(), f"has {field} of no parameter")
    return gaps


@kind("boundary", fields("centre", "inverse_scale", "faces", "nodes"), Boundary)
def _boundary(stored: Stored, p: int) -> Boundary:
    nodes = stored.array("nodes", None, 3, dtype=np.int64)
    faces = stored.array("faces", None, None, empty=True)
    boundary = Boundary(stored.array("centre", p), stored.array("inverse_scale", p), faces, nodes)
    inner = np.flatnonzero(nodes[:, 0] >= 0)
    # Children come after their parent, so a walk down the tree ends.
    descends = ((nodes[inner, 1:] > inner[:, None]) & (nodes[inner, 1:] < len(nodes))).all()
    fits = faces.shape[1] == boundary.terms(boundary.centre[None]).shape[1]
    stored.require(descends and fits and nodes[:, 0].max() < len(faces), "is inconsistent")
    return boundary


@kind("warp", fields("bent", "centre", "width", "mean", "sd"), Warp)
def _warp(stored: Stored, p: int) -> Warp:
    numbers = (stored.array(field, p) for field in ("centre", "width", "mean", "sd"))
    return Warp(stored.array("bent", p, dtype=bool), *numbers)


@kind("ellipsoid", fields("warp", "centre", "whitener", "radius", "box"), Ellipsoid)
def _ellipsoid(stored: Stored, p: int) -> Ellipsoid:
    centre, whitener = stored.array("centre", p), stored.array("whitener", p, None)
    radius, box = float(stored.array("radius")), stored.array("box", 2, p)
    return Ellipsoid(stored.part("warp", Warp, p), centre, whitener, radius, box)


@kind("prior density", fields("pieces", "columns"), PriorDensity)
def _prior_density(stored: Stored, p: int) -> PriorDensity:
    parts = stored.parts("pieces")
    columns = stored.array("columns", len(parts), p, dtype=bool)
    pieces = (part.read(Piece, own.sum()) for part, own in zip(parts, columns, strict=True))
    return PriorDensity(tuple(pieces), columns)


@kind("tabulated", fields("knots", "values"), Tabulated)
def _tabulated(stored: Stored, p: int) -> Tabulated:
    knots = stored.array("knots", None)
    return Tabulated(knots, stored.array("values", len(knots)))


@kind("elliptical", fields("centre", "whitener", "dof"), Elliptical)
def _elliptical(stored: Stored, p: int) -> Elliptical:
    dof = float(stored.array("dof", finite=False))
    return Elliptical(stored.array("centre", p), stored.array("whitener", p, p), dof)


@kind("dirichlet", fields("alpha"), Dirichlet)
def _dirichlet(stored: Stored, p: int) -> Dirichlet:
    return Dirichlet(stored.array("alpha", p))


@kind(
    "wall",
    lambda own: {"support": replace(own.support, constraint=stand_in_for(own.support))},
    Wall,
)
def _wall(stored: Stored, p: int) -> Wall:
    return Wall(stored.part("support", Support, p))


@kind("smoothed draws", fields("cloud", "support"), Smoothed)
def _smoothed(stored: Stored, p: int) -> Smoothed:
    support = stored.part("support", Support, p)
    return Smoothed(stored.part("cloud", Cloud, support.free.sum()), support)


@kind(
    "prior function",
    lambda own: {
        "example": own.example,
        "values": own.values if isinstance(own, Unsaved) else own(own.example),
    },
    *(Dependent, Unsaved),
)
def _prior_function(stored: Stored, p: int) -> Unsaved:
    example = stored.array("example", None, p)
    return Unsaved(example, stored.array("values", len(example)))
