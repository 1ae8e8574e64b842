"""The bank that `fit` starts with: empty, an earlier fit's, or made from a user's table."""

import contextlib
import warnings
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from fastmeta._base.checks import as_floats, require_finite
from fastmeta._base.errors import ShapeError, SimulationWarning, warn
from fastmeta._base.labels import by_name
from fastmeta._inference.data.counts import has_counts, marked, non_counts, with_counts
from fastmeta._inference.data.examples import layout_of_arrays, read_tables
from fastmeta._inference.data.finding import is_block, is_one_table, lengths_of, unstack
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.missing import Missing
from fastmeta._inference.data.stack import Stack
from fastmeta._inference.model.model import Model
from fastmeta._inference.model.statistics_spec import StatisticsSpec
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.count_search import search_counts
from fastmeta._inference.simulate.probe import LOOKS, Probe, probe, same_signature
from fastmeta._inference.simulate.raw_values import RawValues
from fastmeta._inference.summaries.fixed.binding import bind_statistics, with_functions
from fastmeta._inference.summaries.fixed.built_in import MAX_STATISTICS, built_in
from fastmeta._inference.summaries.fixed.kinds import Statistics
from fastmeta._inference.summaries.fixed.observed import layout_like, read_with_gaps
from fastmeta._inference.summaries.fixed.pilot import contenders, pilot_statistics
from fastmeta._typing import Array

_MAX_LOOKS_FOR_COUNTS = 64  # They come out of the budget, and decide only whether to warn.
_GIVEN = "simulations[1]"  # How messages name the data sets of a user's table.


