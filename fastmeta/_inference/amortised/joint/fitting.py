"""Learning the joint posterior: a copula and nets in several frames compete on held-out rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator, SeedSequence

from fastmeta._inference.amortised.joint.copula import Copula
from fastmeta._inference.amortised.joint.copula_posterior import CopulaJoint
from fastmeta._inference.amortised.joint.frame import Examples, Frame, continuous
from fastmeta._inference.amortised.joint.mixture import JointNets
from fastmeta._inference.amortised.joint.ridges import Ridges
from fastmeta._inference.amortised.quantiles import QuantilePosterior
from fastmeta._inference.amortised.regression.location import LocalLocation
from fastmeta._inference.amortised.regression.location_scale import Regression
from fastmeta._inference.amortised.settings import FitSettings
from fastmeta._inference.density.net import Head, MixtureNet
from fastmeta._inference.density.training import Duration, Trainee, train_nets
from fastmeta._inference.simulate.simulations import Simulations
from fastmeta._inference.summaries.weighing import CLEARLY
from fastmeta._runs.progress import progress_bar
from fastmeta._runs.seeds import child, stream
from fastmeta._runs.threads import one_blas_thread
from fastmeta._typing import Array

# Of the first nets, and of the two that follow the best.
_THOROUGH = Duration(40, 600, 40_000), Duration(40, 600, 40_000)
_ON_DEMAND = Duration(8, 200, 2_000), Duration(32, 500, 8_000)  # A user waits for these.
# In nats on held-out simulations. Draws that disagree with the intervals must be clearly better,
# and to miss a tenth of the posterior costs about this much.
_GAIN_OVER_THE_COPULA = 0.1
_ROWS_TO_COMPARE = 1000
# At these numbers of parameters. Each component has an output for every pair of them.
_COMPONENTS = (5, 10, 20, 40), (12, 4, 2, 1)
_MAX_COUPLED = 40  # Among more parameters the frame's whitener gives the only correlations.
_MORE_DECAY, _LESS_DECAY = 4.0, 0.4  # Times the usual.
_OVERFIT = 0.02  # The lead of training rows over held-out ones, in nats for each parameter.
_LEAST_INPUTS_TO_SCREEN = 20
_ROWS_PER_INPUT = 20  # With fewer, an anchored net sees only the estimates.
_WIDENINGS = 1.025 ** np.r_[-6:8, 8:50:3]  # From 0.86 to 3.2, and finest near 1.


class _Contender(NamedTuple):
    frame: Frame
    net: MixtureNet
    scores: Array  # The log densities of the held-out rows.
    overfits: bool


def count_held_out(n: int) -> int:
    """Return how many of the first simulations no net learns from."""
    return min(max(n // 8, min(n // 4, 400)), 10_000)


def weight_decay(n: int) -> float:
    """Return the decay for n simulations. It acts as a prior, which more of them outweigh."""
    return min(1000 / n, 0.4)


def best_joint(
    simulations: Simulations,
    held_out: QuantilePosterior,
    errors: Array,
    sound: Array,
    settings: FitSettings,
    seed: SeedSequence,
    progress: bool | None,
) -> CopulaJoint | JointNets:
    """Join a regression's tables by a copula, unless nets do clearly better on held-out rows.

    ``held_out`` has the posteriors of the first simulations, from fits that had not seen them, and
    ``errors`` their standardised errors. Only those marked ``sound`` are compared.
    """
    with one_blas_thread():
        copula = CopulaJoint(
            Copula.fit(held_out.location, held_out.log_scale, errors, stream(seed))
        )
        first, *others = held_out.learned.marginals
        # The paper's posterior is a spread around its own estimate. And for a lone parameter the
        # table has any shape already, though it blurs separate modes.
        if settings.method == "linear" or not (others or first.multimodal.any()):
            return copula
        rows = np.flatnonzero(sound[: count_held_out(len(simulations.theta))])[:_ROWS_TO_COMPARE]
        tests, regression = simulations[rows], held_out.learned.regression
        with np.errstate(all="ignore"):
            scores = copula.given(held_out.take(rows)).log_density(tests.theta[:, None])[:, 0]

    def gain_of(nets: JointNets) -> float:
        support = replace(settings.support, constraint=None)
        gains = nets.at(regression, tests.statistics, support).log_density(tests.theta[:, None])[
            :, 0
        ]
        gains = np.nan_to_num(gains - scores)
        # A few rows far in a tail would else decide.
        gains = gains.clip(*np.quantile(gains, [0.01, 0.99]))
        return gains.mean() - CLEARLY * gains.std() / np.sqrt(len(rows))

    nets = fit_nets(simulations, regression, settings, seed, progress, lambda x: gain_of(x) > 0)
    return nets if gain_of(nets) > _GAIN_OVER_THE_COPULA else copula


def fit_nets(
    simulations: Simulations,
    regression: Regression,
    settings: FitSettings,
    seed: SeedSequence,
    progress: bool | None,
    is_promising: Callable[[JointNets], bool] | None = None,
) -> JointNets:
    """Train a net in each frame, and then two that may improve on the best.

    With ``is_promising``, the first nets are trained briefly, and may end it there.
    """
    rng, support = stream(seed, "blur"), settings.support
    theta = continuous(simulations.theta, support, rng)
    warp, n_held = settings.warp(theta), count_held_out(len(theta))
    brief, long = _ON_DEMAND if is_promising else _THOROUGH
    with one_blas_thread(), progress_bar(2, "Learning the joint posterior", progress, "fit") as bar:
        examples = Examples(regression.scores.clipped(simulations.statistics), warp, warp(theta))
        frames = _frames(examples.take(slice(n_held, None)), settings, rng)
        k = round(np.interp(support.free.sum(), *_COMPONENTS))
        first = _train([(frame, k, 1.0) for frame in frames], examples, brief, child(seed, 1))
        best = max(first, key=lambda each: each.scores.mean())
        joint = JointNets(warp, best.frame, (best.net,))
        if is_promising and not is_promising(joint):
            return joint
        bar.update()
        second = _train(_variants(best), examples, long, child(seed, 2))
        frame, nets = _best_mixture([best, *second])
        ridges = (
            Ridges.fit(examples.scores, examples.warped[:, frame.free]) if frame.is_cut else None
        )
        return widened_to_fit([JointNets(warp, frame, nets, ridges)], examples.take(slice(n_held)))


def widened_to_fit(joints: list[JointNets], held_out: Examples) -> JointNets:
    """Pick among nets with one frame, and scale their spread, to suit held-out parameters."""
    anchor = joints[0].frame(held_out.scores)
    options = (
        replace(each, nets=tuple(net.widened(anchor.inputs.shape[1], factor) for net in each.nets))
        for each in joints
        for factor in _WIDENINGS
    )
    return max(options, key=lambda option: option.log_density(anchor, held_out.warped).mean())


def _frames(examples: Examples, settings: FitSettings, rng: Generator) -> list[Frame]:
    """List the frames to try: free, or anchored on a linear or a local regression."""
    (n, d), support, plan = examples.scores.shape, settings.support, settings.plan(examples.scores)
    everything, conditions = np.ones(d, bool), np.isin(range(d), plan.conditions)
    linear, local = (
        LocalLocation.fit(examples.scores, examples.warped, own, rng)[0]
        for own in (plan._replace(products=("none",)), plan)
    )
    shown = everything if n >= _ROWS_PER_INPUT * d else conditions
    options = (linear, False, everything), (linear, True, shown), (local, True, shown)
    return [Frame.fit(guide, anchored, examples, support, own) for guide, anchored, own in options]


def _train(
    designs: list[tuple[Frame, int | MixtureNet, float]],
    examples: Examples,
    duration: Duration,
    seed: SeedSequence,
) -> list[_Contender]:
    """Train each design: a frame, a number of components or a net to go on from, and a decay."""
    n, trainees, contenders = len(examples.scores), [], []
    held_out = np.arange(count_held_out(n))
    for index, (frame, start, decay) in enumerate(designs):
        anchor, rng = frame(examples.scores), stream(seed, index)
        if isinstance(start, int):
            start = _untrained(frame, start, rng)
        targets = frame.targets(anchor, examples.warped)
        trainees.append(
            Trainee(start, anchor.inputs, targets, held_out, rng, decay * weight_decay(n))
        )
    results = train_nets(trainees, duration)
    for (frame, *_), trainee, (net, scores) in zip(designs, trainees, results, strict=True):
        # The untrained net takes out most of the noise in the comparison of the two sets of rows.
        some = trainee.inputs[: 5 * len(held_out)], trainee.targets[: 5 * len(held_out)]
        gains = net(*some) - _untrained(frame, 1, trainee.rng)(*some)
        overfits = gains[len(held_out) :].mean() - gains[held_out].mean() > _OVERFIT * net.head.d
        contenders.append(_Contender(frame, net, scores + frame.log_slope, overfits))
    return contenders


def _untrained(frame: Frame, n_components: int, rng: Generator) -> MixtureNet:
    q = len(frame.whitener)
    head = Head(n_components, q, q <= _MAX_COUPLED, frame.is_cut)
    return MixtureNet.start(head, len(frame.centre), rng)


def _variants(best: _Contender) -> list[tuple[Frame, int | MixtureNet, float]]:
    """Propose two designs that may do better. Held-out rows still decide."""
    frame, k = best.frame, best.net.head.n_components
    attention = best.net.attention(len(frame.centre))
    # Where most inputs are noise, their weights are alike, and the useful ones stand out.
    if len(attention) >= _LEAST_INPUTS_TO_SCREEN and attention.max() > 3 * np.median(attention):
        frame = frame.showing(attention > 1.5 * np.median(attention))
        return [(frame, k, 1.0), (frame, k, _MORE_DECAY if best.overfits else _LESS_DECAY)]
    if best.overfits:
        return [(frame, k, _MORE_DECAY), (frame, max(k // 4, 1), _MORE_DECAY)]
    return [(frame, best.net, 1.0), (frame, k, _LESS_DECAY)]


def _best_mixture(contenders: list[_Contender]) -> tuple[Frame, tuple[MixtureNet, ...]]:
    """Mix the best net with those of its frame that raise its held-out score."""
    best, *others = sorted(contenders, key=lambda each: -each.scores.mean())
    nets, total = [best.net], best.scores
    for other in others:
        joined = np.logaddexp(total, other.scores)
        helps = joined.mean() - np.log(len(nets) + 1) > total.mean() - np.log(len(nets))
        if helps and other.frame is best.frame:
            nets, total = [*nets, other.net], joined
    return best.frame, tuple(nets)
