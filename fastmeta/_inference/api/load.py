"""Opening a saved estimator, and checking a model against it."""

from dataclasses import replace

import numpy as np

from fastmeta._base.errors import SimulationWarning, warn
from fastmeta._inference.api.estimator import Estimator
from fastmeta._inference.fitted import Fitted
from fastmeta._inference.model import Model
from fastmeta._inference.simulation.probe import probe
from fastmeta._inference.statistics.kinds import members_of
from fastmeta._inference.statistics.spec import StatisticsSpec, check_statistics, entries_of, join
from fastmeta._inference.statistics.user import UserStatistics
from fastmeta._inference.storage.estimator_file import read_estimator
from fastmeta._kernels.compile import Array
from fastmeta._runs.archives import FilePath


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
    fitted = read_estimator(path)
    if model:
        fitted = _with_model(fitted, model)
        fitted = replace(fitted, signature=_signature(model, fitted.signature))
    if statistics is not None:
        fitted = _with_functions(fitted, check_statistics(statistics))
    elif model:
        fitted = _with_functions(fitted, model.statistics)
    return Estimator(model, fitted)


def _signature(model: Model, saved: Array | None) -> Array:
    """Only warn, since another NumPy or processor can change a right model's random numbers."""
    found = probe(model).signature
    if saved is None:
        return found
    if found.shape != saved.shape or not np.allclose(found, saved, rtol=1e-6, atol=1e-12):
        warn(
            "From the same seed, this model does not simulate what the file's own model did. If "
            "its simulator or prior has changed, the saved estimator is wrong for it: train again.",
            SimulationWarning,
        )
    return saved


def _with_model(fitted: Fitted, model: Model) -> Fitted:
    support, layout, own = fitted.support, fitted.layout, model._prior.support
    draws = fitted.prior_draws
    if model.names != fitted.names:
        raise ValueError(
            f"The model's parameters are {model.names}, but the file's are {fitted.names}."
        )
    other_size = model.size and model._sizes != (layout.min_rows, layout.max_rows)
    if other_size or bool(model.inputs) != bool(layout.n_inputs):
        raise ValueError(
            f"The model has size={model.size} and {'some' if model.inputs else 'no'} inputs, but "
            f"the file's data have shape {layout.describe()}."
        )
    inside = np.array_equal(own.clip(draws, whole=True), draws) and own.allows(draws).all()
    if not inside or (support.constraint is None) != (own.constraint is None):
        raise ValueError(
            "The model's prior or constraint is not the one that the file was trained on."
        )
    return replace(fitted, support=replace(support, constraint=own.constraint))


def _with_functions(fitted: Fitted, spec: StatisticsSpec) -> Fitted:
    functions, members = (
        [entry for entry in entries_of(spec) if callable(entry)],
        members_of(fitted.statistics),
    )
    places = [(i, member) for i, member in enumerate(members) if isinstance(member, UserStatistics)]
    if len(functions) != len(places):
        raise ValueError(
            f"The file was trained on {fitted.statistics.name!r}, with {len(places)} "
            f"functions of your own, but {len(functions)} were given."
        )
    for function, (i, saved) in zip(functions, places, strict=True):
        bound = members[i] = UserStatistics.bind(function, fitted.layout, saved.example)
        if bound.width != saved.width or not np.allclose(
            bound.values, saved.values, rtol=1e-6, atol=1e-12, equal_nan=True
        ):
            raise ValueError(
                f"The function {bound.name} does not give the statistics that "
                f"{saved.name} gave in training."
            )
    return replace(fitted, statistics=join(members, fitted.layout))
