"""Filling the gaps in raw values with what the others suggest, so that a regression is smooth.

The values, with heavy tails tamed, are taken as Gaussian. If that is wrong the estimate
is less sharp, but no less calibrated: simulations and data are filled alike.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmeta._inference.data.stack import Batch
from fastmeta._inference.summaries.fixed.factors import N_MAIN, Factors
from fastmeta._inference.summaries.fixed.gapped import GappedValues
from fastmeta._inference.summaries.fixed.kinds import Joined, Statistics
from fastmeta._inference.summaries.normal_scores import Scores
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_N_CONDITIONS = 2  # Of the main factors. Each is one more dimension for the cells to divide.
_MAX_ROWS = 3000  # Each row has a linear system of its own, so this bounds time and memory.
_LEAST_ROWS = 50  # Fewer show too little of a covariance, and the gaps are only marked.
_MAX_KURTOSIS = 25  # A Gaussian has 3. Far above that, a few extremes would set the covariance.


@dataclass(frozen=True)
class Imputed:
    """The scores of k values with their gaps filled, and then the marks of the gaps.

    Gaps at random tell nothing of θ, and only cost precision. A few numbers then replace the marks:
    the share missing, and the log variances that are left of the main factors.
    """

    inner: Statistics
    scores: Scores
    factors: Factors

    @classmethod
    def fit(cls, inner: Statistics, table: Array) -> "Imputed":
        """Learn from ``(n, 2k)`` statistics."""
        values, marks = np.hsplit(table[:_MAX_ROWS], 2)
        values, gaps, rng = values.copy(), marks == 1, np.random.default_rng(0)
        for column, hidden in zip(values.T, gaps.T, strict=True):
            if not hidden.all():
                column[hidden] = rng.choice(column[~hidden], hidden.sum())
        scores = _scores_of(values)
        return cls(inner, scores, Factors.fit(scores.clipped(values), gaps, rng))

    @property
    def name(self) -> str:
        """What to call it."""
        return self.inner.name

    @property
    def names(self) -> list[str]:
        """What to call each of its numbers."""
        if self._keeps_marks:
            return self.inner.names
        doubts = (f"doubt of factor {i + 1}" for i in range(N_MAIN))
        return [*self.inner.names[: len(self.factors.mean)], "share missing", *doubts]

    @property
    def conditions(self) -> range:
        """The places of the doubts, with which an estimate should lean on the prior."""
        first = self.width - N_MAIN
        return range(0) if self._keeps_marks else range(first, first + _N_CONDITIONS)

    @property
    def _keeps_marks(self) -> bool:
        values = _gapped_values(self.inner)
        return not (values and values.layout.missing.share) or len(self.factors.mean) <= N_MAIN + 1

    @property
    def width(self) -> int:
        """The number of statistics."""
        return len(self.names)

    def __call__(self, batch: Batch, *watch: Any) -> Array:
        """Flatten each data set, and fill it."""
        return self.fill(self.inner(batch))

    def fill(self, table: Array) -> Array:
        """Fill ``(n, 2k)`` statistics."""
        values, marks = np.hsplit(table, 2)
        scores, gaps = self.scores(np.ascontiguousarray(values)), marks == 1
        with one_blas_thread():
            filled, doubts = self.factors.fill(self.scores.clip(scores), gaps)
        rest = [marks] if self._keeps_marks else [marks.mean(axis=1), np.log(doubts)]
        return np.column_stack([np.where(gaps, filled, scores), *rest])


def _scores_of(values: Array) -> Scores:
    """Only standardise, which keeps the points of a curve linear in one another, if tails allow."""
    scores, centred = Scores.fit(values), values - values.mean(axis=0)
    with np.errstate(all="ignore"):
        sd = centred.std(axis=0)[:, None]
        kurtosis = np.square(np.square(centred / sd.T)).mean(axis=0)
    if scores.widths.any() or not (kurtosis < _MAX_KURTOSIS).all():
        return scores
    plain = (scores.knots - values.mean(axis=0)[:, None]) / sd
    return replace(scores, scores=plain, slopes=np.tile(1 / sd, 2))


def with_imputation(statistics: Statistics, table: Array) -> tuple[Statistics, Array]:
    """Have all raw values with gaps filled, as ``(n, d)`` simulations suggest. Fill those too."""
    members = list(statistics.members if isinstance(statistics, Joined) else [statistics])
    good = np.isfinite(table).all(axis=1)
    if not any(map(_gapped_values, members)) or good.sum() < _LEAST_ROWS:
        return statistics, table
    tables = np.hsplit(table, np.cumsum([member.width for member in members])[:-1])
    for i, (member, own) in enumerate(zip(members, tables, strict=True)):
        if _gapped_values(member):
            with one_blas_thread():
                members[i] = imputed = Imputed.fit(member, own[good])
            tables[i] = np.full((len(own), imputed.width), np.nan)
            for rows in np.array_split(np.flatnonzero(good), len(own) // _MAX_ROWS + 1):
                tables[i][rows] = imputed.fill(own[rows])
    joined = Joined(tuple(members)) if isinstance(statistics, Joined) else members[0]
    return joined, np.hstack(tables)


def _gapped_values(member: Statistics) -> GappedValues | None:
    """Return the raw values in a member, if their gaps vary."""
    own = member if isinstance(member, GappedValues) else getattr(member, "inner", None)
    return own if isinstance(own, GappedValues) and not own.layout.missing.places else None
