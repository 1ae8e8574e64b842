"""The one-layer net of equation 1, and its training by the paper's two algorithms."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from fastmeta._base.checks import as_count, as_positive, require_choice
from fastmeta._base.errors import ConvergenceWarning, warn
from fastmeta._base.memory import require_memory
from fastmeta._linear.algorithm2 import MAX_ROUND_VALUES, TOLERANCE, Fit, Round, iterate
from fastmeta._linear.moments import whitener_of
from fastmeta._runs.seeds import RandomState, root_seed
from fastmeta._typing import Array

UNITS: dict[str, Callable[[Array], Array]] = {
    "linear": lambda scores: scores,
    "sigmoid": expit,
    "softmax": lambda scores: softmax(scores, axis=-1),
}
MAX_FEATURES = 2_500

_ROWS_PER_CHUNK = 2048
_MAX_DENSE_WEIGHTS = 120
_DRAWS_PER_WEIGHT = 4
_MAX_HALVINGS = 20


def target_moments(features: Array, labels: Array, n_classes: int) -> Array:
    """Return equation 5, mean(t xᵀ), of shape ``(k, p)``, for one-hot t."""
    sums = np.zeros((n_classes, features.shape[1]))
    for start in range(0, len(labels), _ROWS_PER_CHUNK):
        rows = slice(start, start + _ROWS_PER_CHUNK)
        sums += (labels[rows] == np.arange(n_classes)[:, None]) @ features[rows]
    return sums / len(labels)


@dataclass(frozen=True)
class Schedule:
    """Algorithm 2's settings, checked. None leaves the choice to the size of the problem."""

    unit: str
    n_rounds: int
    radius: float
    n_simulations: int | None
    size: int | None
    literal: bool

    @classmethod
    def of(cls, learner: Any, unit: str, min_rounds: int) -> "Schedule":
        """Read and check an estimator's parameters."""
        require_choice(unit, "unit", UNITS)
        draws, size, radius = learner.n_simulations, learner.size, learner.radius
        return cls(
            unit,
            as_count(learner.n_rounds, "n_rounds", min_rounds),
            0.1 if radius is None else as_positive(radius, "radius"),
            None if draws is None else as_count(draws, "n_simulations", 2),
            None if size is None else as_count(size, "size"),
            bool(learner.literal),
        )


