"""How a point of the parameters is shown to a density."""

from dataclasses import dataclass

import numpy as np

from fastmeta._inference.model.cloud import Cloud, spread_of
from fastmeta._inference.model.support import Support
from fastmeta._inference.model.warp import Warp
from fastmeta._typing import Array

_MAX_CATEGORIES = 24  # A whole number with more values is treated as a smooth one.
_UNSEEN = -8.0  # The log likelihood of a category that was never simulated, against the rest.
_MAX_PRODUCTS = 900  # Past this the base gets only squares, to keep its normal equations quick.


@dataclass(frozen=True)
class Features:
    """How θ is shown to the base and to the nets. It takes the q coordinates, unspread."""

    plain: Warp
    warp: Warp
    whitener: Array  # (q, q)
    categories: Array  # (c, 2): a coordinate, and one of the few whole values that it takes
    mode_centres: Array  # (m, q): the warped centres of far-apart modes, if there are several
    mode_whitener: Array  # (q, q): it whitens the offsets from those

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
        whitener, mode_whitener = (
            np.linalg.inv(spread_of(offsets) + constant)
            for offsets in (warped, warped - centres[labels])
        )
        # Modes that differ only in a category are told apart by it, and need no closer look.
        fine = (np.abs(np.linalg.eigvals(np.linalg.solve(whitener, mode_whitener))) < 1e6).all()
        centres = centres[: len(centres) if len(centres) > 1 and fine else 0]
        return cls(
            plain, warp, whitener, np.array(pairs, float).reshape(-1, 2), centres, mode_whitener
        )

    def indicators(self, points: Array) -> Array:
        """Mark each point's categories, as ``(n, c)``."""
        return points[:, self.categories[:, 0].astype(int)] == self.categories[:, 1]

    def log_chance_of_categories(self, points: Array) -> Array:
        """Count against each of ``(n, q)`` points its whole values that were never simulated."""
        return _UNSEEN * (len(set(self.categories[:, 0])) - self.indicators(points).sum(axis=1))

    def __call__(self, points: Array) -> tuple[Array, Array]:
        """Return the base's columns, which begin with a constant, and the nets' inputs."""
        plain, warped, bent = self.plain(points), self.warp(points), self.warp.bent
        indicators, local = self.indicators(points), np.empty((len(points), 0))
        if len(self.mode_centres):  # Within a narrow mode the other columns hardly vary.
            offsets = (warped[:, None] - self.mode_centres) @ self.mode_whitener
            nearest = np.square(offsets).sum(axis=2).argmin(axis=1)
            local = offsets[np.arange(len(points)), nearest]
            indicators = np.hstack(
                [indicators, nearest[:, None] == np.arange(len(self.mode_centres))]
            )
        columns = np.hstack([np.ones((len(points), 1)), plain, warped[:, bent], local, indicators])
        inputs = warped @ self.whitener, plain[:, bent].clip(-4, 4), local, indicators
        return columns, np.hstack(inputs)

    def pairs(self) -> tuple[Array, int]:
        """List the ``(f, 2)`` products of columns open to the base, and count the linear ones."""
        n_smooth = (
            1 + len(self.whitener) * (1 + bool(len(self.mode_centres))) + int(self.warp.bent.sum())
        )
        pairs = np.column_stack(
            np.triu_indices(n_smooth + len(self.categories) + len(self.mode_centres))
        )
        pairs = pairs[pairs[:, 0] < n_smooth]
        if len(pairs) > _MAX_PRODUCTS:
            pairs = pairs[(pairs[:, 0] == 0) | (pairs[:, 0] == pairs[:, 1])]
        return pairs, n_smooth
