"""Saving a long run's state, and resuming only the run that saved it."""

import hashlib
import json
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fastmeta._kernels.compile import Array
from fastmeta._runs.archives import FilePath, read_archive, unreadable, write_archive
from fastmeta._runs.seeds import RandomState

_MIN_SECONDS_BETWEEN_SAVES = 1.0
_WORK_PER_SAVE = 20  # Saving takes at most about a twentieth of the run.


class Checkpoint:
    """A run's state on disk. With ``path=None`` it does nothing.

    ``identity`` maps names that a user would recognise to JSON values. A file with another
    identity is refused, and left as it is. ``entropy`` is the run's root seed: the stored one
    when a run with ``random_state=None`` resumes.
    """

    def __init__(
        self,
        path: FilePath | None,
        kind: str,
        identity: Mapping[str, Any],
        random_state: RandomState,
        entropy: Any,
    ) -> None:
        self.path = path
        self.kind = f"{kind} checkpoint"
        self.entropy = entropy
        self.state: dict[str, Array] = {}
        seed = None if random_state is None else entropy
        self._identity = json.loads(json.dumps({**identity, "random_state": seed}))
        self._due = time.monotonic() + _MIN_SECONDS_BETWEEN_SAVES
        if path is not None and Path(path).exists():
            self._resume(path)
        else:
            self.save(
                dict, force=True
            )  # A path that cannot be written should fail before the work.

    def save(self, state: Callable[[], Mapping[str, Array]], *, force: bool = False) -> None:
        """Write the arrays that ``state`` returns, if enough time has passed since the last."""
        start = time.monotonic()
        if self.path is not None and (force or start >= self._due):
            header = {"identity": self._identity, "entropy": self.entropy}
            write_archive(self.path, self.kind, header, state())
            end = time.monotonic()
            self._due = end + max(_MIN_SECONDS_BETWEEN_SAVES, _WORK_PER_SAVE * (end - start))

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
        stored, entropy = header.get("identity"), header.get("entropy")
        words = entropy if isinstance(entropy, list) else [entropy]
        if not isinstance(stored, dict) or not all(isinstance(w, int) and w >= 0 for w in words):
            raise self.damaged("its header is incomplete")
        differences = [
            f"{name} ({stored.get(name)} there, {value} here)"
            for name, value in self._identity.items()
            if stored.get(name) != value
        ]
        if differences:
            raise ValueError(
                f"The checkpoint {path} is from another run. It differs in "
                f"{'; '.join(differences)}. Repeat the original call, or choose another path."
            )
        self.entropy = entropy


def fingerprint(*arrays: Any) -> str:
    """Digest numbers at float32's precision, so that another processor's rounding seldom shows."""
    digest = hashlib.sha256()
    for array in arrays:
        mantissa, exponent = np.frexp(np.nan_to_num(np.asarray(array, float)))
        rounded = np.ldexp(mantissa.astype(np.float32).astype(float) / 2, exponent) + 0.0
        digest.update(repr(rounded.shape).encode() + rounded.tobytes())
    return f"#{digest.hexdigest()[:12]}"
