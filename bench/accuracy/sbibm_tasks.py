"""The ten tasks of sbibm, and its score.

They are those of Lueckmann, Boelts, Greenberg, Gonçalves and Macke, "Benchmarking Simulation-Based
Inference" (2021). The observations and the reference draws are read from their package:
``pip install --no-deps sbibm==1.1.0``.
"""

import importlib.util
import math
from pathlib import Path

import numpy as np
from numba import njit
from numpy.random import Generator
from scipy import linalg, stats
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import fastmeta as fm
from fastmeta._typing import Array


@njit
def two_moons(theta: Array, rng: Generator) -> Array:
    angle, radius = rng.uniform(-math.pi / 2, math.pi / 2), rng.normal(0.1, 0.01)
    along, across = (theta[0] + theta[1]) / 2**0.5, (theta[1] - theta[0]) / 2**0.5
    return np.array([0.25 + radius * np.cos(angle) - abs(along), radius * np.sin(angle) + across])


@njit
def gaussian_mixture(theta: Array, rng: Generator) -> Array:
    return theta + (1.0 if rng.random() < 0.5 else 0.1) * rng.standard_normal(2)


@njit
def gaussian_linear(theta: Array, rng: Generator) -> Array:
    return theta + 0.1**0.5 * rng.standard_normal(10)


@njit
def slcp(theta: Array, rng: Generator) -> Array:
    first, second = theta[2] * theta[2], theta[3] * theta[3]
    sd = math.sqrt(first * first + 1e-6)
    slope = math.tanh(theta[4]) * first * second / sd
    rest, out = math.sqrt(second * second + 1e-6 - slope * slope), np.empty(8)
    for i in range(0, 8, 2):
        z = rng.standard_normal()
        out[i], out[i + 1] = theta[0] + sd * z, theta[1] + slope * z + rest * rng.standard_normal()
    return out


def _distractor_laws() -> tuple[Array, Array]:
    rng = np.random.RandomState(42)
    centres = 15 * rng.normal(size=(20, 92))
    factors = [
        np.tril(rng.normal(size=(92, 92))) + np.diag(np.exp(rng.normal(size=92))) for _ in centres
    ]
    return centres, 3 * np.array(factors)


_CENTRES, _FACTORS = _distractor_laws()


@njit
def distractors(rng: Generator) -> Array:
    """Draw from a mixture of 20 Student laws with two degrees of freedom."""
    k = rng.integers(0, 20)
    return _CENTRES[k] + _FACTORS[k] @ rng.standard_normal(92) / math.sqrt(rng.exponential())


@njit
def slcp_distractors(theta: Array, rng: Generator) -> Array:
    return np.concatenate((slcp(theta, rng), distractors(rng)))


@njit
def _flow(x: float, y: float, a: float, b: float, c: float, d: float, time: float) -> tuple:
    """Follow x′ = x(a − by) and y′ = y(dx − c), by Runge-Kutta steps on the logarithms."""
    u, v, h = math.log(x), math.log(y), time / 60
    for _ in range(60):
        u1, v1 = a - b * math.exp(v), d * math.exp(u) - c
        u2, v2 = a - b * math.exp(v + h / 2 * v1), d * math.exp(u + h / 2 * u1) - c
        u3, v3 = a - b * math.exp(v + h / 2 * v2), d * math.exp(u + h / 2 * u2) - c
        u4, v4 = a - b * math.exp(v + h * v3), d * math.exp(u + h * u3) - c
        u, v = u + h / 6 * (u1 + 2 * u2 + 2 * u3 + u4), v + h / 6 * (v1 + 2 * v2 + 2 * v3 + v4)
    return math.exp(u), math.exp(v)


@njit
def sir(theta: Array, rng: Generator) -> Array:
    susceptible, infected, out = 1 - 1e-6, 1e-6, np.empty(10)
    for i in range(10):
        out[i] = rng.binomial(1000, min(infected, 1.0))
        susceptible, infected = _flow(susceptible, infected, 0.0, theta[0], theta[1], theta[0], 17)
    return out


