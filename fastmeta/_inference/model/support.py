"""Where a prior has mass, and how to bring a point back there."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastmeta._inference.model.bisection import bisect
from fastmeta._inference.model.gaps import close_up, closings_of, fold, out_of_gaps
from fastmeta._inference.model.marginal_constraint import MarginalConstraint
from fastmeta._kernels.competitive.nearest import nearest_unit
from fastmeta._kernels.simulation.user_loops import accept_rows, is_compiled, link
from fastmeta._runs.pickling import reduce_by_value
from fastmeta._typing import Array

_MAX_ANCHORS = 2048  # Files hold them, and each projected point searches them all.
_BISECTIONS = 10  # A projected point is off the edge by under 0.1% of its distance to the anchor.


class Constraint:
    """A user's test of one θ, applied to many."""

    def __init__(self, function: Callable[[Array], Any]) -> None:
        self.function = function
        self._loop: Callable[..., None] | None = None

    def __call__(self, theta: Array) -> Array:
        """Return which rows of ``(n, p)`` parameters pass."""
        if len(theta) <= 1 or not is_compiled(self.function):
            return np.fromiter(map(self._verdict, theta.copy()), bool, len(theta))
        theta, out = np.require(theta, float, ["C", "W"]), np.empty(len(theta), bool)
        if self._loop is None:
            self._verdict(theta[0].copy())  # Compiles it, and checks what it returns.
            self._loop = link(accept_rows, [(self.function, (theta[0],))], theta, out)
        self._loop(theta, out)
        return out

    def _verdict(self, theta: Array) -> bool:
        verdict = self.function(theta)
        if not isinstance(verdict, bool | np.bool_) and (np.ndim(verdict) or verdict not in (0, 1)):
            raise TypeError(f"constraint must return True or False, but returned {verdict!r}.")
        return bool(verdict)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_by_value(Constraint, self.function)


@dataclass(frozen=True)
class AllOf:
    """Tests of ``(n, p)`` parameters, each with its columns. Each sees only what passed before."""

    tests: tuple[tuple[Callable[[Array], Array], list[int]], ...]

    def __call__(self, theta: Array) -> Array:
        """Return which rows pass."""
        passes = np.ones(len(theta), bool)
        for test, columns in self.tests:
            passes[passes] = test(theta[passes].take(columns, axis=1))
        return passes


