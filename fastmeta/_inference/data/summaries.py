"""The statistics of data sets, with the conditions under which they were made."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fastmeta._kernels.compile import Array

LOG_LENGTH = "log length"


@dataclass(frozen=True)
class Summaries:
    """A row for each data set.

    A condition is known rather than random, as the length of a data set is. The regressions take
    it as one more statistic, so it has a column, which is found by its name.
    """

    values: Array  # (n, d)
    conditions: Mapping[str, int]
    other_length: int = 0  # That of a data set among them, if the estimator was not trained on it.

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Array | slice) -> "Summaries":
        return Summaries(self.values[rows], self.conditions)

    @property
    def log_lengths(self) -> Array | None:
        """The data sets' ``(n,)`` log lengths, or None if the model has only one length."""
        return (
            self.values[:, self.conditions[LOG_LENGTH]] if LOG_LENGTH in self.conditions else None
        )

    @property
    def lengths(self) -> Array | None:
        """Their ``(n,)`` lengths, or None."""
        logs = self.log_lengths
        return None if logs is None else np.exp(logs).round().astype(int)
