"""How often MisfitWarning fires on the model's own data, and on data from other models."""

import warnings

import numpy as np

import fastmeta as fm
from bench.report import Report
from bench.tasks import TASKS, simulate


def alarm_rate(estimator: fm.Estimator, datasets: np.ndarray) -> float:
    return float(np.mean(estimator.estimate_many(datasets).fit_p_value < 0.01))


def wrong_data(name: str, model: fm.Model) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(2)
    if name == "MA(2)":
        return {"white noise of variance 25": rng.normal(0, 5, (500, 100))}
    if name == "g-and-k":
        theta = np.column_stack([np.full(500, 15.0), model.sample_prior(500, rng)[:, 1:]])
        return {"A = 15": np.array([model.simulate(row, rng) for row in theta])}
    return {"independent Poisson counts": rng.poisson(40, (500, 50))}


def main() -> None:
    warnings.simplefilter("ignore")
    report = Report()
    for name, build in TASKS.items():
        _, own = simulate(build(), 20_000, 1)
        for statistics in ("textbook", "auto"):
            model, label = build(statistics), f"{name}, {statistics}"
            estimator = fm.train(model, random_state=0, progress=False)
            report.check(f"{label}: false alarms", alarm_rate(estimator, own), 0.005, 0.015)
            report.show(
                f"{label}: called multimodal",
                estimator.estimate_many(own).multimodal.any(axis=1).mean(),
            )
            for cause, datasets in wrong_data(name, model).items():
                report.check(f"{label}: alarms for {cause}", alarm_rate(estimator, datasets), 0.99)
    report.finish()


if __name__ == "__main__":
    main()
