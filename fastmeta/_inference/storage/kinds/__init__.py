"""How each kind of part is written and read. A file here mirrors a folder of ``_inference``.

In the readers, p counts parameters, d statistics, g a layer's guides and k its cells.
"""

from fastmeta._inference.storage.kinds import (
    density,
    few_rows,
    fitting,
    groups,
    model,
    posterior,
    regression,
    simulate,
    summaries,
    values,
    version2,
)

__all__ = [
    "density",
    "few_rows",
    "fitting",
    "groups",
    "model",
    "posterior",
    "regression",
    "simulate",
    "summaries",
    "values",
    "version2",
]
