"""Which outputs are counts, and naming an observed value that no count could have."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmeta._base.errors import MisfitWarning, warn
from fastmeta._base.keys import written
from fastmeta._inference.data.layout import ANY, COUNT, WHOLE, Part
from fastmeta._inference.data.named import AnyLayout, NamedLayout
from fastmeta._inference.data.stack import Stack
from fastmeta._typing import Array

_MAX_SUMMARIES = 24  # A list this short may mix counts with other numbers, so each is judged alone.


class _Output(NamedTuple):
    """One of the simulator's arrays, in many data sets."""

    place: int  # Among the layout's parts.
    part: Part
    stack: Stack
    by_row: bool  # Whether its slots are its rows, or else its columns.

    @property
    def slots(self) -> Array:
        """Its values, with a column for each slot."""
        rows = self.stack.rows
        return rows.reshape(len(self.stack), -1) if self.by_row else rows


def with_counts(layout: AnyLayout, simulated: Stack, *, hopeful: bool = False) -> AnyLayout:
    """Record what these simulations show. ``hopeful`` also passes values that never varied."""
    marks = [part.counts for part in layout.parts]
    for output in _outputs(layout, simulated):
        part, values = output.part, output.slots
        seen = np.isfinite(values)
        low, high = (
            np.min(values, 0, initial=np.inf, where=seen),
            np.max(values, 0, initial=-np.inf, where=seen),
        )
        # A float that has always been 0, or so large that it has no fraction, shows nothing.
        is_whole = np.all(values == np.round(values), axis=0, where=seen)
        shown = (low < high) & (low < 2**50) | (hopeful or part.dtype != "float64")
        if output.by_row and is_whole.all() and shown.any():
            shown[:] = True
        codings = {own.name for own in part.labelling.codings}
        shown &= [name not in codings for name in part.columns or [""]]
        levels = np.where(is_whole & shown, np.where(low >= 0, COUNT, WHOLE), ANY)
        marks[output.place] = tuple(levels.tolist()) * bool(levels.any())
    return marked(layout, marks)


def marked(layout: AnyLayout, marks: Sequence[Sequence[int]]) -> AnyLayout:
    """Give each part of a layout its ``counts``."""
    parts = [replace(x, counts=tuple(own)) for x, own in zip(layout.parts, marks, strict=True)]
    if not isinstance(layout, NamedLayout):
        return replace(layout, parts=tuple(parts))
    arrays = (replace(x, part=part) for x, part in zip(layout.arrays, parts, strict=True))
    return replace(layout, arrays=tuple(arrays))


def has_counts(layout: AnyLayout) -> bool:
    """Tell whether any output is known to be whole."""
    return any(part.counts for part in layout.parts)


def least_counts(layout: AnyLayout, simulated: Stack) -> Array:
    """Return the least of each data set's counts."""
    least = np.full(len(simulated), np.inf)
    for output in _outputs(layout, simulated):
        if output.part.counts:
            values = np.where(np.equal(output.part.counts, COUNT), output.slots, np.inf)
            owners = np.arange(len(simulated)).repeat(1 if output.by_row else output.stack.lengths)
            np.fmin.at(least, owners, np.fmin.reduce(values, axis=1))
    return least


def non_counts(layout: AnyLayout, stack: Stack, many: bool) -> Iterator[str]:
    """Describe the first such value in each array that has one."""
    for output in _outputs(layout, stack) if has_counts(layout) and len(stack) else ():
        if not (counts := output.part.counts):
            continue
        values, levels = output.stack.rows, np.array(counts)
        if output.by_row:
            # An estimator may take other lengths, once rows with NaN are left out.
            same = (output.stack.lengths == len(levels)).all()
            levels = np.tile(levels, len(stack))[:, None] if same else levels.min(keepdims=True)
        with np.errstate(invalid="ignore"):
            faults = (levels != ANY) & (values % 1 > 0) | (levels == COUNT) & (values < 0)
        if n_faults := np.count_nonzero(faults):
            row, column = np.argwhere(faults)[0].tolist()
            i = int(output.stack.starts.searchsorted(row, "right")) - 1
            place = _place(layout, output, row - int(output.stack.starts[i]), column)
            from_zero = np.broadcast_to(levels, values.shape)[row, column] == COUNT
            name = f"datasets[{i}]" if many else "data"
            value = repr(float(values[row, column])).removesuffix(".0")
            more = f" (the first of {n_faults:,} such values)" * bool(n_faults > 1)
            yield (
                f"{name}{place} is {value}{more}, where every simulation that was looked at gave "
                f"whole numbers{' from 0' * bool(from_zero)}."
            )


def warn_of_non_counts(layout: AnyLayout, stack: Stack, many: bool) -> None:
    """Only warn, since a simulation that gives such a value may merely be rare."""
    for problem in non_counts(layout, stack, many):
        warn(
            f"{problem} If it marks a missing value, write NaN. If the data were averaged or "
            "scaled, do the same in the simulator. Otherwise the estimate may mean nothing.",
            MisfitWarning,
        )


def _outputs(layout: AnyLayout, stack: Stack) -> Iterator[_Output]:
    if not isinstance(layout, NamedLayout):
        part, own = layout.parts[-1], Stack(stack.rows[:, layout.n_inputs :], stack.lengths)
        is_list = part.ndim == 1 and not layout.n_inputs and not layout.sized
        yield _Output(len(layout.parts) - 1, part, own, _by_row(part, is_list, layout.max_rows))
        return
    k = len(layout.arrays)
    header = stack.rows[stack.starts[:, None] + np.arange(1 + k)]
    edges = stack.starts[:, None] + layout.edges(header)
    for i, array in list(enumerate(layout.arrays))[layout.n_inputs :]:
        sizes = edges[:, i + 1] - edges[:, i]
        places = np.arange(sizes.sum()) + (edges[:, i] - sizes.cumsum() + sizes).repeat(sizes)
        own = Stack(stack.rows[places].reshape(-1, array.part.width), sizes // array.part.width)
        is_list = len(array.shape) == 1 and array.length == "fixed"
        yield _Output(i, array.part, own, _by_row(array.part, is_list, array.rows(1)))


def _by_row(part: Part, is_list: bool, n_rows: int) -> bool:
    return len(part.counts) != part.width if part.counts else is_list and n_rows <= _MAX_SUMMARIES


def _place(layout: AnyLayout, output: _Output, row: int, column: int) -> str:
    """Write where a value is, in the simulator's order, and by its labels where it has any."""
    part, key, index = output.part, "", [row, column][: output.part.ndim]
    if isinstance(layout, NamedLayout):
        key, rest = layout.arrays[output.place].key, layout.arrays[output.place].shape[1:]
        row, within = divmod(row * part.width + column, math.prod(rest))
        index = [row, *map(int, np.unravel_index(within, rest))]
    written_index = [repr(x) for x in index]
    if part.columns:
        written_index[-1] = repr(part.columns[column])
    labels = [
        written(own.kind, own.values[row : row + 1])[0]
        for own in part.labelling.keys
        if own.axis == 0 and row < len(own.values)
    ]
    outputs = "'s output" * bool(layout.n_inputs) + f"[{key!r}]" * bool(key)
    return f"{outputs}[{', '.join(written_index)}]" + f", at {' and '.join(labels)}," * bool(labels)
