"""The density of a summary from too few simulations for a net.

Each statistic's mean is a sparse regression, with a Gaussian process where that helps. Every choice
is judged by leaving each simulation out in turn, and the spread includes the mean's uncertainty.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import SeedSequence
from scipy.special import gammaln

from fastmeta._inference.density.columns import evidence_for
from fastmeta._inference.density.features import Features
from fastmeta._inference.density.gaussian_process import GaussianProcess
from fastmeta._inference.density.linear_base import fit_base
from fastmeta._inference.density.of_summaries import Training
from fastmeta._typing import Array

MAX_ROWS = 400  # With more, nets do as well in far less time.
_CLEARLY = 1.5  # Standard errors of a gain.
_DEGREES_OF_FREEDOM = 1000.0, 10.0, 4.0, 2.0
_REACH = 1.5  # Times the largest residual.
_MAX_SMOOTHED = 4  # In more dimensions, a few residuals show no shape beyond their tails.
_SHARE_OF_BUMPS, _WIDTHS_OF_BUMPS = 0.85, (0.3, 0.5, 0.8)


class ResidualLaw(NamedTuple):
    """Student's law, mixed with a normal bump at each of k residuals if there are any."""

    dof: float
    scale: float
    reach: float  # Past this distance its tail falls as a normal one, since nothing was seen there.
    centres: Array  # (k, d)
    widths: Array  # (k,)

    @classmethod
    def fit(cls, residuals: Array) -> "ResidualLaw":
        """Take the plainest law that no other clearly beats on ``(n, d)`` white residuals."""
        (n, d), squares = residuals.shape, np.square(residuals).sum(axis=1)
        laws = []
        for dof in _DEGREES_OF_FREEDOM:
            variance = 1.0
            for _ in range(20):  # Steps of EM.
                variance = np.mean(squares * (dof + d) / (dof + squares / variance)) / d + 1e-12
            laws.append(
                cls(dof, variance**0.5, _REACH * squares.max() ** 0.5, residuals[:0], np.empty(0))
            )
        best = _plainest(laws, [law(residuals) for law in laws])
        if d > _MAX_SMOOTHED:
            return best
        gaps = np.sort(np.linalg.norm(residuals[:, None] - residuals, axis=2))
        spacing = gaps[:, int(np.sqrt(n))] + 1e-9
        laws = [
            best,
            *(best._replace(centres=residuals, widths=x * spacing) for x in _WIDTHS_OF_BUMPS),
        ]
        return _plainest(laws, [law(residuals, np.arange(n)) for law in laws])

    def __call__(self, residuals: Array, left_out: Array | None = None) -> Array:
        """Return ``(n,)`` log densities, each without one bump if ``left_out`` names them."""
        d, squares = residuals.shape[1], np.square(residuals).sum(axis=1)
        logs = -(self.dof + d) / 2 * np.log1p(squares / self.scale**2 / self.dof)
        logs += gammaln((self.dof + d) / 2) - gammaln(self.dof / 2)
        logs -= d / 2 * np.log(np.pi * self.dof * self.scale**2)
        logs -= np.square(3 * np.maximum(np.sqrt(squares) / self.reach - 1, 0)) / 2
        if not len(self.centres):
            return logs
        gaps = (
            squares[:, None] - 2 * residuals @ self.centres.T + np.square(self.centres).sum(axis=1)
        )
        bumps = np.exp(-(gaps / (2 * self.widths**2)).clip(0, 200)) / (
            2 * np.pi * self.widths**2
        ) ** (d / 2)
        if left_out is not None:
            bumps[np.arange(len(bumps)), left_out] = 0
        of_bumps = np.where(logs > -100, np.log(_SHARE_OF_BUMPS * bumps.mean(axis=1)), -np.inf)
        return np.logaddexp(of_bumps, np.log1p(-_SHARE_OF_BUMPS) + logs)


