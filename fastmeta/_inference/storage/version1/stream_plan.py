"""The plan of a streaming checkpoint of version 1, which stored its moments but not their cells.

Only the very fit that made the cells can make them again. So this is a copy of that fit, with its
constants, which leaves the live one free to improve.
"""

import numpy as np
from numpy.random import Generator, SeedSequence
from scipy.special import ndtr, ndtri

from fastmeta._inference.amortised.regression.gate import Gate
from fastmeta._inference.amortised.regression.layers import Design, Layer, count_features
from fastmeta._inference.amortised.regression.location import LocalLocation
from fastmeta._inference.amortised.streaming import OpenLayer, OpenMap, StreamPlan
from fastmeta._inference.model.prior import Prior
from fastmeta._inference.model.warp import Warp
from fastmeta._inference.simulate.simulations import Simulations
from fastmeta._inference.summaries.normal_scores import Scores
from fastmeta._kernels.competitive.nearest import nearest_unit
from fastmeta._kernels.competitive.online import train_online
from fastmeta._kernels.regression.quadratic import Products, count_terms
from fastmeta._runs.seeds import stream
from fastmeta._typing import Array


def rebuild_plan(
    first: Simulations, n_total: int, prior: Prior, method: str, is_sized: bool, seed: SeedSequence
) -> StreamPlan:
    """Repeat the fit to the first sample of a run of ``n_total`` simulations."""
    n_held, rng = min(20_000, len(first.theta) // 4), stream(seed, "fit")
    statistics = first.statistics[n_held:]
    bounds = _bounds(first.theta, prior, stream(seed, "support"))
    warp, to_scores = _warp(first.theta, bounds, method == "local"), _scores(statistics)
    targets, scores = warp(first.theta[n_held:]), to_scores.clipped(statistics)
    if method == "linear":
        origin = np.hstack([np.median(statistics, axis=0), targets.mean(axis=0)])
        return StreamPlan(warp, to_scores, OpenMap(origin), n_held, rng)

    (n, d), p = scores.shape, targets.shape[1]
    pilot: Products = "squares" if d <= 300 and 8 * d <= n else "none"
    pilot = "unique" if d <= 24 and 4 * count_terms(d, "unique") <= n else pilot
    second: Products = "unique" if d <= 24 and _count_cells(n, d, p, "unique") >= 30 else "none"
    limits = np.array([targets.min(axis=0), targets.max(axis=0)])
    limits += np.outer([-0.05, 0.05], limits[1] - limits[0])
    conditions = (d - 1,) * is_sized  # The logarithm of the length.
    earlier, estimate = LocalLocation((), limits, conditions), np.zeros(targets.shape)
    for products in pilot, second:
        guide = earlier.guide(estimate, scores)
        design = _design(guide, n, d, products, rng)
        placed = design(scores, guide)
        layer = Layer(design, *_ridge(design.grams(placed, targets - estimate), p))
        earlier = LocalLocation((*earlier.layers, layer), limits, conditions)
        estimate = (estimate + layer(placed)).clip(*limits)
    n_rows = n_total - first.n_failed - n_held
    design = _design(earlier.guide(estimate, scores), n_rows, d, "none", rng)
    return StreamPlan(warp, to_scores, OpenLayer(earlier, design), n_held, rng)


def explains(plan: StreamPlan, first: Simulations, moments: Array) -> bool:
    """Tell whether stored moments are those of this plan's cells, as another machine's may not be.

    The first sample is a random share of what they sum, so it has the same means in each cell.
    """
    rest = first[plan.n_held_out :]
    own = plan.moments(rest.theta, rest.statistics)
    if own.shape != moments.shape:
        return False
    own, moments = (grams.reshape(-1, *grams.shape[-2:]) for grams in (own, moments))
    n_own, n_all = own[:, -1, -1:], np.maximum(moments[:, -1, -1:], 1)
    means = moments[:, -1, :-1] / n_all
    variances = np.abs(np.einsum("kii->ki", moments)[:, :-1] / n_all - means**2) + 1e-12
    if isinstance(plan.last, OpenMap):  # Its statistics are not tamed, so one may rule a sum.
        variances = np.maximum(variances, own[0].diagonal()[:-1] / n_own)
    shifts = (own[:, -1, :-1] - n_own * means) ** 2 / (variances * np.maximum(n_own, 1))
    expected = n_all * n_own.sum() / n_all.sum()
    surprise = shifts.mean(axis=1).sum() + ((n_own - expected) ** 2 / (expected + 1)).sum()
    return bool(surprise < 3 * len(own) + 40)  # By chance, a cell adds under 2.


def _bounds(theta: Array, prior: Prior, rng: Generator) -> Array:
    low, high, least, most = prior.support.low, prior.support.high, theta.min(0), theta.max(0)
    if prior.support.constraint:
        free, chance = prior.propose(10_000, rng), 10 * (1 + 10_000 / len(theta))
        low = np.where((free < least).sum(axis=0) > chance, least, low)
        high = np.where((free > most).sum(axis=0) > chance, most, high)
    return np.column_stack([np.minimum(low, least), np.maximum(high, most)])


def _warp(theta: Array, bounds: Array, may_bend: bool) -> Warp:
    columns = np.sort(theta[:1000].T, axis=1)
    n = columns.shape[1]
    normal, choices = ndtri((np.arange(n) + 0.5) / n), []

    def normality(values: Array) -> float:
        return float((values * normal).mean() / (values.std() * normal.std()))

    for column, ends in zip(columns, bounds, strict=True):
        median, span = column[n // 2], column[-1] - column[0]
        choice = (False, median, span or 1.0)
        best = normality((column - median) / span) + 0.03 if may_bend and span else 1.0
        for centre in filter(np.isfinite, (*ends, median)):
            ranks = (np.array([0.002, 0.05, 0.25, 0.5]) * n).astype(int)
            widths = np.sort(np.abs(column - centre))[ranks]
            for width in widths[widths > 1e-100 * span] if best < 1 else ():
                if (score := normality(np.arcsinh((column - centre) / width))) > best:
                    best, choice = score, (True, centre, width)
        choices.append(choice)
    bent, centres, scales = map(np.array, zip(*choices, strict=True))
    values = Warp(bent, centres, scales, np.zeros(len(bent)), np.ones(len(bent)))(theta)
    return Warp(bent, centres, scales, values.mean(axis=0), np.maximum(values.std(axis=0), 1e-12))


def _scores(statistics: Array) -> Scores:
    columns = np.sort(np.array(statistics[:50_000].T, order="C"), axis=1)
    d, n = columns.shape
    places = (ndtr(np.linspace(-1, 1, 32) * ndtri(1 - 0.5 / n)) * n).astype(int)
    table = Scores(
        np.ascontiguousarray(columns[:, places]), np.zeros((d, 32)), np.empty((d, 2)), np.zeros(d)
    )
    for column, knots, y, slopes in zip(
        columns, table.knots, table.scores, table.slopes, strict=True
    ):
        if (span := knots[-1] - knots[0]) == 0:
            slopes[:] = 1e3 / max(abs(knots[0]), 1e-3)
            continue
        y[:] = ndtri((column.searchsorted(knots) + column.searchsorted(knots, "right")) / (2 * n))
        unit = (column - knots[0]) / span
        centred = unit - unit.mean()
        squares = centred * centred
        variance = squares.mean()
        symmetric = abs(squares @ centred / variance**1.5) < 0.8 * n
        if (
            symmetric
            and squares @ squares / variance**2 < 3.3 * n
            and max(np.diff(knots)) < span / 3
        ):
            y[:] = ((knots - knots[0]) / span - unit.mean()) / variance**0.5
        inner = [
            max(2, knots.searchsorted(knots[0], "right")),
            min(29, knots.searchsorted(knots[-1]) - 1),
        ]
        slopes[:] = (y[[0, -1]] - y[inner]) / (knots[[0, -1]] - knots[inner])
    return table


def _count_cells(n_rows: int, d: int, g: int, products: Products) -> int:
    f = count_features(d, g, products)
    wanted = 3 * min(n_rows, 1_000_000) / max(25 * (f + 1), 225)
    return int(min(wanted, max(256, n_rows // 1000), 1000, 2**22 / f**2))


def _design(guide: Array, n_rows: int, d: int, products: Products, rng: Generator) -> Design:
    n, g = guide.shape
    k, units = _count_cells(n_rows, d, g, products) if g else 1, np.zeros((1, g))
    if k > 3:
        units, order = guide[rng.choice(n, k, replace=False)], rng.integers(n, size=100 * k)
        some = guide[order[:1000]]
        strength = 2.0 * k * ((some - units[nearest_unit(some, units)]) ** 2).sum(axis=1).mean()
        rates, wins = np.geomspace(0.3, 0.02, len(order)), np.full(k, 1 / k)
        train_online(guide, order, rates, units, wins, conscience=strength, frequency_rate=0.05 / k)
    return Design(products, np.ones(g), Gate(units))


def _ridge(grams: Array, p: int) -> tuple[Array, Array]:
    f, penalties = grams.shape[1] - 1 - p, np.logspace(-10, 3, 27)
    counts = grams[:, -1:, -1:]
    means = grams[:, -1, :-1] / np.maximum(counts[:, 0], 1)
    covariance = grams[:, :-1, :-1] / np.maximum(counts, 1) - means[:, :, None] * means[:, None]
    variances = np.einsum("kii->ki", covariance)[:, :, None]
    scale, total = np.sqrt(variances[:, :f] + 1e-2), variances[:, f:]
    spectrum, axes = np.linalg.eigh(covariance[:, :f, :f] / scale / scale.mT)
    spectrum, projected = (
        np.maximum(spectrum, 0)[..., None],
        axes.mT @ (covariance[:, :f, f:] / scale),
    )
    inverse = 1 / (spectrum + penalties)
    left = np.maximum(
        total - (projected**2).mT @ (inverse * (1 + penalties * inverse)), 1e-15 * total
    )
    spare = 1 - 1.4 * (1 + (spectrum * inverse).sum(axis=1, keepdims=True)) / np.maximum(counts, 1)
    cost = counts / 2 * (np.log(left + 1e-300) - 2 * np.log(np.maximum(spare, 0.1)))
    cost += 1e9 * (spare <= 0.1)
    likelihood = np.exp(np.maximum(cost.min(axis=2, keepdims=True) - cost, -200))
    weights = likelihood / likelihood.sum(axis=2, keepdims=True)
    for _ in range(4):
        weights = likelihood * (weights.mean(axis=0) + 1e-30)
        weights /= weights.sum(axis=2, keepdims=True)
    coef = (axes @ (projected * (inverse @ weights.mT)) / scale).mT
    evidence = means[:, f:] ** 2 * counts[:, 0] / np.maximum(total[..., 0], 1e-100) + 1e-100
    kept = np.maximum(np.maximum(1 - 1 / evidence.mean(axis=0), 1 - 4 / evidence), 0)
    intercept = means[:, f:] * kept - (coef @ means[:, :f, None])[..., 0]
    thin = counts[:, 0, 0] < 10
    coef[thin], intercept[thin] = 0, 0
    return np.ascontiguousarray(coef), intercept
