"""Forecasts for classifiers at 5 times a pilot of 200, against the inverse power law.

The peer is what a user of scikit-learn would write: ``learning_curve`` with as many fits, then
a + b m^-c with c from 0.5 to 1. With ``choosing``, it shows the tasks that chose the method.
"""

import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.datasets import load_digits, make_classification, make_hastie_10_2, make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold, learning_curve
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import fastmeta as fm
from bench.report import Report
from bench.sample_size.forecast import fit_power_law

PILOT, FAR, N_PILOTS = 200, 1_000, 10


def tasks(choosing: bool) -> Iterator[tuple[str, Any, np.ndarray, np.ndarray]]:
    pixels, digit = load_digits(return_X_y=True)
    pixels, n = pixels / 16, 10_000
    logistic, tree = LogisticRegression(), DecisionTreeClassifier(random_state=0)
    if choosing:
        blobs = make_classification(n, 20, n_informative=8, random_state=0)
        yield "odd digits, logistic", logistic, pixels, digit % 2
        yield "digits, tree", tree, pixels, digit
        yield "digits, SVC", SVC(), pixels, digit
        yield "blobs, logistic", logistic, *blobs
        yield "blobs, neighbours", KNeighborsClassifier(), *blobs
        yield "moons, naive Bayes", GaussianNB(), *make_moons(n, noise=0.3, random_state=0)
    else:
        blobs = make_classification(n, 40, n_informative=12, n_classes=3, random_state=1)
        yield "digits, logistic", logistic, pixels, digit
        yield "high digits, tree", tree, pixels, digit > 4
        yield "digits, neighbours", KNeighborsClassifier(), pixels, digit
        yield "three blobs, logistic", logistic, *blobs
        yield "three blobs, naive Bayes", GaussianNB(), *blobs
        yield "spheres, SVC", SVC(), *make_hastie_10_2(n, random_state=0)


def true_error(learner: Any, X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> float:
    errors = []
    for _ in range(20):
        train, test = np.split(rng.permutation(len(X)), [FAR])
        errors.append(1 - clone(learner).fit(X[train], y[train]).score(X[test], y[test]))
    return float(np.mean(errors))


def peer_forecast(learner: Any, X: np.ndarray, y: np.ndarray, sizes: np.ndarray) -> float:
    folds = RepeatedStratifiedKFold(n_splits=10, n_repeats=2, random_state=0)
    sizes, _, scores = learning_curve(
        learner, X, y, train_sizes=sizes, cv=folds, shuffle=True, random_state=0
    )
    a, b, c = fit_power_law(sizes, 1 - np.nanmean(scores, axis=1))
    return a + b * FAR**-c


def main() -> None:
    warnings.simplefilter("ignore")
    report, rng, cases = Report(), np.random.default_rng(0), []
    for name, learner, X, y in tasks(sys.argv[1:] == ["choosing"]):
        truth = true_error(learner, X, y, rng)
        for _ in range(N_PILOTS):
            rows = rng.choice(len(X), PILOT, replace=False)
            result = fm.forecast(learner, X[rows], y[rows], random_state=rng, progress=False)
            peer = peer_forecast(learner, X[rows], y[rows], result.sizes)
            low, high = result.interval(FAR)
            cases.append((abs(result.error(FAR) - truth), abs(peer - truth), low <= truth <= high))
        misses = 100 * np.mean(cases[-N_PILOTS:], axis=0)[:2]
        report.show(f"{name}: true %, our miss, the peer's", [100 * truth, *misses])
    ours, theirs, coverage = np.mean(cases, axis=0).tolist()
    report.show("Mean miss of the power law, in points", 100 * theirs)
    report.check("Mean miss of the forecast, in points", 100 * ours, high=100 * theirs)
    report.show("Median misses: ours, the power law's", 100 * np.median(cases, axis=0)[:2])
    report.show("Coverage of the 90% band", coverage)
    report.finish()


if __name__ == "__main__":
    main()
