"""Whether `converged` tells good fits from bad.

It also reads the runs that ``python -m bench.accuracy.sbibm`` stored.
"""

import numpy as np

from bench.accuracy import influenza, sbibm
from bench.report import Report, on_every_core, read

STARVED = 120, 300


def starved(task: str, n: int, number: int) -> tuple[float, float, bool]:
    least = 20 * (len(sbibm.MODELS[task].names) + 1)
    result = sbibm.run(task, max(n, least), number, scored=False)
    return result["shift"], result["stretch"], result["converged"]


def influenza_fits(per_day: int, n: int) -> list[tuple[float, float, bool]]:
    return list(influenza.fits(per_day, n))


def main() -> None:
    report = Report()
    runs = [(r["shift"], r["stretch"], r["converged"]) for r in read("sbibm")]
    runs += on_every_core(
        starved, [(t, n, k) for t in sbibm.MODELS for n in STARVED for k in (1, 2, 3)]
    )
    budgets = [*influenza.TARGETS, *((per_day, n) for per_day in (1, 4) for n in STARVED)]
    runs += [run for part in on_every_core(influenza_fits, budgets) for run in part]
    shift, stretch, converged = np.array(runs).T
    bad, good = ~((shift <= 1) & (stretch <= 2)), (shift <= 0.3) & (stretch <= 1.3)
    report.check(f"converged is False, of {bad.sum()} bad fits", 1 - converged[bad].mean(), 0.8)
    report.check(f"converged is True, of {good.sum()} good fits", converged[good].mean(), 0.8)
    report.finish()


if __name__ == "__main__":
    main()