class UnitProblem:
    """Algorithm 2's view of a net with ``(k, p)`` weights, on ``(n, p)`` observed features.

    The loss is half the squared error for a linear unit, and otherwise minus the log-likelihood.
    Its gradient is s(θ) less the observed statistics, so its minimum is the fixed point.
    """

    tolerance = TOLERANCE

    def __init__(self, features: Array, observed: Array, schedule: Schedule) -> None:
        self.features, self.observed = features, observed
        self.unit, self.radius = schedule.unit, schedule.radius
        k, p = observed.shape
        # One map serves all linear outputs. Others differ in slope, so they get a map over all
        # the weights where that is affordable.
        dense = self.unit != "linear" and k * p <= _MAX_DENSE_WEIGHTS
        wanted = _DRAWS_PER_WEIGHT * (k * p if dense else -(-p // k))
        self.n_draws = schedule.n_simulations or max(wanted, 50 if k * p > 1000 else 100)
        self.shared = not dense or self.n_draws < 2 * k * p
        self.size = schedule.size or max(200, min(6 * p, 1000))
        n_values = max(self.n_draws * k * p, self.size * p)
        advice = "Lower n_simulations or size."
        require_memory(n_values, "A round of Algorithm 2", advice, limit=MAX_ROUND_VALUES)
        self.gram = features.T @ features / len(features)
        self.whitener = whitener_of(self.gram)
        # Weights outside this span change no output, so nothing would hold them in place.
        self.span = np.linalg.qr(self.gram @ self.whitener).Q

    def evaluate(self, theta: Array) -> Fit:
        """Compute the statistics and the loss of ``(k, p)`` weights, on all the features."""
        if self.unit == "softmax":
            theta = theta - theta.mean(axis=0)
        theta = theta @ self.span @ self.span.T
        if self.unit == "linear":
            statistics = theta @ self.gram
            potential = np.vdot(theta, statistics) / 2
        else:
            statistics, potential = np.zeros_like(theta), 0.0
            for start in range(0, len(self.features), _ROWS_PER_CHUNK):
                x = self.features[start : start + _ROWS_PER_CHUNK]
                outputs, total = _outputs_and_potential(x @ theta.T, self.unit)
                statistics += outputs.T @ x / len(self.features)
                potential += total / len(self.features)
        loss = float(potential - np.vdot(theta, self.observed))
        return Fit(theta, self.observed - statistics, loss)

    def simulate_near(
        self, theta: Array, n: int, rng: np.random.Generator, *, centred: bool
    ) -> tuple[Array, Array]:
        """Draw weights near ``theta``, and their statistics on resampled features."""
        if centred:
            # Each direction moves the scores alike, so rare features are learned as fast as others.
            rank = self.whitener.shape[1]
            draws = rng.standard_normal((n, len(theta), rank))
            offsets = draws @ (self.radius / np.sqrt(rank) * self.whitener.T)
        else:
            offsets = self.radius * rng.standard_normal((n, *theta.shape))
        if centred and self.unit == "softmax":
            offsets -= offsets.mean(axis=1, keepdims=True)
        statistics, activate = np.empty_like(offsets), UNITS[self.unit]
        for offset, out in zip(offsets, statistics, strict=True):
            x = self.features[rng.integers(len(self.features), size=self.size)]
            if centred and self.unit == "linear":
                targets = x @ offset.T
            else:
                targets = activate(x @ (theta + offset).T)
                if centred:
                    targets -= activate(x @ theta.T)
            np.matmul(targets.T, x, out=out)
        return offsets if centred else theta + offsets, statistics / self.size


def _outputs_and_potential(scores: Array, unit: str) -> tuple[Array, float]:
    """Return a nonlinear unit's outputs, and the sum of the function that they are the slope of."""
    if unit == "sigmoid":
        tails = np.exp(-np.abs(scores))
        total = np.maximum(scores, 0).sum() + np.log1p(tails).sum()
        return np.where(scores > 0, 1, tails) / (1 + tails), total
    top = scores.max(axis=1, keepdims=True)
    weights = np.exp(scores - top)
    sums = weights.sum(axis=1, keepdims=True)
    return weights / sums, (top + np.log(sums)).sum()


def _shrunk(problem: UnitProblem, theta: Array) -> Array:
    """Halve the weights while that lowers the loss.

    Algorithm 1 never saw these inputs. Its weights may saturate a unit, which then has no slope.
    """
    loss = problem.evaluate(theta).loss
    for _ in range(_MAX_HALVINGS):
        if not (halved := problem.evaluate(theta / 2).loss) < loss:
            break
        theta, loss = theta / 2, halved
    return theta


def run_rounds(
    features: Array, observed: Array, start: Array, schedule: Schedule, random_state: RandomState
) -> list[Round]:
    """Run Algorithm 2 from ``(k, p)`` weights, and warn if it ends short of its fixed point."""
    problem = UnitProblem(features, observed, schedule)
    seed = root_seed(random_state, "rounds")
    start = start if schedule.literal else _shrunk(problem, start)
    endless = iterate(problem, start, problem.n_draws, seed, literal=schedule.literal)
    rounds = list(itertools.islice(endless, schedule.n_rounds))
    if not rounds[-1].converged:
        gap = np.abs(problem.evaluate(rounds[-1].theta).residual).max()
        advice = (
            "With literal=True it keeps the noise of its draws, and may diverge."
            if schedule.literal
            else "Raise n_rounds or n_simulations to go on. Separable classes have no fixed point."
        )
        warn(
            f"Algorithm 2 has not converged after n_rounds={schedule.n_rounds}: the net's "
            f"statistics are up to {gap:.1g} from the data's. {advice}",
            ConvergenceWarning,
        )
    return rounds
