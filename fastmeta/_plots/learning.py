"""Learning curves: the theory's APP, and a forecast with its band."""

from typing import Any

import numpy as np

from fastmeta._plots.axes import panels
from fastmeta._typing import Array


def plot_app(
    sizes: Array, app: Array, ess: Array, min_ess: int, label: str | None, axes: Any
) -> Any:
    """Draw the APP and its effective sample size against sorted sizes, on two axes."""
    left, right = axes = panels(axes, 2)
    marker = "o" if len(sizes) < 12 else ""
    (line,) = left.plot(sizes, np.where(ess >= min_ess, app, np.nan), marker=marker, label=label)
    style = {"color": line.get_color(), "marker": marker}
    left.plot(sizes, app, linestyle=":", markerfacecolor="none", **style)
    left.set(xlabel="training samples", ylabel="average prediction probability")
    right.plot(sizes, ess, **style)
    right.axhline(min_ess, color="0.6", linewidth=0.8, linestyle=":")
    right.set(xlabel="training samples", ylabel="effective number of nets", yscale="log")
    if label is not None:
        left.legend(frameon=False, fontsize="small")
    return axes


def plot_forecast(
    measured: tuple[Array, Array],
    curve: tuple[Array, Array, Array],
    level: float,
    limit: float,
    pilot_size: int,
    error_name: str,
    ax: Any,
) -> Any:
    """Draw measured (sizes, errors), and a forecast's (sizes, errors, ``(n, 2)`` band)."""
    (ax,) = panels(ax, 1)
    sizes, errors, band = curve
    (line,) = ax.plot(sizes, errors, label="forecast")
    color = line.get_color()
    ax.fill_between(sizes, *band.T, color=color, alpha=0.2, lw=0, label=f"{100 * level:g}% band")
    ax.plot(*measured, "o", color=color, markersize=4, label="measured on the pilot")
    ax.axhline(limit, color=color, linewidth=0.8, linestyle="--", label="limit")
    ax.axvline(pilot_size, color="0.6", linewidth=0.8, linestyle=":", label="pilot size")
    ax.set(xlabel="training samples", ylabel=error_name, xscale="log")
    ax.legend(frameon=False, fontsize="small")
    return ax
