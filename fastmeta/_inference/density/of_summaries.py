"""Fitting the likelihood of statistics: a Gaussian base, and nets where they improve on it."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.density.features import Features
from fastmeta._inference.density.likelihood import SUCCESS, Likelihood
from fastmeta._inference.density.linear_base import fit_base
from fastmeta._inference.density.net import Head, MixtureNet
from fastmeta._inference.density.training import Duration, Trainee, train_nets
from fastmeta._runs.seeds import stream
from fastmeta._typing import Array

# A mixture of more statistics than the first, or correlations among more than the second, would
# have more outputs than the simulations can fix.
_MAX_MIXED, _MAX_COUPLED = 12, 30
_AMPLE_ROWS_PER_PARAMETER = 2500  # With so many, further nets would change little.
_LEAST_ROWS = 160
_MAX_HELD_OUT = 2000
_TOLERANCE = 0.1  # Nets within this many nats of the best are averaged.
_ROUNDING = 1e-5  # An untrained net is the base, in single precision.
# Less training in the early rounds raises false doubts.
_EARLY_TRAINING, _FINAL_TRAINING = Duration(16, 480, 3200), Duration(15, 1200, 8000)


class GaussianWithNets(NamedTuple):
    """A `Density`: the likelihood, with what it makes of the n simulations that it came from."""

    likelihood: Likelihood
    inputs: Array  # (n, i), of the nets
    residuals: Array  # (n, d): each simulation's, at its own θ
    centres: Array  # (n, d): the observed data's, at those θ

    @property
    def allows_for_its_error(self) -> bool:
        """Its spread is that of the residuals that it was fitted to."""
        return False

    def log_densities(self, rows: Array, at: Array) -> Array:
        """Score the statistics of some simulations at the θ of as many others."""
        moved = self.residuals[rows] - self.centres[rows] + self.centres[at]
        inputs, nets = self.inputs[at], self.likelihood.nets
        logs = [net(inputs, moved) for net in nets] or [-np.square(moved).sum(axis=1) / 2]
        return np.nan_to_num(np.mean(logs, axis=0), nan=-1e30, neginf=-1e30)

    def finished(self, seed: SeedSequence) -> Likelihood:
        """Add two nets, which hold out other rows, and halve the variance of the result."""
        likelihood, n = self.likelihood, len(self.inputs)
        nets, q = likelihood.nets, len(likelihood.features.whitener)
        if not nets or n >= _AMPLE_ROWS_PER_PARAMETER * max(q, 2):
            return likelihood
        held_out = hold_out(np.ones(n), stream(seed, "again"))
        training = Training(likelihood.features, held_out, True, seed)
        more = self.train([nets[0].head, nets[-1].head], training, "again")
        return replace(likelihood, nets=(*nets, *more))

    def train(self, heads: list[Head], training: "Training", purpose: str) -> list[MixtureNet]:
        """Train nets on the base's residuals."""
        normal = -np.square(self.residuals).sum(axis=1) / 2
        return _train(heads, self.inputs, self.residuals, normal, training, purpose)


class Training(NamedTuple):
    """How a density is learned in a round."""

    features: Features
    held_out: Array  # Rows.
    final: bool  # The last round deserves more work.
    seed: SeedSequence
    earlier: Any = None  # What was learned of the same summary in the round before.


def fit_gaussian(points: Array, values: Array, features: Features) -> GaussianWithNets:
    """Fit the base to ``(n, d)`` statistics, less the observed ones, at ``(n, q)`` points."""
    (columns, inputs), (pairs, n_linear) = features(points), features.pairs()
    terms = columns[:, pairs[:, 0]] * columns[:, pairs[:, 1]]
    residuals, coef = fit_base(terms, n_linear, values)
    used = coef.any(axis=1)
    likelihood = Likelihood(features, pairs[used], coef[used], (), ())
    return GaussianWithNets(likelihood, inputs, residuals, terms[:, used] @ coef[used])


def fit_mixture(points: Array, values: Array, training: Training) -> GaussianWithNets:
    """Fit the base, and add the nets that improve on it."""
    base, earlier = fit_gaussian(points, values, training.features), training.earlier
    heads = _heads(
        values.shape[1], [net.head for net in earlier.likelihood.nets] if earlier else []
    )
    nets = base.train(heads, training, "density")
    return base._replace(likelihood=replace(base.likelihood, nets=tuple(nets)))


def fit_mixture_if_enough(
    points: Array, values: Array, training: Training
) -> GaussianWithNets | None:
    """Fit a mixture, unless too few rows are held out to tell when its nets should stop."""
    is_too_few = len(points) < _LEAST_ROWS and values.shape[1]
    return None if is_too_few else fit_mixture(points, values, training)


def fit_success(
    points: Array, failed: Array, features: Features, final: bool, seed: SeedSequence
) -> Likelihood:
    """Learn the chance of success, from the points where simulations succeeded and failed."""
    nets = []
    if len(failed):
        labels = np.arange(len(points) + len(failed)) >= len(points)
        plain = np.log(np.where(labels, labels.mean(), 1 - labels.mean()))
        inputs = features(np.vstack([points, failed]))[1]
        targets = np.where(labels[:, None], SUCCESS[:, ::-1], SUCCESS)
        held_out = hold_out(np.ones(len(labels)), stream(seed, "success"))
        training = Training(features, held_out, final, seed)
        nets = _train([Head(2, 0, False)] * 2, inputs, targets, plain, training, "success")
    return Likelihood(features, np.empty((0, 2), np.int64), np.empty((0, 0)), (), tuple(nets))


def hold_out(chances: Array, rng: np.random.Generator) -> Array:
    """Choose the rows from which no net learns, given each one's ``(n,)`` relative chance."""
    order = (rng.standard_exponential(len(chances)) / chances).argsort()
    return order[: min(len(chances) // 8, _MAX_HELD_OUT)]


def _heads(d: int, earlier: list[Head]) -> list[Head]:
    """Try two forms. A mixture that was clearly the better in the last round gets both places."""
    if d == 0:
        return []
    if d > _MAX_MIXED:
        return [Head(1, d, d <= _MAX_COUPLED), Head(1, d, False)]
    mixture = Head(8 if d <= 3 else 4, d, True)
    return [mixture, mixture if set(earlier) == {mixture} else Head(1, d, True)]


def _train(
    heads: list[Head],
    inputs: Array,
    targets: Array,
    plain_scores: Array,
    training: Training,
    purpose: str,
) -> list[MixtureNet]:
    """Train a net for each head. Keep the best, if held-out rows beat ``plain_scores``."""
    _, held_out, final, seed, _ = training
    rngs = [stream(seed, purpose, index) for index in range(len(heads))]
    entries = [
        Trainee(MixtureNet.start(head, inputs.shape[1], rng), inputs, targets, held_out, rng)
        for head, rng in zip(heads, rngs, strict=True)
    ]
    results = train_nets(entries, _FINAL_TRAINING if final else _EARLY_TRAINING)
    gains = [(net, scores - plain_scores[held_out]) for net, scores in results]
    best = max((gain.mean() for _, gain in gains), default=0)
    return [
        net
        for net, gain in gains
        if gain.mean() > max(best - _TOLERANCE, gain.std() / np.sqrt(len(gain)), _ROUNDING)
    ]
