"""The bank that `fit` starts with: empty, an earlier fit's, or made from a user's table."""

import contextlib
import warnings
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from fastmeta._base.checks import as_floats, require_finite
from fastmeta._base.containers import as_array
from fastmeta._base.errors import ShapeError, SimulationWarning, warn
from fastmeta._base.labels import by_name
from fastmeta._inference.data.counts import has_counts, non_counts, with_counts
from fastmeta._inference.data.examples import part_of_datasets, parts_of_pairs
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.missing import Missing
from fastmeta._inference.data.named import AnyLayout, NamedLayout, is_table, unstack
from fastmeta._inference.data.stack import Stack
from fastmeta._inference.model.model import Model
from fastmeta._inference.model.statistics_spec import StatisticsSpec
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.count_search import search_counts
from fastmeta._inference.simulate.probe import LOOKS, Probe, probe, same_signature
from fastmeta._inference.simulate.raw_values import RawValues
from fastmeta._inference.simulate.results import FinishedBlock
from fastmeta._inference.summaries.fixed.binding import Bind, bind_statistics, with_functions
from fastmeta._inference.summaries.fixed.built_in import MAX_STATISTICS, built_in
from fastmeta._inference.summaries.fixed.kinds import Statistics, as_observed, summarise_simulations
from fastmeta._inference.summaries.fixed.observed import layout_like, read_with_gaps
from fastmeta._inference.summaries.fixed.pilot import contenders, pilot_statistics
from fastmeta._runs.blocks import cut
from fastmeta._typing import Array

_MAX_LOOKS_FOR_COUNTS = 64


