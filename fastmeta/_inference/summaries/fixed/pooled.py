"""A family's statistics of all the outputs in one column, which serve a table of any width."""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastmeta._inference.data.arrays import Part
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.missing import Missing
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.summaries.fixed.built_in import built_in
from fastmeta._inference.summaries.fixed.kinds import Statistics
from fastmeta._typing import Array


@dataclass(frozen=True)
class PooledValues:
    """The values follow one another row by row, so a series sees the neighbours within a row.

    The arrays of named data follow one another too, and the log of their count is added.
    """

    layout: Layout = field(repr=False)
    inner: Statistics

    @classmethod
    def of(cls, name: str, layout: Layout) -> "PooledValues":
        """Fit a family to the outputs of a layout."""
        return cls(layout, built_in(name, column_layout(layout)))

    @property
    def name(self) -> str:
        """What to call it."""
        return f"pooled {self.inner.name}"

    @functools.cached_property
    def names(self) -> list[str]:
        """What to call each of its numbers."""
        names = self.inner.names if self.layout.is_table else [*self.inner.names, "log count"]
        return [f"{name} of all values" for name in names]

    @property
    def width(self) -> int:
        """The number of statistics."""
        return len(self.names)

    def __call__(self, batch: Batch, *watch: Any) -> Array:
        """Pool, and summarise."""
        values, counts = self.layout.pooled_outputs(batch)
        if self.layout.is_table:
            return self.inner(Batch(values, counts))
        return np.column_stack([self.inner(Batch(values, np.maximum(counts, 1))), np.log1p(counts)])


def column_layout(layout: Layout) -> Layout:
    """Describe the column that a layout's outputs are pooled in."""
    outputs = layout.arrays[layout.n_inputs :]
    low, high = (
        sum(array.rows(size) * array.part.width for array in outputs)
        for size in (layout.min_rows, layout.max_rows)
    )
    missing = Missing(simulated=bool(layout.missing))  # A family needs to know no more of gaps.
    return Layout.of_table([Part(1, 1, "float64")], low if layout.is_table else 1, high, missing)
