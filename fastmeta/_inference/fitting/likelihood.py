"""Fitting the likelihood of one data set: a Gaussian base, and nets where they improve on it."""

from typing import NamedTuple

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.density.likelihood import SUCCESS, Features, Likelihood
from fastmeta._inference.density.linear_base import fit_base
from fastmeta._inference.density.net import Head, MixtureNet
from fastmeta._kernels.compile import Array
from fastmeta._kernels.dense import BATCH
from fastmeta._runs.seeds import stream
from fastmeta._runs.threads import iterate_blocks

_EPOCHS = 40
_STEPS = 1200, 8000
_MAX_HELD_OUT = 2000
_TOLERANCE = 0.1  # Nets within this many nats of the best are averaged.
_MAX_COUPLED = 30


class Learned(NamedTuple):
    """A likelihood, the log density that it gives each simulation, and the heads that did well."""

    likelihood: Likelihood
    scores: Array
    heads: list[Head]


def fit_likelihood(
    points: Array,
    values: Array,
    failed: Array,
    features: Features,
    effort: float,
    earlier: list[Head],
    seed: SeedSequence,
) -> Learned:
    """Fit ``(n, d)`` statistics, less the observed ones, at ``(n, q)`` points.

    ``failed`` holds the points whose simulation failed, and ``effort`` scales the training.
    """
    (columns, inputs), (pairs, n_linear) = features(points), features.pairs()
    residuals, coef = fit_base(columns[:, pairs[:, 0]] * columns[:, pairs[:, 1]], n_linear, values)
    used, scores = coef.any(axis=1), -np.square(residuals).sum(axis=1) / 2
    heads = _heads(values.shape[1], earlier)
    nets = _train(heads, inputs, residuals, scores, effort, seed, "density")
    if (
        nets and effort == 1
    ):  # Two more, which hold out other rows, halve the variance of the result.
        again = [nets[0].head, nets[-1].head]
        nets += _train(again, inputs, residuals, scores, effort, seed, "again")
    if nets:
        scores = np.mean([net(inputs, residuals) for net in nets], axis=0)
    success: list[MixtureNet] = []
    if len(failed):
        labels = np.arange(len(points) + len(failed)) >= len(points)
        plain = np.log(np.where(labels, labels.mean(), 1 - labels.mean()))
        every = np.vstack([inputs, features(failed)[1]])
        targets = np.where(labels[:, None], SUCCESS[:, ::-1], SUCCESS)
        success = _train([Head(2, 0, False)] * 2, every, targets, plain, effort, seed, "success")
    likelihood = Likelihood(features, pairs[used], coef[used], tuple(nets), tuple(success))
    return Learned(likelihood, scores, [net.head for net in nets])


def _heads(d: int, earlier: list[Head]) -> list[Head]:
    """Try two forms. A mixture that was clearly the better in the last round gets both places."""
    if d == 0:
        return []
    if d > 12:
        return [Head(1, d, d <= _MAX_COUPLED), Head(1, d, False)]
    mixture = Head(8 if d <= 3 else 4, d, True)
    return [mixture, mixture if set(earlier) == {mixture} else Head(1, d, True)]


def _train(
    heads: list[Head],
    inputs: Array,
    targets: Array,
    plain_scores: Array,
    effort: float,
    seed: SeedSequence,
    purpose: str,
) -> list[MixtureNet]:
    """Train a net for each head. Keep the best, if held-out rows beat ``plain_scores``."""
    n = len(inputs)
    held_out = stream(seed, purpose).permutation(n)[: min(n // 8, _MAX_HELD_OUT)]
    n_steps = int(effort * np.clip(_EPOCHS * n / BATCH, *_STEPS))

    def train(index: int, stop: Array) -> tuple[MixtureNet, Array]:
        rng = stream(seed, purpose, index)
        net = MixtureNet.start(heads[index], inputs.shape[1], rng)
        return net.trained(inputs, targets, held_out, n_steps, rng, stop)

    results = list(iterate_blocks(train, range(len(heads)), threaded=True))
    gains = [(net, scores - plain_scores[held_out]) for net, scores in results]
    best = max((gain.mean() for _, gain in gains), default=0)
    return [
        net
        for net, gain in gains
        if gain.mean() > max(best - _TOLERANCE, gain.std() / np.sqrt(len(gain)))
    ]
