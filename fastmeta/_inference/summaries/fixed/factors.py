"""A Gaussian with a few factors, learned from rows with gaps and used to fill them."""

from dataclasses import dataclass

import numpy as np

from fastmeta._typing import Array

N_MAIN = 3  # The largest factors, whose remaining variance tells how much the gaps have cost.
_MAX_FACTORS = 24  # Filling a row takes time in the cube of this.
_EM_STEPS = 12  # A rough fit costs only precision, since simulations and data are filled alike.
_LEAST_NOISE = 1e-6  # A variance of scores. It keeps the loadings finite if values are collinear.


@dataclass(frozen=True)
class Factors:
    """The loadings are in units of the noise, with the largest last."""

    mean: Array  # (k,)
    loadings: Array  # (k, r)
    noise: float

    @classmethod
    def fit(cls, values: Array, gaps: Array, rng: np.random.Generator) -> "Factors":
        """Run stochastic EM on ``(n, k)`` values with a guess in each gap."""
        r = min(values.shape[1] - 1, _MAX_FACTORS)
        for _ in range(_EM_STEPS):
            spectrum, axes = np.linalg.eigh(np.atleast_2d(np.cov(values.T)))
            rest = len(spectrum) - r
            variance = max(spectrum[:rest].mean(), _LEAST_NOISE)
            loadings = axes[:, rest:] * np.sqrt(np.maximum(spectrum[rest:] / variance - 1, 0))
            own = cls(values.mean(axis=0), loadings, float(variance**0.5))
            # A draw given the rest is a free draw, corrected by what it fails to match.
            free = rng.normal(size=(len(gaps), r)) @ loadings.T + rng.normal(size=gaps.shape)
            values = own.fill(values - own.noise * free, gaps)[0] + own.noise * free
        return own

    def fill(self, values: Array, gaps: Array) -> tuple[Array, Array]:
        """Fill ``(n, k)`` values. Also give the variances left of the `N_MAIN` largest factors."""
        (k, r), seen = self.loadings.shape, 1.0 - gaps
        products = (self.loadings[:, :, None] * self.loadings[:, None]).reshape(k, r * r)
        precisions = (seen @ products).reshape(len(seen), r, r) + np.eye(r)
        pulls = (seen * (values - self.mean)) @ self.loadings
        main = np.eye(r)[::-1][:N_MAIN].T
        sides = np.concatenate([pulls[..., None], np.tile(main, (len(seen), 1, 1))], axis=2)
        solved = np.linalg.solve(precisions, sides)
        filled = np.where(gaps, self.mean + solved[..., 0] @ self.loadings.T, values)
        return filled, (solved[..., 1:] * main).sum(axis=1)
