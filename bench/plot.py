"""The README's plots: of its example, and of accuracy against simulations."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from bench.accuracy import joint, sbibm
from bench.report import read
from bench.timing.first_run import ROOT, readme_example

# The best of the paper's eight methods with 100,000 simulations, in the order of `sbibm.PUBLISHED`.
BEST_WITH_MOST = 0.512, 0.539, 0.582, 0.727, 0.534, 0.700, 0.505, 0.507, 0.524, 0.535
BUDGETS = *sbibm.MEAN_TARGETS, 100_000


def plot_example(path: Path) -> None:
    exec(readme_example(ROOT), example := {})
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    series, *others = figure.subplots(1, 4, width_ratios=[5, 2, 2, 2])
    series.plot(np.arange(1900, 2007), example["counts"], "k.-", lw=0.5, ms=4)
    series.set(title="earthquakes in each year", ylim=0)
    example["estimate"].plot(others)
    others[-1].get_legend().remove()  # It would cover that panel's posterior.
    entries = others[-1].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower right", ncols=3, frameon=False, fontsize="small")
    figure.savefig(path, dpi=100)


def plot_accuracy(path: Path) -> None:
    best = np.column_stack([list(sbibm.PUBLISHED.values()), BEST_WITH_MOST]).mean(axis=0)
    fits = [sbibm.means(read("sbibm"), n).mean() for n in sbibm.MEAN_TARGETS]
    density = np.mean([run["c2st"] for run in read("joint") if run["method"] == "density"])
    npe = np.mean(list(joint.PUBLISHED.values()))
    figure = Figure(figsize=(7.5, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(BUDGETS, best, "o-", color="0.45", label="Best of eight methods, 2021")
    later = np.nanmean(list(sbibm.LATER.values()), axis=0)
    axes.plot(
        BUDGETS[:2], later, "o--", color="0.45", label="Best later results (9 tasks at 10,000)"
    )
    axes.plot(BUDGETS[:2], fits, "o-", color="C0", label="fastmeta's fit")
    axes.plot(BUDGETS[2], npe, "s", color="0.45", label="Published NPE, for any data set")
    axes.plot(BUDGETS[2], density, "s", color="C0", label='fastmeta\'s "density", for any data set')
    axes.set(xscale="log", ylim=(0.5, 0.85), xlabel="Simulations")
    axes.set(ylabel="Mean C2ST on sbibm (0.5 is exact)")
    axes.set_xticks(BUDGETS, [f"{n:,}" for n in BUDGETS])
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(ncols=2, loc="upper right")
    figure.savefig(path, dpi=110)
