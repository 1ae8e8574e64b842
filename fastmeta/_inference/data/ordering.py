"""Putting the rows of data, or any other axis, in the order of the simulator's labels."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmeta._base.clocks import unwrapped
from fastmeta._base.containers import Labels
from fastmeta._base.errors import ShapeError, warn
from fastmeta._base.keys import TIMES, Key, direction, read_as, written
from fastmeta._base.labels import loosely, show
from fastmeta._typing import Array

OUT_OF_ORDER = ("dates out of order",)  # Put in ``warned``, it silences that warning.
_UNEVEN = 1.5  # The longest step over the shortest. Months and clock changes stay under it.
_LEAST_RUN = 4  # Shuffled rows rise for about 2 at a time.


@dataclass(frozen=True)
class AxisKey:
    """An index, a coordinate or a column by which the simulator's output is laid out."""

    axis: int
    name: str
    kind: str
    values: tuple[Any, ...] = ()  # Where they differ between data sets, each is sorted by its own.
    descending: bool = False
    is_column: bool = False
    is_label: bool = False  # It only names the rows, so as a column it is no part of the data.
    is_even: bool = False  # Its values differ between data sets, but always go in equal steps.

    @classmethod
    def of(
        cls, axis: int, seen: Sequence[Key], is_column: bool, has_text: bool
    ) -> "AxisKey | None":
        """Learn from one key of several examples. One that is random is data, and orders nothing.

        Data as a plain array have no keys, so a simulator's own order is changed only where it
        ``has_text``, and no plain array could stand for its table.
        """
        first = seen[0]
        if any(x.kind != first.kind or x.missing.any() for x in seen):
            return None
        own = functools.partial(cls, axis, first.name, first.kind, is_column=is_column)
        by_length = {len(x.values): x.values for x in reversed(seen)}
        # Each length's first example is compared only with itself, which shows nothing.
        compared = 2 * len(by_length) <= len(seen) + 1 and len(np.unique(first.values)) > 1
        compared &= len(seen) > 1 or not is_column
        if compared and all(np.array_equal(x.values, by_length[len(x.values)]) for x in seen):
            is_label = first.kind in TIMES or (first.kind == "text" and first.is_distinct)
            own = functools.partial(own, is_label=is_label)
            if len(by_length) == 1:
                return own(tuple(first.values.tolist()))
            if has_text and is_column:
                return own()
        elif is_column and first.kind == "number":
            return None
        if first.kind == "text" or not (first.name or first.kind in TIMES):
            return None
        directions = {direction(x.values) for x in seen if len(x.values) > 1}
        if first.kind in TIMES and len(seen) > 1 and first.is_distinct:
            rising = np.sort(first.values)
            if all(np.array_equal(np.sort(x.values), rising) for x in seen):
                return own(tuple(rising.tolist()), is_label=True)
        is_even = any(len(x.values) > _LEAST_RUN for x in seen) and not any(map(_has_gap, seen))
        return own(descending=directions == {-1}, is_even=is_even) if 0 not in directions else None

    @functools.cached_property
    def array(self) -> Array:
        """Its values."""
        return np.array(self.values)

    def among(self, keys: Sequence[Key]) -> Key | None:
        """Find this key in data: by its name, by its values, or as their only times."""
        keys = [read_as(key, self.kind) if self._may_be(key) else key for key in keys]
        alike = [self._as_own(key) for key in keys if key.kind == self.kind]
        for key in alike:
            if self.name and loosely(key.name) == loosely(self.name):
                return key
        if self.kind == "number" and self.is_column:
            return None
        for key in alike if self.values else ():
            if self.kind == "text":
                is_same = bool(np.isin(key.values, self.array).any())
            else:
                is_same = self.agrees(np.sort(self.array), np.sort(key.values))
            if is_same:
                return key
        return alike[0] if self.kind in TIMES and len(alike) == 1 else None

    def agrees(self, own: Array, given: Array) -> bool:
        """Compare values place by place, allowing for the rounding of a file."""
        if own.shape != given.shape or np.array_equal(own, given):
            return own.shape == given.shape
        if self.kind == "text":
            return False
        gaps = np.diff(np.unique(self.array))
        return bool((np.abs(own - given) <= 0.01 * gaps.min(initial=np.ptp(self.array))).all())

    def difference(self, key: Key, name: str) -> str:
        """Say in a sentence how the values of some data differ from these."""
        own, given = written(self.kind, self.array), written(self.kind, key.values)
        lacking, extra = (
            tuple(dict.fromkeys(x for x in these if x not in those))
            for these, those in ((own, set(given)), (given, set(own)))
        )
        faults = [f"lack {show(lacking)}"] if lacking else []
        if extra:
            faults.append(f"have {show(extra)}, which the simulator's have not")
        if not faults and (x := next((x for x in own if own.count(x) != given.count(x)), None)):
            faults = [f"have {x!r} {given.count(x)} times, and the simulator's {own.count(x)}"]
        fault = " and ".join(faults) or "are combined otherwise with the other labels"
        title = "dates" if self.kind == "date" else "labels"
        where = f" in {self.name!r}" if self.name else ""
        return f"The {title} of {name}{where} {fault}."

    def _may_be(self, key: Key) -> bool:
        """Tell whether a key of another kind could be this one, as a file gave it back."""
        if self.name and loosely(key.name) == loosely(self.name):
            return True
        return key.is_index and self.kind != "text"

    def _as_own(self, key: Key) -> Key:
        """Spell text, and read day and month, as the simulator does."""
        if not self.values or np.array_equal(key.values, self.array):
            return key
        if self.kind == "text":
            spelling = {loosely(x): x for x in self.values} | {x: x for x in self.values}
            text = [spelling.get(x) or spelling.get(loosely(x), x) for x in key.values.tolist()]
            return key._replace(values=np.array(text, str))
        other = key.other_reading
        if other is not None and self.agrees(np.sort(self.array), np.sort(other)):
            return key._replace(values=other)
        return key


