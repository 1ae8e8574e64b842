"""Hierarchies whose exact posteriors are known. Each gives a model, its groups and exact draws."""

from collections.abc import Callable
from typing import Any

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


def counts_model() -> fm.Model:
    prior = {
        "mean": (0.05, 0.95),
        "size": stats.loguniform(2, 50),
        "rate": fm.PerGroup(lambda mean, size: stats.beta(mean * size, (1 - mean) * size)),
    }
    return fm.Model(lambda theta, rng: rng.binomial(N_TRIALS, theta[:, 2]), prior, batched=True)


def exact_counts(data: Array, rng: Generator) -> Array:
    """Draw from the exact posterior of `counts_model`, with the shared parameters on a grid."""
    mean, size = (
        x.ravel() for x in np.meshgrid(np.linspace(0.05, 0.95, 900), np.geomspace(2, 50, 500))
    )
    a, b, k = (mean * size)[:, None], ((1 - mean) * size)[:, None], np.arange(N_TRIALS + 1)
    logs = special.betaln(a + k, b + N_TRIALS - k) - special.betaln(a, b)
    rows = rng.choice(len(a), 4000, p=special.softmax(logs @ np.bincount(data, minlength=len(k))))
    rates = rng.beta(a[rows] + data, b[rows] + N_TRIALS - data)
    return np.column_stack([mean[rows], size[rows], rates])


def counts(n_groups: int = 30) -> Case:
    """Beta-binomial counts."""
    rng = default_rng(n_groups)
    data = rng.binomial(N_TRIALS, rng.beta(3, 5, n_groups))
    return Case(counts_model(), data, lambda: exact_counts(data, rng))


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


def _subjects() -> tuple[Array, Array, Array, dict[str, Array]]:
    rng, truth = default_rng(0), np.array([1, 0.5, 0.3, 0.2, -1.1, 0.2])
    own, sizes = rng.normal(truth[::2], truth[1::2], (20, 3)), rng.integers(50, 401, 20)
    subjects = {
        f"s{i + 1:02}": one_subject(np.r_[own[i, 0], np.exp(own[i, 1:])], rng, sizes[i])
        for i in range(20)
    }
    return truth, own, sizes, subjects


def _diffusion_prior(for_each: Callable[[Any], Any]) -> dict[str, Any]:
    names = "v", "v_sd", "a", "a_sd", "t", "t_sd"
    return dict(zip(names, map(tuple, _RANGES.tolist()), strict=True)) | {
        "drift": for_each(lambda v, v_sd: stats.norm(v, v_sd)),
        "bound": for_each(lambda a, a_sd: stats.lognorm(a_sd, scale=np.exp(a))),
        "delay": for_each(lambda t, t_sd: stats.lognorm(t_sd, scale=np.exp(t))),
    }


def diffusion_as_one_array() -> tuple[fm.Model, Array]:
    """The same study with no PerGroup: every subject's trials, end to end."""
    _, _, sizes, subjects = _subjects()

    def simulate(theta: Array, rng: Generator) -> Array:
        own = theta[6:].reshape(3, -1).T
        return np.vstack([one_subject(each, rng, n) for each, n in zip(own, sizes, strict=True)])

    prior = _diffusion_prior(lambda law: fm.Vector(law, len(sizes)))
    return fm.Model(simulate, prior), np.vstack(list(subjects.values()))


def diffusion() -> Case:
    """Twenty subjects with 50 to 400 trials each, and a drift, a bound and a delay for each."""
    (truth, own, sizes, subjects), prior = _subjects(), _diffusion_prior(fm.PerGroup)
    trials, starts = np.vstack(list(subjects.values())), np.r_[0, sizes.cumsum()]
    model = fm.Model(one_subject, prior, size=(50, 400))
    return Case(
        model, subjects, lambda: _metropolis(trials, starts, truth, own.copy(), default_rng(1))
    )


def _by_quadrature(laws: list[Any], log_likelihoods: Callable[[Array, Array], Array]) -> Array:
    """Draw the shared parameters, and one normal effect whose mean and sd are the first two.

    ``log_likelihoods`` takes the shared ones and k effects, and gives ``(G, k)``.
    """
    rng, scores = default_rng(0), np.linspace(-5, 5, 401)

    def terms(shared: Array) -> Array:
        return log_likelihoods(shared, shared[0] + shared[1] * scores) - scores**2 / 2

    def log_posterior(points: Array) -> Array:
        logs = sum(law.logpdf(x) for law, x in zip(laws, points.T, strict=True))
        for i in np.flatnonzero(logs > -np.inf):
            logs[i] += special.logsumexp(terms(points[i]), axis=1).sum()
        return logs

    points = np.column_stack([law.rvs(100, random_state=rng) for law in laws])
    logs, kept = log_posterior(points), []
    for sweep in range(600):
        pool = points[np.argsort(logs)[50:]] if sweep < 100 else kept[99]
        new = points + (rng.choice(pool, 100) - rng.choice(pool, 100)) * rng.random((100, 1))
        new_logs = log_posterior(new)
        taken = new_logs - logs > -rng.exponential(size=100)
        points, logs = np.where(taken[:, None], new, points), np.where(taken, new_logs, logs)
        kept.append(points)
    shared = np.vstack(kept[200::8])
    picks = [(own + rng.gumbel(size=own.shape)).argmax(axis=1) for own in map(terms, shared)]
    return np.hstack([shared, shared[:, :1] + shared[:, 1:2] * scores[np.array(picks)]])


