"""One table or record, as each library holds it."""

import collections

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import xarray as xr


def _columns(values, names):
    return dict(zip(names, np.asarray(values).T.copy(), strict=True))


TABLES = {
    "pandas": lambda values, names: pd.DataFrame(values, columns=names),
    "nullable": lambda values, names: pd.DataFrame(values, columns=names, dtype="Float64"),
    "polars": lambda values, names: pl.DataFrame(_columns(values, names)),
    "arrow": lambda values, names: pa.table(_columns(values, names)),
    "xarray": lambda values, names: xr.DataArray(values, {"c": names}, ["row", "c"]),
    "structured": lambda values, names: np.rec.fromarrays(np.transpose(values), names=names),
}
# These serve as a user's data, though not as a simulator's output.
OTHER_TABLES = {
    "lazy": lambda values, names: pl.LazyFrame(_columns(values, names)),
    "dict": _columns,
    "dataset": lambda values, names: xr.Dataset(
        {name: ("row", column) for name, column in _columns(values, names).items()}
    ),
    "turned": lambda values, names: TABLES["xarray"](values, names).T,
    "records": lambda values, names: [dict(zip(names, row, strict=True)) for row in values],
}
RECORDS = {
    "series": lambda values, names: pd.Series(values, names),
    "dict": lambda values, names: dict(zip(names, values, strict=True)),
    "named tuple": lambda values, names: collections.namedtuple("Row", names)(*values),
    "xarray": lambda values, names: xr.DataArray(values, {"c": names}, ["c"]),
    "polars row": lambda values, names: TABLES["polars"]([values], names),
    "pandas column": lambda values, names: pd.Series(values, names).to_frame("value"),
}


def each(containers):
    return {"argvalues": containers.values(), "ids": list(containers)}
