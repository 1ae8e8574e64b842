"""Saving a long run's state, and resuming only the run that saved it."""

import hashlib
import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.random import SeedSequence

from fastmeta._runs.archives import (
    FilePath,
    read_archive,
    unreadable,
    warn_of_failed_save,
    write_archive,
)
from fastmeta._runs.seeds import RandomState
from fastmeta._typing import Array

_MIN_SECONDS_BETWEEN_SAVES = 1.0
_WORK_PER_SAVE = 20  # Saving takes at most about a twentieth of the run.
_NOT_IN_OLDER_VERSIONS = "uniform points", "nets per random stream", "raw values kept"
_SKETCHES = "sketches"
_ROUNDING = 1e-8  # As a share of a column's largest value.


class SavedRun(Protocol):
    """What the checkpoint of any run offers, however it keeps its results."""

    path: FilePath | None
    notes: dict[str, Any]

    @property
    def has_begun(self) -> bool:
        """Whether it holds any work, done or planned."""

    @property
    def has_results(self) -> bool:
        """Whether it holds any finished work."""

    def save(self, *, force: bool = ...) -> None:
        """Write the notes."""


class Checkpoint:
    """A run's ``state``, which is arrays, and ``notes``, which are JSON, on disk.

    ``identity`` maps names that a user would recognise to JSON values or `Approximate` numbers. A
    file with another identity is refused, and left as it is. ``seed`` is the run's root seed: the
    stored one when a run with ``random_state=None`` resumes. With ``path=None`` nothing is written.
    """

    def __init__(
        self,
        path: FilePath | None,
        kind: str,
        identity: Mapping[str, Any],
        random_state: RandomState,
        seed: SeedSequence,
    ) -> None:
        self.path, self.kind, self.seed = path, f"{kind} checkpoint", seed
        self.state: dict[str, Array] = {}
        self.notes: dict[str, Any] = {}
        self._identity = seeded_identity(identity, random_state, seed)
        self._due = time.monotonic() + _MIN_SECONDS_BETWEEN_SAVES
        if path is not None and Path(path).exists():
            self._resume(path)
        else:
            self._write()  # A path that cannot be written should fail before the work.

    @property
    def has_begun(self) -> bool:
        """Whether it holds any work, done or planned."""
        return bool(self.state)

    @property
    def has_results(self) -> bool:
        """Whether it holds more than parameters."""
        return not all(name.endswith("theta") for name in self.state)

    def save(self, *, force: bool = False) -> None:
        """Write the file, if enough time has passed since the last write."""
        start = time.monotonic()
        if self.path is not None and (force or start >= self._due):
            try:
                self._write()
            except OSError as error:  # Windows cannot even replace a file that is open.
                warn_of_failed_save(self.path, error.strerror or error)
            end = time.monotonic()
            self._due = end + max(_MIN_SECONDS_BETWEEN_SAVES, _WORK_PER_SAVE * (end - start))

    def _write(self) -> None:
        if self.path is not None:
            header = {"identity": self._identity, "entropy": self.seed.entropy, "notes": self.notes}
            write_archive(self.path, self.kind, header, self.state)

    def array(self, name: str, shape: tuple[int | None, ...], dtype: Any = np.float64) -> Array:
        """Return a stored array, which must have this shape. None matches any length."""
        array = self.state.get(name)
        fits = array is not None and array.dtype == dtype and array.ndim == len(shape)
        if (
            array is None
            or not fits
            or any(n not in (None, m) for n, m in zip(shape, array.shape, strict=True))
        ):
            raise self.damaged(f"{name} is missing, or does not have the shape {shape}")
        return array

    def damaged(self, detail: str) -> ValueError:
        """Make the error for a stored state that cannot be right."""
        return unreadable(self.path or "", self.kind, ValueError(detail))

    def _resume(self, path: FilePath) -> None:
        header, self.state = read_archive(path, self.kind)
        self.notes = header.get("notes", {})
        if not isinstance(self.notes, dict):
            raise self.damaged("its header is incomplete")
        self.seed = resumed_seed(path, self.kind, header, self._identity, self.seed)


class Approximate:
    """Arrays in an identity, which another processor may round differently.

    Any rounding for a digest has edges, which a last bit can cross. So a ``sketch`` decides where
    the digests differ: for each column, a weighted mean and the largest magnitude.
    """

    def __init__(self, *arrays: Array) -> None:
        self.digest, self.sketch = fingerprint(*arrays), []
        for array in filter(np.size, arrays):
            table = np.nan_to_num(array.reshape(len(array), -1), posinf=0, neginf=0)
            weights = (2 + np.cos(np.arange(len(table)))) / (3 * len(table))
            means = (weights[:, None] * table).sum(axis=0)
            self.sketch += np.column_stack([means, np.abs(table).max(axis=0)]).tolist()


def seeded_identity(
    identity: Mapping[str, Any], random_state: RandomState, seed: SeedSequence
) -> dict[str, Any]:
    """Return a run's identity as a file holds it, with the seed if the user gave one."""
    given = None if random_state is None else seed.entropy
    numbers = {name: own for name, own in identity.items() if isinstance(own, Approximate)}
    plain = {**identity, **{name: own.digest for name, own in numbers.items()}}
    plain[_SKETCHES] = {name: own.sketch for name, own in numbers.items()}
    return json.loads(json.dumps({**plain, "random_state": given}))


def resumed_seed(
    path: FilePath,
    kind: str,
    header: Mapping[str, Any],
    identity: Mapping[str, Any],
    seed: SeedSequence,
) -> SeedSequence:
    """Return the seed in a checkpoint's header, or raise if it is another run's."""
    stored, entropy = header.get("identity"), header.get("entropy")
    words = entropy if isinstance(entropy, list) else [entropy]
    if not isinstance(stored, dict) or not all(isinstance(x, int) and x >= 0 for x in words):
        raise unreadable(path, kind, ValueError("its header is incomplete"))
    differences = [
        f"{name} ({stored.get(name)} there, {value} here)"
        for name, value in identity.items()
        if name != _SKETCHES and not _agree(name, stored, identity)
    ]
    if differences:
        raise ValueError(
            f"The {kind.split()[-1]} {path} is from another run. It differs in "
            f"{'; '.join(differences)}. Repeat the original call with the same libraries, or "
            "choose another path."
        )
    return SeedSequence(entropy, spawn_key=seed.spawn_key)


def _agree(name: str, stored: Mapping[str, Any], own: Mapping[str, Any]) -> bool:
    if stored.get(name) == own[name] or (name not in stored and name in _NOT_IN_OLDER_VERSIONS):
        return True
    old, new = (np.array(each.get(_SKETCHES, {}).get(name, []), float) for each in (stored, own))
    is_comparable = new.size and old.shape == new.shape
    return bool(is_comparable and (np.abs(old - new) <= _ROUNDING * new[:, 1:]).all())


def fingerprint(*arrays: Any) -> str:
    """Digest numbers at float32's precision, so that another processor's rounding seldom shows."""
    digest = hashlib.sha256()
    for array in arrays:
        mantissa, exponent = np.frexp(np.nan_to_num(np.asarray(array, float)))
        rounded = np.ldexp(mantissa.astype(np.float32).astype(float) / 2, exponent) + 0.0
        digest.update(repr(rounded.shape).encode() + rounded.tobytes())
    return f"#{digest.hexdigest()[:12]}"
