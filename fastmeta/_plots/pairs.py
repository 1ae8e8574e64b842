"""A corner plot of joint draws."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmeta._extras import import_extra
from fastmeta._typing import Array

MAX_PARAMETERS = 12
_BINS = 36


def plot_pairs(names: Sequence[str], draws: Array, axes: Any) -> Any:
    """Draw the margins of ``(n, k)`` draws on the diagonal, and each pair's cloud under it."""
    k = len(names)
    if axes is None:
        side = float(np.clip(1.5 * k, 3.6, 13))
        figure = import_extra("matplotlib.pyplot", "plot").figure(figsize=(side, side))
        margin = 0.75 / side
        spacing = {"left": margin, "bottom": margin, "right": 0.98, "top": 0.98}
        axes = figure.subplots(
            k, k, squeeze=False, gridspec_kw={**spacing, "wspace": 0.08, "hspace": 0.08}
        )
    if np.size(axes) != k * k:
        raise ValueError(f"This plot needs {k} by {k} axes, but got {np.size(axes)}.")
    axes, whole = np.reshape(axes, (k, k)), ~np.any(draws % 1, axis=0)
    draws = draws + whole * np.random.default_rng(0).uniform(-0.3, 0.3, draws.shape)
    low, high = np.quantile(draws, [0.001, 0.999], axis=0)
    room = np.where(high > low, 0.05 * (high - low), 0.5)
    views = np.column_stack([low - room, high + room])
    for (i, j), ax in np.ndenumerate(axes):
        ax.set_visible(j <= i)
        if j > i:
            continue
        if i == j:
            ax.stairs(*np.histogram(draws[:, j], _BINS, views[j]), color="C0", fill=True, alpha=0.8)
            ax.set_yticks([])
        else:
            ax.scatter(draws[:, j], draws[:, i], 3, "C0", alpha=0.15, lw=0, rasterized=True)
            ax.set_ylim(views[i])
        ax.set_xlim(views[j])
        ax.locator_params(axis="x" if i == j else "both", nbins=3)
        ax.tick_params(labelbottom=i == k - 1, labelleft=j == 0 < i, labelsize="small")
        if i == k - 1:
            ax.set_xlabel(names[j], parse_math=False, usetex=False)
        if j == 0 < i:
            ax.set_ylabel(names[i], parse_math=False, usetex=False)
    return axes
