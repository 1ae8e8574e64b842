"""The tasks of sbibm, with this fastmeta and with another checkout, side by side.

The times are measured here. Each side's C2ST is that in its own bench/results/sbibm.json.
"""

import json
import os
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np

from bench.accuracy.sbibm import MEAN_TARGETS
from bench.real_data.measure import Run
from bench.report import Report, on_every_core

ROOT = Path(__file__).resolve().parents[2]
ONE_THREAD = dict.fromkeys(["NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")

# Only the library comes from the checkout. The tasks are ours on both sides.
SCRIPT = """
import json, pathlib, sys

checkout, task, budgets, observations = json.loads(sys.argv[1])
sys.path.insert(0, checkout)
import fastmeta
assert pathlib.Path(fastmeta.__file__).parents[1] == pathlib.Path(sys.path.pop(0))
from bench.accuracy.sbibm import run

run(task, budgets[0], 1, scored=False)  # Compiles.
print(json.dumps([run(task, n, number, scored=False) for n in budgets for number in observations]))
"""


def _run_task(side: str, checkout: Path, task: str, budgets: list[int], n_seeds: int) -> list[Run]:
    job = json.dumps([str(checkout.resolve()), task, budgets, list(range(1, n_seeds + 1))])
    command = [sys.executable, "-c", SCRIPT, job]
    output = subprocess.check_output(command, cwd=ROOT, env=os.environ | ONE_THREAD, text=True)
    recorded = json.loads((checkout / "bench" / "results" / "sbibm.json").read_text())
    scores = {
        (x["n_simulations"], x["observation"]): x["c2st"] for x in recorded if x["task"] == task
    }
    return [
        run | {"side": side, "c2st": scores[run["n_simulations"], run["observation"]]}
        for run in json.loads(output.splitlines()[-1])
    ]


def release(report: Report, options: Namespace) -> list[Run]:
    """Alternate the two sides task by task, so that both meet the same load."""
    budgets = list(MEAN_TARGETS)
    sides = {"ours": ROOT, "release": options.release}
    jobs = [
        (side, checkout, task, budgets, options.seeds or 3)
        for task in options.names
        for side, checkout in sides.items()
    ]
    runs = [run for some in on_every_core(_run_task, jobs) for run in some]

    def means(key: str, n: int, tasks: list[str]) -> np.ndarray:
        chosen = [run for run in runs if run["n_simulations"] == n and run["task"] in tasks]
        return np.array([np.mean([r[key] for r in chosen if r["side"] == side]) for side in sides])

    for n in budgets:
        for task in options.names:
            figures = [*means("c2st", n, [task]), *means("seconds", n, [task])]
            report.show(f"{task}, {n:,}: C2ST and CPU s, ours first", figures)
        c2st, seconds = means("c2st", n, options.names), means("seconds", n, options.names)
        report.show(f"mean with {n:,}: C2ST and CPU s, ours first", [*c2st, *seconds])
        report.check(f"{n:,}: mean C2ST, less the release's", c2st[0] - c2st[1], high=0.01)
        report.check(f"{n:,}: CPU time, over the release's", seconds[0] / seconds[1], high=1.5)
    return runs


TRAIN_SCRIPT = """
import sys, time

sys.path.insert(0, sys.argv[1])
import fastmeta as fm
assert fm.__file__.startswith(sys.argv[1])

model, seconds = fm.examples.influenza(), []
for seed in range(3):  # The first compiles.
    start = time.process_time()
    estimator = fm.train(model, random_state=seed, progress=False)
    estimator.estimate(fm.examples.INFLUENZA_COUNTS).interval()
    seconds.append(time.process_time() - start)
print(min(seconds))
"""


def release_train(report: Report, options: Namespace) -> dict[str, list[float]]:
    """Time default `train` on influenza, as far as one data set's intervals."""
    seconds: dict[str, list[float]] = {"ours": [], "release": []}
    for _ in range(options.seeds or 3):
        for side, checkout in zip(seconds, (ROOT, options.release.resolve()), strict=True):
            command = [sys.executable, "-W", "ignore", "-c", TRAIN_SCRIPT, str(checkout)]
            seconds[side].append(
                float(subprocess.check_output(command, env=os.environ | ONE_THREAD))
            )
    ours, theirs = map(min, seconds.values())
    report.show("CPU s, ours first", [ours, theirs])
    report.check("CPU time, over the release's", ours / theirs, high=1.2)
    return seconds
