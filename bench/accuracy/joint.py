"""The joint posteriors of `train`: sbibm, the textbook tasks, other priors and designs, memory."""

import argparse
import time
import tracemalloc
import warnings

import numpy as np
from scipy import stats

import fastmeta as fm
from bench.accuracy.sbibm_tasks import MODELS, c2st, observation
from bench.report import Report, on_every_core, write
from bench.tasks import TASKS, cheap_model

# NPE with 100,000 simulations in the paper, as means over observations 1 to 3.
PUBLISHED = {
    "slcp_distractors": 0.865,
    "lotka_volterra": 0.976,
    "bernoulli_glm_raw": 0.617,
    "slcp": 0.850,
    "bernoulli_glm": 0.572,
    "gaussian_linear_uniform": 0.509,
    "gaussian_linear": 0.506,
    "sir": 0.586,
    "two_moons": 0.530,
    "gaussian_mixture": 0.565,
}
DEFAULT_TARGETS = {"gaussian_linear": 0.54, "bernoulli_glm": 0.61}
METHODS = "local", "density"
DATA = np.array([1.5, -1.5])


def train(model: fm.Model, method: str, n: int, seed: int = 0) -> fm.Estimator:
    return fm.train(model, n_simulations=n, method=method, random_state=seed, progress=False)


def score(task: str, method: str) -> dict:
    warnings.simplefilter("ignore", UserWarning)
    start = time.process_time()
    estimator = train(MODELS[task], method, 100_000)
    seconds, cases = time.process_time() - start, (observation(task, k) for k in (1, 2, 3))
    scores = [c2st(exact, estimator.estimate(data).sample(10_000, 0)) for data, exact in cases]
    return {"task": task, "method": method, "c2st": scores, "seconds": round(seconds, 1)}


def on_sbibm(report: Report) -> None:
    jobs = [(task, "density") for task in PUBLISHED] + [(task, "local") for task in DEFAULT_TARGETS]
    runs = on_every_core(score, jobs)
    write("joint", runs)
    means = [np.mean(run["c2st"]) for run in runs]
    for (task, method), mean in zip(jobs, means, strict=True):
        most = PUBLISHED[task] + 0.02 if method == "density" else DEFAULT_TARGETS[task]
        report.check(f"{task}, {method}: C2ST", mean, high=most)
    report.check("density: mean C2ST", np.mean(means[: len(PUBLISHED)]), high=0.59)


def on_textbook_tasks(report: Report) -> None:
    for name, build in TASKS.items():
        model = build()
        local, density = (
            [
                train(model, method, 10_000, seed).assess(
                    n_simulations=10_000, random_state=seed, progress=False
                )
                for seed in range(3)
            ]
            for method in METHODS
        )
        errors = [np.mean([each.error for each in results]) for results in (local, density)]
        report.check(f"{name}: error of local, then density", errors, high=errors[0] + 0.005)
        coverage = np.array([each.coverage for each in density])
        report.check(
            f"{name}: least and most coverage", [coverage.min(), coverage.max()], 0.88, 0.92
        )
        report.check(
            f"{name}: joint coverage", [each.joint_coverage for each in density], 0.88, 0.92
        )


def of_other_priors(report: Report) -> None:
    def simulate(theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(theta)

    def check(label: str, estimates: list[fm.Estimate]) -> None:
        shifts, stretches = (
            np.array([[each.mean - DATA / 2, each.sd] for each in estimates]).swapaxes(0, 1)
            / 0.5**0.5
        )
        report.check(f"{label}: worst mean, in sds", np.abs(shifts).max(), high=0.15)
        report.check(f"{label}: worst sd", np.abs(stretches - 1).max(), high=0.1)

    prior = dict.fromkeys("ab", stats.norm())
    model = fm.Model(simulate, dict.fromkeys("ab", stats.norm(0.5, 2)), batched=True)
    fits = [fm.fit(model, DATA, random_state=seed, progress=False) for seed in range(3)]
    check("with_prior, fit", [each.with_prior(prior) for each in fits])
    for method in METHODS:
        trained, shifted = [], []
        for seed in range(3):
            trained.append(train(model, method, 50_000, seed).estimate(DATA).with_prior(prior))
            theta = (rng := np.random.default_rng(seed)).normal([-0.4, 0.4], 1, (50_000, 2))
            options = {"prior": prior, "method": method, "random_state": seed, "progress": False}
            shifted.append(
                fm.from_simulations(theta, simulate(theta, rng), **options).estimate(DATA)
            )
        check(f"with_prior, {method}", trained)
        check(f"shifted design, {method}", shifted)


def of_memory(report: Report) -> None:
    peaks = []
    for n in 400_000, 4_000_000:
        tracemalloc.start()
        train(cheap_model(), "density", n)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    report.check("density: peak memory at ten times the simulations", peaks[1] / peaks[0], high=1.2)


PARTS = {
    "checks": (on_textbook_tasks, of_other_priors, of_memory),
    "sbibm": (on_sbibm,),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy.joint", description=__doc__)
    parser.add_argument("part", choices=PARTS)
    report = Report()
    warnings.simplefilter("ignore", fm.MultimodalWarning)
    for check in PARTS[parser.parse_args().part]:
        check(report)
    report.finish()


if __name__ == "__main__":
    main()
