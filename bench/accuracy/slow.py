"""Fits from a few hundred runs, against exact posteriors.

sbibm     nine tasks with 100 simulations (pip install --no-deps sbibm==1.1.0)
noise     simulators without noise of their own, and the verdict when they get too few runs
campaign  influenza in batches, with late and failed runs
coverage  90% intervals with 200 runs, on data sets from the prior
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np

import fastmeta as fm
from bench.accuracy import slow_cases
from bench.accuracy.sbibm_tasks import MODELS, c2st, observation
from bench.real_data import catalogue
from bench.real_data.case import Case, miss
from bench.report import Report, on_every_core
from bench.tasks import quiet_fit

# The best later results with 100 simulations, by a random forest (mackelab/npe-pfn).
PUBLISHED = {
    "two_moons": 0.760,
    "gaussian_mixture": 0.721,
    "slcp": 0.941,
    "sir": 0.591,
    "lotka_volterra": 0.910,
    "gaussian_linear": 0.636,
    "gaussian_linear_uniform": 0.650,
    "bernoulli_glm": 0.780,
    "bernoulli_glm_raw": 0.912,
}
# Each case's runs and seeds, and the limits on its shift and width.
WITH_NOISE = {
    "influenza": (200, 5, 0.25, 1.2),
    "lynx_hare": (500, 3, 0.35, 1.3),
    "absorption": (500, 3, 0.35, 1.3),
    "spring": (300, 3, 0.35, 1.3),
}


def _scores(task: str, number: int) -> list[float]:
    data, reference = observation(task, number)
    draws = quiet_fit(MODELS[task], data, 100, number).sample(10_000, number)
    return [c2st(reference, draws, forest) for forest in (False, True)]


def sbibm(report: Report, options: argparse.Namespace) -> None:
    jobs = [(task, number) for task in PUBLISHED for number in (1, 2, 3)]
    scores = np.reshape(on_every_core(_scores, jobs), (-1, 3, 2)).mean(axis=1)
    for (task, best), own in zip(PUBLISHED.items(), scores, strict=True):
        report.show(f"{task}: by the MLP, the forest, and published", [*own, best])
    report.check("mean C2ST, by the MLP and by the forest", scores.mean(axis=0), high=0.75)


def _case(name: str, archive: Path) -> Case:
    make = getattr(slow_cases, name)
    return make(catalogue.load(name, archive)) if name in catalogue.CASES else make()


def _misses(name: str, n: int, seed: int, archive: Path) -> list[float]:
    case = _case(name, archive)
    estimate = quiet_fit(case.model, case.data, n, seed)
    return [*miss(estimate.sample(4000, seed), case.exact), estimate.converged]


def noise(report: Report, options: argparse.Namespace) -> None:
    for name, (n, n_seeds, shift, width) in WITH_NOISE.items():
        runs = np.array(
            on_every_core(_misses, [(name, n, x, options.data) for x in range(n_seeds)])
        )
        report.check(f"{name}, {n} runs: shift", np.median(runs[:, 0]), high=shift)
        report.check(f"{name}, {n} runs: width", np.median(runs[:, 1]), high=width)
        report.show(
            f"{name}: worst shift, and converged of {n_seeds}", [runs[:, 0].max(), runs[:, 2].sum()]
        )
    jobs = [(name, n, 0, options.data) for name in list(WITH_NOISE)[1:] for n in (60, 120)]
    runs = np.array(on_every_core(_misses, jobs))
    is_far_off = (runs[:, 0] > 1) | (runs[:, 1] > 2)
    report.show(f"far off, of {len(runs)} with 60 or 120 runs", is_far_off.sum())
    report.check("of those, said to have converged", runs[is_far_off, 2].sum(), high=0)


def _in_batches(seed: int, has_noise: bool) -> tuple[float, float]:
    case, rng = slow_cases.influenza(), np.random.default_rng(seed)
    simulate = (case.model if has_noise else fm.examples.influenza()).simulate
    model = fm.Model(None, case.model.prior, noise=case.model.noise if has_noise else None)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):

        def reopened() -> fm.Campaign:
            return fm.Campaign(
                Path(folder, "runs"), model, case.data, n_simulations=400, random_state=seed
            )

        late: dict[int, object] = {}
        while batch := reopened().ask(50):
            reopened().tell(list(late), list(late.values()))
            results = {
                key: None if rng.random() < 0.03 else simulate(theta, np.random.default_rng(own))
                for key, own, theta in zip(batch.ids, batch.seeds, batch.theta, strict=True)
            }
            late = {key: results.pop(key) for key in batch.ids[rng.random(len(batch)) < 0.1]}
            reopened().tell(list(results), list(results.values()))
        reopened().tell(list(late), list(late.values()))
        return miss(reopened().estimate().sample(4000, seed), case.exact)


def campaign(report: Report, options: argparse.Namespace) -> None:
    for has_noise, n_seeds, label in (False, 5, "told the counts"), (True, 2, "with noise="):
        runs = on_every_core(_in_batches, [(seed, has_noise) for seed in range(n_seeds)])
        shift, width = np.median(runs, axis=0)
        report.check(f"{label}: shift", shift, high=0.5)
        report.check(f"{label}: width", width, high=1.4)


def _covered(name: str, seed: int) -> np.ndarray:
    model, rng = getattr(fm.examples, name)(), np.random.default_rng([200, seed])
    theta = model.sample_prior(1, rng)[0]
    low, high = quiet_fit(model, model.simulate(theta, rng), 200, seed).interval().T
    return (low <= theta) & (theta <= high)


def coverage(report: Report, options: argparse.Namespace) -> None:
    for name in "influenza", "ma2", "ricker":
        shares = np.mean(on_every_core(_covered, [(name, seed) for seed in range(100)]), axis=0)
        report.show(f"{name}: each parameter", shares)
        report.check(f"{name}: coverage", shares.mean(), low=0.87)


def main() -> None:
    parts = {part.__name__: part for part in (sbibm, noise, campaign, coverage)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, help="the .npz of posteriordb's data and draws")
    options, report = parser.parse_args(), Report()
    if options.part == "noise" and not options.data:
        parser.error("give the .npz of posteriordb's data and draws as --data=PATH")
    parts[options.part](report, options)
    report.finish()


if __name__ == "__main__":
    main()
