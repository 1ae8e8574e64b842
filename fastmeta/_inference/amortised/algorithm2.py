"""Refinement by Zelinka's Algorithm 2, for any model with a linear estimator."""

import itertools
from dataclasses import replace

import numpy as np
from numpy.random import SeedSequence

from fastmeta._base.checks import as_count, as_positive
from fastmeta._base.errors import ConvergenceWarning, warn
from fastmeta._base.memory import require_memory
from fastmeta._inference.amortised.fitted import Fitted
from fastmeta._inference.amortised.regression.location import LinearLocation
from fastmeta._inference.model.model import Model
from fastmeta._inference.posterior.result import Result
from fastmeta._inference.simulate.given_inputs import given_inputs
from fastmeta._inference.simulate.simulator import Simulator
from fastmeta._inference.summaries.fixed.kinds import members_of
from fastmeta._inference.summaries.fixed.moments import MomentStatistics
from fastmeta._linear.algorithm2 import MAX_ROUND_VALUES, TOLERANCE, Fit, LinearMap, iterate
from fastmeta._linear.moments import whitener_of
from fastmeta._runs.progress import progress_bar
from fastmeta._runs.seeds import child, root_seed, stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

_DEFAULT_ROUNDS = 50
_MIN_PILOT = 500
_MIN_REPLICATES, _MAX_REPLICATES = 50, 1000


def refine_by_iteration(
    fitted: Fitted,
    model: Model,
    data: Array,
    first: Result,
    radius: float | None,
    n_rounds: int | None,
    n_simulations: int,
    literal: bool,
    seed: SeedSequence,
    progress: bool | None,
) -> list[Result]:
    """Return the result of each round, from the estimator's ``first`` one."""
    if radius is None or fitted.method != "linear":
        raise ValueError(
            "radius and literal belong to Zelinka's Algorithm 2, which needs both a radius and an "
            'estimator from train(model, method="linear").'
        )
    if not fitted.layout.is_table or fitted.layout.missing:
        raise ValueError(
            "Algorithm 2 needs data that are one table with no gaps. Leave radius out."
        )
    radius, n_draws = as_positive(radius, "radius"), as_count(n_simulations, "n_simulations", 2)
    limit = _DEFAULT_ROUNDS if n_rounds is None else as_count(n_rounds, "n_rounds")
    n_values = n_draws * (fitted.statistics.width + len(fitted.names))
    require_memory(n_values, "A round", "Lower n_simulations.", limit=MAX_ROUND_VALUES)
    start, observed, history = first.posterior.mean, first.statistics, []
    assert observed is not None
    with one_blas_thread(), progress_bar(limit, "Refining", progress, "round") as bar:
        problem = ModelProblem(fitted, model, data, observed, radius, seed)
        problem.prepare(start, n_draws)
        rounds = iterate(problem, start, n_draws, child(seed, "rounds"), literal=literal)
        for result in itertools.islice(rounds, limit):
            refined = _with_map(fitted, result.map, problem.columns, n_draws)
            step = refined.revise(first)
            history.append(
                step._replace(converged=result.converged, n_simulated=problem.n_simulated)
            )
            bar.update()
            if result.converged and n_rounds is None:
                break
    if not history[-1].converged and n_rounds is None:
        warn(
            f"Algorithm 2 has not converged after {limit} rounds. Raise n_rounds or n_simulations, "
            "try another radius, and check that some θ within the prior fits the data.",
            ConvergenceWarning,
        )
    return history


