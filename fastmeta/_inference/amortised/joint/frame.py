"""What a net for q(θ | statistics) sees: its inputs, and θ on a scale that suits it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastmeta._inference.amortised.regression.location import LocalLocation
from fastmeta._inference.model.gaps import close_up
from fastmeta._inference.model.support import Support
from fastmeta._inference.model.warp import Warp
from fastmeta._typing import Array

# Whole numbers are blurred by this sd, so little that a certain one leaks into no neighbour.
BLUR = 0.16
_WILDEST_INPUT, _WILDEST_ERROR = 8.0, 6.0  # In sds.


def continuous(theta: Array, support: Support, rng: np.random.Generator | None = None) -> Array:
    """Close the gaps in ``(n, p)`` parameters, and with ``rng`` blur the whole numbers."""
    theta = close_up(theta, support.closings)
    if rng is None or not support.discrete.any():
        return theta
    return theta + support.discrete * rng.normal(0, BLUR, theta.shape).clip(-0.49, 0.49)


class Examples(NamedTuple):
    """Simulations as the nets learn from them."""

    scores: Array  # (n, d)
    warp: Warp
    warped: Array  # (n, p)

    def take(self, rows: slice) -> "Examples":
        """Select rows."""
        return Examples(self.scores[rows], self.warp, self.warped[rows])


class Anchor(NamedTuple):
    """The nets' inputs for n data sets, and the ``(n, q)`` origin of their targets."""

    inputs: Array
    origin: Array

    def take(self, rows: Array | slice) -> "Anchor":
        """Select rows."""
        return Anchor(self.inputs[rows], self.origin[rows])


@dataclass(frozen=True)
class Frame:
    """Targets are whitened errors: from the guide's estimate if ``anchored``, and else from 0.

    An anchor spares the net from resolving a narrow posterior. But where the guide's estimate is
    rough, the net must take that roughness out again.
    """

    guide: LocalLocation
    anchored: bool
    shown: Array  # (d + p,): it marks the m inputs, among the scores and the guide's estimates
    centre: Array  # (m,)
    spread: Array  # (m,)
    free: Array  # (p,)
    box: Array  # (2, q), on the warped scale
    whitener: Array  # (q, q), lower triangular

    @classmethod
    def fit(
        cls,
        guide: LocalLocation,
        anchored: bool,
        examples: Examples,
        support: Support,
        shown_scores: Array,
    ) -> "Frame":
        """Standardise the inputs and the targets. The nets see the scores that are marked."""
        scores, warp, warped = examples
        estimate, free = guide(scores, scores), support.free
        shown = np.r_[shown_scores, np.ones(len(free), bool)]
        inputs = np.hstack([scores, estimate])[:, shown]
        box = warp(continuous(support.bounds, support) + np.outer([-0.5, 0.5], support.discrete))
        errors = (warped - anchored * estimate)[:, free]
        reach = _WILDEST_ERROR * np.quantile(np.abs(errors), 0.7, axis=0)
        errors = errors.clip(-reach, reach)
        products = errors.T @ errors / len(errors)
        factor = np.linalg.cholesky(products + np.diag(1e-10 * products.diagonal() + 1e-30))
        # An input that hardly varies is noise, which standardising would only magnify.
        spread, whitener = np.maximum(inputs.std(axis=0), 0.3), np.tril(np.linalg.inv(factor))
        return cls(
            guide, anchored, shown, inputs.mean(axis=0), spread, free, box[:, free], whitener
        )

    def showing(self, kept: Array) -> "Frame":
        """Keep only the inputs that are marked, of the m."""
        shown = self.shown.copy()
        shown[self.shown] = kept
        return replace(self, shown=shown, centre=self.centre[kept], spread=self.spread[kept])

    @property
    def is_cut(self) -> bool:
        """Whether any parameter has a bound."""
        return bool(np.isfinite(self.box).any())

    @property
    def log_slope(self) -> float:
        """What a net's log density lacks of being that of the warped parameters."""
        return float(np.log(self.whitener.diagonal() / np.sqrt(2 * np.pi)).sum())

    def __call__(self, scores: Array) -> Anchor:
        """Place data sets by their ``(n, d)`` scores."""
        estimate = self.guide(scores, scores)
        inputs = (np.hstack([scores, estimate])[:, self.shown] - self.centre) / self.spread
        inputs = np.ascontiguousarray(inputs.clip(-_WILDEST_INPUT, _WILDEST_INPUT), np.float32)
        return Anchor(inputs, np.ascontiguousarray(self.anchored * estimate[:, self.free]))

    def targets(self, anchor: Anchor, warped: Array) -> Array:
        """Turn ``(n, p)`` warped parameters into a head's targets."""
        warped, unit = warped[:, self.free], self.whitener.diagonal()
        white = np.einsum("nj,ij->ni", warped - anchor.origin, self.whitener)
        if self.is_cut:
            white = np.hstack([white, unit * (warped - self.box[0]), unit * (self.box[1] - warped)])
        return np.ascontiguousarray(white.clip(-1e6, 1e6), np.float32)
