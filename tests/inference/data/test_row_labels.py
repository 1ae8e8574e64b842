"""Dates, coordinates and text columns: the labels of both sides decide the order."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastmeta as fm
from fastmeta._base.checks import as_floats
from fastmeta._inference.simulate.predictive import predict
from fastmeta._inference.simulate.probe import probe
from tests.models import bits

RATE = {"rate": (-1, 1)}
DAYS = pd.date_range("2020-01-05", periods=8, freq="5D", name="date")
NEWEST_FIRST, SHUFFLED = np.arange(8)[::-1], np.array([3, 0, 6, 1, 7, 4, 2, 5])


def growth(theta, rng):
    return theta[0] * np.arange(8) + rng.normal(0, 0.3, 8)


CASES = growth([0.5], np.random.default_rng(0))
TABLE = pd.DataFrame({"date": DAYS, "cases": CASES})


def reader(simulate, **options):
    """Return the function by which every call reads this simulator's data."""
    layout = probe(fm.Model(simulate, RATE, **options)).layout
    return lambda data: layout.unpack(layout.pack(data, "data"))


def train(model, n=300):
    return fm.train(model, n_simulations=n, random_state=0)


def as_text(form):
    return lambda rows: rows.assign(date=rows["date"].dt.strftime(form))


DATED = {
    "series": lambda rows: rows.set_index("date")["cases"],
    "unnamed index": lambda rows: pd.Series(rows["cases"].values, rows["date"].values),
    "periods": lambda rows: rows.set_index("date")["cases"].to_period("D"),
    "zoned": lambda rows: rows.set_index("date")["cases"].tz_localize("UTC"),
    "objects": lambda rows: rows.assign(date=rows["date"].dt.date),
    "text index": lambda rows: as_text("%Y-%m-%d")(rows).set_index("date")["cases"],
    "day first": as_text("%d/%m/%Y"),
    "month first": as_text("%m/%d/%Y"),
    "digits": as_text("%Y%m%d"),
    "words": as_text("%b %d, %Y"),
    "column": lambda rows: rows.iloc[:, ::-1],
    "polars": lambda rows: pl.DataFrame(rows).with_columns(pl.col("date").dt.date()),
    "lazy": pl.LazyFrame,
    "arrow": lambda rows: pa.table(rows.reset_index(drop=True)),
    "xarray": lambda rows: rows.set_index("date")["cases"].to_xarray(),
    "dataset": lambda rows: rows.set_index("date").to_xarray(),
    "dict": lambda rows: rows.to_dict("list"),
    "records": lambda rows: rows.to_dict("records"),
    "structured": lambda rows: rows.to_records(index=False),
}
DATED_SIMULATORS = {
    "series": lambda theta, rng: pd.Series(growth(theta, rng), DAYS),
    "text index": lambda theta, rng: pd.Series(growth(theta, rng), DAYS.strftime("%Y-%m-%d")),
    "table": lambda theta, rng: pl.DataFrame({"date": DAYS, "cases": growth(theta, rng)}),
    "xarray": lambda theta, rng: xr.DataArray(growth(theta, rng), {"time": DAYS.values}),
}


@pytest.mark.parametrize("simulate", DATED_SIMULATORS.values(), ids=list(DATED_SIMULATORS))
def test_dated_rows_take_the_simulator_s_order(simulate):
    read = reader(simulate)
    for name, hold in DATED.items():
        for order in NEWEST_FIRST, SHUFFLED:
            assert_array_equal(read(hold(TABLE.iloc[order])).ravel(), CASES, name)


def test_a_simulator_with_no_dates_gets_the_oldest_first():
    read = reader(growth)
    for name, hold in DATED.items():
        assert_array_equal(read(hold(TABLE)), CASES, name)
        with pytest.warns(UserWarning, match="oldest is put first"):
            assert_array_equal(read(hold(TABLE.iloc[SHUFFLED])), CASES, name)


