"""A new summary or density needs a definition and one line, as docs/architecture.md says."""

from dataclasses import dataclass

import numpy as np
from numpy.testing import assert_allclose

import fastmeta as fm
from fastmeta._inference.density import density
from fastmeta._inference.summaries import learned
from fastmeta._runs.parts import fields, kind

MODEL = fm.Model(lambda theta, rng: rng.normal(theta[0], 1, 4), {"m": (-5, 5)})
DATA = [0.2, 1.8, 0.7, 1.3]  # The posterior is N(1, 0.5²).


def mean_of_the_values(material, rng):
    means = material.fixed.values.mean(axis=1, keepdims=True)
    return learned.Summary("the mean", means - material.fixed.observed.mean())


@dataclass(frozen=True)
class Line:
    """The likelihood of a summary that is normal around a line in θ."""

    coef: np.ndarray
    trust: float = 1.0

    def __call__(self, points):
        return -self.trust * np.polyval(self.coef, points[:, 0]) ** 2 / 2


@kind("line, in a test", fields("coef", "trust"), Line)
def read_line(stored, q):
    return Line(stored.array("coef", 2), float(stored.array("trust")))


class AroundALine:
    allows_for_its_error = False

    def __init__(self, points, table, training):
        self.points, values = points[:, 0], table[:, 0]
        coef = np.polyfit(self.points, values, 1)
        sd = np.std(values - np.polyval(coef, self.points))
        self.values, self.likelihood = values / sd, Line(coef / sd)

    def log_densities(self, rows, at):
        return -((self.values[rows] - np.polyval(self.likelihood.coef, self.points[at])) ** 2) / 2

    def finished(self, seed):
        return self.likelihood


def test_a_new_summary_and_a_new_density_are_weighed_used_and_saved(monkeypatch, tmp_path):
    monkeypatch.setitem(learned.SUMMARIES, "mean", mean_of_the_values)
    monkeypatch.setitem(density.DENSITIES, "line", AroundALine)
    fm.fit(MODEL, DATA, n_simulations=2_000, random_state=0).save(tmp_path / "estimate")
    estimate = fm.load(tmp_path / "estimate")
    assert "the mean" in str(estimate)
    assert any(isinstance(x, Line) for x in estimate._result.posterior.target.likelihood.factors)
    assert_allclose([estimate.mean[0], estimate.sd[0]], [1, 0.5], atol=0.06)
