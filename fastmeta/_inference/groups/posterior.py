"""The posterior of a study, known by its draws."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from fastmeta._inference.model.support import Support
from fastmeta._inference.model.vector import element_names
from fastmeta._inference.posterior.posterior import Posterior
from fastmeta._typing import Array


@dataclass(frozen=True, eq=False)
class StudyPosterior(Posterior):
    """Its parameters are the model's, with each PerGroup spread out over the G groups."""

    draws: Array  # (m, P), in random order
    own: Array  # (p,): it marks the model's PerGroup parameters
    of_one_group: Support
    p_values: Array  # (G,), of each group's test of misfit

    @functools.cached_property
    def columns(self) -> Array:
        """The ``(G, p)`` places of each group's θ among the P parameters."""
        counts = np.where(self.own, len(self.p_values), 1)
        return counts.cumsum() - counts + self.own * np.arange(len(self.p_values))[:, None]

    @functools.cached_property
    def support(self) -> Support:
        """Each parameter's range, with no constraint."""
        sources = np.repeat(np.arange(len(self.own)), np.where(self.own, len(self.p_values), 1))
        return replace(self.of_one_group, constraint=None).of(sources.tolist())

    def __len__(self) -> int:
        return 1

    def take(self, rows: Array | slice) -> "StudyPosterior":
        """Select its one study."""
        return self

    def sample(self, n: int, rng: Generator) -> Array:
        """Return ``(1, n, P)`` draws. Past the stored ones, they repeat."""
        return self.draws[np.resize(rng.permutation(len(self.draws)), n)][None]

    def log_prob(self, theta: Array) -> Array:
        """Refuse."""
        raise ValueError("A fit of groups has draws but no density. Use sample or interval.")

    def _equally_likely(self, tail: float = 0.5) -> Iterator[Array]:
        yield self.draws.T[None]

    def _inside(self, mean: Array) -> Array:
        return mean


def spread_out(states: Array, own: Array) -> Array:
    """Lay ``(m, G, p)`` states out as ``(m, P)`` draws."""
    return np.hstack([states[:, : None if is_own else 1, j] for j, is_own in enumerate(own)])


def label_of(key: Any) -> str:
    """Write a group's key, the same before and after saving."""
    return ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)


def names_of_study(names: tuple[str, ...], own: Array, keys: tuple[Any, ...]) -> tuple[str, ...]:
    """Name those P parameters."""
    each = (
        element_names(name, [*map(label_of, keys)]) if is_own else (name,)
        for name, is_own in zip(names, own, strict=True)
    )
    return tuple(itertools.chain.from_iterable(each))
