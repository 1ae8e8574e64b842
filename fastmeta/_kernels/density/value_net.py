"""The net over single values: its log densities of examples, and runs of its training.

An example is a row of `N_TARGETS` targets and then the net's inputs, whose number is a multiple of
`ROWS`. A batch of examples lies in the vector lanes, and all its layers stay in the first cache.
"""

import numpy as np

from fastmeta._kernels.density import logistic_head, perceptron
from fastmeta._kernels.density.dense import BATCH, TILE, feature
from fastmeta._kernels.density.logistic_head import N_NOTES, N_OUTPUTS, N_TARGETS
from fastmeta._kernels.machinery.compile import helper, inline
from fastmeta._kernels.machinery.parallel import Span, parallel_kernel
from fastmeta._kernels.machinery.simd import prefetch
from fastmeta._kernels.machinery.simd_math import align
from fastmeta._typing import Array

WIDTH, DEPTH = 32, 2
_LAYER = WIDTH * BATCH

Workspace = tuple[Array, Array, Array, Array, Array, Array]


def count_weights(n_inputs: int) -> int:
    """Return the length of the weights."""
    return perceptron.count_weights(n_inputs, WIDTH, DEPTH, N_OUTPUTS)


@inline
def workspace(example_width: int) -> Workspace:
    """Cut one allocation into a batch, hidden layers, their slopes, outputs, notes and a spare."""
    hidden = example_width * BATCH
    slopes, outputs = hidden + DEPTH * _LAYER, hidden + 2 * DEPTH * _LAYER
    notes, spare = outputs + N_OUTPUTS * BATCH, outputs + (N_OUTPUTS + N_NOTES) * BATCH
    memory = align(np.zeros(spare + 3 * _LAYER + TILE, np.float32))
    return (
        memory[:hidden],
        memory[hidden:slopes],
        memory[slopes:outputs],
        memory[outputs:notes],
        memory[notes:spare],
        memory[spare:],
    )


@helper
def score_batch(weights: Array, space: Workspace, differentiate: bool) -> None:
    """Leave the batch's log densities at the start of the notes."""
    batch, hidden, slopes, outputs, notes, _ = space
    inputs = batch[N_TARGETS * BATCH :]
    perceptron.forward(weights, WIDTH, DEPTH, inputs, hidden, slopes, outputs)
    logistic_head.score(outputs, batch, notes, differentiate)


def train_replicas(
    states: Array, examples: Array, batches: Array, schedule: Array, decay: float, n_apart: int
) -> None:
    """Train ``(r, 5, weights)`` states, each on its own of ``(steps, r, BATCH)`` rows.

    They are averaged after every ``n_apart`` steps, and at the end.
    """
    for first in range(0, len(schedule), n_apart):
        own = slice(first, first + n_apart)
        _train(len(states), len(states), states, examples, batches[own], schedule[own], decay)
        states[:] = states.sum(axis=0) / len(states)


@parallel_kernel
def _train(
    span: Span, states: Array, examples: Array, batches: Array, schedule: Array, decay: float
) -> None:
    space = workspace(examples.shape[1])
    batch, hidden, slopes, outputs, _, spare = space
    inputs, like = batch[N_TARGETS * BATCH :], feature(spare, 0, 0)
    for replica in range(span[0], span[1]):
        state = states[replica]
        for step in range(len(schedule)):
            perceptron.gather(examples, batches[step, replica], batch)
            for i in range(BATCH * (step + 1 < len(schedule))):  # The examples are out of cache.
                for column in range(0, examples.shape[1] + 15, 16):
                    prefetch(examples, batches[step + 1, replica, i] * examples.shape[1] + column)
            score_batch(state[0], space, len(schedule) > 0)
            perceptron.backward(state, WIDTH, DEPTH, inputs, hidden, slopes, outputs, spare, like)
            perceptron.update(state, schedule[step], decay)
