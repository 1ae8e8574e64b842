"""Importing the optional dependencies."""

import importlib
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    """Import a module, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"This needs {package}, from fastmeta's {extra!r} extra. Run `pip install {package}`, "
            f'or `pip install ".[{extra}]"` in a clone of fastmeta.'
        ) from error
