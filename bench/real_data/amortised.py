"""`train` on raw data with no statistics written, and its joint draws on thin, curved shapes."""

import argparse
import time
import warnings
from collections.abc import Callable

import numpy as np

import fastmeta as fm
from bench.real_data import catalogue
from bench.real_data.case import Array, miss
from bench.real_data.measure import N_DRAWS, Run
from bench.report import Report

N_SIMULATIONS, N_ASSESSED = 20_000, 4_000
RAW_CASES = "field", "panel", "decisions"


def quiet_train(model: fm.Model, n_simulations: int, seed: int) -> fm.Estimator:
    return fm.train(model, n_simulations=n_simulations, random_state=seed, progress=False)


def raw(report: Report, options: argparse.Namespace) -> dict[str, list[Run]]:
    """Set the intervals and the draws beside the exact posterior, and measure the coverage."""
    runs = {}
    for name in options.names:
        with warnings.catch_warnings(action="ignore"):
            runs[name] = [_run(name, options, seed) for seed in range(options.seeds or 3)]
        for key, high in ("shift", 0.7), ("width", 1.5):
            for part in "intervals", "draws":
                median = float(np.median([run[part][key] for run in runs[name]]))
                report.check(f"{name}: {key} of the {part}", median, high=high)
        coverage = np.mean([run["coverage"] for run in runs[name]], axis=0)
        report.check(f"{name}: least coverage", coverage.min(), low=0.88)
        report.check(f"{name}: most coverage", coverage.max(), high=0.92)
    return runs


def _run(name: str, options: argparse.Namespace, seed: int) -> Run:
    case, start = catalogue.load(name, options.data), time.process_time()
    estimator = quiet_train(case.model, N_SIMULATIONS, seed)
    seconds, estimate = time.process_time() - start, estimator.estimate(case.data)
    # Between these three values, the quantiles that `miss` takes are those of the intervals.
    low, high = estimate.interval(0.68).T
    table = np.repeat([low, estimate.interval(1e-9)[:, 0], high], 100, axis=0)
    misses = {"intervals": table, "draws": estimate.sample(N_DRAWS, seed)}
    run: Run = {
        part: dict(
            zip(("shift", "width"), np.round(miss(draws, case.exact), 3).tolist(), strict=True)
        )
        for part, draws in misses.items()
    }
    coverage = estimator.assess(
        n_simulations=N_ASSESSED, random_state=seed, progress=False
    ).coverage
    run |= {"coverage": coverage.tolist(), "cpu_seconds": round(seconds, 1)}
    print(name, seed, estimator.statistics, run, flush=True)
    return run


# Each shape is a simulator of many θ in a square, its log likelihood, and a data set.
Shape = tuple[Callable[[Array, np.random.Generator], Array], Callable[[Array, Array], Array], Array]


def _normal_around(mean: Callable[[Array], Array], sd: float, data: list[float]) -> Shape:
    return (
        lambda theta, rng: rng.normal(mean(theta), sd),
        lambda theta, x: -np.square((mean(theta) - x) / sd).sum(axis=1) / 2,
        np.array(data),
    )


def _moon_centre(theta: Array) -> Array:
    return np.column_stack([0.25 - abs(theta.sum(axis=1)) / 2**0.5, np.diff(theta)[:, 0] / 2**0.5])


def _simulate_moons(theta: Array, rng: np.random.Generator) -> Array:
    angle, radius = (
        rng.uniform(-np.pi / 2, np.pi / 2, len(theta)),
        rng.normal(0.1, 0.01, len(theta)),
    )
    return _moon_centre(theta) + radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])


def _likelihood_of_moons(theta: Array, x: Array) -> Array:
    offsets = x - _moon_centre(theta)
    radius = np.hypot(*offsets.T) + 1e-12
    return np.where(
        offsets[:, 0] > 0, -(((radius - 0.1) / 0.01) ** 2) / 2 - np.log(radius), -np.inf
    )


SHAPES: dict[str, Shape] = {
    "ring": _normal_around(lambda theta: np.hypot(*theta.T)[:, None], 0.02, [0.6]),
    "moons": (_simulate_moons, _likelihood_of_moons, np.zeros(2)),
    "mirror": _normal_around(np.square, 0.02, [0.25, 0.5]),
}


def share_in_the_exact_region(name: str, n_simulations: int, seed: int) -> float:
    """Return the share of `train`'s draws that lie where the posterior has 99% of its mass."""
    simulate, log_likelihood, data = SHAPES[name]
    axis = np.linspace(-1, 1, 1001)
    heights = np.sort(log_likelihood(np.dstack(np.meshgrid(axis, axis)).reshape(-1, 2), data))
    mass = np.exp(heights - heights[-1]).cumsum()
    level = heights[mass.searchsorted(0.01 * mass[-1])]
    model = fm.Model(simulate, {"a": (-1, 1), "b": (-1, 1)}, batched=True)
    with warnings.catch_warnings(action="ignore"):  # Of modes, and of means that tell nothing.
        draws = quiet_train(model, n_simulations, seed).estimate(data).sample(N_DRAWS, seed)
    return float(np.mean(log_likelihood(draws, data) >= level))


def shapes(report: Report, options: argparse.Namespace) -> dict[str, list[float]]:
    runs = {}
    for name in options.names:
        seeds = range(options.seeds or 3)
        runs[name] = [share_in_the_exact_region(name, 50_000, seed) for seed in seeds]
        report.check(f"{name}: least share of draws in the 99% region", min(runs[name]), low=0.9)
    return runs
