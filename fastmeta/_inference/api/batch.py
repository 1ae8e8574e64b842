"""Parameters that a campaign hands out."""

from dataclasses import dataclass
from typing import Any

from fastmeta._extras import import_extra
from fastmeta._typing import Array


@dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """Runs to make elsewhere. Its length is their number, so an empty one is false.

    Attributes
    ----------
    names : tuple of str
        The parameters' names.
    ids : ndarray of shape (n,)
        Whole numbers, by which to `Campaign.tell` the results.
    seeds : ndarray of shape (n,)
        A seed for each run's random numbers: distinct, positive and under 2³¹.
    theta : ndarray of shape (n, p)
        The parameters.
    """

    names: tuple[str, ...]
    ids: Array
    seeds: Array
    theta: Array

    def to_frame(self) -> Any:
        """Lay it out as a table. It needs the ``pandas`` extra.

        Returns
        -------
        pandas.DataFrame
            With the columns ``id`` and ``seed``, and one for each parameter. Its index has the ids.
        """
        if clashes := {"id", "seed"} & set(self.names):
            raise ValueError(f"A parameter is named {clashes.pop()!r}, as a column is. Rename it.")
        columns = {"id": self.ids, "seed": self.seeds} | dict(
            zip(self.names, self.theta.T, strict=True)
        )
        return import_extra("pandas", "pandas").DataFrame(columns, index=self.ids)

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"A batch of {len(self):,} runs of {', '.join(self.names)}"
