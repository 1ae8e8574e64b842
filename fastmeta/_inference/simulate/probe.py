"""A few first simulations, which show the shape of the data and that the model runs."""

import copy
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba.core.errors import NumbaError

from fastmeta._base.containers import columns_in
from fastmeta._base.errors import ShapeError, SimulationError, SimulationWarning, warn
from fastmeta._inference.data.arrays import keyed
from fastmeta._inference.data.coding import NEW_CATEGORIES
from fastmeta._inference.data.examples import parts_of_pairs
from fastmeta._inference.data.labelling import Labelling, rough_numbers
from fastmeta._inference.data.layout import Layout, Part, is_block
from fastmeta._inference.data.missing import Missing
from fastmeta._inference.data.named import AnyLayout, NamedLayout, is_table
from fastmeta._inference.model.model import Model
from fastmeta._inference.simulate.call import (
    Call,
    is_failure,
    require_batch,
    simulation_error,
    split_batch,
    statistics_error,
)
from fastmeta._inference.simulate.callers import changed_shape
from fastmeta._inference.summaries.fixed.binding import Bind, bind_statistics
from fastmeta._inference.summaries.fixed.kinds import Statistics
from fastmeta._runs.seeds import root_seed, stream
from fastmeta._typing import Array

LOOKS = 12  # The examples from which random lengths are told.
_MAX_PROBES = 300
_LOOKS_FOR_AN_INDEX = 3
_OUTPUT = "The simulator's output"


class Probe(NamedTuple):
    """What the first good simulations showed."""

    layout: AnyLayout
    candidates: list[Statistics]
    signature: Array  # The first one's θ and first values, by which a changed model is noticed.
    n_calls: int
    call: Call
    example: Array  # One packed data set.
    repeats: bool = False  # That call left its generator alone, and gave the same data twice.


class _Example(NamedTuple):
    call: Call
    result: Any
    data: Any  # One data set, even if the simulator is vectorised.
    arrays: list[Array]
    repeats: bool = False


def probe(
    model: Model,
    most: int = _MAX_PROBES,
    random: Collection[str] = (),
    looks: int = 1,
    bind: Bind = bind_statistics,
) -> Probe:
    """Simulate, from a fixed seed, until one data set and its statistics are finite.

    One table is taken to keep its shape, unless more ``looks`` show otherwise. ``random`` names
    arrays whose length is already known to change.
    """
    search = _Search(model, min(most, _MAX_PROBES))
    for first in search:
        examples = [first]
        is_plain = _is_plain(first) and not random
        if not is_plain or (looks > 1 and not model.size):
            examples += search.more(first)
            is_plain &= len({each.arrays[-1].shape for each in examples}) == 1
        elif _has_labels(first):
            examples += search.more(first, partial(_has_keys, model))
            is_plain &= bool(model.size) or len({x.arrays[-1].shape for x in examples}) == 1
        try:
            layout, table = _plain(examples) if is_plain else _named(examples, random)
        except ValueError as error:
            raise ShapeError(str(error)) from None
        layout = replace(_with_name_of_inputs(model, layout), missing=Missing.of(model.missing))
        try:
            candidates = bind(model.statistics, layout, table)
        except (ShapeError, SimulationWarning):
            raise
        except Exception as error:
            theta, data = np.ravel(first.call.theta), layout.unpack(table, decoded=True)
            search.skip(statistics_error(model, theta, data, error), error)
            continue
        if candidates:
            values = table.ravel() if is_plain else np.concatenate(first.arrays, axis=None)
            signature = np.append(first.call.theta, np.nan_to_num(values[:1000]))
            return Probe(
                layout, candidates, signature, search.n_calls, first.call, table, first.repeats
            )
    last_error = search.last_error
    cause = f"raised, the last time with {last_error!r}," if last_error else "gave NaN or inf"
    advice = ' If NaN is data, pass missing="simulated".' * (not last_error and not model.missing)
    raise ValueError(
        f"All of the first {search.most} simulations failed: the simulator or the statistics "
        f"{cause} for every θ from the prior.{advice}"
    ) from last_error


