import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numba import njit

import fastmeta as fm
from bench.accuracy import real_models
from fastmeta._inference.data.examples import layout_of_arrays
from fastmeta._inference.simulate.probe import probe
from fastmeta._inference.summaries.fixed.observed import read_with_gaps
from fastmeta._inference.summaries.fixed.of_arrays import groups_of
from tests.inference.data.test_missing import assert_near

QUICK = {"n_simulations": 2000, "random_state": 0}
PRIOR = {"a": (-3, 3), "b": (-3, 3)}
DATA = {"long": np.linspace(0.5, 1.5, 9) * 2 - 1, "short": np.array([-2.0, -1, 0, -1])}


def plain(theta, rng):
    return {"long": rng.normal(theta[0], 1, 9), "short": rng.normal(theta[1], 1, 4)}


def batched(theta, rng):
    n = len(theta)
    return {
        "long": rng.normal(theta[:, :1], 1, (n, 9)),
        "short": rng.normal(theta[:, 1:], 1, (n, 4)),
    }


def counts(theta, rng):
    return rng.random(rng.poisson(theta[0]))


def exact_rate(count):
    rate = real_models.grid((0.1, 30, 3000))
    return real_models.moments(rate, count * np.log(rate[:, 0]) - rate[:, 0])


@pytest.fixture(scope="module")
def trained():
    return fm.train(fm.Model(plain, PRIOR), n_simulations=5000, random_state=0)


def test_packing_loses_nothing():
    rng = np.random.default_rng(0)
    datasets = [
        (
            {"dose": 2.5, "t": rng.random(n)},
            {
                "jumps": rng.random((k, 2)),
                "film": rng.poisson(3, (2, 7, 6)),
                "t": rng.random(n) > 0.5,
            },
        )
        for n, k in [(6, 0), (3, 4), (4, 1)]
    ]
    layout = layout_of_arrays(datasets, "data", sizes=[6, 3, 4], has_inputs=True)
    for data in datasets:
        for found, given in zip(layout.unpack(layout.pack(data, "data")), data, strict=True):
            assert found.keys() == given.keys()
            for key in given:
                np.testing.assert_array_equal(found[key], given[key], strict=True)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (fm.Model(njit(plain), PRIOR), "fit"),
        (fm.Model(batched, PRIOR, batched=True), "density"),
        (fm.Model(plain, PRIOR, statistics={"long": np.mean}), "local"),
    ],
)
def test_a_dict_gives_the_exact_posterior_and_survives_a_file(model, method, tmp_path):
    if method == "fit":
        estimate = fm.fit(model, DATA, **QUICK)
    else:
        estimate = fm.train(model, n_simulations=5000, method=method, random_state=0).estimate(DATA)
    assert_near(estimate, [1, -1], [1 / 3, 1 / 2])
    estimate.save(tmp_path / "file")
    loaded = fm.load(tmp_path / "file", model)
    assert np.array_equal(loaded.mean, estimate.mean)
    assert {key: x.shape for key, x in loaded.predict(3).items()} == {
        "long": (3, 9),
        "short": (3, 4),
    }
    assert [ax.get_title() for ax in loaded.plot_fit(DATA)] == ["long", "short"]


def test_keys_are_matched_by_name_in_every_container(trained):
    mean = trained.estimate(DATA).mean
    turned = {"Short": pd.Series(DATA["short"]), "note": "x", "long": DATA["long"].tolist()}
    assert np.array_equal(trained.estimate(turned).mean, mean)
    stacked = {key: np.array([values] * 2) for key, values in DATA.items()}
    for datasets, keys in (
        ([DATA, turned], None),
        (stacked, None),
        ({"p": DATA, "q": DATA}, ("p", "q")),
    ):
        many = trained.estimate_many(datasets)
        assert many.mean == pytest.approx(np.array([mean] * 2)) and many.keys == keys


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"long": DATA["long"]}, "lacks .'short'"),
        (DATA["long"], "must be a dict"),
        ({**DATA, "short": [1, 2]}, r"short has shape \(2,\).*\(4,\)"),
        ({**DATA, "short": [1, 2, np.nan, 3]}, r"short must be finite.*index \[2\].*missing="),
    ],
)
def test_bad_data_are_refused_by_name(trained, data, message):
    with pytest.raises(ValueError, match=message):
        trained.estimate(data)


