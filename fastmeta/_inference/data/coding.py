"""Text and times among a simulator's values, as numbers."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmeta._base.containers import Labels, as_array
from fastmeta._base.errors import MisfitWarning, ShapeError, warn
from fastmeta._base.keys import Key, as_times, key_of, written
from fastmeta._base.labels import loosely, show
from fastmeta._typing import Array

# A simulator may show a rare category late. Its caller puts this among what was warned of.
NEW_CATEGORIES = ("new categories",)  # Put in ``warned``, it lets them pass in silence.
_OTHER = "(other)"


@dataclass(frozen=True)
class Coding:
    """Text becomes the place of its category, and a time the days since ``origin``.

    All the text that is in no category shares the next place. That holds for simulations and data
    alike, so the posterior stays right, but for what those rare values would tell apart.
    """

    name: str  # Of the column. It is empty for an array that stands alone.
    kind: str
    categories: Labels = ()
    origin: float = 0.0
    is_input: bool = False  # The simulator gets it back, so no text may be lost.

    @classmethod
    def of(cls, name: str, examples: Sequence[Key], is_input: bool) -> "Coding":
        """Learn from the same column of several data sets."""
        kind = examples[0].kind
        seen = np.concatenate([x.values[~x.missing] for x in examples if x.kind == kind])
        if kind == "text":
            return cls(name, kind, tuple(np.unique(seen).tolist()), is_input=is_input)
        return cls(name, kind, origin=float(np.floor(seen.min())) if len(seen) else 0.0)

    def encode(self, data: Any, name: str, warned: set[Labels]) -> Array:
        """Return the numbers for a column, with NaN where it has no value."""
        key, name = key_of(self.name, data), f"{name}'s {self.name}" if self.name else name
        if key and key.missing.all():
            return np.full(key.values.shape, np.nan)
        if key and (key.kind, self.kind) == ("number", "text"):  # As when "1" is read from a file.
            text = np.reshape(written(key.kind, key.values.ravel()), key.values.shape)
            key = Key(key.name, "text", np.where(key.missing, "", text))
        if not key or key.kind != self.kind:
            raise ShapeError(
                f"{name} must hold {self.kind}{'s' * (self.kind != 'text')}, as the simulator's "
                f"does, but holds {as_array(data).ravel()[0]!r}."
            )
        if self.kind != "text":
            return key.values - self.origin
        found, places = np.unique(key.values, return_inverse=True)
        codes = np.array([self._code_of(text) for text in found.tolist()])
        if (is_new := codes == len(self.categories)).any():
            self._report(
                tuple(found[is_new].tolist()), name, warned, (codes < codes[is_new][0]).any()
            )
        return codes[places].reshape(key.values.shape)

    def decode(self, values: Array) -> Array:
        """Undo `encode`."""
        if self.kind != "text":
            return as_times(self.kind, values + self.origin)
        text = np.array([*self.categories, _OTHER, ""])
        return text[np.nan_to_num(values, nan=-1).astype(int)]

    @functools.cached_property
    def _codes(self) -> dict[str, float]:
        exact = {text: float(place) for place, text in enumerate(self.categories)}
        return {**{loosely(text): code for text, code in exact.items()}, **exact, "": np.nan}

    def _code_of(self, text: str) -> float:
        return self._codes.get(text, self._codes.get(loosely(text), len(self.categories)))

    def _report(self, new: Labels, name: str, warned: set[Labels], any_known: Any) -> None:
        problem = f"{name} holds {show(new)}, but the model's first simulations had only "
        problem += f"{show(self.categories)}."
        if self.is_input or (NEW_CATEGORIES not in warned and not any_known):
            raise ShapeError(problem)
        if NEW_CATEGORIES not in warned:
            warned.add(NEW_CATEGORIES)
            warn(
                f"{problem} All such values count as one further category. If they are other "
                "names for the simulator's, rename them.",
                MisfitWarning,
            )
