"""A prior's log density as plain arrays, which is quick to evaluate and can be saved."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from fastmeta._inference.prior.dependent import Dependent, Unsaved
from fastmeta._inference.prior.factors import Factor
from fastmeta._inference.prior.prior import Prior
from fastmeta._inference.prior.smoothed import Smoothed
from fastmeta._kernels.compile import Array

NOTHING = -1e200  # Stands for the logarithm of zero, where infinities cannot be interpolated.


@dataclass(frozen=True)
class Tabulated:
    """One parameter, linear between knots that are dense in the bulk and near the bounds."""

    knots: Array
    values: Array

    @classmethod
    def of(cls, factor: Factor, draws: Array) -> "Tabulated":
        """Tabulate a SciPy distribution around ``(n,)`` of its draws."""
        law, (low, middle, high) = factor.distribution, np.quantile(draws, [0.1, 0.5, 0.9])
        scale, steps = (high - low) or 1.0, np.geomspace(1e-14, 1e6, 1200)
        around = middle + scale * np.sinh(np.linspace(-14, 14, 2801))
        ends = factor.low + scale * steps, factor.high - scale * steps, [factor.low, factor.high]
        knots = np.concatenate([draws, around, *ends])
        if factor.discrete:
            knots = np.rint(knots)[:, None] + [-1, 0, 1]
        knots = np.unique(knots[np.isfinite(knots)].clip(factor.low, factor.high))
        with warnings.catch_warnings(action="ignore"):  # The far tails overflow.
            values = (law.logpmf if factor.discrete else law.logpdf)(knots)
        known = values < np.inf
        return cls(knots[known], np.maximum(values[known], NOTHING))

    def __call__(self, theta: Array) -> Array:
        """Evaluate at ``(n, 1)`` values."""
        return np.interp(theta[:, 0], self.knots, self.values)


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


Piece = Tabulated | Elliptical | Dirichlet | Smoothed | Dependent | Unsaved


@dataclass(frozen=True)
class PriorDensity:
    """A sum of pieces, up to a constant and within the support. Uniform factors need none."""

    pieces: tuple[Piece, ...]
    columns: Array  # (pieces, p): each row marks the parameters of one

    @classmethod
    def of(cls, prior: Prior, rng: np.random.Generator) -> "PriorDensity":
        """Convert each factor."""
        pieces, columns, every = [], [], np.arange(len(prior.names))
        for factor, own in prior.factors:
            if isinstance(factor, Smoothed) or factor.distribution is not None:
                pieces.append(factor if isinstance(factor, Smoothed) else _piece(factor, rng))
                columns.append(np.isin(every, own))
        columns += [every >= 0] * len(prior.dependents)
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


def _piece(factor: Factor, rng: np.random.Generator) -> Piece:
    law = factor.distribution
    if factor.sums_to_one:
        return Dirichlet(np.array(law.alpha, float))
    if hasattr(law, "support"):
        return Tabulated.of(factor, factor.sample(1000, rng)[:, 0])
    if hasattr(law, "df"):
        return Elliptical.of(law.loc, law.shape, law.df)
    return Elliptical.of(law.mean, law.cov, np.inf)
