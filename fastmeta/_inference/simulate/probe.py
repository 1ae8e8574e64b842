"""A few first simulations, which show the shape of the data and that the model runs."""

import copy
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba.core.errors import NumbaError

from fastmeta._base.containers import columns_in
from fastmeta._base.errors import ShapeError, SimulationError, SimulationWarning, warn
from fastmeta._inference.data.coding import NEW_CATEGORIES
from fastmeta._inference.data.examples import layout_of_arrays, parts_of_tables
from fastmeta._inference.data.finding import is_block, is_one_table, keyed
from fastmeta._inference.data.labelling import Labelling, rough_numbers
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.missing import Missing
from fastmeta._inference.model.model import Model
from fastmeta._inference.simulate.call import (
    OUTPUT,
    Call,
    changed_shape,
    is_failure,
    require_batch,
    simulation_error,
    statistics_error,
)
from fastmeta._inference.simulate.timeout import TimedOut
from fastmeta._inference.summaries.fixed.binding import bind_statistics
from fastmeta._inference.summaries.fixed.kinds import Statistics
from fastmeta._runs.seeds import root_seed, stream
from fastmeta._typing import Array

LOOKS = 12  # The examples from which random lengths are told. A rarer change shows during the run.
_MAX_PROBES = 300  # If 1 simulation in 20 succeeds, the chance that all of these fail is 2e-7.
_LOOKS_FOR_AN_INDEX = 3  # Unlike a column of values, an index is seldom the same by chance.
_VALUES_IN_SIGNATURE = 1000  # Every file holds them, so this is part of the format.


class Probe(NamedTuple):
    """What the first good simulations showed."""

    layout: Layout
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

    @property
    def is_stacked(self) -> bool:
        """Whether the result is one array or table, whose labels include a leading axis."""
        return bool(self.call.model.batched) and is_block(self.result)

    @property
    def labelled(self) -> Any:
        """What its labels are learned from."""
        return self.result if self.is_stacked else self.data


def probe(
    model: Model, most: int = _MAX_PROBES, random: Collection[str] = (), looks: int = 1
) -> Probe:
    """Simulate, from a fixed seed, until one data set and its statistics are finite.

    One table is taken to keep its shape, unless more ``looks`` show otherwise. ``random`` names
    arrays whose length is already known to change.
    """
    search = _Search(model, min(most, _MAX_PROBES))
    for first in search:
        layout, packed = _learn_layout(search, first, random, looks)
        try:
            candidates = bind_statistics(model.statistics, layout, packed)
        except (ShapeError, SimulationWarning):
            raise
        except Exception as error:
            data = layout.unpack(packed, decoded=True)
            search.skip(statistics_error(model, np.ravel(first.call.theta), data, error), error)
            continue
        if candidates:
            values = np.concatenate([packed] if layout.is_table else first.arrays, axis=None)
            signature = np.append(first.call.theta, np.nan_to_num(values[:_VALUES_IN_SIGNATURE]))
            return Probe(
                layout, candidates, signature, search.n_calls, first.call, packed, first.repeats
            )
    raise search.all_failed() from search.last_error


def draws_to_probe(model: Model) -> Array:
    """Return the parameters that `probe` tries, in turn."""
    return model._prior.sample(_MAX_PROBES, stream(root_seed(0, "probe")))


def same_signature(first: Any, second: Any) -> bool:
    """Compare two probes' signatures, allowing for another processor's rounding."""
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-6, atol=1e-12)


class _Search:
    """The good ones among a fixed run of simulations."""

    def __init__(self, model: Model, most: int) -> None:
        self.model = model
        self.most = most
        self.n_calls = 0
        self.last_error: Exception | None = None
        draws, seed = draws_to_probe(model)[:most], root_seed(0, "probe")
        self._calls = (Call.for_one(model, x, stream(seed, i)) for i, x in enumerate(draws))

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
            size = self.model._sizes[0 if len(examples) == 1 else 1]
            examples += filter(None, [self._run(replace(call, size=size), check_seed=False)])
            sizes = zip(*([x.size for x in each.arrays] for each in examples), strict=False)
            if (len(examples) >= LOOKS and all(map(any, sizes))) or not in_doubt(examples):
                break
        return examples[1:]

    def skip(self, wrapped: SimulationError, error: Exception) -> None:
        """Pass over an error of the user's code, if the model says so."""
        is_skipped = self.model.on_error == "skip" or isinstance(error, TimedOut)
        if not is_skipped or isinstance(error, NumbaError):
            raise wrapped from error
        self.last_error = error

    def all_failed(self) -> ValueError:
        """Make the error for a model of which no simulation was good."""
        cause, advice = "gave NaN or inf", ""
        if self.last_error:
            cause = f"raised, the last time with {self.last_error!r},"
        elif not self.model.missing:
            advice = ' If NaN is data, pass missing="simulated".'
        return ValueError(
            f"All of the first {self.most} simulations failed: the simulator or the statistics "
            f"{cause} for every θ from the prior.{advice}"
        )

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
        if model.batched and not isinstance(result, Mapping | list | tuple):
            require_batch(result, 1)
        data = call.data_in(result)
        sides = data if model.inputs else [data]
        arrays = [rough_numbers(x, OUTPUT) for side in sides for x in keyed(side, OUTPUT).values()]
    except ValueError as error:
        raise ShapeError(str(error)) from None
    gave_up = not isinstance(sides[-1], Mapping) and arrays[-1].size and is_failure(arrays[-1])
    missing = Missing.of(model.missing)
    if gave_up or any(missing.failures(array.reshape(1, 1, -1)) for array in arrays):
        return None
    return _Example(call, result, data, arrays)


