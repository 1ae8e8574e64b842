"""The arrays of a data set, and statistics. The readers of statistics are given the layout."""

from fastmeta._base.checks import as_count, require_choice
from fastmeta._inference.data.layout import Layout, Part
from fastmeta._inference.statistics.kinds import Family, Raw, Statistics, Targets
from fastmeta._inference.statistics.moments import MomentStatistics
from fastmeta._inference.statistics.spec import built_in, newest_revision
from fastmeta._inference.statistics.user import UserStatistics
from fastmeta._inference.storage.parts import Stored, fields, kind


@kind("data array", fields("ndim", "width", "dtype", "columns", "labels"), Part)
def _data_array(stored: Stored) -> Part:
    ndim, width = stored["ndim"], as_count(stored["width"], "width")
    columns, labels = (tuple(map(str, stored[field])) for field in ("columns", "labels"))
    require_choice(stored["dtype"], "dtype", ("float64", "int64", "bool"))
    possible = (ndim == 2 or (ndim, width) == (1, 1)) and len(columns) in (0, width)
    stored.require(possible, "has an impossible shape")
    return Part(ndim, width, stored["dtype"], columns, labels)


@kind(
    "built-in statistics",
    lambda statistics: {"name": statistics.name, "revision": getattr(statistics, "revision", 1)},
    *(Raw, Targets, Family, MomentStatistics),
)
def _built_in(stored: Stored, layout: Layout) -> Statistics:
    name, revision = stored["name"], stored["revision"]
    stored.require(
        revision in range(1, newest_revision(name) + 1),
        f"is revision {revision} of {name!r}, which needs a newer fastmeta",
    )
    return built_in(name, layout, revision)


@kind("user statistics", fields("name", "example", "values"), UserStatistics)
def _user(stored: Stored, layout: Layout) -> UserStatistics:
    example = stored.array("example", None, layout.width)
    values = stored.array("values", None, finite=False)
    return UserStatistics.absent(str(stored["name"]), layout, example, values)
