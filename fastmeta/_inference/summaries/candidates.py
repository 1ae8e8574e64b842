"""The likelihoods that a round can learn, each with its scores on the held-out simulations."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmeta._inference.density.columns import evidence_for
from fastmeta._inference.density.density import Density
from fastmeta._inference.density.of_summaries import fit_gaussian
from fastmeta._inference.density.pooled import Factor, with_trust
from fastmeta._inference.density.values.fit import LearnedValues
from fastmeta._inference.density.values.likelihood import NO_NET
from fastmeta._inference.summaries.compression import screen
from fastmeta._inference.summaries.near import Near
from fastmeta._inference.summaries.weighing import (
    CLEARLY,
    GROUP,
    Trial,
    earned_trust,
    is_biased,
    log_scores,
    weigh,
)
from fastmeta._typing import Array

VALUES = "the values one by one"
_MAX_MODELLED = 25  # Of more numbers than this, a net learns too few of the links.
_VALUES_TO_WEIGH, _LEAST_GROUPS = 1 << 23, 8
_UNKNOWNS_OF_A_SHAPE = 16
_ROWS_THAT_SHOW_ERRORS = 400
_SOUND = 0.85  # A trust that widens a posterior by under a tenth.
_NEGLIGIBLE, _FAR_BEHIND = 0.02, 0.15  # Nats of the held-out score. The first is a shift of 0.2 sd.
_LITTLE_GAIN_OF_A_NET = 0.02  # Nats for a value.


class Candidate(NamedTuple):
    """A likelihood, and what it makes of held-out simulations."""

    name: str  # What it learned from, as the printed result says it.
    likelihood: Factor
    table: Array  # (n, size): each tested simulation's log likelihoods at its rivals
    n_regressions: int = 1  # Those behind it whose own errors its spread leaves out.

    @classmethod
    def of_summary(cls, name: str, learned: Density, trial: Trial) -> "Candidate":
        """Try a likelihood of statistics."""
        rivals = trial.rivals
        table = learned.log_densities(rivals[:, 0].repeat(rivals.shape[1]), rivals.ravel())
        return cls(name, learned.likelihood, table.reshape(rivals.shape))

    @classmethod
    def of_values(cls, learned: LearnedValues, points: Array, trial: Trial) -> "Candidate":
        """Try the likelihood of the values. The trial's rows index the near ``points``."""
        groups, size, density = trial.groups, trial.groups.shape[1], learned.likelihood.density
        table = density(learned.values, groups.repeat(size, axis=0), points[groups.ravel()])
        return cls(VALUES, learned.likelihood, trial.own_first(table.reshape(-1, size, size).mT))

    @classmethod
    def at_rivals(cls, learned: LearnedValues, rows: Array, rivals: Array) -> "Candidate":
        """Try it on some rows, each at its own ``(size, q)`` points."""
        n, size, q = rivals.shape
        density, own = learned.likelihood.density, rows.repeat(size)[:, None]
        table = density(learned.values, own, rivals.reshape(-1, q))
        return cls(VALUES, learned.likelihood, table.reshape(n, size))

    @property
    def scores(self) -> Array:
        """Each held-out simulation's score, at the power that this likelihood earns."""
        return log_scores(earned_trust(self.table) * self.table)

    def is_flawed(self, rivals: Array) -> bool:
        """Tell whether it is too sure or biased, given the rivals' ``(n, size, q)`` points."""
        return earned_trust(self.table) < _SOUND or is_biased(self.table, rivals)


