"""Small steps that many fits share. Each takes an array with a row for each simulation."""

from collections.abc import Callable

import numpy as np

from fastmeta._typing import Array


def standardised(columns: Array) -> Array:
    """Give each column mean 0 and sd 1."""
    centred = columns - columns.mean(axis=0)
    centred /= np.abs(centred).max(axis=0) + 1e-300  # So that squares cannot overflow.
    return centred / (np.sqrt(np.square(centred).mean(axis=0)) + 1e-100)


def residuals_from(basis: Array, columns: Array) -> Array:
    """Return what a regression on an orthonormal ``basis`` leaves of the columns."""
    return columns - basis @ (basis.T @ columns)


def whitener(centred: Array, least_share: float) -> Array:
    """Return the map onto unit principal components with over this share of the top variance."""
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    kept = variances > least_share * variances.max(initial=0)
    return axes[:, kept] / np.sqrt(variances[kept])


def spaced_rows(table: Array, most: int) -> Array:
    """Take evenly spaced rows, ``most`` or fewer."""
    return table[:: -(-len(table) // most)]


def evidence_for(gains: Array) -> float:
    """Return the mean of ``(n,)`` paired gains, in standard errors."""
    return float(gains.mean() / (gains.std() / np.sqrt(len(gains)) + 1e-12))


class ForwardSelection:
    """A regression of one target that takes in d features one by one, from covariances alone.

    ``covariances_with(j)`` gives those of all the features with feature j, and ``links`` those
    with the target. A feature adds nothing once under ``resolution`` of its variance is left.
    """

    def __init__(
        self,
        covariances_with: Callable[[int], Array],
        variances: Array,
        links: Array,
        resolution: float,
    ) -> None:
        self._covariances_with, self._resolution = covariances_with, resolution
        # Both are of what the chosen features leave of each feature.
        self._variances, self._links = variances, links
        self._cholesky = np.empty((0, len(links)))
        self.chosen: list[int] = []
        self.explained = 0.0  # Of the target's variance.

    def gains(self) -> Array:
        """Return the variance of the target that each feature would explain, if it came next."""
        gains = self._links**2 / np.maximum(self._variances, self._resolution)
        return np.where(self._variances > self._resolution, gains, 0)

    def start_with(self, features: Array) -> None:
        """Take in the first features together, which is quicker than one by one."""
        covariances = np.array([self._covariances_with(feature) for feature in features])
        factor = np.linalg.cholesky(covariances[:, features])
        solved = np.linalg.solve(factor, np.column_stack([covariances, self._links[features]]))
        self._cholesky, slopes = solved[:, :-1], solved[:, -1]
        self._links = self._links - slopes @ self._cholesky
        self._variances = self._variances - np.square(self._cholesky).sum(axis=0)
        self.chosen = list(features)
        self.explained = float(slopes @ slopes)

    def add(self, feature: int) -> None:
        """Take in a feature."""
        sd = np.sqrt(self._variances[feature])
        row = (self._covariances_with(feature) - self._cholesky[:, feature] @ self._cholesky) / sd
        slope = self._links[feature] / sd
        self._links = self._links - slope * row
        self._variances = self._variances - row**2
        self._cholesky = np.vstack([self._cholesky, row])
        self.chosen.append(feature)
        self.explained += slope**2
