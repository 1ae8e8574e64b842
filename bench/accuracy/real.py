"""Hierarchies, gaps, named data, predictions and model choice, against exact answers.

Run ``python -m bench.accuracy.real``, with the names of some cases or with none for all. Budgets
are the defaults unless one is printed.
"""

import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import fastmeta as fm
from bench.accuracy import influenza
from bench.accuracy import real_models as models
from bench.report import Report, on_every_core
from bench.tasks import quiet_fit
from fastmeta._typing import Array

METHODS = "local", "density"
QUIET = {"random_state": 0, "progress": False}
N_FITS = 5


def errors(estimate: fm.Estimate, mean: Array, sd: Array) -> Array:
    """Return the worst parameter's shift in exact sds, and the worst relative error of an sd."""
    shifts, stretches = abs(estimate.mean - mean) / sd, abs(estimate.sd / sd - 1)
    return np.stack([shifts.max(axis=-1), stretches.max(axis=-1)], axis=-1)


def check(report: Report, label: str, found: Array, limits: tuple = (0.25, 0.2)) -> None:
    report.check(f"{label}: worst mean, in sds", found[..., 0], high=limits[0])
    report.check(f"{label}: worst sd, relative", found[..., 1], high=limits[1])


def fit_errors(model: fm.Model, data: Any, exact: tuple, seed: int, n: int = 10_000) -> Array:
    estimate = quiet_fit(model, data, n, seed)
    return errors(estimate, *exact)


def schools(report: Report) -> None:
    data = models.SCHOOL_ERRORS, models.SCHOOL_EFFECTS
    fits = [
        fm.fit(models.hierarchy(data[0]), data[1], random_state=seed, progress=False)
        for seed in range(N_FITS)
    ]
    exact = models.exact_hierarchy(*data)
    check(report, "eight schools", np.array([errors(each, *exact) for each in fits]), (0.15, 0.15))
    mu, tau, effect = fits[0].sample(8000, 0).T[:3]
    neck = np.std((effect - mu)[tau < 0.5]) / np.sqrt(np.mean(tau[tau < 0.5] ** 2))
    report.check("eight schools: spread in the neck, over τ", neck, 0.85, 1.15)


def groups(report: Report) -> None:
    found, rng = [], np.random.default_rng(0)
    for seed, (tau, error) in enumerate([(0.5, 3), (3, 3), (2, 1), (5, 1), (4, 8)]):
        noise = error * rng.uniform(0.7, 1.3, 30)
        data = rng.normal(rng.normal(2, tau, 30), noise)
        exact = models.exact_hierarchy(noise, data)
        found.append(fit_errors(models.hierarchy(noise), data, exact, seed, 20_000))
    check(report, "30 groups, 20,000 simulations", np.array(found))


def gaps(report: Report) -> None:
    rng = np.random.default_rng(0)
    theta, curves = map(
        np.array, zip(*(models.draw(models.decay(), rng) for _ in range(5000)), strict=True)
    )
    curves[rng.random(curves.shape).argsort(axis=1) < 7] = np.nan
    mean, sd = models.exact_decay(curves)
    found = [fit_errors(models.decay(), curves[i], (mean[i], sd[i]), i) for i in range(N_FITS)]
    check(report, "decay with gaps, fit", np.array(found))
    for method in METHODS:
        estimate = fm.train(models.decay(0.4), method=method, **QUIET).estimate_many(curves)
        check(
            report, f"decay with gaps, {method}, median", np.median(errors(estimate, mean, sd), 0)
        )
        each = np.median(abs(estimate.mean - mean) / sd, axis=0)
        report.show(f"decay with gaps, {method}, median: each mean, in sds", each)
        low, high = np.moveaxis(estimate.interval(), 2, 0)
        covered = ((low <= theta) & (theta <= high)).mean(axis=0)
        report.check(f"decay with gaps, {method}: coverage", covered, 0.88, 0.92)


