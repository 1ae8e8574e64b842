"""The shape of the data sets and their statistics, which every file describes alike."""

from typing import Any

from fastmeta._base.checks import as_count
from fastmeta._inference.data.arrays import NamedArray, Part
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.missing import Missing
from fastmeta._inference.summaries.fixed.binding import join
from fastmeta._inference.summaries.fixed.kinds import Statistics, members_of
from fastmeta._runs.parts import Stored

_MAX_VALUES = 1 << 28  # In one data set, which is 2 GB. A file that claims more is damaged.


def layout_fields(layout: Layout, statistics: Statistics) -> dict[str, Any]:
    """Describe the data sets and their statistics."""
    return {
        "parts": layout.parts if layout.is_table else layout.arrays,
        "rows": (layout.min_rows, layout.max_rows),
        "missing": layout.missing or None,
        "statistics": members_of(statistics),
    }


def read_layout(stored: Stored) -> tuple[Layout, Statistics]:
    """Undo `layout_fields`."""
    parts = tuple(part.read(Part | NamedArray) for part in stored.parts("parts"))
    low, high = (as_count(rows, "rows") for rows in stored["rows"])
    missing = stored.part("missing", Missing) if stored.entry.get("missing") else Missing()
    absurd = f"has data sets of an absurd size: {low} to {high} rows in {len(parts)} parts"
    if parts and all(isinstance(part, NamedArray) for part in parts):
        layout = Layout(parts, low, high, missing)
    else:
        stored.require(len(parts) in (1, 2) and all(isinstance(x, Part) for x in parts), absurd)
        layout = Layout.of_table(parts, low, high, missing)
    inputs_are_first = not any(array.is_input for array in layout.arrays[layout.n_inputs :])
    is_small = layout.n_values(high) <= _MAX_VALUES
    stored.require(inputs_are_first and low <= high and is_small, absurd)
    members = [part.read(Statistics, layout) for part in stored.parts("statistics")]
    return layout, join(members, layout)
