"""Statistics of independent draws: each column's distribution, and the columns' dependence."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from fastmeta._kernels.simulation.summaries import (
    lagged_products,
    mid_ranks,
    standardise,
    tie_shares,
    window_means,
)
from fastmeta._typing import Array

TINY = 1e-300  # Added to a spread of 0, it keeps logarithms and ratios finite.
TIE_SHARES = "share of zeros", "share of ones", "share of ties"
_SAME_ROW = np.arange(2)  # The edges of a band of lags that holds only the lag 0.
_MAX_COLUMNS_FOR_SHAPES = 4  # Each pair adds several statistics, and more columns have many pairs.


class NamedColumns(NamedTuple):
    """Some statistics of a batch, with their names."""

    names: list[str]
    values: Array  # (n, len(names))

    def of(self, subject: str) -> "NamedColumns":
        """Say what they describe."""
        return NamedColumns(
            [f"{name} of {subject}" for name in self.names] if subject else self.names, self.values
        )


def iid_blocks(
    columns: Array, lengths: Array, max_rows: int, labels: list[str]
) -> Iterator[NamedColumns]:
    """Summarise ``(columns, n, rows)`` values, in which the order of the rows means nothing."""
    n_quantiles = count_quantiles(len(columns))
    ordered = [sort_rows(column, lengths) for column in columns]
    for column, label in zip(ordered, labels, strict=True):
        yield from (
            block.of(label)
            for block in marginal_blocks(column, lengths, min(n_quantiles, max_rows))
        )
    yield from dependence_blocks(columns, lengths, labels)


def count_quantiles(n_columns: int) -> int:
    """Give each of many columns less detail."""
    return 35 if n_columns == 1 else 13 if n_columns <= 4 else 5


def sort_rows(values: Array, lengths: Array) -> Array:
    """Sort the values that count, with NumPy, whose vector sort is ten times as fast as Numba's."""
    ordered = _padded_high(values, lengths)
    ordered.sort(axis=1)
    return ordered


def _padded_high(values: Array, lengths: Array) -> Array:
    return np.where(np.arange(values.shape[1]) < lengths[:, None], values, np.inf)


def marginal_blocks(ordered: Array, lengths: Array, n_quantiles: int) -> Iterator[NamedColumns]:
    """Describe one distribution, by statistics that are sufficient for many common families."""
    yield quantile_block(ordered, lengths, n_quantiles)
    ends = window_means(ordered, lengths, np.array([[0.0, 0.0], [1.0, 1.0]]))
    yield NamedColumns(["minimum", "maximum"], ends)
    mean, sd, deviation, skewness, kurtosis = standardise(ordered, lengths)[1].T
    yield NamedColumns(
        ["mean", "sd", "log sd", "log mean deviation", "skewness", "kurtosis"],
        np.column_stack(
            [mean, sd, np.log(sd + TINY), np.log(deviation + TINY), skewness, kurtosis]
        ),
    )
    yield NamedColumns(list(TIE_SHARES), tie_shares(ordered, lengths))
    logs = np.log(np.abs(ordered) + (ordered == 0))
    yield NamedColumns(["mean log size", "sd of log size"], standardise(logs, lengths)[1][:, :2])


def quantile_block(ordered: Array, lengths: Array, n_quantiles: int) -> NamedColumns:
    """Return the median, and the logarithms of the gaps between quantiles dense in the tails.

    A quantile is a short average of sorted values, so it moves smoothly for counts too.
    """
    windows, names = _quantile_windows(half := max(n_quantiles // 2, 1))
    quantiles = window_means(ordered, lengths, windows)
    gaps = np.maximum(np.diff(quantiles), 0)
    # Tied values leave gaps of zero. The floor scales with the data, but not with their tails.
    floor = 0.1 * gaps.min(axis=1, where=gaps > 0, initial=np.inf)
    floor[floor == np.inf] = TINY
    return NamedColumns(
        ["median", *names], np.column_stack([quantiles[:, half], np.log(gaps + floor[:, None])])
    )


@functools.cache
def _quantile_windows(half: int) -> tuple[Array, list[str]]:
    reach = min(2.6, 0.8 + 0.18 * half)
    scores = np.linspace(-reach, reach, 2 * half + 1)
    names = [f"log gap {low:.1%} to {high:.1%}" for low, high in itertools.pairwise(ndtr(scores))]
    return ndtr(scores[:, None] + reach / half * np.array([-0.25, 0.25])), names


class _Column(NamedTuple):
    label: str
    standard: Array  # (n, rows), at mean 0 and sd 1
    ranks: Array  # (n, rows), standardised too
    mean: Array  # (n, 1)
    sd: Array  # (n, 1)

    @classmethod
    def of(cls, values: Array, lengths: Array, label: str) -> "_Column":
        standard, moments = standardise(values, lengths)
        ranks = mid_ranks(values, _padded_high(values, lengths).argsort(axis=1), lengths)
        return cls(label, standard, standardise(ranks, lengths)[0], moments[:, :1], moments[:, 1:2])


def dependence_blocks(columns: Array, lengths: Array, labels: list[str]) -> Iterator[NamedColumns]:
    """Describe each pair of columns; for a few columns, also the shape of their joint law."""
    if len(columns) == 1:
        return
    prepared = [
        _Column.of(values, lengths, label) for values, label in zip(columns, labels, strict=True)
    ]
    for x, y in itertools.combinations(prepared, 2):
        pairs = {"correlation": (x.standard, y.standard), "rank correlation": (x.ranks, y.ranks)}
        correlations = _mean_products(pairs, lengths)
        yield correlations.of(f"{x.label} and {y.label}")
        if len(columns) <= _MAX_COLUMNS_FOR_SHAPES:
            yield from _joint_shape(
                x, y, correlations.values[:, :1], lengths, 9 if len(columns) == 2 else 3
            )


def _joint_shape(
    x: _Column, y: _Column, correlation: Array, lengths: Array, n_quantiles: int
) -> Iterator[NamedColumns]:
    a, b, u, v = x.standard, y.standard, x.ranks, y.ranks
    cross = a * b
    pairs = {
        "moment (2, 1)": (cross, a),
        "moment (1, 2)": (cross, b),
        "moment (3, 1)": (cross, a * a),
        "moment (2, 2)": (cross, cross),
        "moment (1, 3)": (cross, b * b),
        "rank moment (2, 1)": (u * u, v),
        "rank moment (1, 2)": (u, v * v),
        "rank moment (2, 2)": (u * u, v * v),
    }
    yield _mean_products(pairs, lengths).of(f"{x.label} and {y.label}")
    slope = correlation * y.sd / (x.sd + TINY)
    line = slope, y.mean - slope * x.mean, y.sd * np.sqrt(np.maximum(1 - correlation**2, 0))
    yield NamedColumns(["slope", "intercept", "residual sd"], np.hstack(line)).of(
        f"{y.label} on {x.label}"
    )
    for projected, sign in (a + b, "+"), (a - b, "-"):
        quantiles = quantile_block(sort_rows(projected, lengths), lengths, n_quantiles)
        yield quantiles.of(f"{x.label} {sign} {y.label}")


def _mean_products(pairs: dict[str, tuple[Array, Array]], lengths: Array) -> NamedColumns:
    values = [lagged_products(*pair, lengths, _SAME_ROW) for pair in pairs.values()]
    return NamedColumns(list(pairs), np.hstack(values))
