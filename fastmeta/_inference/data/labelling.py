"""The labels of one array or table of the simulator, and reading data that carry labels too."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmeta._base.checks import as_floats
from fastmeta._base.clocks import is_all_numbers, time_among, unwrapped
from fastmeta._base.containers import (
    Labels,
    as_array,
    collected,
    columns_in,
    index_as_columns,
    is_pandas,
    is_xarray,
    labels_of,
    library_of,
)
from fastmeta._base.errors import warn
from fastmeta._base.keys import (
    TIMES,
    Key,
    WithKeys,
    direction,
    key_of,
    keys_of_columns,
    keys_of_index,
    read_as,
    row_keys_of,
)
from fastmeta._base.labels import loosely, show
from fastmeta._inference.data.coding import NEW_CATEGORIES, Coding
from fastmeta._inference.data.ordering import (
    AxisKey,
    Match,
    matched_order,
    matches_of,
    shared_orders,
    time_order,
)
from fastmeta._typing import Array

_UNREAD = ("labels that are no dates",)  # Put in ``warned``, so that its warning comes once.


@dataclass(frozen=True)
class Labelling:
    """What orders each axis, and how text and times among the values become numbers.

    The names of a table's columns are matched afterwards, by `by_name`.
    """

    name: str = ""  # By which a column of a larger table is known to be this array.
    dims: Labels = ()
    keys: tuple[AxisKey, ...] = ()
    codings: tuple[Coding, ...] = ()
    dated: tuple[int, ...] = ()  # The axes along which the simulator gives times of any sort.
    library: str = ""  # Of a table of inputs, in which form the simulator gets observed ones too.

    @classmethod
    def of(
        cls,
        examples: Sequence[Any],
        *,
        stacked: bool = False,
        paired: bool = False,
        is_input: bool = False,
    ) -> "Labelling":
        """Learn from examples. ``paired`` rows follow inputs, and so have no order of their own."""
        first = _Container(examples[0])
        dims = first.dims[stacked:] if is_xarray(first.data) else ()
        held = [first, *(_Container(cls(dims=dims).turned(x, stacked)) for x in examples[1:])]
        keys, dated = [], []
        for axis in range(stacked, first.ndim):
            has_text = any(key.kind == "text" for key in first.keys[axis])
            if time_among(first.keys[axis]):
                dated.append(axis - stacked)
            for key in first.keys[axis]:
                # The names of columns are left to `by_name`, unless they have several levels.
                names_columns = (
                    key.kind == "text"
                    and axis - stacked == first.ndim - stacked - 1 == 1
                    and any(labels_of(first.data)[-1:])
                )
                seen = [each.like(key, axis) for each in held]
                if all(seen) and not names_columns and not (axis == stacked and paired):
                    is_column = key.column is not None or any(key is x for x in first.beside)
                    keys.append(
                        AxisKey.of(axis - stacked, list(filter(None, seen)), is_column, has_text)
                    )
        found = [key for key in keys if key]
        fixed = {key.axis for key in found if key.values}
        found = [key for key in found if key.values or key.axis not in fixed]
        codings = () if stacked and first.columns else _codings(held, found, is_input)
        name = getattr(first.data, "name", None)
        name = name if isinstance(name, str) else ""
        library = library_of(first.data) if is_input else ""
        return cls(name, dims, tuple(found), codings, tuple(sorted(set(dated))), library)

    @property
    def looks_needed(self) -> bool:
        """Whether one example leaves open which keys are fixed, or what categories there are."""
        return bool(self.codings or self.dated) or any(key.kind != "text" for key in self.keys)

    def read(
        self,
        data: Any,
        ndim: int,
        columns: Labels,
        name: str,
        warned: set[Labels],
        *,
        stacked: bool = False,
        paired: bool = False,
    ) -> Any:
        """Return data in the simulator's order and as numbers. Their ``columns`` keep their names.

        ``ndim`` is that of one data set, and ``stacked`` data have a leading axis over them.
        """
        if type(data) is np.ndarray and data.dtype.kind in "biuf":
            return data
        if isinstance(data, list | tuple) and not self.codings and not columns_in(data):
            return data
        if not self.keys and not self.codings and is_all_numbers(data):
            return self.turned(data, stacked)
        self._check_dims(data, name, warned)
        held = _Container(index_as_columns(self.turned(data, stacked), columns))
        places, used = self._places(held, ndim, stacked), []
        for axis, place in places.items():
            pairs = self._matches(axis, held.keys[place], ndim)
            used += [key for _, key in pairs]
            time = time_among(held.keys[place])
            if paired and axis == 0:
                continue
            if pairs:
                # The data's time may stand for an index of the simulator's that they lack.
                lacked = {x for x in self.keys if x.axis == axis} - {own for own, _ in pairs}
                stands_in = any(x.kind != "text" and not x.is_column for x in lacked)
                ties = time if stands_in or axis not in self.dated else None
                held.reorder(place, matched_order(pairs, ties, name, warned))
            elif time and axis not in self.dated:
                held.reorder(place, time_order(time, name, warned))
            elif time and time.is_distinct and (own := self._clock_like(time, axis)):
                counted = time._replace(values=unwrapped(time))
                held.reorder(place, matched_order([(own, counted)], None, name, warned))
                used.append(time)
            elif not time:
                self._check_dates(axis, held.keys[place], name, warned)
        if held.columns:
            result = self._as_numbers(held, used, columns, name, warned)
        else:
            lone = (own.encode(held.data, name, warned) for own in self.codings if not own.name)
            result = next(lone, held.data)
            if held.ndim == 1 and any(ndim == 2 or key.kind in TIMES for key in used):
                result = as_array(result)  # Its labels are spent, and must not count as names.
        if held.ndim == 2 and places.get(0) == 1 - stacked and ndim + stacked == 2:
            return result.T if is_pandas(result) or is_xarray(result) else as_array(result).T
        return result

    def numbers_of(self, example: Any, name: str, **options: bool) -> Any:
        """Read one of the examples that this was learned from."""
        values = example.values if isinstance(example, WithKeys) else example
        titles = tuple(str(title) for title, _ in columns_in(values))
        labels = {key.name for key in self.keys if key.is_label} - {x.name for x in self.codings}
        ndim = (2 if titles else as_array(values).ndim) - options.get("stacked", 0)
        columns = tuple(title for title in titles if title not in labels)
        return self.read(example, ndim, columns, name, {NEW_CATEGORIES}, **options)

    def turned(self, data: Any, stacked: bool = False) -> Any:
        """Put named dimensions in the simulator's order. Others fill the places that are left."""
        if isinstance(data, WithKeys):
            return WithKeys(self.turned(data.values, stacked), data.keys)
        wanted = (*[None] * stacked, *self.dims)
        if not is_xarray(data) or len(wanted) != data.ndim:
            return data
        known = {loosely(str(dim)): dim for dim in data.dims}
        found = [known.pop(loosely(dim), None) if dim else None for dim in wanted]
        if len(found) - found.count(None) + len(known) != data.ndim:  # Two differ only in case.
            found = [dim if dim in data.dims else None for dim in wanted]
        others = (dim for dim in data.dims if dim not in found)
        dims = tuple(next(others) if dim is None else dim for dim in found)
        return data if dims == data.dims else data.transpose(*dims)

    def disagreement(self, data: Any, name: str) -> str:
        """Say which rows data of another length have or lack, as a sentence to add to an error."""
        own = [key for key in self.keys if key.axis == 0 and key.values]
        for wanted, key in matches_of(own, row_keys_of(self.turned(data))):
            if len(wanted.values) != len(key.values):
                long = max(len(wanted.values), len(key.values))
                is_reshaped = set(wanted.values) == set(key.values.tolist()) and (
                    long % min(len(wanted.values), len(key.values)) == 0
                )
                advice = (
                    "If one table is long and the other wide, pivot or stack the data."
                    if is_reshaped
                    else "A gap needs its row, with NaN for values."
                )
                return f" {wanted.difference(key, name)} {advice}"
        return ""

    def partner_key(self, data: Any) -> Key | None:
        """Find what links rows to those of the inputs or the targets: their dates, or an index."""
        if type(data) is np.ndarray and not data.dtype.names:
            return None
        if self.codings and not self.codings[0].name:  # The simulator sees these dates itself.
            return None
        coded = {loosely(own.name) for own in self.codings if own.name}
        keys = [key for key in row_keys_of(data) if loosely(key.name) not in coded]
        index = (keys_of_index(data) or [[]])[0]
        named = [key for key in index if key.name or key.kind == "text"]
        return time_among(keys) or next(iter(named or index), None)

    def decode(self, values: Array, columns: Labels) -> Any:
        """Give back text and times. A table that has them becomes an array of records."""
        codings = {own.name: own for own in self.codings}
        if not codings or "" in codings:
            return codings[""].decode(values) if codings else values
        fields = [
            codings[name].decode(column) if name in codings else column
            for name, column in zip(columns, values.T, strict=True)
        ]
        return np.rec.fromarrays(
            fields, dtype=[(x, y.dtype) for x, y in zip(columns, fields, strict=True)]
        )

    def _check_dims(self, data: Any, name: str, warned: set[Labels]) -> None:
        values = data.values if isinstance(data, WithKeys) else data
        if len(self.dims) < 2 or not is_xarray(values):
            return
        dims = tuple(map(str, values.dims))
        unknown = set(map(loosely, self.dims)) - set(map(loosely, dims))
        # One other name has only one place left, and xarray's own names say nothing.
        if len(unknown) > 1 and "dim_0" not in (*dims, *self.dims) and dims not in warned:
            warned.add(dims)
            warn(
                f"The dimensions of {name} are {show(dims)}, and the simulator's are "
                f"{show(self.dims)}. Those that do not match are read by position. Rename them.",
                UserWarning,
            )

    def _clock_like(self, time: Key, axis: int) -> AxisKey | None:
        """Let times that are counted otherwise, as days for dates, run the simulator's way."""
        for own in self.keys:
            way = direction(own.array) if own.values and own.kind != "text" else 0
            if own.axis == axis and (way or (not own.values and own.kind != "text")):
                descending = way < 0 or own.descending
                return AxisKey(axis, own.name, time.kind, descending=descending)
        return None

    def _check_dates(self, axis: int, keys: Sequence[Key], name: str, warned: set[Labels]) -> None:
        is_dated = any(own.axis == axis and own.kind == "date" for own in self.keys)
        for key in keys if is_dated else ():
            labels = tuple(key.values.tolist()) if key.is_index and key.kind == "text" else ()
            if any(map(str.isdigit, "".join(labels[:1]))) and _UNREAD not in warned:
                warned.add(_UNREAD)
                warn(
                    f"The simulator gives dates, but the labels of {name}, {show(labels)}, cannot "
                    "be read as dates, so its values are read by position. Convert them.",
                    UserWarning,
                )

    def _matches(self, axis: int, keys: Sequence[Key], ndim: int) -> list[Match]:
        pairs = matches_of([key for key in self.keys if key.axis == axis], keys)

        def is_left_to_names(own: AxisKey, key: Key) -> bool:
            """Rows are often named after subjects, so wholly other names are no fault."""
            if own.kind != "text" or ndim > 2 or len(set(own.values)) < max(len(own.values), 1):
                return False
            shared = np.isin(own.array, key.values)
            is_record = ndim == 1 and key.column is None and not own.is_column
            return bool(not shared.any() or (is_record and not shared.all()))

        return [pair for pair in pairs if not is_left_to_names(*pair)]

    def _places(self, held: "_Container", ndim: int, stacked: bool) -> dict[int, int]:
        """Find the data's axis for each of the simulator's. Labels may show a table is turned."""
        if held.ndim == 2 and ndim == 1 and not stacked:
            return {0: int(len(held) == 1)}
        places = {axis: axis + stacked for axis in range(min(ndim, held.ndim - stacked))}
        if held.ndim == 2 == ndim + stacked:

            def n_found(trial: dict[int, int]) -> int:
                pairs = (self._matches(axis, held.keys[at], ndim) for axis, at in trial.items())
                return sum(
                    bool(own.values) and own.agrees(np.sort(own.array), np.sort(key.values))
                    for each in pairs
                    for own, key in each
                )

            turned = {axis: 1 - place for axis, place in places.items()}
            if self.keys and n_found(turned) and not n_found(places):
                return turned
        return places

    def _as_numbers(
        self,
        held: "_Container",
        used: Sequence[Key],
        wanted: Labels,
        name: str,
        warned: set[Labels],
    ) -> Any:
        """Encode a table's text and times, and leave out the columns that only label its rows."""
        codings = {loosely(own.name): own for own in self.codings}
        names = {*map(loosely, wanted), *codings}
        labels = {key.column for key in used} | {
            key.column
            for key in held.keys[0]
            if key.kind in TIMES
            or (key.kind == "text" and len(held) > 1 and len(np.unique(key.values)) == 1)
        }
        kept = [
            (title, codings.get(loosely(str(title))), values)
            for place, (title, values) in enumerate(held.columns)
            if place not in labels or loosely(str(title)) in names
        ]
        if len(kept) == 1 and "" in codings:
            return codings[""].encode(kept[0][2], name, warned)
        if not kept or (len(kept) == len(held.columns) and not any(x for _, x, _ in kept)):
            return held.data
        if len(kept) == 1 and not wanted and not codings:
            return as_array(kept[0][2])[:, None]
        return {title: own.encode(x, name, warned) if own else x for title, own, x in kept}


