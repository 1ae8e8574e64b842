"""Draws from a multivariate normal or Student law that agree on every processor, up to rounding.

SciPy multiplies normal numbers by the covariance's singular vectors. Their signs are arbitrary, as
are their directions when variances tie, and both depend on the processor's BLAS. The symmetric
root is unique, and exists for a singular covariance too.
"""

from typing import Any

import numpy as np

from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array


def is_elliptical(law: Any) -> bool:
    """Tell SciPy's frozen multivariate normal and Student laws."""
    return type(law).__name__.startswith(("multivariate_normal_frozen", "multivariate_t_frozen"))


def parameters_of(law: Any) -> tuple[Array, Array, float]:
    """Return the centre, the shape matrix and the degrees of freedom, infinite if it is normal."""
    return (law.loc, law.shape, law.df) if hasattr(law, "df") else (law.mean, law.cov, np.inf)


def root_of(law: Any) -> Array:
    """Return ``(k, k)`` weights that give independent normal numbers the law's correlations."""
    _, shape, _ = parameters_of(law)
    scale = np.sqrt(shape.diagonal())
    units = np.where(scale > 0, scale, 1)
    with one_blas_thread():
        spectrum, axes = np.linalg.eigh(shape / np.outer(units, units))
        # The root of an eigenvalue that is mere rounding would show in the eighth digit.
        spectrum[spectrum < 1e-15 * len(shape) * spectrum.max()] = 0
        return axes * np.sqrt(spectrum) @ axes.T * scale


def draw_elliptical(law: Any, root: Array, n: int, rng: np.random.Generator) -> Array:
    """Draw ``(n, k)`` values."""
    centre, _, dof = parameters_of(law)
    divisors = np.sqrt(rng.chisquare(dof, (n, 1)) / dof) if dof < np.inf else 1.0
    return centre + rng.standard_normal((n, len(root))) @ root / divisors
