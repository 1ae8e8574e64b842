"""Laying data and predictions side by side, for `Estimate.plot_fit`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastmeta._inference.data.finding import keyed
from fastmeta._inference.data.layout import Layout
from fastmeta._plots.checks import Curves
from fastmeta._typing import Array

_N_PLACES = 50  # Enough for a curve of counts to look smooth.


def curves_of(layout: Layout, table: Array, predictions: Any, sort: bool) -> Iterator[Curves]:
    """Give each column of the outputs a panel. Values of random number are counted up."""
    data = layout.unpack(table)
    observed, predicted = keyed(data[1] if layout.n_inputs else data, ""), keyed(predictions, "")
    labels = iter(layout.labels[layout.n_input_columns :])
    for array in layout.arrays[layout.n_inputs :]:
        datasets = observed[array.key], *predicted[array.key]
        tables = [np.reshape(x, (-1, array.part.width)) * 1.0 for x in datasets]
        for j in range(array.part.width):
            label, columns = next(labels), [each[:, j] for each in tables]
            if array.length == "random":
                yield _counted(label, columns)
                continue
            values = np.array(columns)
            if sort:
                values[:, np.isnan(values[0]) & (not layout.missing.simulated)] = np.nan
                values.sort(axis=1)
            places = np.arange(values.shape[1])
            yield Curves(label, "rank" if sort else "row", places, values[0], values[1:])


def _counted(label: str, columns: list[Array]) -> Curves:
    pooled = np.concatenate(columns)
    pooled = pooled[np.isfinite(pooled)]
    low, high = np.quantile(pooled if len(pooled) else [0], [0, 0.999])
    places = np.linspace(low, high, _N_PLACES)
    counts = np.array([np.sort(column).searchsorted(places, "right") for column in columns])
    return Curves(label, "value, with the count up to it", places, counts[0], counts[1:])
