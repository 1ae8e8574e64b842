"""Metropolis within Gibbs for a hierarchy, with many chains at once.

Given the shared parameters the groups are independent, so each accepts its own step. The shared
ones then move in three ways: with the groups held still, which suits groups that the data pin down;
with the groups carried along in their prior, which opens the funnel of a small spread; and with the
groups following as they did in earlier states, which runs along any ridge between the two.

A step is the difference of two earlier states at a random scale (ter Braak and Vrugt, 2008), so
nothing needs tuning. Those states are fixed while draws are kept.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from fastmeta._inference.density.columns import standardised
from fastmeta._inference.groups.hierarchy import Hierarchy
from fastmeta._inference.groups.likelihood import GroupLikelihood
from fastmeta._kernels.density.groups import accept_steps
from fastmeta._typing import Array

_LEAST_SCALE = 0.05
_STATES_REMEMBERED = 256
_SWEEPS_PER_STAGE = 10  # Of the warm-up, after which the remembered states are renewed.
_LOST = 6.0  # A chain that lags by so many sds of the log likelihood is stuck, and is replaced.


@dataclass
class Chains:
    """The states, with the terms of their log density."""

    hierarchy: Hierarchy
    likelihood: GroupLikelihood
    state: Array  # (chains, groups, p)

    def __post_init__(self) -> None:
        self.state = np.ascontiguousarray(self.state)  # The kernel changes it through a view.
        self._blocks, self._memory = self.hierarchy.blocks(), self.state.copy()
        self._log_shared = self.hierarchy.log_shared(self.state)
        # Each group's terms of the prior, and last its likelihood.
        self._terms = np.concatenate(
            [self.hierarchy.log_own(self.state), [self.likelihood(self.state)]]
        )

    def warm_up(self, n_stages: int, rng: Generator) -> None:
        """Find the posterior, and the steps that suit it."""
        n_chains, n_groups, _ = self.state.shape
        n_copies = min(-(-_STATES_REMEMBERED // n_chains), _SWEEPS_PER_STAGE)
        for stage in range(n_stages):
            states = self.draw(n_copies, _SWEEPS_PER_STAGE // n_copies, rng)
            totals = self._terms[-1].sum(axis=1)
            sd = np.sqrt(n_groups * self.likelihood.n_summaries / 2 + 1)
            is_sound = totals > np.median(totals) - _LOST * sd
            is_sound &= np.isfinite(self._terms).all(axis=(0, 2))
            if stage < n_stages - 1 and is_sound.any():
                others = rng.choice(np.flatnonzero(is_sound), n_chains)
                self._take(np.where(is_sound, np.arange(n_chains), others))
            self._memory = np.concatenate(states[:, is_sound | ~is_sound.any()])

    def draw(self, n: int, n_sweeps: int, rng: Generator) -> Array:
        """Return n states of every chain, so many sweeps apart."""
        out = np.empty((n, *self.state.shape))
        slopes = self._slopes_of_the_groups()
        for kept in out:
            for _ in range(n_sweeps):
                self._move_groups(rng)
                self._move_shared(slopes, rng)
            kept[:] = self.state
        return out

    def _move_groups(self, rng: Generator) -> None:
        state, own = self.state, self.hierarchy.own
        # A draw from the prior crosses any valley, and is always near where the spread is small.
        self._try_in_each_group(self.hierarchy.with_new_groups(state, rng), True, rng)
        for _ in range(min(own.sum(), 2)):
            pairs = rng.integers(len(self._memory), size=(2, *state.shape[:2]))
            first, second = self._memory[pairs, np.arange(state.shape[1])]
            self._try_in_each_group(state + self._steps(first - second, own, rng), False, rng)

    def _move_shared(self, slopes: Array, rng: Generator) -> None:
        def moved(columns: Array) -> Array:
            first, second = self._memory[
                rng.integers(len(self._memory), size=(2, len(self.state))), :1
            ]
            return self.state + self._steps(first - second, columns, rng)

        for block in self._blocks:
            self._try_in_each_chain(moved(block), 0, rng)
        if self._blocks:
            block, shared = self._blocks[rng.integers(len(self._blocks))], ~self.hierarchy.own
            if self.hierarchy.functions:
                self._try_in_each_chain(
                    *self.hierarchy.carried_along(self.state, moved(block)), rng
                )
            new = moved(shared)
            new += np.tensordot((new - self.state)[:, 0], slopes, 1)
            self._try_in_each_chain(new, 0, rng)

    def _steps(self, differences: Array, columns: Array, rng: Generator) -> Array:
        """Scale differences at random. Whole numbers move by whole steps, even if all agree."""
        shape, support = (*differences.shape[:2], 1), self.hierarchy.support
        steps = (
            differences
            * _LEAST_SCALE ** (rng.random(shape) ** 2)
            * 1.7
            / np.sqrt(columns.sum() + 1)
        )
        if (support.discrete & columns).any():
            steps = np.where(
                support.discrete, np.rint(steps + rng.normal(0, 0.5, steps.shape)), steps
            )
        return steps * columns

    def _slopes_of_the_groups(self) -> Array:
        """Regress the groups' smooth parameters on the shared ones, as ``(p, groups, p)``."""
        own, centred = self.hierarchy.own, self._memory - self._memory.mean(axis=0)
        units = np.where(own, 0, 1 / (centred[:, 0].std(axis=0) + 1e-300))
        slopes = np.tensordot(
            units[:, None] * np.linalg.pinv(centred[:, 0] * units, 1e-6), centred, 1
        )
        return slopes * (own & ~self.hierarchy.support.discrete)

    def _try_in_each_group(self, new: Array, is_from_prior: bool, rng: Generator) -> None:
        terms, (t, *_), p = self._terms_at(new), self._terms.shape, new.shape[2]
        accept_steps(
            self.state.reshape(-1, p),
            self._terms.reshape(t, -1),
            new.reshape(-1, p),
            terms.reshape(t, -1),
            t - 1 if is_from_prior else 0,
            rng.standard_exponential(new.size // p),
        )

    def _try_in_each_chain(self, new: Array, log_slopes: Array | int, rng: Generator) -> None:
        support = self.hierarchy.support
        # A user's functions are only ever shown values within the bounds.
        is_inside = np.asarray(((support.low <= new) & (new <= support.high)).all(axis=(1, 2)))
        new = np.where(is_inside[:, None, None], new, self.state)
        log_shared, terms = self.hierarchy.log_shared(new), self._terms_at(new)
        with np.errstate(invalid="ignore"):
            gains = (
                (terms - self._terms).sum(axis=(0, 2)) + log_shared - self._log_shared + log_slopes
            )
        taken = is_inside & (gains > -rng.standard_exponential(len(gains)))
        self.state[taken], self._log_shared[taken] = new[taken], log_shared[taken]
        self._terms[:, taken] = terms[:, taken]

    def _terms_at(self, new: Array) -> Array:
        of_prior = self.hierarchy.log_own(new, (self.state, self._terms))
        if (new == self.state)[..., self.likelihood.columns].all():
            return np.concatenate([of_prior, self._terms[-1:]])
        is_allowed = of_prior.min(axis=0)[..., None] > -np.inf
        return np.concatenate([of_prior, [self.likelihood(np.where(is_allowed, new, self.state))]])

    def _take(self, chains: Array) -> None:
        self.state, self._log_shared = self.state[chains], self._log_shared[chains]
        self._terms = self._terms.take(chains, axis=1)


def effective_draws(draws: Array) -> float:
    """Count the independent draws that the worst column of ``(n, chains, k)`` draws is worth."""
    from scipy import stats

    n, n_chains, _ = draws.shape
    ranks = standardised(stats.rankdata(draws.reshape(n * n_chains, -1), axis=0))
    varies = np.ptp(draws, axis=(0, 1)) > 0
    of_means = ranks.reshape(draws.shape).mean(axis=0).var(axis=0, ddof=1)[varies]
    return float(n_chains / of_means.max(initial=1 / n))
