"""A quick stand-in for the likelihood of many values, which a sampler calls 100,000 times.

That likelihood is dear, but mostly a smooth function of θ. So a regression on a few thousand of its
values takes its place, if it proves right on others.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastmeta._inference.density.features import Features
from fastmeta._inference.density.values.likelihood import ValueLikelihood
from fastmeta._inference.density.values.surface import Terms
from fastmeta._typing import Array

_LEAST_WORK = 12_000  # For one θ, in multiply-adds of the base. Less takes under 10 µs.
_WORK_OF_A_VALUE = 8, 200  # Without the net and with it, apart from the links.
# All the tries together cost about 6,000 likelihoods.
_N_POINTS, _N_OUTSKIRTS, _MAX_TRIES = 1000, 200, 4
_N_RAMPS = 300  # With the terms of θ, they stay well under the points of the first fit.
_HEADROOM = 1.0  # In nats over the highest value seen.
_TEMPER = 0.6  # Of the likelihood at which the bulk is drawn.
_MAX_ERROR = 0.15  # In nats, as a root mean square.
_LEARNING_ERROR = (
    30  # The likelihood's own squared error, times the simulations for each parameter.
)
_HALF_WEIGHT_DEPTH = 6.0  # In nats under the top. Few of a posterior's draws lie deeper.


@dataclass(frozen=True)
class Emulator:
    """A polynomial in θ, and soft ramps along random directions. It never rises over ``top``."""

    features: Features
    directions: Array  # (1 + inputs, ramps)
    coef: Array  # (terms + ramps,)
    top: float
    trust: float = 1.0

    def basis(self, points: Array) -> Array:
        """Tabulate the functions at ``(n, q)`` points."""
        along = self.features(points)[1] @ self.directions[1:] + self.directions[0]
        along *= along
        along += 1
        return np.hstack([Terms.of(self.features, points).table, np.sqrt(along, out=along)])

    def __call__(self, points: Array) -> Array:
        """Return the log likelihood."""
        parts = np.array_split(points, len(points) // 500 + 1)  # These stay in the cache.
        logs = np.concatenate([self.basis(part) @ self.coef for part in parts])
        return self.trust * np.minimum(np.nan_to_num(logs, nan=-1e100), self.top)

    def matches(self, points: Array, truths: Array, n_simulations: int) -> bool:
        """Tell whether it errs little at points, or less than the likelihood itself must."""
        guesses = replace(self, trust=1.0)(points)
        errors = (guesses - truths) * _weights_at(
            self.top - _HEADROOM - np.maximum(guesses, truths)
        )
        learning_error = np.sqrt(_LEARNING_ERROR * points.shape[1] / n_simulations)
        return bool(np.sqrt(np.square(errors).mean()) < max(_MAX_ERROR, learning_error))


class TrialPoints(NamedTuple):
    """Where to try an emulator."""

    anywhere: Array  # Points that span the region.
    outskirts: Array  # Many points near its edge, where a regression is apt to go astray.
    draw: Callable[[Emulator, int], Array]  # It gives n points from the prior times an emulator.


def is_costly(likelihood: ValueLikelihood) -> bool:
    """Tell whether an emulator would be much quicker."""
    density = likelihood.density
    work = len(density.positions) * _WORK_OF_A_VALUE[bool(len(density.weights))]
    return work + density.sites.neighbours.size >= _LEAST_WORK


def emulate(
    likelihood: ValueLikelihood, n_simulations: int, survey: TrialPoints, rng: np.random.Generator
) -> Emulator | None:
    """Fit an emulator where it would put the posterior, until it proves right there, or give up."""
    anywhere, outskirts, draw = survey
    points = np.vstack([rng.permutation(anywhere)[:_N_POINTS], outskirts[:_N_OUTSKIRTS]])
    logs = likelihood(points)
    for _ in range(_MAX_TRIES):
        emulator = _fit(likelihood.density.features, points, logs, rng)
        suspects = outskirts[np.argsort(-emulator(outskirts))[:_N_OUTSKIRTS]]
        new = np.vstack([draw(replace(emulator, trust=_TEMPER), _N_POINTS), suspects])
        truths = likelihood(new)
        if emulator.matches(new, truths, n_simulations):
            return emulator
        points, logs = np.vstack([points, new]), np.append(logs, truths)
    return None


def _weights_at(depths: Array) -> Array:
    """An error matters less where the likelihood is low."""
    return 1 / (1 + np.square(np.maximum(depths, 0) / _HALF_WEIGHT_DEPTH))


def _fit(features: Features, points: Array, logs: Array, rng: np.random.Generator) -> Emulator:
    inputs = features(points)[1]
    slopes = rng.standard_normal((inputs.shape[1], _N_RAMPS))
    slopes *= rng.random(slopes.shape) < 0.6  # Ramps in few parameters serve their bounds.
    slopes *= np.exp(rng.uniform(-1, 1, _N_RAMPS)) / (np.linalg.norm(slopes, axis=0) + 1e-9)
    knots = inputs[rng.integers(len(inputs), size=_N_RAMPS)]
    directions = np.vstack([-(knots * slopes.T).sum(axis=1), slopes])
    blank = Emulator(features, directions, np.empty(0), float(logs.max()) + _HEADROOM)
    depths = np.minimum(logs.max() - logs, 1e4)
    weights = np.maximum(_weights_at(depths), 1 / (1 + 3 * depths))  # Deep points must stay low.
    basis = blank.basis(points) * weights[:, None]
    gram = basis.T @ basis
    gram += np.diag(1e-9 * gram.diagonal() + 1e-12)
    coef = np.linalg.solve(gram, -(weights * depths) @ basis)
    coef[0] += logs.max()
    return replace(blank, coef=coef)
