"""The keys of data sets or groups, as JSON text."""

import json
from typing import Any

import numpy as np

from fastmeta._inference.data.groups import Keys
from fastmeta._runs.parts import Stored


def read_keys(stored: Stored, n: int) -> Keys:
    """Read the keys of n data sets, if they have any."""
    if not (text := stored.entry.get("keys")):
        return None
    keys = tuple(tuple(key) if isinstance(key, list) else key for key in json.loads(text))
    stored.require(len(keys) == n, "has not one key for each data set")
    return keys


def keys_as_text(keys: Keys) -> str | None:
    """Write them. One that JSON cannot hold becomes text."""
    return json.dumps(keys, default=_plain_key) if keys else None


def _plain_key(key: Any) -> Any:
    return key.item() if isinstance(key, np.number | np.bool_) else str(key)
