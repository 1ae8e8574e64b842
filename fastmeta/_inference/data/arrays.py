"""The arrays of a data set that is not one table: reading each, and learning its shape."""

import contextlib
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmeta._base.checks import as_floats
from fastmeta._base.containers import (
    Labels,
    as_array,
    collected,
    columns_in,
    index_as_columns,
    labels_of,
)
from fastmeta._base.errors import LengthError, ShapeError
from fastmeta._base.keys import Key, WithKeys, key_of, keys_of_index, row_keys_of
from fastmeta._base.labels import find
from fastmeta._inference.data.labelling import Labelling
from fastmeta._inference.data.layout import FOR_OTHER_LENGTHS, Part
from fastmeta._inference.data.pairs import Slot
from fastmeta._typing import Array

LENGTHS = "fixed", "size", "random"
_MAX_ROW_WIDTH = 36  # Wider slices of a 3-D array are cut into rows along their last axis.


@dataclass(frozen=True)
class NamedArray:
    """One array, seen as a table. Its key is empty where it stands alone, in no dict."""

    key: str
    is_input: bool
    shape: tuple[int, ...]  # The first axis is the longest that was seen.
    length: str  # What sets the first axis: one of `LENGTHS`.
    part: Part
    twin: str = ""  # The first array whose random length has always been this one's.

    @classmethod
    def of(
        cls, key: str, is_input: bool, examples: Sequence[Any], name: str, paired: bool
    ) -> "NamedArray":
        """Describe the largest of some examples, as an array of fixed length."""
        examples = sorted(examples, key=lambda each: -as_array(each).size)
        own = Labelling.of(examples, paired=paired, is_input=is_input)
        example = own.numbers_of(examples[0], name, paired=paired)
        shape = as_floats(example, name).shape
        width = math.prod(shape[1:])
        if width == 0:
            raise ShapeError(f"{name} has shape {shape}. Only its first axis may be empty.")
        if len(shape) > 2 or shape[:1] == (0,):
            flat = np.zeros((1, width if width <= _MAX_ROW_WIDTH else shape[-1]))
            example = (flat if len(shape) > 1 else flat[0]).astype(as_array(example).dtype)
        return cls(key, is_input, shape, "fixed", replace(Part.of(example, name), labelling=own))

    @property
    def name(self) -> str:
        """What to call it."""
        return name_of(self.key, self.is_input)

    @property
    def labels(self) -> list[str]:
        """What to call each column of its table."""
        columns = self.part.columns or range(self.part.width)
        return [f"{self.name} {x}" if self.part.width > 1 else self.name for x in columns]

    def rows(self, size: int) -> int:
        """Return the rows of its table at a model's size, or the most seen if they are random."""
        first = size if self.length == "size" else math.prod(self.shape[:1])
        return first * math.prod(self.shape[1:]) // self.part.width

    @property
    def slot(self) -> Slot:
        """The columns of a larger table that would fill it."""
        slot = self.part.slot(self.name, self.is_input)
        is_single = self.length == "fixed" and math.prod(self.shape) == 1
        names = slot.names or (self.key,) * bool(self.key and slot.width == 1)
        return slot._replace(names=names, is_single=is_single)

    def read(self, data: Any, name: str, warned: set[Labels], paired: bool = False) -> Array:
        """Check an array's shape, and return its values in that shape."""
        part, rest = self.part, self.shape[1:]
        values = part.ordered(data, name, warned, ndim=len(self.shape), paired=paired)
        if values.size == 0 and self.length == "random":
            return values.reshape(0, *rest)
        if (
            len(self.shape) <= 2
            and values.shape[1:] == (1,) * (values.ndim - 1)
            and part.width == 1
        ):
            values = values.reshape(-1, *rest)  # A number, a list and a column are all the same.
        if values.shape[1:] != rest or values.ndim == 0 or (not self.shape and len(values) != 1):
            raise ShapeError(self._mismatch(name, data))
        if self.length == "fixed" and len(values) != math.prod(self.shape[:1]):
            advice = part.labelling.disagreement(data, name)
            advice += f" {FOR_OTHER_LENGTHS}" * (self.is_input and bool(self.shape))
            raise LengthError(self._mismatch(name, data) + advice, self.name)
        return values

    def restore(self, values: Array, decoded: bool = False) -> Any:
        """Give flat values the simulator's shape and type, and text and times if ``decoded``."""
        values = self.part.restore(values.reshape(-1, self.part.width)).reshape(-1, *self.shape[1:])
        values = self.part.decode(values) if decoded else values
        return values if self.shape else values.item()

    def describe(self) -> str:
        """Write its shape for a message."""
        first = {"size": "n", "random": "any"}.get(self.length)
        shape = (first, *self.shape[1:]) if first else self.shape
        return str(shape).replace("'", "")

    def _mismatch(self, name: str, data: Any) -> str:
        shape = as_array(data).shape
        return f"{name} has shape {shape}, but the model's has shape {self.describe()}."


