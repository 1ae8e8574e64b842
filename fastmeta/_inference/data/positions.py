"""A simulator's outputs as one vector, in which each value has the same position every time."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastmeta._inference.data.named import AnyLayout, NamedLayout
from fastmeta._inference.data.stack import Batch
from fastmeta._typing import Array

# Files hold values by their positions, so these numbers are part of the format.
MAX_VALUES = 8192
_ROOM_FOR_RANDOM_LENGTHS = 1.5
_MAX_COLUMNS_TO_JOIN = 8
_LEAST_WHOLE_ROWS = 16  # Fewer would show too little of the first axis, so a corner is kept.

Shape = tuple[int, ...]


class _Output(NamedTuple):
    """One array that the simulator gives."""

    place: int  # Among the layout's arrays.
    row_shape: Shape
    twin: str  # What a random length is known by. It is empty if the length is fixed.


class _Block(NamedTuple):
    """Outputs of one length, side by side."""

    outputs: tuple[_Output, ...]
    observed: Shape
    kept: Shape


@dataclass(frozen=True)
class Positions:
    """Blocks of values, laid end to end in C order.

    The count of each random length comes first, as a block of its own. Named arrays of few columns
    that share a length are the columns of one block. Inputs have no positions.
    """

    layout: AnyLayout
    lengths: tuple[int, ...]  # The first axis of each observed output.

    @classmethod
    def of(cls, layout: AnyLayout, data: Array) -> "Positions":
        """Lay out data sets like a packed one."""
        if not isinstance(layout, NamedLayout):
            return cls(layout, (len(data),))
        lengths = (_lengths(layout, data[None], output)[0] for output in _outputs(layout))
        return cls(layout, tuple(map(int, lengths)))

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
        """Whether every observed value has a position."""
        n_observed = sum(
            length * math.prod(output.row_shape)
            for output, length in zip(_outputs(self.layout), self.lengths, strict=True)
        )
        return n_observed == sum(
            math.prod(map(min, block.observed, block.kept)) for block in self._blocks
        )

    def holds(self, data: Array) -> bool:
        """Tell whether every value of another packed data set has a position."""
        batch = Batch.of(np.where(np.isnan(data), 0, data))
        n_found = np.count_nonzero(~np.isnan(self(batch))) - len(self._counted)
        return bool(n_found == np.count_nonzero(self.layout.outputs(batch)))

    def __call__(self, batch: Batch) -> Array:
        """Return ``(n, width)`` values, with NaN for those that are absent, or of a failure."""
        layout, (places, offsets) = self.layout, self._sources
        flat = batch.values.reshape(len(batch.values), math.prod(batch.values.shape[1:]))
        if not isinstance(layout, NamedLayout):
            rows, columns = np.divmod(offsets, layout.parts[-1].width)
            values = flat.take(rows * layout.width + layout.n_inputs + columns, axis=1, mode="clip")
            return np.where(rows < batch.lengths[:, None], values, np.nan)
        failed = batch.lengths[:, None] == 0
        header = np.where(failed, 0, flat[:, : 1 + len(layout.arrays)])[..., None]
        edges = layout.edges(header)
        wanted = edges[:, places] + offsets
        values = np.take_along_axis(flat, np.minimum(wanted, flat.shape[1] - 1), axis=1)
        values = np.where(wanted < edges[:, places + 1], values, np.nan)
        counts = [_lengths(layout, header, output) for output in self._counted]
        return np.where(failed, np.nan, np.column_stack([*counts, values]))

    @functools.cached_property
    def _groups(self) -> list[tuple[tuple[_Output, ...], Shape]]:
        """The outputs of each block, and its observed shape."""
        groups: dict[Any, list[tuple[_Output, int]]] = {}
        for output, length in zip(_outputs(self.layout), self.lengths, strict=True):
            shape = output.row_shape
            is_narrow = len(shape) < 2 and math.prod(shape) <= _MAX_COLUMNS_TO_JOIN
            key = (output.twin, length) if is_narrow else output.place
            groups.setdefault(key, []).append((output, length))
        found = []
        for group in groups.values():
            outputs, lengths = zip(*group, strict=True)
            n_columns = sum(math.prod(output.row_shape) for output in outputs)
            row_shape = outputs[0].row_shape if len(outputs) == 1 else (n_columns,)
            found.append((outputs, (lengths[0], *row_shape)))
        return found

    @functools.cached_property
    def _counted(self) -> list[_Output]:
        """One output for each random length."""
        firsts: dict[str, _Output] = {}
        for output in _outputs(self.layout):
            firsts.setdefault(output.twin, output)
        return [output for twin, output in firsts.items() if twin][:MAX_VALUES]

    @functools.cached_property
    def _blocks(self) -> list[_Block]:
        wanted = [
            (max(math.ceil(_ROOM_FOR_RANDOM_LENGTHS * n), 1) if outputs[0].twin else n, *rest)
            for outputs, (n, *rest) in self._groups
        ]
        shares = _fair_shares(list(map(math.prod, wanted)), MAX_VALUES - len(self._counted))
        return [
            _Block(*group, _leading_part(shape, share))
            for group, shape, share in zip(self._groups, wanted, shares, strict=True)
            if share
        ]

    @functools.cached_property
    def _sources(self) -> tuple[Array, Array]:
        """For each position past the counts, its array's place, and its offset in that array."""
        places, offsets = [np.empty(0, int)], [np.empty(0, int)]
        for outputs, observed, kept in self._blocks:
            indices = np.indices(kept).reshape(len(kept), -1)
            in_row = np.ravel_multi_index((0 * indices[0], *indices[1:]), (1, *observed[1:]))
            widths = np.array([math.prod(output.row_shape) for output in outputs])
            owners = widths.cumsum().searchsorted(in_row, "right")
            places.append(np.array([output.place for output in outputs])[owners])
            starts = widths.cumsum() - widths
            offsets.append(indices[0] * widths[owners] + in_row - starts[owners])
        return np.concatenate(places), np.concatenate(offsets)


def _outputs(layout: AnyLayout) -> list[_Output]:
    if not isinstance(layout, NamedLayout):
        part = layout.parts[-1]
        return [_Output(0, (part.width,) * (part.ndim - 1), "")]
    outputs = []
    for place, array in list(enumerate(layout.arrays))[layout.n_inputs :]:
        # The inputs are the observed ones, so a length that follows them does not vary.
        is_random = array.length == "random" and layout.input_twin(place) is None
        outputs.append(_Output(place, array.shape[1:], (array.twin or array.name) * is_random))
    return outputs


def _lengths(layout: NamedLayout, packed: Array, output: _Output) -> Array:
    """Return an output's first axis in each data set. The header counts the rows of its table."""
    n_values = packed[:, 1 + output.place, 0] * layout.arrays[output.place].part.width
    return n_values // math.prod(output.row_shape)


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
