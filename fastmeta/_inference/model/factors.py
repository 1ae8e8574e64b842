"""The factors of a prior: intervals and SciPy distributions behind one interface."""

import contextlib
import numbers
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastmeta._inference.model.elliptical import (
    draw_elliptical,
    is_elliptical,
    root_of,
)
from fastmeta._inference.model.gaps import find_gaps
from fastmeta._inference.model.scipy_laws import draw, ends_of, family_of, invert, uses_generic
from fastmeta._inference.model.smoothed import LEAST_DRAWS, Drawable, Smoothed
from fastmeta._inference.model.support import Support
from fastmeta._typing import Array


@dataclass(frozen=True)
class Factor:
    """The distribution of one parameter or of several. A bound is shared, or has shape (width,)."""

    distribution: Any
    width: int
    low: Any
    high: Any
    discrete: bool = False
    sums_to_one: bool = False
    gaps: Array = field(default_factory=lambda: np.empty((0, 2)))
    root: Array | None = None  # Of a multivariate normal or Student law. Without it, SciPy draws.

    @property
    def support(self) -> Support:
        """Where it has mass."""
        low, high, discrete = (np.full(self.width, x) for x in (self.low, self.high, self.discrete))
        simplexes = np.ones((int(self.sums_to_one), self.width), bool)
        gaps = np.insert(self.gaps, 0, 0, axis=1)  # All are of parameter 0.
        return Support(low, high, discrete, simplexes, None, simplexes[:0], gaps)

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Draw ``(n, width)`` values."""
        law = self.distribution
        if law is None:
            values = rng.uniform(self.low, self.high, n)
        elif self.root is not None:
            values = draw_elliptical(law, self.root, n, rng)
        elif not hasattr(law, "rvs"):
            values = law.sample(n, rng=rng)
        elif hasattr(law, "support"):
            values = draw(law, (n, self.width) if self.width > 1 else (n,), rng)
        else:
            values = law.rvs(size=n, random_state=rng)
        return np.asarray(values, float).reshape(n, self.width)

    def sample_between(self, low: Array, high: Array, n: int, rng: np.random.Generator) -> Array:
        """Draw from the distribution cut to a box, or to a larger set where no cut is known."""
        if self.width > 1 or not (
            self.distribution is None or hasattr(self.distribution, "support")
        ):
            return self.sample(n, rng)
        first, last = max(self.low, low[0]), min(self.high, high[0])
        if self.distribution is None:
            return rng.uniform(first, last, (n, 1))
        law = self.distribution
        below, within = law.cdf([np.ceil(first) - 1 if self.discrete else first, last])
        # Inverting may be inexact or slower than drawing. A circular law's cdf may leave (0, 1).
        most = 0.002 if uses_generic(law, "_ppf") else 0.5
        if not (1e-12 * within < within - below < most and 0 <= below <= within <= 1):
            return self.sample(n, rng)
        return np.clip(invert(law, rng.uniform(below, within, (n, 1))), self.low, self.high)


def is_distribution(entry: Any) -> bool:
    """Tell SciPy's distributions, of which some are callable, from all else."""
    return hasattr(entry, "rvs") or hasattr(entry, "icdf")


def parse_vector(names: tuple[str, ...], entry: Any, label: str) -> list[Factor | Smoothed]:
    """Check the prior of a vector: one for each element, or a joint one."""
    if is_distribution(entry) and hasattr(entry, "support") and (shape := _shape_of(entry, label)):
        if shape not in ((1,), (len(names),)):
            raise ValueError(f"{label} has arguments of shape {shape}, for {len(names)} elements.")
        # SciPy's newer classes cannot be taken apart, and this family's argument has one more axis.
        if family_of(entry) in ("", "poisson_binom"):
            return [_univariate(label, entry, shape[0])] * (len(names) // shape[0])
        args = [np.broadcast_to(value, len(names)) for value in entry.args]
        kwds = {key: np.broadcast_to(value, len(names)) for key, value in entry.kwds.items()}
        laws = (
            entry.dist(*(x[j] for x in args), **{key: x[j] for key, x in kwds.items()})
            for j in range(len(names))
        )
        return [parse_factor(names[:1], law, label) for law in laws]
    if is_distribution(entry):
        joint = not hasattr(entry, "support")
    else:
        joint = isinstance(entry, Drawable | Factor) or (_holds_draws(entry) and np.ndim(entry) > 1)
    if joint:
        return [parse_factor(names, entry, label)]
    return [parse_factor(names[:1], entry, label)] * len(names)


def parse_factor(names: tuple[str, ...], entry: Any, label: str) -> Factor | Smoothed:
    """Check one entry of a prior that depends on no other."""
    if isinstance(entry, Factor):
        return entry
    if type(entry).__name__ == "gaussian_kde":
        raise TypeError(
            f"{label} is a gaussian_kde, which cannot serve as a prior. Pass the draws "
            "themselves, or scipy.stats.rv_histogram(np.histogram(draws, 50))."
        )
    if not is_distribution(entry):
        if _holds_draws(entry):
            return Smoothed.of(entry, names, label)
        if len(names) > 1:
            raise TypeError(
                f"{label} must be a multivariate SciPy distribution, draws or an Estimate, not "
                f"{entry!r}."
            )
        return _interval(label, entry)
    if not hasattr(entry, "support"):
        with _needing_parameters(label):
            return _multivariate(label, entry, len(names))
    if len(names) > 1 or np.prod(_shape_of(entry, label)) > 1:
        raise ValueError(
            f"{label} must be one distribution for one name, or a multivariate one for a tuple. "
            "For an array of parameters, use a Vector."
        )
    with _needing_parameters(label):
        return _univariate(label, entry, 1)


@contextlib.contextmanager
def _needing_parameters(label: str) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):  # `Prior.check_range` reports draws that overflow.
            yield
    except TypeError as error:
        raise TypeError(
            f"{label} needs its parameters, as in scipy.stats.gamma(2): {error}"
        ) from error


