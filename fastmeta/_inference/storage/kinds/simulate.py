"""Positions and raw values. Readers are given the layout, and the number of simulations."""

import numpy as np

from fastmeta._base.checks import as_count
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.positions import Positions
from fastmeta._inference.simulate.raw_values import Chunk, RawValues
from fastmeta._runs.parts import Stored, fields, kind


@kind("raw values", lambda own: {"lengths": own.positions.lengths, "chunks": own.chunks}, RawValues)
def _raw_values(stored: Stored, layout: Layout, n: int) -> RawValues:
    lengths = tuple(as_count(x, "lengths", 0) for x in stored["lengths"])
    stored.require(
        len(lengths) == len(layout.arrays) - layout.n_inputs, "has not one length for each output"
    )
    positions = Positions(layout, lengths)
    stored.require(positions.width, "has no positions")
    chunks = tuple(part.read(Chunk, positions.width) for part in stored.parts("chunks"))
    rows = np.concatenate([[-1], *(chunk.rows for chunk in chunks), [n]])
    stored.require((np.diff(rows) > 0).all(), "has rows that are not those of its simulations")
    return RawValues(positions, chunks)


@kind("chunk", fields("rows", "values"), Chunk)
def _chunk(stored: Stored, width: int) -> Chunk:
    rows = stored.array("rows", None, dtype=np.int64)
    return Chunk(rows, stored.array("values", len(rows), width, finite=False))
