"""The one rule that chooses among likelihoods, weighs them, and says how far to trust them.

Held-out simulations are put in groups. Each must then pick its own θ from those of its group, and
a likelihood scores the log probability that it gives to the right one. The true likelihood does
best. One that has lost information does worse, and so does one that finds what is not there.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, softmax

from fastmeta._inference.density.columns import evidence_for
from fastmeta._typing import Array

GROUP = 20  # The cost of a trial grows with this, and what it can resolve only with its logarithm.
_POWERS = np.append(0.9 ** np.arange(8), 0.4 * 0.7 ** np.arange(24))  # From 1 down to 1e-4.
_SHARE_OF_OUTLIERS = 0.01  # Of picks made at random, which bounds what one simulation can cost.
_LEAST_MISTAKES = 5  # With fewer, one fluke would pick the power.
_STEPS_OF_A_SHARE = 4  # Unequal shares are tried in quarters.
_FALSE_BIAS = 0.01  # The chance of finding a bias where there is none.
_SOME_EVIDENCE, CLEARLY = 1.0, 2.0  # Gains, in standard errors.
_PLAINLY_WORSE = 0.5  # Nats. Among very few tests, even such a gap may be within their noise.
_UNSOUND = 0.25  # A likelihood that earns less trust has the wrong shape, and is no equal.
_DIRECTIONS_OF_RIVALS = 3
_FEW_TESTS = 100  # With fewer, chance would often blunt a likelihood that was right.


def groups_of(white: Array, rng: np.random.Generator) -> Array:
    """Share ``(n, q)`` whitened points among ``(g, size)`` groups of rows, and drop the rest.

    Among many parameters a random rival lies too far off to be mistaken, so the points are halved
    along one direction after another. That looks at θ alone, and so favours no member of a group.
    """
    size = min(GROUP, len(white))
    cells = [rng.permutation(len(white))[: len(white) // size * size]]
    for direction in np.linalg.qr(rng.standard_normal((white.shape[1],) * 2)).Q[1:]:
        ordered = (cell[(white[cell] @ direction).argsort(kind="stable")] for cell in cells)
        halves = (np.split(cell, [len(cell) // size // 2 * size]) for cell in ordered)
        cells = [half for pair in halves for half in pair if len(half)]
    return rng.permutation(np.concatenate([*map(rng.permutation, cells)]).reshape(-1, size))


def rivals_around(points: Array, spread: Array, rng: np.random.Generator) -> Array:
    """Make up ``(n, size, q)`` rivals, where no simulation is close enough to another to be one.

    Each point and its rivals lie alike around a hidden centre. They differ along a few directions,
    by about one of the ``(m, q)`` offsets in ``spread`` if those were as few.
    """
    n, q = points.shape
    directions = spread[rng.integers(len(spread), size=(n, _DIRECTIONS_OF_RIVALS))] / np.sqrt(q)
    steps = rng.standard_normal((n, GROUP, _DIRECTIONS_OF_RIVALS)) @ directions
    return points[:, None] + steps - steps[:, :1]


class Trial(NamedTuple):
    """Groups of held-out rows, and which of their members are tested.

    Leaving members untested for their data alone biases nothing, as their θ remain rivals.
    """

    groups: Array  # (g, size)
    tested: Array  # (g, size)

    @property
    def rivals(self) -> Array:
        """The ``(n, size)`` rows whose θ each tested row must choose from. Its own is first."""
        return self.own_first(self.groups[:, None].repeat(self.groups.shape[1], axis=1))

    def own_first(self, table: Array) -> Array:
        """Arrange a ``(g, data, θ)`` table as the `rivals` are."""
        size = self.groups.shape[1]
        steps = np.arange(size)
        return table[:, steps[:, None], (steps[:, None] + steps) % size][self.tested]

    def first(self, n_groups: int) -> "Trial":
        """Keep some groups."""
        return Trial(self.groups[:n_groups], self.tested[:n_groups])


def log_scores(table: Array) -> Array:
    """Score each simulation, given its ``(n, size)`` log likelihoods at the rivals."""
    logs = np.maximum(table - table.max(axis=1, keepdims=True), -300)  # Underflow is slow.
    of_truth = logs[:, 0] - np.log(np.exp(logs).sum(axis=1))
    return np.logaddexp(of_truth, np.log(_SHARE_OF_OUTLIERS / table.shape[1]))


def errors_among_rivals(table: Array, points: Array) -> tuple[Array, Array]:
    """Weigh ``(n, size, q)`` rivals. Return each own θ less their mean, and their covariance."""
    weights = softmax(table, axis=1)[..., None]
    gaps = points - (weights * points).sum(axis=1, keepdims=True)
    flat = (gaps * np.sqrt(weights)).reshape(-1, points.shape[2])
    return gaps[:, 0], flat.T @ flat / len(table)


def is_biased(table: Array, points: Array) -> bool:
    """Tell whether those errors have a mean other than 0."""
    errors = errors_among_rivals(table, points)[0]
    total, squares = errors.sum(axis=0), errors.T @ errors
    return bool(total @ np.linalg.pinv(squares) @ total > chdtri(len(total), _FALSE_BIAS))


def earned_trust(table: Array) -> float:
    """Return the best power of one likelihood: 1, unless less does clearly better."""
    if np.count_nonzero(table.argmax(axis=1)) < _LEAST_MISTAKES:
        return 1.0
    scores = np.array([log_scores(power * table) for power in _POWERS])
    best = scores.mean(axis=1).argmax()
    least = CLEARLY if len(table) < _FEW_TESTS else _SOME_EVIDENCE
    return float(_POWERS[best]) if evidence_for(scores[best] - scores[0]) > least else 1.0


def weigh(tables: list[Array]) -> tuple[Array, Array]:
    """Return each likelihood's share of the pool, and the trust that it earns alone.

    Those that do about as well as the best share equally, which averages their errors out, unless
    other shares do clearly better. The first gets the benefit of more doubt.
    """
    trusts = np.array([earned_trust(table) for table in tables])
    trusted = np.array(tables) * trusts[:, None, None]

    def score(shares: Array) -> Array:
        return log_scores(np.tensordot(shares, trusted, 1))

    alone = [log_scores(table) for table in trusted]
    best = max(alone, key=np.mean)
    limits = [CLEARLY] + [_SOME_EVIDENCE] * (len(alone) - 1)
    gaps = best - np.array(alone)
    is_close = np.less([*map(evidence_for, gaps)], limits) & (gaps.mean(axis=1) < _PLAINLY_WORSE)
    is_best = ~gaps.any(axis=1)
    is_equal = is_close & ((trusts >= _UNSOUND) | is_best)
    equal = is_equal / is_equal.sum()
    picks = itertools.combinations_with_replacement(np.eye(len(tables)), _STEPS_OF_A_SHARE)
    unequal = max((np.mean(pick, axis=0) for pick in picks), key=lambda x: score(x).mean())
    return unequal if evidence_for(score(unequal) - score(equal)) > CLEARLY else equal, trusts
