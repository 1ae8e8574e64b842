"""The bank that `fit` starts with: empty, an earlier fit's, or made from a user's table."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastmeta._base.errors import SimulationWarning, warn
from fastmeta._inference.api.from_simulations import as_theta
from fastmeta._inference.data.layout import Layout, Part
from fastmeta._inference.fitting.auto_statistics import pilot_statistics
from fastmeta._inference.fitting.reduction import contenders
from fastmeta._inference.model import Model
from fastmeta._inference.simulation.bank import SimulationBank
from fastmeta._inference.simulation.probe import Probe, same_signature
from fastmeta._inference.statistics.kinds import Statistics, Targets, summarise_finite
from fastmeta._inference.statistics.observed import pack_observed
from fastmeta._inference.statistics.spec import MAX_STATISTICS, bind_statistics, with_functions


def new_bank(
    model: Model, data: Any, probed: Probe | None
) -> tuple[SimulationBank, list[Statistics]]:
    """Set up for data sets like this one. Also return the statistics that may serve."""
    if probed:
        layout = probed.layout
        table = pack_observed(data, layout, probed.candidates[0])
    else:  # Nothing is simulated, so only the data can show their shape.
        parts = tuple(Part.of(array, "data") for array in (data if model.inputs else [data]))
        layout = Layout(parts, 1, 2**62)
        table = layout.pack(data, "data")
    layout = layout.of_length(len(table))
    if not (candidates := bind_statistics(model.statistics, layout, table)):
        raise ValueError("The statistics of the data must be finite, but are NaN or inf.")
    if model.statistics == "auto" and model.inputs and Targets(layout).width <= MAX_STATISTICS:
        candidates.append(Targets(layout))
    candidates = contenders(candidates)
    kind, p = pilot_statistics(candidates), len(model.names)
    nothing = np.empty((0, p)), np.empty((0, kind.width))
    return SimulationBank(
        model.names, *nothing, layout, kind, table, probed.signature if probed else None
    ), candidates


def reused_bank(
    model: Model, data: Any, bank: SimulationBank, probed: Probe | None
) -> SimulationBank:
    """Check that an earlier fit's simulations serve this model and these data."""
    if sorted(bank.names) != sorted(model.names):
        raise ValueError(f"The simulations are of {bank.names}, but the model has {model.names}.")
    kind = with_functions(bank._kind, bank._layout, model.statistics)
    table = pack_observed(data, probed.layout if probed else bank._layout, kind)
    inputs = slice(bank._layout.n_inputs)
    if table.shape != bank._data.shape or not np.array_equal(
        table[:, inputs], bank._data[:, inputs]
    ):
        raise ValueError(
            "The simulations were made for data of another length or on other inputs, so they "
            "tell nothing about these. Leave simulations= out."
        )
    old, new, p = bank._signature, probed.signature if probed else None, len(bank.names)
    # The probes can be compared where they drew the same θ, as they do from the same prior.
    comparable = old is not None and new is not None and np.array_equal(old[:p], new[:p])
    if comparable and bank.names == model.names and not same_signature(old, new):
        warn(
            "From the same seed, this model does not simulate what the earlier one did. If its "
            "simulator has changed, those simulations are wrong for it: leave them out.",
            SimulationWarning,
        )
    theta = bank.theta[:, [bank.names.index(name) for name in model.names]]
    return replace(bank, names=model.names, theta=theta, _kind=kind, _data=table, _signature=new)


def with_table(bank: SimulationBank, model: Model, pair: Any) -> SimulationBank:
    """Add a user's ``(theta, data)``, as far as they have the observed length and inputs."""
    theta, layout = as_theta(pair[0], bank.names), bank._layout
    if model.size:
        layout = replace(layout, min_rows=1, max_rows=2**62)
    stack = layout.stack(pair[1], "simulations[1]")
    if len(stack) != len(theta):
        raise ValueError(
            f"simulations has {len(theta):,} rows of theta, but {len(stack):,} data sets."
        )
    alike, inputs = stack.lengths == len(bank._data), slice(layout.n_inputs)
    if alike.any() and layout.n_inputs:
        given = stack.batch(np.flatnonzero(alike)).values[..., inputs]
        alike[alike] = np.isclose(given, bank._data[:, inputs], atol=0).all(axis=(1, 2))
    if not alike.any():
        raise ValueError("None of the simulations has the length and the inputs of the data.")
    if not alike.all():
        warn(
            f"{(~alike).sum():,} of the simulations were left out, since they do not have the "
            "length and the inputs of the data.",
            SimulationWarning,
        )
    batch = stack.batch(np.flatnonzero(alike))
    return bank._extended(theta[alike], summarise_finite(bank._kind, batch))
