"""A family's statistics of all the outputs in one column, which serve a table of any width."""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastmeta._inference.data.layout import Layout, Part
from fastmeta._inference.data.missing import Missing
from fastmeta._inference.data.named import AnyLayout, NamedLayout
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.summaries.fixed.built_in import built_in
from fastmeta._inference.summaries.fixed.kinds import Statistics
from fastmeta._typing import Array


@dataclass(frozen=True)
class Pooled:
    """The values follow one another row by row, so a series sees the neighbours within a row.

    The arrays of named data follow one another too, and the log of their count is added.
    """

    layout: AnyLayout = field(repr=False)
    inner: Statistics

    @classmethod
    def of(cls, name: str, layout: AnyLayout) -> "Pooled":
        """Fit a family to the outputs of a layout."""
        return cls(layout, built_in(name, column_layout(layout)))

    @property
    def name(self) -> str:
        """What to call it."""
        return f"pooled {self.inner.name}"

    @functools.cached_property
    def names(self) -> list[str]:
        """What to call each of its numbers."""
        names = self.inner.names + ["log count"] * isinstance(self.layout, NamedLayout)
        return [f"{name} of all values" for name in names]

    @property
    def width(self) -> int:
        """The number of statistics."""
        return len(self.names)

    def __call__(self, batch: Batch, *watch: Any) -> Array:
        """Pool, and summarise."""
        layout, (n, n_rows, _) = self.layout, batch.values.shape
        if isinstance(layout, Layout):
            k = layout.parts[-1].width
            column = batch.values[..., layout.n_inputs :].reshape(n, n_rows * k, 1)
            return self.inner(Batch(column, batch.lengths * k))
        starts, stops = layout.edges(batch.values)[:, [layout.n_inputs, -1]].T
        counts = stops - starts
        steps = np.arange(counts.max(initial=1))
        places = np.minimum(starts[:, None] + steps, n_rows - 1)
        column = np.take_along_axis(batch.values[..., 0], places, axis=1)
        column[steps >= counts[:, None]] = 0
        own = self.inner(Batch(column[..., None], np.maximum(counts, 1)))
        return np.column_stack([own, np.log1p(counts)])


def column_layout(layout: AnyLayout) -> Layout:
    """Describe the column that a layout's outputs are pooled in."""
    if isinstance(layout, NamedLayout):
        outputs = layout.arrays[layout.n_inputs :]
        low, high = 1, sum(array.rows(layout.max_rows) * array.part.width for array in outputs)
    else:
        low, high = (rows * layout.parts[-1].width for rows in (layout.min_rows, layout.max_rows))
    missing = Missing(simulated=bool(layout.missing))  # A family needs to know no more of gaps.
    return Layout((Part(1, 1, "float64"),), low, high, missing=missing)
