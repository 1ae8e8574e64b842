"""Printing figures beside their targets, keeping them, and failing on a miss."""

import contextlib
import json
import math
import multiprocessing
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import binding
from threadpoolctl import threadpool_limits

RESULTS = Path(__file__).parent / "results"
PROCESSOR = binding.get_host_cpu_name()


def read(name: str) -> Any:
    return json.loads((RESULTS / f"{name}.json").read_text())


def write(name: str, results: Any) -> None:
    text = json.dumps(results, indent=1)
    if isinstance(results, list):  # A line for each run.
        text = "[\n" + ",\n".join(map(json.dumps, results)) + "\n]"
    (RESULTS / f"{name}.json").write_text(text + "\n")


def library_commit() -> str:
    """Name the last commit that changed the library, with a + if it has been edited since."""

    def git(*arguments: str) -> str:
        command = ["git", *arguments, "--", "fastmeta"]
        return subprocess.check_output(command, cwd=RESULTS.parents[1], text=True).strip()

    return git("log", "-1", "--format=%H")[:7] + "+" * bool(git("status", "--porcelain"))


class Report:
    """A list of measurements, printed as they come."""

    def __init__(self) -> None:
        self.n_missed, self.start = 0, time.perf_counter()
        self.lines: list[str] = []

    def check(
        self, label: str, values: Any, low: float = -math.inf, high: float = math.inf
    ) -> None:
        """Require every value to lie between ``low`` and ``high``."""
        values = np.atleast_1d(values)
        met = bool(np.all((low <= values) & (values <= high)))
        self.n_missed += not met
        bounds = {"≥": low, "≤": high}
        target = " and ".join(
            f"{sign} {end:g}" for sign, end in bounds.items() if math.isfinite(end)
        )
        self.show(label, values, f"(target {target}) {'ok' if met else 'MISSED'}")

    def show(self, label: str, values: Any, remark: str = "") -> None:
        """Print a figure that has no target."""
        figures = (f"{value:.4g}" for value in np.atleast_1d(values))
        self.lines.append(" ".join([f"{label:58}", *figures, remark]).rstrip())
        print(self.lines[-1], flush=True)

    def header(self) -> str:
        """Say what was measured on, and how long it has taken."""
        return (
            f"Processor: {PROCESSOR}, {os.cpu_count()} cores. Commit: {library_commit()}. "
            f"Minutes: {(time.perf_counter() - self.start) / 60:.1f}."
        )

    def finish(self, keep: bool = True) -> None:
        """Keep the lines under the command's name, and exit with an error if any was missed."""
        if keep:
            words = Path(sys.argv[0]).stem, *(each for each in sys.argv[1:] if each[0] != "-")
            path = RESULTS / f"{'-'.join(words)}.txt"
            path.write_text("\n".join([self.header(), *self.lines]) + "\n", encoding="utf-8")
        sys.exit(f"{self.n_missed} targets missed" if self.n_missed else 0)


def on_every_core(work: Callable[..., Any], jobs: list[tuple]) -> list:
    """Run ``work(*job)`` for each job, in a process per core with one thread each."""
    with multiprocessing.get_context("spawn").Pool(os.cpu_count(), _one_thread) as pool:
        return pool.starmap(work, jobs, chunksize=1)


def _one_thread() -> None:
    numba.set_num_threads(1)
    threadpool_limits(1)


def reset_peak_memory() -> None:
    """Forget earlier peaks of this process. Off Linux they stay, so the figure is a bound."""
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def peak_megabytes() -> float:
    """Return the most memory that this process has held."""
    if sys.platform == "linux":
        kibibytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
        return int(kibibytes) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Bytes, on macOS.
