"""Opening a saved estimator or estimate, and checking a model against it."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastmeta._base.errors import SimulationWarning, warn
from fastmeta._inference.amortised.fitted import Fitted
from fastmeta._inference.amortised.other_laws.thinned import Thinned
from fastmeta._inference.api.estimate import Estimate
from fastmeta._inference.api.estimator import Estimator
from fastmeta._inference.campaign.rounds import Rounds
from fastmeta._inference.data.layout import Layout
from fastmeta._inference.groups.rounds import StudyRounds
from fastmeta._inference.model.model import Model
from fastmeta._inference.model.statistics_spec import StatisticsSpec, check_statistics
from fastmeta._inference.model.support import Support
from fastmeta._inference.posterior.result import Result
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.probe import probe, same_signature
from fastmeta._inference.storage.estimate_file import read_file
from fastmeta._inference.storage.version2.scipy_draws import as_the_file_knew_it
from fastmeta._inference.summaries.fixed.binding import with_functions
from fastmeta._inference.summaries.fixed.kinds import Statistics
from fastmeta._runs.archives import FilePath
from fastmeta._typing import Array


def load(
    path: FilePath, model: Model | None = None, *, statistics: StatisticsSpec | None = None
) -> Any:
    """Read what `Estimator.save` or `Estimate.save` wrote. It runs no code from the file.

    Parameters
    ----------
    path : str or path
        The file.
    model : Model, optional
        The model that it was trained on. Only what simulates, and a statistics function of your
        own, need it.
    statistics : callable or list, optional
        Your statistics function, for when there is no model to bring it.

    Returns
    -------
    Estimator or Estimate

    Raises
    ------
    ValueError
        If the file is damaged, foreign or from a newer release, or if the model's parameters,
        support or statistics are not the file's.

    Warns
    -----
    SimulationWarning
        If the model simulates something else than the one that was saved.
    """
    if model is not None and not isinstance(model, Model):
        raise TypeError(f"model must be a fastmeta.Model or None, not {model!r}.")
    saved = read_file(path)
    own = model.statistics if model else None
    user = _UserCode(model, own if statistics is None else check_statistics(statistics))
    if isinstance(saved, Fitted):
        return Estimator(model, user.fitted(saved))
    return Estimate(model, user.result(saved))


class _UserCode:
    """Give a file's records what it could not hold, once it is seen to be theirs."""

    def __init__(self, model: Model | None, spec: StatisticsSpec | None) -> None:
        self.model, self.spec = model, spec
        self._own_signature: Array | None = None

    def fitted(self, fitted: Fitted) -> Fitted:
        return replace(
            fitted,
            support=self._support(
                fitted.support,
                fitted.names,
                fitted.layout,
                fitted.prior_draws,
                fitted.region is not None,
            ),
            signature=self._signature(fitted.signature),
            prior=self._density(fitted.prior) or (self.model._prior if self.model else None),
            region=replace(fitted.region, prior=self._density(fitted.region.prior))
            if isinstance(fitted.region, Thinned)
            else fitted.region,
            statistics=self._statistics(fitted.statistics, fitted.layout),
        )

    def result(self, saved: Result) -> Result:
        if (source := saved.source) is None:
            return saved
        start = saved.start and self.result(saved.start)
        if isinstance(source, Rounds):
            restore = self.study if isinstance(source, StudyRounds) else self.rounds
            result = restore(source).result()
            return result._replace(history=result.history if saved.history else (), start=start)
        assert isinstance(source, Fitted)
        history = tuple(map(self.result, saved.history))
        return self.fitted(source).revise(saved)._replace(history=history, start=start)

    def rounds(self, rounds: Rounds) -> Rounds:
        bank, support = rounds.bank, rounds.results[0].posterior.target.support
        support = self._support(support, bank.names, bank._layout, rounds.prior_draws, True)
        prior = self._density(rounds.results[0].posterior.target.prior)
        results = (
            each._replace(
                posterior=replace(own, target=replace(own.target, support=support, prior=prior))
            )
            for each in rounds.results
            for own in [each.posterior]
        )
        return replace(rounds, results=tuple(results), bank=self._bank(bank))

    def study(self, rounds: Any) -> StudyRounds:
        bank, posterior, model = rounds.bank, rounds.posterior, self.model
        if model and (model.names != bank.names or (model._prior.per_group != posterior.own).any()):
            raise ValueError(
                f"The model's parameters are {model.names}, but the file's are {bank.names}, of "
                f"which {', '.join(np.array(bank.names)[posterior.own])} are PerGroup."
            )
        return replace(rounds, bank=self._bank(bank))

    def _bank(self, bank: SimulationBank) -> SimulationBank:
        kind = self._statistics(bank._kind, bank._layout)
        return replace(
            bank, _signature=self._signature(bank._signature), _kind=kind, _candidates=()
        )

    def _density(self, saved: Any) -> Any:
        if self.model and saved and saved.functions:
            return saved.with_functions_of(self.model._prior)
        return saved

    def _statistics(self, statistics: Statistics, layout: Layout) -> Statistics:
        return statistics if self.spec is None else with_functions(statistics, layout, self.spec)

    def _signature(self, saved: Array | None) -> Array | None:
        """Only warn, since another NumPy or processor can change a right model's random numbers."""
        if self.model and self.model.simulate and self._own_signature is None:

            def signature_of(model: Model) -> Array:
                return probe(model).signature

            found = self._own_signature = signature_of(self.model)
            if saved is not None and not same_signature(found, saved):
                older = as_the_file_knew_it(
                    self.model, lambda model: same_signature(signature_of(model), saved)
                )
                if older is not self.model:
                    return saved
                warn(
                    "From the same seed, this model does not simulate what the file's own model "
                    "did. If its simulator or prior has changed, the file is wrong for it: train "
                    "again.",
                    SimulationWarning,
                )
        return self._own_signature if saved is None else saved

    def _support(
        self, support: Support, names: tuple[str, ...], layout: Layout, draws: Array, local: bool
    ) -> Support:
        if (model := self.model) is None:
            return support
        if model._prior.per_group.any():
            raise ValueError("The model has a PerGroup, but the file is not of a fit of groups.")
        if model.names != names:
            raise ValueError(
                f"The model's parameters are {model.names}, but the file's are {names}."
            )
        # What was fitted to one data set has that data set's length.
        other_size = model.size and not local and model._sizes != (layout.min_rows, layout.max_rows)
        if other_size or bool(model.inputs) != bool(layout.n_inputs):
            raise ValueError(
                f"The model has size={model.size} and {'some' if model.inputs else 'no'} inputs, "
                f"but the file's data have shape {layout.describe()}."
            )
        if (model.missing == "simulated") != layout.missing.simulated:
            raise ValueError(f"The model has missing={model.missing!r}, and the file's had not.")
        own = model._prior.support
        if support.constraint is None and model.constraint is None and _inherits_constraint(model):
            own = replace(own, constraint=None)  # Files of version 2 lost it.
        inside = np.array_equal(own.clip(draws, whole=True), draws) and own.allows(draws).all()
        if not inside or (support.constraint is None) != (own.constraint is None):
            raise ValueError(
                "The model's prior or constraint is not the one that the file was trained on."
            )
        # Older estimators hold no gaps. What was fitted to one data set depends on its own.
        return replace(support, constraint=own.constraint, gaps=support.gaps if local else own.gaps)


def _inherits_constraint(model: Model) -> bool:
    """Tell whether an estimate in the prior brings a constraint."""
    return any(factor.support.constraint for factor, _ in model._prior.factors)
