"""Starting a run again when an array's length proves to be random.

One probe cannot tell, and more would cost every model simulations. But a length that changes at all
nearly always does so in the first few calls of a run.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from fastmeta._base.errors import LengthError, SimulationWarning, warn
from fastmeta._runs.archives import FilePath, read_archive
from fastmeta._runs.checkpoints import SavedRun

Result = TypeVar("Result")


@dataclass
class Attempts:
    """What one try at a run passes on to the next."""

    random: list[str] = field(default_factory=list)  # The names of arrays.
    n_spent: int = 0  # At most this many data sets were simulated in vain.
    n_begun: int = 0  # The same for the try in hand.
    _saved: SavedRun | None = None

    @classmethod
    def resuming(cls, path: FilePath | None, kind: str) -> "Attempts":
        """Begin with what the run of a checkpoint had learned."""
        if path is None or not Path(path).exists():
            return cls()
        return cls.noted(read_archive(path, f"{kind} checkpoint")[0].get("notes"))

    @classmethod
    def noted(cls, notes: Any) -> "Attempts":
        """Begin with what a checkpoint's notes say."""
        random, n_spent = notes.get("attempts", ([], 0)) if isinstance(notes, dict) else ([], 0)
        return cls(list(random), int(n_spent))

    def keep_in(self, saved: SavedRun) -> None:
        """Note what is known in the checkpoint of this try."""
        self._saved = saved
        if self.random:
            saved.notes["attempts"] = self.random, self.n_spent
            saved.save(force=True)

    def run(self, work: Callable[["Attempts"], Result]) -> Result:
        """Try until no further length changes."""
        while True:
            self._saved, self.n_begun = None, 0
            try:
                return work(self)
            except LengthError as error:
                if not self.n_begun or error.args[1] in self.random:
                    raise
                self.random.append(error.args[1])
                self.n_spent += self.n_begun
                if self._saved and self._saved.path:
                    _set_aside(Path(self._saved.path), self._saved.has_results)


def _set_aside(path: Path, has_results: bool) -> None:
    """Make way for a new checkpoint. The old simulations serve if the simulator is mended."""
    if not has_results:
        return path.unlink()
    kept = path.replace(path.with_name(f"{path.stem}-fixed-length{path.suffix}"))
    warn(
        f"The simulator's output changed length, so the run starts again. Its checkpoint so far "
        f"was moved to {kept}.",
        SimulationWarning,
    )