def name_of(key: str, is_input: bool) -> str:
    """Name an array, so that an input and an output with one key differ."""
    return f"input {key}".strip() if is_input else key or "data"


def keyed(data: Any, name: str) -> dict[str, Any]:
    """Return the arrays of a dict, or a lone array under the empty key."""
    if not isinstance(data, Mapping):
        return {"": data}
    if not data or not all(isinstance(key, str) and key for key in data):
        raise ShapeError(f"{name} must have names as its keys, but has {list(data)}.")
    return dict(data)


def pick(data: Any, keys: Labels, name: str) -> list[Any]:
    """Find the arrays with these keys, in a dict or among the columns of a table."""
    if keys == ("",):
        return [data]
    data = index_as_columns(data, keys)
    given = tuple(map(str, data)) if isinstance(data, Mapping) else (labels_of(data) or [()])[-1]
    if (places := find(given, keys, name)) is None:
        has = f"the keys {list(given)}" if given else f"the type {type(data).__name__}"
        raise ShapeError(f"{name} must be a dict with the keys {list(keys)}, but has {has}.")
    if isinstance(data, Mapping):
        values = list(data.values())
        return [values[place] for place in places]
    if columns := columns_in(data):
        return [as_array(columns[place][1]) for place in places]
    return [as_array(data, [place])[..., 0] for place in places]


def pick_with_keys(data: Any, keys: Labels, name: str) -> list[Any]:
    """Find arrays as `pick` does. Each is given its neighbours, which may label its rows."""
    arrays = pick(data := collected(data), keys, name)
    if keys == ("",):
        return arrays
    beside = _keys_of_arrays(data) if isinstance(data, Mapping) else row_keys_of(data)
    return [x if isinstance(x, WithKeys) else WithKeys(x, beside) for x in arrays]


def _keys_of_arrays(data: Mapping[str, Any]) -> list[Key]:
    # Those with an index have keys of their own, and may each be in another order.
    lone = {
        key: values
        for key, values in data.items()
        if not isinstance(values, WithKeys) and not any(keys_of_index(values))
    }
    keys = (key_of(key, values) for key, values in lone.items() if _is_column(values))
    return [key for key in keys if key]


def _is_column(values: Any) -> bool:
    with contextlib.suppress(ValueError):  # Data may hold anything under a key that is not wanted.
        return as_array(values).ndim == 1
    return False


def describe_arrays(
    examples: Sequence[Any],
    sizes: Sequence[int],
    is_input: bool,
    random: Collection[str],
    name: str,
    input_lengths: Collection[tuple[int, ...]] = (),
) -> list[NamedArray]:
    """Learn the arrays of examples made at these sizes. ``random`` names some of random length.

    An output that always has the length of an input has a row for each of that input's.
    """
    keys, arrays = tuple(keyed(examples[0], name)), []
    columns = zip(*(pick_with_keys(example, keys, name) for example in examples), strict=True)
    for key, seen in zip(keys, columns, strict=True):
        lengths = lengths_of(seen)
        paired = is_input or lengths in input_lengths
        array = NamedArray.of(key, is_input, seen, f"{name}[{key!r}]" if key else name, paired)
        if len(set(sizes)) > 1 and lengths == tuple(sizes):
            array = replace(array, length="size")
        elif array.shape and (len(set(lengths)) > 1 or 0 in lengths or array.name in random):
            array = replace(array, length="random", part=replace(array.part, labels=()))
        arrays.append(array)
    return arrays


def lengths_of(arrays: Iterable[Any]) -> tuple[int, ...]:
    """Return the first axis of each array, which is 1 for a number."""
    return tuple(len(np.atleast_1d(as_array(each))) for each in arrays)
