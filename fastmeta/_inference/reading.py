"""Rebuilding a posterior from named arrays, with every shape checked, since kernels check none."""

from typing import Any

import numpy as np

from fastmeta._inference.boundary import Boundary
from fastmeta._inference.checks import require_choice
from fastmeta._inference.copula import Copula
from fastmeta._inference.gate import Gate
from fastmeta._inference.knowledge import N_CARRIERS, ErrorCurve, Knowledge
from fastmeta._inference.layers import Design, Layer, count_features
from fastmeta._inference.location import LinearLocation, LocalLocation
from fastmeta._inference.marginals import NODES, Marginal
from fastmeta._inference.misfit import Misfit, NullDistances
from fastmeta._inference.posterior import Posterior
from fastmeta._inference.region import Region
from fastmeta._inference.regression import Regression
from fastmeta._inference.scores import Scores
from fastmeta._inference.support import Support
from fastmeta._inference.warp import Warp
from fastmeta._kernels.compile import Array


class Reader:
    """The arrays of one file. d counts statistics, p parameters, g guides and k cells."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        self.arrays = arrays

    def take(
        self,
        name: str,
        *shape: int | None,
        dtype: Any = float,
        finite: bool = True,
        empty: bool = False,
    ) -> Array:
        """Return an array of this shape, where None is any length but 0, unless ``empty``."""
        array = self.arrays[name]
        fits = array.ndim == len(shape) and all(
            (length > 0 or empty) if wanted is None else length == wanted
            for length, wanted in zip(array.shape, shape, strict=True)
        )
        _require(
            fits and array.dtype == dtype,
            f"{name} has shape {array.shape} of {array.dtype}, not {shape} of {np.dtype(dtype)}",
        )
        _require(not finite or np.isfinite(array).all(), f"{name} is not finite")
        return array

    def posterior(self, d: int, p: int, products: list[Any], sized: bool) -> Posterior:
        """Read the whole posterior."""
        carriers, sizes = (
            self.take("knowledge/carriers", p, N_CARRIERS, dtype=np.int64),
            self.take("curve/sizes", None),
        )
        _require(carriers.max() < d, "knowledge/carriers is out of range")
        flags = (
            self.take(f"knowledge/{name}", p, dtype=bool) for name in ("unidentified", "confounded")
        )
        null = self.take("null/distances", None, None)
        return Posterior(
            self._regression(d, p, products, sized),
            self._warp("warp", p),
            self._support(p),
            tuple(self._marginal(f"marginals/{j}") for j in range(p)),
            self._copula(p),
            NullDistances(self.take("null/edges", len(null) - 1), null),
            Knowledge(
                self.take("knowledge/explained", p),
                *flags,
                carriers,
                self.take("knowledge/gains", p, N_CARRIERS),
            ),  # type: ignore[call-arg]
            ErrorCurve(sizes, self.take("curve/rmse", len(sizes), p, finite=False)),
        )

    def region(self, p: int) -> Region | None:
        """Read the region of a refined estimator."""
        if "region/centre" not in self.arrays:
            return None
        centre, whitener = self.take("region/centre", p), self.take("region/whitener", p, None)
        radius, box = float(self.take("region/radius")), self.take("region/box", 2, p)
        return Region(self._warp("region/warp", p), centre, whitener, radius, box)

    def _regression(self, d: int, p: int, products: list[Any], sized: bool) -> Regression:
        knots = self.take("regression/scores/knots", d, None)
        m, g = knots.shape[1], p + sized
        _require(
            m > 1 and m & (m - 1) == 0 and (np.diff(knots) >= 0).all(), "its knots are out of order"
        )
        scores = Scores(
            knots,
            self.take("regression/scores/scores", d, m),
            self.take("regression/scores/slopes", d, 2, finite=False),
        )
        location: LocalLocation | LinearLocation
        if products:
            layers = (
                self._layer(f"regression/location/layers/{i}", d, g if i else 0, p, kind)
                for i, kind in enumerate(products)
            )
            location = LocalLocation(
                tuple(layers), self.take("regression/location/limits", 2, p), sized
            )
        else:
            location = LinearLocation(
                self.take("regression/location/coef", p, d),
                self.take("regression/location/intercept", p),
            )
        spread = self._layer("regression/spread", d, g, p, "none")
        k = len(spread.coef)
        misfit = Misfit(
            self.take("regression/misfit/means", k, d),
            self.take("regression/misfit/whiteners", k, d, d),
            float(self.take("regression/misfit/excess_weight")),
        )
        typical, limits = (
            self.take("regression/typical_log_scale", p),
            self.take("regression/spread_limits", 2, p),
        )
        return Regression(scores, location, spread, typical, limits, misfit, sized)

    def _layer(self, name: str, d: int, g: int, p: int, products: Any) -> Layer:
        require_choice(products, "products", ("none", "squares", "unique"))
        units = self.take(f"{name}/design/gate/units", None, g)
        design = Design(products, self.take(f"{name}/design/stretch", g), Gate(units))
        coef = self.take(f"{name}/coef", len(units), p, count_features(d, g, products))
        return Layer(design, coef, self.take(f"{name}/intercept", len(units), p))

    def _warp(self, name: str, p: int) -> Warp:
        numbers = (self.take(f"{name}/{field}", p) for field in ("centre", "width", "mean", "sd"))
        return Warp(self.take(f"{name}/bent", p, dtype=bool), *numbers)

    def _marginal(self, name: str) -> Marginal:
        units = self.take(f"{name}/gate/units", None, 3)
        table, modes = (
            self.take(f"{name}/table", len(units), len(NODES)),
            self.take(f"{name}/multimodal", len(units), dtype=bool),
        )
        return Marginal(self.take(f"{name}/bounds", 2, finite=False), Gate(units), table, modes)

    def _copula(self, p: int) -> Copula:
        units, ranks = (
            self.take("copula/gate/units", None, 2 * p),
            self.take("copula/ranks", None, p, dtype=np.int32),
        )
        starts = self.take("copula/starts", len(units) + 1, dtype=np.int64)
        counts = np.diff(starts)
        _require(
            starts[0] == 0
            and starts[-1] == len(ranks)
            and 0 < counts.min() <= counts.max() <= len(ranks),
            "copula/starts is out of order",
        )
        _require(
            ((ranks >= 0) & (ranks < np.repeat(counts, counts)[:, None])).all(),
            "copula/ranks is out of range",
        )
        return Copula(Gate(units), ranks, starts)

    def _support(self, p: int) -> Support:
        low, high = (self.take(f"support/{end}", p, finite=False) for end in ("low", "high"))
        _require((low <= high).all(), "its bounds are reversed")
        simplexes = self.take("support/simplexes", None, p, dtype=bool, empty=True)
        constraint = self._boundary(p) if "support/constraint/nodes" in self.arrays else None
        return Support(
            low,
            high,
            self.take("support/discrete", p, dtype=bool),
            simplexes,
            constraint,
            self.take("support/anchors", None, p),
        )

    def _boundary(self, p: int) -> Boundary:
        name = "support/constraint"
        nodes, faces = (
            self.take(f"{name}/nodes", None, 3, dtype=np.int64),
            self.take(f"{name}/faces", None, None, empty=True),
        )
        boundary = Boundary(
            self.take(f"{name}/centre", p), self.take(f"{name}/inverse_scale", p), faces, nodes
        )
        inner = np.flatnonzero(nodes[:, 0] >= 0)
        # Children come after their parent, so a walk down the tree ends.
        descends = ((nodes[inner, 1:] > inner[:, None]) & (nodes[inner, 1:] < len(nodes))).all()
        fits = faces.shape[1] == boundary.terms(boundary.centre[None]).shape[1] and nodes[
            :, 0
        ].max() < len(faces)
        _require(descends and fits, "its constraint is inconsistent")
        return boundary


def _require(condition: Any, problem: str) -> None:
    if not condition:
        raise ValueError(problem)
