"""One call of a simulator: making it, reading its result, and the errors that can replay it."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError

from fastmeta._base.checks import as_floats
from fastmeta._base.errors import ShapeError, SimulationError
from fastmeta._inference.data.coding import NEW_CATEGORIES
from fastmeta._inference.data.finding import unstack
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.model.model import Model
from fastmeta._inference.model.statistics_spec import entries_of
from fastmeta._kernels.simulation.user_loops import is_compiled
from fastmeta._typing import Array

OUTPUT = "The simulator's output"  # How messages name it.


@dataclass(frozen=True)
class Call:
    """One call of a simulator, which can be made any number of times."""

    model: Model
    theta: Array
    size: int
    rng: np.random.Generator
    x: Any = None  # Inputs that are given, in place of the model's own draw.

    @classmethod
    def for_one(cls, model: Model, theta: Array, rng: np.random.Generator) -> "Call":
        """Ask for one data set of the largest size at ``(p,)`` parameters."""
        return cls(model, theta[None] if model.batched else theta, model._sizes[1], rng)

    def __call__(self) -> Any:
        """Make the call from a copy of the generator."""
        return self.using(copy.deepcopy(self.rng))

    def using(self, rng: np.random.Generator) -> Any:
        """Simulate from Python, with the arguments that the model's kind takes."""
        model, theta = self.model, self.theta.copy()
        size = [self.size] if model.size else []
        if model.inputs:
            x = model.inputs(rng, *size) if self.x is None else _copy(self.x)
            return _copy(x), self._data(theta, rng, _for_simulator(model, x))
        return self._data(theta, rng, *size)

    def _data(self, theta: Array, rng: np.random.Generator, *extra: Any) -> Any:
        model = self.model
        assert model.simulate
        output = model.simulate(theta, rng, *extra)
        if model.noise is None or output is None:
            return output
        if not (model.batched or model.missing == "simulated") and _has_flaws(output):
            return np.nan  # The noise might raise at it, or hide it.
        return model.noise(self.theta.copy(), rng, output)

    def data_in(self, result: Any) -> Any:
        """Return the one data set in its result, even if the simulator is vectorised."""
        return split_batch(result, 1)[0] if self.model.batched else result

    def packed(self, layout: Layout) -> Array:
        """Make the call, and pack its one data set."""
        return layout.pack(self.data_in(self()), OUTPUT, {NEW_CATEGORIES})


def _has_flaws(output: Any) -> bool:
    if isinstance(output, Mapping):
        return any(map(_has_flaws, output.values()))
    try:
        return not np.isfinite(as_floats(output, OUTPUT)).all()
    except (ValueError, TypeError):  # Only the noise need understand it.
        return False


def _copy(x: Any) -> Any:
    return {key: copy.copy(x[key]) for key in x} if isinstance(x, Mapping) else copy.copy(x)


def _for_simulator(model: Model, x: Any) -> Any:
    """Numba takes only its own kind of dict."""
    if type(x) is not dict or not is_compiled(model.simulate):
        return x
    if len({numba.typeof(value) for value in x.values()}) > 1:
        raise ShapeError(
            "An @njit simulator takes a dict of inputs only if all its values have one type. Make "
            "each an array of floats, or remove @njit."
        )
    typed = numba.typed.Dict()
    typed.update(x)
    return typed


def is_failure(result: Any) -> bool:
    """Tell whether a result holds nothing finite, as when a simulator gives up with ``np.nan``."""
    try:
        return not np.isfinite(as_floats(result, "result")).any()
    except ValueError:
        return False


def split_batch(result: Any, n: int) -> list[Any]:
    """List the ``n`` data sets that a vectorised simulator returned."""
    datasets = unstack(result, "With batched=True, the simulator's output")
    if len(datasets) != n:
        raise _wrong_batch(n, f"holds {len(datasets)} data sets")
    return datasets


def require_batch(result: Any, n: int) -> None:
    """Check that a vectorised simulator's array or table has a leading axis of ``n``."""
    shape = tuple(getattr(result, "shape", None) or as_floats(result, OUTPUT).shape)
    if shape[:1] != (n,):
        raise _wrong_batch(n, f"has shape {shape}")


def _wrong_batch(n: int, found: str) -> ShapeError:
    return ShapeError(
        f"With batched=True the simulator's output needs a leading axis of {n} for theta of "
        f"{n} rows, but it {found}."
    )


def changed_shape(model: Model, theta: Array, detail: Any) -> str:
    """Write the message for an output that is unlike the first."""
    return f"{OUTPUT} changed shape at {model._prior.describe(np.ravel(theta))}. {detail}"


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
