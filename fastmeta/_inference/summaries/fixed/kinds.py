"""The kinds of statistics. Each turns a batch of data sets into one row of numbers for each."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from fastmeta._base.row_errors import OnError
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.summaries.fixed.grid import grid_blocks, panel_blocks
from fastmeta._inference.summaries.fixed.iid import TIE_SHARES, NamedColumns, iid_blocks
from fastmeta._inference.summaries.fixed.series import series_blocks
from fastmeta._kernels.simulation.user_loops import drop_unless_finite
from fastmeta._typing import Array

LOG_LENGTH = "log length"


class Recipe(NamedTuple):
    """How a built-in family is computed, and the data that it serves."""

    # Files hold a family by its name and revision, so a change is added here as a new function.
    revisions: tuple[Callable[[Array, Array, int, list[str]], Iterator[NamedColumns]], ...]
    max_columns: int  # Statistics of pairs grow with the square of this.
    min_rows_for_auto: int  # With fewer, the values themselves say as much in fewer numbers.
    pools_columns: bool = (
        False  # Then it takes the columns for one quantity, and serves wide tables.
    )


FAMILIES = {
    "iid": Recipe((iid_blocks,), 36, 5),
    "series": Recipe((series_blocks,), 16, 10),
    "grid": Recipe((grid_blocks,), 1 << 20, 9, pools_columns=True),
    "panel": Recipe((panel_blocks,), 1 << 20, 3, pools_columns=True),
}
BY_COLUMN = [name for name, family in FAMILIES.items() if not family.pools_columns]


@runtime_checkable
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

    def __call__(self, batch: Batch, on_error: OnError = ..., stop: Any = ..., /) -> Array:
        """Return ``(n, width)`` statistics. Rows of failed simulations hold anything.

        Only a user's function can raise or take long, so only it heeds the other arguments.
        """


@dataclass(frozen=True)
class Raw:
    """The values as they are: all of them, or just the targets, which suffice for fixed inputs."""

    layout: Layout
    name: str = "raw"  # Or "targets".

    @property
    def _first_column(self) -> int:
        return self.layout.n_input_columns if self.name == "targets" else 0

    @functools.cached_property
    def width(self) -> int:
        """The number of values."""
        return self.layout.max_rows * (self.layout.width - self._first_column)

    @property
    def names(self) -> list[str]:
        """Their places in a data set."""
        columns = [f", {x}" if x else "" for x in self.layout.labels[self._first_column :]]
        return [f"data[{row}{column}]" for row in range(self.layout.max_rows) for column in columns]

    def __call__(self, batch: Batch, *watch: Any) -> Array:
        """Flatten each data set."""
        return batch.values[..., self._first_column :].reshape(len(batch.values), self.width)

    def values_of(self, table: Array) -> Array:
        """Return the flattened data sets, which these statistics are."""
        return table


@dataclass(frozen=True)
class Means:
    """Each column's mean. Regressions rescale raw values one by one, and then cannot find it."""

    layout: Layout
    name = "means"

    @property
    def names(self) -> list[str]:
        """What to call each."""
        return [f"mean of {label}" if label else "mean" for label in self.layout.labels]

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.layout.width

    def __call__(self, batch: Batch, *watch: Any) -> Array:
        """Average what is there, in data sets of one length."""
        seen = ~np.isnan(batch.values)
        return batch.values.sum(axis=1, where=seen) / np.maximum(seen.sum(axis=1), 1)


