"""The statistics on which models are compared, which must be the same for all."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastmeta._base.errors import ShapeError
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.model.statistics_spec import StatisticsSpec
from fastmeta._inference.simulate.first_bank import candidates_for
from fastmeta._inference.summaries.fixed.kinds import Joined, Statistics, members_of
from fastmeta._typing import Array

_MAX_WIDTH_BESIDE_OTHERS = 400  # A limit on memory: every simulation keeps every candidate.


class Shared(NamedTuple):
    """``checks`` are built-in statistics, which may tell more than the user's own do."""

    options: list[Joined]
    checks: list[Joined]
    every: Joined

    @classmethod
    def of(cls, specs: Sequence[StatisticsSpec], layout: Layout, table: Array) -> "Shared":
        """Join the statistics of all the models, with each candidate of ``"auto"`` in turn."""
        distinct = [spec for i, spec in enumerate(specs) if spec not in specs[:i]]
        lists = [_candidates(spec, layout, table) for spec in distinct]
        options = [
            _joined([candidates[min(i, len(candidates) - 1)] for candidates in lists])
            for i in range(max(map(len, lists)))
        ]
        checks = []
        if "auto" not in distinct:
            with contextlib.suppress(ShapeError):  # The data may be too large for any family.
                checks = [_joined([each]) for each in _candidates("auto", layout, table)]
        checks = [each for each in checks if each not in options]
        return cls(options, checks, _joined([*options, *checks]))

    def columns(self, option: Joined) -> Array:
        """Find an option's statistics among them all."""
        edges = np.cumsum([0, *(member.width for member in self.every.members)])
        places = map(self.every.members.index, option.members)
        return np.concatenate([np.arange(edges[i], edges[i + 1]) for i in places])


def _candidates(spec: StatisticsSpec, layout: Layout, table: Array) -> list[Statistics]:
    every = candidates_for(spec, layout, table)
    least = min(each.width for each in every)
    return [each for each in every if each.width <= max(least, _MAX_WIDTH_BESIDE_OTHERS)]


def _joined(several: Sequence[Statistics]) -> Joined:
    members = [member for each in several for member in members_of(each)]
    return Joined(tuple(member for i, member in enumerate(members) if member not in members[:i]))