Match = tuple[AxisKey, Key]


def matches_of(own: Sequence[AxisKey], keys: Sequence[Key]) -> list[Match]:
    """Pair the simulator's keys of one axis with the data's. Text, which is exact, comes first."""
    pairs = [(each, key) for each in own if (key := each.among(keys))]
    return sorted(pairs, key=lambda pair: pair[0].kind != "text")


def matched_order(
    pairs: Sequence[Match], time: Key | None, name: str, warned: set[Labels]
) -> Array | None:
    """Return the data's place for each of the simulator's, or None to leave them as they are.

    Rows with equal labels keep their order, unless the data have a ``time`` of their own.
    """
    ties = [] if time is None else [time.values]
    if not (fixed := [(own, key) for own, key in pairs if own.values]):
        columns = [
            np.char.lower(key.values)
            if own.kind == "text"
            else key.values * (1 - 2 * own.descending)
            for own, key in pairs
        ]
        _warn_of_gaps(pairs, name, warned)
        whole = ~np.logical_or.reduce([key.missing for _, key in pairs])
        if not ties and direction(_sorted_by(*(column[whole] for column in columns))) > 0:
            return None
        _require_complete([key for _, key in pairs], name)
        return _sorted_by(*columns, *ties)
    if any(len(own.values) != len(key.values) for own, key in fixed):
        return None  # The check of the shape follows.
    if not ties and all(
        own.agrees(own.array[~key.missing], key.values[~key.missing]) for own, key in fixed
    ):
        return None
    _require_complete([key for _, key in fixed], name)
    for own, key in fixed:
        if own.kind == "number" and own.is_column and not _repeat_alike(own.array, key.values):
            # Likely an outcome that seldom varies. Sorting by it would scramble the other columns.
            problem = f"{own.difference(key, name)} The rows are not ordered by them."
            _warn_once(problem, (own.kind, own.name), warned)
            others = [pair for pair in pairs if pair[0] is not own]
            return matched_order(others, time, name, warned) if others else None
    wanted = _sorted_by(*(own.array for own, _ in fixed))
    given = _sorted_by(*(key.values for _, key in fixed), *ties)
    for own, key in fixed:
        if not own.agrees(own.array[wanted], key.values[given]):
            problem = own.difference(key, name)
            if own.kind == "text" and own.is_column:
                raise ShapeError(f"{problem} The simulator must make the design of the data.")
            how = "by position" if own.kind == "text" else "in rising order"
            _warn_once(f"{problem} They are matched {how}.", (own.kind, own.name), warned)
            if own.kind == "text":
                return None
    return given[wanted.argsort()]


def time_order(time: Key, name: str, warned: set[Labels]) -> Array | None:
    """Put the oldest first, for a simulator that gives no dates.

    It may instead follow the data's own rows, which nothing here can tell, so this warns.
    """
    if (order := _by_time(time, name)) is not None:
        _warn_once(
            f"The dates of {name} are out of order, and the simulator's output has none, so the "
            "oldest is put first. If the simulator follows the order of your rows, pass plain "
            "arrays. To be rid of this warning, sort the data, or have the simulator return dates.",
            OUT_OF_ORDER,
            warned,
        )
    elif not _is_series_after_series(time):
        _warn_once(
            f"The dates of {name} repeat and are out of order, and the simulator's output has "
            "none, so the rows are read as they stand. Sort them as the simulator does, have it "
            "return their labels, or pass plain arrays.",
            OUT_OF_ORDER,
            warned,
        )
    return order


