"""The checkpoint of `train`. Beside the simulations, it holds all that gives them their meaning.

So a run resumes rightly even where a fit or a random stream would come out differently.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from fastmeta._inference.amortised.calibration import Calibrated
from fastmeta._inference.amortised.choice import Pilot
from fastmeta._inference.amortised.streaming import StreamPlan
from fastmeta._inference.model.model import Model
from fastmeta._inference.simulate.probe import Probe
from fastmeta._inference.simulate.simulations import Simulations
from fastmeta._inference.simulate.simulator import Simulator
from fastmeta._inference.storage.version1.stream_plan import explains, rebuild_plan
from fastmeta._inference.summaries.fixed.kinds import Statistics
from fastmeta._inference.summaries.fixed.pilot import pilot_statistics
from fastmeta._inference.summaries.patterns import Patterns
from fastmeta._runs.archives import FilePath, unreadable
from fastmeta._runs.checkpoints import Approximate, Checkpoint
from fastmeta._runs.parts import DAMAGE, Stored, flatten
from fastmeta._runs.seeds import RandomState, root_seed, stream
from fastmeta._typing import Array

# A checkpoint knows its model by a digest of so many, so these are part of the format.
N_PRIOR_DRAWS = 1000
_SIMULATIONS_IN_FINGERPRINT = 16
Plan = TypeVar("Plan")


class TrainingCheckpoint(Checkpoint):
    """Each method returns what is stored, or else makes it and keeps it for the next save."""

    def __init__(
        self,
        path: FilePath | None,
        model: Model,
        probed: Probe,
        n: int,
        method: str,
        random_state: RandomState,
    ) -> None:
        seed = root_seed(random_state, "train")
        identity = {} if path is None else identify(model, probed)
        identity |= {"n_simulations": n, "method": method}
        super().__init__(path, "training", identity, random_state, seed)
        self._prior, self._candidates = model._prior, probed.candidates
        self.pilot = Pilot.of(
            probed.candidates, probed.layout, probed.example, model.statistics, method
        )
        # The pilots of versions 1 and 2 kept only the fixed statistics.
        if not self.notes.setdefault("may learn patterns", not self.state):
            self.pilot = replace(self.pilot, whole=None)
        self._n, self._method, self._is_sized = n, method, probed.layout.sized

    def theta(self, stage: str, n: int) -> Array:
        """Return the ``(n, p)`` parameters of a stage. Version 1 left them to the seed."""
        if f"{stage} theta" not in self.state:
            self.state[f"{stage} theta"] = self._prior.sample(n, stream(self.seed, stage, "theta"))
        return self.array(f"{stage} theta", (n, len(self._prior.names)))

    def statistics(self, chosen: Statistics) -> Statistics:
        """Keep to the statistics of the stored simulations, if this run has chosen others."""
        if "patterns" in self.notes:
            return self._read("patterns", Patterns, self.pilot.layout)
        if isinstance(chosen, Patterns) and "statistics" not in self.notes:
            self.notes["patterns"] = flatten(chosen, self.state, "patterns/")
        options = [chosen, *self._candidates]
        if "statistics" in self.notes:
            options = [option for option in options if option.name == self.notes["statistics"]]
        elif "first" in self.state:  # Version 1 shows its choice only by the width.
            width = self.array("first", (None, None)).shape[1]
            options = [option for option in options if option.width == width]
        if not options:
            raise self.damaged("its statistics are none of the model's")
        is_new = "statistics" not in self.notes
        self.notes["statistics"] = options[0].name
        if is_new and "patterns" in self.notes:  # No later simulation may follow to save them.
            self.save(force=True)
        return options[0]

    def stream_plan(self, first: Simulations, make: Callable[[], StreamPlan]) -> StreamPlan:
        """Return the plan that the moments belong to."""
        if "moments" in self.state:
            return self._kept(StreamPlan, first, lambda: self._plan_of_version_1(first))
        return self._kept(StreamPlan, first, make)

    def first_fit(self, first: Simulations, make: Callable[[], Calibrated]) -> Calibrated:
        """Return the fit whose nets the further simulations train."""
        return self._kept(Calibrated, first, make)

    def _kept(self, role: type[Plan], first: Simulations, make: Callable[[], Plan]) -> Plan:
        if "plan" in self.notes:
            return self._read("plan", role, first.theta.shape[1], first.statistics.shape[1])
        plan = make()
        self.notes["plan"] = flatten(plan, self.state, "plan/")
        return plan

    def _read(self, name: str, role: type, *context: Any) -> Any:
        try:
            return Stored(self.notes[name], self.state, f"{name}/").read(role, *context)
        except DAMAGE as error:
            raise unreadable(self.path or "", self.kind, error) from error

    def _plan_of_version_1(self, first: Simulations) -> StreamPlan:
        plan = rebuild_plan(first, self._n, self._prior, self._method, self._is_sized, self.seed)
        if not explains(plan, first, self.state["moments"]):
            raise ValueError(
                f"The checkpoint {self.path} does not hold the cells of its moments, and they come "
                "out differently here. It is unchanged. Resume it with the NumPy and the kind of "
                "processor that wrote it, or choose another path."
            )
        return plan


def identify(model: Model, probed: Probe) -> dict[str, Any]:
    """Know a model by what it does, since its source may move or be reformatted."""
    seed = root_seed(0, "identity")
    theta = model._prior.sample(N_PRIOR_DRAWS, stream(seed))
    simulator = Simulator(model, probed.layout, pilot_statistics(probed.candidates))
    values, _ = simulator.run(theta[:_SIMULATIONS_IN_FINGERPRINT], seed)
    return {
        "parameter names": model.names,
        "prior or constraint": Approximate(theta),
        "simulator or statistics": Approximate(values),
        "statistics": [candidate.name for candidate in probed.candidates],
        "size": model.size,
        "batched": bool(model.batched),
        "missing": model.missing,
    }
