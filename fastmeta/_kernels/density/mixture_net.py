"""A mixture density net: its log density, its gradient, and a run of Adam's steps.

``shape`` is the padded numbers of inputs and outputs, the head's components, d, and whether it
is coupled, pruned and cut. The weights lie as `perceptron` describes.
"""

import math

import numpy as np

from fastmeta._kernels.density import mixture_head, perceptron
from fastmeta._kernels.density.dense import BATCH, HIDDEN, REGISTERS, TILE
from fastmeta._kernels.density.mixture_head import count_notes
from fastmeta._kernels.machinery.ahead import compile_ahead
from fastmeta._kernels.machinery.cache import is_missing
from fastmeta._kernels.machinery.compile import inline, kernel
from fastmeta._kernels.machinery.parallel import Span, count_blocks, parallel_kernel
from fastmeta._kernels.machinery.simd import load
from fastmeta._kernels.machinery.simd_math import align
from fastmeta._typing import Array

Shape = tuple[int, int, int, int, int, int, int]

DEPTH = 3
_LAYER = HIDDEN * BATCH


def count_weights(shape: Shape) -> int:
    """Return the length of the weights."""
    return perceptron.count_weights(shape[0], HIDDEN, DEPTH, shape[1])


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
    """Give ``(..., n, d)`` targets their log density at ``(n, m)`` inputs, less a constant."""
    n_sets, stacked = math.prod(targets.shape[:-2]), targets.reshape(-1, targets.shape[-1])
    return _evaluate(weights, shape, inputs, stacked, n_sets).T.reshape(targets.shape[:-1])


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
        perceptron.gather(inputs, rows, x)
        perceptron.forward(weights, HIDDEN, DEPTH, x, hidden, slopes, outputs)
        if shape[5]:
            mixture_head.prune(outputs, shape[2], mixture_head.count_outputs(1, shape[3], shape[4]))
        if targets.shape[1]:
            for own in range(out.shape[1]):  # Sets of targets share the pass through the layers.
                perceptron.gather(targets[own * len(out) :], rows, y)
                mixture_head.score(outputs, y, shape[2], shape[3], shape[4], shape[6], notes)
                for i in range(count):
                    ratio = notes[2 * BATCH + i] / notes[3 * BATCH + i]
                    out[first + i, own] = notes[i] - notes[BATCH + i] + math.log(ratio)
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
    """Take a `perceptron.update` on each of the ``(steps, BATCH)`` batches of rows."""
    x, y, hidden, slopes, outputs, notes, spare = _workspace(shape)
    like = load(spare, 0, REGISTERS)
    for step in range(len(batches)):
        perceptron.gather(inputs, batches[step], x)
        perceptron.gather(targets, batches[step], y)
        perceptron.forward(state[0], HIDDEN, DEPTH, x, hidden, slopes, outputs)
        mixture_head.score(outputs, y, shape[2], shape[3], shape[4], shape[6], notes)
        mixture_head.differentiate(outputs, shape[2], shape[3], shape[4], notes)
        perceptron.backward(state, HIDDEN, DEPTH, x, hidden, slopes, outputs, spare, like)
        perceptron.update(state, schedule[step], decay)
