"""The automatic statistics beside the textbook ones and the likelihood, on four more models."""

import dataclasses
import warnings
from collections.abc import Callable

import numpy as np
from numba import njit

import fastmeta as fm
from bench.accuracy.unseen_models import MODELS
from bench.report import Report
from bench.tasks import simulate

N_WITH_LIKELIHOOD = 500


@njit
def posterior_mean(
    log_likelihood: Callable,
    data: np.ndarray,
    draws: np.ndarray,
    box: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Run Metropolis under a uniform prior, from the best of some prior draws."""
    scores = np.array([log_likelihood(draw, data) for draw in draws])
    best = draws[np.argsort(scores)[-40:]]
    theta, score, total = best[-1], scores.max(), np.zeros(draws.shape[1])
    for step in range(8_000):
        # Differences of good draws have the posterior's shape; the random scale finds its size.
        direction = best[rng.integers(0, 40)] - best[rng.integers(0, 40)]
        proposal = theta + direction * 10 ** rng.uniform(-1.3, 0)
        if np.all(proposal > box[0]) and np.all(proposal < box[1]):
            new_score = log_likelihood(proposal, data)
            if np.log(rng.random()) < new_score - score:
                theta, score = proposal, new_score
        if step >= 1_000:
            total += theta
    return total / 7_000


def error(estimates: np.ndarray, theta: np.ndarray, prior_sd: np.ndarray) -> float:
    return float((np.sqrt(((estimates - theta) ** 2).mean(axis=0)) / prior_sd).mean())


def main() -> None:
    warnings.simplefilter("ignore")
    report = Report()
    for name, (model, log_likelihood) in MODELS.items():
        theta, data = simulate(model, 20_000, 1)
        textbook, auto = (
            fm.train(variant, n_simulations=100_000, random_state=0, progress=False)
            for variant in (model, dataclasses.replace(model, statistics="auto"))
        )
        means, sd = (
            [estimator.estimate_many(data).mean for estimator in (auto, textbook)],
            theta.std(axis=0),
        )
        errors = [error(mean, theta, sd) for mean in means]
        report.show(f"{name}: error of auto ({auto.statistics}) and textbook", errors)
        report.check(f"{name}: auto / textbook", errors[0] / errors[1], high=1.03)
        if log_likelihood:
            rng, box, n = (
                np.random.default_rng(2),
                np.array(list(model.prior.values()), float).T,
                N_WITH_LIKELIHOOD,
            )
            draws = model.sample_prior(1_000, rng)
            exact = np.array(
                [posterior_mean(log_likelihood, one, draws, box, rng) for one in data[:n]]
            )
            report.show(
                f"{name}: the same and likelihood, on {n}",
                [error(mean[:n], theta[:n], sd) for mean in (*means, exact)],
            )
    report.finish()


if __name__ == "__main__":
    main()
