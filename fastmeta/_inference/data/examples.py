"""Learning a layout from data sets that were simulated elsewhere."""

from collections.abc import Mapping
from typing import Any

from fastmeta._base.checks import as_floats
from fastmeta._inference.data.layout import Layout, Part, is_block
from fastmeta._inference.data.named import AnyLayout, NamedLayout, is_table, unstack
from fastmeta._inference.data.stack import Stack


def read_datasets(data: Any, n: int) -> tuple[AnyLayout, Stack]:
    """Read n data sets. Tables whose lengths differ, if none is empty, are of a range of sizes."""
    block = is_block(data) and not isinstance(data, Mapping)
    datasets = as_floats(data, "data") if block else unstack(data, "data")
    if len(datasets) != n:
        raise ValueError(f"theta has {n:,} rows, but data has {len(datasets):,} data sets.")
    if not all(map(is_table, datasets[:1] if block else datasets)):
        layout = NamedLayout.of(list(datasets), "data")
        return layout, layout.stack(datasets, "data")
    part = Part.of(data, "data", stacked=True) if block else Part.of(datasets[0], "data[0]")
    any_length = Layout((part,), 1, 2**62, "(n,)" if part.ndim == 1 else f"(n, {part.width})")
    stack = any_length.stack(datasets, "data")
    return Layout((part,), int(stack.lengths.min()), int(stack.lengths.max())), stack
