"""The influenza fit against the exact posterior."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from numba import njit
from scipy import special, stats

import fastmeta as fm
from bench.report import Report
from bench.tasks import quiet_fit
from fastmeta._typing import Array

# `exact_posterior` of the published counts, which takes too long for the tests to repeat.
EXACT_MEAN = np.array([1.7349, 0.5420, 0.1375])
EXACT_SD = np.array([0.0528, 0.0454, 0.0748])
# Readings a day and simulations, and the limits on the worst mean's distance and on the worst sd.
TARGETS = {
    (1, 500): (0.8, 1.5),
    (1, 2_000): (0.4, 1.25),
    (1, 20_000): (0.15, 1.1),
    (4, 10_000): (0.4, 1.3),
}


@njit
def infected(beta: float, gamma: float, per_day: int) -> Array:
    """Solve the SIR equations by the midpoint rule, and read them ``per_day`` times a day."""
    s, i, step, out = 762.0, 1.0, 1 / 100, np.empty(14 * per_day)
    for reading in range(len(out)):
        for _ in range(100 // per_day):
            new = beta / 763 * s * i
            half_s, half_i = s - step / 2 * new, i + step / 2 * (new - gamma * i)
            new = beta / 763 * half_s * half_i
            s, i = s - step * new, i + step * (new - gamma * half_i)
        out[reading] = i
    return out


@njit
def _four_a_day(theta: Array, rng: np.random.Generator) -> Array:
    d = max(theta[2], 1e-12)
    return np.array([rng.poisson(rng.gamma(1 / d, d * i)) for i in infected(theta[0], theta[1], 4)])


def problem(per_day: int) -> tuple[fm.Model, Array]:
    """Return the published counts, or more frequent ones simulated at their posterior mean."""
    model = fm.examples.influenza()
    if per_day == 1:
        return model, fm.examples.INFLUENZA_COUNTS
    model = dataclasses.replace(model, simulate=_four_a_day)
    return model, model.simulate(EXACT_MEAN, np.random.default_rng(0))


def exact_grid(counts: Array) -> tuple[Array, Array]:
    """Return grid points and their posterior weights, from the negative binomial likelihood."""
    axes = np.linspace(1.3, 2.3, 90), np.linspace(0.3, 0.9, 70), np.linspace(0.005, 1.2, 130)
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    curves = np.array([[infected(b, g, len(counts) // 14) for g in axes[1]] for b in axes[0]])
    logs = np.stack(
        [stats.nbinom.logpmf(counts, 1 / d, 1 / (1 + d * curves)).sum(-1) for d in axes[2]], -1
    )
    logs += sum(
        law.logpdf(grid[..., j]) for j, law in enumerate(fm.examples.influenza().prior.values())
    )
    return grid.reshape(-1, 3), special.softmax(logs).ravel()


def exact_posterior(counts: Array) -> tuple[Array, Array]:
    """Return the means and sds, by quadrature."""
    points, weights = exact_grid(counts)
    return weights @ points, np.sqrt(weights @ (points - weights @ points) ** 2)


def errors(estimate: fm.Estimate, mean: Array, sd: Array) -> tuple[float, float]:
    """Return the worst mean's distance in exact sds, and the worst factor between the sds."""
    return np.max(abs(estimate.mean - mean) / sd), np.exp(np.max(abs(np.log(estimate.sd / sd))))


def fits(per_day: int, n: int, n_seeds: int = 5) -> Iterator[tuple[float, float, bool]]:
    model, counts = problem(per_day)
    exact = exact_posterior(counts)
    for seed in range(n_seeds):
        estimate = quiet_fit(model, counts, n, seed)
        yield *errors(estimate, *exact), estimate.converged


def main() -> None:
    report, (model, counts) = Report(), problem(1)
    exact = np.array(exact_posterior(counts))
    report.check(
        "quadrature less the recorded values", (exact - [EXACT_MEAN, EXACT_SD]).ravel(), -5e-4, 5e-4
    )
    for (per_day, n), (shift, stretch) in TARGETS.items():
        shifts, stretches, _ = np.median(list(fits(per_day, n)), axis=0)
        report.check(f"{per_day} a day, {n:,} simulations: worst mean, in sds", shifts, high=shift)
        report.check(f"{per_day} a day, {n:,} simulations: worst sd", stretches, high=stretch)
    for seed in range(5):
        estimator = fm.train(model, random_state=seed, progress=False)
        shift, stretch = errors(estimator.refine(counts, random_state=seed, progress=False), *exact)
        report.check(f"refine, seed {seed}: worst mean, in sds", shift, high=0.35)
        report.check(f"refine, seed {seed}: worst sd", stretch, high=1.3)
    report.finish()


if __name__ == "__main__":
    main()
