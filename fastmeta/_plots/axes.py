"""Finding somewhere to draw, and labelling it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmeta._extras import import_extra

_MAX_COLUMNS = 4


def panels(axes: Any, count: int) -> Any:
    """Return ``count`` axes as a flat array: the user's, or a new figure's."""
    if axes is None:
        columns = min(count, _MAX_COLUMNS)
        rows = -(-count // columns)
        size = (3.2 * columns, 2.8 * rows) if count > 1 else (5.6, 3.6)
        figure = import_extra("matplotlib.pyplot", "plot").figure(
            figsize=size, layout="constrained"
        )
        axes = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
    flat = np.ravel(axes)
    if len(flat) != count:
        raise ValueError(f"This plot needs {count} axes, but got {len(flat)}.")
    return flat


def name_panels(axes: Any, names: Sequence[str]) -> None:
    """Title each panel with a user's name, as plain text even if it has dollar signs."""
    for ax, name in zip(axes, names, strict=True):
        ax.set_title(name, parse_math=False, usetex=False)
