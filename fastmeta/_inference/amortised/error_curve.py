"""The error against the length of the data, and the length that a study needs."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fastmeta._typing import Array

_N_SIZES = 33


@dataclass(frozen=True)
class ErrorCurve:
    """Each parameter's RMSE against the length of the data."""

    sizes: Array  # (m,), rising
    rmse: Array  # (m, p), never rising

    @classmethod
    def fit(cls, log_lengths: Array | None, errors: Array, low: int, high: int) -> "ErrorCurve":
        """Smooth ``(n, p)`` errors at ``(n,)`` lengths. RMSE is near a power law, so use logs."""
        if log_lengths is None:
            return cls(np.array([float(low)]), np.sqrt(np.mean(errors**2, axis=0, keepdims=True)))
        groups = np.array_split(
            log_lengths.argsort(kind="stable"), min(24, max(2, len(errors) // 50))
        )
        centres = np.array([log_lengths[group].mean() for group in groups])
        log_rmse = np.log([np.mean(errors[group] ** 2, axis=0) + 1e-300 for group in groups]) / 2
        degree = min(int(np.log(high / low)), 3, len(set(centres.round(6))) - 2)
        grid = np.geomspace(low, high, _N_SIZES)
        design = (
            np.vander(x - centres.mean(), max(degree, 1) + 1) for x in (centres, np.log(grid))
        )
        coef = np.linalg.lstsq(next(design), log_rmse)[0]
        return cls(grid, np.maximum.accumulate(np.exp(next(design) @ coef)[::-1])[::-1].copy())

    def smallest_size(self, names: tuple[str, ...], rmse: Mapping[str, float]) -> int:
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
                raise ValueError(
                    f"The target for {name} must be a positive number, not {target!r}."
                )
            errors = self.rmse[:, names.index(name)]
            if errors[-1] > target:
                longest = self.sizes[-1]
                needed = longest * (errors[-1] / target) ** 2
                raise ValueError(
                    f"The model's range of sizes cannot reach an RMSE of {target:g} for {name}: at "
                    f"its largest, {longest:,.0f}, the RMSE is {errors[-1]:.3g}. At the usual rate "
                    f"of 1/√n it would take about {needed:,.0f}. Train with a larger size to check."
                )
            sizes.append(
                np.exp(np.interp(-np.log(target), -np.log(errors), np.log(self.sizes)))
                if errors[0] > target
                else self.sizes[0]
            )
        return math.ceil(max(sizes) - 1e-6)
