"""Reading an estimator back, and checking every array before a kernel can see it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmeta._inference.checks import as_count, require_choice
from fastmeta._inference.errors import SimulationWarning, warn
from fastmeta._inference.estimator import Estimator
from fastmeta._inference.fitting import METHODS
from fastmeta._inference.layout import Layout, Part
from fastmeta._inference.model import Model
from fastmeta._inference.probing import signature, size_range
from fastmeta._inference.reading import Reader
from fastmeta._inference.statistics import (
    Statistics,
    StatisticsSpec,
    built_in,
    check_statistics,
    entries_of,
    join,
    members_of,
)
from fastmeta._inference.user_statistics import UserStatistics
from fastmeta._kernels.compile import Array
from fastmeta._runs.archives import FilePath, read_archive, unreadable

_MAX_ROWS = 1 << 28


def load(
    path: FilePath, model: Model | None = None, *, statistics: StatisticsSpec | None = None
) -> Estimator:
    """Read an estimator that `Estimator.save` wrote. It runs no code from the file.

    Parameters
    ----------
    path : str or path
        The file.
    model : Model, optional
        The model that it was trained on. Only `Estimator.refine`, `Estimator.assess` and a
        statistics function of your own need it.
    statistics : callable or list, optional
        Your statistics function, for when there is no model to bring it.

    Returns
    -------
    Estimator

    Raises
    ------
    ValueError
        If the file is damaged, foreign or from a newer release, or if the model's parameters,
        support or statistics are not the file's.

    Warns
    -----
    SimulationWarning
        If the model simulates something else than the one that was saved.
    """
    if model is not None and not isinstance(model, Model):
        raise TypeError(f"model must be a fastmeta.Model or None, not {model!r}.")
    header, arrays = read_archive(path, "estimator")
    try:
        estimator = _read(header, Reader(arrays))
    except (KeyError, TypeError, ValueError, IndexError, OverflowError) as error:
        raise unreadable(path, "estimator", error) from error
    if model:
        estimator = _with_model(estimator, model)
        _warn_if_changed(model, arrays.get("model_signature"))
    spec = (
        check_statistics(statistics)
        if statistics is not None
        else model.statistics
        if model
        else None
    )
    return estimator if spec is None else _with_functions(estimator, spec)


def _read(header: dict[str, Any], reader: Reader) -> Estimator:
    names = tuple(map(str, header["names"]))
    require_choice(header["method"], "method", METHODS)
    layout = _read_layout(header)
    members: list[Statistics] = []
    for i, entry in enumerate(header["statistics"]):
        if entry["built_in"]:
            members.append(built_in(entry["name"], layout))
        else:
            example = reader.take(f"statistics/{i}/example", None, layout.width)
            values = reader.take(f"statistics/{i}/values", None, finite=False)
            members.append(UserStatistics(_absent(str(entry["name"])), layout, example, values))
    joined, p = join(members, layout), len(names)
    return Estimator(
        names=names,
        model=None,
        method=header["method"],
        n_simulations=as_count(header["n_simulations"], "n_simulations"),
        n_failed=as_count(header["n_failed"], "n_failed", 0),
        prior_sd=reader.take("prior_sd", p),
        _layout=layout,
        _statistics=joined,
        _comparison={str(name): float(error) for name, error in dict(header["comparison"]).items()},
        _posterior=reader.posterior(joined.width, p, header["products"], bool(header["sized"])),
        _prior_draws=reader.take("prior_draws", None, p),
        _region=reader.region(p),
    )


def _read_layout(header: dict[str, Any]) -> Layout:
    parts = tuple(
        Part(
            part["ndim"],
            as_count(part["width"], "width"),
            part["dtype"],
            *(tuple(map(str, part[key])) for key in ("columns", "labels")),
        )
        for part in header["parts"]
    )
    low, high = (as_count(rows, "rows") for rows in header["rows"])
    for part in parts:
        require_choice(part.dtype, "dtype", ("float64", "int64", "bool"))
        if (part.ndim != 2 and (part.ndim, part.width) != (1, 1)) or len(part.columns) not in (
            0,
            part.width,
        ):
            raise ValueError(f"its data sets have an impossible shape, {part}")
    layout = Layout(parts, low, high)
    if len(parts) not in (1, 2) or not low <= high <= _MAX_ROWS // layout.width:
        raise ValueError(
            f"its data sets have an absurd size: {low} to {high} rows in {len(parts)} parts"
        )
    return layout


def _absent(name: str) -> Callable[[Any], Array]:
    def explain(data: Any) -> Array:
        raise ValueError(
            f"This estimator needs the statistics function {name}, which a file cannot hold. "
            "Use load(path, model) or load(path, statistics=function)."
        )

    explain.__name__ = name
    return explain


def _warn_if_changed(model: Model, saved: Array | None) -> None:
    """Only warn, since another NumPy or processor can change a right model's random numbers."""
    if saved is None:
        return
    found = signature(model)
    if found.shape != saved.shape or not np.allclose(found, saved, rtol=1e-6, atol=1e-12):
        warn(
            "From the same seed, this model does not simulate what the file's own model did. If "
            "its simulator or prior has changed, the saved estimator is wrong for it: train again.",
            SimulationWarning,
        )


def _with_model(estimator: Estimator, model: Model) -> Estimator:
    support, layout, own = estimator._posterior.support, estimator._layout, model._prior.support
    draws = estimator._prior_draws
    if model.names != estimator.names:
        raise ValueError(
            f"The model's parameters are {model.names}, but the file's are {estimator.names}."
        )
    if model.size and size_range(model) != (layout.min_rows, layout.max_rows):
        raise ValueError(
            f"The model has size={model.size}, but the file's data have shape {layout.describe()}."
        )
    inside = np.array_equal(own.clip(draws, whole=True), draws) and own.allows(draws).all()
    if not inside or (support.constraint is None) != (own.constraint is None):
        raise ValueError(
            "The model's prior or constraint is not the one that the file was trained on."
        )
    support = dataclasses.replace(support, constraint=own.constraint)
    return dataclasses.replace(
        estimator,
        model=model,
        _posterior=dataclasses.replace(estimator._posterior, support=support),
    )


def _with_functions(estimator: Estimator, spec: StatisticsSpec) -> Estimator:
    functions, members = (
        [entry for entry in entries_of(spec) if callable(entry)],
        members_of(estimator._statistics),
    )
    places = [(i, member) for i, member in enumerate(members) if isinstance(member, UserStatistics)]
    if len(functions) != len(places):
        raise ValueError(
            f"The file was trained on the statistics {estimator.statistics!r}, with {len(places)} "
            f"functions of your own, but {len(functions)} were given."
        )
    for function, (i, saved) in zip(functions, places, strict=True):
        bound = members[i] = UserStatistics.bind(function, estimator._layout, saved.example)
        if bound.width != saved.width or not np.allclose(
            bound.values, saved.values, rtol=1e-6, atol=1e-12, equal_nan=True
        ):
            raise ValueError(
                f"The function {bound.name} does not give the statistics that "
                f"{saved.name} gave in training."
            )
    return dataclasses.replace(estimator, _statistics=join(members, estimator._layout))
