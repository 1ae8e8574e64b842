"""Hierarchies whose exact posteriors are known. Each gives a model, its groups and exact draws."""

import numpy as np
from numba import njit
from numpy.random import Generator, default_rng
from scipy import special, stats

import fastmeta as fm
from bench.real_data.case import Array, Case, r_data
from bench.real_data.structured import simulate_decisions

N_DRAWS = 20_000


def schools() -> Case:
    """Rubin's eight schools, with each standard error as an input."""
    effects = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    errors = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])

    def draw() -> Array:
        rng, taus = default_rng(0), np.linspace(0.005, 80, 8000)
        weights = 1 / (errors**2 + taus[:, None] ** 2)
        precision, pull = weights.sum(axis=1) + 1 / 25, weights @ effects
        logs = np.log(weights).sum(axis=1) - weights @ effects**2 + pull**2 / precision
        logs = (logs - np.log(precision)) / 2 + stats.halfcauchy(0, 5).logpdf(taus)
        rows = rng.choice(len(taus), N_DRAWS, p=special.softmax(logs))
        mu, tau = rng.normal(pull[rows] / precision[rows], precision[rows] ** -0.5), taus[rows]
        kept = (tau**2)[:, None] * weights[rows]
        own = rng.normal(mu[:, None] + kept * (effects - mu[:, None]), errors * kept**0.5)
        return np.column_stack([mu, tau, own])

    prior = {
        "mu": stats.norm(0, 5),
        "tau": stats.halfcauchy(0, 5),
        "effect": fm.PerGroup(lambda mu, tau: stats.norm(mu, tau)),
    }
    model = fm.Model(
        lambda theta, rng, se: rng.normal(theta[2], se),
        prior,
        inputs=lambda rng: rng.uniform(5, 20),
    )
    return Case(model, dict(zip("ABCDEFGH", zip(errors, effects, strict=True), strict=True)), draw)


N_TRIALS = 20
COUNTS = fm.Model(
    lambda theta, rng: rng.binomial(N_TRIALS, theta[:, 2]),
    {
        "mean": (0.05, 0.95),
        "size": stats.loguniform(2, 50),
        "rate": fm.PerGroup(lambda mean, size: stats.beta(mean * size, (1 - mean) * size)),
    },
    batched=True,
)


def counts(n_groups: int = 30) -> Case:
    """Beta-binomial counts."""
    rng = default_rng(n_groups)
    data = rng.binomial(N_TRIALS, rng.beta(3, 5, n_groups))

    def draw() -> Array:
        mean, size = (
            x.ravel() for x in np.meshgrid(np.linspace(0.05, 0.95, 900), np.geomspace(2, 50, 500))
        )
        a, b, k = (mean * size)[:, None], ((1 - mean) * size)[:, None], np.arange(N_TRIALS + 1)
        logs = special.betaln(a + k, b + N_TRIALS - k) - special.betaln(a, b)
        rows = rng.choice(
            len(a), 4000, p=special.softmax(logs @ np.bincount(data, minlength=len(k)))
        )
        rates = rng.beta(a[rows] + data, b[rows] + N_TRIALS - data)
        return np.column_stack([mean[rows], size[rows], rates])

    return Case(COUNTS, data, draw)


def sleep() -> Case:
    """Reaction times over ten days of little sleep (lme4::sleepstudy), from the long table."""
    table = r_data("lme4", "sleepstudy")[["Subject", "Days", "Reaction"]]
    times = table.pivot(index="Subject", columns="Days", values="Reaction").to_numpy()
    design = np.column_stack([np.ones(10), np.arange(10)])
    laws = [
        stats.norm(300, 100),
        stats.halfnorm(0, 50),
        stats.norm(0, 30),
        stats.halfnorm(0, 20),
        stats.halfnorm(0, 50),
    ]

    def log_posterior(shared: Array) -> Array:
        spreads, noise = shared[:, [1, 3]] ** 2, shared[:, 4, None, None] ** 2
        covariance = design * spreads[:, None] @ design.T + noise * np.eye(10)
        gaps = times.T - (shared[:, [0, 2]] @ design.T)[..., None]
        squares = (gaps * np.linalg.solve(covariance, gaps)).sum(axis=(1, 2))
        prior = sum(law.logpdf(x) for law, x in zip(laws, shared.T, strict=True))
        return prior - (squares + len(times) * np.linalg.slogdet(covariance)[1]) / 2

    def draw() -> Array:
        rng = default_rng(0)
        guess = stats.multivariate_t([251, 27, 10.5, 6.5, 26], np.diag([9, 9, 2, 2, 2]) ** 2, df=5)
        tried = guess.rvs(150_000, rng)
        weights = special.softmax(log_posterior(tried) - guess.logpdf(tried))
        shared = rng.choice(tried, N_DRAWS, p=weights)
        of_prior, noise = shared[:, [1, 3], None] ** -2, shared[:, 4, None, None] ** 2
        covariance = np.linalg.inv(design.T @ design / noise + of_prior * np.eye(2))
        own = covariance @ ((times @ design).T / noise + of_prior * shared[:, [0, 2], None])
        own += np.linalg.cholesky(covariance) @ rng.standard_normal(own.shape)
        return np.column_stack([shared, own[:, 0], own[:, 1]])

    prior = dict(zip(["start", "start_sd", "rise", "rise_sd", "noise"], laws, strict=True)) | {
        "intercept": fm.PerGroup(lambda start, start_sd: stats.norm(start, start_sd)),
        "slope": fm.PerGroup(lambda rise, rise_sd: stats.norm(rise, rise_sd)),
    }

    def simulate(theta: Array, rng: Generator, Days: Array) -> Array:
        return rng.normal(theta[5] + theta[6] * Days, theta[4])

    model = fm.Model(simulate, prior, inputs=lambda rng, n: np.arange(n * 1.0), size=10)
    return Case(model, table.groupby("Subject"), draw)


