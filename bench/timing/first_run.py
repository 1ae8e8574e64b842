"""The first run, the demo and one estimate, against the last release.

It takes that release from git's history, and runs the two in turns. It needs idle cores.
"""

import io
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np

from bench.report import Report

RELEASE = "c8c19d5"
ROOT = Path(__file__).parents[2]
N_COLD_RUNS, N_WARM_RUNS = 2, 3
DEMO = "-m", "fastmeta"
# The demo may take 0.5 of 382f71f's time cold and 1.0 warm, and an estimate a third. RELEASE took
# 0.43, 0.84 and 0.31 of it.
DEMO_LIMITS, ESTIMATE_LIMIT = (0.5 / 0.43, 1.0 / 0.84), 1 / 3 / 0.31
ONE_ESTIMATE = """
import timeit, numpy as np, fastmeta as fm

model, rng = fm.examples.ma2(), np.random.default_rng(0)
theta = model.sample_prior(50_000, random_state=0)
x = np.array([model.statistics(model.simulate(row, rng)) for row in theta])
estimator = fm.from_simulations(
    theta, x, prior=model.prior, constraint=model.constraint, random_state=0
)
print(min(timeit.repeat(lambda: estimator.estimate(x[0]), number=200, repeat=30)) / 200)
"""


def readme_example(root: Path) -> str:
    text = (root / "README.md").read_text(encoding="utf-8")
    return re.search(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)[1]


def run(root: Path, cache: Path, *arguments: str) -> tuple[float, str]:
    """Run Python on the fastmeta in ``root``. Return the seconds and what it printed."""
    settings = {"PYTHONPATH": str(root), "NUMBA_CACHE_DIR": str(cache)}
    start = time.perf_counter()
    result = subprocess.run(
        [sys.executable, "-P", *arguments],
        env=os.environ | settings | {"PYTHONDONTWRITEBYTECODE": ""},
        capture_output=True,
        text=True,
        check=True,
    )
    return time.perf_counter() - start, result.stdout + result.stderr


def compare(report: Report, label: str, unit: str, turns: list, most: float | None) -> None:
    """Check the ratio of the best times. Each turn holds the release's time, and then ours."""
    theirs, ours = np.min(turns, axis=0)
    report.show(f"{label}: {unit} at {RELEASE}, and now", [theirs, ours])
    if most:
        report.check(f"{label}: now over {RELEASE}", ours / theirs, high=most)


def check_start(report: Report, label: str, commands: dict, folder: Path, most: tuple) -> None:
    def turn(index: int) -> list[tuple[float, str]]:
        return [
            run(root, folder / f"{label} {index} {root.name}", *command)
            for root, command in commands.items()
        ]

    cold = [turn(index) for index in range(N_COLD_RUNS)]
    warm = [turn(0) for _ in range(N_WARM_RUNS)]
    for state, turns, limit, n_due in ("cold", cold, most[0], 1), ("warm", warm, most[1], 0):
        seconds = [[each for each, _ in sides] for sides in turns]
        compare(report, f"{label}, {state}", "seconds", seconds, limit)
        n_notices = [ours[1].count("happens only once") for _, ours in turns]
        report.check(f"{label}, {state}: notices of compiling", n_notices, n_due, n_due)


def main() -> None:
    report = Report()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder / RELEASE, filter="data")
        roots = folder / RELEASE, ROOT
        for root in roots:  # As installing would.
            run(root, folder, "-m", "compileall", "-q", str(root / "fastmeta"))
        examples = {root: ("-c", readme_example(root)) for root in roots}
        check_start(report, "README", examples, folder, (0.8, None))
        check_start(report, "demo", dict.fromkeys(roots, DEMO), folder, DEMO_LIMITS)
        turns = [
            [
                1e6 * float(run(root, cache, "-c", ONE_ESTIMATE)[1].split()[0])
                for root in roots
                for cache in [folder / f"README 0 {root.name}"]
            ]
            for _ in range(N_WARM_RUNS)
        ]
        compare(report, "one estimate", "µs", turns, ESTIMATE_LIMIT)
    report.finish()


if __name__ == "__main__":
    main()
