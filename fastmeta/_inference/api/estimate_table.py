"""An estimate as it is printed."""

import numpy as np

from fastmeta._base.tables import Table, to_precision
from fastmeta._inference.amortised.mean_only import other_length_of
from fastmeta._inference.checks.misfit import MISFIT_LEVEL
from fastmeta._inference.posterior.result import Result

_DATASETS_SHOWN = 5


def table_of(result: Result) -> Table:
    """Show the first data sets, and under them the checks."""
    shown = result.posterior
    if len(shown) > _DATASETS_SHOWN:
        shown = shown.take(slice(_DATASETS_SHOWN))
    keys = (result.keys or range(len(shown)))[: len(shown)]
    labels = [f"[{key}] {name}" if result.many else name for key in keys for name in result.names]
    cost, origin = result.source.describe(result) if result.source else ("", "")

    if other_length_of(shown):
        heading, rows = ["mean"], [[f"{mean:.4g}"] for mean in shown.mean.ravel()]
        notes, cost = ["no sd, since the estimator was not trained on data of this length"], ""
    else:
        ends = shown.quantile((0.05, 0.95)).reshape(-1, 2)
        figures = np.column_stack([shown.mean.ravel(), shown.sd.ravel(), ends])
        heading, rows = ["mean", "sd", "5%", "95%"], [to_precision(x, x[1]) for x in figures]
        notes = _checks(result, len(shown))
    if result.converged is not None:
        verdict = "converged" if result.converged else "not converged"
        notes.append(f"{verdict} after {cost}" if cost else verdict)

    labelled = [[label, *row] for label, row in zip(labels, rows, strict=True)]
    if result.shown is not None:
        labelled = [labelled[j] for j in result.shown]
    return Table(["parameter", *heading], labelled, f"{'; '.join(notes)}\n{origin}".strip())


def _checks(result: Result, n_shown: int) -> list[str]:
    n_misfits = np.count_nonzero(result.p_values < MISFIT_LEVEL)
    if result.many:
        return [
            f"{n_shown} of {len(result.p_values):,} data sets shown",
            f"{n_misfits:,} with fit p-value < {MISFIT_LEVEL}",
        ]
    test = f"fit p-value {result.p_values[0]:.2g}"
    if n_misfits:
        return [f"{test} (the model does not fit)"]
    return [test, "several modes"] if result.posterior.multimodal.any() else [test]
