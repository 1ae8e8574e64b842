"""Thinning parameters that were drawn from another law, the design, until they follow the prior.

A logistic regression tells the design from draws of the prior, and its odds are the ratio of their
densities. It takes only the terms that are beyond chance, so true draws are left as they are.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtri

from fastmeta._inference.model.prior import Prior
from fastmeta._typing import Array

TOLERATED_SHORTFALL = 0.02  # The share of the prior's mass that the kept rows may lack.
_FALSE_ALARMS = 1e-3  # The chance of thinning true draws of the prior.
_KNOTS, _TAIL = np.linspace(0.1, 0.9, 5), 2.5  # Where the log odds may bend: ranks, and a score.
_MAX_GRID_VALUES = 300  # A parameter with more distinct values is taken as continuous.
_MASS_LEFT_SHORT = 0.002  # Of the prior. To spare no tail would cost most of the simulations.
_LEAST_KEPT, _LEAST_SHARE_KEPT = 1000, 0.05  # Rows that are not given up for a small shortfall.
_SPARE = 1.5  # Times the rows that a fit needs, since the count that is kept is random.
_RIDGE = 1e-3  # It keeps the odds finite where a design has holes.
# Limits on time.
_MAX_ROWS = 20_000
_N_PASSES, _NEWTON_STEPS = 12, 8
_MAX_PARAMETERS_FOR_SHAPES = 6


class Thinning(NamedTuple):
    """The rows to keep, the share of the prior that they still lack, and a θ where they do."""

    kept: Array  # (n,)
    shortfall: float
    example: Array  # (p,)


def thin_to_prior(theta: Array, prior: Prior, needed: int, rng: np.random.Generator) -> Thinning:
    """Study ``(n, p)`` parameters, in random order and in the support. A fit takes ``needed``."""
    draws = prior.sample(int(np.clip(4 * len(theta), 2000, _MAX_ROWS)), rng)
    ordered = np.sort(draws.T)
    spread = _off_the_grid(theta, prior, rng)
    of_design, of_prior = (_terms(each[:_MAX_ROWS], ordered) for each in (spread, draws))
    coef = _log_odds(of_design, of_prior)
    if not coef[1:].any():
        return Thinning(np.ones(len(theta), bool), 0.0, draws[0])
    parts = np.array_split(spread, len(spread) // _MAX_ROWS + 1)
    ratios = np.exp(np.concatenate([_terms(part, ordered) @ coef for part in parts]).clip(max=50))
    at_prior = np.exp((of_prior @ coef).clip(-50, 50))
    cap, shortfall = _best_cap(ratios, at_prior, needed)
    example = draws[np.argsort(-at_prior)[int(shortfall * len(draws) / 2)]]
    return Thinning(rng.random(len(theta)) * cap < ratios, shortfall, example)


def _best_cap(ratios: Array, at_prior: Array, needed: int) -> tuple[float, float]:
    """Choose a cap, given the ratios at the rows and at draws of the prior. Add its shortfall.

    A row is kept with the chance ratio / cap. Where that passes 1, the prior is left short.
    """
    caps = np.quantile(at_prior, 1 - np.geomspace(0.999, 1e-3, 60))
    shortfalls = np.array([np.maximum(1 - cap / at_prior, 0).mean() for cap in caps])
    counts = np.array([np.minimum(ratios / cap, 1).sum() for cap in caps])
    comfortable = min(max(_LEAST_KEPT, _LEAST_SHARE_KEPT * counts[0]), counts[0] / 3)
    highest = np.count_nonzero(counts[1:] >= max(comfortable, _SPARE * needed))
    # The lowest cap that does nearly as well as the highest affordable one keeps the most rows.
    best = np.count_nonzero(shortfalls[:highest] > _MASS_LEFT_SHORT + 1.2 * shortfalls[highest])
    # Fewer simulations only widen the answer, but a shortfall moves it.
    tolerable = (shortfalls < TOLERATED_SHORTFALL / 2) & (counts >= _SPARE * needed)
    best = max(best, tolerable.argmax())
    return caps[best], float(shortfalls[best])


def _off_the_grid(theta: Array, prior: Prior, rng: np.random.Generator) -> Array:
    """Spread each value of a grid over the stretch that it stands for."""
    theta, support = theta.copy(), prior.support
    for j in np.flatnonzero(~support.discrete):
        values, index = np.unique(theta[:, j], return_inverse=True)
        if 2 < len(values) <= min(_MAX_GRID_VALUES, len(theta) / 2):
            padded = np.pad(values, 1, "reflect", reflect_type="odd")
            edges = ((padded[:-1] + padded[1:]) / 2).clip(support.low[j], support.high[j])
            theta[:, j] = rng.uniform(edges[index], edges[index + 1])
    return theta


def _terms(theta: Array, ordered: Array) -> Array:
    """Expand each parameter's rank among the prior's ``(p, m)`` sorted draws. The first is 1."""
    m, p = ordered.shape[1], len(ordered)
    sides = [
        [draws.searchsorted(values, side) for draws, values in zip(ordered, theta.T, strict=True)]
        for side in ("left", "right")
    ]
    ranks = (np.mean(sides, axis=0).T + 0.5) / (m + 1)
    scores, flat = ndtri(ranks), 2 * ranks - 1
    columns = [np.ones((len(theta), 1)), scores, scores**2, flat, flat**2]
    columns += [np.maximum(ranks - knot, 0) for knot in _KNOTS]
    columns += [np.maximum(side * scores - _TAIL, 0) for side in (-1, 1)]
    pairs = [(scores, scores)]
    if p <= _MAX_PARAMETERS_FOR_SHAPES:
        pairs += [(one, other) for one in (flat, flat**2) for other in (flat, flat**2)]
    first, second = np.triu_indices(p, 1)
    return np.hstack(columns + [one[:, first] * other[:, second] for one, other in pairs])


def _log_odds(of_design: Array, of_prior: Array) -> Array:
    """Return the terms' coefficients in log(prior / design), adding the best few at each pass."""
    terms = np.vstack([of_design, of_prior])
    is_prior = np.arange(len(terms)) >= len(of_design)
    chosen, slopes = np.zeros(1, int), np.log([len(of_prior) / len(of_design)])
    least = ndtri(_FALSE_ALARMS / (2 * terms.shape[1])) ** 2
    for _ in range(_N_PASSES):
        # A score test of each term, given those that are in.
        used = terms[:, chosen]
        chances = expit(used @ slopes)
        weights = chances * (1 - chances)
        links = (used.T * weights) @ terms
        explained = np.linalg.solve(links[:, chosen] + _RIDGE * np.eye(len(chosen)), links)
        variances = weights @ terms**2 - (links * explained).sum(axis=0)
        gradient = (is_prior - chances) @ terms
        evidence = (gradient - gradient[chosen] @ explained) ** 2 / np.maximum(variances, 1e-2)
        evidence[chosen] = 0
        if evidence.max() < least:
            break
        new = np.flatnonzero(evidence >= max(least, evidence.max() / 2))
        chosen = np.r_[chosen, new]
        slopes = _logistic(terms[:, chosen], is_prior, np.r_[slopes, np.zeros(len(new))])
    coef = np.zeros(terms.shape[1])
    coef[chosen] = slopes
    return coef


def _logistic(terms: Array, labels: Array, slopes: Array) -> Array:
    """Take Newton's steps, each halved until it helps."""

    def loss(trial: Array) -> float:
        return (
            np.logaddexp(0, (1 - 2 * labels) * (terms @ trial)).sum() + _RIDGE / 2 * trial @ trial
        )

    for _ in range(_NEWTON_STEPS):
        chances, before = expit(terms @ slopes), loss(slopes)
        curvature = (terms.T * (chances * (1 - chances))) @ terms + _RIDGE * np.eye(len(slopes))
        step = np.linalg.solve(curvature, (labels - chances) @ terms - _RIDGE * slopes)
        trials = (slopes + step / 2**halvings for halvings in range(10))
        slopes = next((trial for trial in trials if loss(trial) < before), slopes)
    return slopes