def same_signature(first: Any, second: Any) -> bool:
    """Compare two probes' signatures, allowing for another processor's rounding."""
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-6, atol=1e-12)


@dataclass
class _Search:
    """The good ones among a fixed run of simulations."""

    model: Model
    most: int
    n_calls: int = 0
    last_error: Exception | None = None
    _calls: Iterator[Call] = field(init=False)

    def __post_init__(self) -> None:
        model, seed = self.model, root_seed(0, "probe")
        draws = model._prior.sample(_MAX_PROBES, stream(seed))[: self.most]
        self._calls = (
            Call(model, theta[None] if model.batched else theta, model._sizes[1], stream(seed, i))
            for i, theta in enumerate(draws)
        )

    def __iter__(self) -> Iterator[_Example]:
        return filter(None, (self._run(call, check_seed=True) for call in self._calls))

    def more(
        self, first: _Example, in_doubt: Callable[[list[_Example]], bool] = bool
    ) -> list[_Example]:
        """Go on until every array has shown a row, or nothing is ``in_doubt``.

        The second example has the least size.
        """
        examples = [first]
        for call in self._calls:
            size = self.model._sizes[len(examples) > 1]
            examples += filter(None, [self._run(replace(call, size=size), check_seed=False)])
            sizes = zip(*([x.size for x in each.arrays] for each in examples), strict=False)
            if (len(examples) >= LOOKS and all(map(any, sizes))) or not in_doubt(examples):
                break
        return examples[1:]

    def skip(self, wrapped: SimulationError, error: Exception) -> None:
        """Pass over an error of the user's code, if the model says so."""
        if self.model.on_error != "skip" or isinstance(error, NumbaError):
            raise wrapped from error
        self.last_error = error

    def _run(self, call: Call, check_seed: bool) -> _Example | None:
        rng = copy.deepcopy(call.rng)
        self.n_calls += 1
        try:
            result = call.using(rng)
        except (ShapeError, SimulationWarning):
            raise
        except Exception as error:
            self.skip(simulation_error(call, error), error)
            return None
        example = _example(call, result)
        unused = str(rng.bit_generator.state) == str(call.rng.bit_generator.state)
        if example and check_seed and unused:
            self.n_calls += 1
            return example._replace(repeats=_repeats(example))
        return example


def _example(call: Call, result: Any) -> _Example | None:
    """Read a result, or return None if the simulation failed."""
    model = call.model
    if (result[1] if model.inputs else result) is None:
        raise ShapeError("The simulator returned None. It must return a data set.")
    if isinstance(result, str):  # More likely a message or a file's name than one category.
        raise ShapeError(f"The simulator must return real numbers or a table, not {result!r}.")
    try:
        if model.batched and not isinstance(result, Mapping):
            require_batch(result, 1)
        data = split_batch(result, 1)[0] if model.batched else result
        sides = data if model.inputs else [data]
        arrays = [
            rough_numbers(x, _OUTPUT) for side in sides for x in keyed(side, _OUTPUT).values()
        ]
    except ValueError as error:
        raise ShapeError(str(error)) from None
    gave_up = not isinstance(sides[-1], Mapping) and arrays[-1].size and is_failure(arrays[-1])
    missing = Missing.of(model.missing)
    if gave_up or any(missing.failures(array.reshape(1, 1, -1)) for array in arrays):
        return None
    return _Example(call, result, data, arrays)


def _is_plain(example: _Example) -> bool:
    """Tell whether it is one table, or inputs and targets with a row of each per observation."""
    model = example.call.model
    if not model.inputs:
        return is_table(example.data)
    rows = {len(np.atleast_1d(array)) for array in example.arrays}
    return all(map(is_table, example.data)) and rows == {model._sizes[1]}


def _has_labels(example: _Example) -> bool:
    """Tell whether one table leaves open what orders its rows, or what categories it has."""
    model = example.call.model
    if model.inputs:
        return any(Labelling.of([side], paired=True).codings for side in example.data)
    stacked = model.batched and is_block(example.result)
    own = Labelling.of([example.result if stacked else example.data], stacked=stacked)
    columns = () if stacked else columns_in(example.data)
    is_table_of_rows = len(columns) > 1 and len(columns[0][1]) > 1
    return own.looks_needed or is_table_of_rows


