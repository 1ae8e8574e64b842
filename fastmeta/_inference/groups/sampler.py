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
        self._blocks, self._memory = self.hierarchy.blocks(), self.state.copy()
        self._log_shared = self.hierarchy.log_shared(self.state)
        self._log_own = self.hierarchy.log_own(self.state)
        self._log_likelihood = self.likelihood(self.state)

    def warm_up(self, n_stages: int, rng: Generator) -> None:
        """Find the posterior, and the steps that suit it."""
        n_chains, n_groups, _ = self.state.shape
        n_copies = min(-(-_STATES_REMEMBERED // n_chains), _SWEEPS_PER_STAGE)
        for stage in range(n_stages):
            states = self.draw(n_copies, _SWEEPS_PER_STAGE // n_copies, rng)
            totals = self._log_likelihood.sum(axis=1)
            sd = np.sqrt(n_groups * self.likelihood.n_summaries / 2 + 1)
            is_sound = (totals > np.median(totals) - _LOST * sd) & np.isfinite(
                self._log_own.sum(axis=1)
            )
            if stage < n_stages - 1 and is_sound.any():
                self._take(
                    np.where(
                        is_sound,
                        np.arange(n_chains),
                        rng.choice(np.flatnonzero(is_sound), n_chains),
                    )
                )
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
        log_own = self.hierarchy.log_own(new)
        log_likelihood = self.likelihood(np.where(log_own[..., None] > -np.inf, new, self.state))
        with np.errstate(invalid="ignore"):
            gains = (
                log_likelihood
                - self._log_likelihood
                + (0 if is_from_prior else log_own - self._log_own)
            )
        is_stranded = self._log_own == -np.inf
        taken = ((gains > -rng.standard_exponential(gains.shape)) | is_stranded) & (
            log_own > -np.inf
        )
        self.state[taken], self._log_own[taken] = new[taken], log_own[taken]
        self._log_likelihood[taken] = log_likelihood[taken]

    def _try_in_each_chain(self, new: Array, log_slopes: Array | int, rng: Generator) -> None:
        hierarchy, support = self.hierarchy, self.hierarchy.support
        # A user's functions are only ever shown values within the bounds.
        is_inside = np.asarray(((support.low <= new) & (new <= support.high)).all(axis=(1, 2)))
        new = np.where(is_inside[:, None, None], new, self.state)
        log_shared, log_own = hierarchy.log_shared(new), hierarchy.log_own(new)
        changes_data = (new != self.state)[..., self.likelihood.columns].any()
        log_likelihood = self.likelihood(new) if changes_data else self._log_likelihood
        with np.errstate(invalid="ignore"):
            gains = (log_own - self._log_own + log_likelihood - self._log_likelihood).sum(axis=1)
            gains += log_shared - self._log_shared + log_slopes
        taken = is_inside & (gains > -rng.standard_exponential(len(gains)))
        self.state[taken], self._log_shared[taken] = new[taken], log_shared[taken]
        self._log_own[taken], self._log_likelihood[taken] = log_own[taken], log_likelihood[taken]

    def _take(self, chains: Array) -> None:
        self.state, self._log_shared = self.state[chains], self._log_shared[chains]
        self._log_own, self._log_likelihood = self._log_own[chains], self._log_likelihood[chains]


def effective_draws(draws: Array) -> float:
    """Count the independent draws that the worst column of ``(n, chains, k)`` draws is worth."""
    from scipy import stats

    n, n_chains, _ = draws.shape
    ranks = standardised(stats.rankdata(draws.reshape(n * n_chains, -1), axis=0))
    varies = np.ptp(draws, axis=(0, 1)) > 0
    of_means = ranks.reshape(draws.shape).mean(axis=0).var(axis=0, ddof=1)[varies]
    return float(n_chains / of_means.max(initial=1 / n))
