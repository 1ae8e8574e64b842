"""What every data set of a model looks like: named arrays, with their axes and labels.

A plain array is the case of one array, with no key.

Stacks, batches and files hold a data set *packed* in one 2-D array, in one of two ways that only
this file knows. One array, or inputs and outputs with a row of each for every observation, lie side
by side as a table, which compiled code fills and reads in place. Any other data set is one column:
a header, with its size and the rows of each array, and then the arrays' values.
"""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmeta._base.containers import Labels, as_array
from fastmeta._base.errors import LengthError, ShapeError
from fastmeta._base.labels import loosely
from fastmeta._inference.data.arrays import NamedArray, Part
from fastmeta._inference.data.finding import is_block, lengths_of, pick, pick_with_keys, unstack
from fastmeta._inference.data.labelling import Labelling, in_shared_order
from fastmeta._inference.data.missing import NO_GAPS, Missing
from fastmeta._inference.data.ordering import AxisKey
from fastmeta._inference.data.pairs import is_pair, split_table
from fastmeta._inference.data.stack import Batch, Stack
from fastmeta._typing import Array

FOR_OTHER_LENGTHS = "A Model with size=(low, high) serves every length in that range."
# Random gaps are drawn a batch at a time, so these two are part of the format of checkpoints.
_VALUES_PER_BATCH = 1 << 18  # 2 MB, which stays in cache.
_MAX_BATCH_OF_COLUMNS = 256  # All are padded to the longest, which may be far above any seen.


