"""The file of an estimate: the records of its rounds."""

from dataclasses import replace
from typing import Any, NamedTuple

from fastmeta._base.checks import as_count, require_choice
from fastmeta._inference.amortised.fitted import Fitted
from fastmeta._inference.amortised.mean_only import other_length_of
from fastmeta._inference.amortised.settings import METHODS
from fastmeta._inference.campaign.rounds import Round, Rounds
from fastmeta._inference.groups.posterior import StudyPosterior
from fastmeta._inference.model.prior_density import PriorDensity
from fastmeta._inference.model.support import Support
from fastmeta._inference.posterior.derived import DerivedPosterior
from fastmeta._inference.posterior.result import Result
from fastmeta._inference.posterior.sampled import SampledPosterior
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.raw_values import RawValues
from fastmeta._inference.storage.constraint_stand_in import stand_in_for
from fastmeta._inference.storage.keys import keys_as_text, read_keys
from fastmeta._inference.storage.layout_fields import layout_fields, read_layout
from fastmeta._inference.storage.version1.estimator import upgrade_estimator
from fastmeta._runs.archives import FilePath, read_archive, unreadable, write_archive
from fastmeta._runs.parts import DAMAGE, Stored, fields, flatten, kind
from fastmeta._typing import Array


class _SavedEstimate(NamedTuple):
    """The `Rounds` of a fit, or else the result of each step; and where refinement began."""

    records: tuple[Rounds | Result, ...]
    start: Result | None
    has_history: bool


def write_estimate(result: Result, path: FilePath) -> None:
    """Write a result. Of a user's code, it calls only the constraint."""
    records = (result.source,) if isinstance(result.source, Rounds) else result.history or (result,)
    arrays: dict[str, Array] = {}
    header = flatten(_SavedEstimate(records, result.start, bool(result.history)), arrays)
    write_archive(path, "estimate", header, arrays)


def read_file(path: FilePath) -> Fitted | Result:
    """Read an estimator or an estimate, of any version."""
    header, arrays = read_archive(path, "estimator", "estimate")
    try:
        if header["version"] == 1:
            header, arrays = upgrade_estimator(header, arrays)
        return Stored(header, arrays).read(Fitted | Result)
    except DAMAGE as error:
        raise unreadable(path, header["kind"], error) from error


@kind("estimate", fields("records", "start", "has_history"), _SavedEstimate)
def _estimate(stored: Stored) -> Result:
    steps = tuple(part.read(Rounds | Result) for part in stored.parts("records"))
    stored.require(steps, "has no records")
    if isinstance(steps[0], Rounds):
        steps = steps[0].result().history
    start = stored.part("start", Result) if stored["start"] else None
    return steps[-1]._replace(history=steps if stored["has_history"] else (), start=start)


def _fields_of_result(result: Result) -> dict[str, Any]:
    """An estimator's result follows from its statistics. A derived one keeps its draws."""
    shared = {
        **fields("many", "converged", "n_simulated")(result),
        "keys": keys_as_text(result.keys),
    }
    if isinstance(result.posterior, DerivedPosterior):
        own = fields("names", "prior_draws", "p_values")(result)
        return {**shared, **own, "draws": result.posterior.draws, "kind": "derived"}
    own = {"fitted": result.source, "other_length": other_length_of(result.posterior)}
    return {**shared, **own, **fields("statistics", "data")(result)}


@kind("direct", _fields_of_result, Result)
def _direct(stored: Stored) -> Result:
    fitted = stored.part("fitted", Fitted)
    values = stored.array("statistics", None, fitted.statistics.width, empty=True)
    data = stored.optional("data", None, fitted.layout.width, finite=False)
    other_length = as_count(stored.entry.get("other_length", 0), "other_length", 0)
    return _with_details(stored, fitted.mean_only(fitted.result(values, data), other_length))


@kind("derived", _fields_of_result)
def _derived(stored: Stored) -> Result:
    names, p_values = tuple(map(str, stored["names"])), stored.array("p_values", None, empty=True)
    posterior = DerivedPosterior(stored.array("draws", len(p_values), None, len(names)))
    prior_draws = stored.array("prior_draws", None, len(names), empty=True)
    return _with_details(stored, Result(names, posterior, p_values, prior_draws, None))


def _with_details(stored: Stored, result: Result) -> Result:
    return result._replace(
        many=bool(stored["many"]),
        keys=read_keys(stored, len(result.p_values)),
        converged=stored["converged"] and bool(stored["converged"]),
        n_simulated=as_count(stored["n_simulated"], "n", 0),
    )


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
        **fields("results", "method", "prior_sd", "serves_any_inputs", "runs", "timed_out")(rounds),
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
        runs=stored.part("runs", SimulationBank) if stored.entry.get("runs") else None,
        timed_out=stored.optional("timed_out", None, p),
    )


@kind("round", fields(*Round._fields), Round)
def _round(stored: Stored, *context: Any) -> Round:
    posterior, p_value = (
        stored.part("posterior", SampledPosterior | StudyPosterior, *context),
        stored.array("fit_p_value"),
    )
    n_known, n_simulated = (as_count(stored[key], key, 0) for key in ("n_known", "n_simulated"))
    notes = (str(stored.entry.get(key, "")) for key in ("learned_from", "remedy"))
    return Round(posterior, float(p_value), str(stored["doubt"]), n_known, n_simulated, *notes)
