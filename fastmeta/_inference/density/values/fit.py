"""Learning the likelihood value by value, from the simulations of a region."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmeta._inference.density.features import Features
from fastmeta._inference.density.values.base import RowUses, fit_base
from fastmeta._inference.density.values.encoding import Channel, encode
from fastmeta._inference.density.values.flattened import Flattened, distances_of
from fastmeta._inference.density.values.lattice import Lattice
from fastmeta._inference.density.values.likelihood import ValueLikelihood
from fastmeta._inference.density.values.surface import Terms
from fastmeta._inference.density.values.training import Effort, with_net
from fastmeta._kernels.density.values import Values
from fastmeta._typing import Array

_PROBE_ROWS, _ROWS_FOR_SIGNS = 500, 100
_VALUES_PER_STEP = 170  # The base gets about as many values as the net.
_LEAST_PRESENCE = 0.2  # A position that the data lack counts if this share of simulations has it.
_TERMS_FOR_A_SCALE = 50
_LEAST_SHARE_TAME = 0.6


class LearnedValues(NamedTuple):
    """A likelihood, with the near simulations as it reads them."""

    likelihood: ValueLikelihood
    values: Values
    lattice: Lattice
    is_usable: Array  # (n,): False for those that it does not try to describe
    gain: float  # Of the net over the Gaussian base, in nats for a value.

    def with_density(self, **changes: Array) -> "LearnedValues":
        """Change some fields of the likelihood's density."""
        density = replace(self.likelihood.density, **changes)  # type: ignore[arg-type]
        return self._replace(likelihood=replace(self.likelihood, density=density))

    @property
    def positions_differ(self) -> bool:
        """Whether θ moves the means of some positions otherwise than those of others."""
        density, n_channels = self.likelihood.density, len(self.lattice.n_close)
        n_shared = max(n_channels, density.sites.classes.max() + 1)
        own = density.mean.coef[1:, n_channels:], density.offset.coef[1:, n_shared:]
        return any(each.any() for each in own)


def fit_values(
    raw: Flattened,
    near: Array,
    held_out: Array,
    rings: list[Array],
    features: Features,
    effort: Effort,
    rng: np.random.Generator,
) -> LearnedValues | None:
    """Learn from the ``near`` rows, or return None if none of their values varies.

    ``held_out`` marks some of those. ``rings`` lists other rows, from ever further away.
    """
    raw = raw.unfolded(near[-_ROWS_FOR_SIGNS:])
    values, points = raw.of_rows(near), raw.points[near]
    high, low = np.fmax.reduce(values), np.fmin.reduce(values)
    is_common = np.isfinite(values[-_PROBE_ROWS:]).mean(axis=0) > _LEAST_PRESENCE
    kept = (high > low) | ((high < raw.observed) | (low > raw.observed))
    kept &= is_common | np.isfinite(raw.observed)
    if not (kept & (high > low) & np.isfinite(raw.observed)).any():
        return None
    lattice, observed = Lattice.of(raw.shapes, kept), raw.observed[kept]
    values = values if kept.all() else values.compress(kept, axis=1)
    some = rng.permutation(len(near))[: 3 * _PROBE_ROWS // 2]
    some = some[distances_of(values[some], observed).argsort(kind="stable")[:_PROBE_ROWS]]
    basis = np.linalg.qr(Terms.of(features, points[some]).supported(_TERMS_FOR_A_SCALE).table).Q
    channels = [Channel.fit(own, values[some], observed, basis, rng) for own in lattice.members]
    encoded = encode(channels, values)

    def wider() -> Iterator[tuple[Array, Array]]:
        for rows in rings:
            own = raw.of_rows(rows).compress(kept, axis=1)
            yield raw.points[rows], encode(channels, own).centres

    in_range, most_values = (
        _in_range(channels, encoded.centres),
        _VALUES_PER_STEP * effort.most_steps,
    )
    uses = RowUses(held_out, in_range, effort.chances, most_values, effort.is_rough)
    base = fit_base(features, lattice, points, encoded, uses, wider(), rng)
    # A series that has run away is no longer linear in its past, and is nothing like the data.
    is_usable = uses.in_range | (not base.sites.signed)
    rows, tests = (np.flatnonzero(is_usable & marks) for marks in (~held_out, held_out))
    density, gain = with_net(base, points, encoded, rows, tests, effort, rng)
    likelihood = ValueLikelihood(density, encode(channels, observed[None]))
    return LearnedValues(likelihood, encoded, lattice, is_usable, gain)


def _in_range(channels: list[Channel], centres: Array) -> Array:
    """Mark the simulations with the fewest values, mostly none, beyond their scale's reach."""
    limits = np.empty(centres.shape[1])
    for channel in channels:
        limits[channel.positions] = channel.scale.reach / channel.sd
    shares = ((centres > limits) | (centres < -limits)).mean(axis=1)
    return shares <= np.quantile(shares, _LEAST_SHARE_TAME)
