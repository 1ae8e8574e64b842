"""Learning each candidate likelihood from a neighbourhood, and pooling them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.random import Generator, SeedSequence

from fastmeta._inference.campaign.families import FixedStatistics
from fastmeta._inference.campaign.joint_options import (
    PREDICTIONS,
    SLOPES,
    WHOLE,
    JointOptions,
    Option,
)
from fastmeta._inference.campaign.neighbourhood import Neighbourhood
from fastmeta._inference.checks.misfit import MISFIT_LEVEL, likelihood_p_value, statistics_p_value
from fastmeta._inference.checks.residuals import residual_p_value
from fastmeta._inference.density.net import Head
from fastmeta._inference.density.training import (
    Learned,
    Training,
    fit_gaussian,
    hold_out,
    with_more_nets,
    with_nets,
)
from fastmeta._inference.density.values.fit import LearnedValues
from fastmeta._inference.density.values.training import Effort
from fastmeta._inference.posterior.sampled import Sampled
from fastmeta._inference.summaries.candidates import VALUES, Candidate, Pool, affordable, plainest
from fastmeta._inference.summaries.fixed.kinds import Statistics
from fastmeta._inference.summaries.near import Near
from fastmeta._inference.summaries.slopes import slopes_of
from fastmeta._inference.summaries.weighing import Trial
from fastmeta._runs.seeds import child, stream
from fastmeta._typing import Array

# Of the net over values. Once it is beaten, it serves only the last test of misfit.
_EARLY_STEPS, _FINAL_STEPS, _STEPS_WHEN_BEATEN = 15_000, 45_000, 1_000
_SHARE_ATTENDED, _LEAST_CHANCE = 0.25, 0.05
_LITTLE_GAIN = 0.25  # Of the held-out score, in nats.


class Outcome(NamedTuple):
    """A round's pool, and what its checks need."""

    pool: Pool
    trial: Trial
    fixed: Near
    statistics: Statistics
    of_statistics: Learned | None
    of_values: LearnedValues | None

    def fit_p_value(self, posterior: Array) -> float:
        """Test the data against the simulations, given ``(m, q)`` points of the posterior."""
        p_values = [statistics_p_value(self.fixed, self.statistics)]
        if self.of_statistics:
            p_values.append(likelihood_p_value(self.of_statistics, posterior))
        if self.of_values:
            p_values.append(residual_p_value(self.of_values, self.fixed.points, posterior))
        return min(p_values)


@dataclass
class Contest:
    """What the candidates carry from round to round. One that is beaten is not trained again."""

    statistics: FixedStatistics
    _heads: dict[str, list[Head]] = field(default_factory=dict)
    _beaten: set[str] = field(default_factory=set)

    def run(
        self,
        near: Neighbourhood,
        last: Sampled | None,
        final: bool,
        is_steady: bool,
        seed: SeedSequence,
    ) -> Outcome:
        """Learn and weigh. ``last`` is the posterior of the round before."""
        rng, points = stream(seed, "contest"), near.points
        chances = _chances(near, last)
        held_out = hold_out(chances, rng)
        values = self._fit_values(near, held_out, chances, final, rng)
        trial = near.trial(held_out, values, rng)
        fixed = self._fixed_statistics(near, trial, values, final, rng)
        candidates, learned, slopes = {}, {}, None
        if values:
            values, candidates[VALUES] = plainest(
                values, points, trial := affordable(trial, values)
            )
            if candidates[VALUES].is_flawed(points[trial.rivals]) and SLOPES not in self._beaten:
                slopes = slopes_of(
                    values, near.unspread(last.points if last else near.reach.points)
                )
        options = JointOptions(near, self.statistics, fixed)
        for key, (name, table) in self._joint(options, slopes, bool(values), rng).items():
            base = fit_gaussian(points, table, near.features)
            training = Training(held_out, final, child(seed, key))
            learned[key] = with_nets(base, self._heads.get(key, []), training)
            self._heads[key] = [net.head for net in learned[key].likelihood.nets]
            candidates[key] = Candidate.of_statistics(name, learned[key], trial)

        pool = Pool.of([*candidates.values()])
        if values and pool.shares[0] < 1 and _misleads(pool, fixed, self.statistics.best):
            pool = pool._replace(shares=np.eye(len(candidates))[0])
        for index, (key, candidate) in enumerate(candidates.items()):
            if not pool.shares[index]:
                self._beaten |= {key} if is_steady and pool.beats(candidate) else set()
            elif final and key in learned:
                likelihood = with_more_nets(learned[key], child(seed, key))
                pool.candidates[index] = candidate._replace(likelihood=likelihood)
        best = max(learned, key=lambda key: candidates[key].scores.mean(), default="")
        return Outcome(pool, trial, fixed, self.statistics.best, learned.get(best), values)

    def _fit_values(
        self, near: Neighbourhood, held_out: Array, chances: Array, final: bool, rng: Generator
    ) -> LearnedValues | None:
        if VALUES not in self._beaten:
            effort = Effort(_FINAL_STEPS if final else _EARLY_STEPS, chances)
            return near.fit_values(held_out, effort, rng)
        return (
            near.fit_values(held_out, Effort(_STEPS_WHEN_BEATEN, chances), rng) if final else None
        )

    def _fixed_statistics(
        self,
        near: Neighbourhood,
        trial: Trial,
        values: LearnedValues | None,
        final: bool,
        rng: Generator,
    ) -> Near:
        blank = Near(near.points, np.empty((len(near.rows), 0)), np.empty(0), near.features)
        differ = not values or values.positions_differ
        self.statistics.choose(
            near.bank, near.rows, blank, trial, positions_differ=differ, is_last=final, rng=rng
        )
        return blank.with_table(self.statistics.table(near.bank, near.rows))

    def _joint(
        self, options: JointOptions, slopes: Array | None, has_rival: bool, rng: Generator
    ) -> dict[str, Option]:
        """List the options that are not beaten. Without a rival there is at least one."""
        found = {WHOLE: None if WHOLE in self._beaten else options.whole(rng)}
        is_needed = not found[WHOLE] and (not has_rival or VALUES in self._beaten)
        if slopes is not None:
            found[SLOPES] = options.with_slopes(slopes, rng)
        elif is_needed or PREDICTIONS not in self._beaten:
            found[PREDICTIONS] = options.predictions(rng, is_needed=is_needed)
        return {key: option for key, option in found.items() if option}


def _misleads(pool: Pool, fixed: Near, statistics: Statistics) -> bool:
    """Tell whether the data are unlike the simulations on which statistics won by a little.

    On such data the likelihood of the values, the first candidate, still acts as the true one
    would, and that of statistics does not.
    """
    gain = (pool.scores - pool.candidates[0].scores).mean()
    return gain < _LITTLE_GAIN and statistics_p_value(fixed, statistics) < MISFIT_LEVEL


def _chances(near: Neighbourhood, last: Sampled | None) -> Array:
    """Have the likelihood of the values attend most to the simulations near the last posterior."""
    if last is None or not near.has_many_values:
        return np.ones(len(near.rows))
    spread = near.spread[near.rows]
    logs = last.cloud.log_density(spread) - near.reach.cloud.log_density(spread)
    lags = np.minimum(logs - np.quantile(logs, 1 - _SHARE_ATTENDED), 0)
    return np.maximum(np.exp(lags / 2), _LEAST_CHANCE)
