"""Regressions with many coefficients, on simulated designs."""

import numpy as np
from numba import njit
from numpy.random import Generator, default_rng
from scipy import special, stats

import fastmeta as fm
from bench.real_data.case import Array, Case

N_DRAWS = 10_000


def regression(p: int) -> Case:
    """Three rows for each coefficient, with normal priors and known noise."""
    rng = default_rng(p)
    design = rng.standard_normal((3 * p, p))

    @njit
    def simulate(theta: Array, rng: Generator) -> Array:
        return design @ theta + rng.standard_normal(len(design))

    y = simulate(rng.standard_normal(p), rng)
    covariance = np.linalg.inv(design.T @ design + np.eye(p))
    draws = rng.multivariate_normal(covariance @ design.T @ y, covariance, N_DRAWS)
    return Case(fm.Model(simulate, {"b": fm.Vector(stats.norm(), p)}), y, lambda: draws)


def noisy_regression(p: int) -> Case:
    """Correlated inputs, wide flat priors, and noise of unknown size."""
    rng = default_rng(p)
    design = rng.standard_normal((3 * p, p))
    design += 0.7 * np.roll(design, 1, axis=1)

    @njit
    def simulate(theta: Array, rng: Generator) -> Array:
        return design @ theta[:-1].copy() + theta[-1] * rng.standard_normal(len(design))

    y = simulate(np.append(rng.standard_normal(p), 1.5), rng)
    best, squares = np.linalg.lstsq(design, y)[:2]
    noise = np.sqrt(squares / rng.chisquare(len(y) - p - 1, N_DRAWS))
    offsets = rng.multivariate_normal(np.zeros(p), np.linalg.inv(design.T @ design), N_DRAWS)
    model = fm.Model(simulate, {"b": fm.Vector((-10, 10), p), "noise": (0.1, 10)})
    return Case(model, y, lambda: np.column_stack([best + noise[:, None] * offsets, noise]))


def logistic(p: int) -> Case:
    """Ten yes-or-no outcomes for each coefficient. It had no part in choosing the method."""
    rng = default_rng(p)
    design = rng.standard_normal((10 * p, p)) * 1.5 / np.sqrt(p)

    @njit
    def simulate(theta: Array, rng: Generator) -> Array:
        return 1.0 * (rng.random(len(design)) < 1 / (1 + np.exp(-design @ theta)))

    y = simulate(rng.standard_normal(p), rng)

    def draw() -> Array:
        """Weigh draws from Laplace's approximation, and again from that with its mean mended."""
        centre = np.zeros(p)
        for _ in range(20):
            chances = special.expit(design @ centre)
            precision = design.T * (chances * (1 - chances)) @ design + np.eye(p)
            centre += np.linalg.solve(precision, design.T @ (y - chances) - centre)
        for _ in range(2):
            guess = stats.multivariate_normal(centre, np.linalg.inv(precision))
            logits = (tried := guess.rvs(6 * N_DRAWS, rng)) @ design.T
            logs = logits @ y - np.logaddexp(0, logits).sum(axis=1) - (tried**2).sum(axis=1) / 2
            weights = special.softmax(logs - guess.logpdf(tried))
            centre = weights @ tried
        return rng.choice(tried, N_DRAWS, p=weights)

    return Case(fm.Model(simulate, {"b": fm.Vector(stats.norm(), p)}), y, draw)
