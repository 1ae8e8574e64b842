"""A prior that takes the place of the one that was simulated from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmeta._inference.model.prior import Prior, PriorSpec
from fastmeta._inference.model.prior_density import NOTHING, PriorDensity, Tabulated, Wall
from fastmeta._inference.model.support import Support
from fastmeta._typing import Array

_N_DRAWS = 2000  # That are kept, of ten times as many that are proposed.
_LEAST_SHARE_INSIDE = 0.001  # That leaves 20 draws.


@dataclass(frozen=True)
class Replacement:
    """Its density, which is nothing off its own box, and its draws within the old support."""

    density: PriorDensity
    draws: Array
    share_outside: float

    @classmethod
    def of(
        cls, prior: Prior, names: tuple[str, ...], old: Support, rng: np.random.Generator
    ) -> "Replacement":
        """Check that the new prior has the old one's kinds of parameter, and overlaps it."""
        new = prior.support
        changed = (new.discrete != old.discrete) | (
            new.simplexes.any(axis=0) != old.simplexes.any(axis=0)
        )
        if changed.any():
            name = names[changed.argmax()]
            raise ValueError(
                f"The new prior of {name} must be of the old one's kind: continuous, whole "
                "numbers, or shares that sum to one."
            )
        draws = prior.propose(10 * _N_DRAWS, rng)
        in_box = replace(old, constraint=None).contains(draws)
        kept = draws[in_box][old.allows(draws[in_box])]
        if len(kept) < _LEAST_SHARE_INSIDE * len(draws):
            raise ValueError(
                "The new prior lies almost wholly where the old one had no mass, so no simulation "
                "reaches it. Simulate from the new prior."
            )
        density = PriorDensity.of(prior, rng)
        bounded = np.flatnonzero(np.isfinite(new.bounds).any(axis=0))
        walls: list[Tabulated | Wall] = [_zero_outside(new.low[j], new.high[j]) for j in bounded]
        every = np.arange(len(names))
        columns = [*density.columns, *(every == j for j in bounded)]
        for factor, own in prior.factors:
            if factor.support.constraint:
                walls.append(Wall(factor.support))
                columns.append(np.isin(every, own))
        marks = np.array(columns, bool).reshape(-1, len(names))
        walled = PriorDensity((*density.pieces, *walls), marks)
        return cls(walled, kept[:_N_DRAWS], float(1 - in_box.mean()))


def in_order(prior: PriorSpec, names: tuple[str, ...]) -> dict[Any, Any]:
    """Sort a prior's entries into the order of these names, all of which it must have."""
    checked = Prior(prior, None)
    keys, own = checked.keys, checked.names
    if sorted(own) != sorted(names):
        raise ValueError(
            f"The new prior must name {list(names)}, but names {list(own)}. To change a part, "
            "write {**model.prior, name: ...}."
        )
    order = sorted(prior, key=lambda key: names.index(keys[key][0]))
    ordered = {key: checked.entries[key] for key in order}
    if tuple(name for key in order for name in keys[key]) != names:
        raise ValueError(
            f"A tuple of names or a Vector in the new prior must keep the order {list(names)}."
        )
    return ordered


def _zero_outside(low: float, high: float) -> Tabulated:
    """Return a density that is flat on an interval, and nothing beyond it."""
    ends = np.clip([low, high], -1e300, 1e300)
    beyond = ends + np.array([-1, 1]) * (1e-15 * np.abs(ends) + 1e-100)
    return Tabulated(np.array([beyond[0], *ends, beyond[1]]), np.array([NOTHING, 0, 0, NOTHING]))
