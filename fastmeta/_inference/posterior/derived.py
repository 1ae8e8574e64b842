"""The record of `Estimate.derive`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastmeta._base.checks import as_floats
from fastmeta._base.memory import require_memory
from fastmeta._inference.data.groups import Keys
from fastmeta._inference.model.named_function import TRIAL_ROWS, NamedFunction
from fastmeta._inference.model.vector import blocks_of, element_names
from fastmeta._inference.posterior.drawn import Drawn
from fastmeta._inference.posterior.posterior import Conditional
from fastmeta._runs.seeds import root_seed, stream
from fastmeta._typing import Array

_DRAWS_FOR_ONE, _DRAWS_FOR_MANY = 8000, 2000
_VALUES_PER_CHUNK = 1 << 22


class Derived(NamedTuple):
    """The record under an `Estimate` of functions of the parameters."""

    names: tuple[str, ...]
    drawn: Drawn
    prior_draws: Array  # Those that are finite.
    p_values: Array
    many: bool
    converged: bool | None
    n_simulated: int
    keys: Keys


@dataclass(frozen=True)
class Quantities:
    """A user's functions, and the names of what they give."""

    functions: tuple[NamedFunction, ...]
    names: tuple[str, ...]

    @classmethod
    def of(cls, given: Mapping[str, Any], names: tuple[str, ...], theta: Array) -> "Quantities":
        """Try each on ``(n, p)`` draws. An array of a vector's length takes that one's labels."""
        if not given:
            raise TypeError("derive needs a function, as in derive(ratio=lambda a, b: a / b).")
        functions = []
        own: list[str] = []
        for name, function in given.items():
            unchecked = NamedFunction.of(function, blocks_of(names), f"The function for {name!r}")
            checked, shape = unchecked.tried(theta, _shape_of)
            checked.require_separate_rows(theta, cls((checked,), ()))
            functions.append(checked)
            alike = (x.labels for x in checked.arguments.values() if (len(x.labels),) == shape)
            labels = next(alike, None) or (shape[0] if shape > (1,) else None)
            own += element_names(name, labels) if labels else [name]
        return cls(tuple(functions), tuple(own))

    def __call__(self, theta: Array) -> Array:
        """Map ``(n, p)`` parameters to ``(n, k)`` quantities."""
        with np.errstate(all="ignore"):
            return np.column_stack([as_floats(each(theta), each.label) for each in self.functions])

    def drawn(self, posterior: Conditional, many: bool) -> Drawn:
        """Keep enough draws for a table."""
        again, n = partial(self._draw, posterior), _DRAWS_FOR_MANY if many else _DRAWS_FOR_ONE
        return Drawn(again(n, stream(root_seed(0, "derive"))), again)

    def _draw(self, posterior: Conditional, n_draws: int, rng: np.random.Generator) -> Array:
        (n, p), k = posterior.mean.shape, len(self.names)
        require_memory(2 * n * n_draws * k, "These draws", "Derive for fewer data sets at once.")
        out, step = np.empty((n, n_draws, k)), max(1, _VALUES_PER_CHUNK // (n_draws * p))
        for rows in (slice(start, start + step) for start in range(0, n, step)):
            some = posterior if n <= step else posterior.take(rows)
            out[rows] = self(some.sample(n_draws, rng).reshape(-1, p)).reshape(-1, n_draws, k)
        for j in np.flatnonzero(~np.isfinite(out).all(axis=(0, 1))):
            raise ValueError(
                f"{self.names[j]} is NaN or inf in {np.mean(~np.isfinite(out[..., j])):.2%} of the "
                "posterior's draws, so it has no mean. Define it there, as with np.where."
            )
        return out


def _shape_of(result: Any) -> tuple[int, ...]:
    shape = as_floats(result, "its result").shape
    if shape[:1] != (TRIAL_ROWS,) or len(shape) > 2 or shape[1:] in ((0,), (TRIAL_ROWS,)):
        raise ValueError(f"for n={TRIAL_ROWS} draws it gave shape {shape}, not (n,) or (n, k)")
    return shape[1:]