def herds() -> Case:
    """Pleuropneumonia in 15 herds of cattle (lme4::cbpp), seen in one to four periods."""
    table = r_data("lme4", "cbpp")[["herd", "period", "size", "incidence"]].astype(int)
    laws = [stats.norm(-1, 1.5), stats.halfnorm(0, 1.5), stats.norm(0, 1)]
    period, size, cases = table.to_numpy().T[1:, :, None]
    members = table["herd"].to_numpy() == np.unique(table["herd"])[:, None]

    def log_likelihoods(shared: Array, effects: Array) -> Array:
        odds = effects + shared[2] * (period - 1)
        return members @ (cases * odds - size * np.logaddexp(0, odds))

    def simulate(theta: Array, rng: Generator, x: Array) -> Array:
        return rng.binomial(x[:, 1].astype(int), special.expit(theta[3] + theta[2] * (x[:, 0] - 1)))

    def inputs(rng: Generator, n: int) -> Array:
        return np.column_stack([np.arange(n) + 1, rng.integers(2, 35, n)])

    prior = dict(zip(["mu", "tau", "trend"], laws, strict=True))
    prior["odds"] = fm.PerGroup(lambda mu, tau: stats.norm(mu, tau))
    groups = {
        herd: (rows[["period", "size"]].to_numpy(), rows["incidence"].to_numpy())
        for herd, rows in table.groupby("herd")
    }
    model = fm.Model(simulate, prior, inputs=inputs, size=(1, 4))
    return Case(model, groups, lambda: _by_quadrature(laws, log_likelihoods))


def ticks() -> Case:
    """Ticks on 403 grouse chicks in 118 broods (lme4::grouseticks), with the brood's altitude."""
    table = r_data("lme4", "grouseticks")[["BROOD", "HEIGHT", "TICKS"]].astype(int)
    broods, every = table.groupby("BROOD"), table["TICKS"].to_numpy()
    totals, sizes = (x.to_numpy()[:, None] for x in (broods["TICKS"].sum(), broods.size()))
    heights = (broods["HEIGHT"].first().to_numpy()[:, None] - 462) / 100
    laws = [stats.uniform(-2, 5), stats.uniform(0.1, 2.9), stats.uniform(-5, 10)]
    laws.append(stats.loguniform(0.5, 30))

    def log_likelihoods(shared: Array, effects: Array) -> Array:
        logs, k = effects + shared[2] * heights, shared[3]
        constant = (special.gammaln(every + k) - special.gammaln(k) + k * np.log(k)).sum()
        return (
            totals * logs - (totals + sizes * k) * np.log(k + np.exp(logs)) + constant / len(logs)
        )

    def simulate(theta: Array, rng: Generator, x: dict[str, Array]) -> dict[str, Array]:
        slope, k, level = theta[2:]
        means = np.exp(level + slope * (x["HEIGHT"] - 462) / 100)
        return {"TICKS": rng.poisson(rng.gamma(k, means / k))}

    def inputs(rng: Generator, n: int) -> dict[str, Array]:
        return {"HEIGHT": np.full(n, rng.uniform(400, 535))}

    prior = dict(zip(["mu", "tau", "slope", "k"], laws, strict=True))
    prior["level"] = fm.PerGroup(lambda mu, tau: stats.norm(mu, tau))
    model = fm.Model(simulate, prior, inputs=inputs, size=(1, 10))
    return Case(model, broods, lambda: _by_quadrature(laws, log_likelihoods))


def orange() -> Case:
    """The logistic growth of five orange trees (datasets::Orange), each with its own limit."""
    table = r_data("datasets", "Orange")[["Tree", "age", "circumference"]].astype(int)
    girths = table.pivot(index="Tree", columns="age", values="circumference")
    ages = girths.columns.to_numpy(float)
    laws = [
        stats.norm(200, 100),
        stats.halfnorm(0, 50),
        stats.uniform(300, 1000),
        stats.uniform(100, 700),
        stats.uniform(2, 28),
    ]

    def log_likelihoods(shared: Array, limits: Array) -> Array:
        means = limits[:, None] * special.expit((ages - shared[2]) / shared[3])
        squares = np.square((girths.to_numpy()[:, None] - means) / shared[4]).sum(axis=2)
        return -squares / 2 - len(ages) * np.log(shared[4])

    def simulate(theta: Array, rng: Generator) -> Array:
        return rng.normal(theta[5] * special.expit((ages - theta[2]) / theta[3]), theta[4])

    prior = dict(zip(["mu", "tau", "middle", "scale", "noise"], laws, strict=True))
    prior["limit"] = fm.PerGroup(lambda mu, tau: stats.norm(mu, tau))
    return Case(
        fm.Model(simulate, prior), girths.to_numpy(), lambda: _by_quadrature(laws, log_likelihoods)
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
