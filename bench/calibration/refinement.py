"""Coverage after refinement, over 1,000 data sets of a cheap model."""

import dataclasses
import functools
import warnings

import numpy as np
from scipy import stats

import fastmeta as fm
from bench.report import Report, on_every_core
from bench.tasks import cheap_model, simulate

N_SIMULATIONS = 5_000


def coverage(theta: np.ndarray, estimates: list[fm.Estimate]) -> np.ndarray:
    low, high = np.array([estimate.interval() for estimate in estimates]).T
    return ((low <= theta.T) & (high >= theta.T)).mean(axis=1)


def count_data_again(estimator: fm.Estimator, data: np.ndarray, seed: int) -> fm.Estimate:
    """Refine in the wrong way, for a negative control: each posterior becomes the next prior."""
    estimate = estimator.estimate(data)
    for _ in range(4):
        prior = {
            name: stats.truncnorm((low - mean) / sd, (high - mean) / sd, mean, sd)
            for (name, (low, high)), mean, sd in zip(
                estimator.model.prior.items(), estimate.mean, estimate.sd, strict=True
            )
        }
        model = dataclasses.replace(estimator.model, prior=prior)
        with warnings.catch_warnings():
            # The prior soon becomes narrower than what the data can tell.
            warnings.simplefilter("ignore", fm.IdentifiabilityWarning)
            estimate = fm.train(model, n_simulations=1_000, random_state=seed).estimate(data)
    return estimate


@functools.cache
def _trained() -> fm.Estimator:
    warnings.simplefilter("ignore", UserWarning)  # Some are due by chance, and they are counted.
    return fm.train(cheap_model(), n_simulations=N_SIMULATIONS, random_state=0, progress=False)


def refined(theta: np.ndarray, data: np.ndarray, seed: int) -> list[float]:
    estimate = _trained().refine(
        data, n_simulations=N_SIMULATIONS, random_state=seed, progress=False
    )
    figures = estimate.converged, len(estimate.history), estimate.fit_p_value < 0.01
    return [*figures, estimate.multimodal.any(), *coverage(theta[None], [estimate])]


def main() -> None:
    report, (theta, datasets) = Report(), simulate(cheap_model(), 1_000, 1)
    runs = on_every_core(refined, list(zip(theta, datasets, range(len(theta)), strict=True)))
    converged, n_rounds, misfits, multimodal, *rates = np.mean(runs, axis=0)
    report.check("coverage of 90% intervals after refine", rates, 0.86, 0.94)
    report.show("share that converged", converged)
    report.show("mean number of rounds", n_rounds)
    report.show("share with fit_p_value < 0.01", misfits)
    report.show("share called multimodal", multimodal)
    wrong = [count_data_again(_trained(), data, seed) for seed, data in enumerate(datasets[:100])]
    report.check(
        "control that reuses the posterior as the prior", coverage(theta[:100], wrong), high=0.86
    )
    report.finish()


if __name__ == "__main__":
    main()
