"""The probabilities of some models, and how often each is taken for another."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmeta._plots.axes import panels
from fastmeta._typing import Array


def plot_comparison(
    names: Sequence[str], probability: Array, prior: Array, confusion: Array, axes: Any
) -> Any:
    """Draw ``(k,)`` probabilities as bars, and the ``(k, k)`` confusion as a grid."""
    bars, grid = axes = panels(axes, 2)
    places, as_text = np.arange(len(names)), {"parse_math": False, "usetex": False}
    bars.barh(places, probability, color="C0")
    bars.plot(prior, places, "|", color="black", markersize=14, label="prior")
    bars.set(xlim=(0, 1), ylim=(len(names) - 0.5, -0.5), xlabel="probability")
    bars.legend(frameon=False, fontsize="small")
    grid.imshow(confusion, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (i, j), share in np.ndenumerate(confusion):
        colour = "white" if share > 0.6 else "black"
        grid.text(j, i, f"{share:.0%}", ha="center", va="center", color=colour)
    grid.set(xlabel="taken for", ylabel="simulated from")
    grid.set_xticks(places, names, rotation=30, ha="right", **as_text)
    for ax in axes:
        ax.set_yticks(places, names, **as_text)
    return axes