@dataclass(frozen=True)
class ProcessLikelihood:
    """The likelihood of d statistics, which are zero for the observed data."""

    features: Features
    pairs: Array  # (f, 2)
    coef: Array  # (f, d): they give the observed data's residuals from the regressions
    points: Array  # (n, q), warped
    residuals: Array  # (n, d), of the simulations
    kernels: Array  # (d, q + 1): the lengths and the nugget of each process, or zeros for none
    scales: Array  # (d,)
    whitener: Array  # (d, d)
    law: ResidualLaw
    trust: float = 1.0

    @functools.cached_property
    def processes(self) -> dict[int, GaussianProcess]:
        """Those of the statistics that have one."""
        return {
            j: GaussianProcess.with_kernel(self.points, self.residuals[:, [j]], own[:-1], own[-1])
            for j, own in enumerate(self.kernels)
            if own.all()
        }

    def __call__(self, points: Array) -> Array:
        """Return the log likelihood of ``(n, q)`` points, up to a constant."""
        columns, warped = self.features(points)[0], self.features.warp(points)
        errors = (columns[:, self.pairs[:, 0]] * columns[:, self.pairs[:, 1]]) @ self.coef
        sds = np.ones(errors.shape)
        for j, process in self.processes.items():
            means, sds[:, j] = process(warped)
            errors[:, j] -= means[:, 0]
        logs = self.log_density(errors.clip(-1e50, 1e50), sds)
        logs += self.features.log_chance_of_categories(points)
        return self.trust * np.nan_to_num(logs, nan=-1e200, neginf=-1e200)

    def log_density(self, errors: Array, sds: Array, left_out: Array | None = None) -> Array:
        """Score ``(n, d)`` errors of the means, given the sds that the processes claim."""
        return self.law(errors / sds / self.scales @ self.whitener, left_out) - np.log(sds).sum(
            axis=1
        )


class GaussianWithProcesses(NamedTuple):
    """A `Density`. Its arrays are ``(n, d)``, and leave each row's own simulation out."""

    likelihood: ProcessLikelihood
    values: Array
    means: Array
    sds: Array

    @property
    def allows_for_its_error(self) -> bool:
        """Its spread is that of errors left out of the fit."""
        return True

    def log_densities(self, rows: Array, at: Array) -> Array:
        """Score the statistics of some simulations at the θ of as many others."""
        return self.likelihood.log_density(self.values[rows] - self.means[at], self.sds[at], rows)

    def finished(self, seed: SeedSequence) -> ProcessLikelihood:
        """Return the likelihood as it is."""
        return self.likelihood


def fit_processes(points: Array, values: Array, training: Training) -> GaussianWithProcesses | None:
    """Fit ``(n, d)`` statistics, less the observed ones, unless there are many rows."""
    (n, d), features = values.shape, training.features
    if n > MAX_ROWS or not d:
        return None
    columns, (pairs, n_linear), warped = (
        features(points)[0],
        features.pairs(),
        features.warp(points),
    )
    terms = columns[:, pairs[:, 0]] * columns[:, pairs[:, 1]]
    coef, kernels = np.zeros((len(pairs), d)), np.zeros((d, points.shape[1] + 1))
    residuals, errors, sds = np.empty((n, d)), np.empty((n, d)), np.ones((n, d))
    for j, column in enumerate(values.T):
        residuals[:, [j]], coef[:, [j]] = fit_base(terms, n_linear, column[:, None])
        basis = np.linalg.qr(terms[:, (coef[:, j] != 0) | ~pairs.any(axis=1)]).Q
        kept = np.maximum(1 - np.square(basis).sum(axis=1), 0.1)
        errors[:, j] = residuals[:, j] / kept
        process = GaussianProcess.fit(warped, residuals[:, [j]])
        own, spread = process.left_out()
        own = own[:, 0] / kept
        if _gains_clearly(_log_normal(own, spread), _log_normal(errors[:, j], sds[:, j])):
            errors[:, j], sds[:, j], kernels[j] = own, spread, [*process.lengths, process.nugget]

    scales = np.sqrt(np.mean(np.square(errors / sds), axis=0)) + 1e-100
    standard = errors / sds / scales
    whitener = np.linalg.lstsq(
        standard - standard.mean(axis=0), fit_base(np.ones((n, 1)), 1, standard)[0]
    )[0]
    used, law = coef.any(axis=1), ResidualLaw.fit(standard @ whitener)
    likelihood = ProcessLikelihood(
        features, pairs[used], coef[used], warped, residuals, kernels, scales, whitener, law
    )
    scaled = residuals - terms @ coef
    return GaussianWithProcesses(likelihood, scaled, scaled - errors, sds)


def _log_normal(errors: Array, sds: Array) -> Array:
    """Score errors at the multiple of their sds that suits them best."""
    sds = sds * np.sqrt(np.mean(np.square(errors / sds))) + 1e-100
    return -np.square(errors / sds) / 2 - np.log(sds)


def _gains_clearly(logs: Array, plain: Array) -> bool:
    return evidence_for(logs - plain) > _CLEARLY


def _plainest(laws: list[ResidualLaw], logs: list[Array]) -> ResidualLaw:
    best = int(np.argmax(np.mean(logs, axis=1)))
    return laws[best if _gains_clearly(logs[best], logs[0]) else 0]
