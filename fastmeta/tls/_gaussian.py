"""The paper's elementary example, equations 9 to 18: learning the mean of a Gaussian."""

from typing import Any

import numpy as np

from fastmeta._base.checks import as_floats, as_positive, require_choice, require_finite
from fastmeta._typing import Array
from fastmeta.tls._checks import as_sizes


def gaussian_app(
    sizes: Any,
    *,
    mean: float,
    variance: float,
    prior_mean: float,
    prior_variance: float,
    target_error: float,
    method: str = "annealed",
) -> Array:
    """Give the APP, in closed form, for learning a Gaussian's mean under the squared error.

    Parameters
    ----------
    sizes : list of int
        The training set sizes, m.
    mean, variance : float
        The true density's. The paper writes the variance as 1 / 2α.
    prior_mean, prior_variance : float
        The prior's. The paper writes the variance as 1 / 2r.
    target_error : float
        The mean squared error ε_T, which sets β = 1 / (2ε_T).
    method : {"annealed", "quenched"}
        Equation 7, or equation 6 with no approximation.

    Returns
    -------
    ndarray of shape (len(sizes),)
    """
    m = as_sizes(sizes, "sizes", 0)
    require_choice(method, "method", ("annealed", "quenched"))
    means = as_floats([mean, prior_mean], "mean and prior_mean")
    require_finite(means, "mean and prior_mean")
    variance = as_positive(variance, "variance")
    prior_variance = as_positive(prior_variance, "prior_variance")
    target = as_positive(target_error, "target_error")
    # Either posterior is Gaussian, and the APP is a normal density at its distance from the truth.
    # Annealing weighs ω by gᵐ, whose variance is 1 / 2κ; equation 3 weighs it with variance ε_T.
    noise = variance + target if method == "annealed" else target
    shrinkage = noise / (noise + m * prior_variance)
    spread = variance + target + shrinkage * prior_variance
    if method == "quenched":  # The posterior's centre varies with the training set.
        spread += (1 - shrinkage) ** 2 * variance / np.maximum(m, 1)
    gap = shrinkage * (means[1] - means[0])
    return np.exp(-(gap**2) / (2 * spread)) / np.sqrt(2 * np.pi * spread)
