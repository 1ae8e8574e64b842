"""The influenza fit against the exact posterior, and its time with and without compilation."""

import os
import re
import subprocess
import sys
import tempfile

import numpy as np

import fastmeta as fm
from bench.report import Report

# By quadrature of the negative binomial likelihood.
EXACT_MEAN = np.array([1.7349, 0.5420, 0.1375])
EXACT_SD = np.array([0.0528, 0.0454, 0.0748])


def demo_seconds(cache: str) -> float:
    command, environment = (
        [sys.executable, "-m", "fastmeta"],
        {**os.environ, "NUMBA_CACHE_DIR": cache},
    )
    output = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return float(re.search(r"took ([\d.]+) s", output.stdout)[1])


def main() -> None:
    report = Report()
    for seed in range(5):
        estimator = fm.train(fm.examples.influenza(), random_state=seed, progress=False)
        estimate = estimator.refine(fm.examples.INFLUENZA_COUNTS, random_state=seed)
        report.check(
            f"seed {seed}: (mean - exact) / exact sd",
            (estimate.mean - EXACT_MEAN) / EXACT_SD,
            -0.35,
            0.35,
        )
        report.check(f"seed {seed}: sd / exact sd", estimate.sd / EXACT_SD, 1 / 1.3, 1.3)
    with tempfile.TemporaryDirectory() as cache:
        report.check("seconds, from an empty cache", demo_seconds(cache), high=30)
        report.check("seconds, in a second process", demo_seconds(cache), high=8)
    report.finish()


if __name__ == "__main__":
    main()