@njit
def lotka_volterra(theta: Array, rng: Generator) -> Array:
    prey, predators, out = 30.0, 1.0, np.empty(20)
    for i in range(10):
        out[i], out[10 + i] = prey, predators
        prey, predators = _flow(prey, predators, theta[0], theta[1], theta[2], theta[3], 2.1)
    return out.clip(1e-10, 1e4) * np.exp(0.1 * rng.standard_normal(20))


_STIMULUS = np.random.RandomState(42).randn(100)
_DESIGN = np.column_stack([np.ones(100), linalg.toeplitz(_STIMULUS, np.zeros(9))])


@njit
def bernoulli_glm_raw(theta: Array, rng: Generator) -> Array:
    return (rng.random(100) < 1 / (1 + np.exp(-(_DESIGN @ theta)))).astype(np.float64)


@njit
def bernoulli_glm(theta: Array, rng: Generator) -> Array:
    return bernoulli_glm_raw(theta, rng) @ _DESIGN


def _names(p: int) -> tuple[str, ...]:
    return tuple(f"theta{j}" for j in range(p))


def _box(p: int, bound: float) -> dict:
    return dict.fromkeys(_names(p), (-bound, bound))


def _log_normal(logs: list[float], sds: list[float]) -> dict:
    laws = (stats.lognorm(sd, scale=math.exp(log)) for log, sd in zip(logs, sds, strict=True))
    return dict(zip(_names(len(logs)), laws, strict=True))


def _smooth_filter() -> dict:
    steps = np.eye(9) - np.eye(9, k=-1)
    penalty = steps @ steps + np.diag(np.sqrt(np.arange(9) / 9))
    precision = linalg.block_diag(0.5, penalty.T @ penalty)
    return {_names(10): stats.multivariate_normal(np.zeros(10), np.linalg.inv(precision))}


MODELS = {
    name: fm.Model(simulate, prior)
    for name, simulate, prior in [
        ("two_moons", two_moons, _box(2, 1)),
        ("gaussian_mixture", gaussian_mixture, _box(2, 10)),
        ("slcp", slcp, _box(5, 3)),
        ("slcp_distractors", slcp_distractors, _box(5, 3)),
        ("sir", sir, _log_normal([math.log(0.4), math.log(0.125)], [0.5, 0.2])),
        ("lotka_volterra", lotka_volterra, _log_normal([-0.125, -3] * 2, [0.5] * 4)),
        ("gaussian_linear", gaussian_linear, dict.fromkeys(_names(10), stats.norm(0, 0.1**0.5))),
        ("gaussian_linear_uniform", gaussian_linear, _box(10, 1)),
        ("bernoulli_glm", bernoulli_glm, _smooth_filter()),
        ("bernoulli_glm_raw", bernoulli_glm_raw, _smooth_filter()),
    ]
}


def observation(task: str, number: int) -> tuple[Array, Array]:
    """Return a data set, and 10,000 exact draws from its posterior."""
    package = importlib.util.find_spec("sbibm")
    if package is None:
        raise SystemExit("This needs the data of sbibm: pip install --no-deps sbibm==1.1.0")
    base = task.removesuffix("_raw").removesuffix("_distractors")
    folder = Path(package.origin).parent / "tasks" / base / "files" / f"num_observation_{number}"
    name = "observation_raw.csv" if task.endswith("_raw") else "observation.csv"
    data, draws = (
        np.loadtxt(folder / file, delimiter=",", skiprows=1)
        for file in (name, "reference_posterior_samples.csv.bz2")
    )
    if task.endswith("_distractors"):
        data = np.concatenate([data, distractors(np.random.default_rng(number))])
    return data, draws


def c2st(reference: Array, draws: Array, forest: bool = False) -> float:
    """Return how well the paper's classifier tells them apart, on one fold of five.

    Later papers use a random ``forest``.
    """
    points = (np.vstack([reference, draws]) - reference.mean(axis=0)) / reference.std(axis=0)
    labels = np.arange(len(points)) >= len(reference)
    split = train_test_split(points.astype(np.float32), labels, test_size=0.2, random_state=1)
    classifier = MLPClassifier((10 * points.shape[1],) * 2, max_iter=10_000, random_state=1)
    classifier = RandomForestClassifier(random_state=1) if forest else classifier
    return float(classifier.fit(split[0], split[2]).score(split[1], split[3]))
