"""The groups of a long table, from any library, with and without inputs."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastmeta as fm
from tests.models import bits

X, NOISE = np.random.default_rng(0).normal(size=(2, 3, 6))
Y, DOSES = X * [[-0.5], [0], [0.5]] + 0.3 * NOISE, [1.0, 1.5, 1.2]
LONG = pd.DataFrame(
    {"y": Y.ravel(), "site": np.repeat(list("abc"), 6), "x": X.ravel(), "dose": np.repeat(DOSES, 6)}
).iloc[np.arange(18).reshape(3, 6).T.ravel()]
GROUPED = {
    "pandas": lambda table: table.groupby("site"),
    "polars": lambda table: pl.DataFrame(table).group_by("site", maintain_order=True),
    "lazy": lambda table: pl.LazyFrame(table).group_by("site", maintain_order=True),
    "arrow": lambda table: pa.table(table.reset_index(drop=True)).group_by("site"),
}


def line(theta, rng, x):
    return rng.normal(theta[0] * x, 0.3, 6)


def normal_inputs(rng, n):
    return rng.normal(size=n)


@pytest.mark.filterwarnings("ignore::fastmeta.MisfitWarning")
@pytest.mark.parametrize(
    ("simulate", "options", "columns", "datasets"),
    [
        (lambda theta, rng: line(theta, rng, 1), {}, ["y", "site"], Y),
        (line, {"inputs": normal_inputs, "size": 6}, ["y", "site", "x"], [*zip(X, Y, strict=True)]),
        (
            lambda theta, rng, load: line(theta, rng, load),
            {"inputs": normal_inputs, "size": 6},
            ["x", "y", "site"],
            [*zip(X, Y, strict=True)],
        ),
        (
            line,
            {"inputs": lambda rng: rng.uniform(1, 2)},
            ["site", "y", "dose"],
            [*zip(DOSES, Y, strict=True)],
        ),
        (
            lambda theta, rng, known: {"y": line(theta, rng, known["dose"] * known["x"])},
            {"inputs": lambda rng: {"dose": rng.uniform(1, 2), "x": rng.normal(size=6)}},
            list(LONG),
            [({"dose": dose, "x": x}, {"y": y}) for dose, x, y in zip(DOSES, X, Y, strict=True)],
        ),
    ],
    ids=["no inputs", "by the argument's name", "as x and y", "a dose", "dicts"],
)
def test_groups_are_read_as_their_data_sets(simulate, options, columns, datasets, tmp_path):
    model = fm.Model(simulate, {"slope": (-1, 1)}, **options)
    fm.train(model, n_simulations=400, random_state=0).save(tmp_path / "file")
    estimator = fm.load(tmp_path / "file")
    for name, grouped in GROUPED.items():
        estimate = estimator.estimate_many(grouped(LONG[columns]))
        assert estimate.keys == ("a", "b", "c"), name
        assert bits(estimate) == bits(estimator.estimate_many(datasets)), name


def test_columns_are_read_by_position_only_with_a_warning():
    model = fm.Model(
        lambda theta, rng, load: line(theta, rng, load),
        {"slope": (-1, 1)},
        inputs=normal_inputs,
        size=6,
    )
    estimator, table = fm.train(model, n_simulations=200, random_state=0), LONG[["y", "site", "x"]]
    right = bits(estimator.estimate_many([*zip(X, Y, strict=True)]))
    assert bits(estimator.estimate_many(table.groupby("site"))) == right
    with pytest.warns(UserWarning, match=r"\['u'\] as the inputs and \['v'\] as the outputs"):
        groups = table.iloc[:, ::-1].set_axis(["u", "site", "v"], axis=1).groupby("site")
        assert bits(estimator.estimate_many(groups)) == right


def test_columns_that_cannot_be_told_apart_are_refused():
    model = fm.Model(line, {"slope": (-1, 1)}, inputs=normal_inputs, size=6)
    with pytest.raises(ValueError, match=r"\['y', 'dose'\] to choose from.*1 for the outputs"):
        fm.train(model, n_simulations=200, random_state=0).estimate_many(LONG.groupby("site"))
