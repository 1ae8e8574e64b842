"""Zelinka's Algorithm 2: learn the linear map again and again, near its own latest estimate.

Its fixed point is the θ whose statistics s(θ) equal the observed ones. As published, it stalls
with a small radius, and diverges with a large one or with few draws. Unless ``literal``, a round

- centres each draw on the current θ's statistics, so that the map has no noisy intercept;
- adds a small ridge;
- corrects the map with the exact changes of s along earlier steps (Anderson's acceleration);
- halves a step that would fit the data worse.

Parameters have the shape ``(k, p)`` and statistics ``(k, d)``: k outputs that may share one map.
"""

import collections
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.random import SeedSequence

from fastmeta._linear.moments import Moments
from fastmeta._runs.seeds import stream
from fastmeta._typing import Array

TOLERANCE = 1e-9  # On the whitened residual, whose natural size is 1.
MAX_ROUND_VALUES = 1 << 28  # In one array of a round, which holds several.
_RIDGE = 1e-10
_MEMORY = 30
_HALVINGS = 8
_ROUNDING = 1e-13
# With more statistics than parameters, some residual is beyond any θ. Beside it, this share is
# far under the estimate's own standard error.
_SHARE_OF_MISFIT = 0.02


@dataclass(frozen=True, eq=False)
class LinearMap:
    """The paper's f₁: θ = ``theta`` + (s - ``statistics``) ``coef``ᵀ.

    ``coef`` is ``(p, d)`` if the outputs share it, and otherwise ``(k p, k d)``.
    """

    coef: Array
    statistics: Array  # (k, d)
    theta: Array  # (k, p)

    @classmethod
    def fit(cls, statistics: Array, theta: Array, *, shared: bool) -> "LinearMap":
        """Solve equation 4 for ``(n, k, d)`` statistics and ``(n, k, p)`` parameters."""
        X, T = _rows(statistics, shared), _rows(theta, shared)
        coef, intercept = Moments(X.shape[1], T.shape[1]).update(X, T).solve()
        return cls(coef, np.zeros(statistics.shape[1:]), np.resize(intercept, theta.shape[1:]))

    def __call__(self, statistics: Array) -> Array:
        """Return the ``(k, p)`` parameters for ``(k, d)`` statistics."""
        return self.theta + _apply(self.coef, statistics - self.statistics)


class Fit(NamedTuple):
    """How one θ fits the observed data."""

    theta: Array  # (k, p)
    residual: Array  # (k, d): the observed statistics less s(θ)
    loss: float


class FixedPointProblem(Protocol):
    """A model and an observed data set."""

    observed: Array  # (k, d)
    whitener: Array  # (d, r): takes a residual to a scale on which all directions count alike
    tolerance: float  # The whitened residual that counts as none.
    shared: bool  # Whether the outputs share one map.

    def evaluate(self, theta: Array) -> Fit:
        """Move θ to where it is allowed, and compare its statistics on all the observed inputs."""

    def simulate_near(
        self, theta: Array, n: int, rng: np.random.Generator, *, centred: bool
    ) -> tuple[Array, Array]:
        """Do step 2b: return ``(n, k, p)`` draws and ``(n, k, d)`` statistics.

        If ``centred``, each is less that of θ itself, on the same inputs.
        """


class Round(NamedTuple):
    """An iteration's result. The map takes the observed statistics to ``theta``."""

    map: LinearMap
    theta: Array
    converged: bool


def iterate(
    problem: FixedPointProblem, start: Array, n_draws: int, seed: SeedSequence, *, literal: bool
) -> Iterator[Round]:
    """Yield rounds without end. Call it under `one_blas_thread`."""
    rounds = _literal_rounds if literal else _guarded_rounds
    for result in rounds(problem, problem.evaluate(start), n_draws, seed):
        yield result
    while True:  # A fixed point stays where it is, and so does a run that has overflowed.
        yield result


def _literal_rounds(
    problem: FixedPointProblem, fit: Fit, n_draws: int, seed: SeedSequence
) -> Iterator[Round]:
    result = Round(_standing_map(problem, fit), fit.theta, False)
    for index in range(2**62):
        rng = stream(seed, index)
        draws, statistics = problem.simulate_near(fit.theta, n_draws, rng, centred=False)
        if max(np.abs(draws).max(), np.abs(statistics).max()) > 1e100:
            yield result
            return
        linear_map = LinearMap.fit(statistics, draws, shared=problem.shared)
        fit = problem.evaluate(linear_map(problem.observed))
        result = Round(linear_map, fit.theta, _size(problem, fit.residual) <= problem.tolerance)
        yield result


