"""One call of `fit`: how near it came, what it said, and what it cost."""

import contextlib
import resource
import sys
import time
import traceback
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import fastmeta as fm
from bench.real_data.case import Case

BUDGET = 10_000
N_DRAWS = 10_000
MAX_MEGABYTES = 2_000

Run = dict[str, Any]


def quiet_fit(model: fm.Model, data: Any, n_simulations: int, seed: int) -> fm.Estimate:
    with warnings.catch_warnings(action="ignore"):
        return fm.fit(model, data, n_simulations=n_simulations, random_state=seed, progress=False)


def _reset_peak_memory() -> None:
    """Forget earlier peaks of this process. Off Linux they stay, so the figure is a bound."""
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def _peak_megabytes() -> float:
    if sys.platform == "linux":
        kibibytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
        return int(kibibytes) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Bytes, on macOS.


def measure(case: Case, n_simulations: int, seed: int) -> Run:
    """Fit a case and draw from the result. A fit that raises is infinitely far off."""
    _reset_peak_memory()
    start = time.process_time()
    try:
        estimate = quiet_fit(case.model, case.data, n_simulations, seed)
        draws = estimate.sample(N_DRAWS, seed)
    except Exception as error:  # One failure should not cost the other runs their results.
        traceback.print_exc()
        draws, converged, last_line = None, False, f"Raised {error!r}"
    else:
        converged, last_line = bool(estimate.converged), str(estimate).splitlines()[-1]
        doubt = estimate._result.source.results[-1].doubt
        last_line += f". Doubt: {doubt}" * bool(doubt)
    seconds, megabytes = time.process_time() - start, _peak_megabytes()
    score = {"shift": np.inf, "width": np.inf} if draws is None else case.score(draws)
    return {
        "seed": seed,
        **{key: round(value, 3) if np.isfinite(value) else np.inf for key, value in score.items()},
        "converged": converged,
        "cpu_seconds": round(seconds, 2),
        "peak_megabytes": round(megabytes),
        "last_line": last_line,
    }


def describe(run: Run) -> str:
    return (
        f"{run['shift']:.2f} sd off, width {run['width']:.2f}, converged {run['converged']}, "
        f"{run['cpu_seconds']:.0f} CPU s, {run['peak_megabytes']} MB. {run['last_line']}"
    )