class ModelProblem:
    """Algorithm 2's view of a model. The loss is the squared length of the whitened residual."""

    shared = True

    def __init__(
        self,
        fitted: Fitted,
        model: Model,
        table: Array,
        statistics: Array,
        radius: float,
        seed: SeedSequence,
    ) -> None:
        layout, self._statistics, self._support = fitted.layout, fitted.statistics, fitted.support
        self._whole, self._resampled = (
            Simulator(
                model, layout, fitted.statistics, given_inputs(model, layout, table, resampled=mix)
            )
            for mix in (False, True)
        )
        self._radius, self._seed, self._n_rows = radius, seed, len(table)
        self._n_replicates, self.n_simulated = 1, 0
        self.columns = slice(None)
        self.observed = statistics
        self.whitener = np.eye(statistics.shape[1])
        self.tolerance = TOLERANCE

    def prepare(self, start: Array, n_draws: int) -> None:
        """Choose the statistics, their scale and the tolerance, from a pilot near ``start``."""
        n, rng = max(_MIN_PILOT, 5 * self.observed.size), stream(self._seed, "pilot")
        moments, *others = members_of(self._statistics)
        if isinstance(moments, MomentStatistics) and moments.degrees and not others:
            offsets, changes = (a[:, 0] for a in self.simulate_near(start, n, rng, centred=True))
            enough = (w for w in moments.degrees if _identifies(changes[:, :w], offsets))
            self.columns = slice(next(enough, None))
            self.observed = self.observed[:, self.columns]
        statistics = self.simulate_near(start, n, rng, centred=False)[1][:, 0]
        statistics = statistics - statistics[0]  # Exact for a constant column.
        self.whitener = whitener_of(np.atleast_2d(np.cov(statistics.T)))

        repeats = self._replicate(self._allowed(start), 8)
        if np.ptp(repeats, axis=0).any():
            # A random simulator has no exact statistic. A mean with fixed random numbers stands
            # in, and there is no sense in matching it more closely than its own error.
            inputs = self._resampled.inputs
            affordable = n_draws * inputs.size // self._n_rows if inputs else n_draws
            self._n_replicates = int(np.clip(affordable, _MIN_REPLICATES, _MAX_REPLICATES))
            variance = (repeats @ self.whitener).var(axis=0, ddof=1).sum()
            self.tolerance = float(np.sqrt(variance / self._n_replicates) / 2)

    def evaluate(self, theta: Array) -> Fit:
        """Move ``(1, p)`` parameters into the prior's support, and compare their statistics."""
        theta = self._allowed(theta)
        replicates = self._replicate(theta, self._n_replicates)
        if len(replicates) == 0:
            return Fit(theta, np.full_like(self.observed, 1e50), np.inf)
        residual = self.observed - replicates.mean(axis=0)
        return Fit(theta, residual, float(np.sum((residual @ self.whitener) ** 2)))

    def simulate_near(
        self, theta: Array, n: int, rng: np.random.Generator, *, centred: bool
    ) -> tuple[Array, Array]:
        """Draw parameters near ``theta`` within the support, and simulate their statistics."""
        centre = self._allowed(theta)
        draws = self._allowed(
            self._support.reflect(centre + self._radius * rng.standard_normal((n, theta.shape[1])))
        )
        seed = root_seed(rng, "draws")
        statistics = self._simulate(self._resampled, draws, seed)
        if centred:  # The same seed gives the centre the same inputs and noise, so most cancels.
            with np.errstate(invalid="ignore"):
                statistics -= self._simulate(self._resampled, centre.repeat(n, axis=0), seed)
        good = np.isfinite(statistics).all(axis=1)
        draws, statistics = draws[good], statistics[good]
        if len(draws) < 2:
            raise ValueError(
                f"Nearly all simulations failed within radius={self._radius:g} of theta="
                f"{centre[0].tolist()}. Check that the simulator can take the observed inputs."
            )
        return (draws - centre if centred else draws)[:, None], statistics[:, None, self.columns]

    def _allowed(self, theta: Array) -> Array:
        return self._support.project(theta, whole=True)

    def _replicate(self, theta: Array, n: int) -> Array:
        statistics = self._simulate(self._whole, theta.repeat(n, 0), child(self._seed, "whole"))
        return statistics[np.isfinite(statistics).all(axis=1), self.columns]

    def _simulate(self, simulator: Simulator, theta: Array, seed: SeedSequence) -> Array:
        self.n_simulated += len(theta)
        supervised = simulator.inputs is not None
        return simulator.run(theta, seed, size=self._n_rows, few_blocks=supervised)[0]


def _identifies(changes: Array, offsets: Array) -> bool:
    """Tell whether these statistics follow every direction of θ, well beyond chance.

    Using no more moments than that makes the fixed point the least-squares or maximum-likelihood
    fit of the paper's units. More would make it a compromise between them.
    """
    statistics, parameters = (a @ whitener_of(a.T @ a) for a in (changes, offsets))
    if statistics.shape[1] < parameters.shape[1] or parameters.size == 0:
        return False
    weakest = np.linalg.svd(statistics.T @ parameters, compute_uv=False)[-1]
    spare = statistics.shape[1] - parameters.shape[1]
    return bool(weakest**2 * len(offsets) > 25 + 3 * spare)


def _with_map(fitted: Fitted, linear: LinearMap, columns: slice, n: int) -> Fitted:
    """Swap in a new map. The spread around it and the misfit test stay those of Algorithm 1."""
    posterior = fitted.posterior
    warp = posterior.warp  # The linear method never bends it.
    coef = np.zeros((len(fitted.names), fitted.statistics.width))
    coef[:, columns] = linear.coef / (warp.width * warp.sd)[:, None]
    intercept = warp(linear.theta)[0] - coef[:, columns] @ linear.statistics[0]
    regression = replace(posterior.regression, location=LinearLocation(coef, intercept))
    return replace(fitted, n_simulations=n, posterior=replace(posterior, regression=regression))
