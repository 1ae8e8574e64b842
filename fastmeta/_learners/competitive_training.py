"""How a competitive net is started and trained, on arrays that are already checked."""

import itertools
import math
import numbers
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastmeta._kernels.competitive.nearest import nearest_unit
from fastmeta._kernels.competitive.online import spread_units, train_online
from fastmeta._learners.relocation import relocated
from fastmeta._learners.wild_values import SWAMPING, Bulk
from fastmeta._typing import Array

_WORK_PER_CALL = 2**29  # Multiply-adds between chances to hear Ctrl-C.
_VALUES_PER_CHUNK = 2**20
_SEEDING_POINTS = 10_000
_SEEDING_POINTS_PER_UNIT = 30
_STEPS_PER_UNIT = 1_500
_AUTO_EPOCHS = (5, 100)
_CHECKS_PER_EPOCH = 20
_FIRST_RATE, _LAST_RATE = 0.3, 0.003
_WINS_TO_HALVE_RATE = 20
_PUBLISHED_STRENGTH, _PUBLISHED_FREQUENCY_RATE = 10.0, 1e-4
_SCALED_STRENGTH, _SCALED_FREQUENCY_RATE = 3.0, 0.003


class Conscience(NamedTuple):
    """DeSieno's C and B, and whether the win goes to the nearest unit or to the one that moves."""

    conscience: float
    frequency_rate: float
    count_nearest: bool

    @classmethod
    def resolve(cls, choice: Any, n_units: int, variance: float) -> "Conscience":
        """Read a user's ``conscience``, for data with this total variance."""
        if isinstance(choice, str) and choice == "published":
            return cls(_PUBLISHED_STRENGTH, _PUBLISHED_FREQUENCY_RATE, True)
        if isinstance(choice, (bool, np.bool_)):
            choice = _SCALED_STRENGTH * bool(choice)
        if not isinstance(choice, numbers.Real) or not 0 <= float(choice) < math.inf:
            raise ValueError(
                "conscience must be False, True, 'published' or a strength of 0 or more, "
                f"not {choice!r}."
            )
        return cls(float(choice) * n_units * variance, _SCALED_FREQUENCY_RATE / n_units, False)


