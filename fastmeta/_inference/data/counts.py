"""Which outputs are counts, and naming an observed value that no count could have."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from fastmeta._base.errors import MisfitWarning, warn
from fastmeta._base.keys import written
from fastmeta._inference.data.arrays import ANY, COUNT, WHOLE, NamedArray
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.stack import Stack
from fastmeta._typing import Array

# A list this short may be of summaries, and mix counts with other numbers, so each entry is judged
# alone. It is also the most values that "auto" takes raw.
_MAX_SUMMARIES = 24
_TOO_LARGE_FOR_FRACTIONS = 2**50  # A float64 has 52 bits, which leaves at most two for a fraction.


def with_counts(layout: Layout, simulated: Stack, *, hopeful: bool = False) -> Layout:
    """Record what these simulations show. ``hopeful`` also passes values that never varied."""
    marks: list[Sequence[int]] = [()] * layout.n_inputs
    for array, stack, by_row in _outputs(layout, simulated):
        part, values = array.part, _one_column_per_mark(stack, by_row)
        seen = np.isfinite(values)
        low = np.min(values, 0, initial=np.inf, where=seen)
        high = np.max(values, 0, initial=-np.inf, where=seen)
        is_whole = np.all(values == np.round(values), axis=0, where=seen)
        # A float that has always been 0, or so large that it has no fraction, shows nothing.
        is_telling = (low < high) & (low < _TOO_LARGE_FOR_FRACTIONS)
        is_telling |= hopeful or part.dtype != "float64"
        if by_row and is_whole.all() and is_telling.any():
            is_telling[:] = True
        coded = {coding.name for coding in part.labelling.codings}
        is_telling &= [name not in coded for name in part.columns or [""]]
        levels = np.where(is_whole & is_telling, np.where(low >= 0, COUNT, WHOLE), ANY)
        marks.append(levels.tolist() if levels.any() else ())
    return marked(layout, marks)


def marked(layout: Layout, marks: Iterable[Sequence[int]]) -> Layout:
    """Give each part of a layout its ``counts``."""
    pairs = zip(layout.parts, marks, strict=True)
    return layout.with_parts(replace(part, counts=tuple(counts)) for part, counts in pairs)


def has_counts(layout: Layout) -> bool:
    """Tell whether any output is known to be whole."""
    return any(part.counts for part in layout.parts)


def least_counts(layout: Layout, simulated: Stack) -> Array:
    """Return the least of each data set's counts."""
    least = np.full(len(simulated), np.inf)
    for array, stack, by_row in _outputs(layout, simulated):
        if array.part.counts:
            is_count = np.equal(array.part.counts, COUNT)
            values = np.where(is_count, _one_column_per_mark(stack, by_row), np.inf)
            owners = np.arange(len(simulated)).repeat(1 if by_row else stack.lengths)
            np.fmin.at(least, owners, np.fmin.reduce(values, axis=1))
    return least


def non_counts(layout: Layout, observed: Stack, many: bool) -> Iterator[str]:
    """Describe the first such value in each array that has one."""
    if not has_counts(layout) or not len(observed):
        return
    for array, stack, by_row in _outputs(layout, observed):
        if not array.part.counts:
            continue
        values, levels = stack.rows, np.array(array.part.counts)
        if by_row:
            # An estimator may take other lengths, once rows with NaN are left out.
            same = (stack.lengths == len(levels)).all()
            levels = np.tile(levels, len(stack))[:, None] if same else levels.min(keepdims=True)
        with np.errstate(invalid="ignore"):
            faults = (levels != ANY) & (values % 1 > 0) | (levels == COUNT) & (values < 0)
        if n_faults := np.count_nonzero(faults):
            row, column = np.argwhere(faults)[0].tolist()
            i = int(stack.starts.searchsorted(row, "right")) - 1
            name = f"datasets[{i}]" if many else "data"
            side = "'s output" if layout.n_inputs else ""
            place = _place(array, row - int(stack.starts[i]), column)
            value = repr(float(values[row, column])).removesuffix(".0")
            more = f" (the first of {n_faults:,} such values)" if n_faults > 1 else ""
            is_count = np.broadcast_to(levels, values.shape)[row, column] == COUNT
            yield (
                f"{name}{side}{place} is {value}{more}, where every simulation that was looked at "
                f"gave whole numbers{' from 0' if is_count else ''}."
            )


def warn_of_non_counts(layout: Layout, stack: Stack, many: bool) -> None:
    """Only warn, since a simulation that gives such a value may merely be rare."""
    for problem in non_counts(layout, stack, many):
        warn(
            f"{problem} If it marks a missing value, write NaN. If the data were averaged or "
            "scaled, do the same in the simulator. Otherwise the estimate may mean nothing.",
            MisfitWarning,
        )


def _outputs(layout: Layout, datasets: Stack) -> Iterator[tuple[NamedArray, Stack, bool]]:
    """Give each output, its tables, and whether it has a mark for each row and not each column."""
    for array, stack in zip(layout.arrays, layout.split_stack(datasets), strict=True):
        if array.is_input:
            continue
        if array.part.counts:
            yield array, stack, len(array.part.counts) != array.part.width
            continue
        follows_one_size = array.length == "size" and not layout.sized and not layout.n_inputs
        has_one_length = array.length == "fixed" or follows_one_size
        is_short = len(array.shape) == 1 and array.rows(layout.max_rows) <= _MAX_SUMMARIES
        yield array, stack, has_one_length and is_short


def _one_column_per_mark(stack: Stack, by_row: bool) -> Array:
    return stack.rows.reshape(len(stack), -1) if by_row else stack.rows


def _place(array: NamedArray, row: int, column: int) -> str:
    """Write where a value is, in the simulator's order, and by its labels where it has any."""
    part, row_shape = array.part, array.shape[1:]
    step, within = divmod(row * part.width + column, math.prod(row_shape))
    index = [str(x) for x in (step, *np.unravel_index(within, row_shape))]
    if part.columns:
        index[-1] = repr(part.columns[column])
    labels = [
        written(key.kind, key.values[step : step + 1])[0]
        for key in part.labelling.keys
        if key.axis == 0 and step < len(key.values)
    ]
    place = (f"[{array.key!r}]" if array.key else "") + f"[{', '.join(index)}]"
    return f"{place}, at {' and '.join(labels)}," if labels else place
