"""How much data is enough: a learning curve beyond a pilot sample."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmeta._base.checks import as_count
from fastmeta._base.errors import SmallSampleWarning, warn
from fastmeta._forecast.dependence import warn_if_serial
from fastmeta._forecast.laws import error_rate_law, gap_law, power_law
from fastmeta._forecast.learners import DISTORTION, ERROR_RATE, Learner, make_learner
from fastmeta._forecast.pilot import N_FOLDS, as_groups, measure
from fastmeta._forecast.result import Forecast
from fastmeta._runs.blocks import Runner
from fastmeta._runs.executors import check_executor
from fastmeta._runs.seeds import RandomState, root_seed

_SAMPLES_PER_UNIT = 10
_LAWS = {DISTORTION: gap_law, ERROR_RATE: error_rate_law}


def forecast(
    learner: Any,
    X: Any,
    y: Any = None,
    *,
    error: Callable[[Any, Any, Any], float] | None = None,
    groups: Any = None,
    n_repeats: int = 2,
    random_state: RandomState = None,
    executor: Any = None,
    progress: bool | None = None,
) -> Forecast:
    """Forecast a learner's error on new data, at training set sizes beyond a pilot sample.

    Copies of the learner are fitted on parts of the pilot, at 8 sizes and on 10 splits per repeat.

    Parameters
    ----------
    learner : CompetitiveNet or scikit-learn estimator
        It is left as it is.
    X : array of shape (n, d), or whatever the learner takes
        The pilot, or its (n, n) matrix for a precomputed kernel or metric: 30 or more samples,
        and 4 or more for each unit of a quantiser.
    y : array of shape (n,), optional
        The targets of a supervised learner.
    error : function, optional
        ``error(fitted, X, y) -> float``, a mean over the samples where lower is better. The
        default is the mean squared distance to the nearest unit for a quantiser, the error rate
        for a classifier, the mean squared error for a regressor, and otherwise minus ``score``.
    groups : array of shape (n,), optional
        For rows that depend on one another: the subject or block of time of each, with 3 or more
        in all. No group is then both trained and tested on. Sizes still count rows.
    n_repeats : int
        Shuffles of the pilot. More smooth the measured curve, at a cost in proportion.
    random_state : int, Generator or None
        Seeds the splits and the fits. A scikit-learn estimator keeps an integer seed of its own.
    executor : dask.distributed.Client or concurrent.futures.Executor, optional
        Where the fits run. It does not change the result.
    progress : bool, optional
        Show a progress bar. By default it appears after two seconds.

    Returns
    -------
    Forecast

    Warns
    -----
    SmallSampleWarning
        If the pilot has under 10 samples for each unit, or under 10 of some class; or if
        neighbouring rows are alike and there are no ``groups``.
    """
    n_repeats, seed = as_count(n_repeats, "n_repeats"), root_seed(random_state, "forecast")
    check_executor(executor)
    subject = make_learner(learner, X, y, error)
    groups = None if groups is None else as_groups(groups, subject.n_samples)
    runner = Runner(executor, progress)
    sizes, test, training, noise = measure(subject, groups, n_repeats, seed, runner)
    if groups is None:
        warn_if_serial(None if subject.pairwise else X, y, subject.classes)
    _warn_if_thin(subject, y)
    if subject.error_name == ERROR_RATE:  # Folds that happen to agree do not make a rate exact.
        rate = (test[-1] * subject.n_samples + 1) / (subject.n_samples + 2)
        noise = max(noise, np.sqrt(rate * (1 - rate) / subject.n_samples))
    law = _LAWS.get(subject.error_name, power_law)
    return Forecast(
        sizes=sizes,
        test_error=test,
        training_error=training,
        pilot_size=subject.n_samples,
        _curve=law(sizes.astype(float), test, training),
        _noise=noise,
        _n_folds=N_FOLDS,
        _error_name=subject.error_name,
        _ceiling=1.0 if subject.error_name == ERROR_RATE else np.inf,
    )


def _warn_if_thin(learner: Learner, y: Any) -> None:
    if learner.n_samples < _SAMPLES_PER_UNIT * learner.n_units:
        warn(
            f"The pilot has {learner.n_samples} samples for {learner.n_units} units. With under "
            f"{_SAMPLES_PER_UNIT} for each, the forecast is rough: collect a larger pilot.",
            SmallSampleWarning,
        )
    if learner.classes is not None:
        labels, counts = np.unique(np.ravel(y), return_counts=True)
        if counts.min() < N_FOLDS:
            warn(
                f"The rare class {labels.tolist()[counts.argmin()]!r} has only {counts.min()} of "
                "the pilot's samples, so the forecast cannot see how well it would be learned.",
                SmallSampleWarning,
            )
