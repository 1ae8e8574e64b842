import numpy as np

import fastmeta as fm
from fastmeta._inference.campaign import drawing
from fastmeta._inference.density.values.emulator import Emulator
from fastmeta._inference.density.values.likelihood import ValueLikelihood
from tests import models

MODEL = fm.Model(lambda theta, rng: rng.gamma(*theta, 80), {"shape": (0.5, 5), "scale": (0.1, 5)})
DATA = np.random.default_rng(0).gamma(2, 1, 80)


def first_factor(estimate):
    return estimate._result.posterior.target.likelihood.factors[0]


def test_an_emulator_is_saved_and_one_with_a_false_peak_is_never_used(
    monkeypatch, tmp_path, recwarn
):
    right = fm.fit(MODEL, DATA, n_simulations=1_500, random_state=0)
    assert isinstance(first_factor(right), Emulator)

    def astray(*arguments):
        emulator = emulate(*arguments)
        emulator.coef[1] += 5  # A tilt along the first parameter.
        return emulator

    emulate = drawing.emulate
    monkeypatch.setattr(drawing, "emulate", astray)
    exact = fm.fit(MODEL, DATA, n_simulations=1_500, random_state=0)
    assert isinstance(first_factor(exact), ValueLikelihood)
    assert np.abs((exact.mean - right.mean) / right.sd).max() < 0.5
    for estimate in right, exact:
        estimate.save(tmp_path / "estimate")
        assert models.bits(fm.load(tmp_path / "estimate")) == models.bits(estimate)
