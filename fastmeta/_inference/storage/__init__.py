"""Saved estimators and training checkpoints. docs/file-format.md describes them."""

from fastmeta._inference.storage import kinds  # Importing them registers them.
from fastmeta._inference.storage.version1 import pickled_names

__all__ = ["kinds", "pickled_names"]