def test_statistics_must_name_the_data_s_keys():
    with pytest.raises(ValueError, match="'lung'"):
        fm.train(fm.Model(plain, PRIOR, statistics={"lung": "iid"}))
    with pytest.raises(ValueError, match="no dict"):
        fm.train(fm.Model(lambda theta, rng: rng.normal(theta), PRIOR, statistics={"a": "raw"}))


def test_arrays_of_one_length_show_their_link():
    def simulate(theta, rng):
        x = rng.normal(size=100)
        return {"x": x, "y": rng.normal(theta[0] * x, np.sqrt(1 - theta[0] ** 2))}

    estimator = fm.train(fm.Model(simulate, {"r": (-0.9, 0.9)}), **QUICK)
    assert estimator.report().explained > 0.95


def test_three_dimensions_and_gaps_in_them():
    model = fm.Model(lambda theta, rng: rng.normal(theta, 1, (3, 2, 2)), PRIOR)
    data = model.simulate([1, -1], np.random.default_rng(0))
    data[0, :, 0] = np.nan
    estimate = fm.fit(model, data, **QUICK)
    assert_near(estimate, np.nanmean(data, axis=(0, 1)), [4**-0.5, 6**-0.5])
    assert estimate.predict(2).shape == (2, 3, 2, 2)


@pytest.mark.parametrize(
    "model",
    [
        fm.Model(njit(counts), {"rate": (0.1, 30)}),
        fm.Model(
            lambda theta, rng: [counts(x, rng) for x in theta], {"rate": (0.1, 30)}, batched=True
        ),
    ],
)
def test_random_lengths_are_found_and_none_is_one_of_them(model, tmp_path):
    options = {"n_simulations": 6000, "random_state": 0, "checkpoint": tmp_path / "run"}
    estimator = fm.train(model, **options)
    assert estimator.n_failed == 0
    times = np.random.default_rng(0).random(12)
    assert_near(estimator.estimate(times), *exact_rate(12), 0.4, 0.3)
    assert estimator.estimate([]).mean == pytest.approx(1.1, abs=0.5)
    with ThreadPoolExecutor(2) as executor:
        again = fm.train(model, executor=executor, **options)
    assert np.array_equal(again.estimate(times).mean, estimator.estimate(times).mean)


@pytest.mark.parametrize("count", [0, 12, "as the probe's"])
def test_fit_finds_a_random_length_within_its_budget(count):
    lengths = []

    def simulate(theta, rng):
        lengths.append(len(times := counts(theta, rng)))
        return times

    model = fm.Model(simulate, {"rate": (0.1, 30)})
    if isinstance(count, str):
        probe(model)
        count = lengths.pop()
    estimate = fm.fit(
        model, np.random.default_rng(0).random(count), n_simulations=3000, random_state=0
    )
    assert len(lengths) <= estimate.n_simulations == 3000
    assert_near(estimate, *exact_rate(count), 0.35, 0.25)
    assert np.mean(list(map(len, estimate.predict(300, random_state=0)))) == pytest.approx(
        count + 1, rel=0.3
    )


def test_a_length_that_seldom_changes_gets_a_warning():
    model = fm.Model(
        lambda theta, rng: rng.normal(theta[0], 1, 3 + (theta[0] > 2.97)), {"a": (-3, 3)}
    )
    with pytest.warns(fm.SimulationWarning, match="changed shape, but seldom"):
        fm.train(model, **QUICK)


