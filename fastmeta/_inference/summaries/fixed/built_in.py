"""The built-in statistics, by name."""

from fastmeta._base.errors import ShapeError
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.summaries.fixed.gapped import Gapped, GappedValues
from fastmeta._inference.summaries.fixed.kinds import (
    BY_COLUMN,
    FAMILIES,
    Family,
    Means,
    Raw,
    Statistics,
)
from fastmeta._inference.summaries.fixed.moments import MomentStatistics

MAX_STATISTICS = 2_000  # A regression's memory grows with the square, and its time with the cube.


def newest_revision(name: str) -> int:
    """Return the last revision of built-in statistics, or 0 for a name that is not known."""
    if name in FAMILIES:
        return len(FAMILIES[name].revisions)
    return int(name in ("raw", "moments", "targets", "means"))


def built_in(name: str, layout: Layout, revision: int | None = None) -> Statistics:
    """Fit a family to a layout."""
    if name in ("raw", "targets"):
        if layout.sized:
            raise ShapeError("Raw statistics need data sets of one length, but size is a range.")
        values = Raw(layout, name)
        return GappedValues(values) if layout.missing else values
    if name == "means":
        return Means(layout)
    family: Statistics
    if name == "moments":
        # The length and each column's share of gaps will stand beside them.
        n_beside = int(layout.sized) + (layout.width if layout.missing else 0)
        family = MomentStatistics.of(layout, MAX_STATISTICS - n_beside)
    elif layout.width > (most := FAMILIES[name].max_columns):
        raise ShapeError(
            f"The {name!r} statistics serve up to {most} columns, but the data have "
            f"{layout.width:,}. Rows must be observations. Or pass a function as statistics=."
        )
    else:
        family = Family(name, layout, revision or newest_revision(name))
    return Gapped(family, layout) if layout.missing else family


def names_for_auto(layout: Layout) -> list[str]:
    """List what may serve a table, from the simplest on."""
    names = [
        name
        for name, family in FAMILIES.items()
        if name in BY_COLUMN
        and layout.width <= family.max_columns
        and layout.max_rows >= family.min_rows_for_auto
    ]
    if layout.sized:
        return names or ["iid"]
    raw_fits = built_in("raw", layout).width <= MAX_STATISTICS
    return ["raw", *names] if raw_fits or not names else names
