"""Telling from statistics which of several models made them.

Odds depend on the data mostly through each model's estimates and through what those leave
unexplained. Regressions find these, so that the nets have few inputs to learn from.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import SeedSequence
from scipy.special import softmax

from fastmeta._inference.density.columns import evidence_for
from fastmeta._inference.density.net import Head, MixtureNet
from fastmeta._inference.density.training import Duration, Trainee, train_nets
from fastmeta._inference.summaries.normal_scores import Scores
from fastmeta._linear.ridge import solve_ridge
from fastmeta._runs.seeds import stream
from fastmeta._typing import Array

_N_FOLDS = 6
_TRAINING = Duration(20, 600, 12_000)
_DECAY = 0.3
_MAX_SCORES_SHOWN = 120
_MAX_SCORES_FOR_SQUARES = 60
_MAX_ESTIMATES = 24
_CLEAR_LEAD = 2.5  # Standard errors. It is the best of several, so chance alone gives it some.
_WILDEST = 6.0  # In sds.
_OTHER_CLASS = -30.0  # As a target of a classifier, the log likelihood of a wrong class.


class Labelled(NamedTuple):
    """Simulations of k models, in random order."""

    labels: Array  # (n,)
    targets: list[Array]  # For each model, the warped parameters of its own rows.


class Verdict(NamedTuple):
    """What the best view of the statistics tells."""

    table: int  # Which of them that is a view of.
    by_net: Array  # (nets, k): the probabilities of the observed data
    held_out: Array  # (n, k): those of each simulation, by a net that did not learn from it
    labels: Array  # (n,): the model that made it

    @property
    def confusion(self) -> Array:
        """Row i holds the shares of model i's simulations that were taken for each model."""
        k = self.held_out.shape[1]
        taken = np.eye(k)[self.held_out.argmax(axis=1)]
        return np.array([taken[self.labels == i].mean(axis=0) for i in range(k)])

    def accuracy(self, i: int, j: int) -> float:
        """Return how often the right one of two models is picked."""
        lead, labels = self.held_out[:, i] - self.held_out[:, j], self.labels
        return float((lead[labels == i] > 0).mean() + (lead[labels == j] <= 0).mean()) / 2


def classify(
    tables: list[Array], plain: list[bool], known: Labelled, seed: SeedSequence
) -> Verdict:
    """Try ``(n + 1, d)`` tables of statistics, whose last row is the observed data.

    Those marked ``plain`` ignore the order of the rows, which data need not share with simulations.
    So they win unless another is clearly better.
    """
    labels, k = known.labels, len(known.targets)
    targets = np.where(labels[:, None] == np.arange(k), 0, _OTHER_CLASS)
    folds = _folds(len(labels))
    views = [(i, view) for i, table in enumerate(tables) for view in _views(table, known)]

    def train(jobs: list[tuple[int, int]]) -> list[tuple[Array, Array]]:
        """For each view and fold, return the scores of that fold, and its probabilities."""
        entries, found = [], []
        for view, fold in jobs:
            inputs, rng = views[view][1], stream(seed, view, fold)
            start = MixtureNet.start(Head(k, 0, False), inputs.shape[1], rng)
            entries.append(Trainee(start, inputs[:-1], targets, folds[fold], rng, _DECAY))
        for (view, fold), (net, scores) in zip(jobs, train_nets(entries, _TRAINING), strict=True):
            logits = net.mixtures(views[view][1][np.append(folds[fold], -1)])[..., 0]
            found.append((scores, softmax(logits.astype(float), axis=1)))
        return found

    tries = train([(view, 0) for view in range(len(views))])
    best, *rest = np.argsort([-scores.mean() for scores, _ in tries], kind="stable").tolist()
    for rival in [i for i in rest if plain[views[i][0]] > plain[views[best][0]]][:1]:
        lead = tries[best][0] - tries[rival][0]
        best = best if evidence_for(lead) > _CLEAR_LEAD else rival
    others = train([(best, fold) for fold in range(1, _N_FOLDS)])
    results = [probabilities for _, probabilities in (tries[best], *others)]
    by_net = np.array([own[-1] for own in results])
    return Verdict(views[best][0], by_net, np.vstack([own[:-1] for own in results]), labels)


def _folds(n: int) -> list[Array]:
    return np.array_split(np.arange(n), _N_FOLDS)


def _views(table: Array, known: Labelled) -> list[Array]:
    """List the inputs to try. Normal scores tame tails, and plain values keep what is linear."""
    table = np.ascontiguousarray(table[:, np.ptp(table[:-1], axis=0) > 0])
    if not table.size:
        return [np.zeros((len(table), 1))]
    scores = Scores.fit(table[:-1]).clipped(table)
    low, high = np.quantile(table[:-1], [0.0002, 0.9998], axis=0)
    views = [scores, _unit(table.clip(low, high))]
    # Estimates from no more statistics than parameters would leave nothing but the folds' noise.
    if table.shape[1] > sum(own.shape[1] for own in known.targets):
        views = [_estimates_and_misfit(values, known) for values in views]
        views += [np.hstack([views[0], scores])] * (table.shape[1] <= _MAX_SCORES_SHOWN)
    return [_unit(view).clip(-_WILDEST, _WILDEST) for view in views]


def _estimates_and_misfit(values: Array, known: Labelled) -> Array:
    """Return each model's estimates, the size of what they leave, and a guess at the model."""
    labels, k = known.labels, len(known.targets)
    estimates = np.hstack([_predicted(values, labels == i, known.targets[i]) for i in range(k)])
    if estimates.shape[1] > _MAX_ESTIMATES:
        axes = np.linalg.eigh(np.cov(estimates.T))[1]
        estimates = estimates @ axes[:, -_MAX_ESTIMATES:]
    everywhere = np.ones(len(labels), bool)
    left = values - _predicted(_unit(estimates), everywhere, values[:-1])
    size = np.log(np.square(left).mean(axis=1, keepdims=True) + 1e-12)
    squares = _unit(left**2)[:, : values.shape[1] * (values.shape[1] <= _MAX_SCORES_FOR_SQUARES)]
    classes = np.eye(k)[labels, int(k == 2) :]
    guess = _predicted(np.hstack([values, squares]), everywhere, classes)
    return np.hstack([estimates, size, guess])


def _predicted(values: Array, own: Array, targets: Array) -> Array:
    """Regress the targets of the rows marked ``own``. Predict all, each without its own fold."""
    table = np.hstack([values[:-1][own], targets, np.ones((len(targets), 1))])
    folds, places = _folds(len(own)), np.flatnonzero(own)
    grams = np.array(
        [x.T @ x for x in np.split(table, places.searchsorted([f[0] for f in folds[1:]]))]
    )
    whole = grams.sum(axis=0, keepdims=True)
    coef, intercept = solve_ridge(np.vstack([whole - grams, whole]), values.shape[1])
    pieces = zip([*folds, np.array([-1])], coef, intercept, strict=True)
    return np.vstack([values[rows] @ slopes.T + start for rows, slopes, start in pieces])


def _unit(columns: Array) -> Array:
    centred = columns - columns[:-1].mean(axis=0)
    centred /= np.abs(centred[:-1]).max(axis=0) + 1e-300  # So that squares cannot overflow.
    return centred / (centred[:-1].std(axis=0) + 1e-100)
