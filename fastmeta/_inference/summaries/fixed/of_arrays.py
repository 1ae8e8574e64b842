"""Built-in statistics of named data. Arrays of one length form a table, to show their links."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastmeta._base.errors import ShapeError
from fastmeta._inference.data.arrays import Part
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.missing import NO_GAPS, Missing
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.summaries.fixed.built_in import built_in, names_for_auto
from fastmeta._inference.summaries.fixed.kinds import FAMILIES, Raw, Statistics, core_of
from fastmeta._inference.summaries.fixed.pilot import MAX_SHORT
from fastmeta._typing import Array

_MAX_CONDITIONS = 4  # Each is one more dimension for the cells to divide, so they are few.
_LEAST_ROWS = 64  # The families size themselves for this many, if no random length seen was longer.


@dataclass(frozen=True)
class OfArrays:
    """A family's statistics of some arrays, followed by totals of those of random length."""

    layout: Layout = field(repr=False)
    group: tuple[int, ...]
    inner: Statistics

    @classmethod
    def of(
        cls, name: str, layout: Layout, group: Sequence[int], revision: int | None = None
    ) -> "OfArrays":
        """Fit a family to the arrays at these places."""
        table = table_layout(layout, group)
        if name == "raw" and table.sized:
            raise ShapeError(
                f"The simulator's {layout.arrays[group[0]].name} changed shape, but raw statistics "
                'need one length. Use "auto", "iid", "series" or a function.'
            )
        return cls(layout, tuple(group), built_in(name, table, revision))

    @property
    def name(self) -> str:
        """The family's, and that of the arrays if there are others. Means go unnamed."""
        if self.inner.name == "means":
            return ""
        has_others = len(self.layout.arrays) > 1
        return f"{self.inner.name} of {self._subject}" if has_others else self.inner.name

    @functools.cached_property
    def names(self) -> list[str]:
        """What to call each of its numbers."""
        names = self.inner.names
        if isinstance(core_of(self), Raw):
            names = [name.replace("data", self._subject, 1) for name in names]
        elif len(self.group) == 1 < len(self.layout.arrays):
            names = [f"{name} of {self._subject}" for name in names]
        for array in (self.layout.arrays[i] for i in self._counted):
            names = [*names, f"count of {array.name}", f"log count of {array.name}"]
            names += [f"{form} of {x}" for form in ("sum", "sum of squares") for x in array.labels]
        return names

    @property
    def width(self) -> int:
        """The number of statistics."""
        return len(self.names)

    @property
    def conditions(self) -> range:
        """The places of all these statistics, if they are a few known values, such as a dose."""
        known = self.group[-1] < self.layout.n_inputs and self.width <= _MAX_CONDITIONS
        return range(self.width if known else 0)

    @property
    def _subject(self) -> str:
        return " and ".join(self.layout.arrays[i].name for i in self.group)

    @property
    def _counted(self) -> list[int]:
        return [i for i in self.group if self.layout.arrays[i].length == "random"]

    def __call__(self, batch: Batch, *watch: Any) -> Array:
        """Summarise. An empty array has statistics of 0."""
        if not batch.lengths.any():
            return np.zeros((len(batch.values), self.width))
        tables = self.layout.split_batch(batch, self.group)
        lengths = np.min([table.lengths for table in tables.values()], axis=0)
        values = np.concatenate([x.values[:, : lengths.max(initial=1)] for x in tables.values()], 2)
        own = self.inner(Batch(values, np.maximum(lengths, 1)))
        totals = [each for i in self._counted for each in _totals(tables[i])]
        return np.column_stack([np.where(lengths[:, None] > 0, own, 0), *totals])


def _totals(table: Batch) -> list[Array]:
    """The likelihood of events depends on sums over them, where the families give means."""
    values = np.where(np.isnan(table.values), 0, table.values)
    # Sums in order, since NumPy's pairwise ones would round differently with other padding.
    with np.errstate(over="ignore"):
        sums = [each.cumsum(axis=1)[:, -1] for each in (values, values * values)]
    return [table.lengths, np.log1p(table.lengths), *sums]


def table_layout(layout: Layout, group: Sequence[int]) -> Layout:
    """Describe the table of some arrays, with the inputs first."""
    arrays, parts = [layout.arrays[i] for i in group], []
    for is_input in True, False:
        columns = tuple(label for x in arrays if x.is_input == is_input for label in x.labels)
        if columns:
            parts.append(Part(2, len(columns), "float64", columns))
    low, high = arrays[0].rows(layout.min_rows), arrays[0].rows(layout.max_rows)
    if arrays[0].length == "random":
        low, high = 1, max(high, _LEAST_ROWS)
    # Fixed gaps are counted over the whole data set, so here they are marked as if they varied.
    missing = Missing(simulated=True) if layout.missing.places else layout.missing
    return Layout.of_table(parts, low, high, NO_GAPS if arrays[-1].is_input else missing)


def groups_of(layout: Layout, places: Sequence[int]) -> list[list[int]]:
    """Gather the arrays that have been seen to share their length."""
    groups: dict[Any, list[int]] = {}
    for i in places:
        array = layout.arrays[i]
        rows = array.rows(layout.max_rows)
        is_alone = not array.twin if array.length == "random" else rows <= 1
        groups.setdefault(array.name if is_alone else (array.length, array.twin, rows), []).append(
            i
        )
    most = FAMILIES["series"].max_columns
    return [
        each
        for group in groups.values()
        for each in ([group] if table_layout(layout, group).width <= most else [[i] for i in group])
    ]


def with_means(members: list[OfArrays]) -> list[OfArrays]:
    """Add the means of raw outputs, where families make the statistics too many for products."""
    raw = [member for member in members if member.inner.name == "raw"]
    if len(raw) == len(members):
        return members
    means = []
    for member in raw:
        array = member.layout.arrays[member.group[-1]]
        if not array.is_input and array.rows(member.layout.max_rows) > 2:
            means.append(OfArrays.of("means", member.layout, member.group))
    return members + means


def suited(wanted: str, layout: Layout, group: Sequence[int], *, auto: bool) -> OfArrays:
    """Bind a family, or what serves the arrays in its place. A few known values stay raw."""
    table = table_layout(layout, group)
    few = not table.sized and table.max_rows * table.width <= MAX_SHORT
    if few and (auto or table.max_rows == 1 or group[-1] < layout.n_inputs):
        wanted = "raw"
    elif auto:
        names = names_for_auto(table) + (["moments"] if table.n_inputs else [])
        wanted = wanted if wanted in names else names[0]
    return OfArrays.of(wanted, layout, group)
