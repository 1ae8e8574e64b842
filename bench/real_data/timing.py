"""The time of `fit` on real data: beside its peers, on more cores, and with many parameters.

Our fits come first, while JAX has no threads whose time would count against them.
"""

import time
from argparse import Namespace

import numba
import numpy as np
from scipy.stats import gmean

from bench.real_data.catalogue import load
from bench.real_data.measure import MAX_MEGABYTES, Run, measure
from bench.report import Report, on_every_core

CASES = "kidiq", "garch", "lynx_hare", "hmm", "sleep"
REGRESSIONS = "regression_100", "regression_300", "noisy_regression_100", "logistic_50"
PEER_SECONDS = 1800
_FLOWS_OVER_OURS = 40
_BUDGETS = {"sleep": 4} | dict.fromkeys(REGRESSIONS, 2)  # Times the usual one.
_SIMULATIONS_TO_WARM_UP = 3000


def _ours(name: str, options: Namespace, n_threads: int = 1, n_seeds: int = 3) -> Run:
    """Return the medians of warm fits."""
    numba.set_num_threads(n_threads)
    case, runs = load(name, options.data), []
    if name not in REGRESSIONS[1:]:
        measure(case, _SIMULATIONS_TO_WARM_UP, 0)
    for seed in range(options.seeds or n_seeds):
        start = time.perf_counter()
        run = measure(case, options.simulations * _BUDGETS.get(name, 1), seed)
        runs.append(run | {"seconds": time.perf_counter() - start})
    keys = "shift", "width", "cpu_seconds", "seconds", "peak_megabytes", "converged"
    medians = {key: round(float(np.median([run[key] for run in runs])), 3) for key in keys}
    return {"case": name, "method": "fastmeta", **medians}


def _show(report: Report, runs: list[Run]) -> None:
    for run in runs:
        figures = [run[key] for key in ("cpu_seconds", "shift", "width")]
        report.show(f"{run['case']}, {run['method']}: CPU s, shift, width", figures)


def _ratios(above: list[Run], below: list[Run], key: str = "cpu_seconds") -> np.ndarray:
    return np.array([a["cpu_seconds"] / b[key] for a, b in zip(above, below, strict=True)])


def _ours_and_bayesflow(name: str, options: Namespace) -> tuple[Run, Run]:
    ours = _ours(name, options)
    from bench.real_data.flows import run_bayesflow

    theirs = run_bayesflow(
        name,
        load(name, options.data),
        options.data,
        options.simulations,
        most_seconds=options.peer_seconds,
        shortened_seconds=_FLOWS_OVER_OURS * ours["cpu_seconds"],
    )
    return ours, {"case": name} | theirs


def flows(report: Report, options: Namespace) -> list[Run]:
    pairs = on_every_core(_ours_and_bayesflow, [(name, options) for name in options.names])
    ours, theirs = map(list, zip(*pairs, strict=True))
    _show(report, ours + theirs)
    report.show("BayesFlow's epochs", [run["n_epochs"] for run in theirs])
    counted = np.array(options.names) != "sleep"  # There it simulates 18 subjects at a time.
    in_full = gmean(1 / _ratios(ours, theirs, "in_full")[counted])
    report.check("its CPU time for 100 epochs, over ours", in_full, _FLOWS_OVER_OURS)
    n_worse = sum(a["shift"] >= b["shift"] for a, b in pairs)
    report.check("cases on which it is as accurate", n_worse, high=0)
    return ours + theirs


def nuts(report: Report, options: Namespace) -> list[Run]:
    ours = [_ours(name, options) for name in options.names]
    from bench.real_data.nuts import run_nuts

    theirs = [{"case": x} | run_nuts(x, load(x, options.data), options.data) for x in options.names]
    _show(report, ours + theirs)
    with_compiling = gmean(_ratios(ours, theirs, "with_compiling"))
    report.check("our CPU time over NUTS's, with its compiling", with_compiling, high=1 / 3)
    report.show("without its compiling", gmean(_ratios(ours, theirs)))
    return ours + theirs


def cores(report: Report, options: Namespace) -> list[Run]:
    runs = []
    for name in options.names:
        one, two = (_ours(name, options, n, n_seeds=1) | {"n_threads": n} for n in (1, 2))
        report.show(f"{name}: seconds on one core, and on two", [one["seconds"], two["seconds"]])
        report.check(f"{name}: their ratio", one["seconds"] / two["seconds"], 1.6)
        runs += [one, two]
    return runs


def many(report: Report, options: Namespace) -> list[Run]:
    runs = {name: _ours(name, options, n_seeds=1) for name in options.names}
    for name, run in runs.items():
        report.show(f"{name}: CPU s, converged", [run["cpu_seconds"], run["converged"]])
        report.check(f"{name}: shift", run["shift"], high=0.5)
        report.check(f"{name}: width", run["width"], high=1.3)
        report.check(f"{name}: peak MB", run["peak_megabytes"], high=MAX_MEGABYTES)
    if set(REGRESSIONS[:2]) <= set(runs):
        few, more = (runs[name]["cpu_seconds"] for name in REGRESSIONS[:2])
        report.check("time for 300 coefficients over that for 100", more / few, high=15)
    return list(runs.values())
