"""A study's groups, and the rounds of its fit."""

from dataclasses import replace

import numpy as np

from fastmeta._inference.campaign.rounds import Round
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.stack import Stack
from fastmeta._inference.data.study import Study
from fastmeta._inference.groups.posterior import StudyPosterior
from fastmeta._inference.groups.rounds import StudyRounds
from fastmeta._inference.model.support import Support
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.storage.keys import keys_as_text, read_keys
from fastmeta._inference.summaries.fixed.design import KnownDesign
from fastmeta._runs.parts import Stored, fields, kind
from fastmeta._typing import Array


@kind(
    "study",
    lambda own: {
        **fields("rows", "lengths")(own.stack),
        "keys": keys_as_text(own.keys),
        "simulated_with": own.simulated_with.astype(np.int64),
    },
    Study,
)
def _study(stored: Stored, layout: Layout, p: int) -> Study:
    lengths = stored.array("lengths", None, dtype=np.int64)
    stored.require(lengths.min() > 0, "has an empty group")
    stack = Stack(stored.array("rows", lengths.sum(), layout.width, finite=False), lengths)
    stored.require(keys := read_keys(stored, len(lengths)), "has no keys")
    return Study(keys or (), stack, stored.array("simulated_with", p, dtype=np.int64) > 0)


@kind("known design", fields(), KnownDesign)
def _known_design(stored: Stored, layout: Layout) -> KnownDesign:
    return KnownDesign(layout)


@kind("draws of a study", fields("draws", "p_values"), StudyPosterior)
def _draws(stored: Stored, support: Support, own: Array, n_groups: int) -> StudyPosterior:
    draws = stored.array("draws", None, np.where(own, n_groups, 1).sum())
    return StudyPosterior(draws, own, support, stored.array("p_values", n_groups))


@kind(
    "rounds of groups",
    lambda own: {
        **fields("bank", "results", "prior_draws", "timed_out")(own),
        "own": own.posterior.own,
        "support": replace(own.posterior.of_one_group, constraint=None, anchors=own.bank.theta[:1]),
    },
    StudyRounds,
)
def _rounds(stored: Stored) -> StudyRounds:
    bank = stored.part("bank", SimulationBank)
    stored.require(bank._study, "has no groups")
    p = len(bank.names)
    context = (
        stored.part("support", Support, p),
        stored.array("own", p, dtype=bool),
        len(bank._study.keys),
    )
    results = tuple(part.read(Round, *context) for part in stored.parts("results"))
    stored.require(results, "has no rounds")
    draws = stored.array("prior_draws", None, results[0].posterior.draws.shape[1])
    return StudyRounds(
        bank,
        results,
        "local",
        draws,
        draws.std(axis=0),
        timed_out=stored.optional("timed_out", None, p),
    )
