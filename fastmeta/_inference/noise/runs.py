"""The bank of a simulator's own outputs, and the data that noise makes of outputs."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from fastmeta._inference.data.arrays import Part
from fastmeta._inference.data.finding import unstack
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.data.output_form import OutputForm
from fastmeta._inference.model.model import Model
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.call import (
    OUTPUT,
    Call,
    is_failure,
    simulation_error,
    split_batch,
)
from fastmeta._inference.simulate.first_bank import as_theta
from fastmeta._inference.simulate.probe import draws_to_probe
from fastmeta._inference.simulate.timeout import Timed, TimedOut
from fastmeta._inference.summaries.fixed.kinds import Raw
from fastmeta._runs.seeds import root_seed, stream
from fastmeta._typing import Array

MAX_EMULATED = 2000  # Runs. So many are enough for an ordinary fit, which assumes no smoothness.
_ROUNDING = 1e-6  # A program may write its output with few digits, or sum in any order.


def may_emulate(model: Model) -> bool:
    """Tell whether a model has noise, and its output depends on θ alone."""
    has_design = model.inputs or isinstance(model.size, tuple) or model._prior.per_group.any()
    return bool(model.noise) and not has_design and model.missing != "simulated"


def empty_runs(names: tuple[str, ...], form: OutputForm) -> SimulationBank:
    """Begin a bank whose statistics are the outputs themselves."""
    blank = np.zeros((form.width, 1))
    layout = Layout.of_table([Part.of(blank[:, 0], OUTPUT)], form.width, form.width)
    return replace(SimulationBank._empty(names, layout, [Raw(layout)], blank), _output=form)


def with_outputs(
    runs: SimulationBank, theta: Array, outputs: list[Any], name: str
) -> SimulationBank:
    """Add runs. None is a failure."""
    assert runs._output
    packed = [None if has_failed(x) else runs._output.flat(x, name)[:, None] for x in outputs]
    return runs._extended(runs._results_of(theta, packed))


def has_failed(output: Any) -> bool:
    """Tell whether an output is None, or holds no finite number."""
    return output is None or (not isinstance(output, Mapping) and is_failure(output))


def is_deterministic(runs: SimulationBank) -> bool | None:
    """Tell whether the runs at one θ agree, or return None if no θ has two."""
    theta, outputs = runs.theta[runs._succeeded], runs.statistics[runs._succeeded]
    _, firsts, labels = np.unique(theta, axis=0, return_index=True, return_inverse=True)
    if len(firsts) == len(theta):
        return None
    return np.allclose(outputs, outputs[firsts[labels.ravel()]], rtol=_ROUNDING, atol=0)


def first_runs(model: Model, most: int) -> tuple[SimulationBank | None, int]:
    """Run until one θ has succeeded twice, and count the calls.

    Return no bank if the outputs cannot be emulated: they are random, or not a few numbers.
    """
    bare = model._with(noise=None)
    tried: list[Array] = []
    outputs: list[Any] = []

    def run(theta: Array) -> Any:
        call = Call.for_one(bare, theta, stream(root_seed(0, "probe"), len(tried)))
        tried.append(theta)
        try:
            outputs.append(call.data_in(call()))
        except Exception as error:
            if model.on_error == "raise" and not isinstance(error, TimedOut):
                raise simulation_error(call, error) from error
            outputs.append(None)
        return outputs[-1]

    for theta in draws_to_probe(model):
        if len(tried) + 2 > most:
            break
        if not has_failed(run(theta)) and not has_failed(run(theta)):
            try:
                runs = empty_runs(model.names, OutputForm.of(outputs[-1], OUTPUT))
                runs = with_outputs(runs, np.array(tried), outputs, OUTPUT)
            except (ValueError, TypeError):
                break
            if (verdict := is_deterministic(runs)) is not None:
                return runs if verdict else None, len(tried)
    return None, len(tried)


def earlier_runs(model: Model, simulations: Any) -> SimulationBank:
    """Check a bank of outputs, or make one from a user's ``(theta, outputs)``."""
    if isinstance(simulations, SimulationBank):
        if sorted(simulations.names) != sorted(model.names):
            raise ValueError(
                f"The simulations are of {simulations.names}, but the model has {model.names}."
            )
        columns = list(map(simulations.names.index, model.names))
        return replace(simulations, names=model.names, theta=simulations.theta[:, columns])
    name = "An output in simulations"
    theta, outputs = as_theta(simulations[0], model.names), unstack(simulations[1], name)
    if len(outputs) != len(theta):
        raise ValueError(
            f"simulations has {len(theta):,} rows of theta, but {len(outputs):,} outputs."
        )
    if (example := next(itertools.filterfalse(has_failed, outputs), None)) is None:
        raise ValueError("All the simulations failed.")
    return with_outputs(empty_runs(model.names, OutputForm.of(example, name)), theta, outputs, name)


def without_noise(model: Model, form: OutputForm) -> Model:
    """Return the model whose data sets are flat outputs."""
    assert model.simulate
    flat = _Flat(model._with(noise=None), form)
    return model._with(
        simulate=flat, noise=None, statistics="raw", size=None, batched=False, missing=None
    )


@dataclass(frozen=True)
class _Flat:
    model: Model
    form: OutputForm

    @property
    def is_timed(self) -> bool:
        return isinstance(self.model.simulate, Timed)

    def __call__(self, theta: Array, rng: Generator) -> Any:
        call = Call.for_one(self.model, theta, rng)
        output = call.data_in(call.using(rng))
        return np.nan if has_failed(output) else self.form.flat(output, OUTPUT)


def noisy(
    model: Model, form: OutputForm, theta: Array, outputs: Array, rng: Generator
) -> list[Any]:
    """List the data sets that noise makes of ``(n, m)`` outputs, with None for a failure."""
    assert model.noise
    rows, datasets = np.flatnonzero(np.isfinite(outputs).all(axis=1)), [None] * len(theta)
    if model.batched and len(rows):
        batch = form.restore_batch(outputs[rows])
        found = split_batch(model.noise(theta[rows], rng, batch), len(rows))
    else:
        found = [model.noise(theta[row].copy(), rng, form.restore(outputs[row])) for row in rows]
    for row, data in zip(rows, found, strict=True):
        datasets[row] = data
    return datasets
