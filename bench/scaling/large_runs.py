"""Memory and time of long runs, scaling over cores and workers, and the driver's cost per task."""

import argparse
import contextlib
import gc
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
import psutil
from dask.distributed import Client, LocalCluster

import fastmeta as fm
from bench.report import Report
from bench.tasks import cheap_model

LONG_RUN = """
import resource, sys, time
import fastmeta as fm

model = fm.examples.ma2()
fm.train(model, n_simulations=300_000, progress=False)  # Loads the kernels.
start = time.perf_counter()
estimator = fm.train(model, n_simulations=int(sys.argv[1]), random_state=0, progress=False)
seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(seconds, peak / 1024, estimator.assess(n_simulations=20_000, random_state=0).error.mean())
"""


def long_run(n: int) -> np.ndarray:
    """Return the seconds, the peak MB and the error, from a process of its own."""
    return np.array(
        subprocess.check_output([sys.executable, "-c", LONG_RUN, str(n)]).split(), float
    )


def seconds_to_train(model: fm.Model, n: int, executor: Any = None) -> float:
    start = time.perf_counter()
    fm.train(model, n_simulations=n, random_state=0, executor=executor, progress=False)
    return time.perf_counter() - start


@contextlib.contextmanager
def local_cluster(n_workers: int) -> Iterator[Client]:
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=n_workers, **options) as cluster, Client(cluster) as client:
        yield client


def busy_for_5_ms(theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    end = time.thread_time() + 0.005
    while time.thread_time() < end:
        pass
    return rng.normal(theta, 0.1)


def check_length(report: Report) -> None:
    long_run(300_000)  # Compiling would raise the peak.
    runs = {power: long_run(10**power) for power in (6, 7, 8)}
    for power, figures in runs.items():
        report.show(f"1e{power} simulations: seconds, peak MB, error", figures)
    report.check("peak memory at 1e7 / 1e6", runs[7][1] / runs[6][1], high=1.1)
    report.check(
        "time for ten times as many", [runs[7][0] / runs[6][0], runs[8][0] / runs[7][0]], high=12
    )


def check_leaks(report: Report) -> None:
    def growth(work: Callable[[int], Any], n_calls: int) -> float:
        megabytes = []
        for calls in range(n_calls // 10), range(n_calls):
            for seed in calls:
                work(seed)
            gc.collect()
            megabytes.append(psutil.Process().memory_info().rss / 2**20)
        return megabytes[1] / megabytes[0]

    def train(seed: int) -> fm.Estimator:
        return fm.train(cheap_model(), n_simulations=5_000, random_state=seed, progress=False)

    estimator = train(0)
    report.check("memory after / before 100 calls of train", growth(train, 100), high=1.05)
    after = growth(
        lambda seed: estimator.refine([0, 1], n_rounds=1, n_simulations=300, random_state=seed),
        1_000,
    )
    report.check("memory after / before 1,000 calls of refine", after, high=1.05)


def check_scaling(report: Report) -> None:
    model, turns = fm.examples.ma2(), []
    seconds_to_train(model, 300_000)
    for n_threads in (1, 2) * 2:
        numba.set_num_threads(n_threads)
        turns.append(seconds_to_train(model, 10_000_000))
    report.check("two threads / one, @njit MA(2)", min(turns[::2]) / min(turns[1::2]), 1.85)

    slow, seconds = fm.Model(busy_for_5_ms, {"a": (0, 1)}), []
    for n_workers in (1, 2):
        with local_cluster(n_workers) as client:
            seconds_to_train(slow, 100, client)
            seconds.append(seconds_to_train(slow, 3_000, client))
    report.check("two Dask workers / one, 5 ms Python simulator", seconds[0] / seconds[1], 1.8)


def idle_share() -> float:
    """Return the share of a core that this process uses while it waits."""
    start = time.process_time()
    time.sleep(8)
    return (time.process_time() - start) / 8


def check_driver(report: Report) -> None:
    """Time this process, which holds the scheduler too.

    Dask's own timers cost it a share of a core even when idle. Quick tasks, as from many workers,
    leave them little time to run.
    """
    model, n_tasks, runs = cheap_model(), 3000, []
    with local_cluster(2) as client:
        for n in (2, 2, 2 + n_tasks):
            start = time.process_time()
            seconds = seconds_to_train(model, 200_000 + 32_768 * n, client)
            runs.append([time.process_time() - start, seconds])
        idle = idle_share()
    cpu, waiting = 1e3 * np.subtract(runs[2], runs[1]) / n_tasks
    report.show("ms between tasks, on two workers", waiting)
    report.show("share of a core while idle", idle)
    report.check("driver and scheduler, CPU ms per task", cpu, high=3)


def check_busy_workers(report: Report, n_workers: int = 32, n: int = 5_000) -> None:
    def sleepy(theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        time.sleep(1.0 if rng.random() < 0.1 else 0.2)
        return rng.normal(theta, 0.1)

    model, data = fm.Model(sleepy, {"a": (-3, 3), "b": (-3, 3)}), [0.5, 1.0]
    with local_cluster(n_workers) as client:
        options = {"random_state": 0, "executor": client, "progress": False}
        fm.fit(model, data, n_simulations=300, **options)  # Every process loads its kernels.
        start = time.perf_counter()
        fm.fit(model, data, n_simulations=n, **options)
        seconds = time.perf_counter() - start
    ideal = n * (0.9 * 0.2 + 0.1 * 1.0) / n_workers
    report.check(f"fit on {n_workers} workers, share of the ideal rate", ideal / seconds, 0.75)


def main() -> None:
    checks = {
        "length": check_length,
        "leaks": check_leaks,
        "scaling": check_scaling,
        "driver": check_driver,
        "busy": check_busy_workers,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=checks)
    report = Report()
    warnings.simplefilter("ignore")
    checks[parser.parse_args().part](report)
    report.finish()


if __name__ == "__main__":
    main()