# The ranges of the mean and of the sd among subjects: of the drift, log bound and log delay.
_RANGES = np.array([[-3, 3], [0.05, 1.5], [-0.5, 1], [0.03, 0.6], [-2, -0.3], [0.03, 0.6]])


@njit
def _log_likelihood(trials: Array, drift: float, bound: float, delay: float) -> float:
    total = 0.0
    for time, upper in trials:
        if time <= delay:
            return -np.inf
        towards, scaled, density = drift if upper else -drift, (time - delay) / bound**2, 0.0
        for k in range(-2, 3):
            if scaled < 0.5:
                image = 0.5 + 2 * k
                density += image * np.exp(-(image**2) / 2 / scaled) / np.sqrt(2 * np.pi * scaled**3)
            elif k >= 0:
                wave = np.pi * (k + 1)
                density += wave * np.exp(-(wave**2) * scaled / 2) * np.sin(wave / 2)
        total += (
            np.log(density / bound**2 + 1e-300)
            + towards * bound / 2
            - drift**2 * (time - delay) / 2
        )
    return total


@njit
def _metropolis(trials: Array, starts: Array, shared: Array, own: Array, rng: Generator) -> Array:
    """Walk one coordinate at a time. ``own`` has each subject's drift, log bound and log delay."""
    n, draws = len(own), np.empty((N_DRAWS // 2, 6 + own.size))
    logs = np.full(n, -np.inf)
    for sweep in range(-1000, len(draws)):
        for i in range(n):
            subject = trials[starts[i] : starts[i + 1]]
            for j in range(3):
                new = own[i].copy()
                new[j] += rng.normal() * (2.5, 1.0, 0.4)[j] / np.sqrt(len(subject))
                log = _log_likelihood(subject, new[0], np.exp(new[1]), np.exp(new[2]))
                mean, sd = shared[2 * j], shared[2 * j + 1]
                gain = ((own[i, j] - mean) ** 2 - (new[j] - mean) ** 2) / 2 / sd**2
                if log - logs[i] + gain > -rng.exponential():
                    own[i], logs[i] = new, log
        for k in range(30):
            new, j = shared.copy(), k % 6 // 2
            new[k % 6] += rng.normal() * (0.2, 0.07, 0.07)[j]
            if _RANGES[k % 6, 0] < new[k % 6] < _RANGES[k % 6, 1]:
                now = ((own[:, j] - shared[2 * j]) / shared[2 * j + 1]) ** 2 / 2 + np.log(
                    shared[2 * j + 1]
                )
                then = ((own[:, j] - new[2 * j]) / new[2 * j + 1]) ** 2 / 2 + np.log(new[2 * j + 1])
                if (now - then).sum() > -rng.exponential():
                    shared = new
        draws[max(sweep, 0)] = np.concatenate(
            (shared, own[:, 0], np.exp(own[:, 1]), np.exp(own[:, 2]))
        )
    return draws


def one_subject(theta: Array, rng: Generator, n: int) -> Array:
    drift, bound, delay = theta[-3:]
    return simulate_decisions(np.array([drift, bound, 0.5, delay]), rng, n)


def diffusion() -> Case:
    """Twenty subjects with 50 to 400 trials each, and a drift, a bound and a delay for each."""
    rng, truth = default_rng(0), np.array([1, 0.5, 0.3, 0.2, -1.1, 0.2])
    own, sizes = rng.normal(truth[::2], truth[1::2], (20, 3)), rng.integers(50, 401, 20)
    subjects = {
        f"s{i + 1:02}": one_subject(np.r_[own[i, 0], np.exp(own[i, 1:])], rng, sizes[i])
        for i in range(20)
    }
    names = "v", "v_sd", "a", "a_sd", "t", "t_sd"
    prior = dict(zip(names, map(tuple, _RANGES.tolist()), strict=True)) | {
        "drift": fm.PerGroup(lambda v, v_sd: stats.norm(v, v_sd)),
        "bound": fm.PerGroup(lambda a, a_sd: stats.lognorm(a_sd, scale=np.exp(a))),
        "delay": fm.PerGroup(lambda t, t_sd: stats.lognorm(t_sd, scale=np.exp(t))),
    }
    trials, starts = np.vstack(list(subjects.values())), np.r_[0, sizes.cumsum()]
    model = fm.Model(one_subject, prior, size=(50, 400))
    return Case(
        model, subjects, lambda: _metropolis(trials, starts, truth, own.copy(), default_rng(1))
    )


def score(case: Case, draws: Array) -> dict[str, float]:
    """Judge the shared parameters by the worst, and the groups' own by their typical error."""
    n_shared = np.count_nonzero(~case.model._prior.per_group)
    (low, median, high), exact = (
        np.quantile(x, [0.16, 0.5, 0.84], axis=0) for x in (draws, case.exact)
    )
    shifts, ratios = (
        2 * abs(median - exact[1]) / (exact[2] - exact[0]),
        (high - low) / (exact[2] - exact[0]),
    )
    return {
        "shift": float(shifts[:n_shared].max()),
        "width": float(np.maximum(ratios, 1 / ratios)[:n_shared].max()),
        "own_shift": float(np.sqrt(np.mean(shifts[n_shared:] ** 2))),
        "own_width": float(np.median(ratios[n_shared:])),
    }
