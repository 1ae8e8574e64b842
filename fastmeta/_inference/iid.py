"""Statistics of independent draws: each column's distribution, and the columns' dependence."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from fastmeta._kernels.compile import Array
from fastmeta._kernels.summaries import (
    lagged_products,
    mid_ranks,
    standardise,
    tie_shares,
    window_means,
)

TINY = 1e-300
_SAME_ROW = np.arange(2)
_MAX_COLUMNS_FOR_PROJECTIONS = 4


class Block(NamedTuple):
    """Some statistics of a batch, with their names."""

    names: list[str]
    values: Array  # (n, len(names))

    def of(self, subject: str) -> "Block":
        """Say what they describe."""
        return Block(
            [f"{name} of {subject}" for name in self.names] if subject else self.names, self.values
        )


def iid_blocks(columns: Array, lengths: Array, max_rows: int, labels: list[str]) -> Iterator[Block]:
    """Summarise ``(columns, n, rows)`` values, in which the order of the rows means nothing."""
    n_quantiles = 35 if len(columns) == 1 else 13 if len(columns) <= 4 else 5
    ordered = [sort_rows(column, lengths) for column in columns]
    for column, label in zip(ordered, labels, strict=True):
        yield from (
            block.of(label)
            for block in marginal_blocks(column, lengths, min(n_quantiles, max_rows))
        )
    yield from dependence_blocks(columns, lengths, labels)


def sort_rows(values: Array, lengths: Array) -> Array:
    """Sort the values that count, with NumPy, whose vector sort is ten times as fast as Numba's."""
    ordered = _padded_high(values, lengths)
    ordered.sort(axis=1)
    return ordered


def _padded_high(values: Array, lengths: Array) -> Array:
    return np.where(np.arange(values.shape[1]) < lengths[:, None], values, np.inf)


def marginal_blocks(ordered: Array, lengths: Array, n_quantiles: int) -> Iterator[Block]:
    """Describe one distribution, by statistics that are sufficient for many common families."""
    yield quantile_block(ordered, lengths, n_quantiles)
    ends = window_means(ordered, lengths, np.array([[0.0, 0.0], [1.0, 1.0]]))
    yield Block(["minimum", "maximum"], ends)
    mean, sd, deviation, skewness, kurtosis = standardise(ordered, lengths)[1].T
    yield Block(
        ["mean", "sd", "log sd", "log mean deviation", "skewness", "kurtosis"],
        np.column_stack(
            [mean, sd, np.log(sd + TINY), np.log(deviation + TINY), skewness, kurtosis]
        ),
    )
    yield Block(["share of zeros", "share of ones", "share of ties"], tie_shares(ordered, lengths))
    logs = np.log(np.abs(ordered) + (ordered == 0))
    yield Block(["mean log size", "sd of log size"], standardise(logs, lengths)[1][:, :2])


def quantile_block(ordered: Array, lengths: Array, n_quantiles: int) -> Block:
    """Return the median, and the logarithms of the gaps between quantiles dense in the tails.

    A quantile is a short average of sorted values, so it moves smoothly for counts too.
    """
    half = max(n_quantiles // 2, 1)
    reach = min(2.6, 0.8 + 0.18 * half)
    scores = np.linspace(-reach, reach, 2 * half + 1)
    windows = ndtr(scores[:, None] + reach / half * np.array([-0.25, 0.25]))
    quantiles = window_means(ordered, lengths, windows)
    gaps = np.maximum(np.diff(quantiles), 0)
    # Tied values leave gaps of zero. The floor scales with the data, but not with their tails.
    floor = 0.1 * gaps.min(axis=1, where=gaps > 0, initial=np.inf)
    floor[floor == np.inf] = TINY
    names = [f"log gap {low:.1%} to {high:.1%}" for low, high in itertools.pairwise(ndtr(scores))]
    return Block(
        ["median", *names], np.column_stack([quantiles[:, half], np.log(gaps + floor[:, None])])
    )


def dependence_blocks(columns: Array, lengths: Array, labels: list[str]) -> Iterator[Block]:
    """Describe each pair of columns; for a few columns, also the shape of their joint ranks."""
    if len(columns) == 1:
        return
    few = len(columns) <= _MAX_COLUMNS_FOR_PROJECTIONS
    standard, moments = zip(*(standardise(column, lengths) for column in columns), strict=True)
    ranks = [
        standardise(
            mid_ranks(column, _padded_high(column, lengths).argsort(axis=1), lengths), lengths
        )[0]
        for column in columns
    ]
    for i, j in itertools.combinations(range(len(columns)), 2):
        a, b = ranks[i], ranks[j]
        pairs = {"correlation": (standard[i], standard[j]), "rank correlation": (a, b)}
        if few:
            pairs |= {
                "left bend": (a * a, b),
                "right bend": (a, b * b),
                "joint tails": (a * a, b * b),
            }
        values = np.hstack([lagged_products(*pair, lengths, _SAME_ROW) for pair in pairs.values()])
        yield Block(list(pairs), values).of(f"{labels[i]} and {labels[j]}")
        if few:
            correlation, ratio = values[:, :1], moments[j][:, 1:2] / (moments[i][:, 1:2] + TINY)
            residual = standard[j] - correlation * standard[i]
            slope = correlation * ratio
            line = (
                slope,
                moments[j][:, :1] - slope * moments[i][:, :1],
                moments[j][:, 1:2] * standardise(residual, lengths)[1][:, 1:2],
            )
            yield Block(["slope", "intercept", "residual sd"], np.hstack(line)).of(
                f"{labels[j]} on {labels[i]}"
            )
            for sign, symbol in ((1, "+"), (-1, "-")):
                projected = sort_rows(standard[i] + sign * standard[j], lengths)
                yield quantile_block(projected, lengths, 9 if len(columns) == 2 else 3).of(
                    f"{labels[i]} {symbol} {labels[j]}"
                )
