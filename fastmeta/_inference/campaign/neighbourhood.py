"""The region that a round explores, and the simulations of the bank that lie in it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator, SeedSequence

from fastmeta._inference.density.features import Features
from fastmeta._inference.density.likelihood import Likelihood
from fastmeta._inference.density.of_summaries import fit_success
from fastmeta._inference.density.values.fit import LearnedValues, fit_values
from fastmeta._inference.density.values.flattened import Flattened, distances_of
from fastmeta._inference.density.values.training import Effort
from fastmeta._inference.model.cloud import Cloud
from fastmeta._inference.model.support import Support
from fastmeta._inference.posterior.sampler import within_reach
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.summaries.candidates import needs_no_summary
from fastmeta._inference.summaries.weighing import Trial, groups_of
from fastmeta._typing import Array

# With their working copies, these keep a round under a gigabyte.
_MAX_NEAR_VALUES, _MAX_VALUES_IN_A_RING = 20_000_000, 3_000_000
_RADII_OF_RINGS = 3, 10, 30  # In units of the region's own.
_ENOUGH_WITH_VALUES = 3000  # With so many, those whose raw values were not kept add little.
# A round takes the nearest simulations until it has so many. Fewer give a likelihood that is sure
# of its own errors.
_LEAST_NEAR = 70
_FAR = 4.0  # Times the distance from the data within which a tenth of the simulations lie.
_LEAST_CLOSE = 100  # Fewer could not support a regression.


class Reach(NamedTuple):
    """Points that span a region, and their cloud. The region is where that is over ``level``."""

    points: Array
    cloud: Cloud
    level: float
    propose: Callable[[int, Generator], Array]  # It draws (n, p) parameters to simulate there.

    @classmethod
    def of(cls, points: Array, cloud: Cloud, propose: Callable[[int, Generator], Array]) -> "Reach":
        """Set the level a little under the lowest point."""
        return cls(points, cloud, float(cloud.height(points).min()) - 1, propose)


class Neighbourhood(NamedTuple):
    """The simulations within reach."""

    bank: SimulationBank
    support: Support
    reach: Reach
    every_point: Array  # (len(bank), q)
    spread: Array  # The same, with whole numbers spread over their intervals.
    rows: Array  # Those that succeeded.
    failed: Array
    features: Features
    has_values: bool  # Whether the raw values of all those rows are at hand.

    @classmethod
    def of(
        cls, bank: SimulationBank, reach: Reach, support: Support, rng: Generator
    ) -> "Neighbourhood":
        """Leave out those with no raw values, if they are few or the others are enough."""
        points, spread = support.coordinates(bank.theta), support.coordinates(bank.theta, rng)
        good, least = bank._succeeded, max(_LEAST_NEAR, least_round(len(bank.names)) // 2)
        rows = np.flatnonzero(good)[within_reach(reach.cloud, reach.level, spread[good], least)]
        failed = np.flatnonzero(~good & within_reach(reach.cloud, reach.level, spread, 1))
        kept = rows[bank._has_values[rows]]
        has_values = len(kept) >= min(max(len(rows) / 2, least), _ENOUGH_WITH_VALUES)
        if has_values and bank._positions:
            # Failures are thinned alike, or the chance of success would be wrong.
            most = _MAX_NEAR_VALUES // bank._positions.width
            first = kept[-most] if len(kept) > most else 0
            rows, failed = (x[bank._has_values[x] & (x >= first)] for x in (rows, failed))
        features = Features.fit(points[rows], reach.cloud, support)
        return cls(bank, support, reach, points, spread, rows, failed, features, has_values)

    @property
    def points(self) -> Array:
        """The ``(n, q)`` points of the rows."""
        return self.every_point[self.rows]

    @property
    def has_many_values(self) -> bool:
        """Whether the likelihood can be learned value by value."""
        return self.has_values and keeps_many_values(self.bank, self.every_point.shape[1])

    def unspread(self, points: Array) -> Array:
        """Put whole numbers back on their values."""
        return self.support.coordinates(self.support.parameters(points))

    def are_close(self, rows: Array) -> Array:
        """Mark the bank's rows whose values neither explode nor are merely far from the data."""
        distances = distances_of(self.bank._values(rows), self.bank._observed_values)
        ordered = np.sort(distances)
        least = ordered[: max(_LEAST_CLOSE, len(rows) // 3)][-1]
        return distances <= max(_FAR * ordered[len(rows) // 10], least)

    def trial(self, held_out: Array, values: LearnedValues | None, rng: Generator) -> Trial:
        """Group some of the `points`. Simulations that are far from the data go untested."""
        q = self.every_point.shape[1]
        groups = held_out[groups_of(self.features(self.points[held_out])[1][:, :q], rng)]
        if values is None:
            return Trial(groups, np.ones(groups.shape, bool))
        close = self.are_close(self.rows[groups.ravel()]).reshape(groups.shape)
        return Trial(
            groups, both if (both := close & values.is_usable[groups]).any(axis=1).all() else close
        )

    def success(self, final: bool, seed: SeedSequence) -> tuple[Likelihood, ...]:
        """Learn the chance of success, if it varies. It also rules out values never simulated."""
        chance = fit_success(self.points, self.every_point[self.failed], self.features, final, seed)
        return (chance,) if chance.success or len(self.features.categories) else ()

    def fit_values(self, held_out: Array, effort: Effort, rng: Generator) -> LearnedValues | None:
        """Learn the likelihood value by value, if there are enough values for that to help."""
        bank, positions = self.bank, self.bank._positions
        if not (positions and self.has_many_values):
            return None
        cloud, level = self.reach.cloud, self.reach.level
        others = np.setdiff1d(np.flatnonzero(bank._succeeded & bank._has_values), self.rows)
        top, heights = cloud.height(self.reach.points).max(), cloud.height(self.spread[others])
        radii = np.sqrt(np.maximum(top - heights, 0) / (top - level))
        labels, most = np.digitize(radii, _RADII_OF_RINGS), _MAX_VALUES_IN_A_RING // positions.width
        rings = [others[(labels == own) & (radii > 1)][-most:] for own in np.unique(labels)]
        raw = Flattened(positions.shapes, bank._observed_values, self.every_point, bank._values)
        marks = np.isin(np.arange(len(self.rows)), held_out)
        return fit_values(raw, self.rows, marks, [*filter(len, rings)], self.features, effort, rng)


def least_round(n_parameters: int) -> int:
    """Return the fewest simulations that a round should have."""
    return max(50, 10 * (n_parameters + 1))


def least_budget(n_parameters: int) -> int:
    """Return the fewest simulations of a whole fit."""
    return max(100, 8 * (n_parameters + 1))


def smallest_round(n_parameters: int) -> int:
    """Return the size of a round when the budget has no room for five of `least_round`."""
    return max(25, 3 * (n_parameters + 1))


def keeps_many_values(bank: SimulationBank, q: int) -> bool:
    """Tell whether the bank keeps raw values, and more than one density would model at once."""
    return bank._positions is not None and not needs_no_summary(bank._positions.width, q)
