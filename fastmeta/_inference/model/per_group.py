"""A parameter that has its own value in each group."""

from dataclasses import dataclass
from typing import Any

from fastmeta._inference.model.vector import Vector


@dataclass(frozen=True, eq=False)
class PerGroup:
    """A parameter that has its own value in each group, such as each subject of a study.

    The simulator makes one group, so ``theta`` has one value for it. `fit` takes the data of all
    the groups, and gives a value for each, named as in ``drift[s01]``.

    Parameters
    ----------
    prior : tuple, distribution or function
        As for one parameter of a `Model`. Usually it is a function of parameters that all the
        groups share, and it may take others of the same group too.
    """

    prior: Any

    def __post_init__(self) -> None:
        if isinstance(self.prior, PerGroup | Vector):
            raise TypeError(
                f"PerGroup takes the prior of one value, not a {type(self.prior).__name__}. Give "
                "each of a group's parameters a PerGroup of its own."
            )
