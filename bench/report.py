"""Printing figures beside their targets, and failing on a miss."""

import math
import multiprocessing
import os
import sys
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from threadpoolctl import threadpool_limits


class Report:
    """A list of measurements, printed as they come."""

    def __init__(self) -> None:
        self.n_missed = 0

    def check(
        self, label: str, values: Any, low: float = -math.inf, high: float = math.inf
    ) -> None:
        """Require every value to lie between ``low`` and ``high``."""
        values = np.atleast_1d(values)
        met = bool(np.all((low <= values) & (values <= high)))
        self.n_missed += not met
        target = " and ".join(
            [f"≥ {low:g}"] * bool(low > -math.inf) + [f"≤ {high:g}"] * bool(high < math.inf)
        )
        self.show(label, values, f"(target {target}) {'ok' if met else 'MISSED'}")

    def show(self, label: str, values: Any, remark: str = "") -> None:
        """Print a figure that has no target."""
        print(
            f"{label:58}", *(f"{value:.4g}" for value in np.atleast_1d(values)), remark, flush=True
        )

    def finish(self) -> None:
        """Exit with an error if anything was missed."""
        sys.exit(f"{self.n_missed} targets missed" if self.n_missed else 0)


def on_every_core(work: Callable[..., Any], jobs: list[tuple]) -> list:
    """Run ``work(*job)`` for each job, in a process per core with one thread each."""
    with multiprocessing.get_context("spawn").Pool(os.cpu_count(), _one_thread) as pool:
        return pool.starmap(work, jobs, chunksize=1)


def _one_thread() -> None:
    numba.set_num_threads(1)
    threadpool_limits(1)
