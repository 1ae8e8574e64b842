"""An estimate in the containers of other libraries."""

import re
from typing import Any

import numpy as np

from fastmeta._extras import import_extra
from fastmeta._inference.data.groups import Keys
from fastmeta._inference.model.vector import blocks_of
from fastmeta._typing import Array

N_CHAINS = 4  # The draws are independent, but ArviZ's diagnostics want several runs of them.


def as_frame(names: tuple[str, ...], keys: Any, columns: dict[str, Array]) -> Any:
    """Make a pandas table. ``keys`` names the data sets, or is None if there is one."""
    pandas = import_extra("pandas", "pandas")
    index = pandas.Index(names, name="parameter")
    if keys is not None:
        outer = pandas.Index(keys).repeat(len(index))
        levels = [outer.get_level_values(level) for level in range(outer.nlevels)]
        index = pandas.MultiIndex.from_arrays(
            [*levels, np.tile(index, len(keys))],
            names=[*(["dataset"] if len(levels) == 1 else outer.names), "parameter"],
        )
    return pandas.DataFrame(columns, index=index)


def as_arviz(names: tuple[str, ...], keys: Keys, draws: Array) -> Any:
    """Hand ``(m, p)`` draws to ArviZ, or the ``(n, m, p)`` of many data sets."""
    arviz, outer = import_extra("arviz", "arviz"), ["dataset"] * (draws.ndim - 2)
    coords: dict[str, Any] = {}
    if outer:
        coords["dataset"] = [
            str(x) if isinstance(x, tuple) else x for x in keys or range(len(draws))
        ]
        draws = draws.swapaxes(0, 1)
    chains, posterior, dims = (
        draws.reshape(N_CHAINS, len(draws) // N_CHAINS, *draws.shape[1:]),
        {},
        {},
    )
    for name, block in blocks_of(names).items():
        if name in ("chain", "draw", *outer):
            raise ValueError(f"ArviZ keeps the name {name!r} for itself. Rename it with derive.")
        posterior[name], dims[name] = (
            block.of(chains),
            outer + [f"{name}_dim_0"] * bool(block.labels),
        )
        if block.labels:
            whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", label) for label in block.labels)
            coords[dims[name][-1]] = [int(x) if whole else x for x in block.labels]
    # Python 3.11 gets an ArviZ from before its version 1, which takes each group as a keyword.
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(posterior=posterior, coords=coords, dims=dims)
    return arviz.from_dict({"posterior": posterior}, coords=coords, dims=dims)