@dataclass(frozen=True)
class Support:
    """A box, cut down by whole-number parameters, gaps, shares that sum to one and a constraint."""

    low: Array  # (p,)
    high: Array  # (p,)
    discrete: Array  # (p,)
    simplexes: Array  # (s, p): each row marks parameters that sum to one
    constraint: Callable[[Array], Array] | None
    anchors: Array  # (a, p): accepted draws
    gaps: Array = field(default_factory=lambda: np.empty((0, 3)))  # (g, 3): a parameter, two ends

    @classmethod
    def join(cls, parts: Sequence["Support"]) -> "Support":
        """Put the supports of separate parameters side by side, with no constraint."""
        low, high, discrete = map(
            np.concatenate, zip(*((x.low, x.high, x.discrete) for x in parts), strict=True)
        )
        p, start = len(low), 0
        simplexes, gaps = [], []
        for part in parts:
            simplexes.append(np.pad(part.simplexes, ((0, 0), (start, p - start - len(part.low)))))
            gaps.append(part.gaps + np.array([start, 0, 0]))
            start += len(part.low)
        return cls(
            low, high, discrete, np.vstack(simplexes), None, np.empty((0, p)), np.vstack(gaps)
        )

    def of(self, columns: list[int], draws: Array | None = None) -> "Support":
        """Select parameters. Their constraint admits the anchors, and any ``(n, p)`` draws."""
        constraint = self.constraint
        if constraint and columns != list(range(len(self.low))):
            accepted = self.anchors if draws is None else np.vstack([draws, self.anchors])
            constraint = MarginalConstraint.of(constraint, columns, accepted, self.simplexes)
        low, high = self.bounds[:, columns]
        shares = self.simplexes[:, columns]
        shares = shares[shares.sum(axis=1) == self.simplexes.sum(axis=1)]
        gaps = [(i, *gap) for i, j in enumerate(columns) for gap in self.gaps_of.get(j, ())]
        discrete, anchors = self.discrete[columns], self.anchors[:, columns]
        return Support(low, high, discrete, shares, constraint, anchors, np.reshape(gaps, (-1, 3)))

    @property
    def free(self) -> Array:
        """Mark all but one share of each simplex, which the others fix."""
        free = np.ones(len(self.low), bool)
        free[self.simplexes.argmax(axis=1)] = False
        return free

    @property
    def bounds(self) -> Array:
        """The box, of shape (2, p)."""
        return np.array([self.low, self.high])

    @functools.cached_property
    def gaps_of(self) -> dict[int, Array]:
        """The ``(g, 2)`` gaps of each parameter that has some."""
        owners = self.gaps[:, 0].astype(int)
        return {j: self.gaps[owners == j, 1:] for j in sorted(set(owners.tolist()))}

    @functools.cached_property
    def closings(self) -> Array:
        """How `coordinates` closes the gaps up, as `close_up` takes it."""
        parts = (
            np.insert(closings_of(gaps, self.low[j], self.high[j], self.discrete[j]), 0, j, 1)
            for j, gaps in self.gaps_of.items()
        )
        return np.vstack([np.empty((0, 3)), *parts])

    def coordinates(self, theta: Array, rng: np.random.Generator | None = None) -> Array:
        """Drop the shares that the others fix, close gaps up, and spread whole numbers out.

        In these q coordinates every prior has an ordinary density.
        """
        theta = close_up(theta, self.closings)
        if rng is not None and self.discrete.any():
            theta = theta + self.discrete * rng.uniform(-0.5, 0.5, theta.shape)
        return theta[:, self.free]

    def parameters(self, coordinates: Array) -> Array:
        """Undo `coordinates`."""
        theta = np.zeros((len(coordinates), len(self.low)))
        theta[:, self.free] = coordinates
        theta[:, self.discrete] = np.rint(theta[:, self.discrete]) + 0.0
        theta = close_up(theta, self.closings, undo=True)
        for shares in self.simplexes:
            theta[:, shares.argmax()] = 1 - theta[:, shares].sum(axis=1)
        return theta

    def contains(self, theta: Array) -> Array:
        """Tell which of any ``(n, p)`` points lie in the support."""
        inside = np.isfinite(theta) & (self.low <= theta) & (theta <= self.high)
        inside[:, self.discrete] &= np.rint(theta[:, self.discrete]) == theta[:, self.discrete]
        rows = np.asarray((inside & (self._out_of_gaps(theta) == theta)).all(axis=1))
        for shares in self.simplexes:
            rows[rows] = np.abs(theta[rows][:, shares].sum(axis=1) - 1) < 1e-6
        if self.constraint:
            rows[rows] = self.constraint(theta[rows])
        return rows

    def including(self, draws: Array) -> "Support":
        """Take accepted ``(n, p)`` draws as the anchors, and widen the box to hold them."""
        return replace(
            self,
            low=np.minimum(self.low, draws.min(axis=0)),
            high=np.maximum(self.high, draws.max(axis=0)),
            anchors=draws[:_MAX_ANCHORS].copy(),
        )

    def allows(self, theta: Array) -> Array:
        """Return which of ``(n, p)`` points in the box meet the constraint."""
        return self.constraint(theta) if self.constraint else np.ones(len(theta), bool)

    def reflect(self, theta: Array) -> Array:
        """Mirror what overshoots a bound or enters a gap, so that draws do not pile up on it."""
        overshoot = theta - theta.clip(self.low, self.high)
        mirrored = theta - np.where(self.discrete, 1, 2) * overshoot
        for j, gaps in self.gaps_of.items():
            if not self.discrete[j]:
                mirrored[:, j] = fold(theta[:, j], gaps, self.low[j], self.high[j])
        return mirrored

    def clip(self, theta: Array, *, whole: bool) -> Array:
        """Hold each value to its range. A draw must be ``whole``: possible, not just between."""
        theta = np.minimum(np.maximum(theta, self.low), self.high)
        if whole:
            theta = self._out_of_gaps(theta)
            return np.where(self.discrete, np.rint(theta), theta)
        return theta

    def _out_of_gaps(self, theta: Array) -> Array:
        theta = theta.copy() if self.gaps_of else theta
        for j, gaps in self.gaps_of.items():
            theta[..., j] = out_of_gaps(theta[..., j], gaps)
        return theta

    def snap(self, theta: Array, *, whole: bool) -> Array:
        """Enforce all but the constraint."""
        theta = self.clip(theta, whole=whole)
        for shares in self.simplexes if len(self.simplexes) else ():  # Even an empty loop is slow.
            positive = np.maximum(theta[:, shares], 1e-300)
            theta[:, shares] = positive / positive.sum(axis=1, keepdims=True)
        return theta

    def project(self, theta: Array, *, whole: bool) -> Array:
        """Move ``(n, p)`` points into the support, which need not be convex.

        A point that breaks the constraint moves towards the nearest anchor until it passes.
        """
        theta = self.snap(theta, whole=whole)
        if self.constraint and np.count_nonzero(broken := ~self.constraint(theta)):
            outside = theta[broken]
            scale = self.anchors.std(axis=0) + 1e-300
            inside = self.anchors[nearest_unit(outside / scale, self.anchors / scale)]
            snap = functools.partial(self.snap, whole=whole)
            theta[broken], _ = bisect(self.constraint, inside, outside, _BISECTIONS, snap)
        return theta
