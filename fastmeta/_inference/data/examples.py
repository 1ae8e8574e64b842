"""Learning a layout from examples of its data sets."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fastmeta._base.containers import as_array
from fastmeta._base.errors import ShapeError
from fastmeta._inference.data.arrays import NamedArray, Part
from fastmeta._inference.data.counts import with_counts
from fastmeta._inference.data.finding import (
    is_block,
    is_one_table,
    keyed,
    lengths_of,
    pick_with_keys,
    unstack,
)
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.stack import Stack

_EXAMPLES_FOR_LABELS = 200  # Labels are compared in Python, so a large design gives only a sample.
# Two arrays count as twins once they have shared this many different lengths. Fewer may be chance.
_LENGTHS_TO_TELL_TWINS = 3


def read_datasets(data: Any, n: int) -> tuple[Layout, Stack]:
    """Read n data sets. Tables whose lengths differ, if none is empty, are of a range of sizes."""
    in_one_array = is_block(data) and not isinstance(data, Mapping)
    datasets = as_array(data) if in_one_array else unstack(data, "data")
    if len(datasets) != n:
        raise ValueError(f"theta has {n:,} rows, but data has {len(datasets):,} data sets.")
    if all(map(is_one_table, datasets[:1] if in_one_array else datasets)):
        layout, stack = read_tables(data if in_one_array else datasets, "data")
    else:
        datasets = unstack(data, "data") if in_one_array else datasets
        layout = layout_of_arrays(list(datasets), "data")
        stack = layout.stack(datasets, "data")
    return with_counts(layout, stack), stack


def read_tables(datasets: Any, name: str, *, has_inputs: bool = False) -> tuple[Layout, Stack]:
    """Read tables, or pairs of them, given along a leading axis or in a list."""
    stacked = not has_inputs and is_block(datasets)
    # A design may be sorted, so the examples come from all over it.
    examples = [datasets] if stacked else datasets[:: -(-len(datasets) // _EXAMPLES_FOR_LABELS)]
    parts = parts_of_tables(examples, name, stacked=stacked, has_inputs=has_inputs)
    stack = Layout.of_table(parts, 1, 1).of_any_length().stack(datasets, name)
    return Layout.of_table(parts, int(stack.lengths.min()), int(stack.lengths.max())), stack


def parts_of_tables(
    examples: Sequence[Any], name: str, *, stacked: bool, has_inputs: bool
) -> list[Part]:
    """Describe a table, or inputs and outputs that have a row for each observation."""
    if not has_inputs:
        return [Part.learn(examples, name, stacked=stacked)]
    inputs, outputs = zip(*examples, strict=True)
    return [
        Part.learn(inputs, name, paired=True, is_input=True),
        Part.learn(outputs, name, paired=True),
    ]


def layout_of_arrays(
    datasets: Sequence[Any],
    name: str,
    *,
    sizes: Sequence[int] = (1,),
    has_inputs: bool = False,
    random: Collection[str] = (),
) -> Layout:
    """Describe data sets of any arrays, each with a length of its own.

    ``sizes`` are those that the examples were made at, and must include both ends of a range.
    ``random`` names arrays whose length is already known to change.
    """
    sides = list(zip(*datasets, strict=True)) if has_inputs else [datasets]
    arrays, lengths_of_inputs = [], set()
    first_of_lengths: dict[tuple[int, ...], str] = {}
    for examples in sides:
        is_input = examples is not sides[-1]
        keys = tuple(keyed(examples[0], name))
        by_key = zip(*(pick_with_keys(example, keys, name) for example in examples), strict=True)
        for key, seen in zip(keys, by_key, strict=True):
            lengths = lengths_of(seen)
            if is_input:
                lengths_of_inputs.add(lengths)
            # An output that always has the length of an input has a row for each of its rows.
            paired = lengths in lengths_of_inputs
            array = NamedArray.of(key, is_input, seen, f"{name}[{key!r}]" if key else name, paired)
            if len(set(sizes)) > 1 and lengths == tuple(sizes):
                array = replace(array, length="size")
            elif array.shape and (len(set(lengths)) > 1 or 0 in lengths or array.name in random):
                array = replace(array, length="random", part=replace(array.part, labels=()))
                if len(set(lengths)) >= _LENGTHS_TO_TELL_TWINS:
                    array = replace(array, twin=first_of_lengths.setdefault(lengths, array.name))
            arrays.append(array)
    if all(array.shape[:1] == (0,) for array in arrays if not array.is_input):
        raise ShapeError(f"{name} was empty in all of {len(datasets)} simulations.")
    if min(sizes) < max(sizes) and not any(array.length == "size" for array in arrays):
        raise ShapeError(
            "With a range of sizes, some array must have n rows, so that data show their size. "
            "Otherwise draw the size in inputs=, as one more known value."
        )
    arrays.sort(key=lambda array: (not array.is_input, array.length == "random"))
    return Layout(tuple(arrays), min(sizes), max(sizes))
