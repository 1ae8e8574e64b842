"""Reading the groups of a study, and setting up the bank for them."""

import collections
import contextlib
from dataclasses import replace
from typing import Any

import numpy as np

from fastmeta._base.containers import columns_of, is_empty, row_keys
from fastmeta._base.errors import ShapeError
from fastmeta._inference.data.counts import warn_of_non_counts
from fastmeta._inference.data.finding import is_block
from fastmeta._inference.data.groups import split_keys
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.missing import Missing
from fastmeta._inference.data.stack import Batch, Stack
from fastmeta._inference.data.study import Study
from fastmeta._inference.groups.hierarchy import parents_of_groups
from fastmeta._inference.groups.posterior import label_of
from fastmeta._inference.model.model import Model
from fastmeta._inference.model.statistics_spec import StatisticsSpec
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.call import Call
from fastmeta._inference.simulate.probe import Probe
from fastmeta._inference.summaries.fixed.binding import bind_statistics, with_functions
from fastmeta._inference.summaries.fixed.built_in import MAX_STATISTICS, built_in
from fastmeta._inference.summaries.fixed.design import KnownDesign
from fastmeta._inference.summaries.fixed.kinds import Joined, Length, Statistics, members_of
from fastmeta._runs.seeds import root_seed, stream
from fastmeta._typing import Array

_MAX_GROUPS = 20_000  # The draws of each of their parameters take 640 MB.
_NOT_COVERED = "The earlier simulations do not cover it, so leave simulations= out."
_IS_EMPTY = "has no values. Leave it out: predict(n, new_group=True) serves such a group."
_FOR_TABLES = (
    "Each row of a table is read as one group, with no column of ids. For a long table, pass "
    "table.groupby(column)."
)
_N_TRIALS = 4  # Of whether a parent of the groups' priors changes the data too.


def bank_for_groups(
    model: Model, data: Any, probed: Probe | None, earlier: Any, most_calls: int
) -> tuple[SimulationBank, int]:
    """Return a new bank, or the earlier one for these groups; and the simulations that it took."""
    if not isinstance(earlier, SimulationBank | None):
        raise TypeError("With a PerGroup, simulations= must be those of an earlier fit of groups.")
    if earlier:
        return _reused(model, data, earlier), 0
    if probed is None:
        raise ValueError("With no simulations to run, simulations= must be a fit of groups.")
    keys, stack = _read(
        data, probed.layout, "Give the model a size=(low, high) that covers every group."
    )
    layout = _layout_of(model, probed.layout, stack)
    members = [
        x
        for candidate in candidates_of(model.statistics, layout, stack)
        for x in members_of(candidate)
    ]
    distinct = [x for i, x in enumerate(members) if x not in members[:i]]
    kind = Joined((*distinct, KnownDesign(layout), *([Length(layout)] if layout.sized else [])))
    used, n_calls = _simulated_with(model, probed, most_calls)
    bank = SimulationBank._empty(model.names, layout, [kind], stack[0], probed.signature)
    return replace(bank, _study=Study(keys, stack, used)), n_calls


def candidates_of(spec: StatisticsSpec, layout: Layout, stack: Stack) -> list[Statistics]:
    """List the statistics that may serve the groups. Few raw values are tried with inputs too."""
    if not (candidates := bind_statistics(spec, layout, stack[int(stack.lengths.argmax())])):
        raise ValueError("The statistics of the groups must be finite, but are NaN or inf.")
    if spec == "auto" and layout.is_table and layout.n_inputs and not layout.sized:
        raw = built_in("raw", layout)
        candidates = [*candidates, raw] if raw.width <= MAX_STATISTICS else candidates
    return candidates


def _read(data: Any, layout: Layout, for_size: str) -> tuple[tuple[Any, ...], Stack]:
    keys, datasets = split_keys(data, layout)
    if columns_of(data) and not keys:
        for_size = _FOR_TABLES
    is_block_of_values = is_block(datasets) and np.ndim(datasets) == 1
    if is_block_of_values and layout.n_values(layout.max_rows) > 1:
        raise ShapeError(
            "The prior has a PerGroup, so data must be groups: a list, a dict or a groupby."
        )
    if isinstance(datasets, list | tuple) and not _counts_its_rows(layout):
        for key, group in zip(keys or range(len(datasets)), datasets, strict=True):
            if is_empty(group):
                raise ValueError(f"The group {key!r} {_IS_EMPTY}")
    try:
        stack = layout.of_any_length().stack(datasets, "groups", set())
    except ValueError as error:
        raise ShapeError(f"{error} {_FOR_TABLES}") if columns_of(data) else error from None
    keys = keys or (
        index if len(index := tuple(row_keys(data))) == len(stack) else tuple(range(len(stack)))
    )
    if not 0 < len(stack) <= _MAX_GROUPS:
        raise ValueError(f"fit takes 1 to {_MAX_GROUPS:,} groups, but got {len(stack):,}.")
    label, count = collections.Counter(map(label_of, keys)).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{count} groups have the key {label!r}. Join them, or give each its own.")
    for i, key in enumerate(keys):
        _check_group(stack[i], f"The group {key!r}", layout, for_size)
    warn_of_non_counts(layout, stack, True)
    return keys, stack


