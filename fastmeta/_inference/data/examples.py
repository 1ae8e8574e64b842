"""Learning a layout from data sets that were simulated elsewhere."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fastmeta._base.containers import as_array
from fastmeta._inference.data.counts import with_counts
from fastmeta._inference.data.layout import Layout, Part, is_block
from fastmeta._inference.data.named import AnyLayout, NamedLayout, is_table, unstack
from fastmeta._inference.data.stack import Stack

_EXAMPLES_FOR_LABELS = 200


def read_datasets(data: Any, n: int) -> tuple[AnyLayout, Stack]:
    """Read n data sets. Tables whose lengths differ, if none is empty, are of a range of sizes."""
    block = is_block(data) and not isinstance(data, Mapping)
    datasets = as_array(data) if block else unstack(data, "data")
    if len(datasets) != n:
        raise ValueError(f"theta has {n:,} rows, but data has {len(datasets):,} data sets.")
    layout: AnyLayout
    if all(map(is_table, datasets[:1] if block else datasets)):
        part = part_of_datasets(data, "data")
        layout = Layout((part,), 1, 2**62, "(n,)" if part.ndim == 1 else f"(n, {part.width})")
        stack = layout.stack(data if block else datasets, "data")
        layout = replace(
            layout, min_rows=int(stack.lengths.min()), max_rows=int(stack.lengths.max()), shown=""
        )
    else:
        datasets = unstack(data, "data") if block else datasets
        layout = NamedLayout.of(list(datasets), "data")
        stack = layout.stack(datasets, "data")
    return with_counts(layout, stack), stack


def part_of_datasets(data: Any, name: str) -> Part:
    """Describe tables that are given along a leading axis, or one by one."""
    if is_block(data):
        return Part.learn([data], name, stacked=True)
    return Part.learn(_spread(list(data)), f"{name}[0]")


def parts_of_pairs(pairs: Sequence[Any], name: str) -> tuple[Part, Part]:
    """Describe inputs and targets that have a row for each observation."""
    inputs, targets = zip(*_spread(pairs), strict=True)
    return (
        Part.learn(inputs, name, paired=True, is_input=True),
        Part.learn(targets, name, paired=True),
    )


def _spread(datasets: Sequence[Any]) -> Sequence[Any]:
    """Take examples from all over a design, which may be sorted."""
    return datasets[:: -(-len(datasets) // _EXAMPLES_FOR_LABELS)]
