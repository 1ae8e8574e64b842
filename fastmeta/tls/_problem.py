"""A learning problem: the samples, their domain and the error, and what they make of a net."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastmeta._base.checks import as_floats
from fastmeta._kernels.competitive import sensitivity
from fastmeta._kernels.competitive.net_errors import as_columns, tabulate
from fastmeta._kernels.simulation.user_loops import is_compiled, link, tabulate_errors
from fastmeta._runs.blocks import cut
from fastmeta._typing import Array
from fastmeta.tls._checks import Box
from fastmeta.tls._priors import releases_gil

# Rough costs, in vector multiply-adds, by which work is cut into blocks.
_SOLVE_WORK, _CELL_WORK, _CALL_WORK = 60, 3_000, 500
_VALUES_PER_TABLE = 2**18


@dataclass(frozen=True)
class Problem:
    """``samples`` is the set T as ``(T, d)``, and ``uniform`` the set U, empty if exact."""

    samples: Array
    uniform: Array
    box: Box
    error: Any  # "absolute", "squared" or the user's function
    target_error: float

    @property
    def built_in(self) -> bool:
        """Whether the error is that of a competitive net."""
        return isinstance(self.error, str)

    @property
    def threaded(self) -> bool:
        """Whether blocks gain from threads."""
        return self.built_in or releases_gil(self.error)

    @property
    def log_volume(self) -> float:
        """The log of the domain's volume, V."""
        return float(np.log(self.box.high - self.box.low).sum())

    def work_per_error(self, shape: tuple[int, int]) -> int:
        """Estimate the cost of one net's error at one point."""
        return shape[0] * shape[1] + (_SOLVE_WORK if self.built_in else _CALL_WORK)

    def work_per_net(self, shape: tuple[int, int]) -> int:
        """Estimate the cost of scoring a net."""
        cells = 0 if len(self.uniform) else shape[0] * (_CELL_WORK + shape[0])
        return cells + (len(self.samples) + len(self.uniform)) * self.work_per_error(shape)

    def score(self, nets: Array, beta: float, stop: Array, *, on_samples: bool = True) -> Array:
        """Give ``(P, k, d)`` nets the scores that ``sensitivity`` lists. NaN solves for β."""
        out = np.full((len(nets), sensitivity.N_SCORES), np.nan)
        samples = self.samples if on_samples else self.samples[:0]
        if not self.built_in:
            size = max(_VALUES_PER_TABLE // (len(samples) + len(self.uniform)), 1)
            for start, end in cut(len(nets), size):
                tables = [self.table(nets[start:end], at, stop) for at in (self.uniform, samples)]
                sensitivity.score_tables(*tables, self.target_error, beta, out[start:end])
            return out
        low, high = self.box.low[0], self.box.high[0]
        if not len(self.uniform) and (nets.min() < low or nets.max() > high):
            raise ValueError(
                f"Exact integrals need every neuron inside the domain ({low:g}, {high:g}), but "
                f"the prior gave weights from {nets.min():g} to {nets.max():g}. Widen domain, or "
                "give a number for n_uniform."
            )
        uniform_columns, sample_columns = self._columns
        sensitivity.score_nets(
            *(nets, uniform_columns, len(self.uniform), low, high, sample_columns, len(samples)),
            *(self.error == "squared", self.target_error, beta, out),
        )
        return out

    def log_g(self, scores: Array) -> Array:
        """Equation 20, in logs."""
        ratio = scores[:, sensitivity.LOG_MEAN_SAMPLES] - scores[:, sensitivity.LOG_MEAN_UNIFORM]
        return ratio - self.log_volume

    def table(self, nets: Array, points: Array, stop: Array) -> Array:
        """Give the ``(P, n)`` errors of ``(P, k, d)`` nets at ``(n, d)`` points."""
        out = np.zeros((len(nets), len(points)))
        if self.built_in:
            tabulate(nets, as_columns(points), self.error == "squared", out)
        elif len(points):
            self._call_error(nets.reshape(len(nets), -1), points, out, stop)
        return out

    @cached_property
    def _columns(self) -> tuple[Array, Array]:
        return as_columns(self.uniform), as_columns(self.samples)

    def _call_error(self, nets: Array, points: Array, out: Array, stop: Array) -> None:
        example = points[0].copy(), nets[0].copy()
        first = as_floats(self.error(*example), "The error function's result")
        if first.ndim:
            raise ValueError(
                f"error(x, omega) must return one number, but gave the shape {first.shape}."
            )
        if is_compiled(self.error):
            arguments = nets, points, out, stop
            link(tabulate_errors, [(self.error, example)], *arguments)(*arguments)
        else:
            for row, net in zip(out, nets, strict=True):
                row[:] = [self.error(point.copy(), net.copy()) for point in points]
        if not np.isfinite(out).all():
            p, i = np.argwhere(~np.isfinite(out))[0]
            raise ValueError(
                f"error(x, omega) must be finite, but gave {out[p, i]} at x={points[i]} and "
                f"omega={nets[p]}."
            )
