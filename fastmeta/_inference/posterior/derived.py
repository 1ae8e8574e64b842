"""The posterior of functions of the parameters, known by its draws alone."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fastmeta._base.checks import as_floats
from fastmeta._base.memory import require_memory
from fastmeta._inference.model.named_function import TRIAL_ROWS, NamedFunction
from fastmeta._inference.model.vector import blocks_of, element_names
from fastmeta._inference.posterior.posterior import Posterior
from fastmeta._inference.posterior.result import Result
from fastmeta._runs.seeds import root_seed, stream
from fastmeta._typing import Array

_DRAWS_FOR_ONE, _DRAWS_FOR_MANY = 8000, 2000
_VALUES_PER_CHUNK = 1 << 22


@dataclass(frozen=True, eq=False)
class DerivedPosterior(Posterior):
    """It has no density. ``again`` makes more draws, where the functions are at hand."""

    draws: Array  # (n, m, k)
    again: Callable[[int, np.random.Generator], Array] | None = None
    support = None

    def __len__(self) -> int:
        return len(self.draws)

    def take(self, rows: Array | slice) -> "DerivedPosterior":
        """Select data sets."""
        return DerivedPosterior(self.draws[rows])

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Return joint draws. Past the stored ones, a file's repeat."""
        if self.again and n > self.draws.shape[1]:
            return self.again(n, rng)
        return self.draws[:, np.resize(rng.permutation(self.draws.shape[1]), n)]

    def log_prob(self, theta: Array) -> Array:
        """Refuse."""
        raise ValueError("Derived quantities have draws but no density. Use sample or interval.")

    def _equally_likely(self, tail: float = 0.5) -> Iterator[Array]:
        yield self.draws.swapaxes(1, 2)


def derive(result: Result, functions: Mapping[str, Any]) -> Result:
    """Find the posterior of a user's functions, with enough draws for a table."""
    quantities = Quantities.of(functions, result.names, result.prior_draws)
    again = partial(quantities.draw, result.posterior)
    draws = again(
        _DRAWS_FOR_MANY if result.many else _DRAWS_FOR_ONE, stream(root_seed(0, "derive"))
    )
    of_prior = quantities(result.prior_draws)
    return result._replace(
        names=quantities.names,
        posterior=DerivedPosterior(draws, again),
        prior_draws=of_prior[np.isfinite(of_prior).all(axis=1)],
        source=None,
        history=(),
        shown=None,
        start=None,
    )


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

    def draw(self, posterior: Posterior, n_draws: int, rng: np.random.Generator) -> Array:
        """Return ``(n, n_draws, k)`` draws."""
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
