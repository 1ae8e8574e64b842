"""New data sets from draws of the parameters, as the simulator gives them."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numba
import numpy as np
from numpy.random import SeedSequence

from fastmeta._base.checks import require_finite
from fastmeta._base.errors import ShapeError, SimulationWarning, warn
from fastmeta._base.memory import require_memory
from fastmeta._inference.data.arrays import NamedArray, keyed, pick
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.missing import Missing
from fastmeta._inference.data.named import AnyLayout, NamedLayout
from fastmeta._inference.model.model import Model
from fastmeta._inference.simulate.call import Call, simulation_error
from fastmeta._inference.simulate.callers import Job, choose_caller
from fastmeta._inference.simulate.given_inputs import GivenInputs, given_inputs
from fastmeta._inference.simulate.simulator import Simulator
from fastmeta._inference.summaries.fixed.gapped import GappedValues
from fastmeta._inference.summaries.fixed.kinds import Raw
from fastmeta._kernels.simulation.user_loops import is_compiled
from fastmeta._runs.blocks import cut
from fastmeta._runs.seeds import child, stream
from fastmeta._typing import Array

_MAX_TRIES_PER_SUCCESS = 100


def predict(
    model: Model,
    layout: AnyLayout,
    data: Array | None,
    inputs: Any,
    draw: Callable[[int, np.random.Generator], Array],
    n: int,
    seed: SeedSequence,
) -> Any:
    """Return the outputs of n simulations that succeed, like a packed data set or on ``inputs``."""
    size = layout.max_rows if data is None else layout.length_of(data)
    layout, named = replace(layout, missing=Missing(model.missing == "simulated")), _named(layout)
    width = sum(array.rows(size) * array.part.width for array in named.arrays)
    require_memory(3 * n * width, "These data sets", "Lower n.")
    if isinstance(layout, Layout) and inputs is None:
        simulate = functools.partial(_tables, model, layout.of_length(size), data)
    else:
        given = given_inputs(model, layout, data)
        if inputs is not None:
            named = replace(named, arrays=tuple(map(_of_any_length, named.arrays)))
            given = GivenInputs(_checked_inputs(inputs, named), size, False, whole=True)
            if is_compiled(model.simulate):
                checked = _with_bounds_checks(model.simulate)
                model = replace(model, simulate=checked, prior=model._prior.entries)
        simulate = functools.partial(_arrays, model, named, given, size)
    kept: list[dict[str, Any]] = []
    n_tried = 0
    while (n_wanted := n - len(kept)) > 0:
        if n_tried > _MAX_TRIES_PER_SUCCESS * (len(kept) + 2):
            raise ValueError("Nearly every simulation from the posterior failed.")
        kept += simulate(draw(n_wanted, stream(seed, n_tried, "theta")), child(seed, n_tried))
        n_tried += n_wanted
    if n_tried > n:
        warn(
            f"{n_tried - n:,} of {n_tried:,} simulations failed, and were replaced.",
            SimulationWarning,
        )
    outputs: dict[str, Any] = {
        array.key: [each[array.key] for each in kept] for array in named.arrays[named.n_inputs :]
    }
    for i, array in enumerate((own := _named(layout)).arrays):
        if not array.is_input and (array.length != "random" or own.input_twin(i) is not None):
            outputs[array.key] = _stacked(outputs[array.key], array)
    return outputs.get("", outputs)


def _tables(
    model: Model, layout: Layout, data: Array | None, theta: Array, seed: SeedSequence
) -> list[dict[str, Any]]:
    raw = GappedValues(Raw(layout)) if layout.missing else Raw(layout)
    table = Simulator(model, layout, raw, given_inputs(model, layout, data)).run(theta, seed)[0]
    values = raw.values_of(table[np.isfinite(table).all(axis=1)])
    values = values.reshape(-1, layout.max_rows, layout.width)[..., layout.n_inputs :]
    return [{"": each} for each in layout.parts[-1].restore(values)]


def _arrays(
    model: Model,
    layout: NamedLayout,
    given: GivenInputs | None,
    size: int,
    theta: Array,
    seed: SeedSequence,
) -> list[dict[str, Any]]:
    def fail(row: int, error: Exception, rebuild: Callable[[], Call]) -> None:
        if model.on_error == "raise":
            raise simulation_error(rebuild(), error) from error

    caller, rng, kept = choose_caller(model, layout, given), stream(seed), []
    missing = Missing(model.missing == "simulated")
    for block in cut(len(theta), layout.batch_size):
        out, x = [np.full((1, 1), np.inf)] * block.size, given and given.draw(block.size, rng)
        sizes, stop = np.full(block.size, size), np.zeros(1, bool)
        caller.fill(Job(theta[slice(*block)], sizes, x, out, rng, stop, fail, int))
        for data in (layout.unpack(each) for each in out if not missing.failures(each[None])):
            kept.append(keyed(data[1] if layout.n_inputs else data, "The output"))
    return kept


def _named(layout: AnyLayout) -> NamedLayout:
    """Describe a table, or a pair of them, as lone arrays."""
    if isinstance(layout, NamedLayout):
        return layout
    arrays = (
        NamedArray("", i < len(layout.parts) - 1, (1, part.width)[: part.ndim], "size", part)
        for i, part in enumerate(layout.parts)
    )
    return NamedLayout(tuple(arrays), layout.min_rows, layout.max_rows)


def _of_any_length(array: NamedArray) -> NamedArray:
    return replace(array, length="random") if array.shape else array


def _checked_inputs(inputs: Any, layout: NamedLayout) -> Any:
    if isinstance(inputs, Mapping) and len(inputs) > len(keys := layout.keys[0]) and any(keys):
        raise ShapeError(f"inputs has the keys {list(inputs)}, but the model takes {list(keys)}.")
    x = {}
    for array, one in zip(layout.arrays, pick(inputs, layout.keys[0], "inputs"), strict=False):
        name = f"inputs[{array.key!r}]" if array.key else "inputs"
        require_finite(values := array.read(one, name, set(), paired=True), name)
        x[array.key] = array.restore(values, decoded=True)
    return x.get("", x)


@functools.lru_cache(maxsize=8)
def _with_bounds_checks(function: Any) -> Any:
    """New inputs may have a length that a compiled simulator was not written for."""
    return numba.njit(boundscheck=True)(function.py_func)


def _stacked(values: list[Any], array: NamedArray) -> Array:
    if len(shapes := set(map(np.shape, values))) > 1:
        raise ShapeError(f"The simulator's {array.name} changed shape, among {sorted(shapes)}.")
    return np.array(values)
