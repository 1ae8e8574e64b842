"""What is known of a data set before it is simulated, apart from its length."""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastmeta._inference.data.arrays import NamedArray
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.stack import Batch
from fastmeta._typing import Array

_MAX_INPUTS_AS_THEY_ARE = 64


@dataclass(frozen=True)
class KnownDesign:
    """Its inputs, or their means, sds and extremes; and the share of it that is missing."""

    layout: Layout = field(repr=False)
    name = ""

    @functools.cached_property
    def width(self) -> int:
        """The number of statistics."""
        arrays = self.layout.arrays[: self.layout.n_inputs]
        return 1 + sum(x.part.width * (self._rows_kept(x) or 4) for x in arrays)

    @property
    def names(self) -> list[str]:
        """What to call each of its numbers."""
        return [*(f"design[{i}]" for i in range(self.width - 1)), "share missing"]

    def __call__(self, batch: Batch, *watch: Any) -> Array:
        """Describe each data set."""
        layout, n, columns = self.layout, len(batch.values), []
        for place, (values, lengths) in layout.split_batch(batch, range(layout.n_inputs)).items():
            if n_rows := self._rows_kept(layout.arrays[place]):
                padded = np.pad(values, [(0, 0), (0, max(n_rows - values.shape[1], 0)), (0, 0)])
                columns.append(padded[:, :n_rows].reshape(n, n_rows * values.shape[2]))
                continue
            there = (np.arange(values.shape[1]) < np.maximum(lengths, 1)[:, None])[..., None]
            columns += [values.mean(axis=1, where=there), values.std(axis=1, where=there)]
            columns += [values.min(axis=1, where=there, initial=np.inf)]
            columns += [values.max(axis=1, where=there, initial=-np.inf)]
        n_outputs = np.maximum(layout.outputs(batch).sum(axis=(1, 2)), 1)
        return np.column_stack([*columns, np.isnan(batch.values).sum(axis=(1, 2)) / n_outputs])

    def _rows_kept(self, array: NamedArray) -> int:
        """Count the rows of an input that is kept as it is, or return 0."""
        n_rows = array.first_axis(self.layout.max_rows) * array.rows_per_step
        varies = array.length == "random" or (array.length == "size" and self.layout.sized)
        return 0 if varies or n_rows * array.part.width > _MAX_INPUTS_AS_THEY_ARE else n_rows
