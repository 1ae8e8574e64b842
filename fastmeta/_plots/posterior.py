"""A posterior against its prior."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmeta._plots.axes import name_panels, panels
from fastmeta._typing import Array


def plot_posterior(
    names: Sequence[str], draws: Array, prior: Array, intervals: Array, level: float, axes: Any
) -> Any:
    """Draw histograms of ``(n, p)`` posterior and prior draws, with ``(p, 2)`` intervals."""
    axes = panels(axes, len(names))
    for ax, posterior, before, interval in zip(axes, draws.T, prior.T, intervals, strict=True):
        low, high = np.quantile(posterior, [0.001, 0.999])
        margin = (high - low) / 2 or 1.0
        view = (
            max(low - margin, min(low, before.min())),
            min(high + margin, max(high, before.max())),
        )
        _density(ax, before, view, 8, color="0.55", label="prior")
        _density(ax, posterior, view, 48, color="C0", fill=True, alpha=0.8, label="posterior")
        ax.axvspan(*interval, color="C0", alpha=0.12, lw=0, label=f"{100 * level:g}% interval")
        ax.set_yticks([])
    name_panels(axes, names)
    axes[0].set_ylabel("density")
    axes[-1].legend(frameon=False, fontsize="small")
    return axes


def _density(ax: Any, values: Array, view: tuple[float, float], bins: int, **style: Any) -> None:
    counts, edges = np.histogram(values, bins, view)
    ax.stairs(counts / len(values) / np.diff(edges), edges, **style)
