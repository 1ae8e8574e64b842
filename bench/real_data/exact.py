"""Posterior draws from a true likelihood, which `fit` never sees."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

import fastmeta as fm
from bench.real_data.case import Array, Case

N_DRAWS = 20_000
N_CHAINS = 16
MAX_R_HAT = 1.01
MIN_EFFECTIVE_DRAWS = 4_000  # The error of a median is then 0.02 sd.

LogDensity = Callable[[Array], Any]


def by_metropolis(
    model: fm.Model, data: Any, log_likelihood: LogDensity, start: Sequence[float]
) -> Case:
    """Make a case whose exact draws come from Metropolis, and are kept in the temp directory.

    The prior must be independent, and ``start`` must lie in the posterior's only large mode.
    """
    laws = [
        stats.uniform(law[0], law[1] - law[0]) if isinstance(law, tuple) else law
        for law in model.prior.values()
    ]

    def log_posterior(points: Array) -> Array:
        total = sum(law.logpdf(column) for law, column in zip(laws, points.T, strict=True))
        inside = np.isfinite(total)
        total[inside] += [log_likelihood(theta) for theta in points[inside]]
        return total

    def draw() -> Array:
        centre = np.array(start, float)
        # Any change to the data, the prior, the likelihood or the sampler gives another name.
        probes = log_posterior(centre * np.linspace(0.9, 1.1, 5)[:, None])
        quantiles = np.array([law.ppf([0.01, 0.99]) for law in laws])
        key = hashlib.sha256(Path(__file__).read_bytes() + probes.tobytes() + quantiles.tobytes())
        return _cached(key.hexdigest()[:20], lambda: metropolis(log_posterior, centre))

    return Case(model, data, draw)


def _cached(name: str, compute: Callable[[], Array]) -> Array:
    path = Path(tempfile.gettempdir(), "fastmeta-exact-posteriors", f"{name}.npy")
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.npy")  # Another process may want it too.
        np.save(partial, compute())
        partial.replace(path)
    return np.load(path)


def metropolis(log_density: LogDensity, start: Array) -> Array:
    """Run random-walk chains until they agree, and raise an error if they never do.

    ``log_density`` takes a row for each chain. The warm-up learns the covariance of the steps, and
    a length at which about 30% are accepted. Both are fixed afterwards.
    """
    rng, n_parameters = np.random.default_rng(0), len(start)
    points = np.tile(start, (N_CHAINS, 1))
    heights = log_density(points)

    def walk(n_steps: int, factor: Array, tune: bool) -> tuple[Array, Array]:
        path = np.empty((n_steps, *points.shape))
        for step in range(n_steps):
            proposals = points + rng.standard_normal(points.shape) @ factor.T
            proposed = log_density(proposals)
            accepted = np.log(rng.random(N_CHAINS)) < proposed - heights
            points[accepted], heights[accepted] = proposals[accepted], proposed[accepted]
            path[step] = points
            if tune:
                factor = factor * np.exp(0.2 * (accepted.mean() - 0.3))
        return path, factor

    factor = np.diag(1e-3 * (abs(start) + 1e-2))
    for _ in range(10):
        recent = walk(100, factor, tune=True)[0][50:].reshape(-1, n_parameters)
        factor = np.linalg.cholesky(np.atleast_2d(np.cov(recent.T))) * 2.4 / n_parameters**0.5
    factor = walk(200, factor, tune=True)[1]

    blocks = []
    for _ in range(40):
        blocks.append(walk(1_500, factor, tune=False)[0])
        chains = np.concatenate(blocks)
        r_hat, n_effective = diagnostics(chains)
        if r_hat <= MAX_R_HAT and n_effective >= MIN_EFFECTIVE_DRAWS:
            return rng.permutation(chains.reshape(-1, n_parameters))[:N_DRAWS]
    raise RuntimeError(f"The chains disagree: R-hat {r_hat:.3f}, {n_effective:.0f} useful draws.")


def diagnostics(chains: Array) -> tuple[float, float]:
    """Return the worst split R-hat and effective sample size of (steps, chains, parameters)."""
    halves = np.concatenate(np.split(chains, 2), axis=1)
    n_steps, n_halves, _ = halves.shape
    within = halves.var(axis=0).mean(axis=0)
    total = within + halves.mean(axis=0).var(axis=0, ddof=1)
    power = abs(np.fft.rfft(halves - halves.mean(axis=0), 2 * n_steps, axis=0)) ** 2
    covariance = np.fft.irfft(power, axis=0)[:n_steps].mean(axis=1) / n_steps
    correlation = 1 - (within - covariance) / total
    before_first_negative = np.cumprod(correlation > 0, axis=0)
    steps_per_draw = 2 * (correlation * before_first_negative).sum(axis=0) - 1
    return float(np.sqrt(total / within).max()), float(n_steps * n_halves / steps_per_draw.max())


def draws_from_grid(grid: Array, log_density: Array, rng: np.random.Generator) -> Array:
    """Draw from the points of a grid, in proportion to a density."""
    weights = np.exp(log_density - log_density.max())
    return rng.choice(grid, N_DRAWS, p=weights / weights.sum())
