"""A small net that gives the density of targets as a mixture of Gaussians, and its training."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastmeta._kernels.density import mixture_net
from fastmeta._kernels.density.dense import BATCH, HIDDEN, ROWS
from fastmeta._kernels.density.mixture_head import count_outputs
from fastmeta._kernels.density.mixture_net import DEPTH, count_weights
from fastmeta._kernels.density.perceptron import MOMENTUM, SLOW_MOMENTUM, first_weight
from fastmeta._kernels.machinery.simd_math import aligned
from fastmeta._typing import Array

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
    cut: bool = False  # Whether they lie in a box, and come with their distances from its ends.

    def shape(self, n_inputs: int, pruned: bool = False) -> mixture_net.Shape:
        """Describe a net to the kernels."""
        n_inputs, n_outputs = (-(-n // ROWS) * ROWS for n in (n_inputs, count_outputs(*self[:3])))
        coupled, cut = int(self.coupled), int(self.cut)
        return n_inputs, n_outputs, self.n_components, self.d, coupled, int(pruned), cut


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
        draw_layers(weights, [n_inputs] + [HIDDEN] * DEPTH, rng)
        means = _biases(weights, head, n_inputs)[:, 1 : 1 + head.d]
        means += rng.normal(0, 0.5 / max(head.d, 1) ** 0.5, means.shape) * (head.n_components > 1)
        return cls(head, weights)

    def __call__(self, inputs: Array, targets: Array, *, pruned: bool = False) -> Array:
        """Return ``(n,)`` log densities, less the constant of a standard normal.

        Components of next to no weight put a floor under the density far from its bulk, which
        would spread draws over the whole prior. ``pruned`` leaves them out.
        """
        shape = self.head.shape(inputs.shape[1], pruned)
        return mixture_net.log_densities(self.weights, shape, single(inputs), single(targets))

    def mixtures(self, inputs: Array, *, pruned: bool = False) -> Array:
        """Return the ``(n, k, size)`` components, as `mixture_head` describes them."""
        shape = self.head.shape(inputs.shape[1], pruned)
        return mixture_net.mixtures(self.weights, shape, single(inputs))

    def attention(self, n_inputs: int) -> Array:
        """Return the length of each input's weights."""
        return np.linalg.norm(self.weights[: n_inputs * HIDDEN].reshape(-1, HIDDEN), axis=1)

    def widened(self, n_inputs: int, factor: float) -> "MixtureNet":
        """Multiply the spread of every component."""
        weights, d = self.weights.copy(), self.head.d
        _biases(weights, self.head, n_inputs)[:, 1 + d : 1 + 2 * d] -= np.log(factor)
        return MixtureNet(self.head, weights)

    def trained(
        self,
        inputs: Array,
        targets: Array,
        held_out: Array,
        n_steps: int,
        rng: np.random.Generator,
        stop: Array,
        decay: float = _WEIGHT_DECAY,
    ) -> tuple["MixtureNet", Array]:
        """Train without the ``held_out`` rows. Return the net that suits them, and their scores."""
        inputs, targets, trainer = single(inputs), single(targets), Trainer.of(self, decay)
        rows = np.delete(np.arange(len(inputs)), held_out)
        tests = inputs[held_out], targets[held_out]
        best, best_scores, n_idle = self, self(*tests), 0
        for part in np.array_split(schedule(n_steps), _N_CHECKS):
            net = trainer.run(inputs, targets, rng.choice(rows, (len(part), BATCH)), part)
            scores, n_idle = net(*tests), n_idle + 1
            if scores.mean() > best_scores.mean():
                best, best_scores, n_idle = net, scores, 0
            if n_idle >= _PATIENCE or stop[0]:
                break
        return best, best_scores


class Trainer(NamedTuple):
    """A net in training. ``state`` has the five rows that `train_steps` takes."""

    head: Head
    state: Array
    decay: float

    @classmethod
    def of(cls, net: MixtureNet, decay: float) -> "Trainer":
        """Begin at a net's weights."""
        state = aligned(5 * len(net.weights), np.float32).reshape(5, -1)
        state[:2] = net.weights
        return cls(net.head, state, decay)

    @property
    def net(self) -> MixtureNet:
        """The moving average of the weights."""
        return MixtureNet(self.head, self.state[1].copy())

    def run(self, inputs: Array, targets: Array, batches: Array, settings: Array) -> MixtureNet:
        """Take a step on each of the ``(steps, BATCH)`` batches of rows."""
        shape, tables = np.array(self.head.shape(inputs.shape[1])), map(single, (inputs, targets))
        mixture_net.train_steps(self.state, shape, *tables, batches, settings, self.decay)
        return self.net


def draw_layers(weights: Array, widths: list[int], rng: np.random.Generator) -> None:
    """Draw the hidden layers' first weights. ``widths`` begins with the number of inputs."""
    n_inputs, width = -(-widths[0] // ROWS) * ROWS, widths[-1]
    for layer, fan in enumerate(widths[:-1]):
        first, last = (first_weight(n_inputs, width, each) for each in (layer, layer + 1))
        weights[first : first + fan * width] = rng.normal(0, (1.5 / fan) ** 0.5, fan * width)
        weights[last - width : last] = rng.normal(0, 0.1 if layer else 0.5, width)


def _biases(weights: Array, head: Head, n_inputs: int) -> Array:
    """View the last layer's biases, with a row for each component."""
    n_inputs, n_outputs, *_ = head.shape(n_inputs)
    biases = weights[first_weight(n_inputs, HIDDEN, DEPTH) + n_outputs * HIDDEN :]
    return biases[: count_outputs(*head[:3])].reshape(head.n_components, -1)


def schedule(n_steps: int, steps: range | None = None) -> Array:
    """Tabulate the settings of all the steps or of some, as `train_steps` takes them."""
    step = np.array(steps or range(n_steps)) + 1.0
    rate = np.minimum(step / _WARM_UP, 1) * (0.51 + 0.49 * np.cos(np.pi * step / n_steps))
    unbias = (1 / (1 - beta**step) for beta in (MOMENTUM, SLOW_MOMENTUM))
    return np.column_stack([_LEARNING_RATE * rate, *unbias, np.minimum(1, 8 / step)])


def single(table: Array) -> Array:
    """Convert a table as the nets take it, which several can then share."""
    if table.dtype == np.float32:
        return table
    return np.ascontiguousarray(table.clip(-1e6, 1e6), np.float32)
