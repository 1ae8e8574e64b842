"""Statistics: from a batch of data sets to one row of numbers each."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fastmeta._inference.checks import require_choice
from fastmeta._inference.errors import ShapeError
from fastmeta._inference.iid import TIE_SHARES, Block, iid_blocks
from fastmeta._inference.layout import Batch, Layout
from fastmeta._inference.moment_statistics import MomentStatistics
from fastmeta._inference.resuming import OnError, reraise
from fastmeta._inference.series import series_blocks
from fastmeta._inference.user_statistics import UserStatistics
from fastmeta._kernels.compile import Array
from fastmeta._kernels.loops import drop_unless_finite

Entry = str | Callable[[Any], Any]
StatisticsSpec = Entry | Sequence[Entry]

MAX_STATISTICS = 2_000
_FAMILIES = {"iid": iid_blocks, "series": series_blocks}
_MAX_COLUMNS = {"iid": 36, "series": 16}  # Statistics of pairs grow with the square of this.
_MIN_ROWS_FOR_AUTO = {"iid": 5, "series": 10}


class Statistics(Protocol):
    """A rule that turns data sets of one layout into ``width`` numbers each."""

    @property
    def name(self) -> str:
        """What to call it in a report."""

    @property
    def names(self) -> list[str]:
        """What to call each of its numbers."""

    @property
    def width(self) -> int:
        """The number of statistics."""

    def __call__(self, batch: Batch, on_error: OnError = ..., stop: Array | None = ...) -> Array:
        """Return ``(n, width)`` statistics. Rows of failed simulations hold anything."""


@dataclass(frozen=True)
class Raw:
    """The values as they are."""

    layout: Layout
    name = "raw"

    @property
    def width(self) -> int:
        """The number of values."""
        return self.layout.max_rows * self.layout.width

    @property
    def names(self) -> list[str]:
        """Their places in a data set."""
        columns = [f", {label}" * bool(label) for label in self.layout.labels]
        return [f"data[{row}{column}]" for row in range(self.layout.max_rows) for column in columns]

    def __call__(
        self, batch: Batch, on_error: OnError = reraise, stop: Array | None = None
    ) -> Array:
        """Flatten each data set."""
        return batch.values.reshape(len(batch.values), self.width)


@dataclass(frozen=True)
class Family:
    """The built-in statistics for independent draws, or for series."""

    name: str
    layout: Layout

    @functools.cached_property
    def names(self) -> list[str]:
        """Read the names off a batch of no data sets, so that they cannot drift from the values."""
        nothing = Batch(np.empty((0, 2, self.layout.width)), np.empty(0, np.int64))
        return [name for block in self._blocks(nothing) for name in block.names]

    @property
    def width(self) -> int:
        """The number of statistics."""
        return len(self.names)

    def __call__(
        self, batch: Batch, on_error: OnError = reraise, stop: Array | None = None
    ) -> Array:
        """Summarise, in pieces that stay in cache."""
        out, step = np.empty((len(batch.values), self.width)), self.layout.batch_size
        # The padding is infinite. The caller catches a result that is not finite.
        with np.errstate(all="ignore"):
            for start in range(0, len(out), step):
                rows = slice(start, start + step)
                blocks = self._blocks(Batch(batch.values[rows], batch.lengths[rows]))
                np.concatenate([block.values for block in blocks], axis=1, out=out[rows])
        return out

    def _blocks(self, batch: Batch) -> Iterator[Block]:
        columns = np.array(batch.values.transpose(2, 0, 1), order="C")
        return _FAMILIES[self.name](
            columns, batch.lengths, self.layout.max_rows, self.layout.labels
        )


@dataclass(frozen=True)
class Length:
    """The length of a data set. Where it varies, this is the last statistic."""

    name = ""
    width = 1

    @property
    def names(self) -> list[str]:
        """Its one name."""
        return ["log length"]

    def __call__(
        self, batch: Batch, on_error: OnError = reraise, stop: Array | None = None
    ) -> Array:
        """Take the logarithm."""
        return np.log(np.maximum(batch.lengths, 1))[:, None]


@dataclass(frozen=True)
class Joined:
    """Several kinds of statistics, side by side."""

    members: tuple[Statistics, ...]

    @property
    def name(self) -> str:
        """The members' names."""
        return " + ".join(member.name for member in self.members if member.name)

    @property
    def names(self) -> list[str]:
        """The names of all their statistics."""
        return [name for member in self.members for name in member.names]

    @property
    def width(self) -> int:
        """The number of all their statistics."""
        return sum(member.width for member in self.members)

    def __call__(
        self, batch: Batch, on_error: OnError = reraise, stop: Array | None = None
    ) -> Array:
        """Compute each member."""
        return np.hstack([member(batch, on_error, stop) for member in self.members])


