"""From a classifier's verdict on the simulations at hand, to probabilities under the priors."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator, SeedSequence
from scipy.special import softmax

from fastmeta._inference.comparison.rivals import Run
from fastmeta._inference.comparison.tail_odds import Sample, TailOdds, tail_odds
from fastmeta._inference.density.features import Features
from fastmeta._inference.model.cloud import Cloud
from fastmeta._runs.seeds import child, stream
from fastmeta._typing import Array

# A classifier's odds against its favourite are good down to the first, and rough to the second.
_RESOLVED, _ROUGHLY_RESOLVED = np.log(1 / 10), np.log(1 / 100)
_NEGLIGIBLE = 0.01  # A probability under this is not worth a likelihood.


class Odds(NamedTuple):
    """The probabilities, and the reasons to doubt them."""

    probability: Array  # (k,)
    spread: float  # The largest sd of one of them among the nets.
    unsound: list[int]  # The models whose odds rest on a likelihood that failed its test.


def weigh_models(
    runs: list[Run],
    by_net: Array,
    weights: Array,
    columns: Array,
    observed: Array,
    seed: SeedSequence,
) -> Odds:
    """Correct the ``(nets, k)`` probabilities that the data are one of each run's simulations.

    ``columns`` are those of the statistics that the nets saw.
    """
    counts, gains = np.array([(len(run.bank), run.log_gain) for run in runs]).T
    with np.errstate(divide="ignore"):
        offsets = np.log(weights / counts) - gains
    logs, net_logs = np.log(by_net.mean(axis=0) + 1e-300), np.log(by_net + 1e-300)
    best, unsound = int(logs.argmax()), []
    logs, net_logs = logs - logs[best], net_logs - net_logs[:, [best]]
    unresolved = (logs < _RESOLVED) & gains.any()
    for i in np.flatnonzero(unresolved).tolist():
        # A rival's vague prior can turn odds that the nets cannot resolve into even ones.
        at_most = np.where(np.arange(len(runs)) == i, _RESOLVED, logs)
        if softmax(at_most + offsets)[i] < _NEGLIGIBLE:
            continue
        found = _from_likelihood((runs[i], runs[best]), columns, observed, child(seed, "tail", i))
        if found and (found.is_sound or logs[i] < _ROUGHLY_RESOLVED):
            # Failures count against a model, as they do in the classifier.
            successes = len(runs[i].values) / len(runs[best].values)
            logs[i] = net_logs[:, i] = min(found.log_odds + np.log(successes), _RESOLVED)
            if not found.is_sound:
                unsound.append(i)
    probability = softmax(logs + offsets)
    return Odds(probability, float(softmax(net_logs + offsets, axis=1).std(axis=0).max()), unsound)


def _from_likelihood(
    pair: tuple[Run, Run], columns: Array, observed: Array, seed: SeedSequence
) -> TailOdds | None:
    """Model the raw values if they were kept, and else the statistics."""

    def sample_of(run: Run) -> Sample:
        bank, inputs = run.bank, _inputs(run, stream(seed, "inputs"))
        if not bank._positions:
            return Sample(inputs, np.arange(len(inputs)), run.values[:, columns])
        good, kept = bank._succeeded, bank._has_values
        return Sample(inputs, np.flatnonzero(kept[good]), bank._values(np.flatnonzero(kept & good)))

    samples, bank = (sample_of(pair[0]), sample_of(pair[1])), pair[0].bank
    if bank._positions:
        return tail_odds(samples, bank._observed_values, bank._positions.shapes, seed)
    return tail_odds(samples, observed[columns], None, seed)


def _inputs(run: Run, rng: Generator) -> Array:
    support, theta = run.model._prior.support, run.bank.theta[run.bank._succeeded]
    points = support.coordinates(theta)
    cloud = Cloud.fit(support.coordinates(theta, rng), support, rng)
    return Features.fit(points, cloud, support)(points)[1]
