"""The prior of a whole study, at the states of many chains.

A state has shape (chains, groups, p): each group's own θ, with the shared parameters repeated.
"""

import itertools

import numpy as np
from numpy.random import Generator

from fastmeta._inference.model.dependent import Dependent, Laws
from fastmeta._inference.model.prior import Prior
from fastmeta._inference.model.prior_density import PriorDensity
from fastmeta._inference.posterior.decentred import on_the_line
from fastmeta._typing import Array


def parents_of_groups(prior: Prior) -> Array:
    """Mark the parameters that a PerGroup's function takes."""
    taken = [
        j for each in prior.dependents if prior.per_group[each.columns[0]] for j in _parents(each)
    ]
    return np.isin(np.arange(len(prior.names)), taken)


def _parents(entry: Dependent) -> list[int]:
    return [j for block in entry.function.arguments.values() for j in block.columns]


class Hierarchy:
    """A prior with a PerGroup, split into what is counted once and what each group adds."""

    def __init__(self, prior: Prior, rng: Generator) -> None:
        self.prior, self.support, self.own = prior, prior.support, prior.per_group
        density = PriorDensity.of(prior, rng)
        is_own = np.array(
            [
                self.own[piece.columns[0]]
                if isinstance(piece, Dependent)
                else self.own[columns].any()
                for piece, columns in zip(density.pieces, density.columns, strict=True)
            ],
            bool,
        )
        is_function = np.array([isinstance(piece, Dependent) for piece in density.pieces], bool)
        self._of_shared, self._of_plain_own = (
            PriorDensity(tuple(itertools.compress(density.pieces, marks)), density.columns[marks])
            for marks in (~is_own, is_own & ~is_function)
        )
        self.functions = [each for each in prior.dependents if self.own[each.columns[0]]]
        self._latest_laws: dict[int, tuple[bytes, Laws]] = {}

    def blocks(self) -> list[Array]:
        """Mark the shared parameters that move together: each function's parents, and the rest."""
        every = np.arange(len(self.own))
        blocks = [np.isin(every, _parents(each)) & ~self.own for each in self.functions]
        blocks.append(~self.own & ~np.any([self.own, *blocks], axis=0))
        for shares in self.support.simplexes:  # They must go on summing to one.
            blocks = [own | shares if (own & shares).any() else own for own in blocks]
        return [own for own in np.unique(blocks, axis=0) if own.any()]

    def log_shared(self, state: Array) -> Array:
        """Return each chain's log prior of the shared parameters."""
        return self._of_shared(state[:, 0])

    def log_own(self, state: Array, known: tuple[Array, Array] | None = None) -> Array:
        """Return the ``(terms, chains, groups)`` log prior of the groups' own parameters.

        A term is copied from a ``known`` state and its terms, if nothing in it has changed.
        """
        flat = state.reshape(-1, state.shape[2])
        changed = (state != known[0]).any(axis=(0, 1)) if known else np.ones(len(self.own), bool)
        terms = [np.where(self.support.contains(flat), self._of_plain_own(flat), -np.inf)]
        for index, entry in enumerate(self.functions, 1):
            if known and not changed[[*entry.columns, *_parents(entry)]].any():
                terms.append(known[1][index].ravel())
                continue
            laws, values = self._laws(entry, state), self._values(entry, state)
            logs = laws._replace(shape=values.shape).apply(
                "logpmf" if entry.discrete else "logpdf", values
            )
            terms.append(np.nan_to_num(logs, nan=-np.inf, neginf=-np.inf, posinf=700).ravel())
        return np.reshape(terms, (-1, *state.shape[:2]))

    def with_new_groups(self, state: Array, rng: Generator) -> Array:
        """Draw every group's own parameters from their prior, before any constraint."""
        state = state.copy()
        for factor, columns in self.prior.factors:
            if self.own[columns[0]]:
                n = state.shape[0] * state.shape[1]
                state[..., columns] = factor.sample(n, rng).reshape(*state.shape[:2], -1)
        for entry in self.functions:
            laws = self._laws(entry, state)._replace(shape=self._values(entry, state).shape)
            state[..., entry.columns[0]] = laws.sample(rng).reshape(state.shape[:2])
        return state

    def carried_along(self, old: Array, new: Array) -> tuple[Array, Array]:
        """Move each group's own values to the same place in their prior under new shared ones.

        Also return each chain's log Jacobian.
        """
        new, log_slopes = new.copy(), np.zeros(len(new))
        for entry in self.functions:
            if entry.discrete or (new == old)[..., _parents(entry)].all():
                continue
            with np.errstate(all="ignore"):
                link, inverse, middle, spread = on_the_line(self._laws(entry, old))
                _, new_inverse, new_middle, new_spread = on_the_line(self._laws(entry, new))
                free = link(self._values(entry, old))
                values, slopes = new_inverse(new_middle + (free - middle) * new_spread / spread)
                slopes = slopes - inverse(free)[1] + np.log(new_spread / spread)
            new[..., entry.columns[0]] = values.reshape(new.shape[:2])
            log_slopes += slopes.reshape(new.shape[:2]).sum(axis=1)
        return new, log_slopes

    def _laws(self, entry: Dependent, state: Array) -> Laws:
        """Call a user's function once for each chain, or each group if it takes their values."""
        takes_own = self.own[_parents(entry)].any()
        theta = state.reshape(-1, state.shape[2]) if takes_own else state[:, 0]
        # A SciPy distribution takes longer to make than to use, and most steps keep its arguments.
        key, latest = theta[:, _parents(entry)].tobytes(), self._latest_laws.get(entry.columns[0])
        if not latest or latest[0] != key:
            latest = self._latest_laws[entry.columns[0]] = key, entry.laws(theta.copy())
        return latest[1]

    def _values(self, entry: Dependent, state: Array) -> Array:
        """Lay an entry's values out with a row for each of its `_laws`."""
        values = state[..., entry.columns[0]]
        return values.reshape(-1, 1) if self.own[_parents(entry)].any() else values