def entries_of(spec: StatisticsSpec) -> tuple[Entry, ...]:
    """List the families and functions that a choice joins."""
    return tuple(spec) if isinstance(spec, list | tuple) else (spec,)  # type: ignore[return-value]


def check_statistics(spec: Any) -> StatisticsSpec:
    """Check a user's choice, and return it in a form that cannot change."""
    several = isinstance(spec, list | tuple)
    if several and not spec:
        raise ValueError("statistics is an empty list. Name a family or a function.")
    for entry in entries_of(spec):
        if not callable(entry):
            choices = ["auto"] * (not several) + ["raw", "moments", *_FAMILIES]
            require_choice(entry, "statistics, unless it is a function,", choices)
    return tuple(spec) if several else spec


def built_in(name: str, layout: Layout) -> Statistics:
    """Fit a family to a layout."""
    if name == "raw":
        if layout.sized:
            raise ShapeError("Raw statistics need data sets of one length, but size is a range.")
        return Raw(layout)
    if name == "moments":
        return MomentStatistics.of(layout, MAX_STATISTICS - layout.sized)
    if layout.width > _MAX_COLUMNS[name]:
        raise ShapeError(
            f"The {name!r} statistics serve up to {_MAX_COLUMNS[name]} columns, but the data have "
            f"{layout.width:,}. Rows must be observations. Or pass a function as statistics=."
        )
    return Family(name, layout)


def join(members: Sequence[Statistics], layout: Layout) -> Statistics:
    """Put statistics side by side, followed by the length where that varies."""
    members = [*members, Length()] if layout.sized else members
    joined = members[0] if len(members) == 1 else Joined(tuple(members))
    if joined.width > MAX_STATISTICS:
        raise ShapeError(
            f"There are {joined.width:,} statistics, and the limit is {MAX_STATISTICS:,}. "
            "Pass a function as statistics= that summarises a data set in fewer numbers."
        )
    return joined


def members_of(statistics: Statistics) -> list[Statistics]:
    """Undo `join`."""
    members = statistics.members if isinstance(statistics, Joined) else [statistics]
    return [member for member in members if not isinstance(member, Length)]


def moved_by_rounding(statistics: Statistics) -> Array:
    """Index the shares of ties. Rounded data have some, even if their model is right."""
    return np.flatnonzero([name.startswith(TIE_SHARES) for name in statistics.names])


def bind_statistics(spec: StatisticsSpec, layout: Layout, example: Array) -> list[Statistics]:
    """Fit a choice to a layout. ``"auto"`` gives several candidates, from the simplest on.

    There are none if a user's function gives nothing finite for the packed example.
    """
    if spec == "auto" and layout.n_inputs:
        spec = "moments"
    if spec == "auto":
        names = [
            name
            for name in _FAMILIES
            if layout.width <= _MAX_COLUMNS[name] and layout.max_rows >= _MIN_ROWS_FOR_AUTO[name]
        ]
        if layout.sized:
            names = names or ["iid"]
        elif Raw(layout).width <= MAX_STATISTICS or not names:
            names.insert(0, "raw")
        return [join([built_in(name, layout)], layout) for name in names]
    members = [
        UserStatistics.bind(entry, layout, example) if callable(entry) else built_in(entry, layout)
        for entry in entries_of(spec)
    ]
    failed = any(isinstance(m, UserStatistics) and not np.isfinite(m.values).any() for m in members)
    return [] if failed else [join(members, layout)]


def summarise_finite(
    statistics: Statistics, batch: Batch, on_error: OnError = reraise, stop: Array | None = None
) -> Array:
    """Compute the statistics of simulations, with NaN for those that failed or are not finite."""
    values, lengths = batch.values, batch.lengths.copy()
    if drop_unless_finite(values, lengths) == 0:
        return statistics(batch, on_error, stop)
    failed = lengths == 0
    cleared = Batch(np.where(failed[:, None, None], 0.0, values), lengths)
    return np.where(failed[:, None], np.nan, statistics(cleared, on_error, stop))
