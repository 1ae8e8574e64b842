"""Learning each candidate likelihood from a neighbourhood, and pooling them."""

import itertools
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator, SeedSequence

from fastmeta._inference.campaign.families import FixedStatistics
from fastmeta._inference.campaign.neighbourhood import Neighbourhood
from fastmeta._inference.checks.misfit import (
    MAX_ROWS,
    MISFIT_LEVEL,
    likelihood_p_value,
    statistics_p_value,
)
from fastmeta._inference.checks.residuals import residual_p_value
from fastmeta._inference.density.density import DENSITIES, Density
from fastmeta._inference.density.of_summaries import Training, hold_out
from fastmeta._inference.density.values.fit import LearnedValues
from fastmeta._inference.density.values.training import Effort
from fastmeta._inference.posterior.sampled import SampledPosterior
from fastmeta._inference.summaries.candidates import VALUES, Candidate, Pool, affordable, plainest
from fastmeta._inference.summaries.fixed.kinds import Statistics
from fastmeta._inference.summaries.learned import (
    RAW,
    SUMMARIES,
    Material,
    Summary,
    is_built_in,
    name_of,
)
from fastmeta._inference.summaries.near import Near
from fastmeta._inference.summaries.slopes import slopes_of
from fastmeta._inference.summaries.weighing import rivals_around
from fastmeta._runs.seeds import child, stream
from fastmeta._runs.threads import side_by_side
from fastmeta._typing import Array

# Of the net over values. Once it is beaten, it serves only the last test of misfit.
_EARLY_STEPS, _FINAL_STEPS, _STEPS_WHEN_BEATEN = 15_000, 45_000, 1_000
_LEAST_EARLY_GAIN = 0.25  # Nats. An early round only guides the next, and checks the last.
# This share of the simulations, those nearest to the last posterior, get the full attention.
_SHARE_ATTENDED, _LEAST_CHANCE = 0.25, 0.05
_LITTLE_GAIN = 0.25  # Of the held-out score, in nats. It is that of a shift of 0.7 sd.
_ROWS_FOR_SCREENING, _MAX_SCREENED = 3000, 400  # These bound the time that screening takes.
# With more simulations, the regression at each position finds all that is linear in raw values.
_FEW_ROWS = 2500
_TESTED_AMONG_MANY = 400  # They show a trust to about 7%.


class Outcome(NamedTuple):
    """A round's pool, and what its checks need."""

    pool: Pool
    rivals: Array  # (n, size, q): the points that each tested simulation chose from
    fixed: Near
    statistics: Statistics
    of_summary: Density | None  # The best.
    of_values: LearnedValues | None

    def fit_p_value(self, posterior: Array) -> float:
        """Test the data against the simulations, given ``(m, q)`` points of the posterior."""
        points, tests = (
            self.fixed.points,
            [partial(statistics_p_value, self.fixed, self.statistics)],
        )
        if self.of_values:
            tests.append(partial(residual_p_value, self.of_values, points, posterior))
        if self.of_summary:
            tests.append(partial(likelihood_p_value, self.of_summary, len(points), posterior))
        return min(side_by_side(tests))


