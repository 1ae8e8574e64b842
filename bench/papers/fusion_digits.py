"""On digits, the default fusion beats the product rule and logistic stacking."""

import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression

import fastmeta as fm
from bench.papers.fusion_tasks import digits
from bench.report import Report

METHODS = ("average", "product", "entropy", "mse", "apriori", "aposteriori", "log-linear")


def main() -> None:
    warnings.simplefilter("ignore", fm.ConvergenceWarning)
    learners = {name: fm.PosteriorFusion(method=name, random_state=0) for name in METHODS}
    learners["logistic stacking"] = LogisticRegression(max_iter=1000)
    report, splits, accuracy = Report(), [digits(seed) for seed in range(10)], {}
    for name, learner in learners.items():
        accuracy[name] = 100 * np.mean([learner.fit(*phi).score(*psi) for phi, psi in splits])
        report.show(name, accuracy[name])
    for peer in ("product", "logistic stacking"):
        report.check(f"Default less {peer}", accuracy["log-linear"] - accuracy[peer], low=2)
    report.finish()


if __name__ == "__main__":
    main()
