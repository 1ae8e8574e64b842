"""Fitting the Gaussian base: each position's mean, its links to its neighbours, and its scale."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastmeta._inference.density.columns import standardised
from fastmeta._inference.density.features import Features
from fastmeta._inference.density.values.autoregression import MAX_CLASSES
from fastmeta._inference.density.values.dependence import fit_autoregression, scale_groups
from fastmeta._inference.density.values.lattice import Lattice
from fastmeta._inference.density.values.likelihood import MAX_LOG_SCALE, NO_NET, ValueDensity
from fastmeta._inference.density.values.surface import (
    Surface,
    Terms,
    fit_surface,
    precision_weights,
)
from fastmeta._kernels.density.values import Values
from fastmeta._typing import Array

_LEAST_ROWS = 500  # For the links and the scales: however long the data, θ must vary enough.
_MAX_SQUARE = 25.0  # A residual counts as 5 sds at most, so that outliers cannot rule the scale.
_LOG_SIZE_BIAS = np.float32(0.55)  # About -E log|z| for a standard normal z, given the floor.
_MAX_LOADINGS = 4  # That the net sees, of the mean and of the scale. Each input costs time.


class RowUses(NamedTuple):
    """What each of the n near simulations is used for."""

    held_out: Array
    in_range: Array  # Those that did not explode. Only these show the noise.
    chances: Array  # Up to 1, and highest where the posterior is expected.
    most_values: int  # For the links and the scales, which positions mostly share.
    is_rough: bool  # Whether they span so wide a region that the mean will be far from right.


def fit_base(
    features: Features,
    lattice: Lattice,
    points: Array,
    values: Values,
    uses: RowUses,
    wider: Iterator[tuple[Array, Array]],
    rng: np.random.Generator,
) -> ValueDensity:
    """Fit the near simulations.

    ``wider`` yields the points and the values of others, from ever further away.
    """
    channels = lattice.channels
    mean = _fit_mean(features, points, values.centres, uses, wider, channels, rng)

    priorities = rng.random(len(points)) / np.sqrt(uses.chances)
    rows = np.flatnonzero(uses.in_range & ~uses.held_out & (priorities < 1))
    n_rows = max(uses.most_values // len(channels), _LEAST_ROWS)
    rows = np.sort(rows[priorities[rows].argsort()[:n_rows]])
    tests = np.flatnonzero(uses.in_range & uses.held_out)[: len(rows)]
    held_out = values.centres[tests], Terms.of(features, points[tests])
    centres, terms = values.centres[rows], Terms.of(features, points[rows])
    fitted, innovations = fit_autoregression(
        mean, centres, terms, lattice, held_out, uses.is_rough, rng
    )

    squares, groups = np.square(innovations), scale_groups(fitted.sites)
    if values.widths.size:  # A count stands for an interval, whose variance this is.
        squares += np.square(values.widths[rows]) / 12
    log_scale = _fit_log_scale(terms.supported(), squares, np.isnan(centres), groups, rng)
    traits = _traits(lattice, fitted.sites.neighbours, mean, log_scale.loadings[groups.max() + 1 :])
    sites, positions = fitted.sites._replace(traits=traits), np.arange(len(channels))
    return ValueDensity(
        features, sites, fitted.mean, log_scale, fitted.links, fitted.offset, NO_NET, positions
    )


def _fit_mean(
    features: Features,
    points: Array,
    values: Array,
    uses: RowUses,
    wider: Iterator[tuple[Array, Array]],
    channels: Array,
    rng: np.random.Generator,
) -> Surface:
    """Weigh the closest simulations more, or take in wider ones, as the held-out ones prefer.

    Close to the data, θ varies too little to show each position's slopes through the noise. Where
    the mean is smooth, the wide early rounds show them far better.
    """
    # A rough centre is enough to keep the digits of single precision.
    first = values[:2000]
    present = ~np.isnan(first)
    origin = first.sum(axis=0, where=present) / np.maximum(present.sum(axis=0), 1)
    centred = np.subtract(values, origin, out=np.empty(values.shape, np.float32))
    tests = Terms.of(features, points[uses.held_out]).table, centred[uses.held_out]
    (table, edges), targets = Terms.of(features, points[~uses.held_out]), centred[~uses.held_out]
    del centred

    def refit(surface: Surface, sd: Array, focus: Array | int = 1) -> tuple[Surface, Array]:
        """Take one step of reweighted least squares, with absent values at their last fit."""
        weights = precision_weights(_errors(surface, table, targets) / sd.astype(np.float32))
        absent = np.isnan(targets)
        filled = np.where(absent, surface.single(table), targets) if absent.any() else targets
        supported = Terms(table, edges).supported()
        return fit_surface(supported, filled, weights * focus, channels, rng)

    best, sd = refit(*refit(Surface.flat(0 * origin), np.ones(len(origin))))
    test_weights = precision_weights(_errors(best, *tests) / sd)

    def loss(surface: Surface) -> float:
        return float(test_weights @ np.square(_errors(surface, *tests) / sd).sum(axis=1))

    focus = uses.chances[~uses.held_out] ** 2
    closer = refit(best, sd, focus)[0] if np.ptp(focus) else None
    if closer is not None and loss(closer) < loss(best):
        best = closer
    else:
        for further, more in wider:
            table = np.vstack([table, Terms.of(features, further).table])
            targets = np.vstack([targets, (more - origin).astype(np.float32)])
            trial = refit(best, sd)[0]
            if not loss(trial) < loss(best):
                break
            best = trial
    constant = np.eye(len(best.coef), 1)
    return Surface.of(np.hstack([best.coef, constant]), np.vstack([best.loadings, origin]))


def _errors(surface: Surface, table: Array, values: Array) -> Array:
    """Return the fit less the values: 0 for absent ones, and small enough to square."""
    errors = surface.single(table)
    errors -= values
    errors[np.isnan(errors)] = 0
    return errors.clip(-1e12, 1e12, out=errors)


def _fit_log_scale(
    terms: Terms, squares: Array, absent: Array, channels: Array, rng: np.random.Generator
) -> Surface:
    """Start from the sizes' logarithms, which is robust, and take two steps of Fisher scoring."""
    typical, ones = np.median(squares[:, :512], axis=1, keepdims=True), np.ones(len(squares))
    floor = np.float32(1e-2) * typical + np.float32(1e-24)  # Or a size near 0 would be an outlier.
    working = np.log(squares + floor) / 2 + _LOG_SIZE_BIAS
    if absent.any():
        working = np.where(absent, working.mean(where=~absent), working)
    for _ in range(2):
        logs = fit_surface(terms, working, ones, channels, rng)[0].single(terms.table)
        logs = logs.clip(-MAX_LOG_SCALE, MAX_LOG_SCALE)
        ratios = np.minimum(squares * np.exp(-2 * logs), _MAX_SQUARE)
        working = logs + np.where(absent, np.float32(0), (ratios - 1) / 2)
    return fit_surface(terms, working, ones, channels, rng)[0]


def _traits(lattice: Lattice, neighbours: Array, mean: Surface, of_scale: Array) -> Array:
    """Tell the net what sets positions apart. Where nothing does, it treats them alike."""
    n, n_channels = len(neighbours), len(lattice.n_close)
    of_mean = mean.loadings[n_channels:-1]
    positions_differ = len(of_mean) or len(of_scale)
    traits = [mean.loadings[:n_channels], (neighbours == n).sum(axis=1)[None]]
    if positions_differ:
        places = np.unique(lattice.places.T, axis=0)
        traits += [of_mean[:_MAX_LOADINGS], of_scale[:_MAX_LOADINGS], places]
    table = np.vstack(traits)
    table = standardised(table[np.ptp(table, axis=1) > 0].T).clip(-4, 4)
    if positions_differ and n <= MAX_CLASSES:
        table = np.hstack([table, np.eye(n)])
    return np.ascontiguousarray(table, np.float32)
