import numpy as np
import pytest

import fastmeta as fm
from bench.scaling.resuming import kill_and_resume
from fastmeta._inference.amortised import choice as auto_statistics
from fastmeta._inference.amortised.regression import gate
from fastmeta._inference.model.prior import Prior
from fastmeta._runs import checkpoints
from tests import models
from tests.release import cases

UNIT = {"a": (0, 1)}


class Counted:
    """A batched simulator that counts its rows, and is interrupted after ``limit`` of them."""

    def __init__(self, limit=10**9, noise=0.1):
        self.limit, self.noise, self.n_rows = limit, noise, 0

    def __call__(self, theta, rng):
        if self.n_rows > self.limit:
            raise KeyboardInterrupt
        self.n_rows += len(theta)
        return rng.normal(theta, self.noise)


def run(simulate, path, prior=UNIT, **options):
    options = {"n_simulations": 3_000, "random_state": 0, "progress": False, **options}
    return models.bits(
        fm.train(fm.Model(simulate, prior, batched=True), checkpoint=path, **options).estimate(
            [0.5]
        )
    )


@pytest.mark.parametrize("limit", [3_000, 100_000, 270_000])
def test_resuming_repeats_no_saved_work(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(checkpoints, "_MIN_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(checkpoints, "_WORK_PER_SAVE", 0)
    with pytest.raises(KeyboardInterrupt):
        run(first := Counted(limit), tmp_path / "run", n_simulations=320_000)
    assert run(second := Counted(), tmp_path / "run", n_simulations=320_000) == run(
        Counted(), None, n_simulations=320_000
    )
    assert first.n_rows + second.n_rows < 320_100


def other_gate(monkeypatch):
    monkeypatch.setattr(gate, "_STEPS_PER_UNIT", 37)


def other_streams(monkeypatch):
    """Change the long draws, which the fingerprint of a model does not see."""
    sample = Prior.sample
    monkeypatch.setattr(
        Prior, "sample", lambda self, n, rng: sample(self, n, rng)[:: -1 if n > 1000 else 1]
    )


def other_choice(monkeypatch):
    monkeypatch.setattr(auto_statistics, "CLEARLY", np.inf)


@pytest.mark.filterwarnings("ignore:.*simulations gave NaN")
@pytest.mark.parametrize(
    ("name", "change"),
    [("streaming", other_gate), ("streaming", other_streams), ("auto", other_choice)],
)
def test_stored_work_keeps_its_meaning(tmp_path, monkeypatch, name, change):
    whole, _ = cases.run_training(name, tmp_path / "run")
    change(monkeypatch)
    resumed, n_simulated = cases.run_training(name, tmp_path / "run")
    assert n_simulated < 20
    assert resumed.estimator.statistics == whole.estimator.statistics
    assert resumed.mean == pytest.approx(whole.mean, abs=0.1 * whole.sd.min())
    located = [each._result.posterior.location for each in (resumed, whole)]
    assert located[0].tobytes() == located[1].tobytes()


def test_a_killed_driver_resumes(tmp_path):
    assert kill_and_resume(tmp_path, n_kills=2, n_simulations=1_500).same_bits


def test_no_seed_resumes_with_the_stored_one(tmp_path):
    assert run(Counted(), tmp_path / "run", random_state=None) == run(
        Counted(100), tmp_path / "run", random_state=None
    )


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"random_state": 1}, "random_state \\(0 there, 1 here\\)"),
        ({"n_simulations": 4_000}, "n_simulations"),
        ({"method": "linear"}, "method"),
        ({"prior": {"a": (0, 2)}}, "prior or constraint"),
        ({"simulate": Counted(noise=0.11)}, "differs in simulator or statistics"),
    ],
)
def test_another_run_is_refused(tmp_path, change, reason):
    run(Counted(), tmp_path / "run")
    before = (tmp_path / "run").read_bytes()
    with pytest.raises(ValueError, match=reason):
        run(**{"simulate": Counted(), "path": tmp_path / "run", **change})
    assert (tmp_path / "run").read_bytes() == before


def test_a_bad_path_fails_before_the_work(tmp_path):
    (tmp_path / "notes").write_text("my notes")
    with pytest.raises(ValueError, match="Cannot read"):
        run(Counted(100), tmp_path / "notes")
    with pytest.raises(FileNotFoundError, match="no folder"):
        run(Counted(100), tmp_path / "absent" / "run")
    assert (tmp_path / "notes").read_text() == "my notes"
