"""Whether `fit`'s intervals cover, and whether `converged` tells good fits from bad.

The second part also reads the runs that ``python -m bench.accuracy.sbibm`` stored.
"""

import numpy as np

import fastmeta as fm
from bench.accuracy import influenza, sbibm
from bench.report import Report, on_every_core, read
from bench.tasks import quiet_fit, simulate

MODELS = {
    "influenza": fm.examples.influenza,
    "MA(2)": fm.examples.ma2,
    "Ricker": fm.examples.ricker,
}
N_DATA_SETS = 200
STARVED = 120, 300


def covers(name: str, index: int) -> list[float]:
    """Return whether the model was called a misfit, and then whether each interval holds θ."""
    model = MODELS[name]()
    (theta,), (data,) = simulate(model, 1, index)
    estimate = quiet_fit(model, data, 2_000, index)
    low, high = estimate.interval().T
    return [estimate.fit_p_value < 0.01, *((low <= theta) & (theta <= high))]


def starved(task: str, n: int, number: int) -> tuple[float, float, bool]:
    least = 20 * (len(sbibm.MODELS[task].names) + 1)
    result = sbibm.run(task, max(n, least), number, scored=False)
    return result["shift"], result["stretch"], result["converged"]


def influenza_fits(per_day: int, n: int) -> list[tuple[float, float, bool]]:
    return list(influenza.fits(per_day, n))


def main() -> None:
    report, pooled = Report(), []
    for name in MODELS:
        misfits, *rates = np.mean(on_every_core(covers, [(name, i) for i in range(N_DATA_SETS)]), 0)
        report.check(f"{name}: coverage of each parameter", rates, 0.83)
        report.show(f"{name}: share with fit_p_value < 0.01", misfits)
        pooled += rates
    report.check("pooled coverage of 90% intervals", np.mean(pooled), 0.87, 0.93)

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