def test_dates_order_dicts_sizes_and_pairs():
    shuffled, x = TABLE.assign(x=np.arange(8.0)).iloc[SHUFFLED], np.arange(8.0)
    indexed = shuffled.set_index("date")
    read = reader(lambda t, rng: {"date": DAYS.values, "cases": growth(t, rng), "x": x + t})
    for data in shuffled, indexed, shuffled.to_dict("list"):
        assert_array_equal([read(data)["cases"], read(data)["x"]], [CASES, x])
    read = reader(lambda t, rng: {"cases": pd.Series(growth(t, rng), DAYS), "other": t})
    assert_array_equal(read({"cases": indexed["cases"], "other": 1})["cases"], CASES)
    read = reader(
        lambda t, rng, n: pd.DataFrame({"date": DAYS[:n], "cases": growth(t, rng)[:n]}), size=(3, 8)
    )
    assert_array_equal(read(TABLE[4::-1]).ravel(), CASES[:5])
    read = reader(lambda t, rng, x: rng.normal(x), inputs=lambda rng, n: rng.random(n), size=8)
    for pair in (
        (indexed["x"], indexed["cases"]),
        (indexed["x"].values, indexed["cases"]),
        (indexed["x"], indexed["cases"][::-1]),
        shuffled,
    ):
        assert_array_equal(read(pair), [x, CASES])


def test_fixed_numbers_order_rows_and_random_ones_do_not():
    years = np.arange(1990, 1998)
    data = pd.DataFrame({"year": years, "cases": CASES}).iloc[SHUFFLED]
    read = reader(lambda t, rng: pd.DataFrame({"year": years, "cases": growth(t, rng)}))
    assert_array_equal(read(data), np.c_[years, CASES])
    assert_array_equal(reader(lambda t, rng: pd.Series(growth(t, rng), years))(data), CASES)
    read = reader(lambda t, rng: {"year": years, "cases": growth(t, rng)})
    assert_array_equal(read(data.to_dict("list"))["cases"], CASES)
    ranked = pd.Series(CASES[SHUFFLED]).sort_values()
    read = reader(lambda t, rng: pd.Series(rng.normal(t, 1, 8)).sort_values())
    assert_array_equal(read(ranked), np.sort(CASES))


def test_dates_that_disagree_are_named():
    read, series = reader(DATED_SIMULATORS["series"]), DATED["series"](TABLE)
    with pytest.raises(ValueError, match=r"lack \['2020-01-15'\]"):
        read(series.drop(DAYS[2]))
    with pytest.warns(UserWarning, match=r"lack \['2020-01-05'\] and have \['2020-02-14'\]"):
        assert_array_equal(read(series.shift(5, "D")[::-1]), CASES)


def test_every_call_reads_dates_and_a_file_keeps_them(tmp_path):
    model = fm.Model(DATED_SIMULATORS["series"], RATE, statistics="raw")
    data = as_text("%Y-%m-%d")(TABLE[::-1])
    train(model).save(tmp_path / "file")
    estimator = fm.load(tmp_path / "file", model)
    assert_allclose(estimator.estimate(data).mean, 0.5, atol=0.08)
    wide = pd.DataFrame({"a": CASES, "b": -CASES}, DAYS)[::-1]
    for many in wide, wide.T, wide.reset_index(), [wide["a"], wide["b"]]:
        assert bits(estimator.estimate_many(many)) == bits(estimator.estimate_many([CASES, -CASES]))
    theta, rng = model.sample_prior(300, 0), np.random.default_rng(0)
    runs = [model.simulate(row, rng)[:: (-1) ** i] for i, row in enumerate(theta)]
    elsewhere = fm.from_simulations(theta, runs, prior=RATE, random_state=0)
    fitted = fm.fit(model, data, n_simulations=0, simulations=(theta, runs), random_state=0)
    assert_allclose([elsewhere.estimate(data).mean, fitted.mean], 0.5, atol=0.08)


