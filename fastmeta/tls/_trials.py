"""The paper's experiment: thousands of competitive nets, each trained on a sample of its own."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from fastmeta._base.checks import as_count, as_floats, as_rate, require_choice
from fastmeta._base.containers import columns_of
from fastmeta._base.errors import UnreachedTargetWarning, warn
from fastmeta._base.memory import require_memory
from fastmeta._base.tables import Table, Tabular
from fastmeta._kernels.competitive.net_errors import PADDING, as_columns, mean_errors
from fastmeta._kernels.competitive.trials import train_nets
from fastmeta._learners.competitive_training import Conscience, Spread, epochs
from fastmeta._runs.blocks import Block, Runner, block_size
from fastmeta._runs.executors import check_executor
from fastmeta._runs.seeds import RandomState, root_seed, stream
from fastmeta._typing import Array
from fastmeta.tls._checks import ERRORS, MAX_VALUES, TOLERATED_MISSES, Box, as_box, as_points
from fastmeta.tls._priors import Prior, count_nets, make_prior

_DEFAULT_TRIALS = 1_000
_N_FIGURES = 3  # A trial's row holds its two errors and its number of updates, and then its net.


@dataclass(frozen=True, repr=False, eq=False)
class Trials(Tabular):
    """The result of ``tls.train_trials``.

    Attributes
    ----------
    error : ndarray of shape (n_trials,)
        Each trained net's mean error over all the samples.
    training_error : ndarray of shape (n_trials,)
        Its mean error on its own training set.
    reached : ndarray of shape (n_trials,)
        Whether it reached its target. Without a target, all are True.
    n_updates : ndarray of shape (n_trials,)
    nets : ndarray of shape (n_trials, k, d)
    """

    error: Array
    training_error: Array
    reached: Array
    n_updates: Array
    nets: Array

    def _table(self) -> Table:
        figures = {
            "error": self.error,
            "training error": self.training_error,
            "updates": self.n_updates,
        }
        rows = []
        for name, values in figures.items():
            kept = values[self.reached]
            rows.append(
                [name, *(f"{x:.4g}" for x in (kept.mean(), *np.quantile(kept, [0.05, 0.95])))]
            )
        n_missed = np.count_nonzero(~self.reached)
        note = f"{len(self.reached) - n_missed:,} trials."
        if n_missed:
            note += f" Another {n_missed:,} did not reach the target, and are left out."
        return Table(["", "mean", "5%", "95%"], rows, note)


def train_trials(
    samples: Any,
    *,
    n_neurons: int | None = None,
    size: int,
    target_error: Any = None,
    n_trials: int | None = None,
    domain: Any = None,
    error: str = "absolute",
    prior: Any = "uniform",
    learning_rate: float = 0.05,
    max_epochs: int = 200,
    conscience: bool | float | str = False,
    random_state: RandomState = None,
    executor: Any = None,
    progress: bool | None = None,
) -> Trials:
    """Train many independent competitive nets, to measure what ``predict`` predicts.

    Parameters
    ----------
    samples : array of shape (T,) or (T, d)
        The population. Each trial draws its training set from it, with replacement.
    n_neurons : int
        The net's size, k. A prior that is a function or an array sets it by itself.
    size : int
        The training set's size, m.
    target_error : float or array of shape (n_trials,), optional
        A net stops after the first update that brings its training error this low. Checking
        makes each update about ``size`` times dearer.
    n_trials : int, optional
        By default 1,000, or one for each of the given targets or nets.
    domain, error, prior
        As in ``predict``, with a built-in error. The nets start from ``prior``.
    learning_rate : float
    max_epochs : int
    conscience : bool, float or "published"
        As in ``CompetitiveNet``.
    random_state : int, Generator or None
    executor : dask.distributed.Client or concurrent.futures.Executor, optional
        Where the work runs. It does not change the result.
    progress : bool, optional
        Show a progress bar. By default it appears after two seconds.

    Returns
    -------
    Trials

    Warns
    -----
    UnreachedTargetWarning
        If over a tenth of the nets miss the target. If all do, it is a ValueError.
    """
    names = columns_of(samples)
    samples, seed = as_points(samples, "samples"), root_seed(random_state, "tls.train_trials")
    size, max_epochs = as_count(size, "size"), as_count(max_epochs, "max_epochs")
    require_choice(error, "error", ERRORS)
    check_executor(executor)
    rate = as_rate(learning_rate)
    if rate is None:
        raise ValueError("The trials need a number for learning_rate, not 'auto'.")
    # Training needs no volume, so constant columns are fine here.
    box = (
        Box(samples.min(axis=0), samples.max(axis=0))
        if domain is None
        else as_box(domain, samples, names)
    )
    source = make_prior(prior, n_neurons, box, stream(seed, "prior"), any_shape=False)
    (k, d), targets = source.shape, _as_targets(target_error)
    count = count_nets(source, n_trials, "n_trials", len(targets) if targets.ndim else 0)
    count = count or _DEFAULT_TRIALS
    require_memory(count * (k * d + _N_FIGURES), "Holding n_trials nets", limit=MAX_VALUES)
    require_memory(
        size * max(max_epochs, PADDING * d),
        "Training on this size for max_epochs",
        limit=MAX_VALUES,
    )
    if target_error is not None:
        if targets.shape not in ((), (count,)):
            raise ValueError(f"target_error has the shape {targets.shape}, for {count:,} trials.")
        targets = np.broadcast_to(targets, count).copy()
    rule = Conscience.resolve(conscience, k, Spread.of(samples, None).variance)
    plan = _Plan(samples, source, size, targets, error == "squared", rate, max_epochs, rule, seed)
    work = k * d * (len(samples) + size * max_epochs * (size // 8 + 4 if len(targets) else 4))
    per_block = block_size(count, work, multiple=PADDING)
    rows = Runner(executor, progress).fill(
        "trials", plan.run, (count, _N_FIGURES + k * d), per_block, threaded=source.threaded
    )
    errors, training_errors, n_updates = rows[:, :_N_FIGURES].T.copy()
    reached = training_errors <= targets if len(targets) else np.ones(count, bool)
    _report_misses(reached, training_errors)
    nets = rows[:, _N_FIGURES:].reshape(count, k, d).copy()
    return Trials(errors, training_errors, reached, n_updates.astype(int), nets)


@dataclass(frozen=True)
class _Plan:
    samples: Array
    prior: Prior
    size: int
    targets: Array
    squared: bool
    rate: float
    max_epochs: int
    conscience: Conscience
    seed: SeedSequence

    @cached_property
    def columns(self) -> Array:
        return as_columns(self.samples)

    def run(self, block: Block, stop: Array) -> Array:
        rng = stream(self.seed, block.start)
        nets = self.prior.draw(block, rng, stop)
        sets = self.samples[rng.integers(len(self.samples), size=(block.size, self.size))]
        # The sets are independent draws, so a block's trials lose nothing by sharing an order.
        order = epochs(self.size, None, self.max_epochs, rng)
        errors, training_errors, n_updates = np.zeros((_N_FIGURES, block.size))
        train_nets(
            *(sets, order, nets, self.targets[slice(*block)], self.squared, self.rate),
            *(*self.conscience, training_errors, n_updates, stop),
        )
        mean_errors(nets, self.columns, len(self.samples), self.squared, errors, stop)
        return np.column_stack([errors, training_errors, n_updates, nets.reshape(block.size, -1)])


def _as_targets(target_error: Any) -> Array:
    targets = as_floats([] if target_error is None else target_error, "target_error")
    if not ((targets > 0) & (targets < np.inf)).all():
        raise ValueError(f"target_error must be positive and finite, not {target_error!r}.")
    return targets


def _report_misses(reached: Array, training_errors: Array) -> None:
    if not reached.any():
        raise ValueError(
            f"No net reached target_error: the lowest training error in {len(reached):,} trials "
            f"was {training_errors.min():.3g}. Raise the target, n_neurons or max_epochs."
        )
    if (~reached).mean() > TOLERATED_MISSES:
        warn(
            f"{(~reached).sum():,} of {len(reached):,} nets did not reach target_error. "
            "The result's `reached` says which did.",
            UnreachedTargetWarning,
        )