def probe_for(model: Model, data: Any, most: int, random: Collection[str] = ()) -> Probe:
    """Probe a model, and look further only where the data are unlike its first simulation.

    Data of another length are a reason to look for a random one. So is a negative or fractional
    value, where the simulation had a count, to look for another such value.
    """
    probed = probe(model, most, random)
    can_look_again = probed.layout.is_table and not model.size and most > probed.n_calls + 2
    if can_look_again and not _try_to_read(probed.layout, data):
        again = probe(model, most - probed.n_calls - 1, looks=LOOKS)
        probed = again._replace(n_calls=probed.n_calls + again.n_calls)
    if _may_break_counts(probed, data):
        n_looks = min((most - probed.n_calls) // 2, _MAX_LOOKS_FOR_COUNTS)
        layout, n_calls = search_counts(model, probed.layout, probed.example, n_looks)
        probed = probed._replace(layout=layout, n_calls=probed.n_calls + n_calls)
    return probed


def _may_break_counts(probed: Probe, data: Any) -> bool:
    layout = probed.layout
    hoped = with_counts(layout, Stack.of([probed.example], layout.width), hopeful=True)
    stack = _try_to_read(layout.of_any_length(), data) if has_counts(hoped) else None
    return stack is not None and any(non_counts(hoped, stack, many=False))


def _try_to_read(layout: Layout, data: Any) -> Stack | None:
    """Errors and warnings come later, when the data are read for good."""
    with contextlib.suppress(ShapeError), warnings.catch_warnings(action="ignore"):
        return Stack.of([layout.pack(data, "data")], layout.width)
    return None


def new_bank(model: Model, data: Any, probed: Probe | None, pair: Any) -> SimulationBank:
    """Begin a bank for data like these. With no probe, a user's ``(theta, data)`` shows them."""
    layout = probed.layout if probed else _layout_without_probe(model, data, pair[1])
    packed = read_with_gaps(data, layout, probed.candidates[0] if probed else None)
    layout = layout_like(layout, packed)
    candidates = candidates_for(model.statistics, layout, packed)
    signature = probed.signature if probed else None
    raw = RawValues.wanted_for(model.statistics, layout, packed)
    return SimulationBank._empty(model.names, layout, candidates, packed, signature, raw)


def bank_like(model: Model, data: Any) -> SimulationBank:
    """Begin a bank when nothing but the data shows what a data set is."""
    return new_bank(model, data, None, (None, [data]))


def _layout_without_probe(model: Model, data: Any, datasets: Any) -> Layout:
    examples, has_inputs = unstack(datasets, _GIVEN), bool(model.inputs)
    if any(each is None for each in examples):
        examples = datasets = [each for each in examples if each is not None] or [data]
    with warnings.catch_warnings(action="ignore"):  # They come when the simulations are added.
        if _are_tables(model, examples):
            given = datasets if is_block(datasets) and not has_inputs else examples
            layout, stack = read_tables(given, _GIVEN, has_inputs=has_inputs)
            layout = layout.of_any_length()
        else:
            layout = layout_of_arrays(examples, _GIVEN, has_inputs=has_inputs)
            if not _try_to_read(layout, data):  # The data may show that a length is random.
                layout = layout_of_arrays([*examples, data], _GIVEN, has_inputs=has_inputs)
            stack = layout.stack(datasets, _GIVEN)
    return replace(with_counts(layout, stack), missing=Missing.of(model.missing))


def _are_tables(model: Model, datasets: list[Any]) -> bool:
    """Tell whether each data set is one table, whose length is fixed or set by the model's size."""
    if model.inputs:
        pair = datasets[0]
        return bool(model.size) and all(map(is_one_table, pair)) and len(set(lengths_of(pair))) == 1
    return is_one_table(datasets[0]) and (bool(model.size) or len(set(lengths_of(datasets))) == 1)


def candidates_for(spec: StatisticsSpec, layout: Layout, packed: Array) -> list[Statistics]:
    """List the statistics that may serve data sets with the size and inputs of a packed one."""
    if not (candidates := bind_statistics(spec, layout, packed)):
        advice = " They have gaps: write the function with np.nanmean and the like."
        raise ValueError(
            "The statistics of the data must be finite, but are NaN or inf."
            + (advice if np.isnan(packed).any() else "")
        )
    return for_fixed_inputs(candidates, spec, layout)


def for_fixed_inputs(
    candidates: list[Statistics], spec: StatisticsSpec, layout: Layout
) -> list[Statistics]:
    """Add the targets, which suffice while the inputs stay the same, and keep the `contenders`."""
    if spec == "auto" and layout.is_table and layout.n_inputs:
        targets = built_in("targets", layout)
        if targets.width <= MAX_STATISTICS:
            candidates = [*candidates, targets]
    return contenders(candidates)


def reused_bank(
    model: Model, data: Any, bank: SimulationBank, probed: Probe | None
) -> SimulationBank:
    """Check that an earlier fit's simulations serve this model and these data.

    If that fit had not yet chosen its statistics, this one will.
    """
    if bank._study:
        raise ValueError("The simulations are of groups, but this model has no PerGroup.")
    if bank._output:
        raise ValueError(
            "The simulations are outputs without their noise. They serve a model that has noise=, "
            "and no inputs, PerGroup or range of sizes."
        )
    if sorted(bank.names) != sorted(model.names):
        raise ValueError(f"The simulations are of {bank.names}, but the model has {model.names}.")
    layout = bank._layout
    candidates = [with_functions(each, layout, model.statistics) for each in bank._options]
    packed = read_with_gaps(data, _layout_for_data(layout, probed), candidates[0])
    if layout.missing != layout.missing.like(packed):
        raise ValueError(
            "The simulations were given the gaps of other data, and keep only their statistics. "
            "Leave simulations= out."
        )
    same_inputs = np.array_equal(layout.inputs_of(packed), layout.inputs_of(bank._data))
    if layout.length_of(packed) != bank._size or not same_inputs:
        raise ValueError(
            "The simulations were made for data of another length or on other inputs, so they "
            "tell nothing about these. Leave simulations= out."
        )
    if probed and bank.names == model.names:
        _warn_if_changed(bank._signature, probed.signature, len(bank.names))
    raw = RawValues.wanted_for(model.statistics, layout, packed)
    return replace(
        bank,
        names=model.names,
        theta=bank.theta[:, [bank.names.index(name) for name in model.names]],
        _kind=pilot_statistics(candidates),
        _candidates=tuple(candidates),
        _data=packed,
        _signature=probed.signature if probed else None,
        _raw=raw and raw.inheriting(bank._raw, packed),
    )


def _warn_if_changed(old: Array | None, new: Array, p: int) -> None:
    """Compare two probes' signatures, if they drew the same θ, as they do from the same prior."""
    if old is not None and np.array_equal(old[:p], new[:p]) and not same_signature(old, new):
        warn(
            "From the same seed, this model does not simulate what the earlier one did. If its "
            "simulator has changed, those simulations are wrong for it: leave them out.",
            SimulationWarning,
        )


def _layout_for_data(kept: Layout, probed: Probe | None) -> Layout:
    """Take the lengths and the counts from this model, and else read as the simulations were."""
    if probed is None:
        return kept
    # Another prior may show other categories first, and so number them otherwise.
    if kept.is_table and not any(part.labelling.codings for part in kept.parts):
        return probed.layout
    counts = {array.name: array.part.counts for array in probed.layout.arrays}
    layout = marked(kept, (counts.get(array.name, ()) for array in kept.arrays))
    if kept.is_table and probed.layout.is_table:
        return replace(layout, min_rows=probed.layout.min_rows, max_rows=probed.layout.max_rows)
    return layout


def with_table(bank: SimulationBank, model: Model, pair: Any) -> SimulationBank:
    """Add a user's ``(theta, data)``, as far as they have the observed length and inputs."""
    theta, layout = as_theta(pair[0], bank.names), bank._layout
    datasets, failed = pair[1], np.zeros(0, bool)
    if isinstance(datasets, list | tuple):  # None is a failure. The data hold its place.
        failed, stand_in = (
            np.array([x is None for x in datasets], bool),
            layout.unpack(bank._data, decoded=True),
        )
        datasets = [stand_in if x is None else x for x in datasets]
    stack = (layout.of_any_length() if model.size else layout).stack(datasets, _GIVEN)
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
    chosen = np.flatnonzero(alike)
    packed = [None if failed[i : i + 1].any() else stack[i] for i in chosen]
    return bank._extended(bank._results_of(theta[chosen], packed))


def as_theta(theta: Any, wanted: tuple[str, ...]) -> Array:
    """Check a table of parameters, and return it as ``(n, p)`` in this order."""
    draws, p = as_floats(by_name(theta, wanted, "theta"), "theta"), len(wanted)
    draws = draws[:, None] if draws.ndim == 1 and p == 1 else draws
    if draws.ndim != 2 or draws.shape[1] != p or len(draws) == 0:
        raise ValueError(f"theta must have shape (n, {p}) with n > 0, but has shape {draws.shape}.")
    require_finite(draws, "theta")
    return draws
