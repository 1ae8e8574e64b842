"""The paper's statistics: sample moments of the inputs and the targets."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.stack import Batch
from fastmeta._kernels.regression.quadratic import count_terms
from fastmeta._kernels.simulation.sample_moments import batch_moments
from fastmeta._typing import Array


@dataclass(frozen=True)
class MomentStatistics:
    """The means of t, t·T(x) and T(x), and of each column's powers up to the fourth.

    Equation 5 is the first-degree part of mean(t·T(x)). A data set with no inputs is all x.
    """

    n_inputs: int
    n_targets: int
    products: bool = True  # If not, T(x) is x.
    name = "moments"

    @classmethod
    def of(cls, layout: Layout, max_width: int) -> "MomentStatistics":
        """Fit a layout. A supervised model too wide for the products gets equation 5."""
        if layout.n_inputs == 0:
            return cls(layout.width, 0)
        shape = layout.n_input_columns, layout.parts[-1].width
        return cls(*shape, products=cls(*shape).width <= max_width)

    @property
    def width(self) -> int:
        """The number of statistics."""
        n_powers = 3 * self.n_targets + 2 * self.n_inputs * self.products
        return self.n_targets * (1 + self._n_terms) + self._n_terms + n_powers

    @property
    def names(self) -> list[str]:
        """What to call each, such as ``mean t0·x1``."""
        labels = [f"x{i}" for i in range(self.n_inputs)] + [f"t{i}" for i in range(self.n_targets)]
        terms = _factors(self.n_inputs, self.n_targets, self.products)
        return ["mean " + "·".join(labels[i] for i in term) for term in terms]

    @property
    def degrees(self) -> tuple[int, ...]:
        """How many leading statistics hold t·[1, x], and how many t·[1, T(x)]."""
        if self.n_targets == 0:
            return ()
        return self.n_targets * (1 + self.n_inputs), self.n_targets * (1 + self._n_terms)

    @property
    def _n_terms(self) -> int:
        return count_terms(self.n_inputs, "unique" if self.products else "none")

    def __call__(self, batch: Batch, *watch: Any) -> Array:
        """Return ``(n, width)`` moments, each over its own data set's length."""
        values = np.require(batch.values, requirements=["C", "W"])
        halves = _halves(self.n_inputs, self.n_targets, self.products)
        return batch_moments(values, batch.lengths, *halves)


@functools.lru_cache(maxsize=16)
def _halves(n_inputs: int, n_targets: int, products: bool) -> tuple[Array, Array]:
    """Write each statistic as a product of two: of columns, of ones or of pairs of columns."""
    width = n_inputs + n_targets
    pairs: dict[tuple[int, ...], int] = {}

    def place(half: tuple[int, ...]) -> int:
        if len(half) == 2:
            return pairs.setdefault(half, width + 1 + len(pairs))
        return half[0] if half else width

    halves = [
        (place(term[: len(term) // 2]), place(term[len(term) // 2 :]))
        for term in _factors(n_inputs, n_targets, products)
    ]
    return np.array(list(pairs), np.int64).reshape(-1, 2), np.array(halves, np.int64)


def _factors(n_inputs: int, n_targets: int, products: bool) -> list[tuple[int, ...]]:
    """List the columns of ``[x, t]`` whose product is each statistic, lowest degree in x first."""
    width = n_inputs + n_targets
    x, t = ([(i,) for i in columns] for columns in (range(n_inputs), range(n_inputs, width)))
    pairs = list(itertools.combinations_with_replacement(range(n_inputs), 2)) if products else []
    terms: list[tuple[int, ...]] = [*t]
    terms += [target + term for part in (x, pairs) for target in t for term in part]
    terms += [*x, *pairs]
    terms += [target * power for target in t for power in (2, 3, 4)]
    terms += [column * power for column in x for power in (3, 4) if products]
    return terms