def _has_keys(model: Model, examples: list[_Example]) -> bool:
    """Tell whether more examples could show more. A column may be the same twice by chance."""
    same_size = [x for x in examples if x.call.size == examples[0].call.size]
    if model.inputs or len(same_size) < 2:
        return True
    stacked = model.batched and is_block(examples[0].result)
    own = Labelling.of([x.result if stacked else x.data for x in same_size], stacked=stacked)
    return (
        bool(own.codings)
        or any(key.is_column for key in own.keys)
        or (bool(own.keys) and len(same_size) < _LOOKS_FOR_AN_INDEX)
    )


def _with_name_of_inputs(model: Model, layout: AnyLayout) -> AnyLayout:
    """Let inputs that have no name go by that of the simulator's third argument."""
    part = layout.parts[0]
    if not model.inputs or part.labelling.name:
        return layout
    try:
        name = list(
            inspect.signature(getattr(model.simulate, "py_func", model.simulate)).parameters
        )[2]
    except (ValueError, IndexError):  # It comes from a C extension, or takes *args.
        return layout
    part = replace(part, labelling=replace(part.labelling, name=name))
    if isinstance(layout, NamedLayout):
        return replace(layout, arrays=(replace(layout.arrays[0], part=part), *layout.arrays[1:]))
    return replace(layout, parts=(part, *layout.parts[1:]))


def _plain(examples: list[_Example]) -> tuple[AnyLayout, Array]:
    example = examples[0]
    model, result = example.call.model, example.result
    stacked = model.batched and is_block(result)
    seen = [each.result if stacked else each.data for each in examples]
    parts = (
        parts_of_pairs(seen, _OUTPUT)
        if model.inputs
        else (Part.learn(seen, _OUTPUT, stacked=stacked),)
    )
    rows = len(np.atleast_1d(example.arrays[0]))
    if model.size and rows != model._sizes[1]:
        raise ShapeError(f"The model was asked for n={model._sizes[1]} rows, but gave {rows}.")
    layout = Layout(parts, model._sizes[0] or rows, rows)
    return layout, layout.stack(result, _OUTPUT).rows if stacked else layout.pack(
        example.data, _OUTPUT
    )


def _named(examples: list[_Example], random: Collection[str]) -> tuple[AnyLayout, Array]:
    """Return the layout, and the largest example, which is the safest to try statistics on."""
    datasets, sizes = [x.data for x in examples], [x.call.size or 1 for x in examples]
    has_inputs = bool(examples[0].call.model.inputs)
    layout = NamedLayout.of(datasets, _OUTPUT, sizes=sizes, has_inputs=has_inputs, random=random)
    tables = []
    for example in examples:
        try:
            tables.append(layout.pack(example.data, _OUTPUT, {NEW_CATEGORIES}))
        except ShapeError as error:
            theta = np.ravel(example.call.theta)
            raise ShapeError(changed_shape(example.call.model, theta, str(error))) from None
    if random and layout != NamedLayout.of(datasets, _OUTPUT, sizes=sizes, has_inputs=has_inputs):
        warn(
            "The simulator's output changed shape, but seldom. Its length is taken as random, and "
            "so as data. If a short output means that a simulation failed, return NaN instead.",
            SimulationWarning,
        )
    return layout, max(tables, key=len)


def _repeats(example: _Example) -> bool:
    """Run a call again that did not use its generator, and warn if it is random even so."""
    again = _example(example.call, example.call())
    pairs = zip(example.arrays, again.arrays if again else (), strict=False)
    if not again or not all(np.array_equal(*pair, equal_nan=True) for pair in pairs):
        warn(
            "The simulator is random but does not use its rng argument, so random_state cannot "
            "make results repeat. Draw with rng.normal(...) and the like, not numpy.random.",
            SimulationWarning,
        )
        return False
    return True
