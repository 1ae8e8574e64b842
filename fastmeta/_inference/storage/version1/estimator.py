"""An estimator of version 1, given the kinds and the names of version 2.

It imports nothing of fastmeta's, so no change to a class can reach it.
"""

from typing import Any

_MOVED = {
    "regression": "posterior/regression",
    "warp": "posterior/warp",
    "marginals": "posterior/marginals",
    "copula": "posterior/copula",
    "knowledge": "identifiability",
    "curve": "error_curve",
}


def upgrade_estimator(
    header: dict[str, Any], arrays: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the header and the arrays of version 2. No number changes."""
    warp, gate = {"kind": "warp"}, {"kind": "gate"}
    # Where the length varied, its logarithm was the last statistic.
    conditions = [len(arrays["regression/scores/knots"]) - 1] if header["sized"] else []

    def layer(products: str) -> dict[str, Any]:
        return {"kind": "layer", "design": {"kind": "design", "products": products, "gate": gate}}

    layers = [layer(products) for products in header["products"]]
    local = {"kind": "local location", "layers": layers, "conditions": conditions}
    constraint = {"kind": "boundary"} if "support/constraint/nodes" in arrays else None
    upgraded = header | {
        "parts": [part | {"kind": "data array"} for part in header["parts"]],
        "statistics": [
            {"kind": "built-in statistics", "name": member["name"], "revision": 1}
            if member["built_in"]
            else {"kind": "user statistics", "name": member["name"]}
            for member in header["statistics"]
        ],
        "support": {"kind": "support", "constraint": constraint},
        "region": {"kind": "ellipsoid", "warp": warp} if "region/centre" in arrays else None,
        "posterior": {
            "kind": "quantile copula",
            "regression": {
                "kind": "location and scale",
                "scores": {"kind": "normal scores"},
                "location": local if layers else {"kind": "linear location"},
                "spread": layer("none"),
                "misfit": {"kind": "misfit"},
                "conditions": conditions,
            },
            "warp": warp,
            "marginals": [{"kind": "marginal", "gate": gate} for _ in header["names"]],
            "copula": {"kind": "copula", "gate": gate},
        },
        "null": {"kind": "null distances"},
        "identifiability": {"kind": "identifiability"},
        "error_curve": {"kind": "error curve"},
    }
    return upgraded, {_renamed(name): array for name, array in arrays.items()}


def _renamed(name: str) -> str:
    first, slash, rest = name.partition("/")
    return _MOVED.get(first, first) + slash + rest
