"""Matching the labels of a user's data to the wanted ones. Every entry point matches here."""

from typing import Any

from fastmeta._base.containers import Labels, as_array, labels_of
from fastmeta._base.errors import ShapeError, warn

_MOST_SHOWN = 12


def by_name(data: Any, wanted: Labels, name: str, warned: set[Labels] | None = None) -> Any:
    """Put the last axis in the wanted order, if both sides have labels.

    Other columns are left out. A table that holds the wanted labels down its side is turned.
    ``warned`` collects the labels that matched nothing, so that each gets one warning.
    """
    if not wanted:
        return data
    if not (axes := labels_of(data)):
        if isinstance(data, list | tuple) and data and labels_of(data[0]):  # Rows, as records.
            warned = set() if warned is None else warned
            return [as_array(by_name(row, wanted, name, warned)) for row in data]
        return data
    places = find(axes[-1], wanted, name)
    if places is None and len(axes) > 1 and (places := find(axes[-2], wanted, name)):
        return as_array(data).swapaxes(-1, -2)[..., places]
    if places is None and axes[-1] and axes[-1] not in (warned or ()):
        warn(
            f"None of the labels of {name}, {show(axes[-1])}, is among {show(wanted)}, so its "
            "values are read by position. Rename them, or pass a plain array.",
            UserWarning,
        )
        if warned is not None:
            warned.add(axes[-1])
    return data if places is None or axes[-1] == wanted else as_array(data, places)


def find(given: Labels, wanted: Labels, name: str) -> list[int] | None:
    """Return the place of each wanted label, or None if none is there. Refuse all between."""
    places = _candidates(given, wanted)
    if not any(places):
        return None
    if missing := tuple(label for label, own in zip(wanted, places, strict=True) if not own):
        problem = f"it lacks {show(missing)}"
    elif (found := _one_to_one(places)) is None:
        problem = "which is which is ambiguous"
    else:
        return found
    raise ShapeError(f"{name} has the labels {show(given)}, not {show(wanted)}: {problem}.")


def permutation(given: Labels, wanted: Labels) -> list[int] | None:
    """Return the place of each wanted label, if the given ones are just these in some order."""
    return _one_to_one(_candidates(given, wanted)) if len(given) == len(wanted) > 0 else None


def _candidates(given: Labels, wanted: Labels) -> list[list[int]]:
    """Match exact names, and then the rest without regard to case and spaces."""
    if given == wanted:
        return [[place] for place in range(len(given))]
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    taken = set(wanted)
    for place, label in enumerate(given):
        table, key = (exact, label) if label in taken else (loose, loosely(label))
        table.setdefault(key, []).append(place)
    return [exact.get(label) or loose.get(loosely(label), []) for label in wanted]


def _one_to_one(candidates: list[list[int]]) -> list[int] | None:
    places = [own[0] for own in candidates if len(own) == 1]
    return places if len(set(places)) == len(candidates) else None


def loosely(label: str) -> str:
    """Write a label without regard to case and spaces."""
    return "".join(label.split()).casefold()


def show(labels: Labels) -> str:
    """List the first few labels for a message."""
    more = len(labels) - _MOST_SHOWN
    return str(list(labels[:_MOST_SHOWN])) + f" and {more:,} more" * (more > 0)
