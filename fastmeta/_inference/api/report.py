"""What data can tell about each parameter."""

from dataclasses import dataclass

from fastmeta._base.tables import Table, Tabular
from fastmeta._typing import Array


@dataclass(frozen=True, eq=False, repr=False)
class Report(Tabular):
    """The result of `Estimator.report`. It prints as a table.

    Attributes
    ----------
    names : tuple of str
        The parameters' names.
    explained : ndarray of shape (p,)
        The share of each prior's variance that a data set removes, on average. A prior that spans
        decades is measured on a logarithmic scale.
    identified : ndarray of bool, of shape (p,)
        False where the data tell almost nothing, or tell only a combination with other parameters.
    carriers : tuple of dict
        For each parameter, up to three statistics, with the share of the estimate's variance
        that each adds to those before it.
    statistics : str
        The statistics in use.
    comparison : dict
        The pilot error of each family that ``"auto"`` tried, in prior sds.
    """

    names: tuple[str, ...]
    explained: Array
    identified: Array
    carriers: tuple[dict[str, float], ...]
    statistics: str
    comparison: dict[str, float]

    def _table(self) -> Table:
        rows = [
            [
                name,
                f"{explained:.1%}",
                "no" if not identified else "yes" if explained > 0.02 else "up to sign",
                ", ".join(f"{label} ({gain:.0%})" for label, gain in carriers.items()),
            ]
            for name, explained, identified, carriers in zip(
                self.names, self.explained, self.identified, self.carriers, strict=True
            )
        ]
        tried = ", ".join(f"{name} {error:.3f}" for name, error in self.comparison.items())
        note = f"statistics: {self.statistics}" + f"; pilot errors: {tried}" * bool(tried)
        return Table(
            ["parameter", "explained", "identified", "carried by"], rows, note, text_last=True
        )
