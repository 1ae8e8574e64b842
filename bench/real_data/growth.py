"""How the time and memory of `fit` grow with the data and with the budget."""

import multiprocessing
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor

from bench.real_data.measure import MAX_MEGABYTES, Run, describe, measure
from bench.real_data.structured import panel
from bench.report import Report
from bench.tasks import quiet_fit

SHAPE = 50, 40


def _warm_run(shape: tuple[int, int], n_simulations: int) -> Run:
    small = panel(*SHAPE)
    quiet_fit(small.model, small.data, min(n_simulations, 1_000), 0)  # Loads the kernels.
    case = small if shape == SHAPE else panel(*shape)
    return {"shape": shape, "n_simulations": n_simulations} | measure(case, n_simulations, 0)


def _in_fresh_process(shape: tuple[int, int], n_simulations: int) -> Run:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        run = pool.submit(_warm_run, shape, n_simulations).result()
    print(f"{shape[0]} × {shape[1]}, {n_simulations:,} simulations: {describe(run)}", flush=True)
    return run


def growth(report: Report, options: Namespace) -> list[Run]:
    """Fit panels of several sizes, one at a time."""
    budget = options.simulations
    _in_fresh_process(SHAPE, budget)  # Compiling would raise the base's time and peak.
    runs = {
        "base": _in_fresh_process(SHAPE, budget),
        "ten times the values": _in_fresh_process((10 * SHAPE[0], SHAPE[1]), budget),
        "ten times the budget": _in_fresh_process(SHAPE, 10 * budget),
        # At the usual budget these raw outputs take 4 GB, so they cannot all stay in memory.
        "a million values": _in_fresh_process((1_000, 1_000), max(budget // 20, 100)),
    }
    for label, run in runs.items():
        figures = [run[key] for key in ("cpu_seconds", "peak_megabytes", "shift", "width")]
        report.show(f"{label}: CPU s, peak MB, shift, width", figures)
    for label in "ten times the values", "ten times the budget":
        ratios = [runs[label][key] / runs["base"][key] for key in ("cpu_seconds", "peak_megabytes")]
        report.check(f"{label}: growth of time and of memory", ratios, high=12)
    report.check("peak MB", max(run["peak_megabytes"] for run in runs.values()), high=MAX_MEGABYTES)
    n_raised = sum(run["shift"] == float("inf") for run in runs.values())
    report.check("runs that gave no answer", n_raised, high=0)
    return list(runs.values())
