"""Quick stand-ins for quantiles that SciPy would find by a root search.

The sampler uses a dependent prior's quantiles only to choose its coordinates. Rough ones cost it
some efficiency and no accuracy, if they lie in the support and depend on no other row.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmeta._inference.model.scipy_laws import arguments_of, family_of, uses_generic
from fastmeta._typing import Array

RoughQuantiles = Callable[[Any, Array], Array]  # Of a distribution, at one level.

# With this, the 16% and 84% points of a wrapped Cauchy law lie at ±1 / √κ for large κ.
_CAUCHY_CONCENTRATION = (2 * np.tan(0.34 * np.pi)) ** 2


def rough_quantiles_for(law: Any) -> RoughQuantiles | None:
    """Choose a stand-in, given a distribution with typical arguments. None means no need."""
    if hasattr(law, "pmf") or not hasattr(law, "dist") or not uses_generic(law, "_ppf"):
        return None
    if family_of(law) in ("vonmises", "vonmises_line"):
        return _of_wrapped_cauchy
    return functools.partial(_of_typical_shape, law.dist(*map(np.median, arguments_of(law)[0])))


def _of_wrapped_cauchy(law: Any, level: Array) -> Array:
    """Replace a von Mises law by the wrapped Cauchy law of the same centre and width."""
    (kappa,), loc, scale = arguments_of(law)
    centre, shift = (loc / scale, 0) if family_of(law) == "vonmises" else (0, loc)
    width = 1 / np.sqrt(1 + _CAUCHY_CONCENTRATION * kappa)
    start = np.arctan(np.tan((-np.pi - centre) / 2) / width)
    angle = centre + 2 * np.arctan(width * np.tan(start + np.pi * level))
    return shift + scale * ((angle + np.pi) % (2 * np.pi) - np.pi)


def _of_typical_shape(typical: Any, law: Any, level: Array) -> Array:
    """Move and stretch the quantile of one member of the family."""
    (_, loc, scale), (low, high) = arguments_of(law), law.support()
    value, (first, last) = _quantile(typical, level.item()), typical.support()
    if np.isfinite(first) and np.isfinite(last):
        return low + (high - low) * (value - first) / (last - first)
    if np.isfinite(first):
        return low + scale * (value - first)
    return high + scale * (value - last) if np.isfinite(last) else loc + scale * value


@functools.lru_cache(maxsize=256)
def _quantile(law: Any, level: float) -> float:
    return float(law.ppf(level))
