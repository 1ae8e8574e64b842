import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastmeta._base.checks import as_floats
from fastmeta._base.labels import by_name
from tests.containers import OTHER_TABLES, TABLES

VALUES, NAMES = np.arange(20.0).reshape(5, 4), ("alpha", "beta two", "Gamma", "delta")


def read(data, wanted=NAMES):
    return as_floats(by_name(data, wanted, "data"), "data")


@given(
    st.permutations(range(4)),
    st.sampled_from([*TABLES.values(), *OTHER_TABLES.values()]),
    st.sampled_from([str, str.upper, str.title, lambda name: name.replace(" ", "")]),
)
def test_permuting_labelled_columns_changes_nothing(order, hold, spell):
    assert_array_equal(read(hold(VALUES[:, order], [spell(NAMES[j]) for j in order])), VALUES)


def test_exact_names_come_first():
    assert_array_equal(read({"K": 1, "k": 2, "X": 3}, ("k", "x", "K")), [2, 3, 1])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_other_columns_are_left_out(frame):
    day = np.array(["2020-01-01"], "datetime64[ms]")
    data = frame({"site": ["north"], "b": [2], "day": day, "a": [1.5]})
    assert_array_equal(read(data, ("a", "b")), [[1.5, 2]])


@pytest.mark.parametrize(
    ("given", "wanted", "message"),
    [
        (["a", "c"], ("a", "b"), r"lacks \['b'\]"),
        (["Ab", "AB", "c"], ("ab", "c"), "ambiguous"),
        (["AB", "c"], ("ab", "Ab"), "ambiguous"),
        (["b", "a", "a"], ("a", "b"), "ambiguous"),
    ],
)
def test_a_partial_or_ambiguous_match_is_refused(given, wanted, message):
    with pytest.raises(ValueError, match=message):
        read(pd.DataFrame(np.ones((2, len(given))), columns=given), wanted)


def test_other_names_are_read_by_position_with_a_warning():
    with pytest.warns(UserWarning, match="read by position"):
        assert_array_equal(read(pd.DataFrame(VALUES, columns=list("wxyz"))), VALUES)
    assert_array_equal(read(pd.DataFrame(VALUES)), VALUES)


@pytest.mark.parametrize(
    "data",
    [
        np.ma.masked_equal([[1, -999], [3, 4]], -999),
        [np.ma.masked_equal([1, -999], -999), [3, 4]],
        [[1, np.ma.masked], [3, 4]],
        [[1, None], [3, 4]],
        [[1, pd.NA], [3, 4]],
        pd.DataFrame([[1, pd.NA], [3, 4]], dtype="Int64"),
        pl.DataFrame({"a": [1, 3], "b": [None, 4]}),
        pa.table({"a": [1, 3], "b": [None, 4]}),
    ],
)
def test_every_kind_of_missing_value_is_nan(data):
    assert_array_equal(as_floats(data, "data"), [[1, np.nan], [3, 4]])


def test_plain_data_load_no_table_library():
    script = """
import sys, fastmeta as fm
fm.Moments(1, 1).update([[1], [2]], [3, 4])
assert not {"narwhals", "pandas", "sklearn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
