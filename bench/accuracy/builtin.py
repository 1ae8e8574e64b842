"""The built-in statistics on the standard problems: error, coverage and time to train."""

import dataclasses
import time

import fastmeta as fm
from bench.report import Report
from bench.tasks import TASKS

MAX_ERROR = {"g-and-k": 0.18, "MA(2)": 0.162, "Ricker": 0.41}
MAX_SECONDS = {"g-and-k": 10, "MA(2)": 5}


def main() -> None:
    report = Report()
    for name, build in TASKS.items():
        model, results, seconds = build("auto"), [], []
        for seed in range(3):
            start = time.perf_counter()
            estimator = fm.train(model, n_simulations=100_000, random_state=seed, progress=False)
            seconds.append(time.perf_counter() - start)
            results.append(
                estimator.assess(n_simulations=20_000, random_state=seed, progress=False)
            )
        coverage = [value for result in results for value in result.coverage]
        label = f"{name}, {estimator.statistics}"
        report.check(
            f"{label}: error, by seed", [r.error.mean() for r in results], high=MAX_ERROR[name]
        )
        report.check(
            f"{label}: least and most coverage", [min(coverage), max(coverage)], 0.88, 0.92
        )
        report.show(f"{label}: worst fifth, by seed", [r.coverage_by_fifth.min() for r in results])
        # The first run may compile.
        report.check(
            f"{label}: seconds to train", seconds[1:], high=MAX_SECONDS.get(name, float("inf"))
        )

    errors = [
        fm.train(
            dataclasses.replace(fm.examples.influenza(), statistics=statistics),
            random_state=0,
            progress=False,
        )
        .assess(n_simulations=20_000, random_state=0)
        .error.mean()
        for statistics in ("auto", "raw", "series")
    ]
    report.show("influenza: error of auto, raw and series", errors)
    report.check("influenza: auto / raw", errors[0] / errors[1], high=1)
    report.finish()


if __name__ == "__main__":
    main()
