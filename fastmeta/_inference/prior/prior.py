"""A prior: named factors, cut by an optional constraint, and the regions to draw from."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from fastmeta._base.errors import SimulationWarning, warn
from fastmeta._inference.prior.factors import parse_factor
from fastmeta._inference.prior.support import Constraint, Support
from fastmeta._inference.prior.warp import RESOLUTION
from fastmeta._kernels.compile import Array
from fastmeta._runs.pickling import reduce_by_value
from fastmeta._runs.threads import one_blas_thread

PriorSpec = Mapping[Any, Any]

_MIN_ACCEPTANCE = 1e-4
_TRIES_BEFORE_GIVING_UP = 200_000
_MAX_CHUNK = 100_000
_DRAWS_FOR_CHECKS = 1000
_LARGEST = 1e150
_SHARE_ON_A_BOUND = 0.01


@runtime_checkable
class Region(Protocol):
    """A part of a prior. Within it the prior keeps its shape, so a posterior there is unchanged."""

    def contains(self, theta: Array) -> Array:
        """Tell which of ``(n, p)`` parameters lie inside."""

    def propose(self, prior: "Prior", n: int, rng: np.random.Generator) -> Array:
        """Draw up to ``n`` independent values from the prior within the region, unconstrained."""


class Prior:
    """A checked prior that can be sampled."""

    def __init__(self, entries: PriorSpec, constraint: Callable[[Array], Any] | None) -> None:
        if not isinstance(entries, Mapping):
            raise TypeError(f'prior must be a dict such as {{"mu": (-5, 5)}}, not {entries!r}.')
        if not entries:
            raise ValueError("prior is empty: name at least one parameter.")
        if constraint is not None and not callable(constraint):
            raise TypeError(f"constraint must be a function of theta, not {constraint!r}.")
        groups = [key if isinstance(key, tuple) else (key,) for key in entries]
        self.names: tuple[str, ...] = tuple(name for group in groups for name in group)
        if not all(groups) or not all(isinstance(name, str) for name in self.names):
            raise TypeError(f"prior's keys must be names or tuples of names, not {list(entries)}.")
        if len(set(self.names)) < len(self.names):
            raise ValueError(f"prior names a parameter twice: {self.names}.")
        self._arguments = dict(entries), constraint
        self.factors = list(map(parse_factor, groups, entries.values()))
        owner = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        self.columns = owner == np.arange(len(groups))[:, None]
        self.support = Support(
            low=np.array([self.factors[i].low for i in owner]),
            high=np.array([self.factors[i].high for i in owner]),
            discrete=np.array([self.factors[i].discrete for i in owner]),
            simplexes=self.columns[[factor.sums_to_one for factor in self.factors]],
            constraint=Constraint(constraint) if constraint else None,
            anchors=np.empty((0, len(owner))),
            gaps=np.vstack([np.insert(self.factors[i].gaps, 0, j, 1) for j, i in enumerate(owner)]),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_by_value(Prior, *self._arguments)

    def propose(self, n: int, rng: np.random.Generator, box: Array | None = None) -> Array:
        """Draw ``(n, p)`` values before the constraint, cut to a ``(2, p)`` box where possible."""
        parts = [
            factor.sample(n, rng)
            if box is None
            else factor.sample_between(box[0, columns], box[1, columns], n, rng)
            for factor, columns in zip(self.factors, self.columns, strict=True)
        ]
        return np.hstack(parts)

    def sample(self, n: int, rng: np.random.Generator, region: Region | None = None) -> Array:
        """Draw ``(n, p)`` values that meet the constraint, and lie in the region if any."""
        kept = [np.empty((0, len(self.names)))]
        n_kept = n_tried = n_asked = 0
        while n_kept < n:
            wanted = (n - n_kept) * (n_asked + 1) / (n_kept + 1)
            chunk = int(min(1.05 * wanted + 16, max(n, _MAX_CHUNK)))
            with one_blas_thread():
                draws = region.propose(self, chunk, rng) if region else self.propose(chunk, rng)
            kept.append(draws[self.support.allows(draws)])
            n_kept, n_tried, n_asked = n_kept + len(kept[-1]), n_tried + len(draws), n_asked + chunk
            if n_tried >= _TRIES_BEFORE_GIVING_UP and n_kept < _MIN_ACCEPTANCE * n_tried:
                raise ValueError(
                    f"The constraint accepted {n_kept} of {n_tried:,} draws from the prior, and "
                    f"needs 1 in {1 / _MIN_ACCEPTANCE:,.0f}. Check that it can be met, or narrow "
                    "the prior."
                )
        return np.concatenate(kept)[:n]

    def support_of(self, draws: Array, rng: np.random.Generator) -> Support:
        """Return the support, with each range narrowed to what the constraint leaves of it."""
        support = self.support
        if support.constraint:
            free = self.propose(10_000, rng)
            low, high = draws.min(axis=0), draws.max(axis=0)
            # About 1 / n of free draws pass the extreme of n others. Many more show a cut.
            chance = 10 * (1 + len(free) / len(draws))
            support = replace(
                support,
                low=np.where((free < low).sum(axis=0) > chance, low, support.low),
                high=np.where((free > high).sum(axis=0) > chance, high, support.high),
            )
        return support.including(draws)

    def check_range(self) -> None:
        """Refuse draws that overflow, and warn of those that floating point cannot tell apart."""
        with np.errstate(all="ignore"):
            draws = self.propose(_DRAWS_FOR_CHECKS, np.random.default_rng(0))
        advice = "Narrow it, or put the prior on its logarithm and convert in the simulator."
        for name, values, *ends, discrete in zip(
            self.names, draws.T, *self.support.bounds, self.support.discrete, strict=True
        ):
            if not (largest := np.abs(values).max()) < _LARGEST:
                raise ValueError(
                    f"The prior of {name!r} draws values such as {largest:.3g}, whose squares "
                    f"overflow. {advice}"
                )
            share = np.mean(
                np.abs(values[:, None] - ends).min(axis=1) <= RESOLUTION * np.ptp(values)
            )
            if share > _SHARE_ON_A_BOUND and not discrete:
                warn(
                    f"The prior of {name!r} is so extreme that {share:.0%} of its draws cannot be "
                    f"told from its bound, so its estimates may be wrong. {advice}",
                    SimulationWarning,
                )

    def trial_draws(self) -> list[Array | None]:
        """Draw from each factor at a fixed seed. One that ignores its seed gives None."""
        pairs = ([each.sample(4, np.random.default_rng(0)) for _ in "12"] for each in self.factors)
        return [first if np.array_equal(first, again) else None for first, again in pairs]

    def describe(self, theta: Array) -> str:
        """Write one θ with its names, for a message."""
        pairs = zip(self.names, theta.tolist(), strict=True)
        return ", ".join(f"{name}={value!r}" for name, value in pairs)
