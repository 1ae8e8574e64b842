"""Dropping failed simulations, and reporting them."""

from dataclasses import dataclass

import numpy as np

from fastmeta._inference.errors import SimulationWarning, warn
from fastmeta._kernels.compile import Array

_MAX_FAILED_SHARE = 0.95


@dataclass(frozen=True)
class Simulations:
    """The simulations that succeeded, and what is known of the others."""

    theta: Array  # (n, p)
    statistics: Array  # (n, d)
    n_failed: int
    example: str = ""

    @classmethod
    def of_finite(cls, theta: Array, statistics: Array, first_error: str = "") -> "Simulations":
        """Drop the rows whose statistics are not finite. Raise if that is nearly all of them."""
        good = np.isfinite(statistics).all(axis=1)
        n_failed = int((~good).sum())
        if n_failed == 0:
            return cls(theta, np.require(statistics, requirements=["C", "W"]), 0)
        example = f", such as at theta={theta[~good][0].tolist()}"
        example += f" (the first error was {first_error})" * bool(first_error)
        if n_failed >= _MAX_FAILED_SHARE * len(theta):
            raise ValueError(
                f"Nearly all simulations failed: {_count(n_failed, len(theta), example)}. "
                "Check the model and the prior."
            )
        return cls(theta[good], statistics[good], n_failed, example)

    def joined(self, other: "Simulations") -> "Simulations":
        """Pool with more simulations from the same distribution."""
        return Simulations(
            np.concatenate([self.theta, other.theta]),
            np.concatenate([self.statistics, other.statistics]),
            self.n_failed + other.n_failed,
            self.example or other.example,
        )

    def reported(self) -> "Simulations":
        """Warn about the failures, and pass the simulations on."""
        warn_of_failures(self.n_failed, self.n_failed + len(self.theta), self.example)
        return self


def warn_of_failures(n_failed: int, n_total: int, example: str) -> None:
    """Say how many simulations were dropped, if any were."""
    if n_failed:
        warn(
            f"{_count(n_failed, n_total, example)}. They were dropped, so estimates assume that a "
            "simulation succeeds.",
            SimulationWarning,
        )


def _count(n_failed: int, n_total: int, example: str) -> str:
    return f"{n_failed:,} of {n_total:,} simulations gave NaN or inf or raised{example}"
