"""The bank that `fit` begins with, from whatever the user passed as ``simulations=``."""

from collections.abc import Mapping
from typing import Any

from fastmeta._base.checks import require_finite
from fastmeta._base.memory import require_memory
from fastmeta._inference.data.finding import unstack
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.model.model import Model
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.first_bank import bank_like, new_bank, reused_bank, with_table
from fastmeta._inference.simulate.probe import Probe
from fastmeta._inference.storage.fit_checkpoint import read_notes
from fastmeta._inference.storage.version2 import fit_checkpoint as version2
from fastmeta._inference.storage.version2.candidates import with_candidates_of_fit
from fastmeta._runs.archives import FilePath

_WORKING_COPIES = 6  # Of the table of statistics, that a round may hold at once.


def first_bank(
    model: Model,
    data: Any,
    n: int,
    simulations: Any,
    probed: Probe | None,
    checkpoint: FilePath | None,
) -> SimulationBank:
    """Return the earlier simulations, with room for ``n`` more, and the statistics to try."""
    if isinstance(simulations, SimulationBank):
        bank = reused_bank(model, data, simulations, probed)._with_room_for(n)
    elif isinstance(simulations, version2.Archive):
        bank = new_bank(model, data, probed, None) if probed else bank_like(model, data)
        bank = simulations.added_to(
            with_candidates_of_fit(bank, model.statistics)._with_room_for(n)
        )
    else:
        bank = new_bank(model, data, probed, simulations)
        if version2.NOTE in read_notes(checkpoint):
            bank = with_candidates_of_fit(bank, model.statistics)
        bank = bank._with_room_for(n + count_earlier(simulations))
        bank = bank if simulations is None else with_table(bank, model, simulations)
    require_finite(bank._kind(Batch.of(bank._data))[0], "The statistics of the data")
    n_values = _WORKING_COPIES * (n + len(bank)) * (bank._kind.width + len(model.names))
    n_values += n // bank._raw.stride * bank._raw.positions.width if bank._raw else 0
    require_memory(n_values, "These simulations", "Lower n_simulations, or use train.")
    return bank


def count_earlier(simulations: Any) -> int:
    """Check the kind of ``simulations=``, and count them."""
    if simulations is None or isinstance(simulations, SimulationBank | version2.Archive):
        return len(simulations or ())
    if not isinstance(simulations, tuple | list) or len(simulations) != 2:
        raise TypeError(
            "simulations must be an Estimate's .simulations, the path of a checkpoint or of a "
            f"saved estimate, or a pair (theta, data), not a {type(simulations).__name__}."
        )
    data = simulations[1]
    return len(unstack(data, "simulations[1]") if isinstance(data, Mapping) else data)
