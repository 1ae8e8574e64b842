"""A bank with all that gives it meaning, as records of a checkpoint."""

import json
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.output_form import OutputForm
from fastmeta._inference.data.study import Study
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.raw_values import RawValues
from fastmeta._inference.storage.layout_fields import layout_fields, read_layout
from fastmeta._inference.summaries.fixed.kinds import Statistics
from fastmeta._inference.summaries.fixed.pilot import pilot_statistics, tables_of
from fastmeta._runs.archives import unreadable
from fastmeta._runs.blocks import cut
from fastmeta._runs.database import Database, Record
from fastmeta._runs.parts import DAMAGE, Stored, fields, flatten, kind
from fastmeta._typing import Array

NAME = "bank"
_VALUES_PER_RECORD = 1 << 22  # SQLite takes no record of over a gigabyte.


class _Candidate(NamedTuple):
    layout: Layout
    statistics: Statistics


def as_records(bank: SimulationBank) -> list[Record]:
    """Lay a bank's arrays end to end, after a tree of its parts."""
    arrays: dict[str, Array] = {}
    head = {"parts": flatten(bank, arrays)}
    head["arrays"] = {name: (own.shape, own.dtype.kind == "f") for name, own in arrays.items()}
    values = np.concatenate(list(arrays.values()), axis=None, dtype=float)
    pieces = cut(len(values), _VALUES_PER_RECORD)
    return [Record(NAME, {} if x.start else head, (values[slice(*x)],)) for x in pieces]


def read_bank(database: Database) -> SimulationBank:
    """Undo `as_records`."""
    if not (records := list(database.read(NAME))):
        raise database.damaged("it holds no simulations")
    try:
        head, arrays = records[0].fields, {}
        values = np.concatenate([record.arrays[0] for record in records])
        for name, (shape, is_float) in head["arrays"].items():
            own, values = np.split(values, [int(np.prod(shape))])
            arrays[name] = own.reshape(shape).astype(float if is_float else np.int64)
        return Stored(head["parts"], arrays).read(SimulationBank)
    except DAMAGE as error:
        raise unreadable(database.path, database.kind, error) from error


def narrowed(bank: SimulationBank, chosen: Statistics) -> SimulationBank:
    """Keep the statistics of just one of a bank's candidates."""
    candidates, table = bank._options, bank.statistics
    if not len(bank):
        table = np.empty((0, chosen.width))
    elif chosen is not bank._kind:
        own = tables_of(candidates, table)[candidates.index(chosen)]
        table = np.where(bank._succeeded[:, None], own, np.nan)
    return replace(bank, statistics=table, _kind=chosen, _candidates=())


@kind("candidate", lambda own: layout_fields(*own), _Candidate)
def _candidate(stored: Stored) -> _Candidate:
    return _Candidate(*read_layout(stored))


@kind("output form", lambda own: {"form": json.dumps(own)}, OutputForm)
def _output_form(stored: Stored, width: int) -> OutputForm:
    stored.require((form := read_form(stored["form"])).width == width, "is of other outputs")
    return form


def read_form(text: str) -> OutputForm:
    """Undo ``json.dumps``."""
    keys, shapes, are_whole, *labels = json.loads(text)
    return OutputForm(tuple(keys), tuple(map(tuple, shapes)), tuple(are_whole), *labels)


@kind(
    "bank",
    lambda own: {
        **fields("names", "theta")(own),
        "candidates": [_Candidate(own._layout, x) for x in own._options],
        "values": own.statistics,
        "data": own._data,
        "model_signature": own._signature,
        "raw": own._raw,
        "study": own._study,
        "output": own._output,
        "stride": own._raw.stride if own._raw else 1,
    },
    SimulationBank,
)
def _bank(stored: Stored) -> SimulationBank:
    names = tuple(map(str, stored["names"]))
    layouts, candidates = zip(
        *(x.read(_Candidate) for x in stored.parts("candidates")), strict=True
    )
    layout, pilot = layouts[0], pilot_statistics(list(candidates))
    theta = stored.array("theta", None, len(names), empty=True)
    raw = stored.part("raw", RawValues, layout, len(theta)) if stored["raw"] else None
    stored.require(isinstance(stored["stride"], int) and stored["stride"] > 0, "has no stride")
    return SimulationBank(
        names,
        theta,
        stored.array("values", len(theta), pilot.width, finite=False),
        layout,
        pilot,
        stored.array("data", None, layout.width, finite=False),
        stored.optional("model_signature", None),
        raw and replace(raw, stride=stored["stride"]),
        candidates,
        stored.part("study", Study, layout, len(names)) if stored.entry.get("study") else None,
        stored.part("output", OutputForm, pilot.width) if stored.entry.get("output") else None,
    )
