"""The density of one group's summary, given its parameters and its design.

A polynomial gives its mean and another its spread, and nets correct the normal law that those make.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.density.net import Head, MixtureNet, single
from fastmeta._inference.density.training import Duration, Trainee, train_nets
from fastmeta._inference.groups.summary import Summarised
from fastmeta._inference.model.warp import Warp
from fastmeta._inference.summaries.learned import RAW
from fastmeta._runs.seeds import stream
from fastmeta._typing import Array

_EARLY_TRAINING, _FINAL_TRAINING = Duration(20, 400, 2_000), Duration(50, 1_500, 10_000)
_N_NETS, _N_COMPONENTS = 2, 4
_ROWS_PER_TERM, _MAX_TERMS = 40, 120
_NODES = np.array([-1, 1]) / np.sqrt(12)  # Gauss's two, which average over a count's interval.
_REACH = 30.0  # A net sees residuals up to this. Past it they fall as a normal density does.


@dataclass(frozen=True)
class GroupDensity:
    """It serves any group. Outside the ``box`` of its simulations only the linear trend goes on."""

    warp: Warp  # Of the parameters that a simulation depends on.
    box: Array  # (2, q + c), of the warped parameters and the conditions
    factors: Array  # (3, f): the inputs in each term. The last stands for 1.
    mean: Array  # (f, m). Its rows begin with those of the inputs themselves.
    whitener: Array  # (m, m)
    log_scale: Array  # (f, m)
    nets: tuple[MixtureNet, ...] = ()

    @classmethod
    def fit(
        cls,
        warp: Warp,
        inputs: Array,
        summaries: Array,
        held_out: Array,
        final: bool,
        seed: SeedSequence,
    ) -> "GroupDensity":
        """Learn from ``(n, q + c)`` inputs and ``(n, m)`` summaries, but for the held-out rows."""
        (n, k), m = inputs.shape, summaries.shape[1]
        factors = _factors(k, min(n // _ROWS_PER_TERM, _MAX_TERMS))
        box = np.array([inputs.min(axis=0), inputs.max(axis=0)])
        blank = cls(warp, box, factors, np.empty(0), np.eye(m), np.empty(0))
        terms, own = (
            np.delete(blank._terms(inputs), held_out, axis=0),
            np.delete(summaries, held_out, axis=0),
        )
        weights = np.ones((len(own), 1))
        for _ in range(2):  # The second pass weighs each row by the inverse of its noise.
            mean = _least_squares(terms * weights, own * weights)
            errors = own - terms @ mean
            scaled = errors * weights
            to_white = np.linalg.inv(
                np.linalg.cholesky(scaled.T @ scaled / len(own) + 1e-24 * np.eye(m))
            ).T
            sizes = np.abs(errors @ to_white)
            log_scale = _least_squares(terms, np.log(sizes + 0.05 * np.median(sizes, axis=0)) + 0.5)
            weights = np.exp(-(terms @ log_scale).mean(axis=1, keepdims=True))
            weights = np.minimum(weights / np.median(weights), 10)
        base = replace(blank, mean=mean, whitener=to_white, log_scale=log_scale)

        residuals = base._residuals(inputs, summaries)[0].clip(-_REACH, _REACH)
        rngs = [stream(seed, "net", index) for index in range(_N_NETS)]
        trainees = [
            Trainee(
                MixtureNet.start(Head(_N_COMPONENTS, m, True), k, rng),
                inputs,
                residuals,
                held_out,
                rng,
            )
            for rng in rngs
        ]
        results = train_nets(trainees, _FINAL_TRAINING if final else _EARLY_TRAINING)
        return replace(base, nets=tuple(net for net, _ in results))

    def __call__(self, inputs: Array, summaries: Array) -> Array:
        """Return ``(n,)`` log densities, up to a constant."""
        residuals, log_scales = self._residuals(inputs, summaries)
        near = residuals.clip(-_REACH, _REACH)
        tables = single(inputs.clip(*self.box)), single(near)
        logs = np.mean([net(*tables, pruned=True) for net in self.nets], axis=0)
        logs = (
            logs - (np.square(residuals) - np.square(near)).sum(axis=1) / 2 - log_scales.sum(axis=1)
        )
        return np.nan_to_num(logs, nan=-1e100, neginf=-1e100)

    def _residuals(self, inputs: Array, summaries: Array) -> tuple[Array, Array]:
        inside = inputs.clip(*self.box)
        terms = self._terms(inside)
        means = terms @ self.mean + (inputs - inside) @ self.mean[: inputs.shape[1]]
        log_scales = terms @ self.log_scale
        return (summaries - means) @ self.whitener * np.exp(-log_scales), log_scales

    def _terms(self, inputs: Array) -> Array:
        rows = np.vstack([inputs.T, np.ones(len(inputs))])
        return (rows[self.factors[0]] * rows[self.factors[1]] * rows[self.factors[2]]).T


def _factors(k: int, most: int) -> Array:
    """List the k inputs and a constant, and as many degrees more as ``most`` terms allow."""
    terms: list[tuple[int, ...]] = [(j, k, k) for j in range(k + 1)]
    for degree in 2, 3:
        more = [
            (*each, k)[:3] for each in itertools.combinations_with_replacement(range(k), degree)
        ]
        terms += (
            more if len(terms) + len(more) <= most and (degree == 2 or len(terms) > k + 1) else []
        )
    return np.array(terms).T


def _least_squares(terms: Array, targets: Array) -> Array:
    gram = terms.T @ terms
    return np.linalg.solve(gram + np.diag(1e-9 * gram.diagonal() + 1e-12), terms.T @ targets)


@dataclass(frozen=True)
class GroupLikelihood:
    """That density at the summaries of the real groups."""

    density: GroupDensity
    columns: Array  # (p,): it marks the parameters that a simulation depends on
    conditions: Array  # (G, c)
    summaries: Array  # (nodes, G, m): counts have two, within their intervals

    @property
    def n_summaries(self) -> int:
        """For one group."""
        return self.summaries.shape[2]

    def __call__(self, state: Array) -> Array:
        """Return each group's log likelihood in ``(chains, G, p)`` states."""
        n_chains = len(state)
        warped = self.density.warp(state[..., self.columns].reshape(-1, self.columns.sum()))
        inputs = np.hstack([warped, np.tile(self.conditions, (n_chains, 1))])
        logs = [self.density(inputs, np.tile(own, (n_chains, 1))) for own in self.summaries]
        return np.logaddexp.reduce(logs).reshape(state.shape[:2])


