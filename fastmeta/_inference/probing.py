"""A few first simulations, which show the shape of the data and that the model runs."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.core.errors import NumbaError
from numpy.random import SeedSequence

from fastmeta._inference.callers import Call, call_simulator, is_failure, unbatch
from fastmeta._inference.errors import ShapeError, SimulationError, SimulationWarning, warn
from fastmeta._inference.layout import Layout, Part
from fastmeta._inference.model import Model
from fastmeta._inference.statistics import Statistics, bind_statistics, entries_of
from fastmeta._kernels.compile import Array
from fastmeta._runs.seeds import root_seed, stream

_MAX_PROBES = 300


class Probe(NamedTuple):
    """What one good simulation showed."""

    layout: Layout
    candidates: list[Statistics]
    call: Call


def size_range(model: Model) -> tuple[int, int]:
    """Return the least and greatest ``size``, which are 0 for a model that has none."""
    return model.size if isinstance(model.size, tuple) else (model.size or 0, model.size or 0)


def probe(model: Model, seed: SeedSequence) -> Probe:
    """Simulate until one data set and its statistics are finite."""
    last_error = None
    for attempt, theta in enumerate(model._prior.sample(_MAX_PROBES, stream(seed))):
        rows = theta[None] if model.batched else theta
        call = Call(model, rows, size_range(model)[1], stream(seed, attempt))
        layout: Any = None
        table: Any = None
        try:
            layout, table = _simulate_once(call) or (None, None)
            if layout and (candidates := bind_statistics(model.statistics, layout, table)):
                return Probe(layout, candidates, call)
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
        f"All of the first {_MAX_PROBES} simulations failed: the simulator or the statistics "
        f"{cause} for every θ from the prior."
    ) from last_error


def signature(model: Model) -> Array:
    """Return the θ and the first values of one simulation from a fixed seed."""
    layout, _, call = probe(model, root_seed(0, "probe"))
    table = layout.pack(
        unbatch(call(), 1)[0] if model.batched else call(), "The simulator's output"
    )
    return np.concatenate([call.theta.ravel(), table.ravel()[:1000]])


def _simulate_once(call: Call) -> Any:
    """Return the layout and the packed data set, or None if it is not finite."""
    model, rng = call.model, copy.deepcopy(call.rng)
    result = call_simulator(model, call.theta, call.size, rng)
    if (result[1] if model.inputs else result) is None:
        raise ShapeError("The simulator returned None. It must return a data set.")
    try:
        data = result
        if model.batched:
            data = unbatch(result, 1)[0].astype(np.asarray(result).dtype)
        arrays = data if model.inputs else [data]
        if is_failure(arrays[-1]) and np.size(arrays[-1]):
            return None
        layout = _layout_of(model, arrays)
        table = layout.pack(data, "The simulator's output")
    except ValueError as error:
        raise ShapeError(str(error)) from None
    if not np.isfinite(table).all():
        return None
    if str(rng.bit_generator.state) == str(call.rng.bit_generator.state):
        _warn_if_unseeded(call, result)
    return layout, table


def _layout_of(model: Model, arrays: Any) -> Layout:
    parts = tuple(Part.of(array, "The simulator's output") for array in arrays)
    rows = len(np.atleast_1d(arrays[0]))
    if model.size and rows != size_range(model)[1]:
        raise ShapeError(f"The model was asked for n={size_range(model)[1]} rows, but gave {rows}.")
    return Layout(parts, size_range(model)[0] or rows, rows)


def _warn_if_unseeded(call: Call, result: Any) -> None:
    pairs = zip(call(), result, strict=True) if call.model.inputs else [(call(), result)]
    if not all(np.array_equal(again, first) for again, first in pairs):
        warn(
            "The simulator is random but does not use its rng argument, so random_state cannot "
            "make results repeat. Draw with rng.normal(...) and the like, not numpy.random.",
            SimulationWarning,
        )


def simulation_error(call: Call, error: Exception) -> SimulationError:
    """Wrap a simulator's error, with its θ and a way to see it again."""
    return _wrap("The simulator", call.model, call.theta, error, call)


def statistics_error(model: Model, theta: Array, data: Any, error: Exception) -> SimulationError:
    """Wrap the error of a statistics function on one simulated data set."""
    functions = [entry for entry in entries_of(model.statistics) if callable(entry)]

    def replay() -> Any:
        return np.hstack([function(copy.deepcopy(data)) for function in functions])

    return _wrap("The statistics function", model, theta, error, replay)


def _wrap(
    culprit: str, model: Model, theta: Array, error: Exception, replay: Callable[[], Any]
) -> SimulationError:
    theta = theta[0] if theta.ndim == 2 and len(theta) == 1 else theta
    where = model._prior.describe(theta) if theta.ndim == 1 else f"a batch of {len(theta)} θ"
    advice = (
        "Numba could not compile it: mend it, or remove @njit."
        if isinstance(error, NumbaError)
        else 'This error\'s .replay() repeats that call; Model(on_error="skip") drops such calls.'
    )
    message = f"{culprit} raised at {where}. {advice}\n{type(error).__name__}: {error}"
    return SimulationError(message, theta.copy(), replay)
