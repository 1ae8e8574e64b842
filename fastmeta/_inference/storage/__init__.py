"""Saved estimators and training checkpoints. docs/file-format.md describes them."""

from fastmeta._inference.storage import kinds  # Importing them registers them.

__all__ = ["kinds"]
