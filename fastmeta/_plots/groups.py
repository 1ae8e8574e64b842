"""The groups of a study, side by side."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmeta._plots.axes import name_panels, panels
from fastmeta._typing import Array

_MAX_LABELS = 40  # More would overlap.


def plot_groups(
    names: Sequence[str], keys: Sequence[str], means: Array, intervals: Array, axes: Any
) -> Any:
    """Draw ``(k, G)`` means with their ``(k, G, 2)`` intervals, from the lowest mean up."""
    axes, places = panels(axes, len(names)), np.arange(len(keys))
    for ax, mean, interval in zip(axes, means, intervals, strict=True):
        order, is_labelled = mean.argsort(kind="stable"), len(keys) <= _MAX_LABELS
        ax.hlines(places, *interval[order].T, color="C0", linewidth=1.5 if is_labelled else 0.3)
        ax.plot(mean[order], places, "o", color="black", markersize=3 if is_labelled else 1)
        if is_labelled:
            ax.set_yticks(places, [keys[i] for i in order], fontsize="x-small", parse_math=False)
        ax.set_ylabel("group" if is_labelled else "rank of the group")
    name_panels(axes, names)
    return axes
