"""The calls behind the saved results and checkpoints of `fit`. Add cases and change none."""

from typing import Any, NamedTuple

import numpy as np
from scipy import stats

import fastmeta as fm
from tests.release import cases

SPREAD = {"mu": (-1, 1), "sd": (0.2, 1)}
VALUES = np.random.RandomState(0).permutation(stats.norm(0.4, 0.6).ppf(np.linspace(0.02, 0.98, 40)))
TOP = {"top": (1, 30)}
FLOORED = np.arange(40) * 7 % 12
EVENTS = np.bincount([5, 22], minlength=40)


def autoregression(theta, rng):
    values = rng.standard_normal(60)
    for t in range(1, 60):
        values[t] += theta[0] * values[t - 1]
    return values


def floored(theta, rng):
    """Whole numbers keep a checkpoint small once it is compressed."""
    return np.floor(rng.uniform(0, theta[0], 40))


def rare_events(theta, rng):
    return rng.poisson(theta[0], 40)


def fitted(model, data):
    return fm.fit(model, data, n_simulations=200, random_state=0)


def second_round(model, data):
    """It is stored as the last round is, but with an eighth of the draws."""
    return fitted(model, data).history[1]


def refined(model, data, method="local", **options):
    estimator = cases.trained(model, method=method)
    return estimator.refine(data, n_simulations=200, n_rounds=2, random_state=0, **options)


def under_a_new_prior(model, data):
    return fitted(fm.Model(model.simulate, cases.BOX), data).with_prior(model.prior)


IID = fm.Model(cases.sample, SPREAD, size=40, statistics="iid")
SERIES = fm.Model(autoregression, {"rho": (-0.9, 0.9)}, statistics="series")
PATH = autoregression([0.5], np.random.RandomState(0))

# A name maps to a model, a data set, and the way from both to an estimate with simulations.
RESULTS = {
    "raw": (fm.Model(cases.noisy, cases.BOX), [0.3, 0.6], fitted),
    "iid": (IID, VALUES, second_round),
    "series": (SERIES, PATH, fitted),
    "user": (cases.SIZED, cases.SAMPLE, second_round),
    "supervised": (cases.SUPERVISED, cases.PAIR, second_round),
    "named": (*cases.ESTIMATORS["named"][:2], second_round),
    "gaps": (fm.Model(cases.curve, cases.BOX), cases.ESTIMATORS["gaps"][1], second_round),
    "hierarchy": (*cases.ESTIMATORS["hierarchy"][:2], second_round),
    "refined": (fm.Model(cases.noisy, cases.BOX), [0.3, 0.6], refined),
    "new-prior": (
        fm.Model(cases.noisy, cases.BOX | {"a": stats.beta(2, 3)}),
        [0.3, 0.6],
        under_a_new_prior,
    ),
}

# The same, for estimates that have no simulations.
DIRECT = {
    "algorithm2": (cases.SUPERVISED, cases.PAIR, lambda m, d: refined(m, d, "linear", radius=0.1)),
    "many": (
        fm.Model(cases.noisy, cases.BOX),
        {"north": [0.3, 0.6], "south": [0.8, 0.1]},
        lambda m, data: cases.trained(m).estimate_many(data),
    ),
}

# And for estimators.
ESTIMATORS = cases.ESTIMATORS | {
    "iid": (IID, VALUES, lambda m, _: cases.trained(m, 600)),
    "series": (SERIES, PATH, lambda m, _: cases.trained(m, 600)),
    **{
        f"density-{name}": (
            *cases.ESTIMATORS[name][:2],
            lambda m, _: cases.trained(m, 1_000, method="density"),
        )
        for name in ("supervised", "sizes", "named", "gaps", "hierarchy")
    },
}


class Interrupted(NamedTuple):
    """A call of `fit` that was stopped after about ``limit`` simulations."""

    simulate: Any
    model: dict
    data: Any
    n_simulations: int
    limit: int


CHECKPOINTS = {
    "fit-unsettled": Interrupted(floored, {"prior": TOP}, FLOORED, 600, 160),
    "fit-settled": Interrupted(rare_events, {"prior": {"rate": (0, 0.15)}}, EVENTS, 2_500, 1_700),
    "fit-batched": Interrupted(
        cases.noisy, {"prior": cases.BOX, "batched": True}, [0.3, 0.6], 1_000, 450
    ),
}


class Witness(cases.Counter):
    """Also keep every θ that is simulated."""

    def __init__(self, simulate, limit):
        super().__init__(simulate, limit)
        self.theta = []

    def __call__(self, theta, *arguments):
        output = super().__call__(theta, *arguments)
        self.theta += np.atleast_2d(theta).tolist()
        return output


def run(name, checkpoint, *, interrupt=False):
    """Return the estimate, and the θ that were simulated."""
    case = CHECKPOINTS[name]
    witness = Witness(case.simulate, case.limit if interrupt else 10**9)
    options = {"n_simulations": case.n_simulations, "random_state": 0, "checkpoint": checkpoint}
    return fm.fit(fm.Model(witness, **case.model), case.data, **options), witness.theta


def figures(estimate):
    """Return what a file of an estimate with simulations holds."""
    bank = estimate.simulations
    return cases.figures(estimate) | {
        "table": str(estimate),
        "converged": estimate.converged,
        "n_simulations": estimate.n_simulations,
        "history": [each.mean.tolist() for each in estimate.history],
        "bank": repr(bank),
        "theta": [len(bank), *bank.theta.sum(axis=0)],
        "statistics": [*bank.statistics.shape, np.nansum(np.arcsinh(bank.statistics))],
    }