class Pool(NamedTuple):
    """The candidates of a round, as `weigh` combines them."""

    candidates: list[Candidate]
    shares: Array
    trusts: Array

    @classmethod
    def of(cls, candidates: list[Candidate]) -> "Pool":
        """Weigh them."""
        return cls(candidates, *weigh([each.table for each in candidates]))

    @property
    def powers(self) -> Array:
        """The power of each likelihood."""
        return self.shares * self.trusts

    @property
    def table(self) -> Array:
        """The table of their product."""
        return np.tensordot(self.powers, [each.table for each in self.candidates], 1)

    @property
    def scores(self) -> Array:
        """Each held-out simulation's score under that product."""
        return log_scores(self.table)

    def allowing_for(self, n_rows: int, q: int) -> "Pool":
        """Widen it by the errors of a fit to few simulations, which so few held out cannot show.

        A regression with k unknowns adds k / n to the variance of what it predicts. Here each
        has about two unknowns for each parameter, and some for its shape.
        """
        if n_rows >= _ROWS_THAT_SHOW_ERRORS:
            return self
        counts = np.array([each.n_regressions for each in self.candidates])
        excess = counts * (2 * q + _UNKNOWNS_OF_A_SHAPE) / n_rows
        return self._replace(trusts=self.trusts / (1 + excess))

    def beats(self, candidate: Candidate) -> bool:
        """Tell whether a candidate is so far behind that more simulations would not save it."""
        gaps = self.scores - candidate.scores
        return gaps.mean() > _FAR_BEHIND and evidence_for(gaps) > 2 * CLEARLY

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The likelihoods that count, each with its power."""
        pairs = zip(self.candidates, self.powers, strict=True)
        return tuple(with_trust(each.likelihood, power) for each, power in pairs if power)

    def with_likelihoods_of(self, other: "Pool") -> "Pool | None":
        """Give these powers to another round's candidates, if it has them all, with others."""
        powers = {each.name: own for each, own in zip(self.candidates, self.powers, strict=True)}
        moved = np.array([powers.get(each.name, 0.0) for each in other.candidates])
        is_new = np.isclose(moved.sum(), self.powers.sum()) and not np.allclose(moved, other.powers)
        return other._replace(shares=moved, trusts=np.ones(len(moved))) if is_new else None

    def describe(self) -> str:
        """Say what was learned from."""
        used: dict[str, float] = {}
        for each, share in itertools.compress(
            zip(self.candidates, self.shares, strict=True), self.shares
        ):
            used[each.name] = used.get(each.name, 0) + share
        return " and ".join(name + f" ({own:.0%})" * (len(used) > 1) for name, own in used.items())


def affordable(trial: Trial, values: LearnedValues) -> Trial:
    """Cut a trial to the groups that a net over these values can score in about a second."""
    density = values.likelihood.density
    n_groups = max(_VALUES_TO_WEIGH // (len(density.positions) * GROUP**2), _LEAST_GROUPS)
    return trial.first(n_groups) if len(density.weights) else trial


def plainest(
    values: LearnedValues, try_out: Callable[[LearnedValues], Candidate]
) -> tuple[LearnedValues, Candidate]:
    """Drop a net that gains little, unless it clearly tells θ better than the Gaussian base.

    Where the noise is normal, a net weighs the outliers of real data otherwise than it should.
    """
    own = try_out(values)
    if 0 < values.gain < _LITTLE_GAIN_OF_A_NET:
        plain = try_out(base := values.with_density(weights=NO_NET))
        gains = own.scores - plain.scores
        if evidence_for(gains) < CLEARLY or gains.mean() < _NEGLIGIBLE:
            return base, plain
    return values, own


def needs_no_summary(width: int, q: int) -> bool:
    """Tell whether numbers are so few that predictions of θ and θ² would be about as many."""
    return width <= 2 * q + 2


def few_that_matter(near: Near, everywhere: tuple[Array, Array]) -> Near | None:
    """Return the numbers if one density can model them all, or all that depend on θ.

    ``everywhere`` holds the same numbers and the points of other simulations, since a dependence
    that is plain across the prior may be faint in a small region.
    """
    most = max(_MAX_MODELLED, 2 * near.points.shape[1] + 2)
    if len((varying := near.varying()).observed) <= most:
        return varying
    known = np.isfinite(everywhere[0]).all(axis=0) & np.isfinite(near.values).all(axis=0)
    near, others = near.columns(np.asarray(known)), everywhere[0][:, known]
    near = near.columns(screen(near.values, near.points) | screen(others, everywhere[1])).varying()
    return near if 0 < len(near.observed) <= most else None


def score_of_predictions(near: Near, trial: Trial, rng: np.random.Generator) -> float:
    """Score the predictions of θ from some statistics quickly, with the Gaussian base alone."""
    values = near.varying().predictions(rng, curved=False)
    learned = fit_gaussian(near.points, values, near.features)
    return float(Candidate.of_summary("", learned, trial).scores.mean())
