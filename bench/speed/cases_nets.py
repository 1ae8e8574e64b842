"""Speed cases for competitive nets and the learning theory.

Each function returns ``(ours, peers, check)``: a callable, a dict of rival callables, and
``check(our_result, peer_result)``, which asserts the same answer. JAX joins if it is installed.
"""

import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.cluster import KMeans

from fastmeta import CompetitiveNet
from fastmeta._kernels.competitive import sensitivity
from fastmeta._kernels.competitive.online import train_online
from fastmeta._kernels.competitive.trials import train_nets
from fastmeta._runs.blocks import Runner
from fastmeta.tls._annealed import Pool
from fastmeta.tls._checks import Box
from fastmeta.tls._priors import GivenNets
from fastmeta.tls._problem import Problem

Case = tuple[Callable[[], Any], dict[str, Callable[[], Any]], Callable[[Any, Any], None]]

_HAS_JAX = importlib.util.find_spec("jax") is not None


def _jax() -> Any:
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax


def _assert_close(ours: Any, theirs: Any) -> None:
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-8)


def conscience_training(d: int, k: int, n_steps: int = 20_000) -> Case:
    """Train one net with a conscience. The targets are at (1, 20), (3, 256) and (64, 256)."""
    rng = np.random.default_rng(0)
    points, start = rng.random((n_steps, d)), rng.random((k, d))
    order, rates = np.arange(n_steps), np.geomspace(0.3, 0.01, n_steps)
    strength, frequency_rate = 3 * k * d / 12, 1e-4

    def ours() -> np.ndarray:
        units, wins = start.copy(), np.full(k, 1 / k)
        train_online(
            points, order, rates, units, wins, conscience=strength, frequency_rate=frequency_rate
        )
        return units

    def with_numpy() -> np.ndarray:
        units, handicap = start.copy(), np.full(k, strength / k)
        norms = (units * units).sum(axis=1)
        for x, rate in zip(points, rates, strict=True):
            winner = (norms + handicap - units @ (2 * x)).argmin()
            handicap *= 1 - frequency_rate
            handicap[winner] += strength * frequency_rate
            unit = units[winner]
            unit += rate * (x - unit)
            norms[winner] = unit @ unit
        return units

    peers = {"NumPy": with_numpy}
    if _HAS_JAX:
        jax = _jax()

        def step(state: Any, shown: Any) -> Any:
            (units, wins), (x, rate) = state, shown
            winner = (((units - x) ** 2).sum(axis=1) + strength * wins).argmin()
            wins = (wins * (1 - frequency_rate)).at[winner].add(frequency_rate)
            return (units.at[winner].add(rate * (x - units[winner])), wins), None

        scan = jax.jit(lambda state, shown: jax.lax.scan(step, state, shown)[0][0])
        arguments = jax.device_put(((start, np.full(k, 1 / k)), (points, rates)))
        peers["JAX"] = lambda: np.asarray(scan(*arguments))
    return ours, peers, _assert_close


def many_trainings(n_trials: int = 5_000, k: int = 20, m: int = 40, n_epochs: int = 25) -> Case:
    """Train independent one-dimensional nets for a fixed number of epochs, on one thread."""
    rng = np.random.default_rng(0)
    sets, start = rng.random((n_trials, m, 1)) ** 2, rng.random((n_trials, k, 1))
    order, rate = np.concatenate([rng.permutation(m) for _ in range(n_epochs)]), 0.05

    def ours() -> np.ndarray:
        nets, (errors, n_updates), stop = start.copy(), np.empty((2, n_trials)), np.zeros(1, bool)
        train_nets(
            sets, order, nets, np.empty(0), False, rate, 0.0, 0.0, False, errors, n_updates, stop
        )
        return nets[..., 0]

    def with_numpy() -> np.ndarray:
        nets, columns = start[..., 0].copy(), sets[..., 0].T.copy()
        flat, offsets, gaps = nets.ravel(), np.arange(n_trials) * k, np.empty_like(nets)
        for row in order:
            x = columns[row]
            np.abs(np.subtract(nets, x[:, None], out=gaps), out=gaps)
            winners = gaps.argmin(axis=1) + offsets
            moved = flat[winners]
            flat[winners] = moved + rate * (x - moved)
        return nets

    return ours, {"NumPy": with_numpy}, _assert_close