def _learn_layout(
    search: _Search, first: _Example, random: Collection[str], looks: int
) -> tuple[Layout, Array]:
    """Simulate as many more examples as the first leaves need for. Also return one, packed."""
    model, examples = search.model, [first]
    is_table = _is_table(first) and not random
    if not is_table or (looks > 1 and not model.size):
        examples += search.more(first)
    elif _has_labels(first):
        examples += search.more(first, _has_keys)
    has_one_shape = len({example.arrays[-1].shape for example in examples}) == 1
    try:
        if is_table and (model.size or has_one_shape):
            layout, packed = _layout_of_table(examples)
        else:
            layout, packed = _layout_of_arrays(examples, random)
    except ValueError as error:
        raise ShapeError(str(error)) from None
    return replace(_with_name_of_inputs(model, layout), missing=Missing.of(model.missing)), packed


def _is_table(example: _Example) -> bool:
    """Tell whether it is one table, or inputs and targets with a row of each per observation."""
    model = example.call.model
    if not model.inputs:
        return is_one_table(example.data)
    rows = {len(np.atleast_1d(array)) for array in example.arrays}
    return all(map(is_one_table, example.data)) and rows == {model._sizes[1]}


def _has_labels(example: _Example) -> bool:
    """Tell whether one table leaves open what orders its rows, or what categories it has."""
    model = example.call.model
    if model.inputs:
        return any(Labelling.of([side], paired=True).codings for side in example.data)
    labelling = Labelling.of([example.labelled], stacked=example.is_stacked)
    columns = () if example.is_stacked else columns_in(example.data)
    is_table_of_rows = len(columns) > 1 and len(columns[0][1]) > 1
    return labelling.looks_needed or is_table_of_rows


def _has_keys(examples: list[_Example]) -> bool:
    """Tell whether more examples could show more. A column may be the same twice by chance."""
    first = examples[0]
    same_size = [x.labelled for x in examples if x.call.size == first.call.size]
    if first.call.model.inputs or len(same_size) < 2:
        return True
    labelling = Labelling.of(same_size, stacked=first.is_stacked)
    return (
        bool(labelling.codings)
        or any(key.is_column for key in labelling.keys)
        or (bool(labelling.keys) and len(same_size) < _LOOKS_FOR_AN_INDEX)
    )


def _with_name_of_inputs(model: Model, layout: Layout) -> Layout:
    """Let inputs that have no name go by that of the simulator's third argument."""
    part, *others = layout.parts
    if not model.inputs or part.labelling.name:
        return layout
    function: Any = getattr(model.simulate, "py_func", model.simulate)
    try:
        name = list(inspect.signature(function).parameters)[2]
    except (ValueError, IndexError):  # It comes from a C extension, or takes *args.
        return layout
    return layout.with_parts([replace(part, labelling=replace(part.labelling, name=name)), *others])


def _layout_of_table(examples: list[_Example]) -> tuple[Layout, Array]:
    first, model = examples[0], examples[0].call.model
    seen = [example.labelled for example in examples]
    parts = parts_of_tables(seen, OUTPUT, stacked=first.is_stacked, has_inputs=bool(model.inputs))
    rows = len(np.atleast_1d(first.arrays[0]))
    if model.size and rows != model._sizes[1]:
        raise ShapeError(f"The model was asked for n={model._sizes[1]} rows, but gave {rows}.")
    layout = Layout.of_table(parts, model._sizes[0] or rows, rows)
    if first.is_stacked:
        return layout, layout.stack(first.result, OUTPUT).rows
    return layout, layout.pack(first.data, OUTPUT)


def _layout_of_arrays(examples: list[_Example], random: Collection[str]) -> tuple[Layout, Array]:
    """Return the layout, and the largest example, which is the safest to try statistics on."""
    model = examples[0].call.model
    learn = partial(
        layout_of_arrays,
        [example.data for example in examples],
        OUTPUT,
        sizes=[example.call.size or 1 for example in examples],
        has_inputs=bool(model.inputs),
    )
    layout, packed = learn(random=random), []
    for example in examples:
        try:
            packed.append(layout.pack(example.data, OUTPUT, {NEW_CATEGORIES}))
        except ShapeError as error:
            raise ShapeError(changed_shape(model, example.call.theta, error)) from None
    if random and layout != learn():
        warn(
            "The simulator's output changed shape, but seldom. Its length is taken as random, and "
            "so as data. If a short output means that a simulation failed, return NaN instead.",
            SimulationWarning,
        )
    return layout, max(packed, key=len)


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
