"""How the held-out errors of like estimates go together: their joint ranks, smoothed."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import ndtri

from fastmeta._inference.amortised.error_shapes import ROWS_PER_CELL
from fastmeta._inference.amortised.regression.gate import Cells, Gate
from fastmeta._typing import Array

# Tables of quantiles are too coarse for a thinner ridge than this, in variance. Nets have those.
_THINNEST = 0.003
_LEAST_ROWS = 30  # A cell with fewer borrows rows from all over.
_PAIRS_PER_CHUNK = 1 << 20


class _Smooth(NamedTuple):
    scores: Array  # (m, p): the ranks as normal scores
    correlations: Array  # (k, p, p)
    factors: Array  # (k, p, p)


@dataclass(frozen=True)
class Copula:
    """A draw is ``memory`` times a stored row's normal scores, plus noise with their correlation.

    At 0 that is a Gaussian copula. Only older files have another memory, or a ``view``.
    """

    gate: Gate
    ranks: Array  # (m, p): cell c has the rows starts[c]:starts[c + 1], ranked among themselves
    starts: Array  # (k + 1,)
    view: Array | None  # (2p, g): if given, the gate sees these combinations of the estimates

    @classmethod
    def fit(cls, location: Array, log_scale: Array, errors: Array, rng: Generator) -> "Copula":
        """Rank ``(n, p)`` standardised errors among those of like estimates."""
        places = _places(location, log_scale, None)
        gate = Gate.fit(places, len(places) // ROWS_PER_CELL, rng)
        rows, starts = gate.members(gate(places))
        groups = np.split(errors[rows], starts[1:-1])
        groups = [own if len(own) >= _LEAST_ROWS else errors[:ROWS_PER_CELL] for own in groups]
        ranks = [group.argsort(axis=0).argsort(axis=0).astype(np.int32) for group in groups]
        return cls(gate, np.concatenate(ranks), np.cumsum([0, *map(len, groups)]), None)

    def cells(self, location: Array, log_scale: Array) -> Cells:
        """Place ``(n, p)`` estimates."""
        return self.gate(_places(location, log_scale, self.view))

    @functools.cached_property
    def _smooth(self) -> _Smooth:
        counts, p = np.diff(self.starts), self.ranks.shape[1]
        scores = ndtri((self.ranks + 0.5) / counts.repeat(counts)[:, None])
        own = np.array([_correlation(g.T @ g) for g in np.split(scores, self.starts[1:-1])])
        # Each cell leans on the others, and all on independence, by as much as looks like noise.
        pooled = np.average(own, axis=0, weights=counts)
        n_rows = counts.sum() / min(len(counts), 3)
        common = _shrunk(pooled[None], np.eye(p), np.array([n_rows]))[0]
        spectra, axes = np.linalg.eigh(
            _shrunk(own, common, counts) if len(own) > 1 else common[None]
        )
        correlations = _correlation(axes * np.maximum(spectra, _THINNEST)[:, None] @ axes.mT)
        return _Smooth(scores, correlations, np.linalg.cholesky(correlations))

    def sample(self, cells: Cells, memory: float | None, rng: np.random.Generator) -> Array:
        """Draw p standard normal scores for each row of ``cells``.

        With no ``memory``, as in files of version 1, a draw stays within a stored row's ranks.
        """
        n = len(cells.unit)
        choice = (rng.random((n, 1)) > cells.weight.cumsum(axis=1)[:, :-1]).sum(axis=1)
        cell = np.maximum(cells.unit[np.arange(n), choice], 0)
        first, last = self.starts[cell], self.starts[cell + 1]
        rows, shape = rng.integers(first, last), (n, self.ranks.shape[1])
        if memory is None:
            ranks = self.ranks[rows] + rng.uniform(1e-9, 1 - 1e-9, shape)
            return ndtri(ranks / (last - first)[:, None])
        noise, order = rng.standard_normal(shape), cell.argsort(kind="stable")
        used, starts = np.unique(cell[order], return_index=True)
        for each, own in zip(used, np.split(order, starts[1:]), strict=True):
            noise[own] = noise[own] @ self._smooth.factors[each].T
        return memory * self._smooth.scores[rows] + np.sqrt(1 - memory**2) * noise

    def log_density(self, cells: Cells, scores: Array, columns: Array, memory: float) -> Array:
        """Give ``(n, m, p)`` normal scores the joint log density of some columns, for n cells."""
        out = np.full(scores.shape[:2], -np.inf)
        for cell in np.unique(cells.unit[cells.weight > 0]):
            weights = (cells.weight * (cells.unit == cell)).sum(axis=1)
            own = weights > 0
            white, height = self._whitened(cell, scores[own].reshape(-1, len(columns)), columns)
            centres = self._whitened(cell, self._rows(cell), columns)[0]
            logs = (height + _log_kernels(white, centres, memory)).reshape(own.sum(), -1)
            out[own] = np.logaddexp(out[own], np.log(weights[own, None]) + logs)
        return out

    def _rows(self, cell: int) -> Array:
        return self._smooth.scores[self.starts[cell] : self.starts[cell + 1]]

    def _whitened(self, cell: int, scores: Array, columns: Array) -> tuple[Array, float]:
        factor = np.linalg.cholesky(self._smooth.correlations[cell][np.ix_(columns, columns)])
        height = -np.log(np.sqrt(2 * np.pi) * factor.diagonal()).sum()
        return scores[:, columns] @ np.linalg.inv(factor).T, height


def _places(location: Array, log_scale: Array, view: Array | None) -> Array:
    places = np.hstack([location, log_scale])
    return places if view is None else np.einsum("nf,fg->ng", places, view, order="C")


def _correlation(products: Array) -> Array:
    scale = np.sqrt(products.diagonal(0, -2, -1))
    return products / scale[..., None] / scale[..., None, :]


def _shrunk(own: Array, target: Array, counts: Array) -> Array:
    """Pull ``(k, p, p)`` correlations, each of so many rows, to a target, as James and Stein do."""
    p = len(target)
    unit = np.linalg.inv(np.linalg.cholesky(target + _THINNEST * np.eye(p)))
    observed = np.square(unit @ (own - target) @ unit.T).sum(axis=(1, 2))
    noise = p * (p - 1) / counts
    kept = np.maximum(1 - noise / (observed + 1e-12), 0) / 2
    kept += max(1 - noise.sum() / (observed.sum() + 1e-12), 0) / 2
    return target + kept[:, None, None] * (own - target)


def _log_kernels(points: Array, centres: Array, memory: float) -> Array:
    """Average the kernels at white points."""
    squares, variance = np.square(points).sum(axis=1), 1 - memory**2
    out = -squares / (2 * variance) - points.shape[1] * np.log(variance) / 2
    step, pulls = max(1, _PAIRS_PER_CHUNK // len(centres)), memory / variance * centres
    costs = memory / 2 * (pulls * centres).sum(axis=1)
    for first in range(0, len(points) if memory else 0, step):
        logs = points[first : first + step] @ pulls.T - costs
        top = logs.max(axis=1)
        logs -= top[:, None]
        out[first : first + step] += top + np.log(np.exp(logs.clip(min=-50), out=logs).mean(axis=1))
    return out
