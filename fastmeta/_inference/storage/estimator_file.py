"""The file of an estimator: a `Fitted` record, as the root of a tree of parts."""

from dataclasses import replace
from typing import Any

from fastmeta._base.checks import as_count, require_choice
from fastmeta._inference.amortised.error_curve import ErrorCurve
from fastmeta._inference.amortised.fitted import Fitted
from fastmeta._inference.amortised.quantiles import PosteriorMap
from fastmeta._inference.amortised.regression.distances import NullDistances
from fastmeta._inference.amortised.settings import METHODS
from fastmeta._inference.checks.identifiability import Identifiability
from fastmeta._inference.model.prior import Region
from fastmeta._inference.model.prior_density import PriorDensity
from fastmeta._inference.model.support import Support
from fastmeta._inference.storage.constraint_stand_in import stand_in_for
from fastmeta._inference.storage.layout_fields import layout_fields, read_layout
from fastmeta._runs.archives import FilePath, write_archive
from fastmeta._runs.parts import Stored, fields, flatten, kind
from fastmeta._typing import Array


def write_estimator(fitted: Fitted, path: FilePath) -> None:
    """Write the record. Of a user's code, it calls only the constraint."""
    arrays: dict[str, Array] = {}
    write_archive(path, "estimator", flatten(fitted, arrays), arrays)


def _fields_of(fitted: Fitted) -> dict[str, Any]:
    if fitted.new_prior and any(
        x and x.functions for x in (fitted.new_prior, fitted.prior_density)
    ):
        raise ValueError(
            "This is reweighted between priors with functions, which a file cannot hold. Save the "
            "estimator from train, and call with_prior after load(path, model)."
        )
    return {
        **fields("names", "method", "n_simulations", "n_failed", "comparison")(fitted),
        **layout_fields(fitted.layout, fitted.statistics),
        "model_signature": fitted.signature,
        "prior": fitted.prior_density,
        "new_prior": fitted.new_prior,
        "support": replace(fitted.support, constraint=stand_in_for(fitted.support)),
        **fields("prior_draws", "prior_sd", "region", "inputs_of", "posterior")(fitted),
        **fields("null", "identifiability", "error_curve")(fitted),
    }


@kind("estimator", _fields_of, Fitted)
def _fitted(stored: Stored) -> Fitted:
    names, (layout, statistics) = tuple(map(str, stored["names"])), read_layout(stored)
    p, d = len(names), statistics.width
    posterior = stored.part("posterior", PosteriorMap, p, d)  # A newer kind would explain the rest.
    require_choice(stored["method"], "method", METHODS)
    prior, new_prior = (
        stored.part(field, PriorDensity, p) if stored.entry.get(field) else None
        for field in ("prior", "new_prior")
    )
    return Fitted(
        prior=prior,
        new_prior=new_prior,
        names=names,
        method=stored["method"],
        layout=layout,
        statistics=statistics,
        comparison={str(name): float(error) for name, error in dict(stored["comparison"]).items()},
        support=stored.part("support", Support, p),
        prior_draws=stored.array("prior_draws", None, p),
        prior_sd=stored.array("prior_sd", p),
        posterior=posterior,
        null=stored.part("null", NullDistances),
        identifiability=stored.part("identifiability", Identifiability, p, d),
        error_curve=stored.part("error_curve", ErrorCurve, p),
        n_simulations=as_count(stored["n_simulations"], "n_simulations"),
        n_failed=as_count(stored["n_failed"], "n_failed", 0),
        signature=stored.optional("model_signature", None),
        inputs_of=stored.optional("inputs_of", None, layout.width, finite=False),
        region=stored.part("region", Region, p) if stored["region"] else None,
    )
