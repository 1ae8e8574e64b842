"""Small models whose joint posterior is known, through `fit` and `refine`, over many seeds.

Each case asserts its own tolerances. The tests run every case with one seed, and a few with more.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pytest
from numpy.random import Generator
from numpy.testing import assert_allclose
from scipy import special, stats

import fastmeta as fm
from bench.report import Report, on_every_core
from fastmeta._typing import Array

Solve = Callable[..., fm.Estimate]

METHODS = "fit", "refine"
N_SEEDS = 10
N_REPEATS = 3  # Of the case that judges a median over several fits.
# A tolerance lies in the tail of a sound method's errors, so a few runs miss it. A case that
# misses on many seeds is a fault, which the share over all cases would hide.
LEAST_SHARE_OF_ALL = 0.9
LEAST_SHARE_OF_A_CASE = 0.7


def solver(method: str, seed: int) -> Solve:
    """`fit` has its default budget. To save time, `refine` mostly has a quarter of its own."""

    def solve(
        simulate: Callable,
        prior: dict,
        data: Any,
        n_per_round: int = 5_000,
        repeat: int = 0,
        **options: Any,
    ) -> fm.Estimate:
        model = fm.Model(simulate, prior, batched=True, **options)
        own_seed = N_REPEATS * seed + repeat
        if method == "fit":
            return fm.fit(model, data, random_state=own_seed, progress=False)
        estimator = fm.train(model, n_simulations=10_000, random_state=seed, progress=False)
        return estimator.refine(
            data, n_simulations=n_per_round, random_state=own_seed, progress=False
        )

    return solve


def assert_like(draws: Array, mean: Any, sd: Any, shift: float, stretch: float) -> None:
    """Require each mean within ``shift`` exact sds, and each sd within a factor of ``stretch``."""
    worst_shift = np.max(np.abs(draws.mean(axis=0) - mean) / sd)
    worst_stretch = np.exp(np.max(np.abs(np.log(draws.std(axis=0) / sd))))
    assert worst_shift < shift, f"a mean is {worst_shift:.2f} sd off"
    assert worst_stretch < stretch, f"an sd is off by a factor of {worst_stretch:.2f}"


def weighted(values: Array, log_weights: Array) -> tuple[Array, Array]:
    weights = special.softmax(log_weights)
    mean = weights @ values
    return mean, np.sqrt(weights @ (values - mean) ** 2)


def an_angle_near_its_ends(solve: Solve) -> None:
    def simulate(theta: Array, rng: Generator) -> Array:
        return rng.normal(np.hstack([np.cos(theta), np.sin(theta)]), 0.1)

    angle = solve(simulate, {"a": (0, 2 * np.pi)}, [np.cos(0.03), np.sin(0.03)]).sample(5_000, 0)
    assert np.mean(np.abs(angle - np.pi) < np.pi - 0.5) < 0.01
    assert_allclose(np.mean(angle > np.pi), stats.norm.cdf(-0.3), rtol=0, atol=0.07)


def an_unordered_category(solve: Solve) -> None:
    shifts = np.array([0, 3, -2, 1.5])

    def simulate(theta: Array, rng: Generator) -> Array:
        return rng.normal(theta[:, 1] + shifts[theta[:, 0].astype(int)], 0.1)

    kind, effect = (
        solve(simulate, {"k": stats.randint(0, 4), "b": (-4, 4)}, [0.5]).sample(5_000, 0).T
    )
    assert np.mean(np.abs(effect + shifts[kind.astype(int)] - 0.5) > 0.35) < 0.01
    assert_allclose(np.bincount(kind.astype(int)) / 5_000, 0.25, atol=0.05)


def a_thin_ridge(solve: Solve, n_years: int) -> None:
    years = np.arange(2020 - n_years, 2020)
    counts = np.random.default_rng(0).poisson(np.exp(3 + 0.01 * (years - 2010)))

    def simulate(theta: Array, rng: Generator) -> Array:
        return rng.poisson(np.exp(np.minimum(theta[:, :1] + theta[:, 1:] * years, 25)))

    draws = solve(simulate, {"a": (-80, 80), "b": (-0.04, 0.04)}, counts).sample(5_000, 0)
    level, slope = (x.ravel() for x in np.mgrid[2.4:3.6:300j, -0.04:0.04:300j])
    logs = level[:, None] + slope[:, None] * (years - 2010)
    heights = (counts * logs - np.exp(logs)).sum(axis=1) - 1e9 * (abs(level - 2010 * slope) > 80)
    some = [0, n_years // 2, -1]
    rates = np.exp(draws[:, :1] + draws[:, 1:] * years[some])
    assert_like(rates, *weighted(np.exp(logs[:, some]), heights), 0.2, 1.15)


def a_small_mirror_mode(solve: Solve, mirror: Callable, noise: float) -> None:
    # The prior is 49 times as high at 2 as at -2.
    prior = {"a": stats.norm(np.log(49) / 4 * 1.5**2, 1.5)}
    estimates = (
        solve(lambda theta, rng: rng.normal(mirror(theta), noise), prior, [mirror(2)], repeat=i)
        for i in range(N_REPEATS)
    )
    shares = [np.mean(each.sample(10_000, 0) < 0) for each in estimates]
    assert 0.01 < np.median(shares) < 0.04, shares
    assert min(shares) > 0.005, shares  # The mode is never lost.


def group_effects(solve: Solve) -> None:
    n_groups, rng = 12, np.random.default_rng(0)
    data = rng.normal(1, 2, n_groups)
    prior = {"mu": stats.norm(0, 3), "tau": stats.halfnorm(scale=3)}
    prior |= dict.fromkeys((f"z{i}" for i in range(n_groups)), stats.norm())

    def effects(theta: Array) -> Array:
        return theta[:, :1] + theta[:, 1:2] * theta[:, 2:]

    draws = solve(lambda theta, rng: rng.normal(effects(theta)), prior, data).sample(5_000, 0)
    mu, tau = (x.reshape(-1, 1) for x in np.mgrid[-4:6:200j, 0.01:8:200j])
    heights = stats.norm.logpdf(data, mu, np.hypot(1, tau)).sum(axis=1)
    share = tau**2 / (1 + tau**2)
    means = mu + share * (data - mu)
    weights = heights - (mu**2 + tau**2)[:, 0] / 18
    mean, spread = weighted(means, weights)
    assert_like(effects(draws), mean, np.sqrt(spread**2 + weighted(share, weights)[0]), 0.3, 1.25)


def thirty_correlated_coefficients(solve: Solve) -> None:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 30)) * 0.5 + rng.normal(size=(100, 1))
    y = rng.normal(X @ rng.normal(size=30))
    prior = dict.fromkeys((f"b{i}" for i in range(30)), stats.norm())
    draws = solve(lambda theta, rng: rng.normal(theta @ X.T), prior, y, 20_000).sample(4_000, 0)
    covariance = np.linalg.inv(X.T @ X + np.eye(30))
    both = np.vstack([np.eye(30), X])
    sd = np.sqrt(np.einsum("ij,jk,ik->i", both, covariance, both))
    assert_like(draws @ both.T, both @ covariance @ X.T @ y, sd, 0.3, 1.25)


def failures_are_data(solve: Solve) -> None:
    def simulate(theta: Array, rng: Generator) -> Array:
        return np.where(theta > 0.5, np.nan, rng.normal(theta, 0.01))

    with pytest.warns(fm.SimulationWarning, match="gave NaN"):
        estimate = solve(simulate, {"a": (0, 1)}, [0.5])
    assert_allclose(estimate.mean[0], 0.492, rtol=0, atol=0.001)
    assert np.mean(estimate.sample(5_000, 0) > 0.5) < 0.05


def a_circular_prior(solve: Solve, observed: float) -> None:
    law = stats.vonmises(2, loc=3)
    estimate = solve(lambda theta, rng: rng.normal(theta, 0.1), {"a": law}, [observed])
    grid = np.linspace(-np.pi, np.pi, 5_000)[:, None]
    heights = (law.logpdf(grid) + stats.norm.logpdf(observed, grid, 0.1))[:, 0]
    assert_like(estimate.sample(4_000, 0), *weighted(grid, heights), 0.15, 1.1)


def noise_of_a_billionth(solve: Solve) -> None:
    def simulate(theta: Array, rng: Generator) -> Array:
        return rng.normal(np.column_stack([np.exp(theta[:, 0]), theta.sum(axis=1)]), 1e-9)

    estimate = solve(simulate, dict.fromkeys("ab", (-1, 1)), [1, 0.5])
    assert_like(estimate.sample(4_000, 0), [0, 0.5], [1e-9, 2**0.5 * 1e-9], 0.2, 1.15)


def exact_constant_or_repeated_statistics(solve: Solve) -> None:
    def simulate(theta: Array, rng: Generator) -> Array:
        noisy = rng.normal(theta[:, 1], 0.1)
        return np.column_stack([np.exp(theta[:, 0]), 0 * noisy + 7, noisy, noisy, 2 * noisy + 1])

    estimate = solve(simulate, dict.fromkeys("ab", (0, 3)), [10, 7, 1, 1, 3])
    assert_allclose(estimate.mean[0], np.log(10), rtol=1e-7)
    assert_like(estimate.sample(4_000, 0)[:, 1], 1, 0.1, 0.15, 1.1)


def counts_over_many_decades(solve: Solve, count: int) -> None:
    prior = {"rate": stats.loguniform(1e-2, 1e12)}
    estimate = solve(lambda theta, rng: rng.poisson(theta, (len(theta), 3)), prior, [count] * 3)
    logs = (
        np.log(count) + np.linspace(-8, 8, 999) / (3 * count) ** 0.5
        if count
        else np.linspace(-4.6, 3, 999)
    )
    heights = stats.poisson.logpmf(count, np.exp(logs)) * 3
    assert_like(np.log(estimate.sample(4_000, 0)), *weighted(logs[:, None], heights), 0.25, 1.2)


def hundreds_of_raw_values(solve: Solve) -> None:
    times = np.linspace(0, 1, 300)
    X = np.column_stack([np.ones(300), np.sin(9 * times)])
    y = np.random.default_rng(0).normal(X @ [1, 2], 0.5)

    def simulate(theta: Array, rng: Generator) -> Array:
        return rng.normal(theta[:, :2] @ X.T, theta[:, 2:])

    prior = {"a": (-9, 9), "b": (-9, 9), "sd": (0.1, 3)}
    draws = solve(simulate, prior, y, statistics="raw").sample(4_000, 0)
    coef, (squares,), *_ = np.linalg.lstsq(X, y)
    sd = np.sqrt(squares / 296)
    spreads = sd * np.sqrt([*np.linalg.inv(X.T @ X).diagonal(), 1 / 596])
    assert_like(draws, [*coef, sd], spreads, 0.35, 1.25)


def a_noise_free_whole_number_beside_a_constraint(solve: Solve) -> None:
    def simulate(theta: Array, rng: Generator) -> Array:
        return np.column_stack([theta[:, 0] // 2, rng.normal(theta[:, 1], 0.5)])

    prior = {"k": stats.poisson(5), "b": (0, 12)}
    k, b = solve(simulate, prior, [3, 6.5], constraint=lambda t: t[1] < t[0]).sample(5_000, 0).T
    odds = stats.poisson.pmf([6, 7], 5) * stats.norm.cdf([-1, 1])
    assert np.all(b < k)
    assert_allclose([np.mean(k == 6), np.mean(k == 7)], odds / odds.sum(), atol=0.05)


def shares(solve: Solve) -> None:
    def simulate(theta: Array, rng: Generator) -> Array:
        return rng.multinomial(200, theta / theta.sum(axis=1, keepdims=True))

    counts = np.array([30, 120, 50])
    estimate = solve(simulate, {("a", "b", "c"): stats.dirichlet([1, 2, 3])}, counts)
    exact, draws = stats.dirichlet(counts + np.array([1, 2, 3])), estimate.sample(4_000, 0)
    assert_like(draws, exact.mean(), np.sqrt(exact.var()), 0.15, 1.1)
    assert np.abs(estimate.log_prob(draws) - exact.logpdf(draws.T)).mean() < 0.15


CASES: dict[str, Callable[[Solve], None]] = {
    "an_angle_near_its_ends": an_angle_near_its_ends,
    "an_unordered_category": an_unordered_category,
    "a_thin_ridge-20_years": partial(a_thin_ridge, n_years=20),
    "a_thin_ridge-40_years": partial(a_thin_ridge, n_years=40),
    "a_small_mirror_mode-square": partial(a_small_mirror_mode, mirror=np.square, noise=0.1),
    "a_small_mirror_mode-abs": partial(a_small_mirror_mode, mirror=np.abs, noise=0.01),
    "group_effects": group_effects,
    "thirty_correlated_coefficients": thirty_correlated_coefficients,
    "failures_are_data": failures_are_data,
    "a_circular_prior-near": partial(a_circular_prior, observed=3.0),
    "a_circular_prior-across": partial(a_circular_prior, observed=-3.0),
    "noise_of_a_billionth": noise_of_a_billionth,
    "exact_constant_or_repeated_statistics": exact_constant_or_repeated_statistics,
    "counts_over_many_decades-0": partial(counts_over_many_decades, count=0),
    "counts_over_many_decades-3": partial(counts_over_many_decades, count=3),
    "counts_over_many_decades-1e11": partial(counts_over_many_decades, count=10**11),
    "hundreds_of_raw_values": hundreds_of_raw_values,
    "a_noise_free_whole_number_beside_a_constraint": a_noise_free_whole_number_beside_a_constraint,
    "shares": shares,
}


def check(case: str, method: str, seed: int) -> None:
    """Raise if the posterior misses a tolerance, or if it comes with a warning that is not due."""
    with warnings.catch_warnings():
        for category in UserWarning, RuntimeWarning:
            warnings.simplefilter("error", category)
        for category in fm.MultimodalWarning, fm.IdentifiabilityWarning:
            warnings.simplefilter("ignore", category)
        CASES[case](solver(method, seed))


def passes(case: str, method: str, seed: int) -> bool:
    try:
        check(case, method, seed)
    except (AssertionError, Warning, pytest.fail.Exception) as error:
        print(f"{case} by {method}, seed {seed}: {error!r}", flush=True)
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=N_SEEDS, help="how many, for each case")
    n_seeds = parser.parse_args().seeds
    report = Report()
    for method in METHODS:
        jobs = [(case, method, seed) for case in CASES for seed in range(n_seeds)]
        shares = np.reshape(on_every_core(passes, jobs), (len(CASES), n_seeds)).mean(axis=1)
        for case, share in zip(CASES, shares, strict=True):
            report.check(f"{method}: {case}", share, LEAST_SHARE_OF_A_CASE)
        report.check(f"{method}: share of all runs that pass", shares.mean(), LEAST_SHARE_OF_ALL)
    report.finish(keep=n_seeds == N_SEEDS)


if __name__ == "__main__":
    main()
