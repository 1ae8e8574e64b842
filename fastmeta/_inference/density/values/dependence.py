"""How a value depends on those before it: an autoregression around its mean, or on raw values.

Noise around a curve takes the first form. A process that feeds on its own values takes the second:
it is simple given those, though its mean is not. Held-out simulations choose.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastmeta._inference.density.values.autoregression import (
    MAX_CLASSES,
    choose_neighbours,
    classes_of,
    fit_links,
)
from fastmeta._inference.density.values.lattice import Lattice
from fastmeta._inference.density.values.surface import (
    Surface,
    Terms,
    fit_surface,
    pooled_sd,
    precision_weights,
)
from fastmeta._kernels.density.neighbours import innovations_of
from fastmeta._kernels.density.values import Sites
from fastmeta._runs.threads import side_by_side
from fastmeta._typing import Array

_MAX_TERMS_OF_A_LINK, _MAX_TERMS_OF_A_TREND = 24, 60  # Time grows with their squares.
_SAME_UNITS = 0.02  # The range of the positions' sds, over their mean, that counts as none.


class Autoregression(NamedTuple):
    """A mean, and the regression on the neighbours of what it leaves."""

    sites: Sites  # With no traits yet.
    mean: Surface
    links: Array  # (f, classes, k)
    offset: Surface  # The mean of what the links leave.

    def innovations(self, values: Array, terms: Terms) -> Array:
        """Return what it leaves of ``(n, N)`` values, in their own units."""
        residuals = _residuals(values, self.mean, terms, self.sites.units)
        left = _less_links(residuals, self.sites, self.links, terms)
        return (left - self.offset.single(terms.table)) * ~np.isnan(values) * self.sites.units


def fit_autoregression(
    mean: Surface,
    values: Array,
    terms: Terms,
    lattice: Lattice,
    held_out: tuple[Array, Terms],
    is_rough: bool,
    rng: np.random.Generator,
) -> tuple[Autoregression, Array]:
    """Fit ``(n, N)`` values, and also return their innovations.

    Links are fitted only where the neighbours' signs matter.
    """
    channels, ones = lattice.channels, np.ones(values.shape[1], np.float32)
    residuals = _residuals(values, mean, terms, ones)
    weights = precision_weights(residuals)
    weighted = residuals[:, :-1] * np.sqrt(weights, dtype=np.float32)[:, None]
    units = pooled_sd(weighted, channels).astype(np.float32)
    residuals[:, :-1] /= units
    trends = terms.supported(_MAX_TERMS_OF_A_TREND)
    neighbours, signed = choose_neighbours(residuals, lattice, trends, is_rough, rng)
    classes, k = classes_of(neighbours, channels), neighbours.shape[1]
    sites = Sites(neighbours, classes, channels, units, np.empty(0), signed)
    if not signed:
        no_offset = Surface.flat(np.zeros(len(units) if k else 0))
        no_links = np.zeros((1, classes.max() + 1, k))
        return Autoregression(sites, mean, no_links, no_offset), residuals[:, :-1] * units

    # Weights from the residuals themselves would favour data sets that wander little.
    constant_links = fit_links(residuals, sites, Terms(terms.table[:, :1], (0, 1)), weights)
    weights = precision_weights(_less_links(residuals, sites, constant_links, terms))

    def fitted(sites: Sites, mean: Surface, rng: np.random.Generator) -> Autoregression:
        residuals = _residuals(values, mean, terms, sites.units)
        links = fit_links(residuals, sites, terms.supported(_MAX_TERMS_OF_A_LINK), weights)
        left = _less_links(residuals, sites, links, terms) * ~np.isnan(values)
        groups = scale_groups(sites)
        offset = fit_surface(terms.supported(), left, precision_weights(left), groups, rng)[0]
        return Autoregression(sites, mean, links, offset)

    def loss(option: Autoregression) -> float:
        squares = np.square(option.innovations(*held_out) / units).sum(axis=1, dtype=float)
        return float(np.log(squares + 1e-30).sum())

    forms = [(sites, mean)]
    forms_are_same = len(mean.coef) == 1 and np.ptp(units) < _SAME_UNITS * units.mean()
    if not forms_are_same:
        forms.append((sites._replace(units=ones), Surface.flat(0.0 * ones)))
    options = side_by_side(partial(fitted, *form, rng.spawn(1)[0]) for form in forms)
    best = options[0] if forms_are_same else min(options, key=loss)
    return best, best.innovations(values, terms)


def scale_groups(sites: Sites) -> Array:
    """Label the positions that share an offset and a scale. Those at an edge have their own."""
    return sites.classes if sites.signed and len(sites.units) > MAX_CLASSES else sites.channels


def _residuals(values: Array, mean: Surface, terms: Terms, units: Array) -> Array:
    """Lay them out as the kernels take them, with zeros for absent values and for no neighbour."""
    out = np.zeros((len(values), len(units) + 1), np.float32)
    out[:, :-1] = np.where(np.isnan(values), 0, values - mean(terms.table)) / units
    return out


def _less_links(residuals: Array, sites: Sites, links: Array, terms: Terms) -> Array:
    """Subtract from each residual what its neighbours predict."""
    at_theta = np.tensordot(terms.table[:, : len(links)], links, 1).astype(np.float32)
    return innovations_of(residuals, sites.neighbours, sites.classes, at_theta)
