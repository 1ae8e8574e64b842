"""Models as people have them, each with its exact posterior: hierarchies, gaps and named data."""

from typing import Any

import numpy as np
from scipy import signal, special, stats

import fastmeta as fm
from fastmeta._typing import Array

# Rubin (1981): the effects of coaching in eight schools, and their standard errors.
SCHOOL_EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
SCHOOL_ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
Moments = tuple[Array, Array]


def moments(points: Array, logs: Array) -> Moments:
    """Return the means and sds of ``(m, p)`` grid points with ``(..., m)`` log weights."""
    weights = special.softmax(logs, axis=-1)
    mean = weights @ points
    return mean, np.sqrt(weights @ points**2 - mean**2)


def grid(*axes: tuple[float, float, int]) -> Array:
    centres = [low + (high - low) * (np.arange(n) + 0.5) / n for low, high, n in axes]
    return np.stack(np.meshgrid(*centres, indexing="ij"), axis=-1).reshape(-1, len(axes))


def hierarchy(errors: Array) -> fm.Model:
    prior = {
        "mu": stats.norm(0, 5),
        "tau": stats.halfnorm(scale=5),
        "effect": fm.Vector(lambda mu, tau: stats.norm(mu, tau), len(errors)),
    }
    return fm.Model(lambda theta, rng: rng.normal(theta[2:], errors), prior)


def exact_hierarchy(errors: Array, effects: Array) -> Moments:
    """Integrate over (μ, τ), given which each effect is normal."""
    points = grid((-25, 25, 300), (0, 25, 400))
    mu, tau = points.T[..., None]
    logs = stats.norm.logpdf(effects, mu, np.hypot(tau, errors)).sum(axis=1)
    logs += stats.norm(0, 5).logpdf(points).sum(axis=1)
    share = tau**2 / (tau**2 + errors**2)
    mean, sd = moments(np.hstack([points, mu + share * (effects - mu)]), logs)
    return mean, np.sqrt(sd**2 + np.r_[0, 0, special.softmax(logs) @ (share * errors**2)])


TIMES = np.linspace(0, 5, 20)
DECAY_PRIOR = {"start": (1, 10), "rate": (0.1, 2)}
DECAY_NOISE = 0.3


def _decay(theta: Array, rng: np.random.Generator) -> Array:
    return rng.normal(theta[0] * np.exp(-theta[1] * TIMES), DECAY_NOISE)


def decay(missing: float | None = None) -> fm.Model:
    return fm.Model(_decay, DECAY_PRIOR, missing=missing)


def dosed_decay() -> fm.Model:
    """The curve starts at the dose times ``start``."""
    return fm.Model(
        lambda theta, rng, dose: _decay(theta * [dose, 1], rng),
        DECAY_PRIOR,
        inputs=lambda rng: rng.uniform(0.2, 2),
    )


