"""A prior's log density as plain arrays, which is quick to evaluate and can be saved."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import xlogy

from fastmeta._inference.model.dependent import Dependent, Unsaved
from fastmeta._inference.model.elliptical import parameters_of
from fastmeta._inference.model.factors import Factor
from fastmeta._inference.model.prior import Prior
from fastmeta._inference.model.smoothed import Smoothed
from fastmeta._inference.model.support import Support
from fastmeta._typing import Array

NOTHING = -1e200  # Stands for the logarithm of zero, where infinities cannot be interpolated.


@dataclass(frozen=True)
class Tabulated:
    """One parameter, linear between knots that are dense in the bulk and near the bounds."""

    knots: Array
    values: Array

    @classmethod
    def of(cls, factor: Factor, draws: Array) -> list["Tabulated"]:
        """Tabulate each column of a SciPy distribution around ``(n, k)`` of its draws."""
        law, ends = factor.distribution, factor.support.bounds.T
        knots = [_knots(*own, factor.discrete) for own in zip(draws.T, ends, strict=True)]
        table = np.column_stack([np.resize(own, max(map(len, knots))) for own in knots])
        with warnings.catch_warnings(action="ignore"):  # The far tails overflow.
            logs = (law.logpmf if factor.discrete else law.logpdf)(
                table if factor.width > 1 else knots[0]
            )
        pieces = []
        for own, values in zip(knots, logs.reshape(table.shape).T, strict=True):
            known = np.flatnonzero(values[: len(own)] < np.inf)
            pieces.append(cls(own[known], np.maximum(values[known], NOTHING)))
        return pieces

    def __call__(self, theta: Array) -> Array:
        """Evaluate at ``(n, 1)`` values."""
        return np.interp(theta[:, 0], self.knots, self.values)


def _knots(draws: Array, ends: Array, discrete: bool) -> Array:
    low, middle, high = np.quantile(draws, [0.1, 0.5, 0.9])
    scale = (high - low) or 1.0
    steps = np.geomspace(1e-14, 1e6, 1200)  # Away from a bound, where a density may be singular.
    around = middle + scale * np.sinh(np.linspace(-14, 14, 2801))
    knots = np.concatenate([draws, around, ends[0] + scale * steps, ends[1] - scale * steps, ends])
    if discrete:
        knots = np.rint(knots)[:, None] + [-1, 0, 1]
    return np.unique(knots[np.isfinite(knots)].clip(*ends))


@dataclass(frozen=True)
class Elliptical:
    """A multivariate Student law, which is normal if ``dof`` is infinite."""

    centre: Array
    whitener: Array
    dof: float

    @classmethod
    def of(cls, centre: Array, shape: Array, dof: float) -> "Elliptical":
        """Factor the shape matrix, on a scale where units do not matter."""
        scale = np.sqrt(shape.diagonal())
        spectrum, axes = np.linalg.eigh(shape / np.outer(scale, scale))
        whitener = axes / np.sqrt(np.maximum(spectrum, 1e-15)) / scale[:, None]
        return cls(np.array(centre, float), whitener, float(dof))

    def __call__(self, theta: Array) -> Array:
        """Evaluate at ``(n, k)`` values."""
        squares = np.square((theta - self.centre) @ self.whitener).sum(axis=1)
        if self.dof == np.inf:
            return -squares / 2
        return -(self.dof + len(self.centre)) / 2 * np.log1p(squares / self.dof)


@dataclass(frozen=True)
class Dirichlet:
    """Shares that sum to one."""

    alpha: Array

    def __call__(self, theta: Array) -> Array:
        """Evaluate at ``(n, k)`` values."""
        return xlogy(self.alpha - 1, np.maximum(theta, 1e-300)).sum(axis=1)


@dataclass(frozen=True)
class Wall:
    """Nothing outside a support. A new prior needs it, since the old one's support stays."""

    support: Support

    def __call__(self, theta: Array) -> Array:
        """Evaluate at ``(n, k)`` values."""
        return np.where(self.support.contains(theta), 0, NOTHING)


Piece = Wall | Tabulated | Elliptical | Dirichlet | Smoothed | Dependent | Unsaved


@dataclass(frozen=True)
class PriorDensity:
    """A sum of pieces, up to a constant and within the support. Uniform factors need none."""

    pieces: tuple[Piece, ...]
    columns: Array  # (pieces, p): each row marks the parameters of one

    @classmethod
    def of(cls, prior: Prior, rng: np.random.Generator) -> "PriorDensity":
        """Convert each factor."""
        pieces: list[Piece] = []
        columns = []
        every = np.arange(len(prior.names))
        for factor, own in prior.factors:
            parts = _pieces(factor, rng)
            pieces += parts
            columns += [np.isin(every, x) for x in (own if len(parts) > 1 else [own] * len(parts))]
        columns += [np.ones(len(every), bool) for _ in prior.dependents]
        return cls((*pieces, *prior.dependents), np.array(columns, bool).reshape(-1, len(every)))

    @property
    def functions(self) -> list[Dependent | Unsaved]:
        """The pieces that are a user's code, each after those that it takes."""
        return [piece for piece in self.pieces if isinstance(piece, Dependent | Unsaved)]

    def with_functions_of(self, prior: Prior) -> "PriorDensity":
        """Give a density from a file the functions that it could not hold, if they are its own."""
        saved = [piece for piece in self.pieces if isinstance(piece, Unsaved)]
        same = len(saved) == len(prior.dependents) and all(
            np.allclose(own(old.example), old.values)
            for own, old in zip(prior.dependents, saved, strict=True)
        )
        if not same:
            raise ValueError("The functions in the model's prior are not those of the file's own.")
        own = iter(prior.dependents)
        pieces = (next(own) if isinstance(piece, Unsaved) else piece for piece in self.pieces)
        return PriorDensity(tuple(pieces), self.columns)

    def __call__(self, theta: Array) -> Array:
        """Evaluate at ``(n, p)`` parameters."""
        total = np.zeros(len(theta))
        for piece, columns in zip(self.pieces, self.columns, strict=True) if len(theta) else ():
            total += piece(theta[:, columns])
        return np.where(total > 1e-100 * NOTHING, total, -np.inf)


def _pieces(factor: Factor | Smoothed, rng: np.random.Generator) -> list[Piece]:
    """Return no piece, one for all of the factor's columns, or one for each."""
    if isinstance(factor, Smoothed):  # The prior's support holds its constraint.
        return [replace(factor, support=replace(factor.support, constraint=None))]
    if (law := factor.distribution) is None:
        return []
    if factor.sums_to_one:
        return [Dirichlet(np.array(law.alpha, float))]
    if hasattr(law, "support"):
        return [*Tabulated.of(factor, factor.sample(1000, rng))]
    return [Elliptical.of(*parameters_of(law))]
