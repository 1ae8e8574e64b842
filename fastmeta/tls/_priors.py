"""Priors over nets, ρ⁽⁰⁾(ω). Each gives the nets of a block as ``(n, k, d)``."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from fastmeta._base.checks import as_count, as_floats, require_choice, require_finite
from fastmeta._kernels.simulation.user_loops import draw_nets, is_compiled, link
from fastmeta._runs.blocks import Block
from fastmeta._typing import Array
from fastmeta.tls._checks import Box, as_nets

_N_PIECES = 10
_N_KNOTS = 4097
_MAX_NEURONS = 100_000


@dataclass(frozen=True)
class IndependentPrior:
    """Every weight is drawn on its own, through a quantile function of ``(..., d)`` levels."""

    shape: tuple[int, int]
    quantile: Callable[[Array], Array]
    threaded = True

    def draw(self, block: Block, rng: Generator, stop: Array) -> Array:
        """Draw a block's nets."""
        return self.quantile(rng.random((block.size, *self.shape)))

    def table(self) -> Array:
        """Tabulate the quantiles at even steps, ``(d, knots)``. An endless tail is cut short."""
        levels = np.linspace(0, 1, _N_KNOTS)[:, None].repeat(self.shape[1], axis=1)
        inner = self.quantile(np.clip(levels, 0.1 / _N_KNOTS, 1 - 0.1 / _N_KNOTS))
        values = self.quantile(levels)
        return np.ascontiguousarray(np.where(np.isfinite(values), values, inner).T)


@dataclass(frozen=True)
class GivenNets:
    """The user's own draws."""

    shape: tuple[int, int]
    nets: Array
    threaded = True

    def draw(self, block: Block, rng: Generator, stop: Array) -> Array:
        """Copy a block's nets."""
        return self.nets[block.start : block.stop].copy()


@dataclass(frozen=True)
class FunctionPrior:
    """The user's ``prior(rng)``, plain or compiled."""

    shape: tuple[int, int]
    function: Any

    @property
    def threaded(self) -> bool:
        """Whether blocks gain from threads."""
        return releases_gil(self.function)

    def draw(self, block: Block, rng: Generator, stop: Array) -> Array:
        """Draw a block's nets."""
        out = np.zeros((block.size, self.shape[0] * self.shape[1]))
        if is_compiled(self.function) and isinstance(_probe(self.function), (np.ndarray, float)):
            size = link(draw_nets, [(self.function, (rng,))], rng, out, stop)(rng, out, stop)
            self._check_size(size)
        else:
            for row in out:
                values = as_floats(self.function(rng), "The prior's draw").ravel()
                self._check_size(len(values))
                row[:] = values
        require_finite(out, "The prior's draws")
        return out.reshape(block.size, *self.shape)

    def _check_size(self, size: int) -> None:
        if size != self.shape[0] * self.shape[1]:
            raise ValueError(
                f"The prior's draws changed size, from {self.shape[0] * self.shape[1]} to {size}."
            )


Prior = IndependentPrior | GivenNets | FunctionPrior


def releases_gil(function: Any) -> bool:
    """Tell whether a user's function may run on several threads at once."""
    return is_compiled(function) and not function.targetoptions.get("parallel")


def make_prior(prior: Any, n_neurons: Any, box: Box, rng: Generator, *, any_shape: bool) -> Prior:
    """Read a user's ``prior``. With ``any_shape`` its draws need not be points in the domain."""
    d = len(box.low)
    k = None if n_neurons is None else as_count(n_neurons, "n_neurons")
    if k is not None and k > _MAX_NEURONS:
        raise ValueError(f"n_neurons is {k:,}, but the limit is {_MAX_NEURONS:,}.")
    if isinstance(prior, str) or hasattr(prior, "ppf") or hasattr(prior, "icdf"):
        if k is None:
            raise TypeError("n_neurons is needed, unless prior is a function or an array of nets.")
        return IndependentPrior((k, d), _quantile_function(prior, box, rng))
    if callable(prior):
        draw = as_floats(_probe(prior), "The prior's draw")
        nets = as_nets(np.atleast_1d(draw)[None], "A stack of the prior's draws")
    else:
        nets = as_nets(prior, "prior")
    shape = nets.shape[1], nets.shape[2]
    if not any_shape and (shape[1] != d or k not in (None, shape[0])):
        raise ValueError(
            f"The prior's nets have {shape[0]} neurons in {shape[1]} dimensions, but the call "
            f"asks for {k or shape[0]} neurons and the samples have {d} columns."
        )
    return FunctionPrior(shape, prior) if callable(prior) else GivenNets(shape, nets)


def count_nets(prior: Prior, count: Any, name: str, default: int) -> int:
    """Read a number of nets, which for a given array is its length unless the user takes fewer."""
    available = len(prior.nets) if isinstance(prior, GivenNets) else None
    count = (available or default) if count is None else as_count(count, name)
    if available is not None and count > available:
        raise ValueError(f"{name} is {count:,}, but prior holds only {available:,} nets.")
    return count


def _probe(function: Any) -> Any:
    return function(Generator(np.random.SFC64(0)))


def _quantile_function(prior: Any, box: Box, rng: Generator) -> Callable[[Array], Array]:
    if not isinstance(prior, str):
        require_finite(_invert(prior, np.full(len(box.low), 0.5)), "Prior medians")
        return functools.partial(_given_quantile, prior)
    require_choice(prior, "prior", ("uniform", "skewed", "piecewise"))
    masses = np.cumsum(1 - rng.random((len(box.low), _N_PIECES)), axis=1)
    return functools.partial(_named_quantile, prior, box, masses / masses[:, -1:])


def _invert(law: Any, levels: Array) -> Array:
    return as_floats((law.ppf if hasattr(law, "ppf") else law.icdf)(levels), "prior")


def _given_quantile(law: Any, levels: Array) -> Array:
    weights = _invert(law, levels)
    if weights.shape != levels.shape:  # Its parameters broadcast, and the kernels check no bounds.
        raise ValueError(
            f"prior gives weights of shape {weights.shape} where {levels.shape} are needed. Each "
            f"of its parameters must be one number, or one for each of {levels.shape[-1]} columns."
        )
    return weights


def _named_quantile(name: str, box: Box, masses: Array, levels: Array) -> Array:
    if name == "skewed":  # The density 1 / (2√(1 - ω)).
        levels = 1 - (1 - levels) ** 2
    elif name == "piecewise":
        edges = np.linspace(0, 1, _N_PIECES + 1)
        columns = [np.interp(levels[..., j], [0, *mass], edges) for j, mass in enumerate(masses)]
        levels = np.stack(columns, axis=-1)
    return np.minimum(box.low + levels * (box.high - box.low), box.high)
