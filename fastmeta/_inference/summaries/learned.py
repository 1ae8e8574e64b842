"""The summaries that a round learns: a few numbers for each simulation, for a density to model.

Each is a function of the round's `Material`, and has a line in `SUMMARIES`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from fastmeta._inference.summaries.candidates import few_that_matter, needs_no_summary
from fastmeta._inference.summaries.fixed.kinds import Family, Statistics, core_of, members_of
from fastmeta._inference.summaries.fixed.moments import MomentStatistics
from fastmeta._inference.summaries.near import Near
from fastmeta._typing import Array

RAW = "the raw values"


class Material(NamedTuple):
    """What a summary may be learned from."""

    fixed: Near  # The fixed statistics of the simulations near the data.
    statistics: Statistics  # Their kind.
    beside_values: Near  # Those of them that may add to the likelihood of the values.
    # The raw values or a user's statistics, if there are not too many; and the same numbers of
    # simulations from anywhere, with their points.
    unsummarised: tuple[str, Near, tuple[Array, Array]] | None
    slopes: Array | None  # (n + 1, q), of the likelihood of the values, if that proved flawed
    rivals: tuple[str, ...]  # The candidates that the round already has, and that are not beaten.


class Summary(NamedTuple):
    """Numbers to model, which are zero for the observed data."""

    name: str  # As the printed result says it.
    table: Array  # (n, d)
    is_regression: bool = False  # Whether it was itself fitted to the simulations.


def whole(material: Material, rng: Generator) -> Summary | None:
    """Take the raw values or a user's statistics as they are, if few of them matter."""
    if material.unsummarised is None:
        return None
    name, near, anywhere = material.unsummarised
    few = few_that_matter(near, anywhere)
    return few and Summary(name, few.whole(rng))


def slopes(material: Material, rng: Generator) -> Summary | None:
    """Regress θ on the slopes of the values' likelihood, and on the fixed statistics."""
    if material.slopes is None:
        return None
    fixed, name = material.beside_values, "the slopes of the values' likelihood"
    table = np.hstack([material.slopes, np.vstack([fixed.values, fixed.observed])])
    if len(fixed.observed):
        name = f"{name} with {name_of(material.statistics)}"
    predicted = fixed.with_table(table).varying().predictions(rng, curved=True)
    return Summary(name, predicted, is_regression=True)


def predictions(material: Material, rng: Generator) -> Summary | None:
    """Regress θ on the fixed statistics, if that would shorten them or nothing else serves."""
    near = material.beside_values if material.rivals else material.fixed.varying()
    is_short = needs_no_summary(len(near.observed), near.points.shape[1])
    if "slopes" in material.rivals or (material.rivals and is_short):
        return None
    statistics = material.statistics
    predicted = near.predictions(rng, is_built_in(statistics))
    return Summary(name_of(statistics), predicted, is_regression=True)


SUMMARIES: dict[str, Callable[[Material, Generator], Summary | None]] = {
    "whole": whole,
    "slopes": slopes,
    "predictions": predictions,
}


def name_of(statistics: Statistics) -> str:
    """Name fixed statistics as the printed result does."""
    return RAW if statistics.name in ("raw", "targets") else f"the statistics ({statistics.name})"


def is_built_in(statistics: Statistics) -> bool:
    """Tell whether they hold a family, whose members repeat one another in many ways."""
    cores = map(core_of, members_of(statistics))
    return any(isinstance(core, Family | MomentStatistics) for core in cores)
