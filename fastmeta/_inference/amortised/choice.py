"""``statistics="auto"`` for an estimator: trying the summaries on held-out pilot simulations."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from fastmeta._inference.amortised.regression.location import LocalLocation, plan_layers
from fastmeta._inference.amortised.settings import minimum_simulations
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.density.columns import evidence_for
from fastmeta._inference.model.statistics_spec import StatisticsSpec
from fastmeta._inference.model.support import Support
from fastmeta._inference.model.warp import Warp
from fastmeta._inference.summaries.fixed.imputation import with_imputation
from fastmeta._inference.summaries.fixed.kinds import (
    Joined,
    Raw,
    Statistics,
    conditions_of,
    summarise_unless,
)
from fastmeta._inference.summaries.fixed.pilot import (
    is_short,
    pilot_statistics,
    raw_values_of,
    tables_of,
)
from fastmeta._inference.summaries.learned import is_built_in
from fastmeta._inference.summaries.normal_scores import Scores
from fastmeta._inference.summaries.patterns import Patterns, WholeData, may_have_patterns
from fastmeta._inference.summaries.weighing import CLEARLY
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_PILOT_SIMULATIONS = 8_000
_PILOT_VALUES = 16_000_000  # Of the raw data that it keeps, which is 128 MB.
_LEAST_TO_CHOOSE, _LEAST_FOR_PATTERNS = 50, 400
_MAX_WIDTH_FOR_CELLS = 300  # Wider statistics are tried with the global layer alone, for speed.
_LEAST_ERROR = 0.03  # Of the typical one. The logarithm of a lucky hit would else rule a mean.
_SD_OVER_TYPICAL_ERROR = 1.72  # For normal errors, with that floor.


class Choice(NamedTuple):
    """The winner, and the error of each summary that was tried."""

    statistics: Statistics
    table: Array  # Its values for the pilot, past the rows that are spent.
    errors: dict[str, float]
    n_spent: int = 0  # The first rows, if it was learned from them. They would flatter it.


@dataclass(frozen=True)
class Pilot:
    """The first simulations of an estimator, on which its summary is chosen."""

    candidates: list[Statistics]  # The fixed ones.
    layout: Layout
    whole: WholeData | None = None  # If `Patterns` are tried too.

    @classmethod
    def of(
        cls,
        candidates: list[Statistics],
        layout: Layout,
        example: Array,
        spec: StatisticsSpec,
        method: str,
    ) -> "Pilot":
        """Plan it. The paper's linear map keeps to fixed statistics."""
        learns = spec == "auto" and method != "linear" and may_have_patterns(layout, example)
        return cls(candidates, layout, WholeData(example.shape) if learns else None)

    @property
    def size(self) -> int:
        """The most simulations that it takes."""
        return min(_PILOT_SIMULATIONS, _PILOT_VALUES // (self.whole.width if self.whole else 1))

    @property
    def statistics(self) -> Statistics:
        """What to keep of each."""
        fixed = pilot_statistics(self.candidates)
        is_wanted = self.whole and not isinstance(self.candidates[0], Raw)
        return Joined((fixed, self.whole)) if self.whole and is_wanted else fixed

    def choose(
        self, theta: Array, table: Array, support: Support, n_total: int, rng: Generator
    ) -> Choice:
        """Pick a summary, given ``(n, p)`` parameters and what was kept. Failed rows hold NaN."""
        first, good = self.candidates[0], np.asarray(np.isfinite(table).all(axis=1))
        is_alone = len(self.candidates) == 1 and not self.whole
        if is_alone or (is_short(first) and not rows_look_alike(first, table[good])):
            return Choice(first, table, {})
        options = sorted(self._fixed_options(table), key=lambda x: x.statistics.width)
        affordable = [
            x for x in options if minimum_simulations(x.statistics.width) <= n_total * good.mean()
        ]
        if not affordable or good.sum() < _LEAST_TO_CHOOSE:
            return options[0]

        with one_blas_thread():
            targets = Warp.fit(theta[good], support.bounds)(theta[good])
            losses = [_losses(option, good, targets, rng) for option in affordable]
            ranked = [affordable[i].statistics for i in np.argsort(np.mean(losses, axis=1))]
            if learned := self._with_patterns(ranked, theta, table, support, n_total, rng):
                affordable.append(learned)
                losses.append(_losses(learned, good, targets, rng))

        winner = affordable[plainest_of(losses)]
        sds = _SD_OVER_TYPICAL_ERROR * np.exp(np.mean(losses, axis=1))
        return winner._replace(
            errors={x.statistics.name: float(sd) for x, sd in zip(affordable, sds, strict=True)}
        )

    def taking(self, table: Array, statistics: Statistics) -> Choice:
        """Work out a summary from what was kept."""
        if not isinstance(statistics, Patterns):
            return self._fixed_options(table)[self.candidates.index(statistics)]
        n_spent = len(table) // 4
        failed = np.asarray(~np.isfinite(table[n_spent:]).all(axis=1))
        values = summarise_unless(failed, statistics, self._data_in(table[n_spent:]))
        return Choice(statistics, values, {}, n_spent)

    def _fixed_options(self, table: Array) -> list[Choice]:
        tables = tables_of(self.candidates, table[:, : pilot_statistics(self.candidates).width])
        return [Choice(*pair, {}) for pair in zip(self.candidates, tables, strict=True)]

    def _with_patterns(
        self,
        ranked: list[Statistics],
        theta: Array,
        table: Array,
        support: Support,
        n_total: int,
        rng: Generator,
    ) -> Choice | None:
        """Learn them from the first quarter. The best narrow family describes their residuals."""
        rows = np.flatnonzero(np.isfinite(table[: len(table) // 4]).all(axis=1))
        families = sorted(filter(is_built_in, ranked), key=lambda x: x.width > _MAX_WIDTH_FOR_CELLS)
        family = next(iter(families), None)
        if not (self.whole and family and 4 * len(rows) >= _LEAST_FOR_PATTERNS):
            return None
        learned = Patterns.learn(
            family, self.layout, self._data_in(table[rows]), theta[rows], support, rng
        )
        is_affordable = learned and 2 * minimum_simulations(learned.width) <= n_total * len(
            rows
        ) / (len(table) // 4)
        return self.taking(table, learned) if learned and is_affordable else None

    def _data_in(self, table: Array) -> Batch:
        assert self.whole
        is_first = isinstance(self.candidates[0], Raw)
        return self.whole.batch_of(
            table[:, : self.whole.width] if is_first else table[:, -self.whole.width :]
        )


def _losses(option: Choice, good: Array, targets: Array, rng: Generator) -> Array:
    """Test a summary on the last quarter of the good rows."""
    statistics, table = with_imputation(option.statistics, option.table[good[option.n_spent :]])
    conditions, n_tested = conditions_of(statistics).values(), len(targets) - 3 * len(targets) // 4
    return held_out_losses(table, targets[-len(table) :], tuple(conditions), n_tested, rng)


def plainest_of(losses: list[Array]) -> int:
    """Pick the first summary that is not clearly worse than the best, or noise would decide."""
    best = min(losses, key=np.mean)
    return next(i for i, own in enumerate(losses) if evidence_for(own - best) < CLEARLY)


def held_out_losses(
    table: Array, targets: Array, conditions: tuple[int, ...], n_tested: int, rng: Generator
) -> Array:
    """Fit quickly, and return the mean log error of each of the last rows.

    A mean square would heed only the data sets that tell least, and miss a loss of precision in
    the others.
    """
    n, d = table[:-n_tested].shape
    scores = Scores.fit(table[:n]).clipped(np.ascontiguousarray(table))
    plan = plan_layers(n, d, targets.shape[1], conditions)
    plan = plan._replace(products=plan.products[: 2 if d <= _MAX_WIDTH_FOR_CELLS else 1])
    location, _ = LocalLocation.fit(scores[:n], targets[:n], plan, rng)
    errors = np.abs(location(table[n:], scores[n:]) - targets[n:])
    return np.log(errors + _LEAST_ERROR * errors.mean(axis=0) + 1e-15).mean(axis=1)


def rows_look_alike(raw: Statistics, table: Array) -> bool:
    """Tell draws and steady series from curves and lists of summaries.

    Short raw data get all their pairwise products. The families can only beat that by pooling
    over the rows, which needs each row to have about the same distribution.
    """
    values = np.ma.masked_invalid(raw_values_of(raw, table[:2000]))
    if not values.count(axis=(0, 1)).all():
        return False
    cuts = np.nanquantile(values.data, [0.15, 0.5, 0.85], axis=(0, 1), method="lower")
    shares = (values <= cuts[:, None, None]).mean(axis=1)
    return bool(np.ma.ptp(shares, axis=1).max() < 0.05 + 3 / np.sqrt(len(values)))
