"""The file of an estimator: a `Fitted` record, as the root of a tree of parts."""

from dataclasses import replace
from typing import Any

from fastmeta._base.checks import as_count, require_choice
from fastmeta._inference.data.arrays import NamedArray
from fastmeta._inference.data.layout import Layout, Part
from fastmeta._inference.data.missing import Missing
from fastmeta._inference.data.named import AnyLayout, NamedLayout
from fastmeta._inference.fitted.record import Fitted
from fastmeta._inference.fitting.settings import METHODS
from fastmeta._inference.posterior.error_curve import ErrorCurve
from fastmeta._inference.posterior.identifiability import Identifiability
from fastmeta._inference.posterior.posterior import Posterior
from fastmeta._inference.prior.density import PriorDensity
from fastmeta._inference.prior.prior import Region
from fastmeta._inference.prior.support import Support
from fastmeta._inference.regression.misfit import NullDistances
from fastmeta._inference.statistics.kinds import Statistics, members_of
from fastmeta._inference.statistics.spec import join
from fastmeta._inference.storage.constraint_stand_in import stand_in_for
from fastmeta._inference.storage.parts import Stored, fields, flatten, kind
from fastmeta._kernels.compile import Array
from fastmeta._runs.archives import FilePath, write_archive

_MAX_VALUES = 1 << 28  # In one data set.


def write_estimator(fitted: Fitted, path: FilePath) -> None:
    """Write the record. Of a user's code, it calls only the constraint."""
    arrays: dict[str, Array] = {}
    write_archive(path, "estimator", flatten(fitted, arrays), arrays)


def layout_fields(layout: AnyLayout, statistics: Statistics) -> dict[str, Any]:
    """Describe the data sets and their statistics."""
    return {
        "parts": layout.arrays if isinstance(layout, NamedLayout) else layout.parts,
        "rows": (layout.min_rows, layout.max_rows),
        "missing": layout.missing or None,
        "statistics": members_of(statistics),
    }


def read_layout(stored: Stored) -> tuple[AnyLayout, Statistics]:
    """Undo `layout_fields`."""
    parts = tuple(part.read(Part | NamedArray) for part in stored.parts("parts"))
    low, high = (as_count(rows, "rows") for rows in stored["rows"])
    missing = stored.part("missing", Missing) if stored.entry.get("missing") else Missing()
    layout: AnyLayout
    if parts and all(isinstance(part, NamedArray) for part in parts):
        layout = NamedLayout(parts, low, high, missing)
        n_values = sum(part.rows(high) * part.part.width for part in parts)
        possible = not any(part.is_input for part in parts[layout.n_inputs :])
    else:
        possible = len(parts) in (1, 2) and all(isinstance(part, Part) for part in parts)
        layout = Layout(parts, low, high, missing=missing)
        n_values = high * layout.width if possible else 0
    stored.require(
        possible and low <= high and n_values <= _MAX_VALUES,
        f"has data sets of an absurd size: {low} to {high} rows in {len(parts)} parts",
    )
    members = [part.read(Statistics, layout) for part in stored.parts("statistics")]
    return layout, join(members, layout)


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
    posterior = stored.part("posterior", Posterior, p, d)  # A newer kind would explain the rest.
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
