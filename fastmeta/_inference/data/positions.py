"""A data set as one vector, in which each value has the same position every time."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.stack import Batch
from fastmeta._typing import Array

# Files hold values by their positions, so these numbers are part of the format.
MAX_VALUES = 8192  # 64 kB for each simulation.
_ROOM_FOR_RANDOM_LENGTHS = 1.5  # As a multiple of the example's length.
_MAX_COLUMNS_TO_JOIN = 8  # A wider array is taken for a grid, whose neighbours must stay together.
_LEAST_WHOLE_ROWS = 16  # Fewer would show too little of the first axis, so a corner is kept.

Shape = tuple[int, ...]


class _Block(NamedTuple):
    """Arrays of one length, side by side."""

    places: tuple[int, ...]  # Among the layout's arrays.
    shape: Shape  # In the example.
    kept: Shape  # What has positions.


@dataclass(frozen=True)
class Positions:
    """Blocks of values, laid end to end in C order.

    The count of each random length comes first, as a block of its own. Arrays of few columns that
    share a length are the columns of one block. Inputs have no positions.
    """

    layout: Layout
    lengths: tuple[int, ...]  # The first axis, in the example, of each array that has positions.

    @classmethod
    def of(cls, layout: Layout, data: Array) -> "Positions":
        """Lay out the outputs of data sets with the size and the inputs of a packed one."""
        return cls(layout, _first_axes(layout, data)[layout.n_inputs :])

    @functools.cached_property
    def shapes(self) -> tuple[Shape, ...]:
        """The shape of each block."""
        return ((1,),) * len(self._counted) + tuple(block.kept for block in self._blocks)

    @functools.cached_property
    def width(self) -> int:
        """The number of positions."""
        return sum(map(math.prod, self.shapes))

    @property
    def is_whole(self) -> bool:
        """Whether every value of the example has a position."""
        n_values = sum(length * self._row_size(i) for i, length in self._lengths.items())
        return n_values == sum(math.prod(map(min, x.shape, x.kept)) for x in self._blocks)

    def holds(self, data: Array) -> bool:
        """Tell whether every value of another packed data set has a position."""
        batch, tables = Batch.of(np.where(np.isnan(data), 0, data)), self.layout.split(data)
        n_found = np.count_nonzero(~np.isnan(self(batch))) - len(self._counted)
        return bool(n_found == sum(tables[place].size for place in self._lengths))

    def __call__(self, batch: Batch) -> Array:
        """Return ``(n, width)`` values, with NaN for those that are absent, or of a failure."""
        tables, n = self.layout.split_batch(batch, self._lengths), len(batch.values)
        counts = (tables[i].lengths // self.layout.arrays[i].rows_per_step for i in self._counted)
        columns = [np.where(batch.lengths == 0, np.nan, count)[:, None] for count in counts]
        for places, shape, kept in self._blocks:
            rows = np.concatenate([self._rows(i, tables[i], kept[0]) for i in places], axis=2)
            values = rows.reshape(n, kept[0], *shape[1:])[:, *map(slice, kept)]
            columns.append(values.reshape(n, math.prod(kept)))
        return columns[0] if len(columns) == 1 else np.hstack(columns)

    def _rows(self, place: int, table: Batch, length: int) -> Array:
        """Cut an array to ``(n, length, values in a row)``, or pad it with NaN."""
        array, n = self.layout.arrays[place], len(table.values)
        out = np.full((n, length * array.rows_per_step, array.part.width), np.nan)
        values = table.values[:, : out.shape[1]]
        is_there = np.arange(values.shape[1]) < table.lengths[:, None]
        np.copyto(out[:, : values.shape[1]], values, where=is_there[..., None])
        return out.reshape(n, length, self._row_size(place))

    def _row_size(self, place: int) -> int:
        return math.prod(self.layout.arrays[place].shape[1:])

    @functools.cached_property
    def _lengths(self) -> dict[int, int]:
        """The example's first axis, by the place of each array that has positions."""
        places = range(self.layout.n_inputs, len(self.layout.arrays))
        return dict(zip(places, self.lengths, strict=True))

    def _random_length(self, place: int) -> str:
        """Name an array's random length, which twins share. The name is empty if it has none."""
        array = self.layout.arrays[place]
        # The inputs are the example's, so a length that follows them is fixed.
        is_given = self.layout.input_twin(place) is not None
        return array.twin or array.name if array.length == "random" and not is_given else ""

    @functools.cached_property
    def _counted(self) -> list[int]:
        """The place of one array for each random length."""
        firsts: dict[str, int] = {}
        for place in self._lengths:
            firsts.setdefault(self._random_length(place), place)
        return [place for name, place in firsts.items() if name][:MAX_VALUES]

    def _groups(self) -> list[list[int]]:
        """Gather the places of the arrays of each block."""
        arrays, groups = self.layout.arrays, []
        alike: dict[Any, list[int]] = {}
        for place, length in self._lengths.items():
            is_flat = len(arrays[place].shape) <= 2
            key = (self._random_length(place), length) if is_flat else place
            alike.setdefault(key, []).append(place)
        for places in alike.values():
            has_both = arrays[places[0]].is_input and not arrays[places[-1]].is_input
            # The corner that is kept of a wider block would lose the outputs.
            if has_both and sum(map(self._row_size, places)) <= MAX_VALUES // _LEAST_WHOLE_ROWS:
                groups.append(places)
                continue
            narrow = [i for i in places if self._row_size(i) <= _MAX_COLUMNS_TO_JOIN]
            groups += filter(None, [narrow, *([i] for i in places if i not in narrow)])
        return sorted(groups, key=lambda places: (not arrays[places[-1]].is_input, places[0]))

    @functools.cached_property
    def _blocks(self) -> list[_Block]:
        blocks = []
        for places in self._groups():
            length = room = self._lengths[places[0]]
            if self._random_length(places[0]):
                room = max(math.ceil(_ROOM_FOR_RANDOM_LENGTHS * length), 1)
            row = self.layout.arrays[places[0]].shape[1:]
            if len(places) > 1:
                row = (sum(map(self._row_size, places)),)
            blocks.append(_Block(tuple(places), (length, *row), (room, *row)))
        wanted = [math.prod(block.kept) for block in blocks]
        shares = _fair_shares(wanted, MAX_VALUES - len(self._counted))
        return [
            block._replace(kept=_leading_part(block.kept, share))
            for block, share in zip(blocks, shares, strict=True)
            if share
        ]


def _first_axes(layout: Layout, data: Array) -> tuple[int, ...]:
    pairs = zip(layout.arrays, layout.split(data), strict=True)
    return tuple(len(table) // array.rows_per_step for array, table in pairs)


def _fair_shares(sizes: Sequence[int], total: int) -> list[int]:
    """Give small blocks all that they need, and large ones equal shares of the rest."""
    shares = list(sizes)
    for n_served, i in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[i] = min(sizes[i], total // (len(sizes) - n_served))
        total -= shares[i]
    return shares


def _leading_part(shape: Shape, most: int) -> Shape:
    """Cut a block to ``most`` values: its leading rows, or else a corner that is near a cube."""
    n_rows = min(shape[0], most // math.prod(shape[1:]))
    if n_rows >= min(shape[0], _LEAST_WHOLE_ROWS):
        return n_rows, *shape[1:]
    corner = list(shape)
    for n_cut, axis in enumerate(sorted(range(len(shape)), key=shape.__getitem__)):
        corner[axis] = min(shape[axis], int((most + 0.5) ** (1 / (len(shape) - n_cut))))
        most //= corner[axis]
    return tuple(corner)
