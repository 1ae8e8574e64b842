"""The learned likelihood of the observed statistics, as a function of θ."""

from dataclasses import dataclass

import numpy as np

from fastmeta._inference.density.net import MixtureNet, single
from fastmeta._inference.model.cloud import Cloud, spread_of
from fastmeta._inference.model.support import Support
from fastmeta._inference.model.warp import Warp
from fastmeta._typing import Array

_MAX_CATEGORIES = 24
_MAX_PRODUCTS = 900
_UNSEEN = -8.0  # The log likelihood of a category that was never simulated, against the rest.
_REACH = 300.0  # A net sees residuals up to this. Past it they fall as a normal density does.
# As targets of a classifier, these are the log likelihoods of its two classes.
SUCCESS = np.array([[0.0, -30.0]])


@dataclass(frozen=True)
class Features:
    """How θ is shown to the base and to the nets. It takes the q coordinates, unspread."""

    plain: Warp
    warp: Warp
    whitener: Array  # (q, q)
    categories: Array  # (c, 2): a coordinate, and one of the few whole values that it takes
    islands: Array  # (m, q): the warped centres of far-apart modes, if there are several
    magnifier: Array  # (q, q): it whitens the offsets from those

    @classmethod
    def fit(cls, points: Array, cloud: Cloud, support: Support) -> "Features":
        """Standardise ``(n, q)`` points, both on their own scale and on a warped one."""
        q, centre, warp = points.shape[1], points.mean(axis=0), cloud.warp
        width = np.where(np.ptp(points, axis=0) > 0, np.abs(points - centre).max(axis=0), 1)
        sd = np.maximum(((points - centre) / width).std(axis=0), 1e-3)
        plain = Warp(np.zeros(q, bool), centre, width, np.zeros(q), sd)
        warped = warp(points)
        spread = np.where(np.ptp(points, axis=0) > 0, warped.std(axis=0), 1)
        mean = warp.mean + warp.sd * warped.mean(axis=0)
        warp = Warp(warp.bent, warp.centre, warp.width, mean, warp.sd * spread)
        whole = np.flatnonzero(support.discrete[support.free])
        values = {j: np.unique(points[:, j]) for j in whole}
        pairs = [(j, v) for j, seen in values.items() if len(seen) <= _MAX_CATEGORIES for v in seen]
        warped, constant = warp(points), np.diag(np.ptp(points, axis=0) == 0)
        labels = np.unique(cloud.mode_labels(points), return_inverse=True)[1]
        centres = np.array(
            [np.median(warped[labels == i], axis=0) for i in range(labels.max() + 1)]
        )
        whitener, magnifier = (
            np.linalg.inv(spread_of(offsets) + constant)
            for offsets in (warped, warped - centres[labels])
        )
        # Modes that differ only in a category are told apart by it, and need no closer look.
        fine = (np.abs(np.linalg.eigvals(np.linalg.solve(whitener, magnifier))) < 1e6).all()
        centres = centres[: len(centres) if len(centres) > 1 and fine else 0]
        return cls(plain, warp, whitener, np.array(pairs, float).reshape(-1, 2), centres, magnifier)

    def indicators(self, points: Array) -> Array:
        """Mark each point's categories, as ``(n, c)``."""
        return points[:, self.categories[:, 0].astype(int)] == self.categories[:, 1]

    def __call__(self, points: Array) -> tuple[Array, Array]:
        """Return the base's columns, which begin with a constant, and the nets' inputs."""
        plain, warped, bent = self.plain(points), self.warp(points), self.warp.bent
        indicators, local = self.indicators(points), np.empty((len(points), 0))
        if len(self.islands):  # Within a narrow mode the other columns hardly vary.
            offsets = (warped[:, None] - self.islands) @ self.magnifier
            nearest = np.square(offsets).sum(axis=2).argmin(axis=1)
            local = offsets[np.arange(len(points)), nearest]
            indicators = np.hstack([indicators, nearest[:, None] == np.arange(len(self.islands))])
        columns = np.hstack([np.ones((len(points), 1)), plain, warped[:, bent], local, indicators])
        inputs = warped @ self.whitener, plain[:, bent].clip(-4, 4), local, indicators
        return columns, np.hstack(inputs)

    def pairs(self) -> tuple[Array, int]:
        """List the ``(f, 2)`` products of columns open to the base, and count the linear ones."""
        n_smooth = (
            1 + len(self.whitener) * (1 + bool(len(self.islands))) + int(self.warp.bent.sum())
        )
        pairs = np.column_stack(
            np.triu_indices(n_smooth + len(self.categories) + len(self.islands))
        )
        pairs = pairs[pairs[:, 0] < n_smooth]
        if len(pairs) > _MAX_PRODUCTS:
            pairs = pairs[(pairs[:, 0] == 0) | (pairs[:, 0] == pairs[:, 1])]
        return pairs, n_smooth


@dataclass(frozen=True)
class Likelihood:
    """The base's residuals of the observed data, and their density by the nets, or else normal.

    ``success`` is the chance that a simulation succeeds, where that depends on θ. The density is
    raised to the power ``trust``, which is under 1 where it proved too confident.
    """

    features: Features
    pairs: Array  # (f, 2)
    coef: Array  # (f, d)
    nets: tuple[MixtureNet, ...]
    success: tuple[MixtureNet, ...]
    trust: float = 1.0

    def by_net(self, points: Array) -> Array:
        """Return each net's log likelihood of ``(n, q)`` points, up to a constant."""
        columns, inputs = self.features(points)
        residuals = (columns[:, self.pairs[:, 0]] * columns[:, self.pairs[:, 1]]) @ self.coef
        residuals = residuals.clip(-1e50, 1e50)
        near = residuals.clip(-_REACH, _REACH) if self.nets else np.zeros_like(residuals)
        shared = -np.einsum("nd,nd->n", residuals - near, residuals + near) * self.trust / 2
        if len(categories := self.features.categories):
            shared += _UNSEEN * (
                len(set(categories[:, 0])) - self.features.indicators(points).sum(1)
            )
        inputs, near = single(inputs), single(near)
        for net in self.success:
            shared += net(inputs, SUCCESS.repeat(len(points), axis=0), pruned=True) / len(
                self.success
            )
        return shared + np.array(
            [self.trust * net(inputs, near, pruned=True) for net in self.nets] or [0 * shared]
        )

    def __call__(self, points: Array) -> Array:
        """Average the nets' log likelihoods."""
        return np.nan_to_num(self.by_net(points).mean(axis=0), nan=-1e200, neginf=-1e200)
