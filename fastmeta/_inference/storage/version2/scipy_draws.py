"""The model as files of versions 1 and 2 knew it, when SciPy drew from multivariate normal laws.

Such files know a model by its draws at a fixed seed, and version 1 leaves every θ to the seed.
"""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from fastmeta._inference.model.elliptical import is_elliptical
from fastmeta._inference.model.factors import Factor, parse_factor
from fastmeta._inference.model.model import Model
from fastmeta._inference.model.vector import Vector
from fastmeta._runs.archives import FilePath, read_archive
from fastmeta._runs.checkpoints import fingerprint
from fastmeta._runs.database import Database, is_database
from fastmeta._runs.seeds import root_seed, stream


def as_the_file_knew_it(model: Model, is_known: Callable[[Model], bool]) -> Model:
    """Return the model with SciPy's draws if a file knows it by those, and otherwise as it is."""
    entries = model._prior.entries
    marked = {key: _drawn_by_scipy(entry, model._prior.keys[key]) for key, entry in entries.items()}
    if all(marked[key] is entries[key] for key in entries):
        return model
    return older if is_known(older := replace(model, prior=marked)) else model


def as_the_checkpoint_knew_it(
    model: Model, path: FilePath | None, kind: str, n_draws: int
) -> Model:
    """Do the same for a checkpoint of this kind, which has a digest of so many draws."""
    if path is None or not Path(path).exists():
        return model

    def is_known(older: Model) -> bool:
        if is_database(path):  # One that was migrated keeps its identity.
            with contextlib.closing(Database(path, kind)) as database:
                identity = database.header.get("identity")
        else:
            identity = read_archive(path, kind)[0].get("identity")
        draws = older._prior.sample(n_draws, stream(root_seed(0, "identity")))
        return isinstance(identity, dict) and fingerprint(draws) == identity.get(
            "prior or constraint"
        )

    return as_the_file_knew_it(model, is_known)


def _drawn_by_scipy(entry: Any, names: tuple[str, ...]) -> Any:
    """Take the root from a multivariate normal or Student factor, which leaves SciPy to draw."""
    law = entry.prior if isinstance(entry, Vector) else entry
    if not is_elliptical(law):
        return entry
    factor = replace(cast(Factor, parse_factor(names, law, "The prior")), root=None)
    return replace(entry, prior=factor) if isinstance(entry, Vector) else factor