def learn_likelihood(
    warp: Warp, warped: Array, columns: Array, found: Summarised, final: bool, seed: SeedSequence
) -> tuple[GroupLikelihood, Array]:
    """Learn it from n simulations. Also return its slopes in θ at those that were held out."""
    n, rng = len(warped), stream(seed, "likelihood")
    values = found.summaries[:n] + found.steps * rng.uniform(-0.5, 0.5, found.summaries[:n].shape)
    lowest = np.where(found.steps * (found.summaries.min(axis=0) >= 0), -1, -np.inf)
    scale = Warp.fit(
        values, np.array([lowest, np.full(len(lowest), np.inf)]), may_bend=found.name == RAW
    )
    inputs, summaries = np.hstack([warped, found.conditions[:n]]), scale(values)
    held_out = np.arange(n - n // 8, n)
    density = GroupDensity.fit(warp, inputs, summaries, held_out, final, seed)

    signs = found.steps * (-1) ** np.arange(len(found.steps))
    nodes = _NODES if found.steps.any() else np.zeros(1)
    real = scale(found.summaries[n:] + nodes[:, None, None] * signs)
    at, tests = inputs[held_out], summaries[held_out]
    steps = 1e-3 * np.eye(inputs.shape[1])[: warped.shape[1]]
    slopes = [(density(at + step, tests) - density(at - step, tests)) / 2e-3 for step in steps]
    return GroupLikelihood(density, columns, found.conditions[n:], real), np.column_stack(slopes)