@dataclass
class Contest:
    """What the candidates carry from round to round. One that is beaten is not trained again."""

    statistics: FixedStatistics
    has_many_parameters: bool
    _densities: dict[tuple[str, str], Density] = field(default_factory=dict)
    _beaten: set[str] = field(default_factory=set)

    def run(
        self,
        near: Neighbourhood,
        last: SampledPosterior | None,
        final: bool,
        is_steady: bool,
        seed: SeedSequence,
    ) -> Outcome:
        """Learn and weigh. ``last`` is the posterior of the round before."""
        rng, chances = stream(seed, "contest"), _chances(near, last)
        held_out = hold_out(chances, rng)
        values = self._fit_values(near, held_out, chances, final, rng)
        if values and self.has_many_parameters:
            return self._of_values_alone(near, values, held_out, last, final, rng)
        trial = near.trial(held_out, values, rng)
        fixed = self.statistics.near(near, trial, not values or values.positions_differ, final, rng)

        candidates, slopes = {}, None
        if values:
            trial = affordable(trial, values)
            values, own = plainest(values, lambda x: Candidate.of_values(x, near.points, trial))
            candidates[VALUES, ""] = own
            if "slopes" not in self._beaten and own.is_flawed(near.points[trial.rivals]):
                slopes = slopes_of(values, near.unspread((last or near.reach).points))
        summaries = self._summaries(near, fixed, slopes, bool(values), rng)
        learned = {}
        for key in itertools.product(summaries, DENSITIES):
            name, table, is_regression = summaries[key[0]]
            own_seed, earlier = child(seed, key[0]), self._densities.get(key)
            training = Training(near.features, held_out, final, own_seed, earlier)
            if density := DENSITIES[key[1]](near.points, table, training):
                learned[key], own = density, Candidate.of_summary(name, density, trial)
                n_regressions = is_regression + (not density.allows_for_its_error)
                candidates[key] = own._replace(n_regressions=n_regressions)
        self._densities |= learned

        pool = Pool.of(list(candidates.values()))
        if values and pool.shares[0] < 1 and _misleads(pool, fixed, self.statistics.best):
            pool = pool._replace(shares=np.eye(len(candidates))[0])
        pool = pool.allowing_for(len(near.rows), near.points.shape[1])
        if is_steady:
            self._retire(list(candidates), pool)
        for index, key in enumerate(candidates):
            if final and key in learned and pool.shares[index]:
                likelihood = learned[key].finished(child(seed, key[0]))
                pool.candidates[index] = candidates[key]._replace(likelihood=likelihood)
        best = max(learned, key=lambda key: candidates[key].scores.mean(), default=None)
        of_summary, rivals = best and learned[best], near.points[trial.rivals]
        return Outcome(pool, rivals, fixed, self.statistics.best, of_summary, values)

    def _of_values_alone(
        self,
        near: Neighbourhood,
        values: LearnedValues,
        held_out: Array,
        last: SampledPosterior | None,
        final: bool,
        rng: Generator,
    ) -> Outcome:
        """Among many parameters any candidate tells one simulation's θ from another's.

        So none could lose, and the worst would share the pool. Close rivals still show the trust.
        """
        rows, around = held_out[:_TESTED_AMONG_MANY], (last or near.reach).points
        rivals = rivals_around(near.points[rows], around - around.mean(axis=0), rng)
        values, own = plainest(values, lambda x: Candidate.at_rivals(x, rows, rivals))
        for_misfit = near._replace(rows=near.rows[-MAX_ROWS:])
        fixed = self.statistics.near(for_misfit, None, False, final, rng)
        return Outcome(Pool.of([own]), rivals, fixed, self.statistics.best, None, values)

    def _fit_values(
        self, near: Neighbourhood, held_out: Array, chances: Array, final: bool, rng: Generator
    ) -> LearnedValues | None:
        n_steps = _FINAL_STEPS if final else _EARLY_STEPS
        if VALUES in self._beaten:
            n_steps = _STEPS_WHEN_BEATEN if final else 0
        effort = Effort(n_steps, chances)
        if not final:
            effort = effort._replace(least_gain=_LEAST_EARLY_GAIN)
        return near.fit_values(held_out, effort, rng) if n_steps else None

    def _summaries(
        self,
        near: Neighbourhood,
        fixed: Near,
        slopes: Array | None,
        has_values: bool,
        rng: Generator,
    ) -> dict[str, Summary]:
        """Learn those that are not beaten. A round never ends up with no candidate."""
        kind, found = self.statistics.best, {}
        rivals: tuple[str, ...] = (VALUES,) if has_values and VALUES not in self._beaten else ()
        parts = _beside_values(near, fixed, kind), self._unsummarised(near, fixed), slopes
        for key, summarise in SUMMARIES.items():
            is_last_resort = key == "predictions" and not rivals
            is_wanted = key not in self._beaten or is_last_resort
            if is_wanted and (summary := summarise(Material(fixed, kind, *parts, rivals), rng)):
                found[key], rivals = summary, (*rivals, key)
        return found

    def _unsummarised(
        self, near: Neighbourhood, fixed: Near
    ) -> tuple[str, Near, tuple[Array, Array]] | None:
        """Return that field of the `Material`."""
        bank, kind = near.bank, self.statistics.best
        if not near.has_many_values:
            if is_built_in(kind):
                return None
            rows = np.flatnonzero(bank._succeeded)[:_ROWS_FOR_SCREENING]
            anywhere = self.statistics.table(bank, rows)[:-1], near.every_point[rows]
            return name_of(kind), fixed, anywhere
        if len(observed := bank._observed_values) > _MAX_SCREENED:
            return None
        raw = fixed._replace(values=bank._values(near.rows), observed=observed)
        if (np.isnan(raw.values) != np.isnan(observed)).any():
            return None
        rows = np.flatnonzero(bank._succeeded & bank._has_values)[:_ROWS_FOR_SCREENING]
        return RAW, raw, (bank._values(rows), near.every_point[rows])

    def _retire(self, keys: list[tuple[str, str]], pool: Pool) -> None:
        """Give up what is far behind with every density."""
        entries = zip(keys, pool.candidates, pool.shares, strict=True)
        in_play = {
            key[0] for key, candidate, share in entries if share or not pool.beats(candidate)
        }
        self._beaten |= {key[0] for key in keys} - in_play


def _beside_values(near: Neighbourhood, fixed: Near, kind: Statistics) -> Near:
    """Select the fixed statistics that are worth a regression where the values are modelled too."""
    varying = fixed.varying()
    if not near.has_many_values:
        return varying
    may_add = is_built_in(kind) or len(varying.values) < _FEW_ROWS
    return varying.reproduced() if may_add else varying.columns(np.empty(0, int))


def _misleads(pool: Pool, fixed: Near, statistics: Statistics) -> bool:
    """Tell whether the data are unlike the simulations on which statistics won by a little.

    On such data the likelihood of the values, the first candidate, still acts as the true one
    would, and that of statistics does not.
    """
    gain = (pool.scores - pool.candidates[0].scores).mean()
    return gain < _LITTLE_GAIN and statistics_p_value(fixed, statistics) < MISFIT_LEVEL


def _chances(near: Neighbourhood, last: SampledPosterior | None) -> Array:
    """Have the likelihood of the values attend most to the simulations near the last posterior."""
    if last is None or not near.has_many_values:
        return np.ones(len(near.rows))
    spread = near.spread[near.rows]
    logs = last.cloud.log_density(spread) - near.reach.cloud.log_density(spread)
    lags = np.minimum(logs - np.quantile(logs, 1 - _SHARE_ATTENDED), 0)
    return np.maximum(np.exp(lags / 2), _LEAST_CHANCE)
