"""A mixture density net: its log density, its gradient, and a run of Adam's steps.

``shape`` is the padded numbers of inputs and outputs, the head's components, d, and whether it
is coupled, pruned and cut. The weights are one flat array. Each hidden layer has
(inputs, HIDDEN) weights and then its biases; the last layer has (outputs, HIDDEN) and its biases.
So every gradient is HIDDEN wide, and a step allocates nothing.
"""

import math

import numpy as np
from numba import uint64

from fastmeta._kernels import dense, mixture_head
from fastmeta._kernels.ahead import compile_ahead
from fastmeta._kernels.cache import is_missing
from fastmeta._kernels.compile import Array, helper, inline, kernel
from fastmeta._kernels.dense import BATCH, HIDDEN, REGISTERS, TILE
from fastmeta._kernels.mixture_head import count_notes
from fastmeta._kernels.parallel import Span, count_blocks, parallel_kernel
from fastmeta._kernels.simd import load, splat, store
from fastmeta._kernels.simd_math import align, inverse_sqrt, sum_lanes

Shape = tuple[int, int, int, int, int, int, int]

DEPTH = 3
MOMENTUM, SLOW_MOMENTUM, MAX_NORM = 0.9, 0.999, 5.0
_LAYER = HIDDEN * BATCH


def count_weights(shape: Shape) -> int:
    """Return the length of the weights, which is padded to the widest processor's tile."""
    return -(-(first_weight(shape[0], DEPTH) + shape[1] * (HIDDEN + 1)) // 64) * 64


@inline
def first_weight(n_inputs: int, layer: int) -> int:
    """Return where a layer's weights begin."""
    return (n_inputs + 1 + (layer - 1) * (HIDDEN + 1)) * HIDDEN if layer else 0


def expect_nets() -> None:
    """Say that a net will soon be trained. In a first run, its kernels then compile meanwhile."""
    if is_missing(train_steps):
        compile_ahead(run_kernels)


def run_kernels() -> None:
    """Run the kernels once, on a net of no use."""
    shape, table = (4, 4, 1, 1, 0, 0, 0), np.zeros((BATCH, 1), np.float32)
    state, rows = np.zeros((5, count_weights(shape)), np.float32), np.zeros((1, BATCH), np.int64)
    log_densities(state[0], shape, table, table)
    train_steps(state, np.array(shape), table, table, rows, np.ones((1, 4)), 0.0)


def log_densities(weights: Array, shape: Shape, inputs: Array, targets: Array) -> Array:
    """Give ``(n, d)`` targets their log density at ``(n, m)`` inputs, less a constant."""
    return _evaluate(weights, shape, inputs, targets, 1)[:, 0]


def mixtures(weights: Array, shape: Shape, inputs: Array) -> Array:
    """Return the outputs at ``(n, m)`` inputs, as ``(n, components, size)``."""
    size = mixture_head.count_outputs(1, shape[3], shape[4])
    nothing = np.empty((len(inputs), 0), np.float32)
    return _evaluate(weights, shape, inputs, nothing, shape[2] * size).reshape(-1, shape[2], size)


def _evaluate(weights: Array, shape: Shape, inputs: Array, targets: Array, width: int) -> Array:
    out, n_batches = np.empty((len(inputs), width)), -(-len(inputs) // BATCH)
    n_blocks = count_blocks(n_batches, BATCH * len(weights) // 2)
    _density_rows(n_blocks, n_batches, weights, np.array(shape), inputs, targets, out)
    return out


@parallel_kernel
def _density_rows(
    span: Span, weights: Array, shape: Array, inputs: Array, targets: Array, out: Array
) -> None:
    x, y, hidden, slopes, outputs, notes, _ = _workspace(shape)
    rows = np.empty(BATCH, np.int64)
    for first in range(span[0] * BATCH, span[1] * BATCH, BATCH):
        count = BATCH if first + BATCH < len(out) else len(out) - first
        for i in range(BATCH):
            rows[i] = first + i if i < count else first
        _forward(weights, shape, inputs, targets, rows, x, y, hidden, slopes, outputs)
        if shape[5]:
            mixture_head.prune(outputs, shape[2], mixture_head.count_outputs(1, shape[3], shape[4]))
        if targets.shape[1]:
            mixture_head.score(outputs, y, shape[2], shape[3], shape[4], shape[6], notes)
            for i in range(count):
                ratio = notes[2 * BATCH + i] / notes[3 * BATCH + i]
                out[first + i, 0] = notes[i] - notes[BATCH + i] + math.log(ratio)
        else:
            for i in range(count):
                for j in range(out.shape[1]):
                    out[first + i, j] = outputs[j * BATCH + i]


@inline
def _workspace(shape: Array) -> tuple[Array, ...]:
    """Cut one allocation into x, y, the hidden layers, their slopes, outputs, notes and a spare."""
    y = shape[0] * BATCH
    outputs = y + (shape[2] + 3 * shape[3]) * BATCH
    notes = outputs + shape[1] * BATCH
    hidden = notes + count_notes(shape[2], shape[3]) * BATCH
    slopes, spare = hidden + DEPTH * _LAYER, hidden + 2 * DEPTH * _LAYER
    memory = align(np.empty(spare + 3 * _LAYER + TILE, np.float32))
    return (
        memory[:y],
        memory[y:outputs],
        memory[hidden:slopes],
        memory[slopes:spare],
        memory[outputs:notes],
        memory[notes:hidden],
        memory[spare:],
    )


@helper
def _gather(table: Array, rows: Array, out: Array) -> None:
    for i in range(BATCH):
        for j in range(table.shape[1]):
            out[uint64(j * BATCH + i)] = table[uint64(rows[i]), j]


@helper
def _forward(
    weights: Array,
    shape: Array,
    inputs: Array,
    targets: Array,
    rows: Array,
    x: Array,
    y: Array,
    hidden: Array,
    slopes: Array,
    outputs: Array,
) -> None:
    for padding in range(inputs.shape[1] * BATCH, len(x)):
        x[uint64(padding)] = 0
    _gather(inputs, rows, x)
    _gather(targets, rows, y)
    below = x
    for layer in range(DEPTH):
        own, depth = weights[first_weight(shape[0], layer) :], len(below) // BATCH
        above = hidden[layer * _LAYER : (layer + 1) * _LAYER]
        dense.multiply(own, 1, HIDDEN, depth, below, BATCH, above)
        dense.activate(above, own[depth * HIDDEN :], slopes[layer * _LAYER :])
        below = above
    own = weights[first_weight(shape[0], DEPTH) :]
    dense.multiply(own, HIDDEN, 1, HIDDEN, below, BATCH, outputs)
    dense.add_biases(outputs, own[shape[1] * HIDDEN :])


@kernel
def train_steps(
    state: Array,
    shape: Array,
    inputs: Array,
    targets: Array,
    batches: Array,
    schedule: Array,
    decay: float,
) -> None:
    """Take a step of AdamW on each of the ``(steps, BATCH)`` batches of rows.

    ``state`` has five rows: the weights, their moving average, Adam's two moments, and the last
    gradient. ``schedule`` has four columns: the learning rate, the corrections of the two moments'
    bias, and the share that the average takes of the new weights.
    """
    x, y, hidden, slopes, outputs, notes, spare = _workspace(shape)
    errors, earlier, turned = spare[:_LAYER], spare[_LAYER : 2 * _LAYER], spare[2 * _LAYER :]
    weights, gradient, n_outputs = state[0], state[4], shape[1]
    for step in range(len(batches)):
        _forward(weights, shape, inputs, targets, batches[step], x, y, hidden, slopes, outputs)
        mixture_head.score(outputs, y, shape[2], shape[3], shape[4], shape[6], notes)
        mixture_head.differentiate(outputs, shape[2], shape[3], shape[4], notes)
        first = first_weight(shape[0], DEPTH)
        last = first + n_outputs * HIDDEN
        dense.chain(outputs, slopes[:0], gradient[last : last + n_outputs])
        dense.transpose(hidden[(DEPTH - 1) * _LAYER :], turned)
        dense.multiply(outputs, BATCH, 1, BATCH, turned, HIDDEN, gradient[first:last])
        dense.multiply(weights[first:], 1, HIDDEN, n_outputs, outputs, BATCH, errors)
        for layer in range(DEPTH - 1, -1, -1):
            below = hidden[(layer - 1) * _LAYER : layer * _LAYER] if layer else x
            first = first_weight(shape[0], layer)
            last = first + len(below) // BATCH * HIDDEN
            dense.chain(errors, slopes[layer * _LAYER :], gradient[last : last + HIDDEN])
            dense.transpose(errors, turned)
            dense.multiply(below, BATCH, 1, BATCH, turned, HIDDEN, gradient[first:last])
            if layer:
                dense.multiply(weights[first:], HIDDEN, 1, HIDDEN, errors, BATCH, earlier)
                errors, earlier = earlier, errors
        _update(state, schedule[step], decay)


@helper
def _update(state: Array, settings: Array, decay: float) -> None:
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