def _shape_of(law: Any, label: str) -> tuple[int, ...]:
    with _needing_parameters(label):
        return np.broadcast_shapes(*map(np.shape, law.support()))


def _holds_draws(entry: Any) -> bool:
    if isinstance(entry, Mapping):
        return any(map(np.ndim, entry.values()))
    if isinstance(entry, list | tuple):
        return len(entry) >= LEAST_DRAWS
    shape = getattr(entry, "shape", ())
    return isinstance(entry, Drawable) or len(shape) > 1 or shape >= (LEAST_DRAWS,)


def _interval(label: str, entry: Any) -> Factor:
    ends = list(entry) if np.iterable(entry) else []
    is_pair = len(ends) == 2 and all(isinstance(end, numbers.Real) for end in ends)
    lists_values = isinstance(entry, Mapping | Set | range) or {type(end) for end in ends} == {bool}
    if lists_values or not is_pair:
        raise TypeError(
            f"{label} must be (low, high) or a SciPy distribution, not {entry!r}. A function, or "
            f"at least {LEAST_DRAWS} draws, serve too. For a choice among whole numbers, write "
            "scipy.stats.rv_discrete(values=([1, 5], [0.2, 0.8]))."
        )
    low, high = map(float, ends)
    if not np.isfinite(high - low):
        raise ValueError(
            f"{label} must have finite bounds, but is ({low}, {high}). "
            "Use a SciPy distribution for a parameter with no bound."
        )
    if low > high:
        raise ValueError(f"{label} is reversed: low must be below high, but it is ({low}, {high}).")
    if low == high:
        raise ValueError(f"{label} is empty: ({low}, {high}). Set a known value in the simulator.")
    return Factor(None, 1, low, high)


def _univariate(label: str, law: Any, width: int) -> Factor:
    """Check a distribution of one parameter, or one whose arguments make it ``width`` of them."""
    low, high = (np.asarray(end, float) for end in ends_of(law))
    if not np.all(low < high):
        raise ValueError(
            f"{label} is empty or has invalid parameters: its range is ({low}, {high})."
        )
    factor = Factor(law, width, low, high) if width > 1 else Factor(law, 1, low.item(), high.item())
    draws = factor.sample(64, np.random.default_rng(0))
    discrete = hasattr(law, "pmf")
    if not hasattr(law, "rvs"):  # SciPy's newer classes all have a pmf, which is 0 if continuous.
        discrete = discrete and not np.any(draws % 1) and bool(np.all(law.pmf(draws) > 0))
    if discrete and (np.any(draws % 1) or np.any(low[np.isfinite(low)] % 1)):
        raise ValueError(f"{label} is discrete, so its values must be whole numbers.")
    if width > 1:
        return replace(factor, discrete=discrete)
    rng = np.random.default_rng(0)
    ends = factor.low, factor.high
    gaps = find_gaps(law, lambda n: factor.sample(n, rng)[:, 0], ends, discrete)
    return replace(factor, discrete=discrete, gaps=gaps)


def _multivariate(label: str, law: Any, width: int) -> Factor:
    kind = type(law).__name__
    if kind.startswith("dirichlet_frozen"):
        factor = Factor(law, width, 0.0, 1.0, sums_to_one=True)
    elif kind.startswith(("multivariate_normal", "multivariate_t")):
        factor = Factor(law, width, -np.inf, np.inf)
    else:
        raise ValueError(
            f"{label} is a {kind}, whose support is not known. The multivariate priors are SciPy's "
            "multivariate_normal, multivariate_t and dirichlet; transform them in the simulator."
        )
    dimension = np.size(law.rvs(size=1, random_state=np.random.default_rng(0)))
    if dimension != width:
        raise ValueError(f"{label} has {dimension} dimensions, but {width} names.")
    return replace(factor, root=root_of(law)) if is_elliptical(law) else factor