def _newton_step(xp: Any, table: Any, beta: Any, target: float) -> Any:
    """Step towards equation 19's root on 1/⟨ε⟩, which is nearly straight in β."""
    weights = xp.exp(-beta[:, None] * table)
    total, weighted = weights.sum(axis=1), weights * table
    mean = weighted.sum(axis=1) / total
    variance = xp.einsum("pu,pu->p", weighted, table) / total - mean**2
    return (mean / target - 1) * mean / variance


def table_and_beta(n_nets: int = 10_000, n_uniform: int = 1_000, k: int = 20) -> Case:
    """Tabulate the errors of one-dimensional nets and solve each net's β."""
    rng = np.random.default_rng(0)
    nets, points, target, rows = rng.random((n_nets, k)), rng.random(n_uniform), 0.01, 50
    box = Box(np.zeros(1), np.ones(1))
    problem = Problem(points[:1, None], points[:, None], box, "absolute", target)
    pool = Pool(problem, GivenNets((k, 1), nets[..., None]), n_nets, np.random.SeedSequence(0))
    start = np.full(rows, 0.8 / target)

    def ours() -> np.ndarray:
        return pool.score(np.nan, Runner())[:, sensitivity.BETA]

    def with_numpy() -> np.ndarray:
        # With the points sorted, a net's row is its sorted neurons, each repeated over its cell.
        ordered, neurons, betas = np.sort(points), np.sort(nets, axis=1), []
        edges = np.searchsorted(ordered, (neurons[:, 1:] + neurons[:, :-1]) / 2)
        counts = np.diff(edges, axis=1, prepend=0, append=n_uniform)
        for first in range(0, n_nets, rows):  # These blocks stay in the cache.
            block = slice(first, first + rows)
            nearest = np.repeat(neurons[block], counts[block].ravel()).reshape(rows, -1)
            table, beta, step = np.abs(nearest - ordered), start, start
            while np.abs(step).max() > 1e-4 / target:
                step = _newton_step(np, table, beta, target)
                beta = beta + step
            betas.append(beta)
        return np.concatenate(betas)

    peers = {"NumPy": with_numpy}
    if _HAS_JAX:
        jax = _jax()
        jnp = jax.numpy

        def solve(block: Any) -> Any:
            table = jnp.abs(block[:, 0, None] - points)
            for unit in range(1, k):
                table = jnp.minimum(table, jnp.abs(block[:, unit, None] - points))

            def advance(state: Any) -> Any:
                step = _newton_step(jnp, table, state[0], target)
                return state[0] + step, step

            def unsettled(state: Any) -> Any:
                return jnp.abs(state[1]).max() > 1e-4 / target

            return jax.lax.while_loop(unsettled, advance, (start, start))[0]

        solve_all = jax.jit(lambda blocks: jax.lax.map(solve, blocks))
        blocks = jax.device_put(nets.reshape(-1, rows, k))
        peers["JAX"] = lambda: np.asarray(solve_all(blocks)).ravel()
    return ours, peers, _assert_close


def net_predict(d: int = 3, k: int = 256, n: int = 500_000) -> Case:
    """Label points through the public estimators, validation included."""
    points = np.random.default_rng(0).random((n, d))
    kmeans = KMeans(k, max_iter=5, random_state=0).fit(points[: 20 * k])
    net = CompetitiveNet(k, max_epochs=1, random_state=0).fit(points[: 20 * k])
    net.cluster_centers_ = kmeans.cluster_centers_
    peers = {"KMeans": lambda: kmeans.predict(points)}
    return lambda: net.predict(points), peers, np.testing.assert_array_equal
