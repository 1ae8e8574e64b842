"""The shape of the data sets and their statistics, which every file describes alike."""

from typing import Any

from fastmeta._base.checks import as_count
from fastmeta._inference.data.arrays import NamedArray
from fastmeta._inference.data.layout import Layout, Part
from fastmeta._inference.data.missing import Missing
from fastmeta._inference.data.named import AnyLayout, NamedLayout
from fastmeta._inference.summaries.fixed.binding import join
from fastmeta._inference.summaries.fixed.kinds import Statistics, members_of
from fastmeta._runs.parts import Stored

_MAX_VALUES = 1 << 28  # In one data set.


def layout_fields(layout: AnyLayout, statistics: Statistics) -> dict[str, Any]:
    """Describe the data sets and their statistics."""
    return {
        "parts": layout.arrays if isinstance(layout, NamedLayout) else layout.parts,
        "rows": (layout.min_rows, layout.max_rows),
        "missing": layout.missing or None,
        "statistics": members_of(statistics),
    }


def read_layout(stored: Stored) -> tuple[AnyLayout, Statistics]:
    """Undo `layout_fields`."""
    parts = tuple(part.read(Part | NamedArray) for part in stored.parts("parts"))
    low, high = (as_count(rows, "rows") for rows in stored["rows"])
    missing = stored.part("missing", Missing) if stored.entry.get("missing") else Missing()
    layout: AnyLayout
    if parts and all(isinstance(part, NamedArray) for part in parts):
        layout = NamedLayout(parts, low, high, missing)
        n_values = sum(part.rows(high) * part.part.width for part in parts)
        possible = not any(part.is_input for part in parts[layout.n_inputs :])
    else:
        possible = len(parts) in (1, 2) and all(isinstance(part, Part) for part in parts)
        layout = Layout(parts, low, high, missing=missing)
        n_values = high * layout.width if possible else 0
    stored.require(
        possible and low <= high and n_values <= _MAX_VALUES,
        f"has data sets of an absurd size: {low} to {high} rows in {len(parts)} parts",
    )
    members = [part.read(Statistics, layout) for part in stored.parts("statistics")]
    return layout, join(members, layout)
