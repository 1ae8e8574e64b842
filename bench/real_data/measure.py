"""One call of `fit`: how near it came, what it said, and what it cost."""

import time
import traceback
from typing import Any

import numpy as np

from bench.real_data.case import Case
from bench.report import peak_megabytes, reset_peak_memory
from bench.tasks import quiet_fit

BUDGET = 10_000
N_DRAWS = 10_000
MAX_MEGABYTES = 2_000

Run = dict[str, Any]


def measure(case: Case, n_simulations: int, seed: int) -> Run:
    """Fit a case and draw from the result. A fit that raises is infinitely far off."""
    reset_peak_memory()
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
    seconds, megabytes = time.process_time() - start, peak_megabytes()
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
