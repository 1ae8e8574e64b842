"""What a joint density can model of a data set: a few numbers whole, or predictions of θ."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from fastmeta._inference.campaign.families import FixedStatistics, is_built_in
from fastmeta._inference.campaign.neighbourhood import Neighbourhood
from fastmeta._inference.summaries.candidates import few_that_matter, needs_no_summary
from fastmeta._inference.summaries.near import Near
from fastmeta._typing import Array

WHOLE, PREDICTIONS, SLOPES = "whole", "predictions", "slopes"
_RAW = "the raw values"
_ROWS_FOR_SCREENING, _MAX_SCREENED = 3000, 400
# With more simulations, the regression at each position finds all that is linear in raw values.
_FEW_ROWS = 2500


class Option(NamedTuple):
    """Numbers to model, which are zero for the observed data."""

    name: str  # As the printed result says it.
    table: Array  # (n, d)


class JointOptions(NamedTuple):
    """The options in a neighbourhood, whose fixed statistics are ``fixed``."""

    near: Neighbourhood
    statistics: FixedStatistics
    fixed: Near

    def whole(self, rng: Generator) -> Option | None:
        """Take the raw values, or statistics that are not a family's, if few of them matter."""
        bank, as_values = self.near.bank, self.near.has_many_values
        rows = np.flatnonzero(bank._succeeded & (bank._has_values | (not as_values)))
        rows = rows[:_ROWS_FOR_SCREENING]
        if as_values:
            if len(observed := bank._observed_values) > _MAX_SCREENED:
                return None
            own = self.fixed._replace(values=bank._values(self.near.rows), observed=observed)
            if (np.isnan(own.values) != np.isnan(observed)).any():
                return None
            name, others = _RAW, bank._values(rows)
        elif is_built_in(self.statistics.best):
            return None
        else:
            name, own, others = self._name, self.fixed, self.statistics.table(bank, rows)[:-1]
        few = few_that_matter(own, (others, self.near.every_point[rows]))
        return few and Option(name, few.whole(rng))

    def predictions(self, rng: Generator, *, is_needed: bool) -> Option | None:
        """Regress θ on the fixed statistics, if that is needed or would shorten them."""
        used = self.fixed.varying() if is_needed else self._beside_the_values
        if not is_needed and needs_no_summary(len(used.observed), used.points.shape[1]):
            return None
        return Option(self._name, used.predictions(rng, is_built_in(self.statistics.best)))

    def with_slopes(self, slopes: Array, rng: Generator) -> Option:
        """Regress θ on the `slopes_of` the values' likelihood too."""
        used, name = self._beside_the_values, "the slopes of the values' likelihood"
        table = np.hstack([slopes, np.vstack([used.values, used.observed])])
        predictions = used.with_table(table).varying().predictions(rng, curved=True)
        return Option(f"{name} with {self._name}" if len(used.observed) else name, predictions)

    @property
    def _name(self) -> str:
        name = self.statistics.best.name
        return _RAW if name in ("raw", "targets") else f"the statistics ({name})"

    @property
    def _beside_the_values(self) -> Near:
        """The fixed statistics that are worth a regression where the values are modelled too."""
        used = self.fixed.varying()
        if not self.near.has_many_values:
            return used
        may_add = is_built_in(self.statistics.best) or len(used.values) < _FEW_ROWS
        return used.reproduced() if may_add else used.columns(np.empty(0, int))