def probe_for(
    model: Model, data: Any, most: int, random: Collection[str] = (), bind: Bind = bind_statistics
) -> Probe:
    """Probe a model, and look further only where the data are unlike its first simulation.

    Data of another length are a reason to look for a random one. So is a negative or fractional
    value, where the simulation had a count, to look for another such value.
    """
    probed = probe(model, most, random, bind=bind)
    is_short = most <= probed.n_calls + 2
    if (
        isinstance(probed.layout, Layout)
        and not (model.size or is_short)
        and not _read(probed.layout, data)
    ):
        again = probe(model, most - probed.n_calls - 1, looks=LOOKS, bind=bind)
        probed = again._replace(n_calls=probed.n_calls + again.n_calls)
    layout, example = probed.layout, probed.example
    hoped = with_counts(layout, Stack.of([example], layout.width), hopeful=True)
    any_length = (
        replace(layout, min_rows=1, max_rows=2**62) if isinstance(layout, Layout) else layout
    )
    if (
        has_counts(hoped)
        and (stack := _read(any_length, data))
        and any(non_counts(hoped, stack, many=False))
    ):
        n_looks = min((most - probed.n_calls) // 2, _MAX_LOOKS_FOR_COUNTS)
        layout, n_calls = search_counts(model, layout, example, n_looks)
        return probed._replace(layout=layout, n_calls=probed.n_calls + n_calls)
    return probed


def _read(layout: AnyLayout, data: Any) -> Stack | None:
    """Try to read data. Errors and warnings come when they are read for good."""
    with contextlib.suppress(ShapeError), warnings.catch_warnings(action="ignore"):
        return Stack.of([layout.pack(data, "data")], layout.width)
    return None


def layout_without_probe(model: Model, data: Any, pair: Any) -> AnyLayout:
    """Learn the shape from the data and a user's ``(theta, data)``, where nothing is simulated."""
    name = "simulations[1]"
    others, layout = unstack(pair[1], name), None
    sides = others[0] if model.inputs else others[:1]
    if all(map(is_table, sides)):
        lengths = {
            len(np.atleast_1d(as_array(x)))
            for x in (sides if model.size or model.inputs else others)
        }
        if len(lengths) == 1 and (model.size or not model.inputs):
            parts = (
                parts_of_pairs(others, name) if model.inputs else (part_of_datasets(pair[1], name),)
            )
            layout = Layout(parts, 1, 2**62)
    found: AnyLayout = layout or NamedLayout.of(others, name, has_inputs=bool(model.inputs))
    if layout is None and not _read(found, data):  # The data may show that a length is random.
        found = NamedLayout.of([*others, data], name, has_inputs=bool(model.inputs))
    with warnings.catch_warnings(action="ignore"):  # They come when the simulations are added.
        found = with_counts(found, found.stack(pair[1], name))
    return replace(found, missing=Missing.of(model.missing))


def candidates_for(
    spec: StatisticsSpec, layout: AnyLayout, table: Array, bind: Bind = bind_statistics
) -> list[Statistics]:
    """List the statistics that may serve data sets like a packed one, in its own layout."""
    if not (candidates := bind(spec, layout, table)):
        advice = " They have gaps: write the function with np.nanmean and the like."
        raise ValueError(
            "The statistics of the data must be finite, but are NaN or inf."
            + advice * bool(np.isnan(table).any())
        )
    if spec == "auto" and isinstance(layout, Layout) and layout.n_inputs:
        targets = built_in("targets", layout)
        candidates += [targets] * (targets.width <= MAX_STATISTICS)
    return contenders(candidates)


def new_bank(
    model: Model, data: Any, probed: Probe | None, pair: Any, list_candidates: Bind
) -> tuple[SimulationBank, list[Statistics]]:
    """Set up for data sets like this one. Also return the statistics that may serve."""
    layout = probed.layout if probed else layout_without_probe(model, data, pair)
    table = read_with_gaps(data, layout, probed.candidates[0] if probed else None)
    layout = layout_like(layout, table)
    candidates = list_candidates(model.statistics, layout, table)
    kind, p = pilot_statistics(candidates), len(model.names)
    nothing = np.empty((0, p)), np.empty((0, kind.width))
    signature = probed.signature if probed else None
    raw = RawValues.wanted_for(model.statistics, layout, table)
    return SimulationBank(model.names, *nothing, layout, kind, table, signature, raw), candidates


def reused_bank(
    model: Model, data: Any, bank: SimulationBank, probed: Probe | None
) -> SimulationBank:
    """Check that an earlier fit's simulations serve this model and these data."""
    if sorted(bank.names) != sorted(model.names):
        raise ValueError(f"The simulations are of {bank.names}, but the model has {model.names}.")
    kind = with_functions(bank._kind, bank._layout, model.statistics)
    layout = bank._layout
    table = read_with_gaps(data, _layout_for_data(layout, probed), kind)
    if layout.missing != layout.missing.like(table):
        raise ValueError(
            "The simulations were given the gaps of other data, and keep only their statistics. "
            "Leave simulations= out."
        )
    same_inputs = np.array_equal(layout.inputs_of(table), layout.inputs_of(bank._data))
    if layout.length_of(table) != bank._size or not same_inputs:
        raise ValueError(
            "The simulations were made for data of another length or on other inputs, so they "
            "tell nothing about these. Leave simulations= out."
        )
    old, new, p = bank._signature, probed.signature if probed else None, len(bank.names)
    # The probes can be compared where they drew the same θ, as they do from the same prior.
    comparable = old is not None and new is not None and np.array_equal(old[:p], new[:p])
    if comparable and bank.names == model.names and not same_signature(old, new):
        warn(
            "From the same seed, this model does not simulate what the earlier one did. If its "
            "simulator has changed, those simulations are wrong for it: leave them out.",
            SimulationWarning,
        )
    theta = bank.theta[:, [bank.names.index(name) for name in model.names]]
    raw = RawValues.wanted_for(model.statistics, layout, table)
    bank = replace(bank, _raw=raw and raw.inheriting(bank._raw, table))
    return replace(bank, names=model.names, theta=theta, _kind=kind, _data=table, _signature=new)


def _layout_for_data(kept: AnyLayout, probed: Probe | None) -> AnyLayout:
    """Take the lengths and the counts from this model, and else read as the simulations were."""
    if probed is None:
        return kept
    if isinstance(kept, NamedLayout):
        counts = {x.name: x.part.counts for x in getattr(probed.layout, "arrays", ())}
        arrays = (
            replace(x, part=replace(x.part, counts=counts.get(x.name, ()))) for x in kept.arrays
        )
        return replace(kept, arrays=tuple(arrays))
    if isinstance(probed.layout, Layout) and any(x.labelling.codings for x in kept.parts):
        # Another prior may show other categories first, and so number them otherwise.
        pairs = zip(kept.parts, probed.layout.parts, strict=False)
        return replace(probed.layout, parts=tuple(replace(x, counts=y.counts) for x, y in pairs))
    return probed.layout


def with_table(bank: SimulationBank, model: Model, pair: Any) -> SimulationBank:
    """Add a user's ``(theta, data)``, as far as they have the observed length and inputs."""
    theta, layout = as_theta(pair[0], bank.names), bank._layout
    if model.size:
        layout = replace(layout, min_rows=1, max_rows=2**62)
    stack = layout.stack(pair[1], "simulations[1]")
    if len(stack) != len(theta):
        raise ValueError(
            f"simulations has {len(theta):,} rows of theta, but {len(stack):,} data sets."
        )
    inputs = layout.inputs_of(bank._data)

    def is_alike(table: Array) -> bool:
        own = layout.inputs_of(table)
        same = layout.length_of(table) == bank._size and own.shape == inputs.shape
        return same and (not own.size or np.allclose(own, inputs, atol=0))

    alike = np.array([is_alike(stack[i]) for i in range(len(stack))])
    if not alike.any():
        raise ValueError("None of the simulations has the length and the inputs of the data.")
    if not alike.all():
        warn(
            f"{(~alike).sum():,} of the simulations were left out, since they do not have the "
            "length and the inputs of the data.",
            SimulationWarning,
        )
    chosen, rng = np.flatnonzero(alike), np.random.default_rng(0)
    results, positions = bank._blank_results(theta[chosen]), bank._positions
    for start, stop in cut(len(chosen), bank._layout.batch_size):
        batch = as_observed(bank._layout, rng, stack.batch(chosen[start:stop]))
        values = positions(batch)[results.kept(start, stop)] if positions else np.empty((0, 0))
        results.put(FinishedBlock(start, summarise_simulations(bank._kind, batch), values))
    return bank._extended(results)


def as_theta(theta: Any, wanted: tuple[str, ...]) -> Array:
    """Check a table of parameters, and return it as ``(n, p)`` in this order."""
    draws, p = as_floats(by_name(theta, wanted, "theta"), "theta"), len(wanted)
    draws = draws[:, None] if draws.ndim == 1 and p == 1 else draws
    if draws.ndim != 2 or draws.shape[1] != p or len(draws) == 0:
        raise ValueError(f"theta must have shape (n, {p}) with n > 0, but has shape {draws.shape}.")
    require_finite(draws, "theta")
    return draws
