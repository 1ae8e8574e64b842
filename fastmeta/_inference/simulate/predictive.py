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
from fastmeta._inference.data.arrays import NamedArray
from fastmeta._inference.data.finding import keyed, pick
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.missing import Missing
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.model.model import Model
from fastmeta._inference.simulate.call import OUTPUT
from fastmeta._inference.simulate.given_inputs import GivenInputs, given_inputs
from fastmeta._inference.simulate.simulator import Simulator, Task
from fastmeta._inference.summaries.fixed.kinds import Length
from fastmeta._kernels.simulation.user_loops import is_compiled
from fastmeta._runs.blocks import Block, Runner, cut
from fastmeta._runs.seeds import child, stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_MAX_TRIES_PER_SUCCESS = 100  # Past this, the simulator is taken to be broken near the posterior.


def predict(
    model: Model,
    layout: Layout,
    data: Array | None,
    inputs: Any,
    draw: Callable[[int, np.random.Generator], Array],
    n: int,
    seed: SeedSequence,
) -> Any:
    """Return the outputs of n simulations that succeed, like a packed data set or on ``inputs``."""
    size = layout.max_rows if data is None else layout.length_of(data)
    layout = replace(layout.of_length(size), missing=Missing(model.missing == "simulated"))
    require_memory(3 * n * layout.n_values(size), "These data sets", "Lower n.")
    if inputs is None:
        simulator = Simulator(model, layout, Length(layout), given_inputs(model, layout, data))
    else:
        simulator = _on_new_inputs(model, layout.of_random_lengths(), inputs)
    kept: list[dict[str, Any]] = []
    n_tried = 0
    while (n_wanted := n - len(kept)) > 0:
        if n_tried > _MAX_TRIES_PER_SUCCESS * (len(kept) + 2):
            raise ValueError("Nearly every simulation from the posterior failed.")
        theta = draw(n_wanted, stream(seed, n_tried, "theta"))
        kept += _outputs(simulator, theta, child(seed, n_tried))
        n_tried += n_wanted
    if n_tried > n:
        warn(
            f"{n_tried - n:,} of {n_tried:,} simulations failed, and were replaced.",
            SimulationWarning,
        )
    outputs: dict[str, Any] = {}
    for place in range(layout.n_inputs, len(layout.arrays)):
        array = layout.arrays[place]
        values = [each[array.key] for each in kept]
        is_ragged = array.length == "random" and layout.input_twin(place) is None
        outputs[array.key] = values if is_ragged else _stacked(values, array)
    return outputs.get("", outputs)


def _outputs(simulator: Simulator, theta: Array, seed: SeedSequence) -> list[dict[str, Any]]:
    """Simulate at ``(n, p)`` parameters, and list the outputs of each success by their keys."""
    layout = simulator.layout
    size = simulator.inputs.length if simulator.inputs else layout.max_rows

    def work(block: Block, stop: Array) -> list[dict[str, Any]]:
        found = []

        def keep(rows: Block, batch: Batch, statistics: Array, error: str) -> None:
            for i in np.flatnonzero(batch.lengths):
                data = layout.unpack(batch.values[i, : batch.lengths[i]])
                found.append(keyed(data[1] if layout.n_inputs else data, OUTPUT))

        task = Task(theta[slice(*block)], np.full(block.size, size), child(seed, block.start))
        simulator.run_task(task, stop, keep=keep)
        return found

    blocks = cut(len(theta), simulator.block_size(len(theta)))
    with one_blas_thread(), Runner().map(work, blocks, threaded=simulator.threaded) as results:
        return [outputs for found in results for outputs in found]


def _on_new_inputs(model: Model, layout: Layout, inputs: Any) -> Simulator:
    given = GivenInputs(_checked_inputs(inputs, layout), layout.max_rows, False, whole=True)
    if is_compiled(model.simulate):
        checked = _with_bounds_checks(model.simulate)
        model = model._with(simulate=checked)
    return Simulator(model, layout, Length(layout), given)


def _checked_inputs(inputs: Any, layout: Layout) -> Any:
    keys = layout.keys[0]
    if isinstance(inputs, Mapping) and any(keys) and len(inputs) > len(keys):
        raise ShapeError(f"inputs has the keys {list(inputs)}, but the model takes {list(keys)}.")
    x = {}
    for place, given in enumerate(pick(inputs, keys, "inputs")):
        array = layout.arrays[place]
        values = layout.read(place, given, "predict", set(), paired=True)
        require_finite(values, f"inputs[{array.key!r}]" if array.key else "inputs")
        x[array.key] = array.restore(values.reshape(-1, array.part.width), decoded=True)
    return x.get("", x)


@functools.lru_cache(maxsize=8)
def _with_bounds_checks(function: Any) -> Any:
    """New inputs may have a length that a compiled simulator was not written for."""
    return numba.njit(boundscheck=True)(function.py_func)


def _stacked(values: list[Any], array: NamedArray) -> Array:
    if len(shapes := set(map(np.shape, values))) > 1:
        raise ShapeError(f"The simulator's {array.name} changed shape, among {sorted(shapes)}.")
    return np.array(values)
