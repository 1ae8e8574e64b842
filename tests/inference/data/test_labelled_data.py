"""Labels, missing values, groups and uneven lengths, through each entry point."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastmeta as fm
from tests.containers import OTHER_TABLES, RECORDS, TABLES, each
from tests.models import bits

PRIOR, NAMES = {"a": (0, 1), "b": (0, 1)}, ["prey", "pred"]
THETA = np.random.default_rng(0).random((600, 2))
NOISY = np.random.default_rng(1).normal(THETA, 0.05)
SERIES = np.random.default_rng(2).normal([0.2, 0.8], 0.1, (3, 2))


def train(simulate, **options):
    model = fm.Model(simulate, PRIOR, **{"statistics": "raw", **options})
    return fm.train(model, n_simulations=300, random_state=0)


def elsewhere(theta=THETA, data=NOISY):
    return fm.from_simulations(theta, data, prior=PRIOR, random_state=0)


@pytest.fixture(scope="module")
def on_tables():
    return train(lambda theta, rng: TABLES["polars"](rng.normal(theta, 0.1, (3, 2)), NAMES))


@pytest.fixture(scope="module")
def on_records():
    return train(lambda t, rng: pd.DataFrame(rng.normal(t, 0.05), columns=NAMES), batched=True)


@pytest.mark.parametrize("hold", **each(TABLES | OTHER_TABLES))
def test_columns_of_any_table(on_tables, on_records, hold):
    swapped = hold(SERIES[:, ::-1], ["Pred", "Prey"])
    assert bits(on_tables.estimate(swapped)) == bits(on_tables.estimate(SERIES))
    assert bits(on_tables.estimate_many([swapped])) == bits(on_tables.estimate_many([SERIES]))
    assert bits(on_records.estimate_many(swapped)) == bits(on_records.estimate_many(SERIES))


@pytest.mark.parametrize("hold", **each(RECORDS))
def test_values_of_any_record(on_records, hold):
    assert_allclose(on_records.estimate(hold([0.8, 0.2], NAMES[::-1])).mean, [0.2, 0.8], atol=0.03)


@pytest.mark.parametrize("hold", **each(TABLES))
def test_simulations_in_any_table(hold):
    estimator = elsewhere(hold(THETA[:, ::-1], ["B", "A"]), hold(NOISY, NAMES))
    record = pd.Series({"pred": 0.8, "prey": 0.2})
    assert bits(estimator.estimate(record)) == bits(elsewhere().estimate([0.2, 0.8]))


def test_a_batch_of_labelled_arrays_and_their_named_rows():
    def simulate(theta, rng):
        values = rng.normal(theta[:, None] * [[1], [0], [0]], 0.1)
        return xr.DataArray(values, {"r": list("xyz"), "c": NAMES}, ["n", "r", "c"])

    estimator, data = train(simulate, batched=True), SERIES * [[1], [0], [0]]
    frame = pd.DataFrame(data, list("xyz"), NAMES).iloc[::-1, ::-1]
    for held in frame, frame.T:
        assert bits(estimator.estimate(held)) == bits(estimator.estimate(data))


def test_fit_matches_data_simulations_and_theta(on_records):
    earlier = TABLES["polars"](THETA[:, ::-1], "BA"), TABLES["arrow"](NOISY[:, ::-1], NAMES[::-1])
    named, plain = (
        fm.fit(on_records.model, data, n_simulations=500, simulations=pair, random_state=0)
        for data, pair in [({"pred": 0.8, "prey": 0.2}, earlier), ([0.2, 0.8], (THETA, NOISY))]
    )
    assert bits(named) == bits(plain)
    assert named.log_prob(pd.Series({"b": 0.8, "a": 0.2})) == plain.log_prob([0.2, 0.8])


def test_unknown_names_warn_once(on_tables):
    with pytest.warns(UserWarning, match="read by position") as caught:
        on_tables.estimate_many([pd.DataFrame(SERIES, columns=["u", "v"])] * 5)
    assert len(caught) == 1


@pytest.mark.parametrize(
    "hide",
    [
        lambda data, gaps: np.ma.array(np.where(gaps, -999, data), mask=gaps),
        lambda data, gaps: list(np.ma.array(np.where(gaps, -999, data), mask=gaps)),
        lambda data, gaps: pd.DataFrame(data, dtype="Float64").mask(gaps),
    ],
)
def test_missing_values_are_failed_simulations(hide):
    gaps = np.arange(NOISY.size).reshape(NOISY.shape) % 100 == 0
    with pytest.warns(fm.SimulationWarning, match="12 of 600"):
        held, plain = (
            elsewhere(data=d) for d in (hide(NOISY, gaps), np.where(gaps, np.nan, NOISY))
        )
    assert bits(held.estimate([0.2, 0.8])) == bits(plain.estimate([0.2, 0.8]))


SAMPLES = np.random.default_rng(0).normal([[-2], [0], [3]], 1, (3, 50))
LONG = pd.DataFrame({"site": np.repeat([7, 8, 9], 50), "y": SAMPLES.ravel()})


@pytest.mark.parametrize(
    "groups",
    [
        LONG.groupby("site"),
        LONG.groupby("site")["y"],
        LONG.groupby("site")["y"].apply(list),
        LONG.set_index("site").groupby(level=0),
        pl.DataFrame(LONG).group_by("site", maintain_order=True),
        xr.DataArray(LONG["y"], {"site": ("row", LONG["site"])}, ["row"]).groupby("site"),
        dict(zip([7, 8, 9], SAMPLES, strict=True)),
    ],
)
def test_groups_keep_their_keys(normal, groups, tmp_path):
    estimate = normal.estimate_many(groups)
    assert bits(estimate) == bits(normal.estimate_many(SAMPLES))
    assert estimate.to_frame().loc[(9, "mu"), "mean"] == estimate.mean[2, 0]
    assert "[8] sigma" in repr(estimate)
    estimate.save(tmp_path / "estimate")
    assert fm.load(tmp_path / "estimate").keys == estimate.keys == (7, 8, 9)


def test_groups_of_text_and_dates(normal, on_tables):
    days = pd.to_datetime(LONG["site"], unit="D")
    frame = normal.estimate_many(
        LONG.assign(site="<b>", day=days).groupby(["site", "day"])
    ).to_frame()
    assert_array_equal(frame.loc[("<b>", days[149]), "mean"], normal.estimate(SAMPLES[2]).mean)
    named = pd.DataFrame(SERIES, columns=NAMES).assign(lake="Erie").iloc[:, ::-1].groupby("lake")
    assert bits(on_tables.estimate_many(named)) == bits(on_tables.estimate_many([SERIES]))


def test_one_long_data_set_pads_no_other():
    def simulate(theta, rng, x):
        return theta[0] + theta[1] * x + rng.normal(0, 0.1, len(x))

    model = fm.Model(simulate, PRIOR, inputs=lambda rng, n: rng.normal(size=n), size=10)
    estimator = fm.train(model, n_simulations=1_000, method="linear", random_state=0)
    rng = np.random.default_rng(0)
    inputs = [rng.normal(size=n) for n in [10] * 1_000 + [50_000] + [10] * 1_000]
    datasets = [(x, simulate([0.3, 0.6], rng, x)) for x in inputs]
    alone = estimator.estimate(datasets[1_000])
    tracemalloc.start()
    many = estimator.estimate_many(datasets)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 16 * sum(map(len, inputs))
    assert_array_equal(many.mean[[0, 1_000]], [estimator.estimate(datasets[0]).mean, alone.mean])