@pytest.mark.parametrize("shape", [(3, 3), (2, 3, 3)])
def test_an_xarray_is_matched_by_its_dims_and_coordinates(shape):
    coordinates = {"depth": ["top", "bed"], "lat": [60.0, 50, 40], "lon": [0.1, 0.2, 0.3]}
    coordinates = dict(list(coordinates.items())[-len(shape) :])

    def simulate(theta, rng):
        return xr.DataArray(rng.normal(theta[0], 1, shape), coordinates)

    data = simulate([0], np.random.default_rng(0))
    backwards = data.isel(dict.fromkeys(data.dims, slice(None, None, -1)))
    single = backwards.assign_coords(lon=backwards["lon"].astype("float32"))
    layout = probe(fm.Model(simulate, RATE)).layout
    for held in data.T, backwards, single.T, data.roll(lon=1, roll_coords=True):
        assert_array_equal(layout.unpack(layout.pack(held, "data")), data)
        many = xr.concat([held, held], "run").transpose(..., "run")
        assert_array_equal(layout.unpack(layout.stack(many, "datasets")[1]), data)
    with pytest.warns(UserWarning, match=r"'lat' lack \['60'\] and have \['30'\]"):
        layout.pack(data.assign_coords(lat=[50, 40, 30]), "data")
    with pytest.warns(UserWarning, match="read by position"):
        layout.pack(data.rename(lat="y", lon="x"), "data")
    read = reader(lambda t, rng: xr.Dataset({"u": simulate(t, rng), "v": simulate(t, rng)}))
    assert_array_equal(read(xr.Dataset({"v": backwards.T, "u": -backwards.T}))["v"], data)


EFFECTS = {"easy": (-2, 2), "hard": (-2, 2)}
DESIGN = np.tile(["hard", "easy"], 15)


def trials(theta, rng, design=DESIGN):
    times = rng.normal(np.where(design == "easy", theta[0], theta[1]), 0.5)
    return {"condition": design, "time": times}


TRIALS = pd.DataFrame(trials([1, -0.5], np.random.default_rng(0)))


@pytest.mark.parametrize(
    "simulate",
    [
        lambda theta, rng: pl.DataFrame(trials(theta, rng)),
        lambda theta, rng: trials(theta, rng, rng.permutation(DESIGN)),
    ],
    ids=["fixed design", "random design"],
)
def test_shuffled_trials_give_the_exact_posterior(simulate, tmp_path):
    model, data = fm.Model(simulate, EFFECTS), TRIALS.sample(frac=1, random_state=0)
    estimate = fm.fit(model, data, n_simulations=1500, random_state=0)
    sd = 0.5 / np.sqrt(15)
    assert_allclose(estimate.mean, TRIALS.groupby("condition")["time"].mean(), atol=0.35 * sd)
    assert_allclose(estimate.sd, sd, rtol=0.25)
    estimate.save(tmp_path / "file")
    assert fm.load(tmp_path / "file").simulations._layout == estimate.simulations._layout


def test_a_design_is_matched_in_any_container_and_its_faults_are_named():
    read = reader(
        lambda t, rng: pd.DataFrame(trials([t[0], 0], rng)).astype({"condition": "category"})
    )
    blocks = TRIALS.sort_values("condition", kind="stable")
    for data in (
        blocks.set_index("condition"),
        blocks.assign(condition=blocks["condition"].str.title(), subject="s1"),
        pl.DataFrame(blocks).cast({"condition": pl.Categorical}),
        pa.table(blocks.astype({"condition": "category"})),
    ):
        assert_array_equal(read(data), np.c_[DESIGN == "hard", TRIALS["time"]])
    with pytest.raises(ValueError, match=r"lack \['hard'\] and have \['tough'\]"):
        read(TRIALS.replace("hard", "tough"))
    with pytest.raises(ValueError, match="'hard' 16 times, and the simulator's 15"):
        read(TRIALS.assign(condition=["hard"] * 16 + ["easy"] * 14))


