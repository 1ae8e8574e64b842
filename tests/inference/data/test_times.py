"""Time as people write it: dates in any style, and indexes of years, days or weeks."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import fastmeta as fm
from tests.inference.data.test_row_labels import CASES, DAYS, RATE, SHUFFLED, growth, reader, train

STEPS = np.arange(8)
MONTHS = pd.date_range("2020-08-01", periods=8, freq="MS")
HOURS = pd.date_range("2020-08-01 08:30", periods=8, freq="h")
QUARTERS = pd.period_range("2019Q2", periods=8, freq="Q")
WINTER = pd.Index([49, 50, 51, 52, 1, 2, 3, 4], name="week")
INDEXES = [
    *(DAYS.strftime(form) for form in ("%d%b%Y", "%A, %d %B %Y", "%b. %dth, %Y", "%Y_%m_%d")),
    *(MONTHS.strftime(form) for form in ("%b-%y", "%YM%m", "%Y %B", "%G-W%V")),
    *(HOURS.strftime(form) for form in ("%m/%d/%Y %I:%M %p", "%H:%M", "%Y-%m-%d %H:%M UTC")),
    *(QUARTERS.strftime(form) for form in ("%YQ%q", "Q%q %Y")),
    [day.strftime("%Y-%m-%d" if day.day % 2 else "%d %b %Y") for day in DAYS],
    DAYS.strftime("%Y%m%d").astype(int),
    1990 + 5 * STEPS,
    (1990 + STEPS).astype(str),
    pd.Index(STEPS / 10, name="Time (s)"),
    [f"Day {5 + step}" for step in STEPS],
    pd.MultiIndex.from_arrays([MONTHS.month, MONTHS.year], names=["month", "year"]),
]


def dated(theta, rng):
    return pd.Series(growth(theta, rng), DAYS)


@pytest.mark.parametrize("index", INDEXES, ids=lambda index: str(index[0]))
def test_any_index_of_time_orders_a_series(index):
    series, read = pd.Series(CASES, index), reader(growth)
    assert_array_equal(read(series), CASES)
    for data in series[::-1], series.iloc[SHUFFLED]:
        with pytest.warns(UserWarning, match="oldest is put first"):
            assert_array_equal(read(data), CASES)
    read = reader(lambda t, rng: pd.Series(growth(t, rng), pd.Index(-STEPS, name="day")))
    assert_array_equal(read(series.iloc[SHUFFLED]), CASES[::-1])


def test_other_holders_of_time():
    years = 1990 + SHUFFLED
    for data in (
        dict(zip(DAYS.date[SHUFFLED], CASES[SHUFFLED], strict=True)),
        dict(zip(years.tolist(), CASES[SHUFFLED], strict=True)),
        xr.DataArray(CASES[SHUFFLED], {"year": years}),
        pl.DataFrame({"date": DAYS.strftime("%Y%m%d").astype(int), "cases": CASES})[SHUFFLED],
        pd.Series(CASES, WINTER)[::-1],
    ):
        assert_array_equal(reader(dated)(data), CASES)


def test_what_is_no_time_or_is_in_order_is_left_alone():
    read = reader(growth)
    for index in (
        WINTER,
        1600 + SHUFFLED**2,
        pd.Index(1990 + SHUFFLED, name="subject"),
        pd.date_range("2021-03-28", periods=8).strftime("%b-%d"),
        np.tile(DAYS[:2], 4),
    ):
        assert_array_equal(read(pd.Series(CASES, index)), CASES)
    assert_array_equal(read(xr.DataArray(CASES, {"time": ("trial", SHUFFLED)}, "trial")), CASES)
    read = reader(lambda t, rng: {"time": rng.random(8), "y": growth(t, rng)})
    assert_array_equal(read({"time": SHUFFLED, "y": CASES})["y"], CASES)


def test_dates_that_repeat_or_cannot_be_read_are_not_passed_in_silence():
    with pytest.warns(UserWarning, match="oldest is put first"):
        twice = pd.Series(CASES, DAYS.where(STEPS != 1, DAYS[0]))
        assert_array_equal(reader(growth)(twice.iloc[SHUFFLED]), CASES)
    with pytest.warns(UserWarning, match="repeat and are out of order"):
        reader(growth)(pd.Series(CASES, np.tile(DAYS[3::-1], 2)))
    with pytest.warns(UserWarning, match="cannot be read as dates"):
        reader(dated)(pd.Series(CASES, DAYS.strftime("%Y年%m月%d日")))


def test_the_order_of_independent_draws_gets_no_warning():
    estimator = train(fm.Model(lambda t, rng: rng.normal(t, 1, 8), RATE, statistics="iid"))
    draws = np.random.default_rng(0).normal(size=8)
    assert estimator.estimate(pd.Series(draws, DAYS[::-1])).mean == estimator.estimate(draws).mean


def test_a_gap_in_a_series_of_any_size_is_named():
    read = reader(lambda t, rng, n: dated(t, rng)[:n], size=(3, 8))
    series = pd.Series(CASES, DAYS)
    assert_array_equal(read(series[2:]), CASES[2:])
    with pytest.warns(UserWarning, match="step from 2020-01-10 to 2020-01-20"):
        read(series.drop(DAYS[2]))


def test_dates_stand_for_the_days_of_a_panel():
    sites = np.repeat(["north", "south"], 4)
    index = pd.MultiIndex.from_arrays([sites, STEPS % 4], names=["site", "day"])
    read = reader(lambda t, rng: pd.Series(growth(t, rng), index))
    assert_array_equal(read(pd.Series(CASES, [sites, DAYS[STEPS % 4]]).iloc[SHUFFLED]), CASES)


def test_columns_of_several_levels_or_from_a_file_are_matched():
    values = CASES.reshape(2, 4)
    for columns in pd.MultiIndex.from_product([["b", "a"], ["u", "v"]]), pd.Index([5, 10, 20, 40]):
        read = reader(lambda t, rng, own=columns: pd.DataFrame(rng.random((2, 4)), columns=own))
        backwards = pd.DataFrame(values, columns=columns).iloc[:, ::-1]
        assert_array_equal(read(backwards), values)
    for table in pd.DataFrame, pl.DataFrame:
        assert_array_equal(read(table(backwards.rename(columns=str))), values)


def test_an_outcome_that_seldom_varies_does_not_scramble_the_rows():
    read = reader(lambda t, rng: pd.DataFrame({"alive": 1 * (STEPS < 4), "y": growth(t, rng)}))
    with pytest.warns(UserWarning, match="not ordered by them"):
        data = pd.DataFrame({"alive": [1, 0, 1, 1, 0, 0, 0, 0], "y": CASES})
        assert_array_equal(read(data), data)


def test_inputs_and_targets_find_each_other():
    read = reader(lambda t, rng, x: rng.normal(x), inputs=lambda rng, n: rng.random(n), size=8)
    table = pd.DataFrame({"x": STEPS, "y": CASES})
    x, y = read((table["x"].iloc[SHUFFLED], table["y"][::-1]))
    assert_array_equal(y, CASES[x.astype(int)])
    assert_array_equal(read(table.set_axis(2000 + STEPS)[::-1]), [STEPS, CASES])


def test_text_inputs_take_the_column_of_text():
    read = reader(
        lambda t, rng, x: rng.normal(x == "a"),
        inputs=lambda rng, n: rng.choice(["a", "b"], n),
        size=8,
    )
    table = pd.DataFrame({"rt": CASES, "condition": ["a", "b"] * 4})
    assert_array_equal(read(table), [STEPS % 2, CASES])


def test_a_count_is_named_by_its_place_before_rows_are_left_out():
    def simulate(theta, rng, n):
        return {"u": rng.normal(theta, 1, n), "v": rng.poisson(5 + theta, n)}

    estimator = train(fm.Model(simulate, RATE, size=(6, 12), statistics="iid"), 600)
    data = {"u": np.r_[np.nan, CASES[1:] / 4], "v": [4, 5, 6, -1, 5, 4, 3, 7]}
    with pytest.warns((fm.MissingDataWarning, fm.MisfitWarning)) as caught:
        estimator.estimate(data)
    assert any("data['v'][3] is -1" in str(each.message) for each in caught)
