"""The layers of a net for one batch: forward, backward, and a step of AdamW.

The weights are one flat array. Each hidden layer has (inputs, width) weights and then its biases;
the last layer has (outputs, width) and its biases. So every gradient is ``width`` wide, and a step
allocates nothing. A ``state`` has five rows: the weights, their moving average, Adam's two moments,
and the last gradient.
"""

import math
from typing import Any

import numpy as np
from numba import uint64

from fastmeta._kernels.density import dense
from fastmeta._kernels.density.dense import BATCH, REGISTERS, TILE
from fastmeta._kernels.machinery.compile import helper, inline
from fastmeta._kernels.machinery.simd import load, splat, store
from fastmeta._kernels.machinery.simd_math import inverse_sqrt, sum_lanes
from fastmeta._typing import Array

MOMENTUM, SLOW_MOMENTUM, MAX_NORM = 0.9, 0.999, 5.0


@inline
def first_weight(n_inputs: int, width: int, layer: int) -> int:
    """Return where a layer's weights begin."""
    return (n_inputs + 1 + (layer - 1) * (width + 1)) * width if layer else 0


def count_weights(n_inputs: int, width: int, depth: int, n_outputs: int) -> int:
    """Return the length of the weights, which is padded to the widest processor's tile."""
    return -(-(first_weight(n_inputs, width, depth) + n_outputs * (width + 1)) // 64) * 64


@helper
def gather(table: Array, rows: Array, out: Array) -> None:
    """Put a batch of rows into the lanes, with zeros for the features that pad them."""
    for padding in range(table.shape[1] * BATCH, len(out)):
        out[uint64(padding)] = 0
    for i in range(BATCH):
        for j in range(table.shape[1]):
            out[uint64(j * BATCH + i)] = table[uint64(rows[i]), j]


@helper
def forward(
    weights: Array, width: int, depth: int, x: Array, hidden: Array, slopes: Array, outputs: Array
) -> None:
    """Fill the hidden layers, their activations' slopes and the outputs."""
    below, size, n_inputs, like = x, width * BATCH, len(x) // BATCH, load(x, 0, REGISTERS)
    for layer in range(depth):
        own, fan = weights[first_weight(n_inputs, width, layer) :], len(below) // BATCH
        above = hidden[layer * size : (layer + 1) * size]
        dense.multiply(own, 1, width, fan, below, BATCH, above, like)
        dense.activate(above, own[fan * width :], slopes[layer * size :])
        below = above
    own = weights[first_weight(n_inputs, width, depth) :]
    dense.multiply(own, width, 1, width, below, BATCH, outputs, like)
    dense.add_biases(outputs, own[len(outputs) // BATCH * width :])


@helper
def backward(
    state: Array,
    width: int,
    depth: int,
    x: Array,
    hidden: Array,
    slopes: Array,
    outputs: Array,
    spare: Array,
    like: Any,
) -> None:
    """Turn the loss's slopes in ``outputs`` into the gradient. ``spare`` holds three layers.

    The lanes of the vector ``like`` must divide ``width``.
    """
    size, n_inputs, n_outputs = width * BATCH, len(x) // BATCH, len(outputs) // BATCH
    errors, earlier, turned = spare[:size], spare[size : 2 * size], spare[2 * size : 3 * size]
    weights, gradient, first = state[0], state[4], first_weight(n_inputs, width, depth)
    last = first + n_outputs * width
    dense.chain(outputs, slopes[:0], gradient[last : last + n_outputs])
    dense.transpose(hidden[(depth - 1) * size :], turned)
    dense.multiply(outputs, BATCH, 1, BATCH, turned, width, gradient[first:last], like)
    dense.multiply(weights[first:], 1, width, n_outputs, outputs, BATCH, errors, like)
    for layer in range(depth - 1, -1, -1):
        below = hidden[(layer - 1) * size : layer * size] if layer else x
        first = first_weight(n_inputs, width, layer)
        last = first + len(below) // BATCH * width
        dense.chain(errors, slopes[layer * size :], gradient[last : last + width])
        dense.transpose(errors, turned)
        dense.multiply(below, BATCH, 1, BATCH, turned, width, gradient[first:last], like)
        if layer:
            dense.multiply(weights[first:], width, 1, width, errors, BATCH, earlier, like)
            errors, earlier = earlier, errors


@helper
def update(state: Array, settings: Array, decay: float) -> None:
    """Take a step of AdamW.

    ``settings`` holds the learning rate, the corrections of the two moments' bias, and the share
    that the moving average takes of the new weights.
    """
    n = state.shape[1]
    zero = squares = splat(0, load(state, 0, REGISTERS))
    for at in range(4 * n, 5 * n, TILE):
        squares = squares + load(state, at, zero) * load(state, at, zero)
    norm = math.sqrt(sum_lanes(squares))
    if not norm < np.inf:  # One wild batch must not ruin the weights.
        return
    clip, rate = (
        splat(MAX_NORM / norm if norm > MAX_NORM else 1.0, zero),
        splat(settings[0] * settings[1], zero),
    )
    kept, unbias, share = (
        splat(1 - settings[0] * decay, zero),
        splat(settings[2], zero),
        splat(settings[3], zero),
    )
    fast, slow, tiny = splat(1 - MOMENTUM, zero), splat(1 - SLOW_MOMENTUM, zero), splat(1e-16, zero)
    for at in range(0, n, TILE):
        slope = clip * load(state, 4 * n + at, zero)
        mean, spread = load(state, 2 * n + at, zero), load(state, 3 * n + at, zero)
        # The tiny term also keeps the moments clear of subnormal numbers, which are slow.
        mean = mean + fast * (slope + tiny - mean)
        spread = spread + slow * (slope * slope + tiny - spread)
        weight = kept * load(state, at, zero) - rate * mean * inverse_sqrt(unbias * spread)
        average = load(state, n + at, zero)
        store(state, at, weight)
        store(state, n + at, average + share * (weight - average))
        store(state, 2 * n + at, mean)
        store(state, 3 * n + at, spread)
