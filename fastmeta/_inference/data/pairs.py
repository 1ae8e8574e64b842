"""Reading one table as a pair of inputs and outputs, as each group of a long table is."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmeta._base.containers import Labels, as_array, collected, columns_in, index_as_columns
from fastmeta._base.errors import ShapeError, warn
from fastmeta._base.keys import TIMES, Key, WithKeys, row_keys_of
from fastmeta._base.labels import find, loosely, show


class Slot(NamedTuple):
    """An array that some columns must fill."""

    title: str
    names: Labels  # Of its columns, if the model names them.
    hint: str  # The name of a column that would be this array.
    width: int
    is_single: bool = False  # One value, such as a dose, which its column repeats.
    takes_text: bool = False
    usual_name: str = "y"  # What its column is often called, where the model gives no name.


def is_pair(data: Any) -> bool:
    """Tell ``(x, t)`` from a table."""
    return isinstance(data, tuple | list) and len(data) == 2


def split_table(data: Any, slots: Sequence[Slot], name: str, warned: set[Labels]) -> list[Any]:
    """Return each slot's values. Names decide first, and the other columns go by position."""
    data = index_as_columns(collected(data), [x for slot in slots for x in slot.names])
    if not (columns := columns_in(data)):
        raise ShapeError(
            f"{name} must be a pair (x, t) or a table of both, since the model has inputs."
        )
    keys, titles = row_keys_of(data), tuple(str(title) for title, _ in columns)
    places = [find(titles, slot.names, name) or [] for slot in slots]

    def spare() -> list[Key]:
        taken = {None, *(place for own in places for place in own)}
        takes_text = any(x.takes_text for x, own in zip(slots, places, strict=True) if not own)
        kinds = ("number", "text")[: 1 + takes_text]
        return [key for key in keys if key.column not in taken and key.kind in kinds]

    for own, slot in zip(places, slots, strict=True):
        if not own and slot.width == 1:
            found = [key for key in spare() if loosely(key.name) == loosely(slot.hint)]
            found = found or [key for key in spare() if slot.is_single and _is_constant(key)]
            own += [key.column or 0 for key in found if len(found) == 1]
    for own, slot in zip(places, slots, strict=True):
        if not own and slot.width == 1 and slot.takes_text:
            found = [key for key in spare() if key.kind == "text"]
            own += [key.column or 0 for key in found if len(found) == 1]
    rest, unfilled = spare(), [i for i, own in enumerate(places) if not own]
    if unfilled and len(rest) != sum(slots[i].width for i in unfilled):
        wanted = " and ".join(f"{slots[i].width} for {slots[i].title}" for i in unfilled)
        raise ShapeError(
            f"{name} has the columns {show(tuple(key.name for key in rest))} to choose from, but "
            f"the model needs {wanted}. Select just those, with the inputs first."
        )
    # Only now that no column is left over: beside a column of values, x and y would be a place.
    for i in unfilled:
        found = [key for key in spare() if key.name.lower() == slots[i].usual_name]
        places[i] += [key.column or 0 for key in found if len(found) == slots[i].width == 1]
    rest, unfilled = spare(), [i for i in unfilled if not places[i]]
    for i in unfilled:
        places[i] = [rest.pop(0).column or 0 for _ in range(slots[i].width)]
    if len(unfilled) > 1 and titles not in warned:
        warned.add(titles)
        guess = " and ".join(
            f"{show(tuple(titles[place] for place in places[i]))} as {slots[i].title}"
            for i in unfilled
        )
        warn(
            f"The model does not name the columns of {name}, so they are read by position: "
            f"{guess}. Name the inputs' column after the simulator's third argument, or pass "
            "pairs (x, t).",
            UserWarning,
        )
    taken = {place for own in places for place in own}
    beside = [key for key in keys if key.column not in taken or key.kind not in TIMES]
    return [
        _filled(slot, [columns[place] for place in own], beside, name)
        for slot, own in zip(slots, places, strict=True)
    ]


def _filled(slot: Slot, columns: list[tuple[Any, Any]], beside: list[Key], name: str) -> Any:
    arrays = [as_array(values) for _, values in columns]
    if slot.is_single:
        if len(distinct := set(arrays[0].tolist())) > 1:
            raise ShapeError(
                f"The column {columns[0][0]!r} of {name} has {len(distinct)} values, but the "
                f"model takes one as {slot.title}. Group by it too."
            )
        return arrays[0][:1]
    if len(arrays) == 1 and not slot.names:
        return WithKeys(arrays[0], beside)
    return WithKeys(dict(zip(slot.names or range(slot.width), arrays, strict=True)), beside)


def _is_constant(key: Key) -> bool:
    return len(np.unique(key.values)) == 1