def _standing_map(problem: FixedPointProblem, fit: Fit) -> LinearMap:
    coef = np.zeros((fit.theta.shape[1], problem.observed.shape[1]))
    return LinearMap(coef, problem.observed, fit.theta)


def _guarded_rounds(
    problem: FixedPointProblem, fit: Fit, n_draws: int, seed: SeedSequence
) -> Iterator[Round]:
    secants: collections.deque[tuple[Array, Array]] = collections.deque(maxlen=_MEMORY)
    for index in range(2**62):
        rng = stream(seed, index)
        offsets, changes = problem.simulate_near(fit.theta, n_draws, rng, centred=True)
        view = _reachable(problem, offsets, changes)
        coef = _regress(offsets, changes, view, problem.shared)
        fit = _advance(problem, fit, coef, view, secants)
        left = float(np.linalg.norm(fit.residual @ view))
        converged = left <= problem.tolerance + _SHARE_OF_MISFIT * _size(problem, fit.residual)
        yield Round(LinearMap(coef, problem.observed, fit.theta), fit.theta, converged)
        if converged:
            return


def _reachable(problem: FixedPointProblem, offsets: Array, changes: Array) -> Array:
    """Return the whitener, cut to the directions that θ can move, if the draws can tell."""
    (n, k, p), whitener = offsets.shape, problem.whitener
    if k > 1 or whitener.shape[1] <= p or n < 2 * p + 10:
        return whitener
    slopes = np.linalg.lstsq(offsets[:, 0], changes[:, 0] @ whitener)[0]
    directions, strengths, _ = np.linalg.svd(slopes.T, full_matrices=False)
    return whitener @ directions if strengths[-1] > 1e-12 * strengths[0] else whitener


def _regress(offsets: Array, changes: Array, view: Array, shared: bool) -> Array:
    """Solve equation 4 through the origin, where centring has put the current θ."""
    X, T = _rows(changes @ view, shared), _rows(offsets, shared)
    coef = np.zeros((T.shape[1], X.shape[1]))
    if X.any():
        moments = Moments(X.shape[1], T.shape[1]).update(X, T).update(-X, -T)
        coef = moments.solve(ridge=_RIDGE * np.vdot(X, X) / X.shape[1])[0]
    n_blocks = 1 if shared else offsets.shape[1]
    return (coef.reshape(len(coef), n_blocks, view.shape[1]) @ view.T).reshape(len(coef), -1)


def _advance(
    problem: FixedPointProblem,
    fit: Fit,
    coef: Array,
    view: Array,
    secants: collections.deque[tuple[Array, Array]],
) -> Fit:
    """Take the accelerated step, or else the longest part of the map's own step that helps."""
    plain = _apply(coef, fit.residual)
    steps = [plain / 2**halvings for halvings in range(_HALVINGS)]
    if secants:
        moves, effects = map(np.array, zip(*secants, strict=True))
        basis = (effects @ view).reshape(len(effects), -1).T
        lengths = np.linalg.norm(basis, axis=0) + 1e-300
        target = (fit.residual @ view).ravel()
        weights = np.linalg.lstsq(basis / lengths, target, rcond=1e-7)[0] / lengths
        rest = fit.residual - np.tensordot(weights, effects, 1)
        accelerated = np.tensordot(weights, moves, 1) + _apply(coef, rest)
        steps[:0] = [accelerated]
    for attempt, step in enumerate(steps):
        trial = problem.evaluate(fit.theta + step)
        if _improves(problem, fit, trial):
            if attempt:  # The earlier steps misled, so s is too curved for them to be of use here.
                secants.clear()
            secants.append((trial.theta - fit.theta, fit.residual - trial.residual))
            return trial
    secants.clear()
    return fit


def _improves(problem: FixedPointProblem, fit: Fit, trial: Fit) -> bool:
    if abs(trial.loss - fit.loss) > _ROUNDING * abs(fit.loss):
        return trial.loss < fit.loss
    # A loss is flat at its minimum, so only the residual can judge the last digits.
    return _size(problem, trial.residual) < _size(problem, fit.residual)


def _size(problem: FixedPointProblem, residual: Array) -> float:
    return float(np.linalg.norm(residual @ problem.whitener))


def _rows(values: Array, shared: bool) -> Array:
    n, k, width = values.shape
    return values.reshape(n * k, width) if shared else values.reshape(n, k * width)


def _apply(coef: Array, residual: Array) -> Array:
    return (residual.reshape(-1, coef.shape[1]) @ coef.T).reshape(len(residual), -1)
