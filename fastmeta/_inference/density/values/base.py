"""Fitting the Gaussian base: each position's mean, its links to its neighbours, and its scale."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastmeta._inference.density.features import Features
from fastmeta._inference.density.values.autoregression import (
    MAX_CLASSES,
)
from fastmeta._inference.density.values.lattice import Lattice
from fastmeta._inference.density.values.likelihood import MAX_LOG_SCALE, NO_NET, ValueDensity
from fastmeta._inference.density.values.memory import fit_memory
from fastmeta._inference.density.values.surface import (
    Surface,
    Terms,
    fit_surface,
    weights_of,
)
from fastmeta._kernels.density.values import Values
from fastmeta._typing import Array

_MAX_SQUARE = 25.0
_MAX_LOADINGS = 4


class Roles(NamedTuple):
    """What each of the n near simulations is used for."""

    held_out: Array
    tame: Array  # Only these show the noise.
    chances: Array  # Up to 1, and highest where the posterior is expected.
    most_values: int  # For the links and the scales, which positions mostly share.
    is_rough: bool  # Whether they span so wide a region that the mean will be far from right.


def fit_base(
    features: Features,
    lattice: Lattice,
    points: Array,
    values: Values,
    roles: Roles,
    wider: Iterator[tuple[Array, Array]],
    rng: np.random.Generator,
) -> ValueDensity:
    """Fit the near simulations.

    ``wider`` yields the points and the values of others, from ever further away.
    """
    terms, channels = Terms.of(features, points), lattice.channels
    mean = _fit_mean(features, terms, values.centres, roles, wider, channels, rng)
    turns = rng.random(len(points)) / np.sqrt(roles.chances)
    rows = np.flatnonzero(roles.tame & ~roles.held_out & (turns < 1))
    rows = np.sort(rows[turns[rows].argsort()[: max(roles.most_values // len(channels), 500)]])
    tests = np.flatnonzero(roles.tame & roles.held_out)[: len(rows)]
    held_out = values.centres[tests], Terms(terms.table[tests], terms.edges)
    terms, centres = Terms(terms.table[rows], terms.edges), values.centres[rows]
    memory = fit_memory(mean, centres, terms, lattice, held_out, roles.is_rough, rng)
    squares, groups = np.square(memory.innovations), memory.groups
    if values.widths.size:
        squares += np.square(values.widths[rows]) / 12
    log_scale = _fit_log_scale(terms.supported(), squares, np.isnan(centres), groups, rng)
    traits = _traits(lattice, memory.sites.neighbours, mean, log_scale.loadings[groups.max() + 1 :])
    sites, every = memory.sites._replace(traits=traits), np.arange(len(channels))
    return ValueDensity(
        features, sites, memory.mean, log_scale, memory.links, memory.offset, NO_NET, every
    )


def _fit_mean(
    features: Features,
    terms: Terms,
    values: Array,
    roles: Roles,
    wider: Iterator[tuple[Array, Array]],
    channels: Array,
    rng: np.random.Generator,
) -> Surface:
    """Weigh the closest simulations more, or take in wider ones, as the held-out ones prefer.

    Close to the data, θ varies too little to show each position's slopes through the noise. Where
    the mean is smooth, the wide early rounds show them far better.
    """
    held_out, present = roles.held_out, ~np.isnan(values[:2000])
    origin = values[:2000].sum(axis=0, where=present) / np.maximum(present.sum(axis=0), 1)
    centred = np.subtract(values, origin, out=np.empty(values.shape, np.float32))
    tests, table, own = centred[held_out], terms.table[~held_out], centred[~held_out]
    del centred

    def misses(surface: Surface, table: Array, values: Array) -> Array:
        left = surface.single(table)
        left -= values
        left[np.isnan(left)] = 0
        return left.clip(-1e12, 1e12, out=left)

    def refit(
        surface: Surface, sd: Array, n_passes: int, focus: Array | int = 1
    ) -> tuple[Surface, Array]:
        usable, absent = Terms(table, terms.edges).supported(), np.isnan(own)
        for _ in range(n_passes):
            weights = weights_of(misses(surface, table, own) / sd.astype(np.float32)) * focus
            filled = np.where(absent, surface.single(table), own) if absent.any() else own
            surface, sd = fit_surface(usable, filled, weights, channels, rng)
        return surface, sd

    best, sd = refit(Surface.flat(0 * origin), np.ones(len(origin)), 2)
    weights = weights_of(misses(best, terms.table[held_out], tests) / sd)

    def loss(surface: Surface) -> float:
        return float(weights @ np.square(misses(surface, terms.table[held_out], tests) / sd).sum(1))

    if np.ptp(focus := roles.chances[~held_out] ** 2):
        closer = refit(best, sd, 1, focus)[0]
        best, wider = (closer, iter(())) if loss(closer) < loss(best) else (best, wider)
    for points, more in wider:
        table = np.vstack([table, Terms.of(features, points).table])
        own = np.vstack([own, (more - origin).astype(np.float32)])
        if not loss(trial := refit(best, sd, 1)[0]) < loss(best):
            break
        best = trial
    constant = np.eye(len(best.coef), 1)
    return Surface.of(np.hstack([best.coef, constant]), np.vstack([best.loadings, origin]))


def _fit_log_scale(
    terms: Terms, squares: Array, absent: Array, channels: Array, rng: np.random.Generator
) -> Surface:
    """Start from the sizes' logarithms, which is robust, and take two steps of Fisher scoring."""
    floor = np.float32(1e-2) * np.median(squares[:, :512], axis=1, keepdims=True) + np.float32(
        1e-24
    )
    working, ones = np.log(squares + floor) / 2 + np.float32(0.55), np.ones(len(squares))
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
    own = [mean.loadings[n_channels:-1], of_scale]
    traits = [mean.loadings[:n_channels], (neighbours == n).sum(axis=1)[None]]
    if any(map(len, own)):
        traits += [each[:_MAX_LOADINGS] for each in own] + [np.unique(lattice.places.T, axis=0)]
    table = np.vstack(traits)
    table = table[np.ptp(table, axis=1) > 0]
    table = (table - table.mean(axis=1, keepdims=True)) / table.std(axis=1, keepdims=True)
    singly = np.eye(n if n <= MAX_CLASSES and any(map(len, own)) else 0, n)
    return np.ascontiguousarray(np.vstack([table.clip(-4, 4), singly]).T, np.float32)
