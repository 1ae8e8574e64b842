"""Zelinka's Table 1: one map, learned with no data, trains a neuron for all 16 truth tables."""

import warnings

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.special import expit

import fastmeta as fm
from bench.report import Report

Floats = NDArray[np.float64]

INPUTS = np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])
# The targets of function k are the binary digits of k.
TARGETS = (np.arange(16)[:, None] >> np.arange(3, -1, -1) & 1).astype(float)
# From Zelinka, Romportl and Müller (2010), Table 1.
PRINTED = np.array(
    [
        [0.01, 0.01, 0.01, 0.01],
        [0.01, 0.05, 0.05, 0.71],
        [0.05, 0.01, 0.72, 0.05],
        [0.07, 0.07, 0.94, 0.94],
        [0.05, 0.71, 0.01, 0.05],
        [0.06, 0.94, 0.07, 0.93],
        [0.24, 0.76, 0.76, 0.24],
        [0.28, 0.95, 0.95, 0.99],
        [0.72, 0.05, 0.05, 0.01],
        [0.76, 0.24, 0.24, 0.76],
        [0.94, 0.06, 0.93, 0.07],
        [0.95, 0.29, 0.99, 0.95],
        [0.93, 0.93, 0.06, 0.06],
        [0.95, 0.99, 0.28, 0.95],
        [0.99, 0.95, 0.94, 0.29],
        [0.99, 0.99, 0.99, 0.99],
    ]
)


@njit
def draw_bits(rng: np.random.Generator, n: int) -> Floats:
    return np.floor(2 * rng.random((n, 2)))


@njit
def fire(theta: Floats, rng: np.random.Generator, x: Floats) -> Floats:
    w1, w2, w11, w12, w21, w22, b = theta
    x1, x2 = x[:, 0], x[:, 1]
    return 1.0 * (w1 * x1 + w2 * x2 + w11 * x1**2 + (w12 + w21) * x1 * x2 + w22 * x2**2 + b > 0)


MODEL = fm.Model(
    fire,
    prior=dict.fromkeys(["w1", "w2", "w11", "w12", "w21", "w22", "b"], (-6, 6)),
    inputs=draw_bits,
    size=20,
    statistics="moments",
)


def outputs(n_simulations: int, seed: int) -> Floats:
    """Return the trained neurons' outputs, of shape (16, 4)."""
    estimator = fm.train(MODEL, n_simulations=n_simulations, method="linear", random_state=seed)
    # Four rows that hold each input once are an unusual sample of 20 random ones.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        theta = estimator.estimate_many([(INPUTS, t) for t in TARGETS]).mean
    terms = fm.QuadraticFeatures(cross_terms="all").fit_transform(INPUTS)
    return expit(theta[:, :-1] @ terms.T + theta[:, -1:])


def main() -> None:
    report = Report()
    y = np.array([outputs(81_000, seed) for seed in range(10)])
    gaps = np.abs(y - PRINTED)
    report.check("Truth tables right", ((y > 0.5) == TARGETS).all(axis=2).sum(axis=1), low=16)
    report.check("Largest gap to the printed outputs", gaps.max(axis=(1, 2)), high=0.09)
    report.check("Mean gap", gaps.mean(axis=(1, 2)), high=0.035)
    report.finish()


if __name__ == "__main__":
    main()
