"""Kill a training run at random moments, and check that it resumes to the same bits."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.report import Report

SECONDS_PER_CALL = 0.002
DRIVER = """
import sys, time
import fastmeta as fm

n, seconds, log, *checkpoint = sys.argv[1:]
calls = open(log, "ab", buffering=0)

def simulate(theta, rng):
    calls.write(b".")
    time.sleep(float(seconds))
    return rng.normal(theta, 0.1)

model = fm.Model(simulate, {"a": (0, 1)})
path = checkpoint[0] if checkpoint else None
estimator = fm.train(model, n_simulations=int(n), random_state=0, checkpoint=path, progress=False)
print(estimator.estimate([0.5]).interval().tobytes().hex())
"""


class Outcome(NamedTuple):
    same_bits: bool
    repeated_per_kill: float


def kill_and_resume(folder: Path, n_kills: int, n_simulations: int) -> Outcome:
    log, driver = folder / "calls", [sys.executable, "-c", DRIVER, str(n_simulations)]
    unbroken = subprocess.check_output([*driver, "0", folder / "unbroken"])
    command = [*driver, str(SECONDS_PER_CALL), log, folder / "checkpoint"]
    log.touch()
    for moment in np.sort(np.random.default_rng(0).uniform(0, n_simulations, n_kills)):
        with subprocess.Popen(command) as process:
            while log.stat().st_size < moment and process.poll() is None:
                time.sleep(0.005)
            process.kill()
        if process.returncode >= 0:
            raise RuntimeError("The driver ended before it could be killed.")
    resumed = subprocess.check_output(command)
    return Outcome(resumed == unbroken, (log.stat().st_size - n_simulations) / n_kills)


def main() -> None:
    report = Report()
    with tempfile.TemporaryDirectory() as folder:
        outcome = kill_and_resume(Path(folder), n_kills=10, n_simulations=20_000)
    report.check("same bits after 10 kills", outcome.same_bits, 1)
    # A checkpoint is due each second, at the end of a block of at most 188 simulations.
    report.check(
        "simulations repeated per kill", outcome.repeated_per_kill, high=1 / SECONDS_PER_CALL + 188
    )
    report.finish()


if __name__ == "__main__":
    main()
