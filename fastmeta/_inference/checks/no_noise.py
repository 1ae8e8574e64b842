"""Noticing, with no data at hand, a simulator that seeds itself or has no noise."""

from dataclasses import replace

import numpy as np

from fastmeta._base.errors import SimulationWarning, warn
from fastmeta._inference.data.coding import NEW_CATEGORIES
from fastmeta._inference.simulate.call import split_batch
from fastmeta._inference.simulate.probe import Probe
from fastmeta._runs.checkpoints import SavedRun
from fastmeta._runs.seeds import root_seed, stream

_POINTS = 8


def warn_if_noise_is_lacking(probed: Probe, saved: SavedRun) -> None:
    """Simulate further only if the first call left its generator alone, and repeated itself."""
    if probed.repeats and not saved.has_begun:
        saved.notes["no noise"] = _always_repeats(probed)
    if saved.notes.get("no noise"):
        warn(
            "The simulator gives the same data whenever it is given the same θ, so the estimator's "
            "intervals allow for no noise. Either it seeds a generator of its own: then draw all "
            "its randomness from the rng argument. Or it has no noise: then add the noise of "
            "measurement, as in rng.normal(curve, sd).",
            SimulationWarning,
        )


def _always_repeats(probed: Probe) -> bool:
    """A simulator with few possible outputs may repeat them by chance, so they must also vary."""
    model, seed, outputs = probed.call.model, root_seed(0, "no noise"), set()
    for i, theta in enumerate(model._prior.sample(_POINTS, stream(seed))):
        call = replace(probed.call, theta=theta[None] if model.batched else theta)
        try:
            results = [call.using(stream(seed, i, j)) for j in range(2)]
            first, second = (
                probed.layout.pack(
                    split_batch(x, 1)[0] if model.batched else x, "data", {NEW_CATEGORIES}
                )
                for x in results
            )
        except Exception:  # The run itself reports a simulator that fails.
            continue
        if not np.array_equal(first, second, equal_nan=True):
            return False
        outputs.add(first.tobytes())
    return len(outputs) > _POINTS // 2
