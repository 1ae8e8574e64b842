"""Statistics of time series: their distribution, memory, dynamics, spectrum and cross-lags."""

import itertools
from collections.abc import Iterator

import numpy as np
import scipy.fft

from fastmeta._inference.summaries.fixed.iid import (
    NamedColumns,
    dependence_blocks,
    marginal_blocks,
    quantile_block,
    sort_rows,
)
from fastmeta._kernels.simulation.summaries import (
    inverse_autocorrelations,
    lagged_products,
    partial_autocorrelations,
    standardise,
    step_regression,
    taper,
    window_means,
)
from fastmeta._typing import Array

# Correlations are averaged in bands of lags, which widen since they change ever more slowly.
_LAG_EDGES = np.array([1, 2, 3, 4, 6, 9, 14, 22, 34])
_CROSS_LAG_EDGES = np.array([1, 2, 3, 6])
# The first value, the four quarters and the last value, as shares of the length.
_STRETCHES = np.array([[0, 0], [0, 0.25], [0.25, 0.5], [0.5, 0.75], [0.75, 1], [1, 1]])


def series_blocks(
    columns: Array, lengths: Array, max_rows: int, labels: list[str]
) -> Iterator[NamedColumns]:
    """Summarise ``(columns, n, rows)`` values whose rows are in order of time."""
    detail = 3 if len(columns) == 1 else 2 if len(columns) <= 3 else 1
    standard = [standardise(column, lengths)[0] for column in columns]
    for column, unit, label in zip(columns, standard, labels, strict=True):
        yield from (
            block.of(label) for block in _one_series(column, unit, lengths, max_rows, detail)
        )
    yield from dependence_blocks(columns, lengths, labels)
    if len(columns) == 1:
        return
    steps = [standardise(_steps(column), np.maximum(lengths - 1, 0))[0] for column in columns]
    edges = _CROSS_LAG_EDGES[: detail + 2]
    for i, j in itertools.permutations(range(len(columns)), 2):
        pair = f"{labels[i]} with {labels[j]}"
        yield _lag_block("cross-correlation", standard[i], standard[j], lengths, edges).of(pair)
        if detail > 1:
            yield _lag_block("level with step", standard[i], steps[j], lengths, np.arange(2)).of(
                pair
            )
        if detail > 1 and i < j:
            yield _lag_block("step with step", steps[i], steps[j], lengths, np.arange(2)).of(pair)


def _one_series(
    values: Array, standard: Array, lengths: Array, max_rows: int, detail: int
) -> Iterator[NamedColumns]:
    edges = _LAG_EDGES[: 3 * detail]
    edges = edges[: max(2, edges.searchsorted(max_rows // 2, "right"))]
    yield from marginal_blocks(sort_rows(values, lengths), lengths, min(4 * detail + 1, max_rows))
    yield _lag_block("autocorrelation", standard, standard, lengths, edges)
    yield _autoregression(standard, lengths, 3 * detail)
    yield _spectrum(standard, lengths, max_rows, 8 * detail)
    if detail == 1:
        return
    names = ["first value", *(f"mean of quarter {k}" for k in range(1, 5)), "last value"]
    yield NamedColumns(names, window_means(values, lengths, _STRETCHES))
    n_steps = np.maximum(lengths - 1, 0)
    steps = _steps(values)
    yield quantile_block(sort_rows(steps, n_steps), n_steps, 3 * detail).of("the steps")
    step_moments = standardise(steps, n_steps)[1]
    yield NamedColumns(["sd of the steps", "skewness of the steps"], step_moments[:, [1, 3]])

    roots, root_moments = standardise(np.copysign(np.sqrt(np.abs(values)), values), lengths)
    yield NamedColumns(["mean", "sd"], root_moments[:, :2]).of("the roots")
    yield _autoregression(roots, lengths, detail).of("the roots")

    # Sizes show changes of volatility, and their roots do so without being ruled by a few.
    sizes = standardise(np.sqrt(np.abs(standard)), lengths)[0]
    squares = standardise(standard * standard, lengths)[0]
    yield _lag_block("autocorrelation", sizes, sizes, lengths, edges).of("the sizes")
    yield _lag_block("autocorrelation", squares, squares, lengths, edges[:6]).of("the squares")
    yield _lag_block("value with later size", standard, sizes, lengths, edges[:3])

    # A population's growth is linear on a log scale. Zeros say nothing about it.
    fit = step_regression(np.arcsinh(values), standard, values != 0, lengths)
    yield NamedColumns(["intercept", "log slope", "linear slope", "residual sd"], fit).of(
        "log growth"
    )


def _steps(values: Array) -> Array:
    return np.diff(values, append=values[:, -1:])


def _lag_block(
    name: str, earlier: Array, later: Array, lengths: Array, edges: Array
) -> NamedColumns:
    spans = [
        f"{low}" if high == low + 1 else f"{low} to {high - 1}"
        for low, high in itertools.pairwise(edges)
    ]
    return NamedColumns(
        [f"{name} at lag {span}" for span in spans], lagged_products(earlier, later, lengths, edges)
    )


def _autoregression(standard: Array, lengths: Array, n_lags: int) -> NamedColumns:
    """Fit a long autoregression, and give its first lags and what it leaves unexplained.

    Its inverse autocorrelations are to a moving average what the plain ones are to an AR process.
    """
    partial = partial_autocorrelations(standard, lengths, 2 * n_lags)
    innovation = np.log(np.maximum(1 - partial**2, 1e-12)).sum(axis=1, keepdims=True)
    inverse = inverse_autocorrelations(partial, n_lags // 2 + 1)
    second = (inverse[:, 1:2] - inverse[:, :1] ** 2) / np.maximum(1 - inverse[:, :1] ** 2, 1e-12)
    names = [
        *(f"partial autocorrelation {lag}" for lag in range(1, n_lags + 1)),
        *(f"inverse autocorrelation {lag}" for lag in range(1, inverse.shape[1] + 1)),
        "inverse partial autocorrelation 2",
        "log innovation variance",
    ]
    return NamedColumns(names, np.hstack([partial[:, :n_lags], inverse, second, innovation]))


def _spectrum(standard: Array, lengths: Array, max_rows: int, n_bands: int) -> NamedColumns:
    n_points = scipy.fft.next_fast_len(max(max_rows, 4), real=True)
    waves = scipy.fft.rfft(taper(standard, lengths), n_points)[:, 1:]
    power = (waves.real**2 + waves.imag**2) / np.maximum(lengths, 1)[:, None]
    n_waves = power.shape[1]
    edges = np.linspace(0, n_waves, min(n_bands, n_waves) + 1).astype(int)
    # Slow cycles and long memory sit in the lowest band of a long series, so it is split further.
    edges = np.union1d(edges, edges[1] >> np.arange(1, max(int(edges[1]).bit_length() - 1, 1)))
    bands = np.add.reduceat(power, edges[:-1], axis=1) / np.diff(edges)
    names = [
        f"log power at frequency {(low + high + 1) / 2 / n_points:.3f}"
        for low, high in itertools.pairwise(edges)
    ]
    return NamedColumns(names, np.log(bands + 1e-12))
