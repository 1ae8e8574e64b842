"""Speed cases of the quadratic neuron. Each returns ``(ours, peers, check)``."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray
from sklearn.preprocessing import PolynomialFeatures

import fastmeta as fm
from fastmeta._inference.simulate.probe import probe
from fastmeta._inference.simulate.simulator import Simulator
from fastmeta._kernels.regression.quadratic import expand
from fastmeta._kernels.simulation.sample_moments import weighted_grams
from fastmeta._runs.seeds import root_seed

Floats = NDArray[np.float64]
Case = tuple[Callable[[], Any], dict[str, Callable[[], Any]], Callable[[Any, Any], None]]


def _same(ours: Floats, theirs: Floats) -> None:
    np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)


def _polynomial_peers(x: Floats) -> dict[str, Callable[[], Floats]]:
    def peer(order: str) -> Callable[[], Floats]:
        fitted, own = PolynomialFeatures(include_bias=False, order=order).fit(x), x.copy(order)
        return lambda: fitted.transform(own)

    return {f"scikit-learn, order {order}": peer(order) for order in "CF"}


def expansion(n: int, d: int) -> Case:
    """T(x) by the kernel."""
    x = np.random.default_rng(0).standard_normal((n, d))
    return lambda: expand(x, "unique"), _polynomial_peers(x), _same


def quadratic_features(n: int, d: int) -> Case:
    """T(x) through the public transformer, validation included."""
    x = np.random.default_rng(0).standard_normal((n, d))
    fitted = fm.QuadraticFeatures().fit(x)
    return lambda: fitted.transform(x), _polynomial_peers(x), _same


def fused_statistics(n: int, d: int) -> Case:
    """mean(t·T(x)) for real targets."""
    rng = np.random.default_rng(0)
    x, t, upper = rng.standard_normal((n, d)), rng.random(n), np.triu_indices(d)

    def ours() -> Floats:
        gram = weighted_grams(x, t[:, None], np.zeros(d))[0]
        return np.append(gram[d, :d], gram[upper]) / n

    def weighted_gram() -> Floats:
        return np.append(t @ x, ((x.T * t) @ x)[upper]) / n

    return ours, {"NumPy": weighted_gram}, _same


@njit
def _normal_inputs(rng: np.random.Generator, n: int) -> Floats:
    return rng.standard_normal((n, 2))


@njit
def _fire(theta: Floats, rng: np.random.Generator, x: Floats) -> Floats:
    w1, w2, w11, w12, w22, b = theta[0], theta[1], theta[2], theta[3], theta[4], theta[5]
    t = np.empty(len(x))
    for i in range(len(x)):
        x1, x2 = x[i, 0], x[i, 1]
        t[i] = x1 * (w1 + w11 * x1 + w12 * x2) + x2 * (w2 + w22 * x2) + b > 0
    return t


def simulate_and_accumulate(n_draws: int = 81_000, size: int = 100) -> Case:
    """Algorithm 1's moments for the thresholded neuron on two normal inputs.

    The peer computes only the paper's 11 statistics, where ours adds 7 higher moments.
    """
    prior = dict.fromkeys(["w1", "w2", "w11", "w12", "w22", "b"], (-6, 6))
    model = fm.Model(_fire, prior, inputs=_normal_inputs, size=size, statistics="moments")
    seed = root_seed(0, "speed")
    layout, (statistics,), *_ = probe(model)
    simulator = Simulator(model, layout, statistics)
    theta = model.sample_prior(n_draws, random_state=0)

    def ours() -> Floats:
        moments = simulator.run(theta, seed)[0]
        return fm.Moments(11, 6).update(moments[:, :11], theta).solve()[0]

    def batched() -> Floats:
        rng, statistics = np.random.Generator(np.random.SFC64(0)), np.empty((n_draws, 11))
        for start in range(0, n_draws, 128):
            part, out = theta[start : start + 128], statistics[start : start + 128]
            terms = np.empty((len(part), 5, size))
            terms[:, :2] = rng.standard_normal((len(part), 2, size))
            np.multiply(terms[:, :1], terms[:, :2], out=terms[:, 2:4])
            np.square(terms[:, 1], out=terms[:, 4])
            weights = np.ones((len(part), 2, size))
            np.greater(part[:, None, :5] @ terms, -part[:, 5:, None], out=weights[:, :1])
            out[:, 0] = weights[:, 0].mean(axis=1)
            out[:, 1:] = (weights @ terms.swapaxes(1, 2)).reshape(-1, 10) / size
        rows = np.column_stack([statistics, np.ones(n_draws)])
        return np.linalg.solve(rows.T @ rows, rows.T @ theta)[:-1].T

    def check(our_map: Floats, their_map: Floats) -> None:
        # The two draw different inputs, so their maps agree only to Monte Carlo error.
        error = np.linalg.norm(our_map - their_map) / np.linalg.norm(their_map)
        assert error < 6 / np.sqrt(n_draws), error

    return ours, {"NumPy": batched}, check
