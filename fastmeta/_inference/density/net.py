"""A small net that gives the density of targets as a mixture of Gaussians, and its training."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastmeta._kernels import mixture_net
from fastmeta._kernels.compile import Array
from fastmeta._kernels.dense import BATCH, HIDDEN, ROWS
from fastmeta._kernels.mixture_head import count_outputs
from fastmeta._kernels.mixture_net import DEPTH, count_weights, first_weight
from fastmeta._kernels.simd_math import aligned_bytes

_LEARNING_RATE = 8e-3
_WEIGHT_DECAY = 0.05
_WARM_UP = 50
_N_CHECKS = 20
_PATIENCE = 5  # Checks with no gain, after which training stops.


class Head(NamedTuple):
    """The form of the density. With d = 0 it is a choice among the components."""

    n_components: int
    d: int
    coupled: bool  # Whether a component's targets are correlated.

    def shape(self, n_inputs: int, pruned: bool = False) -> mixture_net.Shape:
        """Describe a net to the kernels."""
        n_inputs, n_outputs = (-(-n // ROWS) * ROWS for n in (n_inputs, count_outputs(*self)))
        return n_inputs, n_outputs, self.n_components, self.d, int(self.coupled), int(pruned)


@dataclass(frozen=True)
class MixtureNet:
    """Inputs and targets should have about unit scale. Before training it is a standard normal."""

    head: Head
    weights: Array  # float32

    @classmethod
    def start(cls, head: Head, n_inputs: int, rng: np.random.Generator) -> "MixtureNet":
        """Draw the hidden layers. The last starts at zero, with its components a little apart."""
        shape = head.shape(n_inputs)
        weights = np.zeros(count_weights(shape), np.float32)
        for layer, fan in enumerate([n_inputs] + [HIDDEN] * (DEPTH - 1)):
            first, last = (first_weight(shape[0], each) for each in (layer, layer + 1))
            weights[first : first + fan * HIDDEN] = rng.normal(0, (1.5 / fan) ** 0.5, fan * HIDDEN)
            weights[last - HIDDEN : last] = rng.normal(0, 0.1 if layer else 0.5, HIDDEN)
        biases = weights[last + shape[1] * HIDDEN :][: count_outputs(*head)]
        means = biases.reshape(head.n_components, -1)[:, 1 : 1 + head.d]
        means += rng.normal(0, 0.5 / max(head.d, 1) ** 0.5, means.shape) * (head.n_components > 1)
        return cls(head, weights)

    def __call__(self, inputs: Array, targets: Array, *, pruned: bool = False) -> Array:
        """Return ``(n,)`` log densities, less the constant of a standard normal.

        Components of next to no weight put a floor under the density far from its bulk, which
        would spread draws over the whole prior. ``pruned`` leaves them out.
        """
        shape = self.head.shape(inputs.shape[1], pruned)
        return mixture_net.log_densities(self.weights, shape, _single(inputs), _single(targets))

    def trained(
        self,
        inputs: Array,
        targets: Array,
        held_out: Array,
        n_steps: int,
        rng: np.random.Generator,
        stop: Array,
    ) -> tuple["MixtureNet", Array]:
        """Train without the ``held_out`` rows. Return the net that suits them, and their scores."""
        inputs, targets, n = _single(inputs), _single(targets), len(self.weights)
        rows, tests = (
            np.delete(np.arange(len(inputs)), held_out),
            (inputs[held_out], targets[held_out]),
        )
        state = aligned_bytes(20 * n).view(np.float32).reshape(5, n)
        state[:2] = self.weights
        shape = np.array(self.head.shape(inputs.shape[1]))
        best, best_scores, n_idle = self, self(*tests), 0
        for part in np.array_split(schedule(n_steps), _N_CHECKS):
            batches = rng.choice(rows, (len(part), BATCH))
            mixture_net.train_steps(state, shape, inputs, targets, batches, part, _WEIGHT_DECAY)
            net = MixtureNet(self.head, state[1].copy())
            scores, n_idle = net(*tests), n_idle + 1
            if scores.mean() > best_scores.mean():
                best, best_scores, n_idle = net, scores, 0
            if n_idle >= _PATIENCE or stop[0]:
                break
        return best, best_scores


def schedule(n_steps: int) -> Array:
    """Tabulate the settings of each step, as `train_steps` takes them."""
    step = np.arange(1.0, n_steps + 1)
    rate = np.minimum(step / _WARM_UP, 1) * (0.51 + 0.49 * np.cos(np.pi * step / n_steps))
    unbias = (1 / (1 - beta**step) for beta in (mixture_net.MOMENTUM, mixture_net.SLOW_MOMENTUM))
    return np.column_stack([_LEARNING_RATE * rate, *unbias, np.minimum(1, 8 / step)])


def _single(table: Array) -> Array:
    if table.dtype == np.float32:
        return table
    return np.ascontiguousarray(table.clip(-1e6, 1e6), np.float32)