def exact_decay(curves: Array, doses: Array | float = 1.0) -> Moments:
    """Take ``(n, 20)`` curves, with NaN for gaps."""
    points = grid((1, 10, 300), (0.1, 2, 500))
    shapes, out = points[:, :1] * np.exp(-points[:, 1:] * TIMES), []
    doses = np.broadcast_to(doses, len(curves))[:, None]
    for rows in np.array_split(np.arange(len(curves)), len(curves) // 50 + 1):
        seen, dose = np.isfinite(curves[rows]), doses[rows]
        logs = dose * np.nan_to_num(curves[rows]) @ shapes.T - dose**2 / 2 * seen @ shapes.T**2
        out.append(moments(points, logs / DECAY_NOISE**2))
    return tuple(np.concatenate(out, axis=1))


DEADLINE = np.log(3)  # It cuts a third, at a rate of 1.


def waiting_times() -> fm.Model:
    def simulate(theta: Array, rng: np.random.Generator) -> Array:
        times = rng.exponential(1 / theta[0], 200)
        return np.where(times > DEADLINE, np.nan, times)

    return fm.Model(simulate, {"rate": (0.2, 5)}, missing="simulated")


def exact_waiting_times(times: Array) -> Moments:
    rate, exposure = grid((0.2, 5, 4000)), np.nan_to_num(times, nan=DEADLINE).sum()
    return moments(rate, np.isfinite(times).sum() * np.log(rate[:, 0]) - rate[:, 0] * exposure)


def events() -> fm.Model:
    """A Poisson process on (0, 10), whose rate changes exponentially."""

    def simulate(theta: Array, rng: np.random.Generator) -> Array:
        rate, growth = theta
        peak = rate * max(1, np.exp(10 * growth))
        times = np.sort(rng.uniform(0, 10, rng.poisson(10 * peak)))
        return times[peak * rng.random(len(times)) < rate * np.exp(growth * times)]

    return fm.Model(simulate, {"rate": (0.05, 8), "growth": (-0.3, 0.1)})


def exact_events(times: Array) -> Moments:
    rate, growth = (points := grid((0.05, 8, 400), (-0.3, 0.1, 400))).T
    expected = 10 * rate * special.exprel(10 * growth)
    return moments(points, len(times) * np.log(rate) + growth * times.sum() - expected)


def _two_series(theta: Array, rng: np.random.Generator) -> dict[str, Array]:
    level, memory = theta
    return {
        "daily": level + signal.lfilter([1], [1, -memory], rng.normal(size=80)),
        "weekly": rng.poisson(np.exp(level), 11),
    }


def two_series() -> fm.Model:
    """An autoregression around a level, and counts whose log mean is that level."""
    return fm.Model(_two_series, {"level": (0, 3), "memory": (0, 0.9)})


def exact_two_series(data: dict[str, Array]) -> Moments:
    level, memory = (points := grid((0, 3, 300), (0, 0.9, 200))).T[..., None]
    offsets = np.pad(data["daily"] - level, ((0, 0), (1, 0)))
    logs = -np.square(offsets[:, 1:] - memory * offsets[:, :-1]).sum(axis=1) / 2
    return moments(points, logs + (data["weekly"] * level - np.exp(level)).sum(axis=1))


def count_models(n: int) -> dict[str, fm.Model]:
    """Poisson against geometric counts, as in Grelaud and others (2009)."""
    return {
        "poisson": fm.Model(lambda theta, rng: rng.poisson(theta[0], n), {"mean": stats.expon()}),
        "geometric": fm.Model(lambda theta, rng: rng.geometric(theta[0], n) - 1, {"p": (0, 1)}),
    }


def exact_counts(counts: Array) -> Array:
    n, total = len(counts), counts.sum()
    poisson = special.gammaln(total + 1) - (total + 1) * np.log(n + 1)
    poisson -= special.gammaln(counts + 1).sum()
    return special.softmax([poisson, special.betaln(n + 1, total + 1)])


def regressions(n: int) -> dict[str, fm.Model]:
    """Polynomials of degree 0 to 2, with unit normal coefficients and an unknown noise."""

    def simulate(theta: Array, rng: np.random.Generator, x: Array) -> Array:
        return rng.normal(np.polynomial.polynomial.polyval(x, theta[1:]), theta[0])

    return {
        name: fm.Model(
            simulate,
            {"noise": (0.3, 1.5), "coef": fm.Vector(stats.norm(), degree + 1)},
            inputs=lambda rng, n: rng.uniform(-1.5, 1.5, n),
            size=n,
        )
        for degree, name in enumerate(["constant", "line", "parabola"])
    }


def exact_regressions(data: tuple[Array, Array]) -> Array:
    (x, y), noise, logs = data, grid((0.3, 1.5, 400)), []
    for size in 1, 2, 3:
        spectrum, axes = np.linalg.eigh(np.vander(x, size) @ np.vander(x, size).T)
        by_noise = stats.norm.logpdf(y @ axes, 0, np.sqrt(spectrum + noise**2)).sum(axis=1)
        logs.append(special.logsumexp(by_noise))
    return special.softmax(logs)


def draw(model: fm.Model, rng: np.random.Generator) -> tuple[Array, Any]:
    """Return parameters from the prior, and their data set."""
    theta = model.sample_prior(1, rng)[0]
    if not model.inputs:
        return theta, model.simulate(theta, rng)
    x = model.inputs(rng, *[model.size] * bool(model.size))
    return theta, (x, model.simulate(theta, rng, x))
