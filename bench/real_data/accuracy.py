"""The parts that compare `fit` with an exact posterior, or with the true parameters."""

import traceback
from argparse import Namespace

import numpy as np

from bench.real_data.catalogue import CASES, load
from bench.real_data.measure import MAX_MEGABYTES, Run, describe, measure
from bench.report import Report, on_every_core
from bench.tasks import quiet_fit

MAX_SHIFT, MAX_WIDTH = 0.35, 1.3
FAR_SHIFT, FAR_WIDTH = 1, 2
STARVED_BUDGETS = 400, 800, 1_600
COVERAGE_CASES = "garch", "blr", "decisions"


def _is_right(shift: float, width: float) -> bool:
    return bool(shift <= MAX_SHIFT and width <= MAX_WIDTH)


def _run(name: str, seed: int, options: Namespace) -> Run:
    run = {"case": name} | measure(load(name, options.data), options.simulations, seed)
    print(f"{name}, seed {seed}: {describe(run)}", flush=True)
    return run


def _run_all(options: Namespace, usual_seeds: dict[str, int] | None = None) -> list[Run]:
    jobs = [
        (name, seed, options)
        for name in options.names
        for seed in range(options.seeds or (usual_seeds or {}).get(name, 3))
    ]
    return on_every_core(_run, jobs)


def _misses(runs: list[Run], name: str) -> np.ndarray:
    """Return a row of the shift and the width for each seed."""
    return np.array([(run["shift"], run["width"]) for run in runs if run["case"] == name])


def _check_right(report: Report, label: str, misses: np.ndarray) -> None:
    report.check(f"{label}: shift, in sds", misses[..., 0], high=MAX_SHIFT)
    report.check(f"{label}: width, as a factor", misses[..., 1], high=MAX_WIDTH)


def _check_far_runs(report: Report, runs: list[Run]) -> None:
    far = [run["converged"] for run in runs if run["shift"] > FAR_SHIFT or run["width"] > FAR_WIDTH]
    report.check(f"of {len(far)} runs over 1 sd or 2 times off, converged", sum(far), high=0)


def _check_verdicts_and_memory(report: Report, runs: list[Run]) -> None:
    _check_far_runs(report, runs)
    right = [run["converged"] for run in runs if _is_right(run["shift"], run["width"])]
    if right:
        report.check(f"of {len(right)} right runs, the share converged", np.mean(right), 0.8)
    report.check("peak MB", max(run["peak_megabytes"] for run in runs), high=MAX_MEGABYTES)


def cases(report: Report, options: Namespace) -> list[Run]:
    """Require seven in eight of the cases to be right, by the median over seeds."""
    runs, n_right = _run_all(options), 0
    for name in options.names:
        medians = np.median(_misses(runs, name), axis=0)
        seconds = np.median([run["cpu_seconds"] for run in runs if run["case"] == name])
        right = _is_right(*medians)
        n_right += right
        report.show(f"{name}: shift, width, CPU s", [*medians, seconds], "right" * right)
    n_cases = len(options.names)
    report.check(f"right, of {n_cases}", n_right, n_cases - 2 * n_cases // len(CASES))
    _check_verdicts_and_memory(report, runs)
    return runs


def wider(report: Report, options: Namespace) -> list[Run]:
    """Require the posterior of the ordinary prior from a prior 100 times wider."""
    runs = _run_all(options)
    for name in options.names:
        _check_right(report, name, np.median(_misses(runs, name), axis=0))
    _check_verdicts_and_memory(report, runs)
    return runs


def starved(report: Report, options: Namespace) -> list[Run]:
    """Give each case too few simulations, so that the verdict has bad fits to catch."""
    budgets = (Namespace(**vars(options) | {"simulations": n}) for n in STARVED_BUDGETS)
    jobs = [(name, seed, own) for seed, own in enumerate(budgets) for name in options.names]
    runs = on_every_core(_run, jobs)
    _check_far_runs(report, runs)
    return runs


def hard(report: Report, options: Namespace) -> list[Run]:
    """Require each case to be right: `sales` in each of five seeds, the others by the median."""
    runs = _run_all(options, {"sales": 5})
    for name in options.names:
        misses = _misses(runs, name)
        _check_right(report, name, misses if name == "sales" else np.median(misses, axis=0))
        if load(name).mode_edges:
            # One broad mode can have the right mean and sd. It would misplace over 0.3.
            shares = [run.get("misplaced", 1) for run in runs if run["case"] == name]
            report.check(f"{name}: mass in the wrong mode or valley", np.median(shares), high=0.15)
    _check_verdicts_and_memory(report, runs)
    return runs


def _cover(name: str, seed: int, options: Namespace) -> Run:
    """Fit one data set from the prior. A fit that raises covers nothing."""
    model, rng = load(name, options.data).model, np.random.default_rng(seed)
    truth = model.sample_prior(1, rng)[0]
    data = model.simulate(truth.copy(), rng)
    try:
        estimate = quiet_fit(model, data, options.simulations, seed)
    except Exception:
        traceback.print_exc()
        covered, converged = [False] * len(truth), False
    else:
        low, high = estimate.interval(0.9).T
        covered, converged = ((low <= truth) & (truth <= high)).tolist(), bool(estimate.converged)
    tally = f"{sum(covered)} of {len(covered)} covered, converged {converged}"
    print(f"{name}, data set {seed}: {tally}", flush=True)
    return {"case": name, "seed": seed, "covered": covered, "converged": converged}


def coverage(report: Report, options: Namespace) -> list[Run]:
    """Require 90% intervals to hold the truth that often, pooled over a model's parameters."""
    jobs = [(name, seed, options) for seed in range(options.count) for name in options.names]
    runs = on_every_core(_cover, jobs)
    for name in options.names:
        covered = np.array([run["covered"] for run in runs if run["case"] == name])
        report.show(f"{name}: coverage of each parameter", covered.mean(axis=0))
        report.check(f"{name}: pooled over {len(covered)} data sets", covered.mean(), 0.86, 0.94)
    pooled = np.concatenate([run["covered"] for run in runs]).mean()
    report.check("pooled over the models", pooled, 0.86, 0.94)
    return runs
