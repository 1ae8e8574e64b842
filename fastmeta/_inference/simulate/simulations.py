"""Finished simulations: dropping those that failed, and reporting them."""

from dataclasses import dataclass

import numpy as np

from fastmeta._base.errors import SimulationWarning, warn
from fastmeta._typing import Array

_MAX_FAILED_SHARE = 0.95  # Past this, a fault in the model is likelier than a hard prior.


@dataclass(frozen=True)
class Simulations:
    """The simulations that succeeded, and what is known of the others."""

    theta: Array  # (n, p)
    statistics: Array  # (n, d)
    n_failed: int = 0
    example: str = ""

    @classmethod
    def of_finite(cls, theta: Array, statistics: Array, first_error: str = "") -> "Simulations":
        """Drop the rows whose statistics are not finite. Raise if that is nearly all of them."""
        good = np.asarray(np.isfinite(statistics).all(axis=1))
        n_failed = int((~good).sum())
        if n_failed == 0:
            return cls(theta, np.require(statistics, requirements=["C", "W"]))
        example = describe_failure(theta[~good][0], first_error)
        if n_failed >= _MAX_FAILED_SHARE * len(theta):
            raise ValueError(
                f"Nearly all simulations failed: {_count(n_failed, len(theta), example)}. "
                "Check the model and the prior."
            )
        return cls(theta[good], statistics[good], n_failed, example)

    def __getitem__(self, rows: Array | slice) -> "Simulations":
        return Simulations(self.theta[rows], self.statistics[rows])

    def reported(self) -> "Simulations":
        """Warn about the failures, and pass the simulations on."""
        warn_of_failures(self.n_failed, self.n_failed + len(self.theta), self.example)
        return self


def describe_failure(theta: Array, first_error: str) -> str:
    """Write an example for the end of a sentence."""
    error = f" (the first error was {first_error})" if first_error else ""
    return f", such as at theta={theta.tolist()}{error}"


def warn_of_failures(n_failed: int, n_total: int, example: str) -> None:
    """Say how many simulations were dropped, if any were."""
    if n_failed:
        warn(
            f"{_count(n_failed, n_total, example)}. They were dropped, so estimates assume that a "
            'simulation succeeds. If NaN is data, such as a time-out, pass missing="simulated".',
            SimulationWarning,
        )


def _count(n_failed: int, n_total: int, example: str) -> str:
    return f"{n_failed:,} of {n_total:,} simulations gave NaN or inf or raised{example}"
