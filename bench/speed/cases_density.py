"""The mixture net's training step, against the same step in JAX and in PyTorch."""

import importlib.util
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bench.speed.cases_engine import Case
from fastmeta._inference.density.net import Head, MixtureNet
from fastmeta._inference.density.training import schedule
from fastmeta._kernels.density import mixture_net, perceptron
from fastmeta._kernels.density.dense import BATCH, HIDDEN
from fastmeta._kernels.density.mixture_head import MAX_SKEW, count_outputs
from fastmeta._kernels.machinery.simd_math import aligned
from fastmeta._typing import Array

N_INPUTS, HEAD, N_STEPS, DECAY = 8, Head(4, 8, True), 100, 0.05
N_OUTPUTS = count_outputs(*HEAD[:3])
# Three products for each layer, but the first needs no gradient for its inputs.
MULTIPLY_ADDS = N_STEPS * BATCH * HIDDEN * (2 * N_INPUTS + 6 * HIDDEN + 3 * N_OUTPUTS)
_LATER, _EARLIER = np.tril_indices(HEAD.d, -1)
_PICK = np.eye(HEAD.d, dtype=np.float32)[:, _EARLIER], np.eye(HEAD.d, dtype=np.float32)[_LATER]


def layers_of(weights: Array) -> list[Array]:
    shapes = [(n, HIDDEN) for fan in (N_INPUTS, HIDDEN, HIDDEN) for n in (fan, 1)]
    shapes += [(N_OUTPUTS, HIDDEN), (1, N_OUTPUTS)]
    parts = np.split(weights, np.cumsum(np.prod(shapes, axis=1)))
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=False)]


def log_densities(
    xp: Any, log_sum: Callable[..., Any], layers: Any, x: Any, y: Any, pick: Any = _PICK
) -> Any:
    """Write the net once, for any library. ``pick`` has two 0/1 matrices."""
    for weights, biases in zip(layers[0:6:2], layers[1:6:2], strict=True):
        x = x @ weights + biases
        x = x * (1 + x / xp.sqrt(1 + x * x)) / 2
    parts, d = (x @ layers[6].T + layers[7]).reshape(len(x), HEAD.n_components, -1), HEAD.d
    means, log_precisions, lean = (parts[..., 1 + i * d : 1 + (i + 1) * d] for i in range(3))
    gaps = y[:, None] - means
    z = xp.exp(log_precisions) * (gaps + (parts[..., 1 + 3 * d :] * (gaps @ pick[0])) @ pick[1])
    skew, root = MAX_SKEW * lean / xp.sqrt(1 + lean * lean), xp.sqrt(1 + z * z)
    logs = log_precisions + xp.log(1 + skew * z / root) - (z + skew * (root - 1)) ** 2 / 2
    return log_sum(parts[..., 0] + logs.sum(2), 1) - log_sum(parts[..., 0], 1)


def training_steps() -> Case:
    """Four components on eight statistics, with clipping, AdamW and the moving average.

    PyTorch takes part if it is installed.
    """
    rng = np.random.default_rng(0)
    x = rng.normal(size=(8_000, N_INPUTS)).astype(np.float32)
    y = np.float32(np.sin(x) + 0.5 * rng.normal(size=x.shape))
    start, settings = MixtureNet.start(HEAD, N_INPUTS, rng).weights, schedule(N_STEPS)
    batches, shape = rng.integers(len(x), size=(N_STEPS, BATCH)), np.array(HEAD.shape(N_INPUTS))

    def ours() -> Array:
        state = aligned(5 * len(start), np.float32).reshape(5, -1)
        state[:2] = start
        mixture_net.train_steps(state, shape, x, y, batches, settings, DECAY)
        return state[1]

    def jax_step(state: Any, step: Any) -> Any:
        (rows, (rate, first, second, share)), layers = step, [part[0] for part in state]
        batch = jnp.asarray(x)[rows], jnp.asarray(y)[rows]
        slopes = jax.grad(lambda own: -log_densities(jnp, jax.nn.logsumexp, own, *batch).mean())(
            layers
        )
        clip = jnp.minimum(1, perceptron.MAX_NORM / jnp.sqrt(sum((g * g).sum() for g in slopes)))
        updated = []
        for (weight, average, mean, spread), slope in zip(state, slopes, strict=True):
            mean, spread = (
                0.9 * mean + 0.1 * clip * slope,
                0.999 * spread + 0.001 * (clip * slope) ** 2,
            )
            weight = weight - rate * (
                DECAY * weight + first * mean / jnp.sqrt(second * spread + 1e-16)
            )
            updated.append((weight, average + share * (weight - average), mean, spread))
        return updated, None

    scan = jax.jit(lambda state: jax.lax.scan(jax_step, state, (batches, np.float32(settings)))[0])

    def with_jax() -> Array:
        state = scan([(w, w, 0 * w, 0 * w) for w in layers_of(start)])
        return np.concatenate([np.ravel(part[1]) for part in state])

    def with_torch() -> Array:
        import torch

        layers = [torch.tensor(w, requires_grad=True) for w in layers_of(start)]
        averages, optimiser = (
            [w.detach().clone() for w in layers],
            torch.optim.AdamW(layers, weight_decay=DECAY, fused=True),
        )
        inputs, targets, *matrices = map(torch.from_numpy, (x, y, *_PICK))
        for rows, (rate, _, _, share) in zip(torch.from_numpy(batches), settings, strict=True):
            optimiser.param_groups[0]["lr"] = rate
            optimiser.zero_grad()
            batch = inputs[rows], targets[rows]
            (-log_densities(torch, torch.logsumexp, layers, *batch, matrices).mean()).backward()
            torch.nn.utils.clip_grad_norm_(layers, perceptron.MAX_NORM)
            optimiser.step()
            with torch.no_grad():
                torch._foreach_lerp_(averages, layers, share)
        return np.concatenate([average.numpy().ravel() for average in averages])

    def check(our_weights: Array, their_weights: Array) -> None:
        # Rounding sends the runs apart, so they are compared by how much each has learned.
        nets = start, our_weights, np.pad(their_weights, (0, len(start) - len(their_weights)))
        before, after, theirs = (MixtureNet(HEAD, weights)(x, y).mean() for weights in nets)
        assert abs(after - theirs) < 0.02 * (after - before), (before, after, theirs)

    peers = {"JAX": with_jax} | (
        {"PyTorch": with_torch} if importlib.util.find_spec("torch") else {}
    )
    return ours, peers, check
