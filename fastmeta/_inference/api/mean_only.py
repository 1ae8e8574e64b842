"""The result of Zelinka's linear map for data of a length that it was not trained on."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from fastmeta._base.errors import ShapeError
from fastmeta._base.tables import Table
from fastmeta._inference.api.estimate import Estimate
from fastmeta._inference.model.prior import PriorSpec
from fastmeta._inference.posterior.posterior import Conditional
from fastmeta._typing import Array

_DATASETS_SHOWN = 5


@dataclass(frozen=True)
class MeanOnly:
    """The map serves any length. Its errors were measured at the model's, so no spread is known."""

    inner: Conditional
    refusal: str

    @property
    def mean(self) -> Array:
        """Of shape (n, p)."""
        return self.inner.mean

    @property
    def multimodal(self) -> Array:
        """Of shape (n, p), and all false."""
        return np.zeros(self.mean.shape, bool)

    @property
    def sd(self) -> Array:
        """Refuse."""
        self.refuse()

    def take(self, rows: Array | slice) -> "MeanOnly":
        """Select data sets."""
        return MeanOnly(self.inner.take(rows), self.refusal)

    def refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        """Say how to get a posterior."""
        raise ShapeError(f"This estimate has only its mean. {self.refusal}")

    quantile = sample = log_prob = refuse


@dataclass(frozen=True, eq=False, repr=False)
class PointEstimate(Estimate):
    """An `Estimate` that shows its mean, and refuses all that needs a spread."""

    _conditional: MeanOnly

    def with_prior(self, prior: PriorSpec) -> NoReturn:
        """Refuse."""
        self._conditional.refuse()

    def _warned(self) -> "PointEstimate":
        return self

    def _table(self) -> Table:
        means = self._conditional.mean
        rows = [
            [f"[{key}] {name}" if self._many else name, f"{mean:.4g}"]
            for key, own in zip(
                self.keys or range(len(means)), means[:_DATASETS_SHOWN], strict=False
            )
            for name, mean in zip(self.names, own, strict=True)
        ]
        notes = ["no sd, since the estimator was not trained on data of this length"]
        if self.converged is not None:
            notes.append("converged" if self.converged else "not converged")
        return Table(["parameter", "mean"], rows, "; ".join(notes))
