"""The form of a simulator's output, before a model's ``noise`` turns it into data."""

import functools
import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastmeta._base.checks import as_floats
from fastmeta._base.containers import as_table, columns_in, is_pandas, is_xarray, library_of
from fastmeta._base.errors import ShapeError
from fastmeta._extras import import_extra
from fastmeta._typing import Array

MAX_VALUES = 20_000  # Every run keeps them all, and every emulated one computes them.


class OutputForm(NamedTuple):
    """One array, a dict of arrays, or a table's columns. An output is kept as one flat row."""

    keys: tuple[str, ...]  # One array alone has none.
    shapes: tuple[tuple[int, ...], ...]
    are_whole: tuple[bool, ...]  # Whether each has a type of whole numbers.
    library: str = ""  # That of a table.
    row_labels: str = ""  # Of pandas, as JSON: a Series' name, and the levels of the index.

    @classmethod
    def of(cls, output: Any, name: str) -> "OutputForm":
        """Describe an example, or raise ValueError if `restore` could not make it again."""
        arrays, is_dict = _arrays_in(output), isinstance(output, Mapping)
        if is_xarray(output) or (
            is_dict and any(is_pandas(x) or is_xarray(x) for x in arrays.values())
        ):
            raise ShapeError(f"{name} must be an array, a dict of plain arrays, or one table.")
        is_frame = is_pandas(output) and output.ndim == 2
        if not all(isinstance(key, str) for key in arrays) or (is_frame and "" in arrays):
            raise ShapeError(f"{name} must have names that are text.")
        form = cls(
            tuple(filter(None, arrays)),
            tuple(x.shape for x in _as_numbers(arrays, name).values()),
            tuple(np.asarray(x).dtype.kind in "biu" for x in arrays.values()),
            "" if is_dict else library_of(output),
            _index_as_text(output) if is_pandas(output) else "",
        )
        if not 0 < form.width <= MAX_VALUES:
            raise ShapeError(f"{name} has {form.width:,} values, and may have 1 to {MAX_VALUES:,}.")
        return form

    @property
    def width(self) -> int:
        """The number of values."""
        return sum(map(math.prod, self.shapes))

    def flat(self, output: Any, name: str) -> Array:
        """Check an output, and lay its values end to end."""
        if self.row_labels and is_pandas(output):
            output = _in_order(output, _read_index(self.row_labels)[1], name)
        found = _as_numbers(_arrays_in(output), name)
        wanted = dict(zip(self.keys or ("",), self.shapes, strict=True))
        if (shapes := {key: x.shape for key, x in found.items()}) != wanted:
            raise ShapeError(
                f"{name} has shape {shapes.get('', shapes)}, but the first had "
                f"{wanted.get('', wanted)}. With noise=, every output must have the same shape."
            )
        return np.concatenate([found[key] for key in wanted], axis=None)

    def restore(self, row: Array) -> Any:
        """Undo `flat`."""
        arrays, start = [], 0
        for shape, is_whole in zip(self.shapes, self.are_whole, strict=True):
            values = row[start : (start := start + math.prod(shape))].reshape(shape)
            arrays.append((np.rint(values).astype(np.int64) if is_whole else values.copy())[()])
        output: Any = dict(zip(self.keys, arrays, strict=True)) if self.keys else arrays[0]
        if self.row_labels:
            pandas, (name, index) = import_extra("pandas", "pandas"), _read_index(self.row_labels)
            return (
                pandas.DataFrame(output, index)
                if self.keys
                else pandas.Series(output, index, name=name)
            )
        if self.library:
            types = [(key, x.dtype) for key, x in output.items()]
            return as_table(np.rec.fromarrays(arrays, dtype=types), self.keys, self.library)
        return output

    def restore_batch(self, rows: Array) -> Any:
        """Undo `flat` for ``(n, m)`` rows, as a batched simulator would give them."""
        outputs = [self.restore(row) for row in rows]
        return {key: np.array([x[key] for x in outputs]) for key in self.keys} or np.array(outputs)

    def suited_to(self, rows: Array) -> "OutputForm":
        """Take as whole only the arrays that are so in all of these outputs too."""
        arrays = np.hsplit(rows, np.cumsum(list(map(math.prod, self.shapes)))[:-1])
        pairs = zip(self.are_whole, arrays, strict=True)
        return self._replace(
            are_whole=tuple(is_whole and not (x % 1).any() for is_whole, x in pairs)
        )


def _arrays_in(output: Any) -> dict[Any, Any]:
    if isinstance(output, Mapping):
        return dict(output)
    return dict(columns_in(output)) if library_of(output) else {"": output}


def _as_numbers(arrays: dict[Any, Any], name: str) -> dict[Any, Array]:
    return {key: as_floats(x, f"{name}, in {key!r}," if key else name) for key, x in arrays.items()}


def _index_as_text(output: Any) -> str:
    levels = map(output.index.get_level_values, range(output.index.nlevels))
    name = output.name if output.ndim == 1 else None
    return json.dumps([name, [(x.name, str(x.dtype), x.tolist()) for x in levels]], default=str)


@functools.lru_cache(maxsize=4)
def _read_index(text: str) -> tuple[Any, Any]:
    pandas, (name, levels) = import_extra("pandas", "pandas"), json.loads(text)
    own = [pandas.Index(values, name=title).astype(dtype) for title, dtype, values in levels]
    return name, pandas.MultiIndex.from_arrays(own) if len(own) > 1 else own[0]


def _in_order(output: Any, index: Any, name: str) -> Any:
    if len(output) != len(index) or list(output.index) == list(index):
        return output
    if not (output.index.is_unique and index.is_unique and set(index) == set(output.index)):
        raise ShapeError(f"{name} has another index than the first output.")
    return output.reindex(index)
