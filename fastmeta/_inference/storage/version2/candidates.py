"""The statistics that versions 1 and 2 offered, whose values their checkpoints hold.

They had no pooled families, so they differ from today's only for wide data, many arrays, or
statistics that are chosen array by array.
"""

import contextlib
from pathlib import Path

from fastmeta._base.errors import ShapeError
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.model.statistics_spec import StatisticsSpec
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.first_bank import for_fixed_inputs
from fastmeta._inference.simulate.probe import Probe
from fastmeta._inference.summaries.fixed.binding import (
    bind_functions,
    bind_statistics,
    join,
    places_of_families,
)
from fastmeta._inference.summaries.fixed.built_in import MAX_STATISTICS, built_in, names_for_auto
from fastmeta._inference.summaries.fixed.kinds import Statistics
from fastmeta._inference.summaries.fixed.of_arrays import groups_of, suited, with_means
from fastmeta._runs.archives import FilePath, read_archive
from fastmeta._typing import Array


def with_candidates_of_checkpoint(probed: Probe, path: FilePath | None) -> Probe:
    """Give a probe the old candidates, if a checkpoint of `train` knows its model by those."""
    if path is None or not Path(path).exists():
        return probed
    identity = read_archive(path, "training checkpoint")[0].get("identity")
    with contextlib.suppress(ShapeError):  # Those versions refused such data.
        old = _candidates(probed.call.model.statistics, probed.layout, probed.example)
        if isinstance(identity, dict) and identity.get("statistics") == [x.name for x in old]:
            return probed._replace(candidates=old)
    return probed


def with_candidates_of_fit(bank: SimulationBank, spec: StatisticsSpec) -> SimulationBank:
    """Give an empty bank the candidates that `fit` simulated."""
    layout, data = bank._layout, bank._data
    old = for_fixed_inputs(_candidates(spec, layout, data), spec, layout)
    return SimulationBank._empty(bank.names, layout, old, data, bank._signature, bank._raw)


def _candidates(spec: StatisticsSpec, layout: Layout, example: Array) -> list[Statistics]:
    if layout.is_table:
        if spec != "auto":
            return bind_statistics(spec, layout, example)
        names = ["moments"] if layout.n_inputs else names_for_auto(layout)
        return [join([built_in(name, layout)], layout) for name in names]
    functions = bind_functions(spec, layout, example) or []
    options: list[list[Statistics]] = []
    for family in "raw", "iid", "series", "moments":
        members = [
            suited(family if name == "auto" else name, layout, group, auto=name == "auto")
            for name, places in places_of_families(spec, layout).items()
            for group in groups_of(layout, places)
        ]
        if (option := [*with_means(members), *functions]) not in options:
            options.append(option)
    narrow = [x for x in options if sum(member.width for member in x) < MAX_STATISTICS]
    return [join(option, layout) for option in narrow or options[:1]]