class Spread(NamedTuple):
    """The number of points seen, their mean, and their mean squared distance from it."""

    n: int
    mean: Array
    variance: float

    @classmethod
    def of(cls, points: Array, weights: Array | None) -> "Spread":
        """Measure ``(n, d)`` points. One wild point must not set the whole net's conscience."""
        spread, bulk = cls._exact(points, weights), Bulk.of(points)
        if spread.variance > SWAMPING * bulk.variance.sum() and (wild := bulk.wild(points)).any():
            return cls._exact(bulk.tame(points, wild), weights)
        return spread

    @classmethod
    def _exact(cls, points: Array, weights: Array | None) -> "Spread":
        n, d = points.shape
        shares = np.full(n, 1 / n) if weights is None else weights / weights.sum()
        mean = np.zeros(d)
        for rows in chunks(n, _VALUES_PER_CHUNK // d):
            mean += np.einsum("i,ij->j", shares[rows], points[rows].astype(float, copy=False))
        errors = squared_errors(points, mean[None], np.zeros(n, np.int64))
        return cls(n, mean, float(np.average(errors, weights=weights)))

    def merge(self, other: "Spread") -> "Spread":
        """Pool two sets of points."""
        share, gap = other.n / (self.n + other.n), other.mean - self.mean
        within = (1 - share) * self.variance + share * other.variance
        between = share * (1 - share) * float((gap * gap).sum())
        return Spread(self.n + other.n, self.mean + share * gap, within + between)


@dataclass
class Net:
    """A net in training. It is float64 whatever the data, so small steps are never rounded away."""

    units: Array  # (k, d)
    win_frequency: Array  # (k,)
    n_steps: int = 0

    def learn(self, points: Array, order: Array, rates: Array, conscience: Conscience) -> None:
        """Show ``points[order]`` to the net."""
        for steps in chunks(len(order), _WORK_PER_CALL // (self.units.size + 256)):
            state = self.units, self.win_frequency
            train_online(points, order[steps], rates[steps], *state, **conscience._asdict())
        self.n_steps += len(order)

    def relocate(self, points: Array, weights: Array | None, rng: np.random.Generator) -> None:
        """Move the units that help least to where they help most."""
        self.units = relocated(self.units, points, weights, assign(points, self.units), rng)


def chunks(count: int, size: int) -> Iterator[slice]:
    """Cut ``count`` items into slices of a size, or of one item if that size is zero."""
    size = max(size, 1)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def assign(points: Array, units: Array) -> Array:
    """Label ``(n, d)`` points with their nearest units, in float32 only if both are."""
    dtype = np.result_type(points, units)
    units = np.ascontiguousarray(units, dtype)
    parts = [
        nearest_unit(points[rows].astype(dtype, copy=False), units)
        for rows in chunks(len(points), 8 * _WORK_PER_CALL // (units.size + 256))
    ]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def squared_errors(points: Array, units: Array, labels: Array) -> Array:
    """Give each point's squared distance to its unit, ``(n,)`` in float64."""
    errors = np.empty(len(points))
    for rows in chunks(len(points), _VALUES_PER_CHUNK // points.shape[1]):
        gaps = np.subtract(points[rows], units.take(labels[rows], axis=0), dtype=np.float64)
        errors[rows] = np.einsum("ij,ij->i", gaps, gaps)
    return errors


def mean_error(points: Array, weights: Array | None, units: Array, squared: bool) -> float:
    """Average the distance to the nearest unit, or its square."""
    errors = squared_errors(points, units, assign(points, units))
    return float(np.average(errors if squared else np.sqrt(errors), weights=weights))


def start_net(
    points: Array, weights: Array | None, n_units: int, init: Any, rng: np.random.Generator
) -> Net:
    """Place the units: by k-means++, uniformly in the data's box, or as a ``(k, d)`` array says."""
    if not isinstance(init, str):
        units = np.array(init, np.float64, order="C")
    elif init == "uniform":
        low, high = points.min(axis=0), points.max(axis=0)
        units = rng.uniform(low.astype(float), high.astype(float), (n_units, points.shape[1]))
    else:
        units = _spread(points, weights, n_units, rng)
    return Net(units, np.full(n_units, 1 / n_units))


def _spread(points: Array, weights: Array | None, n_units: int, rng: np.random.Generator) -> Array:
    limit = max(_SEEDING_POINTS, _SEEDING_POINTS_PER_UNIT * n_units)
    if weights is None and len(points) <= limit:
        return _spread_over(points, n_units, rng)
    rows = epochs(len(points), weights, 1, rng, length=limit)[:limit]
    units = _spread_over(points[rows], n_units, rng)
    if len(np.unique(units, axis=0)) < n_units:  # The sample may have missed the rare points.
        return _spread_over(points, n_units, rng)
    return units


def _spread_over(points: Array, n_units: int, rng: np.random.Generator) -> Array:
    columns = np.array(points.T, np.float64, order="C")
    chosen = np.full(n_units, rng.integers(len(points)))
    nearest = squared_errors(points, points[chosen[:1]], np.zeros(len(points), np.int64))
    draws = rng.random((n_units - 1, 2 + int(math.log(n_units))))
    for units in chunks(n_units - 1, _WORK_PER_CALL // (draws.shape[1] * columns.size)):
        spread_units(columns, draws[units], nearest, chosen[1:][units])
    return points[chosen].astype(np.float64)


def epochs(
    n: int, weights: Array | None, count: int, rng: np.random.Generator, length: int = 0
) -> Array:
    """List the rows of ``count`` shuffled epochs. A row appears in proportion to its weight."""
    if weights is None:
        rows = np.tile(np.arange(n), (count, 1))
    else:
        # Evenly spaced draws show each row its due number of times, to within one.
        length = length or n
        edges = np.cumsum(weights)
        places = (np.arange(length) + rng.random((count, 1))) * (edges[-1] / length)
        rows = np.searchsorted(edges[:-1], places, side="right")
    return rng.permuted(rows, axis=1, out=rows).ravel()


def auto_epochs(n: int, n_units: int) -> int:
    """Give each unit enough steps to settle, and each point a few turns."""
    return min(max(-(-_STEPS_PER_UNIT * n_units // n), _AUTO_EPOCHS[0]), _AUTO_EPOCHS[1])


def train_epochs(
    net: Net,
    points: Array,
    weights: Array | None,
    rng: np.random.Generator,
    *,
    n_epochs: int,
    rate: float | None,
    conscience: Conscience,
    target_error: float | None,
    squared: bool,
    relocate: bool,
) -> bool:
    """Train at a constant rate, or with None a falling one. Tell whether the target was met.

    Units are relocated halfway, when they have found their clusters and can still settle again.
    """
    n, n_steps = len(points), n_epochs * len(points)
    # The last steps should average over a good part of each cell's points.
    last_rate = min(_LAST_RATE, 2 * len(net.units) / n)
    decay = math.log(last_rate / _FIRST_RATE) / n_steps
    # A check passes over all the data, so one after every step would cost n² an epoch.
    stride = _VALUES_PER_CHUNK if target_error is None else -(-n // _CHECKS_PER_EPOCH)

    def on_target() -> bool:
        if target_error is None:
            return False
        return mean_error(points, weights, net.units, squared) <= target_error

    for batch in chunks(n_epochs, _VALUES_PER_CHUNK // n):
        order = epochs(n, weights, batch.stop - batch.start, rng)
        halfway = n_steps // 2 - net.n_steps
        cuts = {*range(0, len(order), stride), len(order)}
        cuts |= {halfway} if relocate and 0 < halfway < len(order) else set()
        for steps in itertools.starmap(slice, itertools.pairwise(sorted(cuts))):
            if on_target():
                return True
            if relocate and steps.start == halfway:
                net.relocate(points, weights, rng)
            clock = net.n_steps + np.arange(steps.stop - steps.start, dtype=float)
            rates = (
                _FIRST_RATE * np.exp(decay * clock) if rate is None else np.full_like(clock, rate)
            )
            net.learn(points, order[steps], rates, conscience)
    return on_target()


def streaming_rates(net: Net, count: int) -> Array:
    """Give the next rates of a stream of unknown length. They fall as 1 / steps per unit."""
    wins = (net.n_steps + np.arange(count)) / len(net.units)
    return _FIRST_RATE / (1 + wins / _WINS_TO_HALVE_RATE)