class _Container:
    """A user's container, with the keys along each of its axes."""

    def __init__(self, data: Any) -> None:
        beside = data.keys if isinstance(data, WithKeys) else []
        self.data = collected(data.values if isinstance(data, WithKeys) else data)
        self.columns = columns_in(self.data)
        if self.columns and not is_pandas(self.data):
            self._align_columns()
        index = keys_of_index(self.data)
        self.ndim = 2 if self.columns else len(index) or (as_array(self.data).ndim if beside else 0)
        self.keys = index or [[] for _ in range(self.ndim)]
        if self.columns:
            own = index or keys_of_index(self.columns[0][1]) or [[]]
            self.keys[0] = own[0] + keys_of_columns(self.columns)
            if not index and (titles := key_of("", [title for title, _ in self.columns])):
                titles = titles._replace(is_index=True)
                is_numeric = titles.kind == "text" and read_as(titles, "number").kind == "number"
                self.keys[1] = [titles] if is_numeric or time_among([titles]) else []
        self.beside = [key for key in beside if self.ndim and len(key.values) == len(self)]
        if self.beside:
            self.keys[0] = [*self.keys[0], *self.beside]

    def __len__(self) -> int:
        return len(self.columns[0][1] if self.columns else self.data)

    @property
    def dims(self) -> Labels:
        """The names of an xarray's dimensions."""
        return tuple(map(str, self.data.dims))

    def like(self, key: Key, axis: int) -> Key | None:
        """Find another example's key in this one."""
        place = key.name, key.column is None
        keys = self.keys[axis] if axis < self.ndim else ()
        alike = [own for own in keys if (own.name, own.column is None) == place]
        equal = [own for own in alike if np.array_equal(own.values, key.values)]
        return next(iter(equal or alike), None)

    def reorder(self, axis: int, order: Array | None) -> None:
        """Take the places along an axis in this order. The keys are left as they were."""
        if order is None or (np.diff(order) > 0).all():
            return
        if is_xarray(self.data):
            self.data = self.data.isel({self.data.dims[axis]: order})
        elif is_pandas(self.data):
            self.data = self.data.take(order, axis=axis)
        elif self.columns and axis:
            self.data = dict(self.columns[place] for place in order)
        elif self.columns:
            self.data = {title: as_array(values)[order] for title, values in self.columns}
        else:
            self.data = as_array(self.data)[order]
        self.columns = columns_in(self.data)

    def _align_columns(self) -> None:
        """The columns of a dict may each have an index. They follow the first."""
        keys = [Labelling().partner_key(x) if keys_of_index(x) else None for _, x in self.columns]
        if (first := keys[0]) and any(
            x and not np.array_equal(x.values, first.values) for x in keys
        ):
            lead, *others = shared_orders(keys, "data")
            back = slice(None) if lead is None else lead.argsort()
            self.columns[1:] = [
                (title, as_array(values)[slice(None) if order is None else order][back])
                for (title, values), order in zip(self.columns[1:], others, strict=True)
            ]
            self.data = dict(self.columns)


