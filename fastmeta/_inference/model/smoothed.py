"""Draws as a prior: a mixture of Gaussians smooths them, and gives their density."""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from fastmeta._base.checks import as_floats, require_finite
from fastmeta._base.labels import by_name, find
from fastmeta._inference.model.cloud import Cloud
from fastmeta._inference.model.support import Support
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

LEAST_DRAWS = 100  # They give the mean to a tenth of an sd.
# BIC chooses among these sizes of mixture. The other two bound the time of building a Model.
_COMPONENTS = 1, 2, 3, 5, 8, 12
_EM_STEPS = 40
_MAX_DRAWS = 16_000
# If every whole value is seen so often, those between are impossible. One that was as likely
# would be missed with a chance of e⁻⁵, under 1%.
_LEAST_REPEATS = 5


@runtime_checkable
class Drawable(Protocol):
    """An earlier estimate."""

    @property
    def names(self) -> tuple[str, ...]:
        """Its parameters' names."""

    def _as_prior(self, names: tuple[str, ...], n: int) -> tuple[Array, Support | None]: ...


@dataclass(frozen=True)
class Smoothed:
    """The mixture, cut to a support. It is also a piece of the prior's density."""

    cloud: Cloud
    support: Support
    names: tuple[str, ...] = ()  # A file's density needs none.

    @classmethod
    def of(cls, entry: Any, names: tuple[str, ...], label: str) -> "Smoothed":
        """Fit an estimate, or a table of draws, with as many components as BIC allows."""
        if isinstance(entry, Smoothed) and entry.names == names:
            return entry
        rng = np.random.default_rng(0)
        support = None
        if isinstance(entry, Drawable):
            entry, support = _selected(entry, names)
        draws = _checked(entry, names, label)
        support = support or _support_of(draws)
        support = support.including(draws if support.constraint else draws[:1])
        points = support.coordinates(rng.permutation(draws)[:_MAX_DRAWS], rng)
        n, q = points.shape
        if np.linalg.matrix_rank((points - points.mean(axis=0)) / points.std(axis=0), 1e-6) < q:
            raise ValueError(f"{label} has no density: one column is a sum of the others.")
        with one_blas_thread():
            clouds = [Cloud.of(points, support, k, _EM_STEPS, rng) for k in _COMPONENTS]
            clouds[0] = clouds[0].bare()
            cost = np.log(n) * (q + 1) * (q + 2) / 4
            best = max(clouds, key=lambda x: x.log_density(points).sum() - cost * len(x.weights))
        return cls(best, support, names)

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Draw ``(n, k)`` values."""
        kept = np.empty((0, len(self.support.low)))
        while len(kept) < n:
            draws = self.support.parameters(self.cloud.sample(n + 16, rng))
            kept = np.vstack([kept, draws[self.support.contains(draws)]])
        return kept[:n]

    def _as_prior(self, names: tuple[str, ...], n: int) -> tuple[Array, Support]:
        columns = [self.names.index(name) for name in names]
        return self.sample(n, np.random.default_rng(0))[:, columns], self.support.of(columns)

    def __call__(self, theta: Array) -> Array:
        """Return the log density of ``(n, k)`` values, up to a constant."""
        return self.cloud.log_density(self.support.coordinates(theta))


def _selected(estimate: Drawable, names: tuple[str, ...]) -> tuple[Array, Support | None]:
    """Return draws of these parameters, and their support. Its constraint needs all of them."""
    if (columns := find(estimate.names, names, "The Estimate in the prior")) is None:
        raise ValueError(f"The Estimate in the prior is of {estimate.names}, not of {names}.")
    draws, support = estimate._as_prior(estimate.names, _MAX_DRAWS)
    return draws[:, columns], support and support.of(columns, draws)


def _checked(entry: Any, names: tuple[str, ...], label: str) -> Array:
    draws = as_floats(by_name(entry, names, label) if np.ndim(entry) != 1 else entry, label)
    draws = draws[:, None] if draws.ndim == 1 else draws
    least = max(LEAST_DRAWS, 10 * len(names))
    if draws.ndim != 2 or draws.shape[1] != len(names) or len(draws) < least:
        raise ValueError(
            f"{label} must be a distribution, or at least {least} draws of shape "
            f"(n, {len(names)}), but has shape {draws.shape}."
        )
    require_finite(draws, label)
    constant = np.ptp(draws, axis=0) == 0
    if constant.any():
        name = names[constant.argmax()]
        raise ValueError(f"{label} has one value of {name} in all draws. Set it in the simulator.")
    return draws


def _support_of(draws: Array) -> Support:
    """Keep to 0 and 1 where all draws do. If that is no true bound, it cuts off next to nothing."""
    least, most = draws.min(axis=0), draws.max(axis=0)
    discrete = ~np.any(draws % 1, axis=0)
    gaps = []
    low = np.where(least >= 0, 0.0, -np.inf)
    high = np.where(most <= 0, 0.0, np.where((most <= 1) & (least >= 0), 1.0, np.inf))
    for j in np.flatnonzero(discrete):
        values, counts = np.unique(draws[:, j], return_counts=True)
        if counts.min() >= _LEAST_REPEATS:
            low[j], high[j] = least[j], most[j]
            gaps += [(j, *values[i : i + 2]) for i in np.flatnonzero(np.diff(values) > 1)]
    shares = least.min() >= 0 and not discrete.any() and np.allclose(draws.sum(axis=1), 1, 0, 1e-6)
    simplexes = np.ones((int(shares), draws.shape[1]), bool)
    return Support(low, high, discrete, simplexes, None, draws[:0], np.reshape(gaps, (-1, 3)))
