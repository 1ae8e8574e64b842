"""Error, coverage and fitting time with textbook statistics and 10,000 simulations."""

import time

import numpy as np

import fastmeta as fm
from bench.report import Report
from bench.tasks import TASKS, simulate_statistics

MAX_ERROR = {"g-and-k": 0.24, "MA(2)": 0.27, "Ricker": 0.44}
SEEDS = range(3)


def coverage_by_equal_widths(result: fm.Assessment) -> np.ndarray:
    """Cut each parameter's range of estimates into five equal lengths, and return (p, 5)."""
    covered = (result.interval[..., 0] <= result.theta) & (result.theta <= result.interval[..., 1])
    fifth = np.minimum(
        5 * (result.mean - result.mean.min(axis=0)) // np.ptp(result.mean, axis=0), 4
    )
    return np.array(
        [(covered & (fifth == i)).sum(axis=0) / (fifth == i).sum(axis=0) for i in range(5)]
    ).T


def fit_cpu_seconds(model: fm.Model) -> float:
    theta, statistics = simulate_statistics(model, 10_000, 0)
    seconds = []
    for seed in range(6):
        start = time.process_time()
        fm.from_simulations(
            theta,
            statistics,
            prior=model.prior,
            statistics="raw",
            constraint=model.constraint,
            random_state=seed,
        )
        seconds.append(time.process_time() - start)
    return float(np.median(seconds[1:]))  # The first may compile.


def main() -> None:
    report = Report()
    for name, build in TASKS.items():
        model = build()
        results = [
            fm.train(model, n_simulations=10_000, random_state=seed, progress=False).assess(
                n_simulations=20_000, random_state=seed, progress=False
            )
            for seed in SEEDS
        ]
        coverage = np.array([result.coverage for result in results])
        report.check(
            f"{name}: error, by seed",
            [result.error.mean() for result in results],
            high=MAX_ERROR[name],
        )
        report.check(
            f"{name}: least and most coverage", [coverage.min(), coverage.max()], 0.88, 0.92
        )
        report.check(
            f"{name}: worst fifth by count, by seed",
            [result.coverage_by_fifth.min() for result in results],
            0.85,
        )
        report.check(
            f"{name}: worst fifth by length, by seed",
            [coverage_by_equal_widths(result).min() for result in results],
            0.85,
        )
        report.check(f"{name}: CPU seconds to fit", fit_cpu_seconds(model), high=0.3)

        # Negative control: one width for every data set is right overall, and wrong locally.
        result = results[0]
        width = np.quantile(np.abs(result.theta - result.mean), 0.9, axis=0)
        interval = result.mean[..., None] + width[:, None] * [-1, 1]
        control = fm.Assessment(
            result.names, 0.9, result.theta, result.mean, interval, result.prior_sd
        )
        report.check(
            f"{name}: control with one width, worst fifth",
            control.coverage_by_fifth.min(),
            high=0.85,
        )
    report.finish()


if __name__ == "__main__":
    main()
