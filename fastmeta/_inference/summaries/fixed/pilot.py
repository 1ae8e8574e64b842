"""Keeping the statistics of several candidates, until simulations have chosen among them."""

import numpy as np

from fastmeta._inference.data.stack import Batch
from fastmeta._inference.summaries.fixed.gapped import GappedValues
from fastmeta._inference.summaries.fixed.kinds import (
    Joined,
    Raw,
    Statistics,
    core_of,
    summarise_unless,
)
from fastmeta._typing import Array

MAX_SHORT = 24  # So few raw values can be regressed on with all their products.


def pilot_statistics(candidates: list[Statistics]) -> Statistics:
    """Say what to keep of each pilot simulation. Short data sets are simply kept."""
    if len(candidates) == 1 or is_short(candidates[0]):
        return candidates[0]
    return Joined(tuple(candidates))


def tables_of(candidates: list[Statistics], pilot: Array) -> list[Array]:
    """Get each candidate's statistics back from what `pilot_statistics` kept."""
    first = candidates[0]
    if is_short(first):
        values, failed = raw_values_of(first, pilot), np.asarray(~np.isfinite(pilot).all(axis=1))
        batch = Batch(values, np.full(len(pilot), values.shape[1]))
        return [summarise_unless(failed, candidate, batch) for candidate in candidates]
    return np.hsplit(pilot, np.cumsum([candidate.width for candidate in candidates])[:-1])


def contenders(candidates: list[Statistics]) -> list[Statistics]:
    """Few raw values hold all that the statistics of a series could tell."""
    return [each for each in candidates if each.name != "series" or not is_short(candidates[0])]


def is_short(statistics: Statistics) -> bool:
    """Tell whether these are few enough raw values to need no summary."""
    is_raw = isinstance(statistics, Raw | GappedValues) and statistics.name == "raw"
    return is_raw and core_of(statistics).width <= MAX_SHORT


def raw_values_of(raw: Statistics, table: Array) -> Array:
    """Undo raw statistics, and return ``(n, rows, columns)`` data sets."""
    assert isinstance(raw, Raw | GappedValues)
    return raw.values_of(table).reshape(len(table), raw.layout.max_rows, raw.layout.width)