def shared_orders(keys: Sequence[Key | None], name: str) -> list[Array | None]:
    """Order inputs and their targets, so that each row keeps its partner and time runs forwards."""
    if not (known := [key for key in keys if key]):
        return [None] * len(keys)
    first = next((key for key in known if key.kind in TIMES), known[0])
    lead = _by_time(first, name) if first.kind in TIMES else None
    orders = []
    for key in keys:
        order = lead
        if key and key.kind == first.kind and not np.array_equal(key.values, first.values):
            own, wanted = _sorted_by(key.values), _sorted_by(first.values)
            if key.is_distinct and np.array_equal(key.values[own], first.values[wanted]):
                order = own[wanted.argsort()][slice(None) if lead is None else lead]
            elif key.kind in TIMES:  # Such as targets that lag behind their inputs.
                order = _by_time(key, name)
        orders.append(order)
    return orders


def _by_time(time: Key, name: str) -> Array | None:
    """Sort one series. Where most dates repeat there are several, in an order that is unknown."""
    time = time._replace(values=unwrapped(time))
    if direction(time.values[~time.missing]) > 0:
        return None
    _require_complete([time], name)
    is_one = 2 * len(np.unique(time.values)) > len(time.values) + 1 and not _is_series_after_series(
        time
    )
    return _sorted_by(time.values) if direction(time.values) or time.is_distinct or is_one else None


def _is_series_after_series(time: Key) -> bool:
    """Tell whether time runs forwards, but for starting again with each series of a panel."""
    values = unwrapped(time)[~time.missing]
    n_runs = 1 + np.count_nonzero(np.diff(values) < 0)
    n_series = np.unique(values, return_counts=True)[1].max(initial=1)
    if np.count_nonzero(np.diff(values) > 0) < n_runs - 1:
        return False
    return bool(n_runs <= max(n_series, len(values) / _LEAST_RUN))


def _repeat_alike(own: Array, given: Array) -> bool:
    """Tell whether two designs have as many rows at each level, whatever the levels are."""
    counts = [np.unique(each, return_counts=True)[1] for each in (own, given)]
    return len(counts[0]) == len(own) or np.array_equal(counts[0], counts[1])


def _has_gap(key: Key) -> bool:
    steps = np.diff(np.sort(key.values))
    return bool(len(steps) and steps.max() >= _UNEVEN * steps.min())


def _warn_of_gaps(pairs: Sequence[Match], name: str, warned: set[Labels]) -> None:
    for own, key in pairs:
        if own.is_even and _has_gap(key):
            values = np.sort(key.values)
            steps = np.diff(values)
            place = int(np.abs(steps - np.median(steps)).argmax())
            ends = " to ".join(written(key.kind, values[place : place + 2]))
            _warn_once(
                f"The simulator's rows are evenly spaced, but those of {name} step from {ends}, "
                "and are read as if they did not. A gap needs its row, with NaN for values.",
                ("uneven", own.name),
                warned,
            )


def _sorted_by(*columns: Array) -> Array:
    return np.lexsort(columns[::-1])


def _require_complete(keys: Sequence[Key], name: str) -> None:
    for key in keys:
        if key.missing.any():
            raise ShapeError(
                f"Row {key.missing.argmax()} of {name} has no {key.name or key.kind}, so its place "
                "is unknown. Fill that in, and keep NaN for the values."
            )


def _warn_once(message: str, mark: Labels, warned: set[Labels]) -> None:
    if mark not in warned:
        warned.add(mark)
        warn(message, UserWarning)


def in_the_order_of(observed: Array, table: Array) -> Array:
    """Match a table's rows to the observed ones, where no run of examples has shown their keys.

    Columns that hold the same values in both are keys, if they tell rows apart and one is sorted.
    """
    are_alike = (np.sort(observed, axis=0) == np.sort(table, axis=0)).all(axis=0)
    wanted, given = observed[:, are_alike], table[:, are_alike]
    steps = np.diff(np.hstack([wanted, given]), axis=0)
    is_sorted = ((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)) & steps.any(axis=0)
    if np.all(are_alike) or not is_sorted.any() or len(np.unique(wanted, axis=0)) < len(wanted):
        return table
    return table[np.lexsort(given.T)[np.lexsort(wanted.T).argsort()]]