def _every_way(report: Report, label: str, model: fm.Model, exact: Callable, near: list) -> None:
    """Fit data sets made at ``near``, and estimate 300 from the prior."""
    rng = np.random.default_rng(0)
    some = [model.simulate(np.array(near), rng) for _ in range(N_FITS)]
    found = [fit_errors(model, data, exact(data), seed) for seed, data in enumerate(some)]
    check(report, f"{label}, fit", np.array(found))
    many = [models.draw(model, rng)[1] for _ in range(300)]
    mean, sd = np.swapaxes([exact(data) for data in many], 0, 1)
    for method in METHODS:
        estimate = fm.train(model, method=method, **QUIET).estimate_many(many)
        check(report, f"{label}, {method}, median", np.median(errors(estimate, mean, sd), axis=0))


def deadline(report: Report) -> None:
    _every_way(report, "waiting times", models.waiting_times(), models.exact_waiting_times, [1.0])


def events(report: Report) -> None:
    _every_way(report, "event times", models.events(), models.exact_events, [4, -0.1])


def series(report: Report) -> None:
    _every_way(report, "two series", models.two_series(), models.exact_two_series, [1.5, 0.5])


def doses(report: Report) -> None:
    model, rng = models.dosed_decay(), np.random.default_rng(0)
    theta, subjects = zip(*(models.draw(model, rng) for _ in range(1000)), strict=True)
    dose, curves = map(np.array, zip(*subjects, strict=True))
    least = np.sqrt(np.mean((models.exact_decay(curves, dose)[0] - theta) ** 2, axis=0))
    for method in METHODS:
        mean = fm.train(model, method=method, **QUIET).estimate_many(subjects).mean
        rmse = np.sqrt(np.mean((mean - theta) ** 2, axis=0))
        report.check(f"doses, {method}: error over the exact mean's", rmse / least, high=1.1)


_CHOICES = {
    "counts": (lambda: models.count_models(30), models.exact_counts),
    "regressions": (lambda: models.regressions(30), models.exact_regressions),
}


def _choice_error(name: str, seed: int) -> float:
    rivals, exact = _CHOICES[name][0](), _CHOICES[name][1]
    data = models.draw(list(rivals.values())[seed % len(rivals)], np.random.default_rng(seed))[1]
    with warnings.catch_warnings(action="ignore"):
        found = fm.compare(rivals, data, random_state=seed, progress=False)
    return abs(found.probability - exact(data)).max()


def choice(report: Report) -> None:
    for name in _CHOICES:
        found = on_every_core(_choice_error, [(name, seed) for seed in range(50)])
        report.check(f"{name}: mean error of the worst probability", np.mean(found), high=0.05)
        report.show(f"{name}: its greatest", np.max(found))


def predictions(report: Report) -> None:
    (model, counts), rng = influenza.problem(1), np.random.default_rng(0)
    points, weights = influenza.exact_grid(counts)
    ratio = points[:, 0] / points[:, 1]
    mean, sd = weights @ ratio, np.sqrt(weights @ (ratio - weights @ ratio) ** 2)
    exact = [model.simulate(theta, rng) for theta in rng.choice(points, 40_000, p=weights)]
    shifts, widths = [], []
    for seed in range(N_FITS):
        estimate = fm.fit(model, counts, random_state=seed, progress=False)
        shifts.append(abs(estimate.derive(R0=lambda beta, gamma: beta / gamma).mean[0] - mean) / sd)
        both = estimate.predict(20_000, random_state=seed), exact
        own, wanted = (np.ptp(np.quantile(x, [0.05, 0.95], axis=0), axis=0) for x in both)
        widths.append(abs(own / wanted - 1).max())
    report.check("influenza: β/γ, in sds", shifts, high=0.2)
    report.check("influenza: worst day's 90% band, relative", widths, high=0.15)


CASES = schools, groups, gaps, deadline, events, series, doses, choice, predictions

if __name__ == "__main__":
    report = Report()
    for case in CASES:
        if case.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            case(report)
    report.finish()
