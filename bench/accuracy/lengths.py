"""One estimator for normal samples of 20 to 2,000 values, against the exact posterior mean."""

import numpy as np
from numba import njit
from scipy import optimize, special

import fastmeta as fm
from bench.report import Report

PRIOR = {"mu": (-5, 5), "sigma": (0.1, 3)}
N_DATASETS = 10_000


@njit
def normal_sample(theta: np.ndarray, rng: np.random.Generator, n: int) -> np.ndarray:
    return rng.normal(theta[0], theta[1], n)


def exact_mean(mean: np.ndarray, squares: np.ndarray, n: float) -> np.ndarray:
    """Integrate μ out in closed form, and σ on a grid around its estimate."""
    (low, high), (least, most) = PRIOR.values()
    guess = np.clip(np.sqrt(squares / n), least, most)[:, None]
    edges = np.clip(guess * np.exp(np.array([-7, 9]) / np.sqrt(2 * n)), least, most)
    sigma = edges[:, :1] + np.diff(edges) * (np.arange(200) + 0.5) / 200
    se = sigma / np.sqrt(n)
    a, b = (low - mean[:, None]) / se, (high - mean[:, None]) / se
    mass = special.ndtr(b) - special.ndtr(a) + 1e-300
    weight = special.softmax(
        np.log(mass) - (n - 1) * np.log(sigma) - squares[:, None] / (2 * sigma**2), axis=1
    )
    mu = (
        mean[:, None] + se * (np.exp(-(a**2) / 2) - np.exp(-(b**2) / 2)) / np.sqrt(2 * np.pi) / mass
    )
    return np.column_stack([(weight * mu).sum(axis=1), (weight * sigma).sum(axis=1)])


def rmse(estimates: np.ndarray, theta: np.ndarray) -> np.ndarray:
    return np.sqrt(((estimates - theta) ** 2).mean(axis=0))


def exact_rmse(model: fm.Model, n: float) -> np.ndarray:
    rng = np.random.default_rng(2)
    theta = model.sample_prior(2 * N_DATASETS, rng)
    mean = rng.normal(theta[:, 0], theta[:, 1] / np.sqrt(n))
    squares = theta[:, 1] ** 2 * special.chdtri(n - 1, rng.random(len(theta)))
    return rmse(exact_mean(mean, squares, n), theta)


def main() -> None:
    report, model = Report(), fm.Model(normal_sample, PRIOR, size=(20, 2000))
    estimator = fm.train(model, random_state=0, progress=False)
    rng = np.random.default_rng(1)
    for n in (20, 200, 2000):
        theta = model.sample_prior(N_DATASETS, rng)
        data = rng.normal(theta[:, :1], theta[:, 1:], (N_DATASETS, n))
        estimate, exact = (
            estimator.estimate_many(data),
            exact_mean(data.mean(axis=1), n * data.var(axis=1), n),
        )
        low, high = estimate.interval().T
        report.check(
            f"n = {n}: RMSE / exact", rmse(estimate.mean, theta) / rmse(exact, theta), high=1.1
        )
        report.check(
            f"n = {n}: coverage", ((low <= theta.T) & (high >= theta.T)).mean(axis=1), 0.87, 0.93
        )
        report.show(f"n = {n}: false alarms", np.mean(estimate.fit_p_value < 0.01))
    for j, name in enumerate(PRIOR):
        for target in (0.2, 0.1, 0.05):
            exact = optimize.brentq(
                lambda n, j=j, target=target: exact_rmse(model, n)[j] - target, 20, 2000, rtol=3e-3
            )
            report.check(
                f"sample_size / exact, {name} to {target}",
                estimator.sample_size({name: target}) / exact,
                0.85,
                1.15,
            )
    report.finish()


if __name__ == "__main__":
    main()
