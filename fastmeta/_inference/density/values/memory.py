"""How a value depends on those before it: around a mean, or on those values themselves."""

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
    weights_of,
)
from fastmeta._kernels.density.neighbours import innovations_of
from fastmeta._kernels.density.values import Sites
from fastmeta._typing import Array

_MAX_TERMS_OF_A_LINK, _MAX_TERMS_OF_A_TREND = 24, 60


class Memory(NamedTuple):
    """A mean, and the regression on the neighbours of what it leaves."""

    sites: Sites  # With no traits yet.
    mean: Surface
    links: Array
    offset: Surface
    innovations: Array  # (n, N), in the units of the values

    @property
    def groups(self) -> Array:
        """The positions that share an offset and a scale."""
        return _groups(self.sites)


def fit_memory(
    mean: Surface,
    values: Array,
    terms: Terms,
    lattice: Lattice,
    held_out: tuple[Array, Terms],
    is_rough: bool,
    rng: np.random.Generator,
) -> Memory:
    """Fit ``(n, N)`` values. Links are fitted only where the neighbours' signs matter.

    The values and terms that are ``held_out`` choose between the two forms.
    """
    channels, ones = lattice.channels, np.ones(values.shape[1], np.float32)
    residuals = _residuals(values, mean, terms, ones)
    weights = weights_of(residuals)
    weighted = residuals[:, :-1] * np.sqrt(weights, dtype=np.float32)[:, None]
    units = pooled_sd(weighted, channels).astype(np.float32)
    residuals[:, :-1] /= units
    trends = terms.supported(_MAX_TERMS_OF_A_TREND)
    neighbours, signed = choose_neighbours(residuals, lattice, trends, is_rough, rng)
    classes, k = classes_of(neighbours, channels), neighbours.shape[1]
    sites = Sites(neighbours, classes, channels, units, np.empty(0), signed)
    if not signed:
        links, offset = np.zeros((1, classes.max() + 1, k)), np.zeros(len(units) * bool(k))
        return Memory(sites, mean, links, Surface.flat(offset), residuals[:, :-1] * units)
    # Weights from the residuals themselves would favour data sets that wander little.
    rough = fit_links(residuals, sites, Terms(terms.table[:, :1], (0, 1)), weights)
    each = np.tile(rough.astype(np.float32), (len(values), 1, 1))
    weights = weights_of(innovations_of(residuals, neighbours, classes, each))
    around = _linked(sites, mean, values, terms, weights, rng)
    if len(mean.coef) == 1 and np.ptp(units) < 0.02 * units.mean():
        return around
    # A process that feeds on its own values is simple given those, though its mean is not.
    direct = _linked(
        sites._replace(units=ones), Surface.flat(0.0 * ones), values, terms, weights, rng
    )

    def loss(memory: Memory) -> float:
        squares = np.square(_innovations(memory, *held_out) / units).sum(axis=1, dtype=float)
        return float(np.log(squares + 1e-30).sum())

    return min(around, direct, key=loss)


def _groups(sites: Sites) -> Array:
    """With fewer neighbours, the values at an edge have another offset and another scale."""
    return sites.classes if sites.signed and len(sites.units) > MAX_CLASSES else sites.channels


def _residuals(values: Array, mean: Surface, terms: Terms, units: Array) -> Array:
    """Lay them out as the kernels take them, with zeros for absent values and for no neighbour."""
    out = np.zeros((len(values), len(units) + 1), np.float32)
    out[:, :-1] = np.where(np.isnan(values), 0, values - mean(terms.table)) / units
    return out


def _innovations(memory: Memory, values: Array, terms: Terms) -> Array:
    """Return what a memory leaves of other ``(n, N)`` values."""
    sites, links = memory.sites, memory.links
    each = np.tensordot(terms.table[:, : len(links)], links, 1).astype(np.float32)
    residuals = _residuals(values, memory.mean, terms, sites.units)
    left = innovations_of(residuals, sites.neighbours, sites.classes, each)
    return (left - memory.offset.single(terms.table)) * ~np.isnan(values) * sites.units


def _linked(
    sites: Sites,
    mean: Surface,
    values: Array,
    terms: Terms,
    weights: Array,
    rng: np.random.Generator,
) -> Memory:
    residuals, present = _residuals(values, mean, terms, sites.units), ~np.isnan(values)
    few = terms.supported(_MAX_TERMS_OF_A_LINK)
    links = fit_links(residuals, sites, few, weights)
    each = np.tensordot(few.table, links, 1).astype(np.float32)
    left = innovations_of(residuals, sites.neighbours, sites.classes, each) * present
    offset = fit_surface(terms.supported(), left, weights_of(left), _groups(sites), rng)[0]
    left -= offset.single(terms.table)
    return Memory(sites, mean, links, offset, left * present * sites.units)
