"""The quadratic neuron of equation 6 on whitened inputs, and Algorithm 1 for it.

A neuron's weights are a symmetric ``(d + 1, d + 1)`` matrix Q, with y = σ([z, 1] Q [z, 1]ᵀ). The
statistics mean(t·T(z)) and mean(t) fill a matrix of the same shape, mean(t [z, 1]ᵀ[z, 1]).
"""

import functools
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from fastmeta._kernels.simulation.sample_moments import weighted_grams
from fastmeta._linear.moments import Moments
from fastmeta._runs.seeds import root_seed, stream
from fastmeta._typing import Array

_SIZE = 200
# The prior's standard deviations of the three parts of a neuron's score.
_LINEAR_SD, _QUADRATIC_SD, _BIAS_SD = 4.0, 3.0, 3.0


@dataclass(frozen=True, eq=False)
class NeuronMap:
    """The linear map from statistics to weights.

    The prior and the inputs' law look the same after any rotation, so the best map treats all
    inputs alike. It has these few numbers, where a dense one would have about d⁴ / 2.
    """

    linear_gain: float  # From mean(t zᵢ) to its weight.
    quadratic_gain: float  # From mean(t zᵢzⱼ) to its weight, once both have lost their trace.
    coef: Array  # (2, 2): from mean(t |z|²) / d and mean(t) to the mean of Qᵢᵢ and the bias
    intercept: Array  # (2,)

    def __call__(self, statistics: Array) -> Array:
        """Return the weights for ``(k, d + 1, d + 1)`` statistics."""
        linear, quadratic, scalars = _split(statistics)
        diagonal, bias = (scalars @ self.coef.T + self.intercept).T
        weights = np.empty_like(statistics)
        identity = np.eye(linear.shape[1])
        weights[:, :-1, :-1] = self.quadratic_gain * quadratic + diagonal[:, None, None] * identity
        weights[:, -1, :-1] = weights[:, :-1, -1] = self.linear_gain * linear
        weights[:, -1, -1] = bias
        return weights


def _split(matrices: Array) -> tuple[Array, Array, Array]:
    """Separate the parts of ``(k, d + 1, d + 1)`` matrices that no rotation mixes."""
    d = matrices.shape[1] - 1
    diagonal = np.trace(matrices[:, :d, :d], axis1=1, axis2=2) / max(d, 1)
    traceless = matrices[:, :d, :d] - diagonal[:, None, None] * np.eye(d)
    return matrices[:, d, :d], traceless, np.column_stack([diagonal, matrices[:, d, d]])


@functools.lru_cache(maxsize=64)
def apriori_map(d: int) -> NeuronMap:
    """Run Algorithm 1 on normal inputs. The map is a constant of d, so it has a fixed seed."""
    rng = stream(root_seed(0, "neuron map"))
    parts = Moments(2, 1), Moments(2, 1), Moments(4, 2)
    per_batch = int(np.clip(50_000 // (d + 1) ** 2, 1, 20))
    for _ in range(100):
        weights = _draw_weights(per_batch, d, rng)
        z = rng.standard_normal((per_batch, _SIZE, d))
        grams = np.empty((per_batch, 2, d + 1, d + 1))
        for theta, inputs, out in zip(weights, z, grams, strict=True):
            targets = rng.random((_SIZE, 1)) < expit(scores(theta[None], inputs))
            both = np.column_stack([targets, np.ones(_SIZE)])
            out[:] = weighted_grams(inputs, both, np.zeros(d)) / _SIZE
        pieces = zip(parts, _split(grams[:, 0]), _split(grams[:, 1]), _split(weights), strict=True)
        for moments, weighted, plain, target in pieces:
            columns = [part.reshape(-1, moments.n_targets) for part in (weighted, plain, target)]
            moments.update(np.hstack(columns[:2]), columns[2])
    # Whitened data have mean(T(z)) at its expected value, so its terms join the intercept.
    linear, quadratic, (coef, intercept) = (moments.solve() for moments in parts)
    gains = float(linear[0][0, 0]), float(quadratic[0][0, 0])
    return NeuronMap(*gains, coef[:, :2], intercept + coef[:, 2:].sum(axis=1))


def _draw_weights(n: int, d: int, rng: np.random.Generator) -> Array:
    weights = np.zeros((n, d + 1, d + 1))
    weights[:, :d, :d] = rng.normal(0, _QUADRATIC_SD / d, (n, d, d))
    weights[:, d, :d] = rng.normal(0, _LINEAR_SD / np.sqrt(d), (n, d))
    weights[:, d, d] = rng.normal(0, _BIAS_SD, n) - np.trace(weights, axis1=1, axis2=2)
    return (weights + weights.swapaxes(1, 2)) / 2


def scores(weights: Array, z: Array) -> Array:
    """Return the ``(n, k)`` arguments of σ for ``(n, d)`` inputs, without building T(z)."""
    out = np.empty((len(z), len(weights)))
    for column, Q in zip(out.T, weights, strict=True):
        column[:] = np.einsum("ni,ni->n", z @ Q[:-1, :-1] + 2 * Q[-1, :-1], z) + Q[-1, -1]
    return out


def term_places(d: int) -> tuple[Array, Array]:
    """Return the row and the column of the matrix that hold each term of [T(z), 1]."""
    rows, columns = np.triu_indices(d)
    return np.r_[np.arange(d), rows, d], np.r_[np.full(d, d), columns, d]
