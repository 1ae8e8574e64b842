"""``method="density"`` past the first sample: the nets train on, with each task's rows in turn."""

import functools
from dataclasses import replace

import numpy as np

from fastmeta._inference.amortised.joint.fitting import count_held_out, weight_decay, widened_to_fit
from fastmeta._inference.amortised.joint.frame import Examples, Frame, continuous
from fastmeta._inference.amortised.joint.mixture import JointNets
from fastmeta._inference.amortised.stream_tasks import TASK_SIMULATIONS, Stream
from fastmeta._inference.density.training import Trainer, schedule
from fastmeta._inference.model.support import Support
from fastmeta._inference.model.warp import Warp
from fastmeta._inference.simulate.simulations import Simulations
from fastmeta._inference.summaries.normal_scores import Scores
from fastmeta._kernels.density.dense import BATCH
from fastmeta._runs.seeds import stream
from fastmeta._runs.threads import iterate_blocks
from fastmeta._typing import Array

_WANTED_STEPS, _MAX_EPOCHS = 60_000, 8
_SHARE_OF_THE_RATE = 0.3  # The nets are trained already, and a full rate would undo that.


def stream_density(
    first: Simulations, more: Stream, joint: JointNets, to_scores: Scores, support: Support
) -> tuple[JointNets, int]:
    """Improve a fit to the first sample. Also return how many of the further simulations failed."""
    n_held = count_held_out(len(first.theta))
    # Workers need no more than this, and no constraint.
    parts = to_scores, joint.frame, joint.warp
    reduce = functools.partial(_examples, *parts, replace(support, constraint=None))
    rng, old = stream(more.seed, "blur"), first[n_held:]
    n_old, n_all = len(old.theta), len(old.theta) + more.n
    tables = [
        np.pad(table, ((0, TASK_SIMULATIONS), (0, 0)))
        for table in reduce(old.theta, old.statistics, rng)
    ]
    n_steps = int(np.clip(_WANTED_STEPS * BATCH / n_all, 1, _MAX_EPOCHS) * n_all / BATCH)
    trainers = [Trainer.of(net, weight_decay(n_all)) for net in joint.nets]

    def absorb(index: int, new: tuple[Array, Array]) -> None:
        ends = (min(i * TASK_SIMULATIONS, more.n) * n_steps // more.n for i in (index, index + 1))
        if not (steps := range(*ends)) or not (n_new := len(new[0])):
            return
        for table, rows in zip(tables, new, strict=True):
            table[n_old : n_old + n_new] = rows
        settings = schedule(n_steps, steps) * [_SHARE_OF_THE_RATE, 1, 1, 1]

        def train(which: int, _: Array) -> None:
            # Over the whole run, every simulation is drawn about equally often.
            rng, shape = stream(more.seed, "batches", index, which), (len(steps), BATCH)
            fresh, kept = n_old + rng.integers(n_new, size=shape), rng.integers(n_old, size=shape)
            batches = np.where(rng.random(shape) * n_all < more.n, fresh, kept)
            trainers[which].run(tables[0], tables[1], batches, settings)

        list(iterate_blocks(train, range(len(trainers)), threaded=True))

    n_failed = more.run(reduce, absorb, {f"net {i}": each.state for i, each in enumerate(trainers)})
    held_out = first[:n_held]
    warped = joint.warp(continuous(held_out.theta, support, rng))
    tests = Examples(to_scores.clipped(held_out.statistics), joint.warp, warped)
    trained = replace(joint, nets=tuple(trainer.net for trainer in trainers))
    return widened_to_fit([joint, trained], tests), n_failed


def _examples(
    to_scores: Scores,
    frame: Frame,
    warp: Warp,
    support: Support,
    theta: Array,
    statistics: Array,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    anchor = frame(to_scores.clipped(statistics))
    return anchor.inputs, frame.targets(anchor, warp(continuous(theta, support, rng)))
