"""Speed cases of the two densities that `fit`'s sampler spends its time on."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from bench.speed.cases_density import HEAD, N_INPUTS, N_OUTPUTS, layers_of, log_densities
from bench.speed.cases_engine import Case
from fastmeta._inference.density.net import MixtureNet
from fastmeta._kernels.density.dense import HIDDEN
from fastmeta._kernels.density.gaussians import shares_of
from fastmeta._typing import Array

N_POINTS = 16_000
NET_MULTIPLY_ADDS = N_POINTS * HIDDEN * (N_INPUTS + 2 * HIDDEN + N_OUTPUTS)


def net_densities() -> Case:
    """The net of `training_steps`, in float32 on every side."""
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, N_POINTS, N_INPUTS), np.float32)
    weights = MixtureNet.start(HEAD, N_INPUTS, rng).weights
    weights += 0.02 * rng.standard_normal(len(weights), np.float32)
    net, layers = MixtureNet(HEAD, weights), layers_of(weights)
    blocks = x.reshape(-1, 500, N_INPUTS), y.reshape(-1, 500, N_INPUTS)  # These stay in the cache.
    mapped = jax.jit(
        lambda both: jax.lax.map(lambda xy: log_densities(jnp, jax.nn.logsumexp, layers, *xy), both)
    )
    placed = jax.device_put(blocks)
    peers = {
        "NumPy": lambda: np.concatenate(
            [log_densities(np, special.logsumexp, layers, *xy) for xy in zip(*blocks, strict=True)]
        ),
        "JAX": lambda: np.asarray(mapped(placed)).ravel(),
    }
    return lambda: net(x, y), peers, lambda a, b: np.testing.assert_allclose(a, b, 1e-3, 1e-3)


def mixture_shares(q: int = 5, k: int = 8) -> Case:
    """The components' shares of each point, and the log density of a mixture of Gaussians."""
    rng = np.random.default_rng(0)
    points, means, heights = (rng.normal(size=shape) for shape in ((q, N_POINTS), (k, q), k))
    whiteners = np.tril(rng.normal(0, 0.5, (k, q, q)))
    stacked, offsets = whiteners.reshape(-1, q), (whiteners @ means[..., None]).reshape(-1, 1)

    def written_once(xp: Any, points: Array) -> tuple[Array, Array]:
        white = (stacked @ points - offsets).reshape(k, q, -1)
        logs = heights[:, None] - (white * white).sum(axis=1) / 2
        shares = xp.exp(logs - (top := logs.max(axis=0)))
        return shares / (total := shares.sum(axis=0)), top + xp.log(total)

    def with_numpy() -> list[Array]:
        parts = (written_once(np, block) for block in np.split(points, 8, axis=1))
        return [np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)]

    compiled = jax.jit(lambda points: written_once(jnp, points))

    def with_jax() -> list[Array]:
        with jax.enable_x64():
            return [np.asarray(each) for each in compiled(points)]

    def check(ours: tuple[Array, Array], theirs: list[Array]) -> None:
        np.testing.assert_allclose(np.vstack(ours), np.vstack(theirs), atol=1e-9)

    peers = {"NumPy": with_numpy, "JAX": with_jax}
    return lambda: shares_of(points, means, whiteners, heights), peers, check
