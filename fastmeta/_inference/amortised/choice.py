"""``statistics="auto"``: trying the families on held-out pilot simulations."""

from typing import NamedTuple

import numpy as np

from fastmeta._inference.amortised.regression.location import (
    LocalLocation,
    plan_layers,
)
from fastmeta._inference.amortised.settings import minimum_simulations
from fastmeta._inference.model.support import Support
from fastmeta._inference.model.warp import Warp
from fastmeta._inference.summaries.fixed.imputation import with_imputation
from fastmeta._inference.summaries.fixed.kinds import Statistics, conditions_of
from fastmeta._inference.summaries.fixed.pilot import is_short, raw_values_of, tables_of
from fastmeta._inference.summaries.normal_scores import Scores
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

PILOT_SIMULATIONS = 8_000
_GAIN_FOR_COMPLEXITY = 0.015
_MAX_WIDTH_FOR_CELLS = 300


class Choice(NamedTuple):
    """The winner, its statistics of the pilot, and the error of each family that was tried."""

    statistics: Statistics
    table: Array
    errors: dict[str, float]


def choose(
    candidates: list[Statistics],
    theta: Array,
    pilot: Array,
    support: Support,
    n_total: int,
    rng: np.random.Generator,
) -> Choice:
    """Pick a candidate, given `pilot_statistics` of ``(n, p)`` parameters. Failed rows hold NaN."""
    first = candidates[0]
    good = np.isfinite(pilot).all(axis=1)
    if len(candidates) == 1 or (is_short(first) and not rows_look_alike(first, pilot[good])):
        return Choice(first, pilot, {})
    tables = tables_of(candidates, pilot)
    options = sorted(zip(candidates, tables, strict=True), key=lambda option: option[0].width)
    affordable = [
        option
        for option in options
        if minimum_simulations(option[0].width) <= n_total * good.mean()
    ]
    if len(affordable) < 2 or good.sum() < 50:
        return Choice(*options[0], {})
    with one_blas_thread():
        targets = Warp.fit(theta[good], support.bounds)(theta[good])
        errors = {
            option.name: _held_out_error(*with_imputation(option, table[good]), targets, rng)
            for option, table in affordable
        }
    # A family with more statistics must earn them, or noise would decide between equals.
    best = min(errors.values()) * (1 + _GAIN_FOR_COMPLEXITY)
    return Choice(*next(option for option in affordable if errors[option[0].name] <= best), errors)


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


def _held_out_error(
    statistics: Statistics, table: Array, targets: Array, rng: np.random.Generator
) -> float:
    """Return the geometric mean over the parameters of RMSE / prior sd, for a quick fit."""
    n, d = 3 * len(table) // 4, table.shape[1]
    to_scores = Scores.fit(table[:n])
    scores = to_scores.clipped(np.ascontiguousarray(table))
    plan = plan_layers(n, d, targets.shape[1], tuple(conditions_of(statistics).values()))
    plan = plan._replace(products=plan.products[: 2 if d <= _MAX_WIDTH_FOR_CELLS else 1])
    location, _ = LocalLocation.fit(scores[:n], targets[:n], plan, rng)
    squares = ((location(table[n:], scores[n:]) - targets[n:]) ** 2).mean(axis=0)
    return float(np.exp(np.log(squares + 1e-30).mean() / 2))