def _counts_its_rows(layout: Layout) -> bool:
    """Tell whether a length is random. Then a group with no rows is data too."""
    return any(array.length == "random" for array in layout.arrays)


def _check_group(packed: Array, title: str, layout: Layout, for_size: str) -> None:
    length, outputs = layout.length_of(packed), packed[layout.outputs(Batch.of(packed))[0]]
    is_counted = _counts_its_rows(layout)
    if np.isnan(outputs).all() and not (is_counted or (len(outputs) and layout.missing.simulated)):
        raise ValueError(f"{title} {_IS_EMPTY}")
    if not layout.min_rows <= length <= layout.max_rows:
        raise ShapeError(
            f"{title} has {length:,} rows, but the model's data sets have shape "
            f"{layout.describe()}. {for_size}"
        )
    if np.isinf(packed).any() or np.isnan(layout.inputs_of(packed)).any():
        raise ValueError(f"{title} holds inf, or NaN among its inputs. Only outputs may have gaps.")
    if is_counted and np.isnan(outputs).any() and not layout.missing.simulated:
        raise ValueError(
            f"{title} has NaN and a random length, so it cannot be simulated. Drop those rows."
        )


def _layout_of(model: Model, layout: Layout, stack: Stack) -> Layout:
    """Narrow the range of sizes to the groups', and expect gaps if any has one."""
    lengths = [layout.length_of(stack[i]) for i in range(len(stack))]
    has_gaps = model.missing == "simulated" or bool(np.isnan(stack.rows).any())
    return replace(layout, min_rows=min(lengths), max_rows=max(lengths), missing=Missing(has_gaps))


def _reused(model: Model, data: Any, bank: SimulationBank) -> SimulationBank:
    if bank._study is None or bank.names != model.names:
        raise ValueError(
            f"The simulations are of {bank.names}{'' if bank._study else ', and not of groups'}, "
            f"but the model has {model.names} and a PerGroup. Leave simulations= out."
        )
    keys, stack = _read(data, bank._layout, _NOT_COVERED)
    if np.isnan(stack.rows).any() and not bank._layout.missing:
        raise ValueError(
            "These groups have gaps, and the simulations none. Leave simulations= out."
        )
    kind = with_functions(bank._kind, bank._layout, model.statistics)
    known = KnownDesign(bank._layout)
    earlier, now = (each.summarise(known) for each in (bank._study.stack, stack))
    margin = 0.05 * np.ptp(earlier, axis=0) + 1e-9 * np.abs(earlier).max(axis=0)
    is_new = ((now < earlier.min(axis=0) - margin) | (now > earlier.max(axis=0) + margin)).any(
        axis=1
    )
    if is_new.any():
        raise ValueError(
            f"The group {keys[is_new.argmax()]!r} has other inputs or gaps. {_NOT_COVERED}"
        )
    study = bank._study._replace(keys=keys, stack=stack)
    return replace(bank, _kind=kind, _candidates=(), _data=stack[0], _study=study)


def _simulated_with(model: Model, probed: Probe, most_calls: int) -> tuple[Array, int]:
    """Find the parameters that a group's data may depend on, and count the simulations for that.

    Most parents of the groups' priors act through those alone. Then the same random numbers give
    the same data at any value of them. A likelihood that had to learn that would err a little, and
    its error would count once for each group.
    """
    prior, n_calls = model._prior, 0
    used = ~parents_of_groups(prior) | prior.per_group
    draws = prior.sample(2 * _N_TRIALS, stream(root_seed(0, "parents")))

    def output(theta: Array, trial: int) -> bytes | None:
        nonlocal n_calls
        n_calls += 1
        with contextlib.suppress(Exception):  # A mix of two draws may be one that cannot run.
            return (
                Call.for_one(model, theta, stream(root_seed(0, "parents"), trial))
                .packed(probed.layout)
                .tobytes()
            )
        return None

    def are_idle(columns: Array) -> bool:
        return n_calls + 2 * _N_TRIALS <= most_calls and all(
            (own := output(theta, trial)) and own == output(np.where(columns, other, theta), trial)
            for trial, (theta, other) in enumerate(zip(draws[::2], draws[1::2], strict=True))
        )

    if used.all() or are_idle(~used):
        return used, n_calls
    idle = [j for j in np.flatnonzero(~used) if are_idle(np.arange(len(used)) == j)]
    return ~np.isin(np.arange(len(used)), idle), n_calls
