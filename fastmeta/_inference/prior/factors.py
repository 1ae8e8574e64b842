"""The factors of a prior: intervals and SciPy distributions behind one interface."""

import numbers
from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastmeta._inference.prior.gaps import find_gaps
from fastmeta._inference.prior.smoothed import LEAST_DRAWS, Drawable, Smoothed
from fastmeta._inference.prior.support import Support
from fastmeta._kernels.compile import Array


@dataclass(frozen=True)
class Factor:
    """The distribution of one parameter or of several, with the bounds that they share."""

    distribution: Any
    width: int
    low: float
    high: float
    discrete: bool = False
    sums_to_one: bool = False
    gaps: Array = field(default_factory=lambda: np.empty((0, 2)))

    @property
    def support(self) -> Support:
        """Where it has mass."""
        low, high, discrete = (np.full(self.width, x) for x in (self.low, self.high, self.discrete))
        shares, gaps = np.ones((int(self.sums_to_one), self.width), bool), self.gaps
        return Support(low, high, discrete, shares, None, shares[:0], np.insert(gaps, 0, 0, 1))

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Draw ``(n, width)`` values."""
        if self.distribution is None:
            values = rng.uniform(self.low, self.high, n)
        elif hasattr(self.distribution, "rvs"):
            values = self.distribution.rvs(size=n, random_state=rng)
        else:
            values = self.distribution.sample(n, rng=rng)
        return np.asarray(values, float).reshape(n, self.width)

    def sample_between(self, low: Array, high: Array, n: int, rng: np.random.Generator) -> Array:
        """Draw from the distribution cut to a box, or to a larger set where no cut is known."""
        if self.distribution is not None and not hasattr(self.distribution, "support"):
            return self.sample(n, rng)
        first, last = max(self.low, low[0]), min(self.high, high[0])
        if self.distribution is None:
            return rng.uniform(first, last, (n, 1))
        law = self.distribution
        below, within = law.cdf([np.ceil(first) - 1 if self.discrete else first, last])
        # Inverting may be inexact or slower than drawing. A circular law's cdf may leave (0, 1).
        if not (1e-12 * within < within - below < 0.5 and 0 <= below <= within <= 1):
            return self.sample(n, rng)
        invert = law.ppf if hasattr(law, "ppf") else law.icdf
        return np.clip(invert(rng.uniform(below, within, (n, 1))), self.low, self.high)


def is_distribution(entry: Any) -> bool:
    """Tell SciPy's distributions, of which some are callable, from all else."""
    return hasattr(entry, "rvs") or hasattr(entry, "icdf")


def parse_vector(names: tuple[str, ...], entry: Any, label: str) -> list[Factor | Smoothed]:
    """Check the prior of a vector: one for each element, or a joint one."""
    if hasattr(entry, "dist") and hasattr(entry, "args") and np.ndim(entry.support()[0]):
        if (shape := np.shape(entry.support()[0])) not in ((1,), (len(names),)):
            raise ValueError(f"{label} has arguments of shape {shape}, for {len(names)} elements.")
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
        joint = isinstance(entry, Drawable) or (_holds_draws(entry) and np.ndim(entry) > 1)
    if joint:
        return [parse_factor(names, entry, label)]
    return [parse_factor(names[:1], entry, label)] * len(names)


def parse_factor(names: tuple[str, ...], entry: Any, label: str) -> Factor | Smoothed:
    """Check one entry of a prior that depends on no other."""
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
    try:
        parse = _univariate if hasattr(entry, "support") else _multivariate
        with np.errstate(all="ignore"):  # `Prior.check_range` reports draws that overflow.
            return parse(label, entry, len(names))
    except TypeError as error:
        raise TypeError(
            f"{label} needs its parameters, as in scipy.stats.gamma(2): {error}"
        ) from error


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
    low, high = law.support()
    if getattr(getattr(law, "dist", None), "name", "") == "vonmises":
        low, high = -np.pi, np.pi  # SciPy calls it unbounded, but wraps its draws.
    if width > 1 or np.size(low) > 1:
        raise ValueError(
            f"{label} must be one distribution for one name, or a multivariate one for a tuple. "
            "For an array of parameters, use a Vector."
        )
    if not low < high:
        raise ValueError(
            f"{label} is empty or has invalid parameters: its range is ({low}, {high})."
        )
    factor = Factor(law, 1, np.asarray(low, float).item(), np.asarray(high, float).item())
    draws = factor.sample(64, np.random.default_rng(0))
    discrete = hasattr(law, "pmf")
    if not hasattr(law, "rvs"):  # SciPy's newer classes all have a pmf, which is 0 if continuous.
        discrete = discrete and not np.any(draws % 1) and bool(np.all(law.pmf(draws) > 0))
    if discrete and (np.any(draws % 1) or factor.low % 1 > 0):
        raise ValueError(f"{label} is discrete, so its values must be whole numbers.")
    rng, ends = np.random.default_rng(0), (factor.low, factor.high)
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
    return factor
