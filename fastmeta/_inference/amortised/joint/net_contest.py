"""Training several nets for q(θ | statistics), and keeping those that held-out rows prefer."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import SeedSequence

from fastmeta._inference.amortised.joint.frame import Frame
from fastmeta._inference.density.net import Head, MixtureNet
from fastmeta._kernels.density.dense import BATCH
from fastmeta._runs.seeds import stream
from fastmeta._runs.threads import iterate_blocks
from fastmeta._typing import Array

_EPOCHS, _STEPS = 40, (600, 40_000)
_COMPONENTS = (5, 10, 20), (12, 4, 2)  # At these numbers of parameters.
_MORE_DECAY, _LESS_DECAY = 4.0, 0.4
_OVERFIT = 0.02  # In nats for each parameter.
_LEAST_INPUTS_TO_SCREEN = 20


class _Entry(NamedTuple):
    frame: Frame
    n_components: int
    decay: float = 1.0  # Times the usual.
    start: MixtureNet | None = None


class _Trained(NamedTuple):
    frame: Frame
    net: MixtureNet
    scores: Array  # The log densities of the held-out rows.
    overfits: bool


def count_held_out(n: int) -> int:
    """Return how many of the first simulations no net learns from."""
    return min(max(n // 8, min(n // 4, 400)), 10_000)


def weight_decay(n: int) -> float:
    """Return the decay that suits most problems, for n simulations."""
    return min(1000 / n, 0.4)


def contest(
    frames: list[Frame],
    scores: Array,
    warped: Array,
    seed: SeedSequence,
    tick: Callable[[], object],
) -> tuple[Frame, tuple[MixtureNet, ...]]:
    """Train a net in each frame, and then two that may improve on the best."""
    n, q = len(scores), len(frames[0].whitener)
    held_out, n_steps = np.arange(count_held_out(n)), int(np.clip(_EPOCHS * n / BATCH, *_STEPS))

    def train(numbered: tuple[int, _Entry], stop: Array) -> _Trained:
        index, (frame, n_components, decay, start) = numbered
        anchor, rng = frame(scores), stream(seed, "net", index)
        inputs, targets = anchor.inputs, frame.targets(anchor, warped)
        blank = MixtureNet.start(Head(n_components, q, True, frame.is_cut), inputs.shape[1], rng)
        net, own = (start or blank).trained(
            inputs, targets, held_out, n_steps, rng, stop, decay * weight_decay(n)
        )
        some = slice(5 * len(held_out))
        gains = net(inputs[some], targets[some]) - blank(inputs[some], targets[some])
        gap = gains[len(held_out) :].mean() - gains[held_out].mean()
        return _Trained(frame, net, own + frame.log_slope, gap > _OVERFIT * q)

    def run(entries: list[_Entry], first: int) -> list[_Trained]:
        results = list(iterate_blocks(train, enumerate(entries, first), threaded=True))
        tick()
        return results

    entries = [_Entry(frame, round(np.interp(q, *_COMPONENTS))) for frame in frames]
    best = max(run(entries, 0), key=lambda each: each.scores.mean())
    return _best_mixture([best, *run(_rivals(best), len(frames))])


def _rivals(best: _Trained) -> list[_Entry]:
    frame, k = best.frame, best.net.head.n_components
    attention = best.net.attention(len(frame.centre))
    # Where most inputs are noise, their weights are alike, and the useful ones stand out.
    if len(attention) >= _LEAST_INPUTS_TO_SCREEN and attention.max() > 3 * np.median(attention):
        frame = frame.showing(attention > 1.5 * np.median(attention))
        return [_Entry(frame, k), _Entry(frame, k, _MORE_DECAY if best.overfits else _LESS_DECAY)]
    if best.overfits:
        return [_Entry(frame, k, _MORE_DECAY), _Entry(frame, max(k // 4, 1), _MORE_DECAY)]
    return [_Entry(frame, k, 1.0, best.net), _Entry(frame, k, _LESS_DECAY)]


def _best_mixture(results: list[_Trained]) -> tuple[Frame, tuple[MixtureNet, ...]]:
    best, *others = sorted(results, key=lambda each: -each.scores.mean())
    nets, total = [best.net], best.scores
    for other in others:
        joined = np.logaddexp(total, other.scores)
        helps = joined.mean() - np.log(len(nets) + 1) > total.mean() - np.log(len(nets))
        if helps and other.frame is best.frame:
            nets, total = [*nets, other.net], joined
    return best.frame, tuple(nets)
