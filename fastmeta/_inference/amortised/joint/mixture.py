"""The posterior of ``method="density"``: nets that give any data a mixture over θ."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax, logsumexp, ndtr, ndtri, ndtri_exp

from fastmeta._inference.amortised.joint.frame import BLUR, Anchor, Frame, continuous
from fastmeta._inference.amortised.regression.location_scale import Regression
from fastmeta._inference.density.net import MixtureNet
from fastmeta._inference.model.support import Support
from fastmeta._inference.model.warp import Warp
from fastmeta._inference.posterior.even_points import even_points
from fastmeta._inference.posterior.modes import has_valley
from fastmeta._kernels.density.mixture_draws import TABLE_NODES, draw_mixtures
from fastmeta._typing import Array

_N_POINTS = 1024  # For a data set's mean, sd and intervals.
_POINTS_IN_A_TAIL, _MAX_POINTS = 20, 1 << 16
_VALUES_PER_CHUNK = 1 << 18
_POINTS_PER_WHOLE_NUMBER = 16
_LEAST_SHARE_ALLOWED = 0.02
_REDRAWS = 200


@dataclass(frozen=True)
class MixturePosterior:
    """The even mixture of some nets. The regression gives them the scores, and finds misfit."""

    regression: Regression
    warp: Warp
    frame: Frame
    nets: tuple[MixtureNet, ...]

    def condition(self, statistics: Array, support: Support) -> tuple["Mixed", Array]:
        """Find each data set's posterior, and its distance from the simulations."""
        anchor = self.frame(self.regression.scores.clipped(statistics))
        return Mixed(self, support, anchor), self.regression(statistics).distance

    def tail_chances(self, statistics: Array, n_fitted: int) -> Array:
        """Bound the chance that a simulation has a statistic as far out as each data set's."""
        return self.regression.scores.tail_chances(statistics, n_fitted)

    def log_density(self, anchor: Anchor, warped: Array) -> Array:
        """Return the log density of ``(n, p)`` warped parameters, each given its own data set."""
        targets = self.frame.targets(anchor, warped)
        logs = np.logaddexp.reduce([net(anchor.inputs, targets) for net in self.nets])
        return logs - np.log(len(self.nets)) + self.frame.log_slope


