"""``method="density"`` has all that the default has."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastmeta as fm
from fastmeta._inference.amortised import choice
from fastmeta._inference.amortised.joint import streaming as density_streaming
from fastmeta._inference.api import train as training
from fastmeta._runs import checkpoints
from tests import models
from tests.inference.storage.test_training_checkpoint import Counted, run

OBSERVED = np.random.default_rng(0).normal(1, 0.8, 50)


def train(model, n=4_000, **options):
    return fm.train(
        model, n_simulations=n, method="density", random_state=0, progress=False, **options
    )


def test_misfit_and_refining():
    estimator = train(models.normal())
    assert "density net" in repr(estimator)
    with pytest.warns(fm.MisfitWarning):
        assert np.isfinite(estimator.estimate(1e6 * OBSERVED).sample(10, 0)).all()
    refined = estimator.refine(OBSERVED, n_rounds=1, n_simulations=1_000, random_state=0)
    for estimate in refined, refined.estimator.estimate(OBSERVED):
        assert_allclose(estimate.mean, estimator.estimate(OBSERVED).mean, atol=0.06)


@pytest.mark.parametrize("n", [100, 500])
def test_few_simulations_are_not_overconfident(n):
    result = train(models.normal(), n).assess(random_state=0)
    assert min(*result.coverage, result.joint_coverage) > 0.8


def test_a_range_of_sizes():
    model = fm.Model(
        lambda t, rng, n: rng.normal(t[0], 1, n),
        {"mu": stats.norm()},
        size=(10, 200),
        statistics=lambda x: [x.mean()],
    )
    estimator = train(model, 8_000)
    for n in 15, 150:
        assert estimator.estimate(np.zeros(n)).sd[0] == pytest.approx((n + 1) ** -0.5, rel=0.12)
    assert estimator.sample_size({"mu": 0.125}) == pytest.approx(63, rel=0.2)


def test_a_certain_whole_number_is_certain():
    model = fm.Model(models.noisy_theta, {"k": stats.randint(0, 5), "a": (0, 1)}, statistics="raw")
    assert np.mean(train(model).estimate([2.05, 0.5]).sample(2_000, 0)[:, 0] == 2) > 0.99


def test_threads_and_executors_give_the_same_bits(set_threads):
    expected = models.bits(train(models.normal(), 1_000).estimate(OBSERVED))
    set_threads(1)
    with ThreadPoolExecutor(3) as executor:
        estimator = train(models.normal(), 1_000, executor=executor)
    assert models.bits(estimator.estimate(OBSERVED)) == expected


@pytest.fixture
def small_memory(monkeypatch):
    monkeypatch.setattr(choice, "_PILOT_SIMULATIONS", 300)
    monkeypatch.setattr(training, "first_sample_size", lambda _: 1_000)
    monkeypatch.setattr(density_streaming, "_WANTED_STEPS", 2_000)


@pytest.mark.filterwarnings("ignore::fastmeta.MultimodalWarning")
def test_streamed_simulations_improve_the_nets(small_memory):
    model = fm.Model(
        lambda t, rng: rng.normal(np.sin(3 * t) + 4 * t, 0.05),
        {"a": (-2, 2), "b": (-2, 2)},
        batched=True,
    )
    theta = model.sample_prior(3_000, 0)
    data = model.simulate(theta, np.random.default_rng(0))
    few, many = (
        train(model, n).estimate_many(data).log_prob(theta).mean() for n in (1_000, 100_000)
    )
    assert many > few + 0.05


def test_a_stream_resumes_to_the_same_bits(small_memory, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_MIN_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(checkpoints, "_WORK_PER_SAVE", 0)
    options = {"n_simulations": 110_000, "method": "density"}
    with pytest.raises(KeyboardInterrupt):
        run(Counted(70_000), tmp_path / "run", **options)
    assert run(second := Counted(), tmp_path / "run", **options) == run(Counted(), None, **options)
    assert second.n_rows < 45_000
