"""Pictures that check a fit: simulations beside the data, recovery, coverage and refinement."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmeta._plots.axes import name_panels, panels
from fastmeta._typing import Array

_MAX_POINTS = 1500


class Curves(NamedTuple):
    """Data and simulations at m places. NaN is a gap."""

    title: str
    x_label: str
    places: Array  # (m,)
    data: Array  # (m,)
    simulations: Array  # (n, m)


def plot_fit(curves: Sequence[Curves], axes: Any) -> Any:
    """Draw the data over the bands of the simulations."""
    axes = panels(axes, len(curves))
    for ax, (_, x_label, x, observed, simulations) in zip(axes, curves, strict=True):
        with warnings.catch_warnings(action="ignore"):  # A place may have nothing but gaps.
            band = np.nanquantile(simulations, [0.05, 0.25, 0.5, 0.75, 0.95], axis=0)
        x, band = (x + np.array([-0.3, 0.3]), band.repeat(2, axis=1)) if len(x) == 1 else (x, band)
        ax.fill_between(
            x, band[0], band[4], color="C0", alpha=0.15, lw=0, label="90% of simulations"
        )
        ax.fill_between(x, band[1], band[3], color="C0", alpha=0.3, lw=0, label="50%")
        ax.plot(x, band[2], color="C0", lw=1)
        x = x if len(observed) > 1 else x.mean()
        ax.plot(
            x, observed, "o", color="black", markersize=4 if len(observed) < 60 else 2, label="data"
        )
        ax.set_xlabel(x_label)
    name_panels(axes, [each.title for each in curves])
    axes[-1].legend(frameon=False, fontsize="small")
    return axes


def plot_recovery(names: Sequence[str], theta: Array, mean: Array, axes: Any) -> Any:
    """Scatter ``(n, p)`` estimates against the truth."""
    axes = panels(axes, len(names))
    for ax, true, estimate in zip(axes, theta[:_MAX_POINTS].T, mean[:_MAX_POINTS].T, strict=True):
        ax.plot(true, estimate, ".", color="C0", markersize=3, alpha=0.4)
        ax.plot(*[[true.min(), true.max()]] * 2, color="black", lw=0.8)
        ax.set_xlabel("true value")
    name_panels(axes, names)
    axes[0].set_ylabel("estimate")
    return axes


def plot_coverage(names: Sequence[str], by_fifth: Array, level: float, n: int, axes: Any) -> Any:
    """Draw ``(p, 5)`` coverages over the band that chance allows for n simulations in all."""
    axes = panels(axes, len(names))
    noise = 2 * np.sqrt(level * (1 - level) / (n / 5))
    for ax, coverage in zip(axes, by_fifth, strict=True):
        ax.axhspan(level - noise, min(level + noise, 1), color="0.9", label="within chance")
        ax.axhline(level, color="black", lw=0.8)
        ax.plot(range(1, 6), coverage, "o-", color="C0")
        ax.set(
            xlabel="fifth of the estimates",
            xticks=range(1, 6),
            ylim=(min(level - 0.15, np.nanmin(by_fifth) - 0.02), 1),
        )
    name_panels(axes, names)
    axes[0].set_ylabel(f"coverage of {100 * level:g}% intervals")
    axes[-1].legend(frameon=False, fontsize="small", loc="lower right")
    return axes


def plot_joint_coverage(ranks: Array, axes: Any) -> Any:
    """Draw the share of ``(n,)`` ranks under each level, over the band that chance allows."""
    axes, levels = panels(axes, 1), np.linspace(0, 1, 101)
    noise = 2 * np.sqrt(levels * (1 - levels) / len(ranks))
    axes[0].fill_between(
        levels, levels - noise, levels + noise, color="0.85", label="within chance"
    )
    axes[0].plot(levels, np.sort(ranks).searchsorted(levels) / len(ranks), color="C0")
    axes[0].set(xlabel="level of the joint regions", ylabel="coverage", xlim=(0, 1), ylim=(0, 1))
    axes[0].legend(frameon=False, fontsize="small", loc="lower right")
    return axes


def plot_rounds(names: Sequence[str], means: Array, intervals: Array, first: int, axes: Any) -> Any:
    """Draw ``(r, p)`` means and ``(r, p, 2)`` intervals, for rounds numbered from ``first``."""
    axes, rounds = panels(axes, len(names)), first + np.arange(len(means))
    for j, ax in enumerate(axes):
        ax.vlines(rounds, *intervals[:, j].T, color="C0", alpha=0.4, lw=4)
        ax.plot(rounds, means[:, j], "o-", color="C0")
        ax.set(xlabel="round", xticks=rounds[:: -(-len(rounds) // 8)])
    name_panels(axes, names)
    axes[0].set_ylabel("mean and 90% interval")
    return axes
