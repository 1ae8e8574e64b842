"""A small net that gives the density of targets as a mixture of Gaussians."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastmeta._kernels.density import mixture_net
from fastmeta._kernels.density.dense import HIDDEN, ROWS
from fastmeta._kernels.density.mixture_head import count_outputs
from fastmeta._kernels.density.mixture_net import DEPTH, count_weights
from fastmeta._kernels.density.perceptron import first_weight
from fastmeta._typing import Array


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
        """Score ``(..., n, t)`` targets, less the constant of a standard normal.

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


def single(table: Array) -> Array:
    """Convert a table as the nets take it, which several can then share."""
    if table.dtype == np.float32:
        return table
    return np.ascontiguousarray(table.clip(-1e6, 1e6), np.float32)
