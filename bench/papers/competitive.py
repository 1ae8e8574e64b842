"""CompetitiveNet's use of its units, and its held-out distortion against KMeans, over 10 seeds."""

import numpy as np
from scipy.stats import entropy
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, load_sample_image

from bench.report import Report
from fastmeta import CompetitiveNet

SEEDS = range(10)


def main() -> None:
    report, digits, rng = Report(), load_digits().data, np.random.default_rng(0)
    for conscience in (True, "published", False):
        nets = [
            CompetitiveNet(32, conscience=conscience, init="uniform", random_state=seed).fit(digits)
            for seed in SEEDS
        ]
        wins, label = np.array([net.win_frequency_ for net in nets]), f"conscience={conscience}"
        dead, evenness = (wins == 0).sum(axis=1), entropy(wins, base=32, axis=1)
        if conscience is True:
            report.check(f"{label}: most dead units", dead.max(), high=0)
            report.check(f"{label}: least win entropy", evenness.min(), 0.99)
        means = dead.mean(), evenness.mean(), np.mean([net.training_error_ for net in nets])
        report.show(f"{label}: dead units, entropy, distortion", means)
    pixels = rng.choice(load_sample_image("china.jpg").reshape(-1, 3), 40_000).astype(float)
    sets = {"digits": digits, "pixels": pixels, "paper's density": rng.random((20_000, 1)) ** 2}
    for name, points in sets.items():
        ratios = np.zeros(3)
        for seed in SEEDS:
            train, test = np.array_split(rng.permutation(points), 2)
            for i, k in enumerate((8, 32, 128)):
                ours = CompetitiveNet(k, random_state=seed).fit(train).score(test)
                ratios[i] += ours / KMeans(k, random_state=seed).fit(train).score(test) / len(SEEDS)
        report.check(f"{name}: distortion / KMeans' at k = 8, 32, 128", ratios, high=1.03)
    grid = np.indices((4, 4)).reshape(2, -1).T[:, None]
    for name, sd in {"round": [0.05, 0.05], "long": [0.1, 0.02]}.items():
        clusters = grid + rng.normal(0, sd, (16, 200, 2))
        best = sum(KMeans(2, n_init=10, random_state=0).fit(each).inertia_ for each in clusters)
        for kind in CompetitiveNet, KMeans:
            errors = [
                kind(32, random_state=seed).fit(np.vstack(clusters)).inertia_ for seed in SEEDS
            ]
            label = f"{name} clusters, {kind.__name__}: mean, worst / best"
            ratios = np.array([np.mean(errors), np.max(errors)]) / best
            if kind is CompetitiveNet:
                report.check(label, ratios, high=1.05)
            else:
                report.show(label, ratios)
    report.finish()


if __name__ == "__main__":
    main()
