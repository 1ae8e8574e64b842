"""Drawing from SciPy's univariate distributions, where its own way is wrong or slow.

Each function takes a distribution whose arguments may be arrays.
"""

from typing import Any

import numpy as np

from fastmeta._inference.model.bisection import bisect
from fastmeta._typing import Array

# SciPy wraps their draws into one fixed turn, even when ``loc`` or ``scale`` has moved the density.
_CIRCULAR = "vonmises", "vonmises_line", "wrapcauchy"
_BISECTIONS = 64  # More than a float's 53 bits.
_MAX_TERMS = 2000  # Of a pmf, for time. SciPy's own search takes the levels that lie beyond.


def family_of(law: Any) -> str:
    """Return the name of a frozen distribution. SciPy's newer classes have none."""
    return getattr(getattr(law, "dist", None), "name", "")


def arguments_of(law: Any) -> tuple[list[Array], Array, Array]:
    """Return the shape parameters, ``loc`` and ``scale`` of a frozen continuous distribution."""
    names = [*(law.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = {"loc": 0, "scale": 1} | dict(zip(names, law.args, strict=False)) | law.kwds
    *shapes, loc, scale = (np.asarray(given[name], float) for name in names)
    return shapes, loc, scale


def uses_generic(law: Any, method: str) -> bool:
    """Tell whether a family leaves ``_ppf``, ``_cdf`` or ``_rvs`` to SciPy's numerical fallback.

    These are the methods that SciPy documents for subclasses. Its fallbacks take one value at a
    time, and milliseconds for each.
    """
    from scipy.stats import rv_continuous, rv_discrete

    own = getattr(type(getattr(law, "dist", law)), method, None)
    return own in (getattr(rv_continuous, method), getattr(rv_discrete, method))


def ends_of(law: Any) -> tuple[Any, Any]:
    """Return the ends of the support, which are NaN for invalid arguments."""
    low, high = law.support()
    if family_of(law) == "vonmises":  # SciPy repeats its density without end. One turn is a prior.
        half_turn = np.where(low < high, np.pi * arguments_of(law)[2], np.nan)
        return -half_turn, half_turn
    return low, high


def draw(law: Any, size: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Draw values of this shape from a distribution that has ``rvs``."""
    if family_of(law) in _CIRCULAR:
        shapes, loc, scale = arguments_of(law)
        values = loc + scale * law.dist.rvs(*shapes, size=size, random_state=rng)
        low, high = ends_of(law)
        return np.where(
            (low <= values) & (values <= high), values, low + (values - low) % (high - low)
        )
    if uses_generic(law, "_rvs") and uses_generic(law, "_ppf"):
        return invert(law, rng.random(size))
    return law.rvs(size=size, random_state=rng)


def invert(law: Any, levels: Array) -> Array:
    """Return the quantiles at these levels, which have the shape of the result."""
    if not uses_generic(law, "_ppf"):
        return (law.ppf if hasattr(law, "ppf") else law.icdf)(levels)
    if not uses_generic(law, "_cdf"):
        values = _search_cdf(law, levels)
        return np.rint(values) + 0.0 if hasattr(law, "pmf") else values
    if hasattr(law, "pmf") and np.isfinite(law.support()[0]).all():
        return _sum_pmf(law, levels)
    return law.ppf(levels)


def _search_cdf(law: Any, levels: Array) -> Array:
    """Search the cdf for all levels at once."""
    reach = np.ones(levels.shape)
    while reach.max(initial=0) < 1e300:
        if not (short := (law.cdf(-reach) > levels) | (law.cdf(reach) < levels)).any():
            break
        reach[short] *= 4
    _, high = bisect(lambda values: law.cdf(values) < levels, -reach, reach, _BISECTIONS)
    return high.clip(*law.support())


def _sum_pmf(law: Any, levels: Array) -> Array:
    """Add up the pmf from its lower end. SciPy skips NaN, which marks the finished levels."""
    values, total = law.support()[0] + np.zeros(levels.shape), np.zeros(levels.shape)
    short = np.ones(levels.shape, bool)
    for _ in range(_MAX_TERMS):
        total += law.pmf(np.where(short, values, np.nan))
        if not (short := total < levels).any():
            return values
        values += short
    return np.where(short, law.ppf(np.where(short, levels, np.nan)), values)
