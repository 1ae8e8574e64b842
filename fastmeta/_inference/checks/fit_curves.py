"""Laying data and predictions side by side, for `Estimate.plot_fit`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastmeta._inference.data.arrays import keyed
from fastmeta._inference.data.named import AnyLayout, NamedLayout
from fastmeta._plots.checks import Curves
from fastmeta._typing import Array

_N_PLACES = 50


def curves_of(layout: AnyLayout, table: Array, predictions: Any, sort: bool) -> Iterator[Curves]:
    """Give each column of the outputs a panel. Values of random number are counted up."""
    data = layout.unpack(table)
    observed, predicted = keyed(data[1] if layout.n_inputs else data, ""), keyed(predictions, "")
    if isinstance(layout, NamedLayout):
        arrays = [(x.key, x.labels, x.length == "random") for x in layout.arrays if not x.is_input]
    else:
        arrays = [("", layout.labels[layout.n_inputs :], False)]
    for key, labels, is_random in arrays:
        tables = [np.reshape(x, (-1, len(labels))) * 1.0 for x in (observed[key], *predicted[key])]
        for j, label in enumerate(labels):
            columns = [each[:, j] for each in tables]
            if is_random:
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
