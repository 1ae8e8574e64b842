"""The paper's general numerical procedure, from the user's arguments to a prediction."""

import math
import numbers
from typing import Any, Literal

import numpy as np
from numpy.random import SeedSequence

from fastmeta._base.checks import as_count, as_positive, require_choice
from fastmeta._base.containers import columns_of
from fastmeta._base.errors import UnreachedTargetWarning, warn
from fastmeta._base.memory import require_memory
from fastmeta._kernels.competitive import sensitivity
from fastmeta._runs.archives import FilePath
from fastmeta._runs.blocks import Block, Runner
from fastmeta._runs.checkpoints import Checkpoint, fingerprint
from fastmeta._runs.executors import check_executor
from fastmeta._runs.lock import sole_use_of
from fastmeta._runs.seeds import RandomState, root_seed, stream
from fastmeta._typing import Array
from fastmeta.tls import _quenched
from fastmeta.tls._annealed import Ensemble, Point, Pool
from fastmeta.tls._checks import ERRORS, MAX_VALUES, TOLERATED_MISSES, as_box, as_points, as_sizes
from fastmeta.tls._prediction import Prediction, warn_if_few_nets
from fastmeta.tls._priors import GivenNets, count_nets, make_prior
from fastmeta.tls._problem import Problem

_PURPOSE = "tls.predict"
_DEFAULT_NETS = {"annealed": 10_000, "quenched": 1_000}
_DEFAULT_UNIFORM = 1_000
_PROBE_NETS, _PROBE_SAMPLES = 8, 64


def predict(
    samples: Any,
    *,
    n_neurons: int | None = None,
    target_error: float,
    sizes: Any,
    n_nets: int | None = None,
    n_uniform: int | Literal["auto"] | None = "auto",
    domain: Any = None,
    method: str = "annealed",
    error: Any = "absolute",
    prior: Any = "uniform",
    beta: str | float = "per-net",
    n_bins: int | None = None,
    n_sets: int = 200,
    random_state: RandomState = None,
    executor: Any = None,
    checkpoint: FilePath | None = None,
    progress: bool | None = None,
) -> Prediction:
    """Predict how well a net generalises after training to a target error on m samples.

    Parameters
    ----------
    samples : array of shape (T,) or (T, d)
        Draws from the density to be learned. A supervised model's rows hold inputs and targets.
    n_neurons : int
        The net's size, k, up to 100,000. A prior that is a function or an array sets it.
    target_error : float
        The mean error on the training set, ε_T.
    sizes : list of int
        The training set sizes, m.
    n_nets : int, optional
        Draws from the prior, P, or Metropolis chains. By default 10,000 if annealed, 1,000 if
        quenched, or all the nets of a prior that is an array.
    n_uniform : int, None or "auto"
        Random uniform points, U, shared by all nets. None takes exact integrals, which need one
        dimension and a built-in error. "auto" is exact where it can be, and otherwise 1,000.
    domain : (low, high), optional
        A box, with each end a number or of shape (d,). By default it just holds the samples.
    method : {"annealed", "quenched"}
        The paper's approximation, equation 21; or equation 3 itself, on training sets that are
        drawn from ``samples`` with replacement. Only the second predicts real training well.
    error : {"absolute", "squared"} or function
        The distance to the nearest neuron, its square, or ``error(x, omega) -> float`` for any
        other model. Both arguments are 1-D arrays. ``@njit`` makes it fast.
    prior : {"uniform", "skewed", "piecewise"}, SciPy distribution, function or array
        The first four give each weight on its own. "skewed" is 1 / (2√(1 - ω)) across the domain,
        and "piecewise" gives ten equal intervals random masses. A function is
        ``prior(rng) -> omega``. An array holds the draws, as ``(P, k)`` or ``(P, k, d)``.
    beta : "per-net", "pooled" or float
        Solve equation 19 for each net; or once, for the mean over the first 10,000 or so
        (annealed only); or use this β. With "per-net", a quenched posterior has its own β, at
        which its mean training error is ``target_error``.
    n_bins : int, optional
        Take the annealed APP from a histogram of g with this many bins, not from its moments.
    n_sets : int
        Training sets per size, when a quenched run reweights the prior's draws: that is, with
        an error or prior that is a function, or a prior that is an array.
    random_state : int, Generator or None
    executor : dask.distributed.Client or concurrent.futures.Executor, optional
        Where the work runs. It does not change the result.
    checkpoint : path, optional
        A file in which to save progress. The same call resumes from it.
    progress : bool, optional
        Show a progress bar. By default it appears after two seconds.

    Returns
    -------
    Prediction

    Warns
    -----
    SmallSampleWarning
        If the effective sample size is under 10 at some size.
    UnreachedTargetWarning
        If over a tenth of the nets cannot reach the target. If none can, it is a ValueError.
    """
    names = columns_of(samples)
    samples, sizes = as_points(samples, "samples"), as_sizes(sizes, "sizes", 0)
    box, target = as_box(domain, samples, names), as_positive(target_error, "target_error")
    require_choice(method, "method", _DEFAULT_NETS)
    if not callable(error):
        require_choice(error, "error", ERRORS)
    n_uniform, n_sets = _count_uniform(n_uniform, samples, error), as_count(n_sets, "n_sets")
    fixed_beta = _fixed_beta(beta)
    n_bins = None if n_bins is None else as_count(n_bins, "n_bins")
    if method == "quenched" and (n_bins or beta == "pooled"):
        raise ValueError("n_bins and beta='pooled' belong to method='annealed'.")
    check_executor(executor)

    def make_pool(seed: SeedSequence) -> Pool:
        levels = stream(seed, "uniform").random((n_uniform, samples.shape[1]))
        problem = Problem(samples, box.low + levels * (box.high - box.low), box, error, target)
        source = make_prior(prior, n_neurons, box, stream(seed, "prior"), any_shape=callable(error))
        count = count_nets(source, n_nets, "n_nets", _DEFAULT_NETS[method])
        require_memory(
            max(count, n_sets) * sensitivity.N_SCORES,
            "Scoring this many nets or sets",
            limit=MAX_VALUES,
        )
        require_memory(source.shape[0] * source.shape[1], "One net", limit=MAX_VALUES)
        return Pool(problem, source, count, seed)

    seed, runner = root_seed(random_state, _PURPOSE), Runner(executor, progress)
    with sole_use_of(checkpoint):
        if checkpoint is not None:
            identity = {"method": method, "beta": beta if isinstance(beta, str) else fixed_beta}
            identity |= _identify(make_pool(SeedSequence(0)))
            if method == "quenched":  # The annealed scores serve any sizes.
                identity |= {"sizes": sizes.tolist(), "n_sets": n_sets}
            runner.checkpoint = Checkpoint(checkpoint, _PURPOSE, identity, random_state, seed)
            seed = runner.checkpoint.seed
        pool = make_pool(seed)
        if method == "quenched":
            if _quenched.walks(pool):
                points = _quenched.sample_chains(pool, sizes, fixed_beta, runner)
                return _report(pool, sizes, points, pool.n_nets)
            points = _quenched.reweight_draws(pool, sizes, fixed_beta, n_sets, runner)
            return _report(pool, sizes, points, n_sets)
        scores = pool.score(pool.pooled_beta(runner) if beta == "pooled" else fixed_beta, runner)
        ensemble = Ensemble.of(pool.problem, scores, n_bins)
        points = [ensemble.at(size) for size in sizes]
        return _report(pool, sizes, points, pool.n_nets, scores, ensemble)


