"""Fitting the likelihood of one data set: a Gaussian base, and nets where they improve on it."""

from typing import NamedTuple

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.density.likelihood import SUCCESS, Features, Likelihood
from fastmeta._inference.density.linear_base import fit_base
from fastmeta._inference.density.net import Head, MixtureNet
from fastmeta._inference.fitting.trust import earned_trust
from fastmeta._kernels.compile import Array
from fastmeta._kernels.dense import BATCH
from fastmeta._runs.seeds import stream
from fastmeta._runs.threads import iterate_blocks

MAX_MIXED = 12  # More statistics than these get one Gaussian.
_AMPLE_ROWS_PER_PARAMETER = 2500
_MAX_HELD_OUT = 2000
_TOLERANCE = 0.1  # Nets within this many nats of the best are averaged.
_ROUNDING = 1e-5  # An untrained net is the base, in single precision.
_MAX_COUPLED = 30
# Over all statistics: the variance of the trend's bends, in units of noise; the nets' gain in nats.
_LITTLE_BEND, _LITTLE_GAIN = 0.15, 0.4
# Passes over the rows, and the least and most steps. Less in the early rounds raises false doubts.
_EARLY_TRAINING, _FINAL_TRAINING = (16, 480, 3200), (15, 1200, 8000)


class Learned(NamedTuple):
    """A likelihood, the log density that it gives each simulation, and the heads that did well."""

    likelihood: Likelihood
    scores: Array
    heads: list[Head]
    is_linear: bool  # Whether the statistics are nearly a linear function of θ, plus normal noise.


def fit_likelihood(
    points: Array,
    values: Array,
    failed: Array,
    features: Features,
    final: bool,
    earlier: list[Head],
    seed: SeedSequence,
) -> Learned:
    """Fit ``(n, d)`` statistics, less the observed ones, at ``(n, q)`` points.

    ``failed`` holds the points whose simulation failed. A ``final`` fit gets more training.
    """
    (columns, inputs), (pairs, n_linear) = features(points), features.pairs()
    residuals, coef = fit_base(columns[:, pairs[:, 0]] * columns[:, pairs[:, 1]], n_linear, values)
    used, scores = coef.any(axis=1), -np.square(residuals).sum(axis=1) / 2
    heads = _heads(values.shape[1], earlier)
    nets = _train(heads, inputs, residuals, scores, final, seed, "density")
    rows = _held_out(len(points), seed, "density")
    centres = (columns[rows][:, pairs[used, 0]] * columns[rows][:, pairs[used, 1]]) @ coef[used]
    trust = earned_trust(nets, inputs[rows], residuals[rows], centres)
    if nets and final and len(points) < _AMPLE_ROWS_PER_PARAMETER * max(points.shape[1], 2):
        # Two more, which hold out other rows, halve the variance of the result.
        again = [nets[0].head, nets[-1].head]
        nets += _train(again, inputs, residuals, scores, final, seed, "again")
    if nets:
        scores = np.mean([net(inputs, residuals) for net in nets], axis=0)
    success: list[MixtureNet] = []
    if len(failed):
        labels = np.arange(len(points) + len(failed)) >= len(points)
        plain = np.log(np.where(labels, labels.mean(), 1 - labels.mean()))
        every = np.vstack([inputs, features(failed)[1]])
        targets = np.where(labels[:, None], SUCCESS[:, ::-1], SUCCESS)
        success = _train([Head(2, 0, False)] * 2, every, targets, plain, final, seed, "success")
    likelihood = Likelihood(features, pairs[used], coef[used], tuple(nets), tuple(success), trust)
    gain = scores.mean() + np.square(residuals).sum(axis=1).mean() / 2
    is_linear = gain < _LITTLE_GAIN and _bend(centres, features.warp(points[rows])) < _LITTLE_BEND
    return Learned(likelihood, scores, [net.head for net in nets], is_linear)


def _bend(trend: Array, warped: Array) -> float:
    """Return the total variance of an ``(n, d)`` trend about the best plane through it."""
    if len(trend) < 2 * (warped.shape[1] + 1):
        return np.inf
    plane = np.linalg.qr(np.column_stack([np.ones(len(warped)), warped])).Q
    return float((trend - plane @ (plane.T @ trend)).var(axis=0).sum())


def _heads(d: int, earlier: list[Head]) -> list[Head]:
    """Try two forms. A mixture that was clearly the better in the last round gets both places."""
    if d == 0:
        return []
    if d > MAX_MIXED:
        return [Head(1, d, d <= _MAX_COUPLED), Head(1, d, False)]
    mixture = Head(8 if d <= 3 else 4, d, True)
    return [mixture, mixture if set(earlier) == {mixture} else Head(1, d, True)]


def _held_out(n: int, seed: SeedSequence, purpose: str) -> Array:
    return stream(seed, purpose).permutation(n)[: min(n // 8, _MAX_HELD_OUT)]


def _train(
    heads: list[Head],
    inputs: Array,
    targets: Array,
    plain_scores: Array,
    final: bool,
    seed: SeedSequence,
    purpose: str,
) -> list[MixtureNet]:
    """Train a net for each head. Keep the best, if held-out rows beat ``plain_scores``."""
    n = len(inputs)
    held_out = _held_out(n, seed, purpose)
    epochs, least, most = _FINAL_TRAINING if final else _EARLY_TRAINING
    n_steps = int(np.clip(epochs * n / BATCH, least, most))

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
        if gain.mean() > max(best - _TOLERANCE, gain.std() / np.sqrt(len(gain)), _ROUNDING)
    ]
