"""Rates of estimating, scaling with cores and with input, and the cost of starting up."""

import os
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np

import fastmeta as fm
from bench.report import Report
from bench.tasks import simulate_statistics
from fastmeta._kernels.competitive.nearest import nearest_unit
from fastmeta._kernels.regression.moments import shifted_gram

USER_SCRIPT = """
import numba, fastmeta as fm
from numba.core import event

@numba.njit
def simulate(theta, rng):
    return rng.normal(theta[0], theta[1], 200)

with event.install_recorder("numba:compile") as recorder:
    fm.train(fm.Model(simulate, {"mu": (-5, 5), "sigma": (0.1, 3)}), progress=False)
modules = [e.data["dispatcher"].py_func.__module__ or "" for _, e in recorder.buffer if e.is_start]
print(sum(module.startswith("fastmeta") for module in modules))
"""


def fastest(work: Callable[[], Any], number: int = 1) -> float:
    work()
    return min(timeit.repeat(work, number=number, repeat=7)) / number


def speed_up(work: Callable[[], Any]) -> float:
    """Divide the time on one thread by that on two."""
    seconds = []
    for n_threads in (1, 2):
        numba.set_num_threads(n_threads)
        seconds.append(fastest(work))
    return seconds[0] / seconds[1]


def check_estimates(report: Report) -> None:
    model = fm.examples.ma2()
    theta, statistics = simulate_statistics(model, 50_000, 0)
    estimator = fm.from_simulations(
        theta, statistics, prior=model.prior, constraint=model.constraint, random_state=0
    )
    many = np.tile(statistics, (20, 1))
    report.check(
        "estimate_many, million MA(2) vectors a second",
        1 / fastest(lambda: estimator.estimate_many(many)),
        1,
    )


def check_scaling(report: Report) -> None:
    rng = np.random.default_rng(0)
    X, T, units = (
        rng.normal(size=(500_000, 166)),
        rng.normal(size=(500_000, 55)),
        rng.normal(size=(256, 166)),
    )
    kernels = {
        "moments": lambda n: shifted_gram(X[:n], T[:n], np.zeros(221)),
        "nearest unit": lambda n: nearest_unit(X[:n], units),
    }
    for name, kernel in kernels.items():
        report.check(
            f"{name}: two cores / one", speed_up(lambda kernel=kernel: kernel(200_000)), 1.8
        )
        small, large = (fastest(lambda kernel=kernel, n=n: kernel(n)) for n in (50_000, 500_000))
        report.check(f"{name}: time for ten times the input", large / small, high=12)


def check_start_up(report: Report) -> None:
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "NUMBA_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}

        def run(script: str) -> tuple[float, bytes, set[Path]]:
            start = time.perf_counter()
            output = subprocess.check_output([sys.executable, "-c", script], env=environment)
            return time.perf_counter() - start, output, set(Path(cache).rglob("*"))

        report.check(
            "import fastmeta, seconds", min(run("import fastmeta")[0] for _ in range(4)), high=1
        )
        first, second = run(USER_SCRIPT), run(USER_SCRIPT)
    report.show("train: seconds in a first and a second process", [first[0], second[0]])
    report.check("fastmeta's functions compiled by the second", int(second[1]), high=0)
    report.check("files that it adds to the cache", len(second[2] - first[2]), high=0)


def main() -> None:
    warnings.simplefilter("ignore")
    report = Report()
    for check in check_estimates, check_scaling, check_start_up:
        check(report)
    report.finish()


if __name__ == "__main__":
    main()