@dataclass(frozen=True, eq=False)
class Mixed:
    """A `MixturePosterior` for n data sets. Rejection enforces all but the box."""

    posterior: MixturePosterior
    support: Support
    anchor: Anchor

    def take(self, rows: Array | slice) -> "Mixed":
        """Select data sets."""
        return replace(self, anchor=self.anchor.take(rows))

    @functools.cached_property
    def _table(self) -> tuple[Array, Array, Array, Array]:
        n, p = len(self.anchor.inputs), len(self.support.low)
        mean, sd, split, share = (
            np.empty((n, p)),
            np.empty((n, p)),
            np.empty((n, p), bool),
            np.empty(n),
        )
        for rows, values, allowed in self._even_draws(_N_POINTS):
            gaps, share[rows] = values - values[..., :1], allowed
            shift = gaps.mean(axis=2)
            gaps -= shift[..., None]
            mean[rows] = values[..., 0] + shift
            sd[rows] = np.sqrt(np.einsum("npm,npm->np", gaps, gaps) / _N_POINTS)
            split[rows] = has_valley(values)
        split &= ~self.support.discrete & (sd > 1e-11 * np.abs(mean))
        return self.support.project(mean, whole=False), sd, split, share

    @property
    def mean(self) -> Array:
        """Of shape (n, p), inside the support."""
        return self._table[0]

    @property
    def sd(self) -> Array:
        """Of shape (n, p)."""
        return self._table[1]

    @property
    def multimodal(self) -> Array:
        """Of shape (n, p)."""
        return self._table[2]

    def quantile(self, levels: Sequence[float], rows: slice = slice(None)) -> Array:
        """Return each parameter's quantiles for some of the data sets, as ``(n, p, levels)``."""
        wanted = _POINTS_IN_A_TAIL / max(min(min(levels), 1 - max(levels)), 1e-9)
        m, some = (
            int(np.clip(2 ** np.ceil(np.log2(wanted)), _N_POINTS, _MAX_POINTS)),
            self.take(rows),
        )
        out = np.empty((len(some.anchor.inputs), len(self.support.low), len(levels)))
        for own, values, _ in some._even_draws(m):
            out[own] = values[..., np.minimum(np.multiply(levels, m).astype(int), m - 1)]
        return out

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Return ``(rows, n, p)`` joint draws, all inside the support."""
        out = np.empty((len(self.anchor.inputs), n, len(self.support.low)))
        for rows in self._chunks(n):
            for first in range(0, n, _MAX_POINTS):
                part = out[rows, first : first + _MAX_POINTS]
                part[:] = self.take(rows)._allowed_draws(part.shape[1], rng)
        return out

    def log_prob(self, theta: Array) -> Array:
        """Return the ``(n, m)`` normalised log densities of ``(n, m, p)`` parameters."""
        support, warp, m = self.support, self.posterior.warp, theta.shape[1]
        flat, (offsets, log_weights) = theta.reshape(-1, theta.shape[2]), _cell_points(support)
        out, inside = np.full(len(flat), -np.inf), np.flatnonzero(support.contains(flat))
        step = max(1, _VALUES_PER_CHUNK // (len(offsets) * self.anchor.inputs.shape[1]))
        for first in range(0, len(inside), step):
            rows = inside[first : first + step]
            points = (continuous(flat[rows], support)[:, None] + offsets).reshape(-1, flat.shape[1])
            anchor = self.anchor.take((rows // m).repeat(len(offsets)))
            logs = self.posterior.log_density(anchor, warp(points))
            logs += warp.log_slopes(points)[:, support.free].sum(axis=1)
            out[rows] = logsumexp(logs.reshape(len(rows), -1) + log_weights, axis=1)
        out = np.nan_to_num(out, nan=-np.inf, neginf=-np.inf).reshape(theta.shape[:2])
        return out - np.log(self._table[3][:, None]) if self._rejects else out

    @property
    def _rejects(self) -> bool:
        support = self.support
        return bool(support.constraint or len(support.simplexes) or len(support.gaps))

    def _chunks(self, n_draws: int) -> Iterator[slice]:
        step = max(1, _VALUES_PER_CHUNK // (max(n_draws, 64) * len(self.support.low)))
        return (slice(first, first + step) for first in range(0, len(self.anchor.inputs), step))

    def _draws(self, noise: Array) -> tuple[Array, Array]:
        """Return ``(n, m, p)`` draws in the box, and mark those that the support allows."""
        posterior, support, (inputs, origins) = self.posterior, self.support, self.anchor
        parts, frame = [net.mixtures(inputs) for net in posterior.nets], posterior.frame
        for part in parts:
            part[..., 0] = log_softmax(part[..., 0], axis=1)
        box, tables = np.ascontiguousarray(frame.box), _normal_tables()
        warped = draw_mixtures(np.hstack(parts), origins, box, frame.whitener, noise, tables)
        points = posterior.warp.of(frame.free).inverse(warped).reshape(-1, warped.shape[2])
        theta = support.parameters(points) if self._rejects or support.discrete.any() else points
        allowed = support.contains(theta) if self._rejects else np.ones(len(theta), bool)
        theta = theta.clip(support.low, support.high)
        return theta.reshape(*warped.shape[:2], -1), allowed.reshape(warped.shape[:2])

    def _even_draws(self, m: int) -> Iterator[tuple[slice, Array, Array]]:
        """Yield some rows, ``(rows, p, m)`` sorted values, and the share that was not rejected."""
        points = even_points(m, 1 + len(self.posterior.frame.whitener))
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
            yield rows, values, share

    def _allowed_draws(self, m: int, rng: np.random.Generator) -> Array:
        def draw(some: Mixed, m: int) -> tuple[Array, Array]:
            noise = rng.standard_normal((len(some.anchor.inputs), m, 1 + len(frame.whitener)))
            noise[..., 0] = rng.random(noise.shape[:2])
            return some._draws(noise)

        frame = self.posterior.frame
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