def _count_uniform(n_uniform: Any, samples: Array, error: Any) -> int:
    """Return the number of uniform points, with 0 for exact integrals."""
    exact = samples.shape[1] == 1 and not callable(error)
    if isinstance(n_uniform, str) and n_uniform == "auto":
        return 0 if exact else _DEFAULT_UNIFORM
    if n_uniform is None:
        if not exact:
            raise ValueError(
                "Exact integrals (n_uniform=None) need samples of one dimension and a built-in "
                "error. Give a number of uniform points."
            )
        return 0
    count = as_count(n_uniform, "n_uniform", 2)
    require_memory(count * samples.shape[1], "n_uniform", limit=MAX_VALUES)
    return count


def _fixed_beta(beta: Any) -> float:
    """Return the β that the user fixed, or NaN."""
    if isinstance(beta, str) and beta in ("per-net", "pooled"):
        return math.nan
    if not isinstance(beta, numbers.Real) or not math.isfinite(beta):
        raise ValueError(f"beta must be 'per-net', 'pooled' or a finite number, not {beta!r}.")
    return float(beta)


def _identify(pool: Pool) -> dict[str, Any]:
    """Describe a run for its checkpoint. Functions are known by what they do at a fixed seed."""
    problem, (low, high), stop = pool.problem, pool.problem.box, np.zeros(1, np.bool_)
    nets = pool.draw(Block(0, min(pool.n_nets, _PROBE_NETS)), stop)
    probes = problem.samples[:: max(len(problem.samples) // _PROBE_SAMPLES, 1)].copy()
    known = pool.prior.nets if isinstance(pool.prior, GivenNets) else nets
    return {
        "samples": fingerprint(problem.samples - low),
        "domain": fingerprint(low, high - low),
        "target_error": problem.target_error,
        "n_neurons": pool.prior.shape[0],
        "n_nets": pool.n_nets,
        "n_uniform": len(problem.uniform) or None,
        "uniform points": fingerprint(problem.uniform - low),
        "nets per random stream": pool.block_size,
        "prior": fingerprint(known - nets[0], nets[0]),
        "error": problem.error
        if problem.built_in
        else fingerprint(problem.table(nets, probes, stop)),
    }


def _report(
    pool: Pool,
    sizes: Array,
    points: list[Point],
    n_tried: int,
    scores: Array | None = None,
    ensemble: Ensemble | None = None,
) -> Prediction:
    problem = pool.problem
    log_app, ess, expected_error, n_dropped = map(np.array, zip(*points, strict=True))
    if n_dropped.max() > TOLERATED_MISSES * n_tried:
        warn(
            f"{n_dropped.max():,} of {n_tried:,} nets cannot reach target_error="
            f"{problem.target_error:g} and were dropped. The prediction describes the rest.",
            UnreachedTargetWarning,
        )
    warn_if_few_nets(sizes, ess)
    has_probable_error = problem.error == "absolute" and problem.samples.shape[1] == 1
    # A density in hundreds of dimensions can leave float64's range. Its log stays right.
    with np.errstate(over="ignore", divide="ignore"):
        app = np.exp(log_app)
        probable_error = 1 / (2 * pool.prior.shape[0] * app)
        per_net: tuple[Any, Any, Any] = None, None, None
        if scores is not None:
            z = np.exp(scores[:, sensitivity.LOG_MEAN_UNIFORM] + problem.log_volume)
            per_net = scores[:, sensitivity.BETA].copy(), z, np.exp(problem.log_g(scores))
    return Prediction(
        *(sizes, app, log_app, ess.astype(float), expected_error),
        probable_error if has_probable_error else np.full(len(sizes), np.nan),
        n_dropped,
        *per_net,
        _n_tried=n_tried,
        _n_samples=len(problem.samples),
        _ensemble=ensemble,
    )
