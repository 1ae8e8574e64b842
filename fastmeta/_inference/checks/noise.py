"""Noticing a simulator that gives the same data whenever it is given the same θ.

Its likelihood is a spike, so intervals allow for no noise, and the rounds of `fit` close in on one
point, however badly that point fits. Both `train` and `fit` tell by simulating some θ twice.
"""

import numpy as np

from fastmeta._base.errors import SimulationWarning, warn
from fastmeta._inference.data.stack import Batch
from fastmeta._inference.simulate.bank import SimulationBank
from fastmeta._inference.simulate.call import Call
from fastmeta._inference.simulate.probe import Probe
from fastmeta._runs.checkpoints import SavedRun
from fastmeta._runs.seeds import root_seed, stream
from fastmeta._typing import Array

N_REPLICATES = 8  # The θ that are simulated twice. One that gives other data clears the simulator.
_ROWS_SEEN = 2000  # The latest, which lie nearest to the data.
_CHANCE_OF_A_FALSE_ALARM = 1e-9  # It may end a run, so it must all but never happen.
_LAST_BITS = 1e-14  # BLAS may round a row differently in another batch.
_PRECISION_OF_DATA = 1e-5  # They may have passed through float32, or a text file.
_NARROW = 1e-3  # A round's range of a parameter, as a share of all the rounds'.
# The data's distance from the nearest simulation is measured in units of that one's distance from
# its tenth neighbour. Data that the simulator could give are about as near as any simulation, so
# within one unit. While rounds are left they may still come closer, and so get far more leeway.
_NEIGHBOURS = 10
_FAR = 3.0
_HOPELESS = 1000.0
_FINDING = "The simulator gives the same data whenever it is given the same θ"
_CAUSES = (
    "Either it seeds a generator of its own: then draw all its randomness from the rng argument. "
    "Or it has no noise: then add the noise of measurement, as in rng.normal(curve, sd)."
)


def warn_if_noise_is_lacking(probed: Probe, saved: SavedRun) -> None:
    """Check with no data at hand, if the probe left its generator alone and repeated itself."""
    if probed.repeats and not saved.has_begun:
        saved.notes["no noise"] = _always_repeats(probed)
    if saved.notes.get("no noise"):
        _warn("the estimator's intervals allow for no noise")


def _always_repeats(probed: Probe) -> bool:
    """A simulator with few possible outputs may repeat them by chance, so they must also vary."""
    model, seed = probed.call.model, root_seed(0, "no noise")
    outputs = set()
    for i, theta in enumerate(model._prior.sample(N_REPLICATES, stream(seed))):
        calls = (Call.for_one(model, theta, stream(seed, i, j)) for j in range(2))
        try:
            first, second = (call.packed(probed.layout) for call in calls)
        except Exception:  # The run itself reports a simulator that fails.
            continue
        if not np.array_equal(first, second, equal_nan=True):
            return False
        outputs.add(first.tobytes())
    return len(outputs) > N_REPLICATES // 2


def with_replicates(theta: Array, bank: SimulationBank, may_be_last: bool) -> Array:
    """Let a few of a round's ``(n, p)`` parameters be those of earlier simulations.

    That is done in the last round and in any narrow one, until some noise has shown. They are
    ordinary simulations, and so cost nothing. Rare results are chosen, since a simulator with noise
    may well repeat a common one, such as a count of 0.
    """
    whole_range = np.ptp(np.vstack([theta, bank.theta]), axis=0)
    is_narrow = (np.ptp(theta, axis=0) < _NARROW * whole_range).any()
    if not (may_be_last or is_narrow) or _exact_replicates(bank) is None:
        return theta
    rows = np.flatnonzero(bank._succeeded)[::-1][:_ROWS_SEEN]
    rarest = rows[_shares(bank.statistics[rows]).argsort(kind="stable")]
    chosen = rarest[: min(N_REPLICATES, len(theta) // 4)]
    return np.vstack([theta[: len(theta) - len(chosen)], bank.theta[chosen]])


def stop_if_hopeless(bank: SimulationBank) -> None:
    """Raise once the rounds have closed in on a point that is far from the data."""
    if _lacks_noise(bank) and not _reproduces_the_data(bank, _HOPELESS):
        raise _no_posterior()


def check_noise(bank: SimulationBank) -> None:
    """If there is no noise, raise where no simulation gives the data, and otherwise warn."""
    if not _lacks_noise(bank):
        return
    if not _reproduces_the_data(bank, _FAR):
        raise _no_posterior()
    _warn(
        "the posterior holds only the θ that reproduce the data, and its width allows for no noise"
    )


def _warn(consequence: str) -> None:
    warn(f"{_FINDING}, so {consequence}. {_CAUSES}", SimulationWarning)


def _no_posterior() -> ValueError:
    return ValueError(
        f"{_FINDING}, and none of its simulations reproduces the observed data, so there is no "
        f"posterior. {_CAUSES}"
    )


def _lacks_noise(bank: SimulationBank) -> bool:
    """Tell whether all replicates agree, and in more ways than chance would have them."""
    if (copies := _exact_replicates(bank)) is None or not len(copies):
        return False
    chances = _shares(bank.statistics[bank._succeeded])[copies]
    return bool(np.log(chances).sum() < np.log(_CHANCE_OF_A_FALSE_ALARM))


def _exact_replicates(bank: SimulationBank) -> Array | None:
    """Index the successes that repeat an earlier θ, or return None if any gave other data."""
    rows = np.flatnonzero(bank._succeeded)
    _, firsts, groups = np.unique(bank.theta[rows], axis=0, return_index=True, return_inverse=True)
    originals = firsts[groups.ravel()]
    copies = np.flatnonzero(originals != np.arange(len(rows)))[-_ROWS_SEEN:]
    if not len(copies):
        return copies
    old, new = np.split(_outputs(bank, rows[np.append(originals[copies], copies)])[:-1], 2)
    usual = np.median(np.abs(old), axis=1, keepdims=True)
    return None if (np.abs(new - old) > _LAST_BITS * (np.abs(old) + usual)).any() else copies


def _reproduces_the_data(bank: SimulationBank, leeway: float) -> bool:
    """Tell whether the data are about as near to the simulations as those are to one another."""
    good = bank._succeeded
    rows = np.flatnonzero(good & bank._has_values if (good & bank._has_values).any() else good)
    table, (observed,) = np.split(_outputs(bank, rows[-_ROWS_SEEN:]), [-1])
    precision = _PRECISION_OF_DATA * np.sqrt(np.mean(observed**2))
    scales = np.maximum(np.median(np.abs(table - observed), axis=0), precision)
    scales[scales == 0] = 1
    misses = np.linalg.norm(np.maximum(np.abs(table - observed) - precision, 0) / scales, axis=1)
    spacings = np.sort(np.linalg.norm((table - table[misses.argmin()]) / scales, axis=1))
    return bool(misses.min() <= leeway * spacings[: _NEIGHBOURS + 1][-1])


def _outputs(bank: SimulationBank, rows: Array) -> Array:
    """Stack the raw values of some simulations and last of the data, or else their statistics."""
    if bank._has_values[rows].all():
        return np.nan_to_num(np.vstack([bank._values(rows), bank._observed_values]))
    return np.vstack([bank.statistics[rows], bank._kind(Batch.of(bank._data))])


def _shares(table: Array) -> Array:
    """Return, for each row, the share of the rows that equal it."""
    keys = np.array([hash(row.tobytes()) for row in table], np.int64)
    _, groups, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[groups] / max(len(table), 1)
