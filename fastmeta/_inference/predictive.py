"""Simulating data sets like the observed one, from draws of its posterior."""

import numpy as np

from fastmeta._inference.callers import call_simulator, is_failure, unbatch
from fastmeta._inference.layout import Layout
from fastmeta._inference.model import Model
from fastmeta._kernels.compile import Array


def simulate_like(
    model: Model, layout: Layout, data: Array, draws: Array, rng: np.random.Generator
) -> Array:
    """Return ``(n, rows, columns)`` outputs for the draws that succeed, at the observed inputs."""
    outputs = []
    for theta in draws:
        try:
            if model.inputs:
                result = model.simulate(theta.copy(), rng, layout.unpack(data)[0])
            elif model.batched:
                result = unbatch(call_simulator(model, theta[None], len(data), rng), 1)[0]
            else:
                result = call_simulator(model, theta, len(data), rng)
        except Exception:
            if model.on_error == "raise":
                raise
            continue
        if not is_failure(result):
            outputs.append(layout.parts[-1].table(result, "The simulator's output"))
    finite = [table for table in outputs if np.isfinite(table).all()]
    if not finite:
        raise ValueError("Every simulation from the posterior failed, so there is nothing to draw.")
    return np.array(finite)