@pytest.mark.parametrize(
    ("options", "x"),
    [
        ({"inputs": lambda rng: rng.uniform(1, 4)}, 2),
        ({"inputs": lambda rng, n: rng.uniform(1, 4, 1), "size": 9}, [2.0]),
        ({"inputs": lambda rng: {"dose": rng.uniform(1, 4)}}, {"dose": 2}),
    ],
)
def test_known_values_need_not_be_one_per_row(options, x):
    def simulate(theta, rng, x):
        return rng.normal(theta[0] * (x["dose"] if isinstance(x, dict) else x), 1, 9)

    model, data = fm.Model(simulate, {"a": (-3, 3)}, **options), (x, DATA["long"])
    trained = fm.train(model, n_simulations=5000, random_state=0).estimate(data)
    assert_near(trained, 0.5, 1 / 6, 0.4, 0.25)
    more = {"dose": 4} if isinstance(x, dict) else 4
    assert trained.predict(400, random_state=0).mean() == pytest.approx(1, abs=0.15)
    assert trained.predict(400, inputs=more, random_state=0).mean() == pytest.approx(2, abs=0.3)


def test_a_range_of_sizes_with_a_dose_and_times():
    @njit
    def simulate(theta, rng, x):
        return theta[0] * x["dose"] * x["time"] + rng.normal(0, 1, len(x["time"]))

    def inputs(rng, n):
        return {"dose": rng.uniform(1, 2, 1), "time": rng.uniform(0, 2, n)}

    model = fm.Model(simulate, {"a": (-3, 3)}, inputs=inputs, size=(5, 40))
    x, rng = {"dose": np.array([1.5]), "time": np.linspace(0, 2, 15)}, np.random.default_rng(0)
    y, load = rng.normal(1.5 * x["time"], 1), 1.5 * x["time"]
    exact = load @ y / (load @ load), (load @ load) ** -0.5
    assert_near(fm.fit(model, (x, y), **QUICK), *exact)
    estimator = fm.train(model, n_simulations=5000, random_state=0)
    assert_near(estimator.estimate((x, y)), *exact, 1, 0.6)
    assert 5 < estimator.sample_size({"a": 0.25}) < 40


def test_named_simulations_from_elsewhere(trained):
    model = trained.model
    theta = model.sample_prior(4000, 0)
    data = batched(theta, np.random.default_rng(0))
    estimator = fm.from_simulations(theta, data, prior=PRIOR, random_state=0)
    assert_near(estimator.estimate(DATA), [1, -1], [1 / 3, 1 / 2])
    reused = fm.fit(model, DATA, n_simulations=0, simulations=(theta, data), random_state=0)
    assert_near(reused, [1, -1], [1 / 3, 1 / 2])


def test_named_data_with_random_gaps_and_refinement(tmp_path):
    model, data = (
        dataclasses.replace(fm.Model(plain, PRIOR), missing=0.5),
        {**DATA, "short": [np.nan, -1, 0, np.nan]},
    )
    fm.train(model, n_simulations=8000, random_state=0).save(tmp_path / "file")
    estimator = fm.load(tmp_path / "file", model)
    assert_near(estimator.estimate(data), [1, -0.5], [1 / 3, 0.5**0.5])
    assert_near(
        estimator.refine(data, n_simulations=1000, random_state=0), [1, -0.5], [1 / 3, 0.5**0.5]
    )


def test_random_lengths_are_joined_only_if_they_always_agree():
    lengths = [(5, 5, 1), (2, 2, 5), (3, 3, 4)]
    datasets = [(np.ones(n), {"y": np.ones(m), "other": np.ones(k)}) for n, m, k in lengths]
    layout = layout_of_arrays(datasets, "data", has_inputs=True)
    assert groups_of(layout, range(3)) == [[0, 1], [2]]
    with pytest.raises(ValueError, match="y has 2 rows and input has 3"):
        read_with_gaps((np.ones(3), {"y": np.ones(2), "other": []}), layout, None)
