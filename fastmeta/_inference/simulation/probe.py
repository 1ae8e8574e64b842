"""A few first simulations, which show the shape of the data and that the model runs."""

import copy
from typing import Any, NamedTuple

import numpy as np
from numba.core.errors import NumbaError

from fastmeta._base.containers import as_array
from fastmeta._base.errors import ShapeError, SimulationWarning, warn
from fastmeta._inference.data.layout import Layout, Part, is_block
from fastmeta._inference.model import Model
from fastmeta._inference.simulation.call import (
    Call,
    is_failure,
    require_batch,
    simulation_error,
    statistics_error,
)
from fastmeta._inference.statistics.kinds import Statistics
from fastmeta._inference.statistics.spec import bind_statistics
from fastmeta._kernels.compile import Array
from fastmeta._runs.seeds import root_seed, stream

_MAX_PROBES = 300
_OUTPUT = "The simulator's output"


class Probe(NamedTuple):
    """What one good simulation showed."""

    layout: Layout
    candidates: list[Statistics]
    signature: Array  # Its θ and first values, by which a changed model is noticed.
    n_calls: int
    call: Call


def probe(model: Model, most: int = _MAX_PROBES) -> Probe:
    """Simulate, from a fixed seed, until one data set and its statistics are finite."""
    seed, last_error, most = root_seed(0, "probe"), None, min(most, _MAX_PROBES)
    n_calls = 0
    for attempt, theta in enumerate(model._prior.sample(_MAX_PROBES, stream(seed))[:most]):
        rows = theta[None] if model.batched else theta
        call = Call(model, rows, model._sizes[1], stream(seed, attempt))
        n_calls += 1
        layout: Any = None
        table: Any = None
        try:
            layout, table, repeated = _simulate_once(call) or (None, None, False)
            n_calls += repeated
            if layout and (candidates := bind_statistics(model.statistics, layout, table)):
                signature = np.concatenate([theta, table.ravel()[:1000]])
                return Probe(layout, candidates, signature, n_calls, call)
        except (ShapeError, SimulationWarning):
            raise
        except Exception as error:
            if model.on_error == "skip" and not isinstance(error, NumbaError):
                last_error = error
            elif table is None:
                raise simulation_error(call, error) from error
            else:
                raise statistics_error(model, theta, layout.unpack(table), error) from error
    cause = f"raised, the last time with {last_error!r}," if last_error else "gave NaN or inf"
    raise ValueError(
        f"All of the first {most} simulations failed: the simulator or the statistics "
        f"{cause} for every θ from the prior."
    ) from last_error


def same_signature(first: Any, second: Any) -> bool:
    """Compare two probes' signatures, allowing for another processor's rounding."""
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-6, atol=1e-12)


def _simulate_once(call: Call) -> Any:
    """Return the layout, the packed data set and whether it was simulated twice, or None."""
    model, rng = call.model, copy.deepcopy(call.rng)
    result = call.using(rng)
    if (result[1] if model.inputs else result) is None:
        raise ShapeError("The simulator returned None. It must return a data set.")
    try:
        if model.batched:
            require_batch(result, 1)
        arrays = result if model.inputs else [result]
        if is_failure(arrays[-1]) and as_array(arrays[-1]).size:
            return None
        layout = _layout_of(model, arrays)
        table = (
            layout.stack(result, _OUTPUT).rows if model.batched else layout.pack(result, _OUTPUT)
        )
    except ValueError as error:
        raise ShapeError(str(error)) from None
    if not np.isfinite(table).all():
        return None
    if repeated := str(rng.bit_generator.state) == str(call.rng.bit_generator.state):
        _warn_if_unseeded(call, result)
    return layout, table, repeated


def _layout_of(model: Model, arrays: Any) -> Layout:
    stacked = model.batched and is_block(arrays[0])
    examples = [arrays[0][0]] if model.batched and not stacked else arrays
    parts = tuple(Part.of(example, _OUTPUT, stacked=stacked) for example in examples)
    first = as_array(examples[0])
    rows = len(np.atleast_1d(first[0] if stacked else first))
    if model.size and rows != model._sizes[1]:
        raise ShapeError(f"The model was asked for n={model._sizes[1]} rows, but gave {rows}.")
    return Layout(parts, model._sizes[0] or rows, rows)


def _warn_if_unseeded(call: Call, result: Any) -> None:
    pairs = zip(call(), result, strict=True) if call.model.inputs else [(call(), result)]
    if not all(np.array_equal(as_array(again), as_array(first)) for again, first in pairs):
        warn(
            "The simulator is random but does not use its rng argument, so random_state cannot "
            "make results repeat. Draw with rng.normal(...) and the like, not numpy.random.",
            SimulationWarning,
        )
