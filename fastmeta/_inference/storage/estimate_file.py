"""The file of an estimate: the records of its rounds."""

import json
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastmeta._base.checks import as_count, require_choice
from fastmeta._inference.amortised.fitted import Direct, Fitted
from fastmeta._inference.amortised.settings import METHODS
from fastmeta._inference.campaign.rounds import Round, Rounds
from fastmeta._inference.data.groups import Keys
from fastmeta._inference.model.prior_density import PriorDensity
from fastmeta._inference.model.support import Support
from fastmeta._inference.posterior.derived import Derived
from fastmeta._inference.posterior.drawn import Drawn
from fastmeta._inference.posterior.sampled import Sampled
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.raw_values import RawValues
from fastmeta._inference.storage.constraint_stand_in import stand_in_for
from fastmeta._inference.storage.layout_fields import layout_fields, read_layout
from fastmeta._inference.storage.version1.estimator import upgrade_estimator
from fastmeta._runs.archives import FilePath, read_archive, unreadable, write_archive
from fastmeta._runs.parts import DAMAGE, Stored, fields, flatten, kind
from fastmeta._typing import Array


class SavedEstimate(NamedTuple):
    """One `Rounds` or `Derived`, or a `Direct` for each step; and where refinement began."""

    records: tuple[Any, ...]
    start: Any
    has_history: bool


def write_estimate(saved: SavedEstimate, path: FilePath) -> None:
    """Write the records. Of a user's code, it calls only the constraint."""
    arrays: dict[str, Array] = {}
    write_archive(path, "estimate", flatten(saved, arrays), arrays)


def read_file(path: FilePath) -> Fitted | SavedEstimate:
    """Read an estimator or an estimate, of any version."""
    header, arrays = read_archive(path, "estimator", "estimate")
    try:
        if header["version"] == 1:
            header, arrays = upgrade_estimator(header, arrays)
        return Stored(header, arrays).read(Fitted | SavedEstimate)
    except DAMAGE as error:
        raise unreadable(path, header["kind"], error) from error


@kind("estimate", fields("records", "start", "has_history"), SavedEstimate)
def _estimate(stored: Stored) -> SavedEstimate:
    records = tuple(part.read(Direct | Rounds | Derived) for part in stored.parts("records"))
    stored.require(records, "has no records")
    start = stored.part("start", Direct) if stored["start"] else None
    return SavedEstimate(records, start, bool(stored["has_history"]))


@kind(
    "direct",
    lambda own: {
        **fields("fitted", "many", "converged", "n_simulated", "data")(own),
        "statistics": own.statistics,
        "other_length": own.other_length,
        "keys": _keys_as_text(own.keys),
    },
    Direct,
)
def _direct(stored: Stored) -> Direct:
    fitted, converged = stored.part("fitted", Fitted), stored["converged"]
    values = stored.array("statistics", None, fitted.statistics.width, empty=True)
    count = as_count(stored["n_simulated"], "n", 0)
    other_length = as_count(stored.entry.get("other_length", 0), "other_length", 0)
    many, converged = bool(stored["many"]), converged and bool(converged)
    data = stored.optional("data", None, fitted.layout.width, finite=False)
    return Direct(
        fitted, values, many, converged, count, _keys(stored, len(values)), data, other_length
    )


@kind(
    "derived",
    lambda own: {
        **fields("names", "prior_draws", "p_values", "many", "converged", "n_simulated")(own),
        "draws": own.drawn.draws,
        "keys": _keys_as_text(own.keys),
    },
    Derived,
)
def _derived(stored: Stored) -> Derived:
    names, p_values = tuple(map(str, stored["names"])), stored.array("p_values", None, empty=True)
    return Derived(
        names,
        Drawn(stored.array("draws", len(p_values), None, len(names))),
        stored.array("prior_draws", None, len(names), empty=True),
        p_values,
        bool(stored["many"]),
        stored["converged"] and bool(stored["converged"]),
        as_count(stored["n_simulated"], "n", 0),
        _keys(stored, len(p_values)),
    )


def _keys(stored: Stored, n: int) -> Keys:
    if not (text := stored.entry.get("keys")):
        return None
    keys = tuple(tuple(key) if isinstance(key, list) else key for key in json.loads(text))
    stored.require(len(keys) == n, "has not one key for each data set")
    return keys


def _keys_as_text(keys: Keys) -> str | None:
    return json.dumps(keys, default=_plain_key) if keys else None


def _plain_key(key: Any) -> Any:
    return key.item() if isinstance(key, np.number | np.bool_) else str(key)


def _fields_of(rounds: Rounds) -> dict[str, Any]:
    bank, target = rounds.bank, rounds.results[-1].posterior.target
    support = replace(target.support, anchors=rounds.prior_draws)
    return {
        **fields("names", "theta")(bank),
        **layout_fields(bank._layout, bank._kind),
        "values": bank.statistics,
        "raw": bank._raw,
        "data": bank._data,
        "support": replace(support, constraint=stand_in_for(support)),
        "prior": target.prior,
        "model_signature": bank._signature,
        **fields("results", "method", "prior_sd", "serves_any_inputs")(rounds),
    }


@kind("rounds", _fields_of, Rounds)
def _rounds(stored: Stored) -> Rounds:
    names, (layout, statistics) = tuple(map(str, stored["names"])), read_layout(stored)
    p, theta = len(names), stored.array("theta", None, len(names))
    values = stored.array("values", len(theta), statistics.width, finite=False)
    data = stored.array("data", None, layout.width, finite=False)
    fits = layout.n_inputs or layout.length_of(data) <= layout.max_rows
    stored.require(fits, "has data that are too long")
    support, prior = stored.part("support", Support, p), stored.part("prior", PriorDensity, p)
    results = tuple(part.read(Round, support, prior) for part in stored.parts("results"))
    stored.require(results, "has no rounds")
    require_choice(stored["method"], "method", METHODS)
    signature = stored.optional("model_signature", None)
    raw = stored.part("raw", RawValues, layout, len(theta)) if stored.entry.get("raw") else None
    return Rounds(
        SimulationBank(names, theta, values, layout, statistics, data, signature, raw),
        results,
        stored["method"],
        support.anchors,
        stored.array("prior_sd", p),
        bool(stored["serves_any_inputs"]),
    )


@kind("round", fields(*Round._fields), Round)
def _round(stored: Stored, support: Support, prior: PriorDensity) -> Round:
    posterior, p_value = (
        stored.part("posterior", Sampled, support, prior),
        stored.array("fit_p_value"),
    )
    n_known, n_simulated = (as_count(stored[key], key, 0) for key in ("n_known", "n_simulated"))
    notes = (str(stored.entry.get(key, "")) for key in ("learned_from", "remedy"))
    return Round(posterior, float(p_value), str(stored["doubt"]), n_known, n_simulated, *notes)
