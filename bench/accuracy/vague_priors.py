"""`compare` under vague priors, against exact evidences, on data that leave the choice open."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy import special, stats

import fastmeta as fm
from bench.report import Report
from fastmeta._typing import Array

Case = tuple[list[fm.Model], Array, float]  # With the exact probability of the first model.
UNUSED = {"unused": (0, 1)}


def means(p: int, exact: float, statistics: Any = "auto") -> Case:
    n, spread = 50, 50 * 100**2
    squares = (p * np.log1p(spread) - 2 * special.logit(exact)) * (1 + 1 / spread)
    data, shape = np.random.default_rng(1).normal(size=(n, p)), (n, p)
    data += np.sqrt(squares / (n * p)) - data.mean(axis=0)
    prior = {"mean": fm.Vector(stats.norm(0, 100), p)}
    zero = fm.Model(lambda _, rng: rng.normal(0, 1, shape), UNUSED, statistics=statistics)
    vague = fm.Model(lambda theta, rng: rng.normal(theta, 1, shape), prior, statistics=statistics)
    return [zero, vague], data, exact


def most_even(datasets: Iterable[Array], log_odds: Callable[[Array], float]) -> tuple[Array, float]:
    data = min(datasets, key=lambda each: abs(log_odds(each)))
    return data, special.expit(log_odds(data))


def regression() -> Case:
    rng = np.random.default_rng(4)
    x, noise = np.c_[np.ones(40), rng.normal(size=(40, 3))], rng.normal(size=40)
    laws = [
        stats.multivariate_normal(cov=np.eye(40) + 2500 * x[:, :k] @ x[:, :k].T) for k in (2, 4)
    ]
    models = [
        fm.Model(
            lambda theta, rng: rng.normal(x[:, : len(theta)] @ theta),
            {"coef": fm.Vector(stats.norm(0, 50), k)},
        )
        for k in (2, 4)
    ]
    datasets = (x @ [3, -2, b, b] + noise for b in np.linspace(0, 1.5, 100))
    return models, *most_even(datasets, lambda y: laws[0].logpdf(y) - laws[1].logpdf(y))


def waiting_times() -> Case:
    def evidence(x: Array) -> float:
        return special.gammaln(x.size + 1) - (x.size + 1) * np.log(1 / 200 + x.sum()) - np.log(200)

    models = [
        fm.Model(
            lambda theta, rng: rng.exponential(1 / theta, (40, 2)),
            {"rate": fm.Vector(stats.expon(0, 200), k)},
        )
        for k in (1, 2)
    ]
    times = np.random.default_rng(7).exponential(size=(40, 2))
    datasets = (times * [1, ratio] for ratio in np.linspace(1, 6, 80))
    return models, *most_even(datasets, lambda x: evidence(x) - sum(map(evidence, x.T)))


def counts() -> Case:
    def log_odds(x: Array) -> float:
        vague = special.gammaln(x.sum() + 1) - (x.sum() + 1) * np.log(40 + 1 / 300) - np.log(300)
        return x.sum() * np.log(3) - 120 - vague

    models = [
        fm.Model(lambda _, rng: rng.poisson(3, 40), UNUSED),
        fm.Model(lambda theta, rng: rng.poisson(theta[0], 40), {"rate": stats.expon(0, 300)}),
    ]
    rng = np.random.default_rng(3)
    return models, *most_even((rng.poisson(x, 40) for x in np.linspace(3.5, 4.5, 40)), log_odds)


def column_means(data: Array) -> Array:
    return data.mean(axis=0)


CASES = {
    "one mean": lambda: means(1, 0.136),
    "five means": lambda: means(5, 0.4),
    "regression": regression,
    "waiting times": waiting_times,
    "counts": counts,
    "three means, as statistics": lambda: means(3, 0.4, column_means),
}


def main() -> None:
    report = Report()
    for name, case in CASES.items():
        models, data, exact = case()
        with warnings.catch_warnings(action="ignore"):
            found = fm.compare(
                dict(zip("ab", models, strict=True)), data, random_state=0, progress=False
            )
        report.check(name, found.probability[0], low=exact - 0.1, high=exact + 0.1)
    report.finish()


if __name__ == "__main__":
    main()
