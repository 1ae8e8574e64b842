"""Built-in statistics of data with gaps. Each family also tells how much is missing."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.summaries.fixed.iid import (
    NamedColumns,
    count_quantiles,
    dependence_blocks,
    marginal_blocks,
    sort_rows,
)
from fastmeta._inference.summaries.fixed.kinds import Raw, Statistics
from fastmeta._typing import Array

# With 30% of the values missing, a quarter of the rows of four columns are still complete.
_MAX_COLUMNS_FOR_COMPLETE_ROWS = 4


@dataclass(frozen=True)
class GappedValues:
    """The values as they are. Where the gaps vary, each is 0 and marks of them all follow."""

    inner: Raw

    @property
    def layout(self) -> Layout:
        """That of the data sets."""
        return self.inner.layout

    @property
    def name(self) -> str:
        """What to call it."""
        return self.inner.name

    @functools.cached_property
    def present(self) -> Array:
        """Mark the values that are not missing from every data set."""
        table = np.zeros((self.layout.max_rows, self.layout.width))
        table.flat[list(self.layout.missing.places)] = 1
        return np.asarray(self.inner(Batch.of(table))[0] == 0)

    @property
    def names(self) -> list[str]:
        """Their places in a data set."""
        names = [name for name, kept in zip(self.inner.names, self.present, strict=True) if kept]
        return names if self.layout.missing.places else names + [f"gap at {x}" for x in names]

    @property
    def width(self) -> int:
        """The number of statistics."""
        return int(self.present.sum()) * (1 if self.layout.missing.places else 2)

    def __call__(self, batch: Batch, *watch: Any) -> Array:
        """Flatten each data set."""
        values = self.inner(batch)
        if self.layout.missing.places:
            return np.ascontiguousarray(values[:, self.present])
        gaps = np.isnan(values)
        return np.hstack([np.where(gaps, 0, values), gaps])

    def values_of(self, table: Array) -> Array:
        """Undo the call, but for the flattening."""
        if not self.layout.missing.places:
            values, gaps = np.hsplit(table, 2)
            return np.where(gaps == 1, np.nan, values)
        values = np.full((len(table), self.inner.width), np.nan)
        values[:, self.present] = table
        return values


@dataclass(frozen=True)
class Gapped:
    """A family, on what is there. A series is bridged by straight lines."""

    inner: Statistics
    layout: Layout

    @property
    def name(self) -> str:
        """What to call it."""
        return self.inner.name

    @functools.cached_property
    def names(self) -> list[str]:
        """What to call each of its numbers."""
        shares = [f"share missing of {x}" if x else "share missing" for x in self.layout.labels]
        return [*self.inner.names, *shares]

    @property
    def width(self) -> int:
        """The number of statistics."""
        return len(self.names)

    def __call__(self, batch: Batch, *watch: Any) -> Array:
        """Summarise. What has no value left counts as a single 0."""
        values, lengths = batch.values, np.maximum(batch.lengths, 1)
        gaps = np.isnan(values)
        seen = ~gaps & (np.arange(values.shape[1]) < lengths[:, None])[..., None]
        if self.name == "iid":
            with np.errstate(all="ignore"):
                blocks = self._iid_blocks(values, seen, lengths)
                table = np.hstack([block.values for block in blocks])
        elif self.name == "series":
            table = self.inner(Batch(_bridged(values, seen), lengths))
        else:
            table = self.inner(_complete(values, seen, lengths))
        return np.hstack([table, gaps.sum(axis=1) / lengths[:, None]])

    def _iid_blocks(self, values: Array, seen: Array, lengths: Array) -> Iterator[NamedColumns]:
        n_quantiles = min(count_quantiles(self.layout.width), self.layout.max_rows)
        for j in range(self.layout.width):
            column, counts = _complete(values[..., [j]], seen[..., [j]], lengths)
            yield from marginal_blocks(sort_rows(column[..., 0], counts), counts, n_quantiles)
        if self.layout.width > 1:
            rows, counts = _complete(values, seen, lengths)
            columns = np.array(rows.transpose(2, 0, 1), order="C")
            yield from dependence_blocks(columns, counts, self.layout.labels)


def _complete(values: Array, seen: Array, lengths: Array) -> Batch:
    """Keep the rows with no gap. Of many columns few would be left, so their means fill in."""
    if values.shape[2] > _MAX_COLUMNS_FOR_COMPLETE_ROWS:
        means = values.sum(axis=1, where=seen) / np.maximum(seen.sum(axis=1), 1)
        return Batch(np.where(np.isnan(values), means[:, None], values), lengths)
    whole = seen.all(axis=2, keepdims=True)
    order = (~whole).argsort(axis=1, kind="stable")
    kept = np.take_along_axis(np.where(whole, values, 0), order, axis=1)
    return Batch(kept, np.maximum(whole.sum(axis=(1, 2)), 1))


def _bridged(values: Array, seen: Array) -> Array:
    n_rows, known = values.shape[1], np.where(seen, values, 0)
    rows = np.arange(n_rows)[:, None]
    before = np.maximum.accumulate(np.where(seen, rows, -1), axis=1)
    after = np.minimum.accumulate(np.where(seen, rows, n_rows)[:, ::-1], axis=1)[:, ::-1]
    before, after = np.where(before < 0, after, before), np.where(after == n_rows, before, after)
    left, right = (
        np.take_along_axis(known, x.clip(0, n_rows - 1), axis=1) for x in (before, after)
    )
    line = left + (right - left) * (rows - before) / np.maximum(after - before, 1)
    return np.where(np.isnan(values), line, values)
