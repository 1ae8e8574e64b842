"""The raw values of a bank's simulations, in chunks that are never copied as more are added."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.positions import Positions
from fastmeta._inference.model.statistics_spec import StatisticsSpec, entries_of
from fastmeta._runs.blocks import cut
from fastmeta._typing import Array

MAX_BYTES = 768_000_000  # The default budget fits, with every position filled.
_ROWS_PER_COPY = 256  # Indexing makes a temporary copy, which this keeps small.


class Chunk(NamedTuple):
    """The values of a round, or of a user's table."""

    rows: Array  # (m,), their places in the bank, rising
    values: Array  # (m, width)


@dataclass(frozen=True, eq=False)
class RawValues:
    """Of the simulations that are added, every ``stride``-th has its values kept."""

    positions: Positions
    chunks: tuple[Chunk, ...] = ()
    stride: int = 1

    @classmethod
    def wanted_for(cls, spec: StatisticsSpec, layout: Layout, data: Array) -> "RawValues | None":
        """Begin an empty store, unless the user has said what to see of the data."""
        wanted = all(entry in ("auto", "raw") for entry in entries_of(spec))
        return cls(Positions.of(layout, data)) if wanted else None

    def inheriting(self, earlier: "RawValues | None", data: Array) -> "RawValues":
        """Take over the values that were kept for other data, if their positions serve these."""
        if earlier and earlier.positions.shapes == self.positions.shapes:
            return replace(self, chunks=earlier.chunks)
        serves = earlier and earlier.positions.is_whole and earlier.positions.holds(data)
        return earlier if earlier and serves else self

    def with_room_for(self, n_more: int) -> "RawValues":
        """Choose the least stride at which these and ``n_more`` further simulations fit."""
        capacity = max(MAX_BYTES // (8 * self.positions.width), 2)
        n_held = sum(len(chunk.rows) for chunk in self.chunks)
        stride = max(-(-(n_held + n_more) // capacity), 1)
        while -(-n_held // stride) - (-n_more // stride) > capacity:
            stride += 1
        if stride == 1:
            return replace(self, stride=1)
        chunks, n_before = [], 0
        for rows, values in self.chunks:
            kept = slice(-n_before % stride, None, stride)
            chunks.append(Chunk(rows[kept].copy(), values[kept].copy()))
            n_before += len(rows)
        return RawValues(self.positions, tuple(x for x in chunks if len(x.rows)), stride)

    def new_chunk(self, start: int, stop: int) -> Chunk:
        """Make room, to be filled, for the values that are kept of these rows of the bank."""
        rows = np.arange(start + -start % self.stride, stop, self.stride)
        return Chunk(rows, np.empty((len(rows), self.positions.width)))

    def extended(self, chunk: Chunk) -> "RawValues":
        """Add a chunk as it is."""
        return replace(self, chunks=(*self.chunks, chunk)) if len(chunk.rows) else self

    def first(self, n: int) -> "RawValues":
        """Keep those of the bank's first rows. Whole chunks are shared, also in a pickle."""
        chunks = []
        for chunk in self.chunks:
            if count := int(chunk.rows.searchsorted(n)):
                is_whole = count == len(chunk.rows)
                chunks.append(chunk if is_whole else Chunk(*(part[:count] for part in chunk)))
        return replace(self, chunks=tuple(chunks))

    def take(self, rows: Array) -> Array:
        """Copy out the values of these rows of the bank, with NaN where none were kept."""
        out = np.full((len(rows), self.positions.width), np.nan)
        for chunk in self.chunks:
            places = np.minimum(chunk.rows.searchsorted(rows), len(chunk.rows) - 1)
            found = np.flatnonzero(chunk.rows[places] == rows)
            for start, stop in cut(len(found), _ROWS_PER_COPY):
                out[found[start:stop]] = chunk.values[places[found[start:stop]]]
        return out
