"""`fit` with a PerGroup, against MCMC on the exact likelihood.

cases     five hierarchies, and two more that had no part in designing the method
growth    time and memory with 30, 300 and 3,000 groups
coverage  90% intervals over 100 studies from the prior
release   the diffusion model's time, against another checkout that simulates it as one array
"""

import argparse
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np

import fastmeta as fm
from bench.accuracy import group_cases
from bench.real_data.case import Case
from bench.real_data.measure import Run
from bench.real_data.release import ONE_THREAD, ROOT
from bench.report import Report, on_every_core, peak_megabytes, reset_peak_memory

N_SIMULATIONS = 40_000
CASES = "ticks", "diffusion", "sleep", "schools", "counts", "herds", "orange"
LIMITS = {"shift": 0.4, "width": 1.3, "own_shift": 0.25}


def _fit(model: fm.Model, data: object, seed: int, n: int = N_SIMULATIONS) -> fm.Estimate:
    with warnings.catch_warnings(action="ignore"):
        return fm.fit(model, data, n_simulations=n, random_state=seed, progress=False)


def _run(case: Case, seed: int) -> Run:
    reset_peak_memory()
    start = time.process_time()
    estimate = _fit(case.model, case.data, seed)
    cost = {"seconds": time.process_time() - start, "megabytes": peak_megabytes()}
    draws = estimate.sample(4000, seed)
    lower_tail = np.mean(draws[:, 1] < np.quantile(case.exact[:, 1], 0.05))
    return (
        group_cases.score(case, draws)
        | cost
        | {"converged": estimate.converged, "tail": lower_tail}
    )


def _three_runs(name: str, *arguments: int) -> list[Run]:
    case = getattr(group_cases, name)(*arguments)
    return [_run(case, seed) for seed in range(3)]


def _judge(report: Report, name: str, runs: list[Run]) -> Run:
    medians = {key: float(np.median([run[key] for run in runs])) for key in runs[0]}
    for key, high in LIMITS.items():
        report.check(f"{name}: {key}", medians[key], high=high)
    report.check(f"{name}: own_width", medians["own_width"], 0.85, 1.15)
    n_converged = sum(run["converged"] for run in runs)
    report.show(f"{name}: converged of 3, and CPU s", [n_converged, medians["seconds"]])
    return medians


def cases(report: Report, options: argparse.Namespace) -> None:
    for name, runs in zip(CASES, on_every_core(_three_runs, [(x,) for x in CASES]), strict=True):
        medians = _judge(report, name, runs)
        if name == "schools":
            report.check(
                "schools: share of tau under its exact 5% point", medians["tail"], 0.035, 0.065
            )


def growth(report: Report, options: argparse.Namespace) -> None:
    sizes = 3000, 300, 30
    results = zip(sizes, on_every_core(_three_runs, [("counts", n) for n in sizes]), strict=True)
    medians = [_judge(report, f"{n:,} groups", runs) for n, runs in results][::-1]
    seconds = np.array([each["seconds"] for each in medians])
    report.check("time for ten times the groups", seconds[1:] / seconds[:-1], high=10)
    report.check("peak MB", [each["megabytes"] for each in medians], high=2000)


def _covered(seed: int) -> list[list[float]]:
    """Say whether our intervals, and the exact ones, hold the truth of one study."""
    rng, model = np.random.default_rng([1, seed]), group_cases.counts_model()
    mean, size, _ = model.sample_prior(1, rng)[0]
    rates = rng.beta(mean * size, (1 - mean) * size, 30)
    truth, data = np.r_[mean, size, rates], rng.binomial(group_cases.N_TRIALS, rates)
    ours = _fit(model, data, seed).interval().T
    exact = np.quantile(group_cases.exact_counts(data, rng), [0.05, 0.95], axis=0)
    inside = ((low <= truth) & (truth <= high) for low, high in (ours, exact))
    return [[*each[:2], each[2:].mean()] for each in inside]


def coverage(report: Report, options: argparse.Namespace) -> None:
    ours, exact = np.mean(on_every_core(_covered, [(seed,) for seed in range(100)]), axis=0)
    for name, share in zip(("the mean", "the spread", "the groups' rates"), ours, strict=True):
        report.check(f"coverage of {name}", share, 0.86, 0.94)
    report.show("exact intervals of the same studies", exact)


# Only the library comes from the checkout. A first, small fit compiles.
SCRIPT = """
import sys, time
sys.path.insert(0, sys.argv[1])
import fastmeta as fm
assert fm.__file__.startswith(sys.path.pop(0))
from bench.accuracy import group_cases

is_ours = sys.argv[2] == "ours"
case = group_cases.diffusion() if is_ours else None
model, data = (case.model, case.data) if is_ours else group_cases.diffusion_as_one_array()
for n in 2_000, 40_000 if is_ours else 10_000:
    start = time.process_time()
    fm.fit(model, data, n_simulations=n, random_state=0, progress=False)
print(time.process_time() - start)
"""


def _seconds(side: str, checkout: Path) -> float:
    command = [sys.executable, "-W", "ignore", "-c", SCRIPT, str(checkout.resolve()), side]
    return float(subprocess.check_output(command, cwd=ROOT, env=os.environ | ONE_THREAD))


def release(report: Report, options: argparse.Namespace) -> None:
    ours, theirs = on_every_core(_seconds, [("ours", ROOT), ("release", options.release)])
    report.show("CPU s, ours first", [ours, theirs])
    report.check("CPU time, over the release's", ours / theirs, high=0.5)


def main() -> None:
    parts = {part.__name__: part for part in (cases, growth, coverage, release)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--release", type=Path, help="another checkout of fastmeta")
    options, report = parser.parse_args(), Report()
    if options.part == "release" and not options.release:
        parser.error("give the root of another checkout of fastmeta as --release=PATH")
    parts[options.part](report, options)
    report.finish()


if __name__ == "__main__":
    main()