def test_a_panel_is_ordered_by_all_its_labels():
    panel = TABLE.assign(site=np.repeat(["north", "south"], 4), date=np.tile(DAYS[:4], 2))

    def simulate(theta, rng):
        return panel.assign(cases=growth(theta, rng))

    assert_array_equal(reader(simulate)(panel.iloc[SHUFFLED])[:, 0], CASES)
    read = reader(lambda t, rng: simulate(t, rng).set_index(["site", "date"])["cases"])
    for data in panel.iloc[SHUFFLED], panel.iloc[SHUFFLED].set_index(["date", "site"])["cases"]:
        assert_array_equal(read(data), CASES)


def test_a_design_of_any_size_gives_one_order():
    read = reader(lambda t, rng, n: pd.DataFrame(trials([0, 0], rng, DESIGN[:n])), size=(4, 30))
    assert_array_equal(read(TRIALS[:9]), read(TRIALS[:9].sort_values("condition", kind="stable")))


def test_a_rare_category_stops_no_run_and_a_function_sees_the_text():
    def simulate(theta, rng):
        choices = np.where(rng.normal(theta[0], 1, 40) > 0, "left", "right").astype(object)
        choices[0] = "timeout" if rng.random() < 0.01 else choices[0]
        return pl.DataFrame({"choice": choices.tolist(), "time": rng.random(40)})

    def share(table):
        seen.update(table["choice"])
        return [np.mean(table["choice"] == "left")]

    seen = set()
    estimator = train(fm.Model(simulate, RATE, statistics=share), 500)
    assert seen == {"left", "right", "(other)"}
    data = pd.DataFrame({"choice": ["left"] * 28 + ["right"] * 11 + ["timeout"], "time": 0.5})
    with pytest.warns(fm.MisfitWarning, match="timeout"):
        assert_allclose(estimator.estimate(data).mean, 0.52, atol=0.1)


def test_text_inputs_reach_the_simulator_as_text():
    def simulate(theta, rng, condition):
        return trials(theta, rng, condition)["time"]

    model = fm.Model(
        simulate, EFFECTS, inputs=lambda rng, n: rng.choice(["easy", "hard"], n), size=30
    )
    estimate = train(model, 1000).estimate(TRIALS.iloc[:, ::-1])
    predicted = estimate.predict(100, inputs=["hard", "easy"], random_state=0)
    assert_allclose(predicted.mean(axis=0), [-0.5, 1], atol=0.35)
    assert_allclose(estimate.predict(100, random_state=0).mean(axis=0)[:2], [-0.5, 1], atol=0.35)
    with pytest.raises(ValueError, match="medium"):
        estimate.predict(1, inputs=["medium"])


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("other", [DESIGN[:8], CASES], ids=["text", "numbers"])
def test_observed_inputs_reach_the_simulator_in_its_own_kind_of_table(table, other):
    def simulate(theta, rng, x):
        given.append(x)
        return rng.normal(theta[0] * np.asarray(x["dose"]))

    def inputs(rng, n):
        return table({"other": rng.permutation(other), "dose": rng.random(n)})

    given, model = [], fm.Model(simulate, RATE, inputs=inputs, size=8)
    layout, observed = probe(model).layout, {"dose": CASES + 1, "other": other}
    data = layout.pack((observed, CASES), "data")
    predict(
        model, layout, data, None, lambda n, rng: np.zeros((n, 1)), 1, np.random.SeedSequence(0)
    )
    assert type(given[-1]) is type(given[0])
    assert_array_equal([np.asarray(given[-1][key]) == observed[key] for key in observed], True)


def test_nulls_in_a_dictionary_column_are_gaps():
    column = pa.chunked_array([[1.0, None], [3.0]]).dictionary_encode()
    for data in column, pa.table({"y": column}), {"y": column}:
        assert_array_equal(as_floats(data, "data").ravel(), [1, np.nan, 3])