def _codings(
    held: Sequence[_Container], keys: Sequence[AxisKey], is_input: bool
) -> tuple[Coding, ...]:
    """Plan the numbers for all text and times but the columns that only label the rows."""
    if not held[0].columns:
        seen = [key for each in held if (key := key_of("", each.data)) and key.kind != "number"]
        return (Coding.of("", seen, is_input),) if seen else ()
    columns: dict[str, list[Key]] = {}
    for each in held:
        for key in each.keys[0] if each.columns else ():
            if key.column is not None and key.kind != "number":
                columns.setdefault(key.name, []).append(key)
    for own in keys:
        if own.is_label and own.is_column and len(held[0].columns) > 1:
            columns.pop(own.name, None)
    return tuple(Coding.of(name, seen, is_input) for name, seen in columns.items())


def in_shared_order(
    tables: Sequence[Array], given: Sequence[tuple[Labelling, Any]], name: str
) -> list[Array]:
    """Order inputs and targets together, by the labels of what they were read from."""
    orders = shared_orders([own.partner_key(data) for own, data in given], name)
    return [x if order is None else x[order] for x, order in zip(tables, orders, strict=True)]


def rough_numbers(data: Any, name: str) -> Array:
    """Return an output's values before its labelling is known, with text and times as numbers."""
    with contextlib.suppress(ValueError):  # They are no array, which `as_floats` will explain.
        if (own := Labelling.of([data], paired=True)).codings:
            data = own.numbers_of(data, name, paired=True)
    return as_floats(data, name)
