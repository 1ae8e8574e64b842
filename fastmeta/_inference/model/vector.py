"""Parameters that come in arrays, which their names alone tell: ``effect[0]``, ``effect[1]``."""

import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastmeta._base.checks import as_count
from fastmeta._typing import Array

MAX_SIZE = 1000
_ELEMENT = re.compile(r"([^\[]+)\[(.*)\]", re.DOTALL)


@dataclass(frozen=True, eq=False)
class Vector:
    """Several parameters with one prior, independent given those that it depends on.

    In ``theta`` they lie side by side, named ``effect[0]``, ``effect[1]`` and so on. Functions of
    the parameters, and ArviZ, see one array with that axis last.

    Parameters
    ----------
    prior : tuple, distribution or function
        As for one parameter of a `Model`. A distribution may have an array of ``size`` values for
        an argument. A multivariate one, or draws, give all the elements their joint prior.
    size : int or sequence
        How many there are, up to 1,000, or a label for each.
    """

    prior: Any
    size: int | Sequence[Any]

    def __post_init__(self) -> None:
        size: Any = self.size
        if isinstance(self.prior, Vector):
            raise TypeError(
                "A Vector cannot hold another. Use one, and reshape it in the simulator."
            )
        if isinstance(size, str | Set | Mapping):
            raise TypeError(f"size must be a count or a list of labels in order, not {size!r}.")
        count = as_count(len(size) if np.ndim(size) else size, "size")
        if count > MAX_SIZE:
            raise ValueError(f"A Vector holds up to {MAX_SIZE:,} parameters, not {count:,}.")
        object.__setattr__(self, "size", tuple(size) if np.ndim(size) else count)


class Block(NamedTuple):
    """A parameter, or a vector of them, as functions see it."""

    columns: list[int]
    labels: tuple[str, ...]  # A lone parameter has none.

    def of(self, theta: Array) -> Array:
        """Copy its values out of ``(..., p)`` parameters."""
        return theta[..., self.columns] if self.labels else theta[..., self.columns[0]].copy()


def element_names(name: str, size: int | Sequence[Any]) -> tuple[str, ...]:
    """Name the elements of a vector."""
    if "[" in name:
        raise ValueError(f"The name of a vector must hold no bracket, but is {name!r}.")
    return tuple(f"{name}[{label}]" for label in (range(size) if isinstance(size, int) else size))


def blocks_of(names: Sequence[str]) -> dict[str, Block]:
    """Gather the elements of each vector."""
    blocks: dict[str, Block] = {}
    for column, name in enumerate(names):
        if (match := _ELEMENT.fullmatch(name)) and match[1] not in names:
            columns, labels = blocks.get(match[1], ([], ()))
            blocks[match[1]] = Block([*columns, column], (*labels, match[2]))
        else:
            blocks[name] = Block([column], ())
    return blocks


def columns_named(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    """Find parameters, vectors or their elements."""
    known = {name: [j] for j, name in enumerate(names)}
    known |= {name: block.columns for name, block in blocks_of(names).items()}
    if (unknown := [name for name in wanted if name not in known]) or not len(wanted):
        raise ValueError(f"names must be some of {list(blocks_of(names))}, not {unknown}.")
    return [j for name in wanted for j in known[name]]