@dataclass(frozen=True)
class Layout:
    """The arrays of a data set: the inputs first, and those of random length last."""

    arrays: tuple[NamedArray, ...]
    min_rows: int  # The range of the size, which is the length of each array that follows it.
    max_rows: int
    missing: Missing = NO_GAPS
    is_table: bool = False  # Whether the arrays together are the columns of one table.
    unchecked: tuple[int, ...] = ()  # The places of arrays that are read at any length.

    @classmethod
    def of_table(
        cls, parts: Sequence[Part], min_rows: int, max_rows: int, missing: Missing = NO_GAPS
    ) -> "Layout":
        """Describe one table: of outputs, or of inputs and then outputs."""
        arrays = tuple(
            NamedArray("", i < len(parts) - 1, (1, part.width)[: part.ndim], "size", part)
            for i, part in enumerate(parts)
        )
        return cls(arrays, min_rows, max_rows, missing, is_table=True)

    # What it holds

    @functools.cached_property
    def parts(self) -> tuple[Part, ...]:
        """The table of each array."""
        return tuple(array.part for array in self.arrays)

    @functools.cached_property
    def n_inputs(self) -> int:
        """The number of arrays that hold inputs."""
        return sum(array.is_input for array in self.arrays)

    @functools.cached_property
    def n_input_columns(self) -> int:
        """The number of columns in their tables."""
        return sum(part.width for part in self.parts[: self.n_inputs])

    @functools.cached_property
    def keys(self) -> list[Labels]:
        """The keys of the inputs, if there are any, and then those of the outputs."""
        sides = self.arrays[: self.n_inputs], self.arrays[self.n_inputs :]
        return [tuple(array.key for array in side) for side in sides if side]

    @property
    def sized(self) -> bool:
        """Whether the size varies."""
        return self.min_rows < self.max_rows

    @property
    def labels(self) -> list[str]:
        """What to call each column of each array. The only column of a table needs no name."""
        if not self.is_table:
            return [label for array in self.arrays for label in array.labels]
        prefixes = ["x", "t"] if self.n_inputs else ["column "]
        labels = [
            part.columns[j] if part.columns else f"{prefix}{j}"
            for prefix, part in zip(prefixes, self.parts, strict=True)
            for j in range(part.width)
        ]
        return labels if len(labels) > 1 else [""]

    def n_values(self, size: int) -> int:
        """Count the values in a data set of this size, with random lengths at the longest seen."""
        return sum(array.rows(size) * array.part.width for array in self.arrays)

    def allowed_lengths(self, place: int) -> tuple[int, float]:
        """Return the least and the greatest first axis that an array may have."""
        array = self.arrays[place]
        if array.length == "random":
            return 0, np.inf
        return array.first_axis(self.min_rows), array.first_axis(self.max_rows)

    def input_twin(self, place: int) -> int | None:
        """Find the input whose random length an output has always had."""
        names = [array.name for array in self.arrays[: self.n_inputs]]
        twin = self.arrays[place].twin
        return names.index(twin) if place >= self.n_inputs and twin in names else None

    def describe(self) -> str:
        """Write the expected shapes for a message."""
        return " and ".join(
            f"{array.name if array.key else ''} {array.describe(self._sizes_in_words)}".strip()
            for array in self.arrays
        )

    @property
    def _sizes_in_words(self) -> str:
        return f"{self.min_rows} to {self.max_rows}" if self.sized else str(self.max_rows)

    # Layouts like it

    def of_length(self, size: int) -> "Layout":
        """Return the layout of data sets of exactly this size."""
        if self.min_rows == size == self.max_rows and not self.unchecked:
            return self
        return Layout(self.arrays, size, size, self.missing, self.is_table)

    def of_any_length(self, places: Iterable[int] | None = None) -> "Layout":
        """Leave some lengths to be checked later: by default, those that follow the size."""
        if places is None:
            places = (i for i, array in enumerate(self.arrays) if array.length == "size")
        sizes = self.min_rows, self.max_rows
        return Layout(self.arrays, *sizes, self.missing, self.is_table, tuple(places))

    def of_random_lengths(self) -> "Layout":
        """Let each array have a length of its own."""
        arrays = tuple(replace(x, length="random") if x.shape else x for x in self.arrays)
        return replace(self, arrays=arrays, is_table=False)

    def with_parts(self, parts: Iterable[Part]) -> "Layout":
        """Give the arrays tables with other labels or counts."""
        pairs = zip(self.arrays, parts, strict=True)
        return replace(self, arrays=tuple(replace(array, part=part) for array, part in pairs))

    # From a user's data and back

    def pack(self, data: Any, name: str, warned: set[Labels] | None = None) -> Array:
        """Check one data set, match its labels, and pack it.

        ``warned`` collects what has had a warning, so that many data sets give just one.
        """
        if self._is_ready(data):
            table = np.column_stack(data) if self.n_inputs else data
            return np.ascontiguousarray(table, float).reshape(len(table), self.width)
        warned = set() if warned is None else warned
        given = self._find_arrays(data, name, warned)
        groups = self._sharing_rows(given)
        paired = {i for group in groups for i in group}
        values = [self.read(i, x, name, warned, paired=i in paired) for i, x in enumerate(given)]
        for group in groups:
            places = [i for i in group if len(values[i]) == len(values[group[0]])]
            labelled = [(self.parts[i].labelling, given[i]) for i in places]
            ordered = in_shared_order([values[i] for i in places], labelled, name)
            for i, array in zip(places, ordered, strict=True):
                values[i] = array
        return self.join(values, name)

    def read(self, place: int, data: Any, name: str, warned: set[Labels], *, paired: bool) -> Array:
        """Read one array, and check its shape. ``paired`` rows are left in their order."""
        array = self.arrays[place]
        title = array.title_in(name)
        values = array.read(data, title, warned, paired)
        low, high = (1, np.inf) if place in self.unchecked else self.allowed_lengths(place)
        rows_fit = values.ndim > 0 and values.shape[1:] == array.shape[1:]
        if rows_fit and low <= len(values) <= high:
            return values
        only_the_length_differs = rows_fit and bool(array.shape)
        advice = array.part.labelling.disagreement(data, title)
        if only_the_length_differs and not advice and (array.is_input or array.length == "size"):
            advice = f" {FOR_OTHER_LENGTHS}"
        message = (
            f"{title} has shape {as_array(data).shape}, but the model's has shape "
            f"{array.describe(self._sizes_in_words)}.{advice}"
        )
        raise LengthError(message, array.name) if only_the_length_differs else ShapeError(message)

    def stack(self, datasets: Any, name: str, warned: set[Labels] | None = None) -> Stack:
        """Check and pack many data sets, given one by one or along a leading axis."""
        warned = set() if warned is None else warned
        if self.takes_at_once(datasets):
            return self._stack_at_once(datasets, name, warned)
        if not self.is_table:
            datasets = unstack(self._turned(datasets), name)
        elif not isinstance(datasets, Iterable):
            raise TypeError(f"{name} must be a sequence of data sets, not {datasets!r}.")
        tables = [self.pack(data, f"{name}[{i}]", warned) for i, data in enumerate(datasets)]
        return Stack.of(tables, self.width)

    def takes_at_once(self, datasets: Any) -> bool:
        """Tell whether data sets come as one array that `stack` can read with no loop."""
        return self.is_table and not self.n_inputs and is_block(datasets)

    def unpack(self, packed: Array, *, decoded: bool = False) -> Any:
        """Return a data set as the simulator gives it, with text and times if ``decoded``."""
        pairs = zip(self.arrays, self.split(packed), strict=True)
        values = [array.restore(table, decoded) for array, table in pairs]
        outputs = _by_key(self.keys[-1], values[self.n_inputs :])
        return (_by_key(self.keys[0], values), outputs) if self.n_inputs else outputs

    def _is_ready(self, data: Any) -> bool:
        """Spare the commonest data, NumPy arrays of the right shapes, the search for labels."""
        if not self.is_table or (self.n_inputs and not is_pair(data)):
            return False
        given = data if self.n_inputs else [data]
        for array, values in zip(self.arrays, given, strict=True):
            is_numbers = type(values) is np.ndarray and values.dtype.kind in "biuf" and values.ndim
            if not is_numbers or values.shape != (len(given[0]), *array.shape[1:]):
                return False
        return self.min_rows <= len(given[0]) <= self.max_rows

    def _find_arrays(self, data: Any, name: str, warned: set[Labels]) -> list[Any]:
        if self.n_inputs and not is_pair(data):
            return split_table(data, [array.slot for array in self.arrays], name, warned)
        given = []
        for side, keys in zip(data if self.n_inputs else [data], self.keys, strict=True):
            is_ordered = type(side) is dict and len(side) == len(keys) and self._is_in_order(side)
            given += (pick if is_ordered else pick_with_keys)(side, keys, name)
        return given

    @functools.cached_property
    def neighbour_keys(self) -> set[AxisKey]:
        """The arrays, such as a grid of times, that order the rows of others."""
        return {key for part in self.parts for key in part.labelling.keys if key.is_column}

    def _is_in_order(self, arrays: dict[str, Any]) -> bool:
        """Spare each of the simulator's own dicts the search for an order."""
        return all(
            key.values and np.array_equal(arrays.get(key.name, ()), key.array)
            for key in self.neighbour_keys
        )

    def _sharing_rows(self, given: Sequence[Any]) -> list[list[int]]:
        """Gather each input with the arrays that have a row for each of its rows."""
        if not self.n_inputs:
            return []
        if self.is_table:
            return [[0, 1]]
        lengths = lengths_of(given)
        groups: dict[int, list[int]] = {}
        for i, (part, length) in enumerate(zip(self.parts, lengths, strict=True)):
            has_own_order = any(key.axis == 0 for key in part.labelling.keys)
            if length > 1 and length in lengths[: self.n_inputs] and not has_own_order:
                groups.setdefault(length, []).append(i)
        return list(groups.values())

    def _turned(self, datasets: Any) -> Any:
        """Let named dimensions show which axis runs over the data sets."""
        labellings = {loosely(array.key): array.part.labelling for array in self.arrays}

        def turned(key: Any, values: Any) -> Any:
            return labellings.get(loosely(str(key)), Labelling()).turned(values, stacked=True)

        if isinstance(datasets, Mapping):
            return {key: turned(key, values) for key, values in datasets.items()}
        return turned("", datasets)

    def _stack_at_once(self, datasets: Any, name: str, warned: set[Labels]) -> Stack:
        values = self.parts[0].ordered(datasets, name, warned, stacked=True)
        tables: Array = values.reshape(values.shape + (1,) * (3 - values.ndim))
        low, high = (1, np.inf) if self.unchecked else self.allowed_lengths(0)
        fits = tables.shape[2:] == (self.width,) and low <= tables.shape[1] <= high
        if values.ndim == 0 or not fits:
            raise ShapeError(
                f"{name} has shape {values.shape}, but needs a leading axis over data sets of "
                f"shape {self.describe()}."
            )
        return Stack(tables.reshape(-1, self.width), np.full(len(tables), tables.shape[1]))

    # Packed data sets

    @functools.cached_property
    def width(self) -> int:
        """The number of columns of a packed data set."""
        return sum(part.width for part in self.parts) if self.is_table else 1

    @property
    def batch_size(self) -> int:
        """How many data sets to hold at once."""
        n_values = self.n_values(self.max_rows)
        if self.is_table:
            return max(_VALUES_PER_BATCH // n_values, 1)
        return int(np.clip(_VALUES_PER_BATCH // (n_values + 1), 1, _MAX_BATCH_OF_COLUMNS))

    def blank(self, sizes: Array, n_rows: int) -> Batch:
        """Make room for data sets of these sizes, up to ``n_rows``. Columns get just a header."""
        if not self.is_table:
            return Batch(np.zeros((len(sizes), 1 + len(self.arrays), 1)), np.zeros_like(sizes))
        allocate = np.zeros if sizes.min(initial=n_rows) < n_rows else np.empty
        return Batch(allocate((len(sizes), n_rows, self.width)), sizes.copy())

    def join(self, values: Sequence[Array], name: str) -> Array:
        """Check that the arrays of one data set agree on its size, and pack them."""
        n_rows, sizes = [], set()
        for array, own in zip(self.arrays, values, strict=True):
            n_rows.append(own.size // array.part.width)
            if array.length == "size":
                sizes.add(n_rows[-1] // array.rows_per_step)
        if len(sizes) > 1:
            raise self.unequal_lengths(name, sizes)
        if self.is_table:
            return np.column_stack(values)
        header = [max(sizes, default=self.max_rows), *n_rows]
        return np.concatenate([header, *(own.ravel() for own in values)])[:, None]

    def unequal_lengths(self, name: str, lengths: Iterable[int]) -> ShapeError:
        """Make the error for arrays that must be of one length."""
        return ShapeError(
            f"{name} has arrays of {sorted(lengths)} rows, but the model's data sets have shape "
            f"{self.describe()}."
        )

    def split(self, packed: Array) -> list[Array]:
        """Return the table of each array of one data set."""
        if self.is_table:
            k = self.n_input_columns
            return [packed[:, :k], packed[:, k:]] if k else [packed]
        spans = itertools.pairwise(self._edges(self._header(packed[None]))[0])
        return [
            packed[start:stop].reshape(-1, part.width)
            for part, (start, stop) in zip(self.parts, spans, strict=True)
        ]

    def split_stack(self, stack: Stack) -> list[Stack]:
        """Return the tables of each array, over many data sets."""
        if self.is_table:
            return [Stack(rows, stack.lengths) for rows in self.split(stack.rows)]
        n_rows = self._header(stack.rows[stack.starts[:, None] + np.arange(1 + len(self.arrays))])
        starts, stacks = stack.starts[:, None] + self._edges(n_rows), []
        for i, part in enumerate(self.parts):
            counts = n_rows[:, i] * part.width
            shifts = starts[:, i] - (counts.cumsum() - counts)
            values = stack.rows[np.arange(counts.sum()) + shifts.repeat(counts)]
            stacks.append(Stack(values.reshape(-1, part.width), n_rows[:, i]))
        return stacks

    def join_stacks(self, stacks: Sequence[Stack], name: str) -> Stack:
        """Undo `split_stack`."""
        if self.is_table:
            return Stack(np.hstack([stack.rows for stack in stacks]), stacks[0].lengths)
        datasets = ([stack[i] for stack in stacks] for i in range(len(stacks[0])))
        return Stack.of([self.join(tables, name) for tables in datasets], 1)

    def split_batch(self, batch: Batch, places: Iterable[int]) -> dict[int, Batch]:
        """Return the tables of some arrays. A length of 0 is an empty array, or a failure."""
        if self.is_table:
            tables = np.split(batch.values, [self.n_input_columns] * self.n_inputs, axis=2)
            return {i: Batch(tables[i], batch.lengths) for i in places}
        headers = batch.values[:, : 1 + len(self.arrays)]
        n_rows = self._header(np.where(batch.lengths[:, None, None] > 0, headers, 0))
        edges = self._edges(n_rows)
        return {i: _gather(batch, edges[:, i], n_rows[:, i], self.parts[i].width) for i in places}

    def pooled_outputs(self, batch: Batch) -> Batch:
        """Put all the outputs of each data set in one column, row by row."""
        if self.is_table:
            n, n_rows, k = len(batch.values), batch.values.shape[1], self.parts[-1].width
            return Batch(batch.values[..., -k:].reshape(n, n_rows * k, 1), batch.lengths * k)
        starts, stops = self._edges(self._header(batch.values))[:, [self.n_inputs, -1]].T
        return _gather(batch, starts, stops - starts, 1)

    def outputs(self, batch: Batch) -> Array:
        """Mark the values that the simulator gave."""
        rows = np.arange(batch.values.shape[1])
        if self.is_table:
            is_output = np.arange(self.width) >= self.n_input_columns
            return (rows < batch.lengths[:, None])[..., None] & is_output
        edges = self._edges(self._header(batch.values))
        return ((edges[:, [self.n_inputs]] <= rows) & (rows < edges[:, -1:]))[..., None]

    def inputs_of(self, packed: Array) -> Array:
        """Return the values of one data set's inputs, end to end."""
        return np.concatenate([[], *self.split(packed)[: self.n_inputs]], axis=None)

    def length_of(self, packed: Array) -> int:
        """Return the size of one data set."""
        return len(packed) if self.is_table else int(packed[0, 0])

    def sizes(self, batch: Batch) -> Array:
        """Return the size of each data set."""
        return batch.lengths if self.is_table else batch.values[:, 0, 0]

    def _header(self, columns: Array) -> Array:
        """Read the ``(n, arrays)`` numbers of rows off ``(n, length, 1)`` packed columns."""
        return columns[:, 1 : 1 + len(self.arrays), 0].astype(int)

    def _edges(self, n_rows: Array) -> Array:
        """Return where each array starts in its column, and where the last ends."""
        counts = n_rows * [part.width for part in self.parts]
        return np.column_stack([np.full(len(counts), 1 + len(self.arrays)), counts]).cumsum(axis=1)


def _by_key(keys: Labels, values: Sequence[Any]) -> Any:
    """Return the leading values in a dict, or the first alone if it has no key."""
    return dict(zip(keys, values, strict=False)) if keys[0] else values[0]


def _gather(batch: Batch, starts: Array, n_rows: Array, width: int) -> Batch:
    """Cut a table out of each packed column, and pad them with zeros."""
    longest = n_rows.max(initial=1)
    steps = np.arange(longest * width)
    places = np.minimum(starts[:, None] + steps, batch.values.shape[1] - 1)
    values = np.take_along_axis(batch.values[..., 0], places, axis=1)
    values[steps >= width * n_rows[:, None]] = 0
    return Batch(values.reshape(len(values), longest, width), n_rows)
