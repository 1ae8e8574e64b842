"""Planning a study with no data: what each parameter can learn, and from how many observations."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fastmeta._inference.errors import IdentifiabilityWarning, warn
from fastmeta._inference.knowledge import ErrorCurve, Knowledge
from fastmeta._inference.tables import Table, Tabular
from fastmeta._kernels.compile import Array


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


def name_carriers(knowledge: Knowledge, labels: list[str]) -> tuple[dict[str, float], ...]:
    """Label each parameter's carriers. A statistic and its square count as one."""
    named: list[dict[str, float]] = [{} for _ in knowledge.carriers]
    for shares, carriers, gains in zip(named, knowledge.carriers, knowledge.gains, strict=True):
        for index, gain in zip(carriers[carriers >= 0], gains.tolist(), strict=False):
            shares[labels[index]] = shares.get(labels[index], 0) + gain
    return tuple(named)


def warn_if_unidentified(knowledge: Knowledge, names: tuple[str, ...]) -> None:
    """Name the parameters that the data cannot identify."""
    alone, together = (
        ", ".join(np.array(names)[flags])
        for flags in (knowledge.unidentified, knowledge.confounded)
    )
    causes = [f"they tell almost nothing about {alone}, whose estimate will be the prior"] * bool(
        alone
    )
    causes += [f"the mean learns only a combination of {together}"] * bool(together)
    if causes:
        warn(
            f"The data cannot identify every parameter: {', and '.join(causes)}. Other statistics, "
            "longer data or more simulations may help; see Estimator.report().",
            IdentifiabilityWarning,
        )


def smallest_size(curve: ErrorCurve, names: tuple[str, ...], rmse: Mapping[str, float]) -> int:
    """Find the shortest length at which every target is met."""
    if not isinstance(rmse, Mapping) or not rmse:
        raise TypeError(
            f'rmse must map names to targets, such as {{"{names[0]}": 0.1}}, not {rmse!r}.'
        )
    sizes: list[float] = []
    for name, target in rmse.items():
        if name not in names:
            raise ValueError(f"rmse names {name!r}, but the parameters are {list(names)}.")
        if not isinstance(target, numbers.Real) or not float(target) > 0:
            raise ValueError(f"The target for {name} must be a positive number, not {target!r}.")
        errors = curve.rmse[:, names.index(name)]
        if errors[-1] > target:
            longest = curve.sizes[-1]
            raise ValueError(
                f"The model's range of sizes cannot reach an RMSE of {target:g} for {name}: at its "
                f"largest, {longest:,.0f}, the RMSE is {errors[-1]:.3g}. At the usual rate of 1/√n "
                f"it would take about {longest * (errors[-1] / target) ** 2:,.0f}. Train with a "
                "larger size to find out."
            )
        sizes.append(
            np.exp(np.interp(-np.log(target), -np.log(errors), np.log(curve.sizes)))
            if errors[0] > target
            else curve.sizes[0]
        )
    return math.ceil(max(sizes) - 1e-6)
