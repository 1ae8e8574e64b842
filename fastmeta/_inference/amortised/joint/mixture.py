"""Nets that give any data a mixture over θ, and the posterior that such mixtures are."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import log_softmax, logsumexp, ndtr, ndtri, ndtri_exp

from fastmeta._inference.amortised.joint.frame import BLUR, Anchor, Frame, continuous
from fastmeta._inference.amortised.joint.ridges import Ridges
from fastmeta._inference.amortised.regression.location_scale import Regression
from fastmeta._inference.density.net import MixtureNet
from fastmeta._inference.model.support import Support
from fastmeta._inference.model.warp import Warp
from fastmeta._inference.posterior.even_points import even_points
from fastmeta._inference.posterior.posterior import Posterior
from fastmeta._kernels.density.mixture_draws import TABLE_NODES, draw_mixtures
from fastmeta._typing import Array

_N_POINTS = 1024  # For a data set's mean and sd.
_MAX_POINTS = 1 << 16
_VALUES_PER_CHUNK = 1 << 18
_POINTS_PER_WHOLE_NUMBER = 16
_LEAST_SHARE_ALLOWED = 0.02
_REDRAWS = 200


@dataclass(frozen=True)
class JointNets:
    """The even mixture of some nets, over the warped parameters."""

    warp: Warp
    frame: Frame
    nets: tuple[MixtureNet, ...]
    ridges: Ridges | None = None
    points_in_a_tail: int = 100  # They put the end of an interval within about 0.02 sd.

    def at(self, regression: Regression, statistics: Array, support: Support) -> "MixturePosterior":
        """Find the posteriors of ``(n, d)`` statistics, to which the regression gives scores."""
        scores = regression.scores.clipped(statistics)
        centres = self.ridges.centres(scores) if self.ridges else scores[:, :0]
        return MixturePosterior(self, support, self.frame(scores), centres)

    def given(self, table: Any) -> "MixturePosterior":
        """Do the same for the data sets of a `QuantilePosterior`."""
        return self.at(table.learned.regression, table.statistics, table.support)

    def log_density(self, anchor: Anchor, warped: Array) -> Array:
        """Return the log density of ``(n, p)`` warped parameters, each given its own data set."""
        targets = self.frame.targets(anchor, warped)
        logs = np.logaddexp.reduce([net(anchor.inputs, targets) for net in self.nets])
        return logs - np.log(len(self.nets)) + self.frame.log_slope


@dataclass(frozen=True, eq=False)
class MixturePosterior(Posterior):
    """The nets' mixtures for n data sets. They are cut to a box, and rejection does the rest."""

    joint: JointNets
    support: Support
    anchor: Anchor
    centres: Array  # (n, k), of the ridges
    _n_values_for_modes = _N_POINTS

    def __len__(self) -> int:
        return len(self.anchor.inputs)

    def take(self, rows: Array | slice) -> "MixturePosterior":
        """Select data sets."""
        return replace(self, anchor=self.anchor.take(rows), centres=self.centres[rows])

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Return ``(rows, n, p)`` joint draws, all inside the support."""
        out = np.empty((len(self), n, len(self.support.low)))
        for rows in self._chunks(n):
            for first in range(0, n, _MAX_POINTS):
                part = out[rows, first : first + _MAX_POINTS]
                part[:] = self.take(rows)._allowed_draws(part.shape[1], rng)
        return out

    def log_prob(self, theta: Array) -> Array:
        """Return the ``(n, m)`` normalised log densities of ``(n, m, p)`` parameters."""
        out = self.log_density(theta)
        return out - np.log(self._share_allowed[:, None]) if self._rejects else out

    def log_density(self, theta: Array) -> Array:
        """Do the same, with no regard to the draws that are rejected."""
        support, warp, m = self.support, self.joint.warp, theta.shape[1]
        flat, (offsets, log_weights) = theta.reshape(-1, theta.shape[2]), _cell_points(support)
        out, inside = np.full(len(flat), -np.inf), np.flatnonzero(support.contains(flat))
        step = max(1, _VALUES_PER_CHUNK // (len(offsets) * self.anchor.inputs.shape[1]))
        for first in range(0, len(inside), step):
            rows = inside[first : first + step]
            points = (continuous(flat[rows], support)[:, None] + offsets).reshape(-1, flat.shape[1])
            anchor = self.anchor.take((rows // m).repeat(len(offsets)))
            logs = self.joint.log_density(anchor, warp(points))
            logs += warp.log_slopes(points)[:, support.free].sum(axis=1)
            out[rows] = logsumexp(logs.reshape(len(rows), -1) + log_weights, axis=1)
        return np.nan_to_num(out, nan=-np.inf, neginf=-np.inf).reshape(theta.shape[:2])

    @property
    def _rejects(self) -> bool:
        support = self.support
        return bool(support.constraint or len(support.simplexes) or len(support.gaps))

    def _chunks(self, n_draws: int) -> Iterator[slice]:
        step = max(1, _VALUES_PER_CHUNK // (max(n_draws, 64) * len(self.support.low)))
        return (slice(first, first + step) for first in range(0, max(len(self), 1), step))

    def _draws(self, noise: Array) -> tuple[Array, Array]:
        """Return ``(n, m, p)`` draws in the box, and mark those that the support allows."""
        joint, support, (inputs, origins) = self.joint, self.support, self.anchor
        parts, frame = [net.mixtures(inputs) for net in joint.nets], joint.frame
        for part in parts:
            part[..., 0] = log_softmax(part[..., 0], axis=1)
        box, tables = np.ascontiguousarray(frame.box), _normal_tables()
        warped = draw_mixtures(np.hstack(parts), origins, box, frame.whitener, noise, tables)
        if joint.ridges:
            joint.ridges.restore(warped, self.centres, box, noise)
        points = joint.warp.of(frame.free).inverse(warped).reshape(-1, warped.shape[2])
        theta = support.parameters(points) if self._rejects or support.discrete.any() else points
        allowed = support.contains(theta) if self._rejects else np.ones(len(theta), bool)
        theta = theta.clip(support.low, support.high)
        return theta.reshape(*warped.shape[:2], len(support.low)), allowed.reshape(warped.shape[:2])

    def _equally_likely(self, tail: float = 0.5) -> Iterator[Array]:
        wanted = 2 ** np.ceil(np.log2(self.joint.points_in_a_tail / max(tail, 1e-9)))
        return (values for values, _ in self._even_draws(int(wanted.clip(_N_POINTS, _MAX_POINTS))))

    @functools.cached_property
    def _share_allowed(self) -> Array:
        return np.concatenate([share for _, share in self._even_draws(_N_POINTS)])

    def _even_draws(self, m: int) -> Iterator[tuple[Array, Array]]:
        """Yield ``(rows, p, m)`` sorted values, and the share of them that was not rejected."""
        points = even_points(m, 1 + len(self.joint.frame.whitener))
        noise = np.hstack([points[:, :1], ndtri(points[:, 1:])])[None]
        for rows in self._chunks(m):
            theta, allowed = self.take(rows)._draws(noise)
            share = np.maximum(allowed.mean(axis=1), 1 / m)
            for row in np.flatnonzero(share < _LEAST_SHARE_ALLOWED):  # Data that do not fit.
                theta[row], allowed[row] = self.support.project(theta[row], whole=True), True
            theta[~allowed] = np.inf
            values = np.ascontiguousarray(theta.swapaxes(1, 2))
            values.sort(axis=2)
            if not allowed.all():
                kept = (allowed.sum(axis=1)[:, None, None] * (np.arange(m) + 0.5) / m).astype(int)
                values = np.take_along_axis(values, kept, axis=2)
            yield values, share

    def _allowed_draws(self, m: int, rng: np.random.Generator) -> Array:
        def draw(some: MixturePosterior, m: int) -> tuple[Array, Array]:
            noise = rng.standard_normal((len(some), m, 1 + len(frame.whitener)))
            noise[..., 0] = rng.random(noise.shape[:2])
            return some._draws(noise)

        frame = self.joint.frame
        theta, allowed = draw(self, m)
        for _ in range(_REDRAWS):
            if not len(rows := np.flatnonzero(~allowed.all(axis=1))):
                return theta
            # Each gap takes the next of its own data set's new draws.
            row, place = np.nonzero(~allowed[rows])
            order = np.arange(len(row)) - row.searchsorted(row)
            new, passes = draw(self.take(rows), order.max() + 1)
            theta[rows[row], place], allowed[rows[row], place] = new[row, order], passes[row, order]
        theta[~allowed] = self.support.project(theta[~allowed], whole=True)
        return theta


@functools.cache
def _normal_tables() -> Array:
    return np.array([ndtr(-TABLE_NODES), -ndtri_exp(-(np.maximum(TABLE_NODES, 1) ** 2) / 2)])


def _cell_points(support: Support) -> tuple[Array, Array]:
    """Return ``(m, p)`` offsets and their log weights, to integrate over whole numbers' cells."""
    if not (k := int(support.discrete.sum())):
        return np.zeros((1, len(support.low))), np.zeros(1)
    m, sd = _POINTS_PER_WHOLE_NUMBER << 2 * min(k - 1, 2), 2 * BLUR
    inside = 2 * ndtr(0.5 / sd) - 1
    scores, offsets = (
        ndtri(0.5 + inside * (even_points(m, k) - 0.5)),
        np.zeros((m, len(support.low))),
    )
    offsets[:, support.discrete] = sd * scores
    log_weights = np.square(scores).sum(axis=1) / 2
    return offsets, log_weights - logsumexp(log_weights)
