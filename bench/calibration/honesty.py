"""Whether `fit`'s intervals cover."""

import numpy as np

import fastmeta as fm
from bench.report import Report, on_every_core
from bench.tasks import quiet_fit, simulate

MODELS = {
    "influenza": fm.examples.influenza,
    "MA(2)": fm.examples.ma2,
    "Ricker": fm.examples.ricker,
}
N_DATA_SETS = 200


def covers(name: str, index: int) -> list[float]:
    """Return whether the model was called a misfit, and then whether each interval holds θ."""
    model = MODELS[name]()
    (theta,), (data,) = simulate(model, 1, index)
    estimate = quiet_fit(model, data, 2_000, index)
    low, high = estimate.interval().T
    return [estimate.fit_p_value < 0.01, *((low <= theta) & (theta <= high))]


def main() -> None:
    report, pooled = Report(), []
    for name in MODELS:
        misfits, *rates = np.mean(on_every_core(covers, [(name, i) for i in range(N_DATA_SETS)]), 0)
        report.check(f"{name}: coverage of each parameter", rates, 0.83)
        report.show(f"{name}: share with fit_p_value < 0.01", misfits)
        pooled += rates
    report.check("pooled coverage of 90% intervals", np.mean(pooled), 0.87, 0.93)
    report.finish()


if __name__ == "__main__":
    main()
