"""`train` on grids, panels and wide tables, with no statistics written."""

import functools

import numpy as np
import pytest
import scipy.fft
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import fastmeta as fm
from bench.real_data.amortised import SHAPES, share_in_the_exact_region
from fastmeta._inference.data.arrays import Part
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.summaries.fixed.built_in import built_in
from fastmeta._inference.summaries.patterns import Patterns

DESIGN = np.random.default_rng(0).normal(size=(400, 2))
PRIOR = {"a": (-1, 1), "b": (-1, 1), "noise": (0.5, 2)}


def hidden_design(theta, rng):
    return rng.normal(theta[:, :2] @ DESIGN.T, theta[:, 2:]).reshape(-1, 10, 40)


MODEL = fm.Model(hidden_design, PRIOR, batched=True)
DATA = hidden_design(np.array([[0.3, -0.5, 1.0]]), np.random.default_rng(1))[0]


# One data set in a hundred is called a misfit, and this is one. The share is tested below.
rare_data = pytest.mark.filterwarnings("ignore::fastmeta.MisfitWarning")


def train(model, **options):
    return fm.train(model, n_simulations=4_000, random_state=0, progress=False, **options)


@functools.cache
def trained():
    return train(MODEL)


def assert_near_least_squares(estimate):
    coef, (squares,), *_ = np.linalg.lstsq(DESIGN, DATA.ravel())
    noise = np.sqrt(squares / 398)
    sd = noise * np.sqrt([*np.linalg.inv(DESIGN.T @ DESIGN).diagonal(), 1 / 796])
    assert_allclose((estimate.mean - [*coef, noise]) / sd, 0, atol=0.7)
    assert_allclose(np.log(estimate.sd / sd), 0, atol=np.log(1.5))


@rare_data
def test_a_hidden_design_and_its_noise_are_both_found():
    assert trained().statistics.startswith("patterns") and trained().n_simulations == 4_000
    assert_near_least_squares(trained().estimate(DATA))


def test_the_rows_that_taught_the_patterns_do_not_calibrate_them():
    theta = MODEL.sample_prior(1_500, random_state=1)
    datasets = hidden_design(theta, np.random.default_rng(2))
    estimate = trained().estimate_many(datasets)
    assert np.mean(estimate.fit_p_value < 0.01) < 0.02
    low, high = np.moveaxis(estimate.interval(), 2, 0)
    assert_allclose(((low < theta) & (theta < high)).mean(axis=0), 0.9, atol=0.03)


def test_a_pattern_that_the_model_lacks_is_a_misfit():
    datasets = hidden_design(MODEL.sample_prior(50, random_state=1), np.random.default_rng(2))
    with pytest.warns(fm.MisfitWarning, match="50 of 50"):
        trained().estimate_many(datasets + 2 * np.sin(np.arange(40) / 4))


@rare_data
def test_patterns_survive_a_file_and_a_checkpoint(tmp_path, monkeypatch):
    train(MODEL, checkpoint=tmp_path / "run")
    trained().save(tmp_path / "file")
    monkeypatch.setattr(Patterns, "learn", lambda *arguments: None)  # They must come from the file.
    for other in train(MODEL, checkpoint=tmp_path / "run"), fm.load(tmp_path / "file"):
        assert_array_equal(other.estimate(DATA).mean, trained().estimate(DATA).mean)


def test_a_table_of_named_arrays_from_elsewhere_has_patterns_too():
    theta = MODEL.sample_prior(4_000, random_state=0)
    rows = hidden_design(theta, np.random.default_rng(0)).reshape(-1, 400)
    data = {"early": rows[:, :150], "late": rows[:, 150:]}
    estimator = fm.from_simulations(theta, data, prior=PRIOR, random_state=0, progress=False)
    early, late = np.split(DATA.ravel(), [150])
    assert_near_least_squares(estimator.estimate({"late": late, "early": early}))


def test_the_range_of_a_field_is_read_from_its_spectrum():
    waves = 4 * np.sin(np.pi * np.arange(12) / 24) ** 2

    def variances(reach):
        return 1 / (np.reshape(reach, (-1, 1, 1)) ** -2.0 + waves + waves[:, None]) ** 2

    def simulate(theta, rng):
        return scipy.fft.idctn(rng.normal(0, variances(theta) ** 0.5), axes=(1, 2), norm="ortho")

    data, axis = simulate([1.0], np.random.default_rng(0))[0], np.linspace(0.3, 3, 500)
    power = scipy.fft.dctn(data, norm="ortho") ** 2
    logs = -(np.log(variances(axis)) + power / variances(axis)).sum(axis=(1, 2)) / 2
    mean = softmax(logs) @ axis
    sd = np.sqrt(softmax(logs) @ (axis - mean) ** 2)
    estimate = train(fm.Model(simulate, {"reach": (0.3, 3)}, batched=True)).estimate(data)
    assert estimate.mean[0] == pytest.approx(mean, abs=0.7 * sd)
    assert estimate.sd[0] == pytest.approx(sd, rel=0.3)


@pytest.mark.parametrize("name", ["grid", "panel"])
def test_a_short_table_is_summarised_alike_alone_and_among_longer_ones(name):
    family = built_in(name, Layout.of_table((Part(2, 10, "float64"),), 9, 14))
    tables = np.random.default_rng(0).normal(size=(2, 14, 10))
    tables[0, 9:] = 0
    assert_allclose(family(Batch(tables, np.array([9, 14])))[0], family(Batch.of(tables[0, :9]))[0])


@pytest.mark.parametrize("name", SHAPES)
def test_default_draws_lie_on_thin_curved_and_split_posteriors(name):
    assert share_in_the_exact_region(name, 15_000, seed=0) > 0.9
