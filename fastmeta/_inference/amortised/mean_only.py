"""The result of Zelinka's linear map for data of a length that it was not trained on."""

from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from fastmeta._base.errors import ShapeError
from fastmeta._inference.posterior.posterior import Posterior
from fastmeta._typing import Array


@dataclass(frozen=True)
class MeanOnly(Posterior):
    """The map serves any length. Its errors were measured at the model's, so no spread is known."""

    inner: Posterior
    length: int
    refusal: str

    def __len__(self) -> int:
        return len(self.inner)

    @property
    def mean(self) -> Array:
        """Of shape (n, p)."""
        return self.inner.mean

    @property
    def multimodal(self) -> Array:
        """Of shape (n, p), and all false."""
        return np.zeros(self.mean.shape, bool)

    def take(self, rows: Array | slice) -> "MeanOnly":
        """Select data sets."""
        return replace(self, inner=self.inner.take(rows))

    def refuse(self, *arguments: Any) -> NoReturn:
        """Say how to get a posterior."""
        raise ShapeError(f"This estimate has only its mean. {self.refusal}")

    sample = log_prob = _equally_likely = refuse  # type: ignore[assignment]
    support = property(refuse)


def other_length_of(posterior: Posterior) -> int:
    """Return the length for which a posterior has only its mean, or 0."""
    return posterior.length if isinstance(posterior, MeanOnly) else 0
