"""The layout of data sets that are not one table: dicts, 3-D arrays, and random lengths.

A data set is packed into one column: its size, the rows of each array, and then their values. So
stacks, batches and files hold it as they hold a table.
"""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmeta._base.containers import Labels, as_array, is_xarray, labels_of
from fastmeta._base.errors import ShapeError
from fastmeta._base.labels import loosely
from fastmeta._inference.data.arrays import (
    NamedArray,
    describe_arrays,
    keyed,
    lengths_of,
    pick,
    pick_with_keys,
)
from fastmeta._inference.data.labelling import Labelling, in_shared_order
from fastmeta._inference.data.layout import FOR_OTHER_LENGTHS, Layout, Part
from fastmeta._inference.data.missing import NO_GAPS, Missing
from fastmeta._inference.data.ordering import AxisKey
from fastmeta._inference.data.pairs import Slot, is_pair, split_table
from fastmeta._inference.data.stack import Batch, Stack
from fastmeta._typing import Array

_VALUES_PER_BATCH, _MAX_BATCH = 1 << 18, 256
_LENGTHS_TO_TELL_TWINS = 3


@dataclass(frozen=True)
class NamedLayout:
    """Inputs come first and random lengths last. The rows are the model's size, or else 1."""

    arrays: tuple[NamedArray, ...]
    min_rows: int
    max_rows: int
    missing: Missing = NO_GAPS
    width = 1

    @classmethod
    def of(
        cls,
        datasets: Sequence[Any],
        name: str,
        *,
        sizes: Sequence[int] = (1,),
        has_inputs: bool = False,
        random: Collection[str] = (),
    ) -> "NamedLayout":
        """Learn from examples. Those of a range of ``sizes`` must have both its ends."""
        inputs, outputs = zip(*datasets, strict=True) if has_inputs else ((), datasets)
        arrays = describe_arrays(inputs, sizes, True, random, name) if has_inputs else []
        lengths = {lengths_of(pick(x, (own.key,), name)[0] for x in inputs) for own in arrays}
        arrays += describe_arrays(outputs, sizes, False, random, name, lengths)
        if all(array.shape[:1] == (0,) for array in arrays if not array.is_input):
            raise ShapeError(f"{name} was empty in all of {len(datasets)} simulations.")
        if min(sizes) < max(sizes) and not any(array.length == "size" for array in arrays):
            raise ShapeError(
                "With a range of sizes, some array must have n rows, so that data show their size. "
                "Otherwise draw the size in inputs=, as one more known value."
            )
        arrays = _with_twins(
            arrays, datasets if has_inputs else [(None, x) for x in datasets], name
        )
        arrays.sort(key=lambda array: (not array.is_input, array.length == "random"))
        return cls(tuple(arrays), min(sizes), max(sizes))

    @property
    def parts(self) -> tuple[Part, ...]:
        """The table of each array."""
        return tuple(array.part for array in self.arrays)

    @property
    def sized(self) -> bool:
        """Whether the size varies."""
        return self.min_rows < self.max_rows

    @functools.cached_property
    def n_inputs(self) -> int:
        """The number of arrays that hold inputs."""
        return sum(array.is_input for array in self.arrays)

    @functools.cached_property
    def keys(self) -> list[Labels]:
        """The keys of the inputs, if there are any, and then those of the outputs."""
        sides = self.arrays[: self.n_inputs], self.arrays[self.n_inputs :]
        return [tuple(array.key for array in side) for side in sides if side]

    @property
    def slots(self) -> list[Slot]:
        """What the columns of one table must fill."""
        return [array.slot for array in self.arrays]

    @property
    def batch_size(self) -> int:
        """How many data sets to hold at once."""
        n_values = sum(array.rows(self.max_rows) * array.part.width for array in self.arrays)
        return int(np.clip(_VALUES_PER_BATCH // (n_values + 1), 1, _MAX_BATCH))

    def of_length(self, rows: int) -> "NamedLayout":
        """Return the layout of data sets of exactly this size."""
        return replace(self, min_rows=rows, max_rows=rows)

    def length_of(self, table: Array) -> int:
        """Return the size of a packed data set."""
        return int(table[0, 0])

    def inputs_of(self, table: Array) -> Array:
        """Return the values of its inputs."""
        edges = self.edges(table[None])[0]
        return table[edges[0] : edges[self.n_inputs]]

    def outputs(self, batch: Batch) -> Array:
        """Mark the values that the simulator gave."""
        places, edges = np.arange(batch.values.shape[1]), self.edges(batch.values)
        return ((edges[:, [self.n_inputs]] <= places) & (places < edges[:, -1:]))[..., None]

    def describe(self) -> str:
        """Write the expected shapes for a message."""
        shapes = ", ".join(f"{array.name} {array.describe()}" for array in self.arrays)
        return shapes + f", with n from {self.min_rows} to {self.max_rows}" * self.sized

    def pack(self, data: Any, name: str, warned: set[Labels] | None = None) -> Array:
        """Check one data set, and return it as a column."""
        return self.join(self.read(data, name, set() if warned is None else warned), name)

    def read(self, data: Any, name: str, warned: set[Labels]) -> list[Array]:
        """Return the values of each array, with its shape checked and its labels matched."""
        given = self._given(data, name, warned)
        # Outputs that are as long as an input have a row for each of its rows, and move with it.
        lengths = lengths_of(given) if self.n_inputs else ()
        paired: dict[int, list[int]] = {n: [] for n in lengths[: self.n_inputs] if n > 1}
        values = []
        for i, (array, one) in enumerate(zip(self.arrays, given, strict=True)):
            title = f"{name}'s {array.name}" if array.key or array.is_input else name
            has_own_order = any(key.axis == 0 for key in array.part.labelling.keys)
            follows = bool(paired) and lengths[i] in paired and not has_own_order
            values.append(array.read(one, title, warned, follows))
            if follows and len(values[i]) == lengths[i]:
                paired[lengths[i]].append(i)
        for places in paired.values():
            labelled = [(self.arrays[i].part.labelling, given[i]) for i in places]
            ordered = in_shared_order([values[i] for i in places], labelled, name)
            for i, own in zip(places, ordered, strict=True):
                values[i] = own
        return values

    def _given(self, data: Any, name: str, warned: set[Labels]) -> list[Any]:
        """Find each array in a user's data."""
        if self.n_inputs and not is_pair(data):
            return split_table(data, self.slots, name, warned)
        given = []
        for side, keys in zip(data if self.n_inputs else [data], self.keys, strict=True):
            is_ready = type(side) is dict and len(side) == len(keys) and self._is_in_order(side)
            given += (pick if is_ready else pick_with_keys)(side, keys, name)
        return given

    @functools.cached_property
    def _neighbour_keys(self) -> set[AxisKey]:
        """The arrays, such as a grid of times, that order the rows of others."""
        return {key for part in self.parts for key in part.labelling.keys if key.is_column}

    def _is_in_order(self, arrays: dict[str, Any]) -> bool:
        """Spare each of the simulator's own dicts the search for an order."""
        return all(
            key.values and np.array_equal(arrays.get(key.name, ()), key.array)
            for key in self._neighbour_keys
        )

    def join(self, arrays: Sequence[Array], name: str) -> Array:
        """Check that the arrays of one data set have one size, and return them as a column."""
        header, values, sizes = [self.max_rows], [], set()
        for array, own in zip(self.arrays, arrays, strict=True):
            header.append(own.size // array.part.width)
            values.append(own.ravel())
            if array.length == "size":
                sizes.add(len(own))
        header[0] = max(sizes, default=self.max_rows)
        if len(sizes) > 1 or not self.min_rows <= header[0] <= self.max_rows:
            raise ShapeError(
                f"{name} has arrays of {sorted(sizes)} rows, but the model's data sets have shape "
                f"{self.describe()}." + f" {FOR_OTHER_LENGTHS}" * (len(sizes) == 1)
            )
        return np.concatenate([header, *values])[:, None]

    def unpack(self, table: Array, *, decoded: bool = False) -> Any:
        """Return a packed data set in arrays of its own, with text and times if ``decoded``."""
        edges = self.edges(table[None])[0]
        values = (
            array.restore(table[edges[i] : edges[i + 1]], decoded)
            for i, array in enumerate(self.arrays)
        )
        sides = [{key: next(values) for key in keys} for keys in self.keys]
        sides = [side.get("", side) for side in sides]
        return tuple(sides) if self.n_inputs else sides[0]

    def stack(self, datasets: Any, name: str, warned: set[Labels] | None = None) -> Stack:
        """Check many data sets, given one by one, or as a dict of arrays with a leading axis."""
        warned = set() if warned is None else warned
        tables = (
            self.pack(data, f"{name}[{i}]", warned)
            for i, data in enumerate(self.unstack(datasets, name))
        )
        return Stack.of(list(tables), 1)

    def unstack(self, datasets: Any, name: str) -> list[Any]:
        """List the data sets. Named dimensions show which axis runs over them."""
        own = {loosely(array.key): array.part.labelling for array in self.arrays}

        def turned(key: Any, values: Any) -> Any:
            return own.get(loosely(str(key)), Labelling()).turned(values, stacked=True)

        if isinstance(datasets, Mapping):
            return unstack({key: turned(key, values) for key, values in datasets.items()}, name)
        return unstack(turned("", datasets), name)

    def input_twin(self, index: int) -> int | None:
        """Find the input whose random length an output has always had."""
        names = [array.name for array in self.arrays[: self.n_inputs]]
        twin = self.arrays[index].twin
        return names.index(twin) if index >= self.n_inputs and twin in names else None

    def table(self, batch: Batch, index: int) -> Batch:
        """Take one array out of each data set. Here a length of 0 is an empty array."""
        width, lengths = self.arrays[index].part.width, batch.values[:, 1 + index, 0].astype(int)
        steps = np.arange(lengths.max(initial=1) * width)
        places = np.minimum(self.edges(batch.values)[:, [index]] + steps, batch.values.shape[1] - 1)
        values = np.take_along_axis(batch.values[..., 0], places, axis=1)
        values[steps >= width * lengths[:, None]] = 0
        return Batch(values.reshape(len(values), -1, width), lengths)

    def edges(self, values: Array) -> Array:
        """Return where the arrays of each data set start, and where the last ends."""
        k = len(self.arrays)
        counts = values[:, : 1 + k, 0].astype(int) * [0, *(part.width for part in self.parts)]
        return 1 + k + counts.cumsum(axis=1)


def _with_twins(arrays: list[NamedArray], pairs: Sequence[Any], name: str) -> list[NamedArray]:
    firsts: dict[tuple[int, ...], str] = {}
    for i, array in enumerate(arrays):
        if array.length == "random":
            seen = (pick(pair[not array.is_input], (array.key,), name)[0] for pair in pairs)
            lengths = lengths_of(seen)
            telling = len(set(lengths)) >= _LENGTHS_TO_TELL_TWINS
            arrays[i] = replace(array, twin=firsts.setdefault(lengths, array.name) * telling)
    return arrays


AnyLayout = Layout | NamedLayout


def is_table(data: Any) -> bool:
    """Tell whether one array can be part of a plain `Layout`."""
    return (
        not isinstance(data, Mapping) and (values := as_array(data)).ndim <= 2 and values.size > 0
    )


def unstack(datasets: Any, name: str) -> list[Any]:
    """List the data sets in a sequence, an array, or a dict of either."""
    if isinstance(datasets, Mapping):
        columns = {
            key: unstack(own, f"{name}[{key!r}]") for key, own in keyed(datasets, name).items()
        }
        if len(counts := set(map(len, columns.values()))) > 1:
            raise ShapeError(
                f"The arrays of {name} need the same leading axis over data sets, but theirs are "
                f"{sorted(counts)}."
            )
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if len(labels_of(datasets)) > 1 and not is_xarray(datasets):
        datasets = as_array(datasets)
    if not isinstance(datasets, Iterable) or getattr(datasets, "shape", None) == ():
        raise ShapeError(f"{name} needs a leading axis over data sets, but is {datasets!r}.")
    return list(datasets)
