"""A prior that is a function of other parameters."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastmeta._inference.model.named_function import TRIAL_ROWS, NamedFunction
from fastmeta._inference.model.rough_quantiles import RoughQuantiles, rough_quantiles_for
from fastmeta._inference.model.scipy_laws import draw, ends_of, invert
from fastmeta._typing import Array


class Laws(NamedTuple):
    """A SciPy distribution for each of ``(n, k)`` values, whatever the shape of its arguments."""

    law: Any
    shape: tuple[int, int]
    ndim: int  # Of its arguments. With 1, they run along the rows.
    rough_quantiles: RoughQuantiles | None = None

    def apply(self, methods: str, values: Array) -> Array:
        """Call the first of these methods that it has, on values that broadcast to ``(n, k)``.

        Where ``ppf`` would search for roots, it takes one level and its result is rough.
        """
        name = next(name for name in methods.split() if hasattr(self.law, name))
        if name == "ppf" and self.rough_quantiles:
            return self._evaluate(functools.partial(self.rough_quantiles, self.law), values)
        return self._evaluate(getattr(self.law, name), values)

    def _evaluate(self, method: Callable[[Array], Array], values: Array) -> Array:
        shape = len(values), *[1] * (self.ndim - 2), values.shape[1]
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return self._table(method(values.T if self.ndim == 1 else values.reshape(shape)))

    def bounds(self) -> list[Array]:
        """Return the lower and the upper ends, which are NaN for invalid arguments."""
        with np.errstate(all="ignore"):
            return [self._table(end) for end in ends_of(self.law)]

    def sample(self, rng: np.random.Generator) -> Array:
        """Draw one value from each."""
        # The ``rvs`` of some discrete laws refuses counts that are held as floats.
        if hasattr(self.law, "pmf") or not hasattr(self.law, "rvs"):
            return self._evaluate(functools.partial(invert, self.law), rng.random(self.shape))
        n, k = self.shape
        size = (k, n) if self.ndim == 1 else (n, *[1] * (self.ndim - 2), k)
        return self._table(draw(self.law, size, rng))

    def _table(self, values: Any) -> Array:
        values = np.atleast_2d(np.asarray(values, float))
        values = values.T if self.ndim == 1 else values.reshape(len(values), values.shape[-1])
        return np.broadcast_to(values, self.shape)


@dataclass(frozen=True)
class Dependent:
    """The prior of some columns given the others. As a piece of the density it takes all p."""

    function: NamedFunction
    columns: list[int]
    ndim: int
    discrete: bool
    example: Array  # (m, p): parameters at which a file checks its density
    rough_quantiles: RoughQuantiles | None

    @classmethod
    def of(cls, function: NamedFunction, columns: list[int], theta: Array) -> "Dependent":
        """Try a function on ``(n, p)`` draws, in which those that it takes are filled in."""
        function, (law, ndim) = function.tried(theta, lambda law: _checked(law, len(columns)))
        laws = Laws(law, (TRIAL_ROWS, len(columns)), ndim)
        discrete = hasattr(law, "pmf")
        if not hasattr(law, "rvs"):  # SciPy's newer classes all have a pmf.
            discrete = not np.any(laws.sample(np.random.default_rng(0)) % 1)
        prior = cls(function, columns, ndim, discrete, theta[:0], rough_quantiles_for(law))
        example = theta[:TRIAL_ROWS].copy()
        example[:, columns] = prior.sample(example, np.random.default_rng(0))
        function.require_separate_rows(example, prior._description)
        return replace(prior, example=example[:8])

    def laws(self, theta: Array) -> Laws:
        """Return the distributions at ``(n, p)`` parameters."""
        with np.errstate(all="ignore"):
            law = _as_law(self.function(theta))
        return Laws(law, (len(theta), len(self.columns)), self.ndim, self.rough_quantiles)

    def _description(self, theta: Array) -> Array:
        """Return numbers for each row that change whenever its distribution does."""
        return np.column_stack([self(theta), *self.laws(theta).bounds()])

    def sample(self, theta: Array, rng: np.random.Generator) -> Array:
        """Draw ``(n, k)`` values, given the others."""
        laws = self.laws(theta)
        low, high = laws.bounds()
        invalid = ~(low <= high).all(axis=1)
        if invalid.any():
            row = theta[invalid.argmax()]
            given = (f"{name}={block.of(row)}" for name, block in self.function.arguments.items())
            raise ValueError(
                f"{self.function.label} has invalid arguments at {', '.join(given)}, such as a "
                "scale under zero or a count that is not whole. Mend the priors that it depends on."
            )
        return laws.sample(rng)

    def is_within_bounds(self, theta: Array) -> Array:
        """Test ``(n, p)`` parameters against its bounds, which may move with the others."""
        if not len(theta):
            return np.ones(0, bool)
        low, high = self.laws(theta).bounds()
        own = theta[:, self.columns]
        return np.asarray(((low <= own) & (own <= high)).all(axis=1))

    def __call__(self, theta: Array) -> Array:
        """Return the log density of its own columns, given the others."""
        logs = self.laws(theta).apply(
            "logpmf" if self.discrete else "logpdf", theta[:, self.columns]
        )
        return np.nan_to_num(logs, nan=-1e200, neginf=-1e200, posinf=700).sum(axis=1)


@dataclass(frozen=True)
class Unsaved:
    """Stands in a file's prior for a function, with the density that it gave some parameters."""

    example: Array  # (n, p)
    values: Array  # (n,)

    def __call__(self, theta: Array) -> Array:
        """Ask for the model."""
        raise ValueError(
            "This needs the prior's functions, which a file cannot hold. Use load(path, model)."
        )


def _as_law(result: Any) -> Any:
    if isinstance(result, tuple | list) and len(result) == 2:
        from scipy import stats

        return stats.uniform(result[0], np.subtract(result[1], result[0]))
    return result


def _checked(result: Any, width: int) -> tuple[Any, int]:
    law = _as_law(result)
    if not hasattr(law, "support"):
        raise TypeError(
            "it must return a univariate SciPy distribution or (low, high), not a "
            f"{type(result).__name__}"
        )
    shape = np.broadcast_shapes(*map(np.shape, law.support()))
    if shape == (TRIAL_ROWS,):
        return law, 1
    full = TRIAL_ROWS, *[1] * (len(shape) - 2), width
    if not all(own in (1, wanted) for own, wanted in zip(shape[::-1], full[::-1], strict=False)):
        raise ValueError(f"its arguments have shape {shape}, for {TRIAL_ROWS} values of {width}")
    return law, len(full)