@dataclass(frozen=True)
class Family:
    """The built-in statistics of one of the `FAMILIES`."""

    name: str
    layout: Layout
    revision: int

    @functools.cached_property
    def names(self) -> list[str]:
        """Read the names off a batch of no data sets, so that they cannot drift from the values."""
        nothing = Batch(np.empty((0, 2, self.layout.width)), np.empty(0, np.int64))
        return [name for block in self._blocks(nothing) for name in block.names]

    @property
    def width(self) -> int:
        """The number of statistics."""
        return len(self.names)

    def __call__(self, batch: Batch, *watch: Any) -> Array:
        """Summarise, in pieces that stay in cache."""
        out = np.empty((len(batch.values), self.width))
        step = self.layout.of_length(batch.values.shape[1]).batch_size
        # The padding is infinite. The caller catches a result that is not finite.
        with np.errstate(all="ignore"):
            for start in range(0, len(out), step):
                rows = slice(start, start + step)
                blocks = self._blocks(Batch(batch.values[rows], batch.lengths[rows]))
                np.concatenate([block.values for block in blocks], axis=1, out=out[rows])
        return out

    def _blocks(self, batch: Batch) -> Iterator[NamedColumns]:
        columns = np.array(batch.values.transpose(2, 0, 1), order="C")
        return FAMILIES[self.name].revisions[self.revision - 1](
            columns, batch.lengths, self.layout.max_rows, self.layout.labels
        )


@dataclass(frozen=True)
class Length:
    """The length of a data set, which is a condition where it varies."""

    layout: Layout = field(repr=False)
    name = ""
    width = 1

    @property
    def names(self) -> list[str]:
        """Its one name."""
        return [LOG_LENGTH]

    def __call__(self, batch: Batch, *watch: Any) -> Array:
        """Take the logarithm."""
        return np.log(np.maximum(self.layout.sizes(batch), 1))[:, None]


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

    def __call__(self, batch: Batch, *watch: Any) -> Array:
        """Compute each member."""
        return np.hstack([member(batch, *watch) for member in self.members])


def members_of(statistics: Statistics) -> list[Statistics]:
    """List the statistics that were joined, without the conditions."""
    members = statistics.members if isinstance(statistics, Joined) else [statistics]
    return [member for member in members if not isinstance(member, Length)]


def core_of(member: Statistics) -> Statistics:
    """Return the built-in or user's statistics under any wrappers."""
    while inner := getattr(member, "inner", None):
        member = inner
    return member


def moved_by_rounding(statistics: Statistics) -> Array:
    """Index the shares of ties. Rounded data have some, even if their model is right."""
    return np.flatnonzero([name.startswith(TIE_SHARES) for name in statistics.names])


def conditions_of(statistics: Statistics) -> dict[str, int]:
    """Find the columns that are known and not random, such as the length, by their names."""
    conditions, column = {}, 0
    for member in statistics.members if isinstance(statistics, Joined) else [statistics]:
        if isinstance(member, Length):
            conditions[LOG_LENGTH] = column
        for j in getattr(member, "conditions", ()):
            conditions.setdefault(member.names[j], column + j)
        column += member.width
    return conditions


def log_lengths_of(statistics: Statistics, values: Array) -> Array | None:
    """Read the log lengths off ``(n, d)`` values, or return None if the model has one length."""
    is_sized = isinstance(statistics, Joined) and isinstance(statistics.members[-1], Length)
    return values[:, -1] if is_sized else None


def summarise_unless(failed: Array, statistics: Statistics, batch: Batch, *watch: Any) -> Array:
    """Compute the statistics of data sets, with NaN for those that are marked."""
    return np.where(failed[:, None], np.nan, statistics(_cleared(failed, batch), *watch))


def as_observed(layout: Layout, rng: np.random.Generator, batch: Batch) -> Batch:
    """Give simulations the layout's gaps. Those that failed become zeros, of length 0."""
    if missing := layout.missing:
        failed = missing.failures(batch.values) | (batch.lengths == 0)
        batch = Batch(np.where(failed[:, None, None], 0.0, batch.values), batch.lengths)
        return _cleared(failed, missing.hide(batch, layout.outputs(batch), rng))
    lengths = batch.lengths.copy()
    return _cleared(lengths == 0, batch) if drop_unless_finite(batch.values, lengths) else batch


def summarise_simulations(statistics: Statistics, batch: Batch, *watch: Any) -> Array:
    """Compute the statistics of what `as_observed` gave, with NaN for failures."""
    table = statistics(batch, *watch)
    return table if batch.lengths.all() else np.where(batch.lengths[:, None] == 0, np.nan, table)


def _cleared(failed: Array, batch: Batch) -> Batch:
    return Batch(np.where(failed[:, None, None], 0.0, batch.values), batch.lengths * ~failed)
