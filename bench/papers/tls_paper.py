"""The paper's figures, the Gaussian example by Monte Carlo, and the theory against training."""

import warnings

import numpy as np
from scipy import stats

from bench.report import Report
from fastmeta import tls

PAPER = {"n_neurons": 20, "domain": (0, 1), "progress": False}
PROBABLE_ERRORS = {(40, 0.01): 0.017, (40, 0.02): 0.021, (20, 0.01): 0.019, (20, 0.02): 0.023}
LEVELS = (np.arange(2_000) + 0.5) / 2_000
DENSITY = LEVELS**2


def gaussian_example(report: Report) -> None:
    truth = {"mean": 0.3, "variance": 0.25, "prior_mean": -0.5, "prior_variance": 1}
    model = {"n_neurons": 1, "prior": stats.norm(-0.5, 1), "error": "squared", "domain": (-12, 12)}
    samples = stats.norm(0.3, 0.5).ppf(LEVELS)
    for target in (0.25, 0.05):
        for method, n_nets in (("annealed", 400_000), ("quenched", 60_000)):
            common = {"sizes": [0, 1, 5, 20, 100], "target_error": target, "method": method}
            beta = "per-net" if method == "annealed" else 1 / (2 * target)
            result = tls.predict(
                samples, n_nets=n_nets, beta=beta, random_state=0, progress=False, **common, **model
            )
            miss = np.abs(result.app / tls.gaussian_app(**common, **truth) - 1).max()
            report.check(f"Gaussian, {method}, target {target}: worst error", miss, high=0.01)


def main() -> None:
    warnings.simplefilter("ignore", UserWarning)
    report, draws = Report(), np.random.default_rng(0).random((50, 100)) ** 2
    for (m, target), printed in PROBABLE_ERRORS.items():
        label, run = f"m={m}, target {target}", {**PAPER, "target_error": target}
        small = [
            tls.predict(x, sizes=[m], n_nets=1000, n_uniform=300, random_state=seed, **run)
            for seed, x in enumerate(draws)
        ]
        mean = np.mean([result.probable_error for result in small])
        report.check(f"{label}: probable error", mean, printed - 0.001, printed + 0.001)
        trials = tls.train_trials(DENSITY, size=m, n_trials=5_000, random_state=0, **run)
        measured = float(trials.error[trials.reached].mean())
        report.show(f"{label}: trained nets, share on target", [measured, trials.reached.mean()])
        quenched = tls.predict(DENSITY, sizes=[m], method="quenched", random_state=0, **run)
        report.check(
            f"{label}: quenched", quenched.expected_error, 0.95 * measured, 1.05 * measured
        )
        annealed = tls.predict(DENSITY, sizes=[m], n_nets=100_000, random_state=0, **run)
        report.show(f"{label}: annealed", annealed.expected_error)
    exact = tls.predict(
        DENSITY, target_error=0.01, sizes=[20, 40, 100], n_nets=100_000, random_state=0, **PAPER
    )
    report.check("APP(20) with exact integrals", exact.app[0], 1.177, 1.197)
    report.show("Effective sample size at 20, 40 and 100", exact.ess)
    gaussian_example(report)
    report.finish()


if __name__ == "__main__":
    main()
