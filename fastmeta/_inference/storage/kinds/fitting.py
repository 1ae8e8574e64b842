"""The plan of a streaming fit, which a checkpoint holds."""

from typing import Any

import numpy as np

from fastmeta._base.checks import as_count
from fastmeta._inference.amortised.calibration import Calibrated
from fastmeta._inference.amortised.error_curve import ErrorCurve
from fastmeta._inference.amortised.quantiles import PosteriorMap
from fastmeta._inference.amortised.regression.distances import NullDistances
from fastmeta._inference.amortised.regression.layers import Design
from fastmeta._inference.amortised.regression.location import LocalLocation
from fastmeta._inference.amortised.streaming import OpenLayer, OpenMap, StreamPlan
from fastmeta._inference.checks.identifiability import Identifiability
from fastmeta._inference.model.warp import Warp
from fastmeta._inference.summaries.normal_scores import Scores
from fastmeta._runs.parts import Stored, fields, kind


@kind("stream plan", fields("warp", "scores", "last", "n_held_out", "rng"), StreamPlan)
def _stream_plan(stored: Stored, p: int, d: int) -> StreamPlan:
    return StreamPlan(
        stored.part("warp", Warp, p),
        stored.part("scores", Scores, d),
        stored.part("last", OpenLayer | OpenMap, p, d),
        as_count(stored["n_held_out"], "n_held_out"),
        stored.part("rng", np.random.Generator),
    )


@kind("calibrated", fields("posterior", "null", "identifiability", "error_curve"), Calibrated)
def _calibrated(stored: Stored, p: int, d: int) -> Calibrated:
    return Calibrated(
        stored.part("posterior", PosteriorMap, p, d),
        stored.part("null", NullDistances),
        stored.part("identifiability", Identifiability, p, d),
        stored.part("error_curve", ErrorCurve, p),
    )


@kind("open layer", fields("earlier", "design"), OpenLayer)
def _open_layer(stored: Stored, p: int, d: int) -> OpenLayer:
    earlier = stored.part("earlier", LocalLocation, p, d)
    return OpenLayer(earlier, stored.part("design", Design, p + len(earlier.conditions)))


@kind("open map", fields("origin"), OpenMap)
def _open_map(stored: Stored, p: int, d: int) -> OpenMap:
    return OpenMap(stored.array("origin", d + p))


def _state_of(rng: Any) -> dict[str, Any]:
    state = rng.bit_generator.state
    words = state["state"]["state"].tolist()
    return {"words": words, "spare": [state["has_uint32"], state["uinteger"]]}


@kind("SFC64", _state_of, np.random.Generator)
def _generator(stored: Stored) -> np.random.Generator:
    bits, (has_spare, spare) = np.random.SFC64(0), stored["spare"]
    words: Any = {"state": np.array(stored["words"], np.uint64).reshape(4)}
    bits.state = {**bits.state, "state": words, "has_uint32": has_spare, "uinteger": spare}
    return np.random.Generator(bits)
